//! Whom a message mentions in a chat.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::wording::{Wording, defuse};
use crate::{
    model::{
        Level,
        setting::{List, ValidationErrors},
    },
    people::{Name, Service, Team},
};

/// The id that stands for the whole group.
pub const EVERYONE: &str = "all";

/// A sink's `mention`: for each level, "all", the service's own ids, and people or rotations as "@NAME".
#[derive(Default, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Mentions(BTreeMap<Level, List<String>>);

#[derive(Serialize)]
pub struct Mention {
    pub id: String,
    /// What to show where a service wants a name beside the id.
    pub name: String,
}

impl Mentions {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn entries(&self) -> impl Iterator<Item = &str> {
        self.0.values().flat_map(|entries| entries.iter()).map(|entry| entry.trim())
    }

    pub fn has_everyone(&self) -> bool {
        self.entries().any(|entry| entry == EVERYONE)
    }

    pub fn check(&self, sink: &str, service: Service<'_>, team: &Team, errors: &mut ValidationErrors) {
        for entry in self.entries() {
            let problem = match Name::if_marked(entry) {
                Some(name) if name.0 == EVERYONE && team.check_name(&name).is_err() => {
                    Err("to mention everyone, write \"all\" without the @".to_owned())
                }
                Some(name) => team.check_reach(&name, sink, service),
                None if service.is_id(entry) => Ok(()),
                None => {
                    Err("mention \"all\", \"@NAME\", or people by their ids; other names and addresses do not work"
                        .to_owned())
                }
            };
            if let Err(problem) = problem {
                errors.add("mention", problem);
            }
        }
    }

    /// Lists whom to mention for the incidents that still want attention: by their levels, and by their escalations.
    /// A rotation stands for whoever is on duty when the message is made, so a retry mentions the same person.
    pub fn of(&self, wording: &Wording<'_>, service: Service<'_>, team: &Team) -> Vec<Mention> {
        let by_level = wording.open_levels().filter_map(|level| self.0.get(&level)).flat_map(|entries| entries.iter());
        let now = wording.created_at();

        let mut names_by_id = BTreeMap::new();
        for entry in by_level.map(|entry| entry.trim()).chain(wording.notified()) {
            let Some(name) = Name::if_marked(entry) else {
                names_by_id.entry(entry).or_insert(entry);
                continue;
            };
            for person in team.resolve(&name, now..=now) {
                if let Some(id) = person.id(service) {
                    names_by_id.insert(id, person.name());
                }
            }
        }
        names_by_id.into_iter().map(|(id, name)| Mention { id: id.to_owned(), name: defuse(name) }).collect()
    }
}
