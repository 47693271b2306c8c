//! Keeps the record of a task's slots: which were met on time, met late, missed or failed.
//!
//! A slot is marked when a run ends for it, or when its deadline passes. A later run may still improve the mark.
//! Deadlines are those by which the task is judged stale, so the record agrees with the alerts.

use std::collections::VecDeque;

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};

use super::{instance::InstanceState, rules::TaskRules};
use crate::{
    audits::{
        Context,
        staleness::{Recurrence, Tolerance},
    },
    model::Time,
    time::from_millis,
    totals::SlotOutcome,
};

/// Enough for a month of nights. Every report stores them all.
const MARKS_KEPT: usize = 35;
/// The most slots that are marked at once. After a long outage of a frequent task, the rest are only unknown time.
const MAX_CATCH_UP: usize = 2000;

/// It is stored, so fields are only added.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SlotRecord {
    /// The slots up to this time have their marks. An interval's next slot is counted from it.
    marked_until: Time,
    last_success: Option<Time>,
    /// When roundsman last came back from an outage. A slot from before then may have lost its report.
    doubted_until: Option<Time>,
    /// The oldest comes first.
    pub marks: VecDeque<Mark>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredMark", into = "StoredMark")]
pub struct Mark {
    pub due_at: Time,
    deadline: Time,
    pub outcome: SlotOutcome,
}

/// The time that a slot was due, and its allowance, in milliseconds.
#[derive(Serialize, Deserialize)]
struct StoredMark(i64, i64, SlotOutcome);

impl From<StoredMark> for Mark {
    fn from(StoredMark(due_at, allowance, outcome): StoredMark) -> Mark {
        let due_at = from_millis(due_at);
        Mark { due_at, deadline: due_at + TimeDelta::milliseconds(allowance), outcome }
    }
}

impl From<Mark> for StoredMark {
    fn from(mark: Mark) -> StoredMark {
        StoredMark(mark.due_at.timestamp_millis(), (mark.deadline - mark.due_at).num_milliseconds(), mark.outcome)
    }
}

/// A run that has just ended.
#[derive(Debug, Clone, Copy)]
pub struct EndedRun {
    /// This is its end if its start is unknown.
    pub started_at: Time,
    pub is_success: bool,
}

/// A mark that is new, or has changed from an `earlier` outcome.
pub struct Marking {
    pub due_at: Time,
    pub earlier: Option<SlotOutcome>,
    pub outcome: SlotOutcome,
}

#[derive(Default)]
pub struct SlotUpdate {
    pub markings: Vec<Marking>,
    pub next_deadline: Option<Time>,
}

impl TaskRules {
    /// Marks the slots of the runs that have just ended, and those whose deadline has passed.
    /// `outage_ended_at` is when roundsman last started after having been down.
    pub fn update_slots(
        &self,
        state: &mut InstanceState,
        runs: &[EndedRun],
        outage_ended_at: Option<Time>,
        context: &Context,
    ) -> SlotUpdate {
        let Some(schedule) = self.schedule() else {
            state.slots = None;
            return SlotUpdate::default();
        };
        let now = context.now;
        let record = state.slots.get_or_insert_with(|| SlotRecord {
            marked_until: runs.iter().map(|run| run.started_at).fold(now, Time::min),
            last_success: None,
            doubted_until: None,
            marks: VecDeque::new(),
        });
        record.doubted_until = record.doubted_until.max(outage_ended_at.filter(|&end| end > record.marked_until));

        let recurrence = Recurrence::of(schedule, context.zone);
        let mut marker = Marker { record, recurrence, tolerance: &self.staleness.tolerance, now, markings: Vec::new() };
        for run in runs {
            marker.take_run(*run);
        }
        marker.mark_unmet_while(|slot| slot.deadline < now);
        SlotUpdate { next_deadline: marker.next_slot().map(|slot| slot.deadline), markings: marker.markings }
    }
}

#[derive(Clone, Copy)]
struct Slot {
    due_at: Time,
    deadline: Time,
}

struct Marker<'a> {
    record: &'a mut SlotRecord,
    recurrence: Recurrence,
    tolerance: &'a Tolerance,
    now: Time,
    markings: Vec<Marking>,
}

