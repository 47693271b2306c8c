//! When a job is due: at a fixed interval, or by a cron line. A time at which it is due is called a slot.

use std::{fmt, str::FromStr, sync::Arc};

use chrono::TimeDelta;
use croner::{
    errors::CronError,
    parser::{CronParser, FixedTimeRule, Year},
};

use super::span::{Span, SpanError};
use crate::model::{Time, Zone, setting::text_setting};

#[derive(Debug, thiserror::Error)]
pub enum ScheduleError {
    #[error("`{text}` is not a cron schedule: {cause}")]
    BadCron { text: String, cause: CronError },
    #[error("`{text}` has {fields} fields; a cron schedule has five: minute, hour, day, month, weekday")]
    WrongFieldCount { text: String, fields: usize },
    #[error("the schedule `{0}` never comes due")]
    NeverDue(String),
    #[error("the shortest schedule is \"1s\"")]
    IntervalTooShort,
    #[error(transparent)]
    BadInterval(SpanError),
}

/// A cron line, following daylight saving as crontab does.
#[derive(Debug, Clone)]
pub struct Cron {
    text: Arc<str>,
    /// The schedule is due whenever any of these patterns is.
    patterns: Arc<[croner::Cron]>,
}

text_setting!(Cron, "crontab's five fields, or @daily and its kin");

impl Cron {
    /// Reads a schedule from a source's data. Beside crontab's form, this takes six fields with the seconds first,
    /// as many schedulers store them, and several lines joined by `|`.
    pub fn from_data(text: &str) -> Result<Cron, String> {
        Cron::parse_lines(text).map_err(|error| error.to_string())
    }

    /// Reads crontab's five fields, or a name such as `@daily`.
    fn parse_crontab(text: &str) -> Result<Cron, ScheduleError> {
        let fields = text.split_whitespace().count();
        if fields != 5 && !text.trim_start().starts_with('@') {
            return Err(ScheduleError::WrongFieldCount { text: text.to_owned(), fields });
        }
        Cron::parse_lines(text)
    }

    fn parse_lines(text: &str) -> Result<Cron, ScheduleError> {
        let text = text.trim();
        let parser = CronParser::builder()
            .year(Year::Disallowed)
            .sloppy_ranges(true)
            // Otherwise `30 2,14 * * *` is skipped in spring and runs twice in autumn.
            .fixed_time_rule(FixedTimeRule::NoWildcard)
            .build();

        let mut patterns = Vec::new();
        for line in text.split('|') {
            let pattern =
                parser.parse(line.trim()).map_err(|cause| ScheduleError::BadCron { text: text.to_owned(), cause })?;
            patterns.push(pattern);
        }

        let cron = Cron { text: text.into(), patterns: patterns.into() };
        if cron.next_after(Time::UNIX_EPOCH, Zone::UTC).is_none() {
            return Err(ScheduleError::NeverDue(text.to_owned()));
        }
        Ok(cron)
    }

    /// Returns the first slot strictly after `time`.
    pub fn next_after(&self, time: Time, zone: Zone) -> Option<Time> {
        let local = zone.zoned(time);
        let slots = self.patterns.iter().filter_map(|pattern| pattern.find_next_occurrence(&local, false).ok());
        Time::from_timestamp_secs(slots.min()?.timestamp().as_second())
    }

    /// Returns the last slot strictly before `time`.
    pub fn last_before(&self, time: Time, zone: Zone) -> Option<Time> {
        let local = zone.zoned(time);
        let slots = self.patterns.iter().filter_map(|pattern| pattern.find_previous_occurrence(&local, false).ok());
        Time::from_timestamp_secs(slots.max()?.timestamp().as_second())
    }
}

impl FromStr for Cron {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Cron::parse_crontab(text).map_err(|error| error.to_string())
    }
}

impl fmt::Display for Cron {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// When a job runs.
#[derive(Debug, Clone)]
pub enum Schedule {
    Every(Span),
    Cron(Cron),
}

text_setting!(Schedule, "a duration such as \"5m\", crontab's five fields, or @daily and its kin");

impl Schedule {
    /// Returns the first slot after `now`. `slot` is any earlier slot of this schedule.
    pub fn next(&self, slot: Time, now: Time, zone: Zone) -> Time {
        match self {
            // Count from the slot, not from the end of its run: a slow run would otherwise shift every later one.
            Schedule::Every(Span(interval)) => {
                let interval_millis = interval.num_milliseconds();
                let intervals_passed = (now - slot).num_milliseconds().max(0) / interval_millis;
                slot + TimeDelta::milliseconds((intervals_passed + 1) * interval_millis)
            }
            Schedule::Cron(cron) => {
                let never = now + TimeDelta::days(36_500);
                cron.next_after(now.max(slot), zone).unwrap_or(never)
            }
        }
    }
}

impl FromStr for Schedule {
    type Err = ScheduleError;

