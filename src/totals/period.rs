//! Days in the configuration's zone, and periods made of them.

use std::{ops::Range, str::FromStr};

use chrono::{NaiveDate, NaiveTime, TimeDelta};

use crate::{
    model::{Time, Zone, setting::text_setting},
    time::Span,
};

/// A date, as the number of days since 1970-01-01.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Day(pub i64);

impl Day {
    pub fn of(time: Time, zone: Zone) -> Day {
        Day((zone.local(time).date_naive() - Time::UNIX_EPOCH.date_naive()).num_days())
    }

    pub fn date(self) -> NaiveDate {
        Time::UNIX_EPOCH.date_naive() + TimeDelta::days(self.0)
    }

    pub fn start(self, zone: Zone) -> Time {
        zone.instant(self.date().and_time(NaiveTime::MIN))
    }

    pub fn plus(self, days: i64) -> Day {
        Day(self.0 + days)
    }

    /// Splits a stretch of time at each midnight, and returns the milliseconds that fall on each day.
    pub fn split(stretch: Range<Time>, zone: Zone) -> Vec<(Day, i64)> {
        let mut parts = Vec::new();
        for day in (Day::of(stretch.start, zone).0..=Day::of(stretch.end, zone).0).map(Day) {
            let length = stretch.end.min(day.plus(1).start(zone)) - stretch.start.max(day.start(zone));
            if length > TimeDelta::zero() {
                parts.push((day, length.num_milliseconds()));
            }
        }
        parts
    }
}

/// The length of a period.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Days(pub i64);

text_setting!(Days, "a number of whole days, such as \"7d\"");

impl Days {
    /// Totals are kept for this long, whatever `retention` says.
    pub const KEPT: Days = Days(400);
}

impl Default for Days {
    fn default() -> Days {
        Days(7)
    }
}

impl FromStr for Days {
    type Err = String;

    fn from_str(text: &str) -> Result<Days, String> {
        let Span(length) = Span::parse(text).map_err(|error| error.to_string())?;
        let days = length.num_days();
        if length != TimeDelta::days(days) || !(1..=Days::KEPT.0).contains(&days) {
            return Err("a period is from 1 to 400 whole days, because totals are kept by the day".into());
        }
        Ok(Days(days))
    }
}

/// Some days in a row, as far as they have passed.
#[derive(Debug, Clone, Copy)]
pub struct Period {
    pub first_day: Day,
    pub last_day: Day,
    pub from: Time,
    pub until: Time,
    /// The few seconds after this have yet to be given to any verdict, so they are left out of shares.
    pub counted_until: Time,
}

impl Period {
    pub fn ending_with(last_day: Day, days: Days, now: Time, zone: Zone) -> Period {
        let first_day = last_day.plus(1 - days.0);
        let from = first_day.start(zone);
        let until = last_day.plus(1).start(zone).min(now).max(from);
        Period { first_day, last_day, from, until, counted_until: until }
    }

    pub fn length_ms(self) -> i64 {
        (self.until - self.from).num_milliseconds()
    }
}