impl Marker<'_> {
    /// Returns the first slot that has no mark.
    fn next_slot(&self) -> Option<Slot> {
        let counted_from = match self.recurrence {
            Recurrence::Every(_) => self.record.marked_until.max(self.record.last_success.unwrap_or(Time::MIN_UTC)),
            Recurrence::Cron(..) | Recurrence::Once(_) => self.record.marked_until,
        };
        let slot = self.recurrence.first_slot_after(counted_from)?;
        Some(Slot { due_at: slot.at, deadline: slot.at + self.tolerance.allowance_for(&slot) })
    }

    /// Marks the next slots as having had no run, for as long as `is_over` holds of them.
    fn mark_unmet_while(&mut self, is_over: impl Fn(Slot) -> bool) {
        for _ in 0..MAX_CATCH_UP {
            let Some(slot) = self.next_slot().filter(|&slot| is_over(slot)) else { return };
            let is_doubted = self.record.doubted_until.is_some_and(|until| slot.due_at <= until);
            self.mark(slot, if is_doubted { SlotOutcome::Unknown } else { SlotOutcome::Missed });
        }
        self.record.marked_until = self.now;
    }

    fn mark(&mut self, Slot { due_at, deadline }: Slot, outcome: SlotOutcome) {
        self.record.marked_until = due_at;
        self.record.marks.push_back(Mark { due_at, deadline, outcome });
        if self.record.marks.len() > MARKS_KEPT {
            self.record.marks.pop_front();
        }
        self.markings.push(Marking { due_at, earlier: None, outcome });
    }

    fn outcome_of(&self, run: EndedRun, deadline: Time) -> SlotOutcome {
        match run.is_success {
            true if self.now <= deadline => SlotOutcome::OnTime,
            true => SlotOutcome::Late,
            false => SlotOutcome::Failed,
        }
    }

    /// Lets a run improve the mark at an index. Returns whether it did. A slot that has had a success keeps its mark.
    fn revise(&mut self, index: Option<usize>, run: EndedRun) -> bool {
        let Some((index, mark)) = index.map(|index| (index, self.record.marks[index])) else { return false };
        let outcome = self.outcome_of(run, mark.deadline);
        if matches!(mark.outcome, SlotOutcome::OnTime | SlotOutcome::Late) || mark.outcome == outcome {
            return false;
        }
        self.record.marks[index].outcome = outcome;
        self.markings.push(Marking { due_at: mark.due_at, earlier: Some(mark.outcome), outcome });
        true
    }

    fn take_run(&mut self, run: EndedRun) {
        match self.recurrence {
            Recurrence::Every(interval) => self.take_interval_run(run, interval),
            Recurrence::Cron(..) | Recurrence::Once(_) => self.take_cron_run(run),
        }
    }

    /// A run counts for the cron slot at its start.
    fn take_cron_run(&mut self, run: EndedRun) {
        let Some(due_at) = self.recurrence.slot_of_run(run.started_at) else { return };
        self.mark_unmet_while(|slot| slot.due_at < due_at);
        match self.next_slot().filter(|slot| slot.due_at == due_at) {
            Some(slot) => self.mark(slot, self.outcome_of(run, slot.deadline)),
            None => drop(self.revise(self.record.marks.iter().rposition(|mark| mark.due_at == due_at), run)),
        }
    }

    /// An interval counts from the last success. A run in the last quarter before the next slot is for that slot. An
    /// earlier one is a retry of the last slot, or else an extra run, which must not outweigh the slots that are missed.
    fn take_interval_run(&mut self, run: EndedRun, interval: TimeDelta) {
        let now = self.now;
        let lead = interval / 4;
        self.mark_unmet_while(|slot| slot.due_at + interval - lead <= now && slot.deadline < now);

        let is_for_next_slot = self.record.marks.is_empty() || now >= self.record.marked_until + interval - lead;
        let has_counted = match self.next_slot().filter(|_| is_for_next_slot) {
            Some(slot) => {
                self.mark(Slot { due_at: slot.due_at.min(now), ..slot }, self.outcome_of(run, slot.deadline));
                true
            }
            None => self.revise(self.record.marks.len().checked_sub(1), run),
        };
        if run.is_success {
            self.record.last_success = Some(now);
            if has_counted {
                self.record.marked_until = now;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        audits::fixture::Fixture,
        testing::{at, check, settings},
    };

    /// Plays events of January 2027, such as `5 02:10 ok`, `6 02:00..15:00 fail`, `7 09:00 restart` and `8 12:00 look`.
    /// Returns each mark as its day and outcome.
    fn play(rules: &str, events: &[&str]) -> Vec<String> {
        let rules: TaskRules = settings(rules);
        let fixture = Fixture::new("kind = 'stuck'");
        let mut state = InstanceState::new(at("2027-01-01 12:00"));
        let mut counts = [0; SlotOutcome::ALL.len()];

        for event in ["1 12:00 look"].iter().chain(events) {
            let [day, times, what] = event.split(' ').collect::<Vec<_>>()[..] else { panic!("{event}") };
            let (start, end) = times.split_once("..").unwrap_or((times, times));
            let context = fixture.context(&format!("2027-01-{day:0>2} {end}"));
            let run = EndedRun { started_at: at(&format!("2027-01-{day:0>2} {start}")), is_success: what == "ok" };
            let runs = if matches!(what, "ok" | "fail") { vec![run] } else { Vec::new() };

            let update = rules.update_slots(&mut state, &runs, (what == "restart").then_some(context.now), &context);
            for Marking { earlier, outcome, .. } in update.markings {
                counts[outcome as usize] += 1;
                if let Some(earlier) = earlier {
                    counts[earlier as usize] -= 1;
                }
            }
            state = serde_json::from_str(&serde_json::to_string(&state).unwrap()).unwrap();
        }

        let marks = state.slots.unwrap().marks;
        assert_eq!(counts, SlotOutcome::ALL.map(|outcome| marks.iter().filter(|mark| mark.outcome == outcome).count()));
        marks.iter().map(|mark| format!("{} {:?}", mark.due_at.format("%-d"), mark.outcome)).collect()
    }

    const NIGHTLY: &str = "cron = '0 2 * * *'\ngrace = '1h'";

    #[test]
    fn each_night_gets_the_best_that_came_of_it() {
        let events = [
            "2 01:59 ok",
            "3 02:00 fail",
            "3 02:30 ok",
            "4 02:00 fail",
            "5 03:30 look",
            "5 02:00..05:00 ok",
            "8 02:10 ok",
            "8 09:00 fail",
        ];
        assert_eq!(
            play(NIGHTLY, &events),
            ["2 OnTime", "3 OnTime", "4 Failed", "5 Late", "6 Missed", "7 Missed", "8 OnTime"]
        );
    }

    #[test]
    fn a_slot_during_an_outage_is_unknown_unless_its_report_comes() {
        let events = ["3 02:20 restart", "3 04:00 look", "4 02:20 restart", "4 02:30 ok", "5 04:00 look"];
        assert_eq!(play(NIGHTLY, &events), ["2 Unknown", "3 Unknown", "4 OnTime", "5 Missed"]);
    }

    #[test]
    fn an_interval_counts_from_the_last_success() {
        let events =
            ["1 13:00 ok", "2 12:30 ok", "4 12:40 ok", "5 12:40 fail", "5 13:00 ok", "7 02:00 look", "7 03:00 ok"];
        assert_eq!(
            play("interval = '24h'", &events),
            ["1 OnTime", "2 OnTime", "3 Missed", "4 OnTime", "5 OnTime", "6 Late"]
        );
    }

    #[test]
    fn extra_runs_are_no_slots_but_put_the_deadline_off() {
        let events = ["1 13:00 ok", "1 14:00 ok", "1 15:00 fail", "2 01:00 ok", "3 12:00 look", "3 12:30 ok"];
        assert_eq!(play("interval = '24h'", &events), ["1 OnTime", "3 OnTime"]);
    }

    #[test]
    fn the_marks_do_not_depend_on_when_the_daemon_looks() {
        check(("[-of]{20}", 0..24u32), |(nights, hour)| {
            let mut runs = Vec::new();
            let mut with_looks = Vec::new();
            for (day, night) in (2..).zip(nights.chars()) {
                let run = format!("{day} {hour:02}:05 {}", if night == 'o' { "ok" } else { "fail" });
                if night != '-' {
                    runs.push(run.clone());
                    with_looks.push(run);
                }
                with_looks.push(format!("{day} 23:30 look"));
            }
            runs.push("21 23:30 look".into());
            for rules in [NIGHTLY, "interval = '24h'"] {
                let play = |events: &[String]| play(rules, &events.iter().map(String::as_str).collect::<Vec<_>>());
                assert_eq!(play(&runs), play(&with_looks), "{rules}");
            }
        });
    }
}