    fn from_str(text: &str) -> Result<Self, ScheduleError> {
        let text = text.trim();
        let looks_like_cron = text.contains(['*', '@']) || text.split_whitespace().count() >= 5;
        match Span::parse(text.strip_prefix("every ").unwrap_or(text)) {
            Ok(interval) if interval < Span::seconds(1) => Err(ScheduleError::IntervalTooShort),
            Ok(interval) => Ok(Schedule::Every(interval)),
            Err(_) if looks_like_cron => Cron::parse_crontab(text).map(Schedule::Cron),
            Err(error) => Err(ScheduleError::BadInterval(error)),
        }
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Schedule::Every(every) => write!(f, "every {every}"),
            Schedule::Cron(cron) => cron.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {

    use super::*;
    use crate::{
        model::stamp,
        testing::{at, check, zone},
    };

    fn slots(cron: &str, zone: Zone, from: &str, count: usize) -> Vec<String> {
        let cron: Cron = cron.parse().unwrap();
        let all = std::iter::successors(Some(at(from)), |&last| cron.next_after(last, zone));
        all.skip(1).take(count).map(stamp).collect()
    }

    #[test]
    fn a_daily_slot_keeps_its_wall_time_across_a_clock_change() {
        assert_eq!(slots("0 7 * * *", zone("America/New_York"), "2024-03-09 12:00", 1), ["2024-03-10T11:00:00Z"]);
    }

    #[test]
    fn a_repeated_time_runs_once() {
        for cron in ["30 2 * * *", "30 2,23 * * *"] {
            let day = slots(cron, zone("Europe/Berlin"), "2024-10-26 22:00", 2);
            assert_eq!(day[0], "2024-10-27T00:30:00Z");
            assert!(day[1].as_str() > "2024-10-27T22:00:00Z", "{day:?}");
        }
    }

    #[test]
    fn a_skipped_time_runs_at_the_end_of_the_gap() {
        assert_eq!(slots("30 2,14 * * *", zone("Europe/Berlin"), "2027-03-27 23:00", 1), ["2027-03-28T01:00:00Z"]);
        assert_eq!(slots("0 2 * * *", zone("Europe/Berlin"), "2027-03-22 12:00", 7).len(), 7);
    }

    #[test]
    fn day_of_month_and_weekday_are_ored() {
        let days = slots("0 0 13 * 5", Zone::UTC, "2027-01-07 00:00", 2);
        assert_eq!(days, ["2027-01-08T00:00:00Z", "2027-01-13T00:00:00Z"]);
    }

    #[test]
    fn impossible_schedules_are_refused() {
        let error = |text: &str| text.parse::<Schedule>().unwrap_err().to_string();
        assert!(error("0 0 30 2 *").contains("never comes due"));
        assert!(error("* * * * * *").contains("has 6 fields"));
        assert!(error("500ms").contains("shortest"));
        assert!(error("@reboot").contains("not a cron schedule"));
    }

    #[test]
    fn an_interval_counts_from_its_slot() {
        let schedule: Schedule = "10m".parse().unwrap();
        let next = schedule.next(at("2027-01-05 08:00"), at("2027-01-05 08:34"), Zone::UTC);
        assert_eq!(next, at("2027-01-05 08:40"));
    }

    #[test]
    fn due_times_only_move_forward() {
        let crons = ["30 2 * * *", "*/15 * * * *", "0 1-3 * * *", "@daily", "7m"];
        check((0..crons.len(), 0..20_000i64, 0..2usize), |(cron, seconds, change)| {
            let schedule: Schedule = crons[cron].parse().unwrap();
            let now = at(["2024-10-26 22:00", "2024-03-30 22:00"][change]) + TimeDelta::seconds(seconds);
            assert!(schedule.next(now, now, zone("Europe/Berlin")) > now);
        });
    }
}
