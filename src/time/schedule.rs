//! When a job is due: at a fixed interval, or by a cron line. A time at which it is due is called a slot.

use std::{fmt, str::FromStr};

use chrono::TimeDelta;

use super::{
    cron::{Cron, CronDialect, ScheduleError},
    span::Span,
};
use crate::model::{Time, Zone, setting::text_setting};

/// When a job runs.
#[derive(Debug, Clone)]
pub enum Schedule {
    Every(Span),
    Cron(Cron),
}

text_setting!(Schedule, "a duration such as \"5m\", crontab's five fields, or @daily and its kin");

impl Schedule {
    /// Reads the cron expression of a source's row.
    pub fn from_cron_data(text: &str, dialect: CronDialect) -> Result<Schedule, ScheduleError> {
        Schedule::as_interval(text).unwrap_or_else(|| Cron::from_data(text, dialect).map(Schedule::Cron))
    }

    /// Reads a cron expression in the configuration.
    pub fn from_cron_setting(text: &str, dialect: CronDialect) -> Result<Schedule, ScheduleError> {
        Schedule::as_interval(text).unwrap_or_else(|| Cron::from_setting(text, dialect).map(Schedule::Cron))
    }

    /// Reads the intervals that schedulers take in place of cron's fields, such as Go's `@every 6h` and pg_cron's
    /// `30 seconds`. Returns `None` if the text is meant as something else.
    fn as_interval(text: &str) -> Option<Result<Schedule, ScheduleError>> {
        let text = text.trim();
        let interval = match text.strip_prefix("@every ").or(text.strip_prefix("every ")) {
            Some(interval) => Span::parse(interval.trim()),
            None => Ok(Span::parse(text).ok()?),
        };
        Some(interval.map_err(ScheduleError::from).and_then(Schedule::every))
    }

    fn every(interval: Span) -> Result<Schedule, ScheduleError> {
        if interval < Span::seconds(1) { Err(ScheduleError::IntervalTooShort) } else { Ok(Schedule::Every(interval)) }
    }

    /// Returns the last slot that has come since `earlier`, which is a slot or the start of the schedule.
    pub fn last_since(&self, earlier: Time, now: Time, zone: Zone) -> Option<Time> {
        let last = match self {
            Schedule::Every(Span(interval)) => self.next(earlier, now, zone) - *interval,
            Schedule::Cron(cron) => cron.last_before(now, zone)?,
        };
        (last > earlier).then_some(last)
    }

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
        if looks_like_cron {
            return Schedule::from_cron_setting(text, CronDialect::Crontab);
        }
        Schedule::every(Span::parse(text.strip_prefix("every ").unwrap_or(text))?)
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
