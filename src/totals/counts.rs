//! What is counted about a job or a task each day.

use std::{collections::BTreeMap, ops::Range};

use serde::{Deserialize, Serialize};

use super::{Day, Days};
use crate::model::{Time, Zone};

/// What became of one slot of a task's schedule. The one that deserves most attention sorts first. The names are stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SlotOutcome {
    /// A run failed, and none succeeded.
    Failed,
    Missed,
    /// A run succeeded after the slot's deadline.
    Late,
    /// No report came, but roundsman was not running to take one.
    Unknown,
    OnTime,
}

impl SlotOutcome {
    pub const ALL: [SlotOutcome; 5] =
        [SlotOutcome::Failed, SlotOutcome::Missed, SlotOutcome::Late, SlotOutcome::Unknown, SlotOutcome::OnTime];
}

/// Amounts that add up over days. Time that is neither passed nor failed is unknown.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Totals {
    pub pass_ms: i64,
    pub fail_ms: i64,
    /// By `SlotOutcome`.
    pub slots: [i64; SlotOutcome::ALL.len()],
    /// The incidents that opened.
    pub incidents: i64,
    /// The time for which each incident was open, added up.
    pub incident_ms: i64,
    /// How many of the incidents that opened were acknowledged, and how long that took in all.
    pub acks: i64,
    pub ack_ms: i64,
    /// The first moment that is counted in `pass_ms` or `fail_ms`, here or on an earlier day.
    pub measured_from: Option<Time>,
}

impl Totals {
    pub fn add(&mut self, other: &Totals) {
        self.pass_ms += other.pass_ms;
        self.fail_ms += other.fail_ms;
        for (count, more) in self.slots.iter_mut().zip(other.slots) {
            *count += more;
        }
        self.incidents += other.incidents;
        self.incident_ms += other.incident_ms;
        self.acks += other.acks;
        self.ack_ms += other.ack_ms;
        self.note_measured(other.measured_from);
    }

    pub fn note_measured(&mut self, time: Option<Time>) {
        self.measured_from = self.measured_from.into_iter().chain(time).min();
    }

    pub fn slots_that_were(&self, outcome: SlotOutcome) -> i64 {
        self.slots[outcome as usize]
    }

    /// Returns the outcome that deserves most attention, if there were any slots.
    pub fn worst_slot(&self) -> Option<SlotOutcome> {
        SlotOutcome::ALL.into_iter().find(|&outcome| self.slots_that_were(outcome) > 0)
    }
}

/// One job's totals by day, or what is to be added to them.
#[derive(Debug, Clone, Default)]
pub struct DailyTotals(
    /// The totals are boxed, because a map keeps room for eleven entries and every job has one with a single day in it.
    pub BTreeMap<Day, Box<Totals>>,
);

impl DailyTotals {
    pub fn on(&mut self, day: Day) -> &mut Totals {
        self.0.entry(day).or_default()
    }

    pub fn sum(&self, first_day: Day, last_day: Day) -> Totals {
        let mut sum = Totals::default();
        for (_, totals) in self.0.range(first_day..=last_day) {
            sum.add(totals);
        }
        sum
    }

    /// Counts a slot on the day on which it was due. `earlier` is how it has been counted so far.
    pub fn count_slot(&mut self, due_at: Time, earlier: Option<SlotOutcome>, outcome: SlotOutcome, zone: Zone) {
        let slots = &mut self.on(Day::of(due_at, zone)).slots;
        slots[outcome as usize] += 1;
        if let Some(earlier) = earlier {
            slots[earlier as usize] -= 1;
        }
    }

    /// Counts an incident that has ended on the day on which it opened, and its length on each day that it lasted.
    pub fn count_incident(&mut self, open: Range<Time>, ack_wait_ms: Option<i64>, zone: Zone) {
        let first_day = self.on(Day::of(open.start, zone));
        first_day.incidents += 1;
        if let Some(wait) = ack_wait_ms {
            first_day.acks += 1;
            first_day.ack_ms += wait;
        }

        let oldest_kept = Day::of(open.end, zone).plus(-Days::KEPT.0).start(zone);
        for (day, length) in Day::split(open.start.max(oldest_kept)..open.end, zone) {
            self.on(day).incident_ms += length;
        }
    }
}
