//! A rotation: people who take shifts in turn, and the overrides that replace them for a while.

use std::ops::Range;

use chrono::{NaiveDateTime, TimeDelta};
use schemars::JsonSchema;
use serde::Deserialize;

use super::person::Name;
use crate::{
    model::{
        Time, Zone,
        setting::{List, ValidationErrors},
        text::suggest,
    },
    time::{Span, TimeReader},
};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RotationKeys {
    /// In the order of their shifts.
    people: List<Name>,
    /// When the first of them takes over. Each handover keeps this local time.
    start: String,
    /// How long each of them is on duty, such as "7d".
    shift: Span,
    #[serde(default)]
    overrides: List<OverrideKeys>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct OverrideKeys {
    who: Name,
    from: String,
    /// When the rotation goes on. A date alone means the start of that day.
    until: String,
}

pub struct Rotation {
    /// There is at least one.
    people: Vec<String>,
    /// The wall time of the first handover.
    start: NaiveDateTime,
    shift: TimeDelta,
    zone: Zone,
    overrides: Vec<Override>,
}

struct Override {
    who: String,
    during: Range<Time>,
}

/// Who is on duty, and until when.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Duty<'a> {
    pub person: &'a str,
    /// This is `None` if nobody else ever takes over.
    pub until: Option<Time>,
}

fn read_time(key: &str, text: &str, zone: Zone, errors: &mut ValidationErrors) -> Option<Time> {
    let read = TimeReader::in_zone(zone).read_text(text).ok().flatten();
    if read.is_none() {
        errors.add(key, format!("`{text}` is not a time; write it like \"2027-01-05 22:00\""));
    }
    read.map(|read| read.time)
}

fn check_person(key: &str, Name(name): &Name, known: &[String], errors: &mut ValidationErrors) {
    if !known.contains(name) {
        errors.add(key, format!("no person `{name}`{}", suggest(name, known.iter().map(String::as_str))));
    }
}

impl RotationKeys {
    /// Makes the rotation, unless it is too wrong for that. `known` has the names of all the people.
    pub fn build(&self, zone: Zone, known: &[String], errors: &mut ValidationErrors) -> Option<Rotation> {
        errors.add_if(self.people.is_empty(), "people", "`people` is empty, so nobody would be on duty");
        for (index, person) in self.people.iter().enumerate() {
            check_person(&format!("people.{index}"), person, known, errors);
        }
        let is_too_short = self.shift < Span::minutes(1);
        errors.add_if(is_too_short, "shift", "`shift` must be at least \"1m\"");

        let overrides = self.build_overrides(zone, known, errors);
        let start = read_time("start", &self.start, zone, errors)?;
        if self.people.is_empty() || is_too_short {
            return None;
        }
        Some(Rotation {
            people: self.people.iter().map(|name| name.0.clone()).collect(),
            start: zone.local(start).naive_local(),
            shift: self.shift.0,
            zone,
            overrides,
        })
    }

    fn build_overrides(&self, zone: Zone, known: &[String], errors: &mut ValidationErrors) -> Vec<Override> {
        let mut overrides: Vec<Override> = Vec::new();
        for (index, keys) in self.overrides.iter().enumerate() {
            let key = format!("overrides.{index}");
            check_person(&key, &keys.who, known, errors);
            let from = read_time(&key, &keys.from, zone, errors);
            let until = read_time(&key, &keys.until, zone, errors);
            let (Some(from), Some(until)) = (from, until) else { continue };

            if until <= from {
                errors.add(key, "`until` must be after `from`; a date alone means the start of that day");
            } else if let Some(other) =
                overrides.iter().find(|other| other.during.start < until && from < other.during.end)
            {
                let both_from = zone.show(from.max(other.during.start));
                errors.add(key, format!("this override overlaps that of `{}`, from {both_from}", other.who));
            } else {
                overrides.push(Override { who: keys.who.0.clone(), during: from..until });
            }
        }
        overrides
    }
}

impl Rotation {
    /// Lists everyone who is ever on duty. A person may be listed twice.
    pub fn members(&self) -> impl Iterator<Item = &str> {
        self.people.iter().chain(self.overrides.iter().map(|entry| &entry.who)).map(String::as_str)
    }

