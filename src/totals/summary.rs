//! How each job and task did over a period. The field names are part of the API.

use serde::Serialize;

use super::{Period, SlotOutcome, Totals};
use crate::model::{Zone, stamp};

/// A job with no trouble counts as well from this share on. It is below 1, because every restart leaves some unknown time.
const SHARE_CALLED_WELL: f64 = 0.95;

#[derive(Serialize)]
pub struct Summary {
    pub first_day: String,
    pub last_day: String,
    pub timezone: Zone,
    /// The worst comes first.
    pub jobs: Vec<JobSummary>,
    /// How many incidents are open now.
    pub open_count: i64,
    /// The most urgent of them.
    pub open: Vec<OpenEntry>,
}

#[derive(Serialize)]
pub struct OpenEntry {
    pub id: String,
    pub level: String,
    pub job: String,
    pub summary: String,
    pub acked: bool,
    pub acked_by: Option<String>,
}

#[derive(Serialize)]
pub struct JobSummary {
    pub name: String,
    /// From 0 to 1: of the slots, those met on time, and without slots, the time that it passed.
    /// It is `None` if nothing at all is known.
    pub share: Option<f64>,
    /// This is present if a share of time counts from the job's first verdict, which came inside the period.
    pub share_from: Option<String>,
    pub passed_seconds: i64,
    pub failed_seconds: i64,
    pub unknown_seconds: i64,
    /// This is present for a task that had slots in the period.
    pub slots: Option<Slots>,
    pub incidents: i64,
    pub incident_seconds: i64,
    pub mean_ack_seconds: Option<i64>,
    /// The share that is known to be bad.
    #[serde(skip)]
    badness: f64,
}

#[derive(Serialize)]
pub struct Slots {
    pub all: i64,
    pub on_time: i64,
    pub late: i64,
    pub missed: i64,
    pub failed: i64,
    pub unknown: i64,
}

impl Slots {
    fn of(totals: &Totals) -> Option<Slots> {
        let all = totals.slots.iter().sum();
        (all > 0).then(|| Slots {
            all,
            on_time: totals.slots_that_were(SlotOutcome::OnTime),
            late: totals.slots_that_were(SlotOutcome::Late),
            missed: totals.slots_that_were(SlotOutcome::Missed),
            failed: totals.slots_that_were(SlotOutcome::Failed),
            unknown: totals.slots_that_were(SlotOutcome::Unknown),
        })
    }
}

impl JobSummary {
    pub fn new(name: &str, totals: &Totals, period: Period) -> JobSummary {
        // Time is measured twice when the clock is set back, and that must not make a period better than whole.
        let length = period.length_ms().max(1);
        let failed = totals.fail_ms.min(length);
        let passed = totals.pass_ms.min(length - failed);

        let slots = Slots::of(totals);
        // A job that is a day old and has never failed has not passed for just a seventh of its week.
        let share_from =
            totals.measured_from.filter(|&first| slots.is_none() && first > period.from && first < period.until);
        let watched = (period.counted_until - share_from.unwrap_or(period.from)).num_milliseconds();
        let (good, bad, whole) = match &slots {
            Some(slots) => (slots.on_time, slots.late + slots.missed + slots.failed, slots.all),
            None => (passed, failed, watched.max(passed + failed).max(1)),
        };
        JobSummary {
            name: name.to_owned(),
            share: (slots.is_some() || good + bad > 0).then(|| good as f64 / whole as f64),
            share_from: share_from.map(stamp),
            passed_seconds: passed / 1000,
            failed_seconds: failed / 1000,
            unknown_seconds: (length - passed - failed) / 1000,
            slots,
            incidents: totals.incidents,
            incident_seconds: totals.incident_ms / 1000,
            mean_ack_seconds: totals.ack_ms.checked_div(totals.acks).map(|millis| millis / 1000),
            badness: bad as f64 / whole as f64,
        }
    }

    /// Tells whether anything is known to have gone wrong.
    pub fn has_faults(&self) -> bool {
        self.badness > 0.0
    }

    /// Tells whether it has had a fault or an incident. A job that is blind has only the incident.
    pub fn had_trouble(&self) -> bool {
        self.has_faults() || self.incidents > 0 || self.incident_seconds > 0
    }

    /// Tells whether it has had no trouble, but was not watched enough to be called well.
    pub fn is_in_doubt(&self) -> bool {
        !self.had_trouble() && self.share.is_none_or(|share| share < SHARE_CALLED_WELL)
    }
}

impl Summary {
    pub fn new(
        period: Period,
        zone: Zone,
        mut jobs: Vec<JobSummary>,
        open: Vec<OpenEntry>,
        open_count: i64,
    ) -> Summary {
        jobs.sort_by(|a, b| {
            let concern = |job: &JobSummary| (job.had_trouble(), job.is_in_doubt());
            b.badness.total_cmp(&a.badness).then(concern(b).cmp(&concern(a))).then(a.name.cmp(&b.name))
        });
        Summary {
            first_day: period.first_day.date().to_string(),
            last_day: period.last_day.date().to_string(),
            timezone: zone,
            jobs,
            open_count,
            open,
        }
    }
}
