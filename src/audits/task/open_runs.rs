//! The runs of an instance that have started and not ended, and which of them a report is about.

use serde::{Deserialize, Serialize, Serializer};

use super::{
    activity::{Activity, ProgressReport},
    instance::InstanceState,
};
use crate::model::Time;

/// How many open runs an instance remembers. Every report stores them all.
const MAX_OPEN_RUNS: usize = 200;

/// A run that has started and not ended. It is stored as a pair.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(from = "(Option<String>, Activity)")]
pub(super) struct OpenRun {
    /// The id that its start gave, if any.
    pub id: Option<String>,
    pub activity: Activity,
}

impl From<(Option<String>, Activity)> for OpenRun {
    fn from((id, activity): (Option<String>, Activity)) -> Self {
        OpenRun { id, activity }
    }
}

impl Serialize for OpenRun {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (&self.id, &self.activity).serialize(serializer)
    }
}

impl InstanceState {
    /// Returns the open runs, the oldest first.
    pub(super) fn open_runs(&self) -> impl Iterator<Item = &OpenRun> {
        self.earlier_runs.iter().chain(&self.latest_run)
    }

    /// Edits the open runs as one list, the oldest first.
    fn edit_runs<T>(&mut self, edit: impl FnOnce(&mut Vec<OpenRun>) -> T) -> T {
        self.earlier_runs.extend(self.latest_run.take());
        let result = edit(&mut self.earlier_runs);
        self.latest_run = self.earlier_runs.pop();
        result
    }

    /// Returns when the latest open run started.
    pub fn running_since(&self) -> Option<Time> {
        self.latest_run.as_ref().map(|run| run.activity.started_at)
    }

    /// Adds a run. The runs that are already open stay open, so that a new start hides no run that hangs.
    pub fn start_run(&mut self, id: Option<String>, activity: Activity) {
        self.edit_runs(|runs| {
            // Runs with the same id, or with none, end together. The oldest of them is the first to be stuck and the
            // newest is the one that an end times, so those between need not be kept.
            let second_alike = runs.iter().enumerate().filter(|(_, run)| run.id == id).nth(1);
            if let Some((index, _)) = second_alike {
                runs.remove(index);
            }
            // The oldest runs are the likeliest to hang, and the newest are the likeliest to report.
            if runs.len() >= MAX_OPEN_RUNS {
                runs.remove(MAX_OPEN_RUNS / 2);
            }
            let position = runs.partition_point(|run| run.activity.started_at <= activity.started_at);
            runs.insert(position, OpenRun { id, activity });
        });
    }

    /// Adds or updates a run that holds a lease.
    pub fn track_leased_run(&mut self, id: &str, activity: &Activity) {
        self.end_run_with_id(id);
        self.start_run(Some(id.to_owned()), Activity { has_lease: true, ..activity.clone() });
    }

    /// Records a report of progress for the runs that it may be about.
    pub fn record_progress(&mut self, id: Option<&str>, report: &ProgressReport, now: Time) {
        // Progress shows that something is running, even if it never said that it started.
        if report.progress.is_some() && self.run_meant_by(id).is_none() {
            self.start_run(id.map(str::to_owned), Activity::starting(now));
        }
        let Some(meant) = self.run_meant_by(id).cloned() else { return };
        self.edit_runs(|runs| {
            for run in runs.iter_mut().filter(|run| run.id == meant.id) {
                run.activity.record(report, now);
            }
        });
    }

    /// Ends the run that a report with this id is about, and those that cannot be told from it. Returns its activity.
    pub fn end_run(&mut self, id: Option<&str>) -> Option<Activity> {
        let ended = self.run_meant_by(id)?.clone();
        self.forget_runs(|run| run.id == ended.id);
        Some(ended.activity)
    }

    /// Ends a run only if it has exactly this id.
    pub fn end_run_with_id(&mut self, id: &str) {
        self.forget_runs(|run| run.id.as_deref() == Some(id));
    }

    pub(super) fn forget_runs(&mut self, is_over: impl Fn(&OpenRun) -> bool) {
        self.edit_runs(|runs| runs.retain(|run| !is_over(run)));
    }

    /// Returns the latest run with this id. Failing that, a script may give its id only at the start or only at the
    /// end, so a missing id on either side matches.
    fn run_meant_by(&self, id: Option<&str>) -> Option<&OpenRun> {
        let exact = self.open_runs().filter(|run| run.id.as_deref() == id).last();
        exact.or_else(|| self.open_runs().filter(|run| id.is_none() || run.id.is_none()).last())
    }
}

#[cfg(test)]
mod tests {
    use chrono::TimeDelta;

    use super::*;

    fn second(number: i64) -> Time {
        Time::UNIX_EPOCH + TimeDelta::seconds(number)
    }

    fn starts(state: &InstanceState) -> Vec<i64> {
        state.open_runs().map(|run| run.activity.started_at.timestamp()).collect()
    }

    #[test]
    fn runs_that_never_end_take_bounded_memory_and_the_oldest_is_kept() {
        let mut named = InstanceState::new(second(0));
        let mut unnamed = InstanceState::new(second(0));
        for number in 0..1000 {
            named.start_run(Some(number.to_string()), Activity::starting(second(number)));
            unnamed.start_run(None, Activity::starting(second(number)));
        }
        assert_eq!(starts(&named), Vec::from_iter((0..100).chain(900..1000)));
        assert_eq!(starts(&unnamed), [0, 999]);
    }

    #[test]
    fn an_end_closes_only_the_runs_that_it_can_be_about() {
        let mut state = InstanceState::new(second(0));
        for (number, id) in (0..).zip([Some("a"), None, Some("b"), None, Some("c")]) {
            state.start_run(id.map(str::to_owned), Activity::starting(second(number)));
        }
        let mut end = |id| state.end_run(id).map(|activity| activity.started_at.timestamp());
        assert_eq!(end(Some("b")), Some(2));
        assert_eq!(end(None), Some(3));
        assert_eq!(end(Some("b")), None);
        assert_eq!(end(None), Some(4));
        assert_eq!(starts(&state), [0]);
    }
}
