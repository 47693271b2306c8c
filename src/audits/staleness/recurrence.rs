//! Works out when a task's next success is expected, and how late that success may be.

use chrono::TimeDelta;

use crate::{
    model::{Time, Zone},
    time::{Cron, Schedule, Span},
};

/// A task is stale after this many intervals. That lets a run be slow, and still reports a missed run before the
/// next one is due.
const DEFAULT_FACTOR: f64 = 1.5;
/// How late a task that runs once may be. It has no interval for `factor` to multiply.
const DEFAULT_ONCE_GRACE: TimeDelta = TimeDelta::hours(1);
/// A success this long before a slot counts for that slot, because clocks and schedulers run a little early.
const MAX_EARLY: TimeDelta = TimeDelta::minutes(2);
/// An early success must also be within a tenth of the period. Otherwise a late run of a frequent task would count
/// for the next slot too.
const EARLY_PERIOD_DIVISOR: i32 = 10;

/// When a task is meant to run.
pub enum Recurrence {
    Once(Time),
    Every(TimeDelta),
    /// The zone is for the lines that name none.
    Cron(Cron, Zone),
}

/// A time at which a task is expected to succeed.
pub struct Slot {
    pub at: Time,
    /// The time between runs around this slot, or `None` for a task that runs once.
    period: Option<TimeDelta>,
}

impl Recurrence {
    pub fn of(schedule: Schedule, zone: Zone) -> Recurrence {
        match schedule {
            Schedule::Every(interval) => Recurrence::Every(interval.0),
            Schedule::Cron(cron) => Recurrence::Cron(cron, zone),
        }
    }

    /// Returns the zone that a cron line is read in.
    pub fn zone(&self) -> Option<Zone> {
        match self {
            Recurrence::Cron(cron, zone) => Some(cron.zone().unwrap_or(*zone)),
            Recurrence::Once(_) | Recurrence::Every(_) => None,
        }
    }

    /// Returns when the task is due, if it runs only once.
    pub fn only_run(&self) -> Option<Time> {
        match self {
            Recurrence::Once(due_at) => Some(*due_at),
            Recurrence::Every(_) | Recurrence::Cron(..) => None,
        }
    }

    /// Tells whether a task that runs only once has done so. An earlier success was that of a trial, or was for a time
    /// from which the task has been moved.
    pub fn is_finished_by(&self, succeeded_at: Time) -> bool {
        self.only_run().is_some_and(|due_at| due_at - succeeded_at <= MAX_EARLY)
    }

    /// Returns the first slot after `time`, or `None` if a cron line never comes due again.
    pub fn first_slot_after(&self, time: Time) -> Option<Slot> {
        match self {
            Recurrence::Once(due_at) => Some(Slot { at: *due_at, period: None }),
            Recurrence::Every(interval) => Some(Slot { at: time + *interval, period: Some(*interval) }),
            Recurrence::Cron(cron, zone) => {
                let at = cron.next_after(time, *zone)?;
                let gap_before = cron.last_before(at, *zone).map(|before| at - before);
                let gap_after = cron.next_after(at, *zone).map(|after| after - at);
                // The shorter gap counts, so that a weekend does not stretch the allowance of Monday's first run.
                Some(Slot { at, period: gap_before.into_iter().chain(gap_after).min() })
            }
        }
    }

    /// Returns the cron slot for which a run that started at this time counts.
    pub fn slot_of_run(&self, started_at: Time) -> Option<Time> {
        let Recurrence::Cron(cron, zone) = self else { return None };
        let first_not_met =
            self.slot_after_success(started_at).map_or(started_at + TimeDelta::seconds(1), |slot| slot.at);
        cron.last_before(first_not_met, *zone)
    }

    /// Returns the first slot that a success at this time does not count for.
    pub fn slot_after_success(&self, succeeded_at: Time) -> Option<Slot> {
        let slot = self.first_slot_after(succeeded_at)?;
        if matches!(self, Recurrence::Cron(..)) && slot.is_met_early_by(succeeded_at) {
            return self.first_slot_after(slot.at);
        }
        Some(slot)
    }
}

impl Slot {
    fn is_met_early_by(&self, succeeded_at: Time) -> bool {
        let lead = self.at - succeeded_at;
        self.period.is_some_and(|period| lead <= MAX_EARLY.min(period / EARLY_PERIOD_DIVISOR))
    }
}

/// The job's settings for how late a success may be.
#[derive(Clone)]
pub struct Tolerance {
    pub factor: Option<f64>,
    pub grace: Option<Span>,
}

impl Tolerance {
    /// Returns how long after a slot its success may still come.
    pub fn allowance_for(&self, slot: &Slot) -> TimeDelta {
        if let Some(grace) = self.grace {
            return grace.0;
        }
        let Some(period) = slot.period else { return DEFAULT_ONCE_GRACE };

        let share_of_period = self.factor.unwrap_or(DEFAULT_FACTOR) - 1.0;
        let milliseconds = period.num_milliseconds() as f64 * share_of_period;
        TimeDelta::milliseconds(milliseconds.round() as i64)
    }
}
