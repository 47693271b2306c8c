//! Finds the slots of one cron line. croner searches, and this passes over what the line's scheduler would not run.

use chrono::{Datelike, NaiveDate, NaiveTime, TimeDelta};
use croner::Direction;

use crate::model::{Time, Zone};

/// How many of croner's slots a search passes over before it gives up on a line that never comes due. No more than one
/// is passed over for each day, so this covers over ten years of them.
const MAX_PASSED_OVER: usize = 4000;

/// What becomes of a run whose fixed time is skipped when the clocks go forward.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum SkippedTime {
    /// It starts at the end of the gap.
    MadeUp,
    Lost,
}

#[derive(Debug)]
pub(super) struct Pattern {
    pub cron: croner::Cron,
    /// The zone that the line itself names.
    pub zone: Option<Zone>,
    /// The only days on which the line is due, where 1 is the last of the month.
    pub days_from_end: Option<Vec<u32>>,
    pub skipped_time: SkippedTime,
}

impl Pattern {
    pub fn next_after(&self, time: Time, zone: Zone) -> Option<Time> {
        self.search(time, self.zone.unwrap_or(zone), Direction::Forward)
    }

    pub fn last_before(&self, time: Time, zone: Zone) -> Option<Time> {
        self.search(time, self.zone.unwrap_or(zone), Direction::Backward)
    }

    fn search(&self, mut from: Time, zone: Zone, direction: Direction) -> Option<Time> {
        for _ in 0..MAX_PASSED_OVER {
            let found = match direction {
                Direction::Forward => self.cron.find_next_occurrence(&zone.zoned(from), false).ok()?,
                Direction::Backward => self.cron.find_previous_occurrence(&zone.zoned(from), false).ok()?,
            };
            let slot = Time::from_timestamp_secs(found.timestamp().as_second())?;

            if let Some(days) = &self.days_from_end {
                let date = zone.local(slot).date_naive();
                if !days.contains(&day_from_end(date)) {
                    from = edge_of_day(date, zone, direction)?;
                    continue;
                }
            }
            // croner moves a skipped time to the end of the gap, where it no longer matches the line.
            if self.skipped_time == SkippedTime::Lost && !self.cron.is_time_matching(&found).ok()? {
                from = slot;
                continue;
            }
            return Some(slot);
        }
        None
    }
}

/// Returns 1 for the last day of a month, 2 for the day before it, and so on.
fn day_from_end(date: NaiveDate) -> u32 {
    u32::from(date.num_days_in_month()) - date.day() + 1
}

/// Returns the second at which a search in this direction leaves the day.
fn edge_of_day(date: NaiveDate, zone: Zone, direction: Direction) -> Option<Time> {
    let start_of = |date: NaiveDate| zone.instant(date.and_time(NaiveTime::MIN));
    Some(match direction {
        Direction::Forward => start_of(date.succ_opt()?) - TimeDelta::seconds(1),
        Direction::Backward => start_of(date),
    })
}
