//! Reads `[people.NAME]` and `[rotations.NAME]`.

use super::loader::Loader;
use crate::{
    config::{job, node::Node},
    model::{Zone, setting::ValidationErrors},
    people::{Person, RotationKeys, Team},
};

/// The tables of people and rotations, each with its name.
pub(super) struct TeamTables {
    people: Vec<(String, Node)>,
    rotations: Vec<(String, Node)>,
}

impl TeamTables {
    /// Removes these tables from the root of the main file.
    pub fn take_from(root: &mut Node, loader: &mut Loader<'_>) -> TeamTables {
        TeamTables {
            people: root.take_tables("people", &mut loader.problems),
            rotations: root.take_tables("rotations", &mut loader.problems),
        }
    }

    /// Returns `None` if a table is wrong, because the names of such a team would only give misleading errors.
    pub fn read(self, loader: &mut Loader<'_>, zone: Zone) -> Option<Team> {
        let problems_before = loader.problems.iter().count();
        let people_names: Vec<String> = self.people.iter().map(|(name, _)| name.clone()).collect();
        let mut team = Team::default();

        for (name, mut table) in self.people {
            prepare(loader, "people", &name, &mut table);
            if let Some(mut person) = loader.read_checked(&table, Person::check) {
                person.key.clone_from(&name);
                team.people.insert(name, person);
            }
        }
        for (name, mut table) in self.rotations {
            prepare(loader, "rotations", &name, &mut table);
            if people_names.contains(&name) {
                loader.problems.add(&table.place, format!("`{name}` is a person too, so `@{name}` could mean either"));
            }
            loader.read_checked(&table, |keys: &RotationKeys, errors: &mut ValidationErrors| {
                if let Some(rotation) = keys.build(zone, &people_names, errors) {
                    team.rotations.insert(name, rotation);
                }
            });
        }
        (loader.problems.iter().count() == problems_before).then_some(team)
    }
}

fn prepare(loader: &mut Loader<'_>, group: &str, name: &str, table: &mut Node) {
    job::check_name(name, &table.place, &mut loader.problems);
    loader.digest(group, name, table);
    loader.expand(table);
}