    /// Returns who is on duty at a time, and when someone else takes over.
    pub fn duty_at(&self, time: Time) -> Duty<'_> {
        let person = self.person_at(time);
        Duty { person, until: self.changes_from(time).find(|&change| self.person_at(change) != person) }
    }

    /// Returns who is on duty at a time. The turns also run backwards from `start`, so someone always is.
    pub fn person_at(&self, time: Time) -> &str {
        match self.override_at(time) {
            Some(entry) => &entry.who,
            None => &self.people[self.shift_number(time).rem_euclid(self.people.len() as i64) as usize],
        }
    }

    /// Lists who has been on duty between two times, each of them once.
    pub fn people_between(&self, from: Time, until: Time) -> Vec<&str> {
        let mut people = vec![self.person_at(until)];
        for change in self.changes_from(from).take_while(|&change| change < until) {
            let person = self.person_at(change);
            if !people.contains(&person) {
                people.push(person);
            }
        }
        people
    }

    fn override_at(&self, time: Time) -> Option<&Override> {
        self.overrides.iter().find(|entry| entry.during.contains(&time))
    }

    /// Lists a time, and the later ones at which another person may take over. The list ends after enough of them for
    /// a whole turn through the people before and after each override.
    fn changes_from(&self, time: Time) -> impl Iterator<Item = Time> {
        let most_changes = (self.people.len() + 2) * (self.overrides.len() + 1);
        std::iter::successors(Some(time), |&time| self.next_change(time)).take(most_changes + 1)
    }

    /// Returns the next time at which another person may take over.
    fn next_change(&self, time: Time) -> Option<Time> {
        if let Some(entry) = self.override_at(time) {
            return Some(entry.during.end);
        }
        let has_handovers = self.people.iter().any(|person| *person != self.people[0]);
        let handover = has_handovers.then(|| self.handover(self.shift_number(time) + 1));
        let starts = self.overrides.iter().map(|entry| entry.during.start).filter(|&start| start > time);
        starts.chain(handover).min()
    }

    /// Returns when a shift begins. Shifts are counted on the wall clock, so one across a clock change is longer or shorter.
    fn handover(&self, shift_number: i64) -> Time {
        self.zone.instant(self.start + TimeDelta::milliseconds(self.shift.num_milliseconds() * shift_number))
    }

    fn shift_number(&self, time: Time) -> i64 {
        let since_start = self.zone.local(time).naive_local() - self.start;
        let mut number = since_start.num_milliseconds().div_euclid(self.shift.num_milliseconds());
        // Around a clock change, the wall time alone can give a neighbouring shift.
        while self.handover(number) > time {
            number -= 1;
        }
        while self.handover(number + 1) <= time {
            number += 1;
        }
        number
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{at, check, settings, zone};

    fn in_berlin(keys: &str) -> Rotation {
        let known = ["li", "wang", "zhao"].map(String::from);
        let mut errors = ValidationErrors::default();
        let rotation = settings::<RotationKeys>(keys).build(zone("Europe/Berlin"), &known, &mut errors);
        assert_eq!(errors.0, []);
        rotation.unwrap()
    }

    /// Lists the next duties as `person until`.
    fn duties(rotation: &Rotation, from: &str, count: usize) -> Vec<String> {
        let first = rotation.duty_at(at(from));
        let duties = std::iter::successors(Some(first), |duty| Some(rotation.duty_at(duty.until?))).take(count);
        let until = |duty: Duty<'_>| duty.until.map_or("ever".into(), |until| rotation.zone.show(until));
        duties.map(|duty| format!("{} {}", duty.person, until(duty))).collect()
    }

    #[test]
    fn a_handover_keeps_its_local_time_across_a_clock_change() {
        let weekly = in_berlin("people = ['li', 'wang']\nstart = '2027-03-15 09:00'\nshift = '7d'");
        assert_eq!(
            duties(&weekly, "2027-03-10 12:00", 3),
            ["wang 2027-03-15 09:00 CET", "li 2027-03-22 09:00 CET", "wang 2027-03-29 09:00 CEST"]
        );
    }

    #[test]
    fn a_handover_at_a_skipped_or_repeated_time_happens_once() {
        let nightly = in_berlin("people = ['li', 'wang']\nstart = '2027-03-27 02:30'\nshift = '1d'");
        assert_eq!(duties(&nightly, "2027-03-27 12:00", 2), ["li 2027-03-28 03:30 CEST", "wang 2027-03-29 02:30 CEST"]);
        assert_eq!(duties(&nightly, "2027-10-30 12:00", 2), ["wang 2027-10-31 02:30 CEST", "li 2027-11-01 02:30 CET"]);
        // The clocks show 02:15 for the second time.
        assert_eq!(nightly.person_at(at("2027-10-31 01:15")), "li");
    }

    #[test]
    fn an_override_replaces_part_of_a_shift_and_moves_no_other() {
        let rotation = in_berlin(
            "people = ['li', 'wang']\nstart = '2027-01-04 09:00'\nshift = '7d'\noverrides = [\
             { who = 'zhao', from = '2027-01-06', until = '2027-01-07' },\
             { who = 'li', from = '2027-01-11 09:00', until = '2027-01-12 09:00' }]",
        );
        assert_eq!(
            duties(&rotation, "2027-01-05 12:00", 4),
            [
                "li 2027-01-06 00:00 CET",
                "zhao 2027-01-07 00:00 CET",
                "li 2027-01-12 09:00 CET",
                "wang 2027-01-18 09:00 CET"
            ]
        );
        assert_eq!(rotation.people_between(at("2027-01-05 12:00"), at("2027-01-13 12:00")), ["wang", "li", "zhao"]);
    }

    #[test]
    fn one_person_is_relieved_only_by_an_override() {
        let keys = "people = 'li'\nstart = '2027-01-04'\nshift = '1d'\noverrides = { who = 'wang', from = '2027-06-01', until = '2027-06-02' }";
        assert_eq!(
            duties(&in_berlin(keys), "2027-01-05 12:00", 9),
            ["li 2027-06-01 00:00 CEST", "wang 2027-06-02 00:00 CEST", "li ever"]
        );
    }

    #[test]
    fn a_duty_lasts_exactly_until_it_says() {
        check((1..200i64, 0..365 * 24 * 4i64), |(shift_hours, quarter_hours)| {
            let keys = format!("people = ['li', 'wang', 'zhao']\nstart = '2027-03-01 02:30'\nshift = '{shift_hours}h'");
            let rotation = in_berlin(&keys);
            let time = at("2027-01-01 00:00") + TimeDelta::minutes(15 * quarter_hours);
            let duty = rotation.duty_at(time);
            let until = duty.until.unwrap();
            assert!(time < until && until - time <= TimeDelta::hours(shift_hours + 1));
            assert_eq!(rotation.person_at(until - TimeDelta::seconds(1)), duty.person);
            assert_ne!(rotation.person_at(until), duty.person);
        });
    }
}
