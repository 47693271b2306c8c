//! Measures for how long each job passes or fails, by looking at its verdict every few seconds.
//!
//! Only time in which the daemon looks is counted. So a daemon that is stopped, paused or killed leaves unknown time.

use std::{collections::HashMap, sync::Arc};

use chrono::TimeDelta;

use super::{DailyTotals, Day};
use crate::model::{Time, Verdict, Zone};

/// After a longer wait than this, the daemon was not running in between, or the clock has jumped.
const LONGEST_GAP: TimeDelta = TimeDelta::seconds(30);

#[derive(Default)]
pub struct Meter {
    last_sample: Option<Time>,
    /// What has been measured and not yet stored, by job.
    pub unsaved: HashMap<Arc<str>, DailyTotals>,
}

impl Meter {
    /// Returns the time of the last sample if the next one will go on from there, or else `now`.
    pub fn counted_until(&self, now: Time) -> Time {
        self.last_sample.filter(|&last| last <= now && now - last <= LONGEST_GAP).unwrap_or(now)
    }

    /// Gives the time since the last sample to each job's present verdict.
    pub fn sample<'a>(&mut self, verdicts: impl Iterator<Item = (&'a Arc<str>, Verdict)>, now: Time, zone: Zone) {
        let Some(last) = self.last_sample.replace(now).filter(|&last| now - last <= LONGEST_GAP) else { return };
        let parts = Day::split(last..now, zone);

        for (job, verdict) in verdicts.filter(|(_, verdict)| *verdict != Verdict::Unknown) {
            let daily = self.unsaved.entry(job.clone()).or_default();
            for &(day, length) in &parts {
                let totals = daily.on(day);
                totals.note_measured(Some(last));
                if verdict == Verdict::Pass {
                    totals.pass_ms += length;
                } else {
                    totals.fail_ms += length;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{at, zone};

    #[test]
    fn only_watched_time_counts_and_a_short_day_is_short() {
        const HOUR_MS: i64 = 3_600_000;
        let berlin = zone("Europe/Berlin");
        let job: Arc<str> = "job".into();
        let mut meter = Meter::default();

        // From the midnight before Berlin's day of 23 hours, for two days.
        let start = at("2027-03-27 23:00");
        for second in (0..=47 * 3600).step_by(5) {
            let verdict = match second {
                3601..=7200 => Verdict::Fail,
                7201..=10_800 => Verdict::Unknown,
                // The daemon is down for two hours of the second day.
                90_001..97_200 => continue,
                _ => Verdict::Pass,
            };
            meter.sample([(&job, verdict)].into_iter(), start + TimeDelta::seconds(second), berlin);
        }

        let days = meter.unsaved[&job].0.iter();
        let days: Vec<_> = days.map(|(day, totals)| (day.date().to_string(), totals.pass_ms, totals.fail_ms)).collect();
        assert_eq!(days, [("2027-03-28".into(), 21 * HOUR_MS, HOUR_MS), ("2027-03-29".into(), 22 * HOUR_MS, 0)]);
    }
}
