//! All the people and rotations of a configuration, and whom a name stands for.

use std::{collections::BTreeMap, ops::RangeInclusive};

use serde::Serialize;

use super::{Duty, Name, Person, Rotation, Service};
use crate::model::{Time, stamp, text::did_you_mean};

#[derive(Default)]
pub struct Team {
    pub people: BTreeMap<String, Person>,
    pub rotations: BTreeMap<String, Rotation>,
}

/// Who is on duty in one rotation, and who is next, as `roundsman oncall` and the overview show it.
#[derive(Serialize)]
pub struct OnCall<'a> {
    pub rotation: &'a str,
    pub person: &'a str,
    pub name: &'a str,
    pub until: Option<String>,
    pub next_person: Option<&'a str>,
    pub next_name: Option<&'a str>,
}

impl Team {
    /// Lists whom a name has stood for during a time: a person, or those on duty in a rotation.
    pub fn resolve(&self, Name(name): &Name, during: RangeInclusive<Time>) -> Vec<&Person> {
        let keys = match self.rotations.get(name) {
            Some(rotation) => rotation.people_between(*during.start(), *during.end()),
            None => vec![name.as_str()],
        };
        keys.into_iter().filter_map(|key| self.people.get(key)).collect()
    }

    /// Returns how to call someone who has given either the name of their table, or any other name.
    pub fn name_of<'a>(&'a self, given: &'a str) -> &'a str {
        self.people.get(given).map_or(given, Person::name)
    }

    /// Says so if the name is neither a person's nor a rotation's.
    pub fn check_name(&self, Name(name): &Name) -> Result<(), String> {
        if self.people.contains_key(name) || self.rotations.contains_key(name) {
            return Ok(());
        }
        let known = self.people.keys().chain(self.rotations.keys()).map(String::as_str);
        let mut hint = did_you_mean(name, known);
        if hint.is_empty() {
            hint = format!("; add [people.{name}] or [rotations.{name}]");
        }
        Err(format!("no person or rotation `{name}`{hint}"))
    }

    /// Says why a sink cannot address everyone whom a name may ever stand for, if it cannot.
    pub fn check_reach(&self, name: &Name, sink: &str, service: Service<'_>) -> Result<(), String> {
        self.check_name(name)?;
        let keys = match self.rotations.get(&name.0) {
            Some(rotation) => rotation.members().collect(),
            None => vec![name.0.as_str()],
        };
        let mut people = keys.into_iter().filter_map(|key| self.people.get(key));
        match people.find(|person| person.id(service).is_none()) {
            Some(Person { key, .. }) => {
                Err(format!("the sink `{sink}` cannot address `{key}`; give [people.{key}] the key `{service}`"))
            }
            None => Ok(()),
        }
    }

    /// Lists who is on duty in each rotation.
    pub fn on_call(&self, time: Time) -> Vec<OnCall<'_>> {
        let mut entries = Vec::new();
        for (name, rotation) in &self.rotations {
            let Duty { person, until } = rotation.duty_at(time);
            let next_person = until.map(|until| rotation.person_at(until));
            entries.push(OnCall {
                rotation: name,
                person,
                name: self.name_of(person),
                until: until.map(stamp),
                next_person,
                next_name: next_person.map(|person| self.name_of(person)),
            });
        }
        entries
    }
}
