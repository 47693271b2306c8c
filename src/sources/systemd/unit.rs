//! Reads the output of `systemctl show`.

use chrono::NaiveDateTime;

use crate::{model::Time, time::Span};

/// systemd's month is 30.4375 days, and its year is 365.25.
const SECONDS_PER_MONTH: i64 = 2_629_800;
const SECONDS_PER_YEAR: i64 = 31_557_600;

/// One unit's block in the output of `systemctl show`.
pub(super) struct Unit<'a> {
    /// Each property's name and value. A name can occur more than once.
    properties: Vec<(&'a str, &'a str)>,
}

pub(super) fn parse_units(output: &str) -> impl Iterator<Item = Unit<'_>> {
    output.split("\n\n").map(Unit::parse).filter(|unit| unit.get("Id").is_some())
}

impl<'a> Unit<'a> {
    fn parse(block: &'a str) -> Self {
        let mut properties: Vec<_> = block.lines().filter_map(|line| line.split_once('=')).collect();
        // These are systemd's ways of printing a property that is not set.
        properties.retain(|(_, value)| !matches!(*value, "" | "n/a" | "0"));
        Unit { properties }
    }

    pub fn get_all(&self, name: &str) -> impl Iterator<Item = &'a str> {
        self.properties.iter().filter(move |(key, _)| *key == name).map(|(_, value)| *value)
    }

    pub fn get(&self, name: &str) -> Option<&'a str> {
        self.get_all(name).next()
    }

    pub fn time(&self, name: &str) -> Option<Time> {
        let time = NaiveDateTime::parse_from_str(self.get(name)?, "%a %Y-%m-%d %H:%M:%S UTC").ok()?;
        Some(time.and_utc())
    }

    /// Returns the name and value of each trigger in lines such as `{ OnCalendar=*-*-* 02:30:00 ; next_elapse=… }`.
    pub fn triggers(&self, name: &str) -> impl Iterator<Item = (&'a str, &'a str)> {
        let triggers = self.get_all(name).flat_map(|line| line.split('{'));
        triggers.filter_map(|trigger| trigger.split(" ;").next()?.trim().split_once('='))
    }
}

/// Parses a span as systemd prints it, such as `1h 30min` or `1month 2w`.
pub(super) fn parse_seconds(span: &str) -> Option<i64> {
    let mut total: i64 = 0;
    for part in span.split_whitespace() {
        let seconds = if let Some(months) = part.strip_suffix("month") {
            months.parse::<i64>().ok()?.checked_mul(SECONDS_PER_MONTH)?
        } else if let Some(years) = part.strip_suffix('y') {
            years.parse::<i64>().ok()?.checked_mul(SECONDS_PER_YEAR)?
        } else if part.ends_with("us") {
            0
        } else {
            part.parse::<Span>().ok()?.0.num_seconds()
        };
        total = total.checked_add(seconds)?;
    }
    Some(total)
}
