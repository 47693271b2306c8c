//! What is remembered of one instance of a task between its reports.

use serde::{Deserialize, Serialize, Serializer};

use super::{failure::RunFailure, open_runs::OpenRun, slots::SlotRecord};
use crate::model::Time;

/// What is remembered of one instance of a task. It is stored, so fields are only added.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct InstanceState {
    pub first_seen: Time,
    pub last_success: Option<Time>,
    /// The latest start of a run that succeeded. A run whose start is unknown counts as starting at its end.
    #[serde(default)]
    pub(super) success_started_at: Option<Time>,
    /// The open run that started last.
    #[serde(rename = "running")]
    pub(super) latest_run: Option<OpenRun>,
    /// The other open runs, the oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) earlier_runs: Vec<OpenRun>,
    /// The runs without a key that have failed since the last success.
    #[serde(rename = "mishap")]
    pub failures: Option<FailureStreak>,
    /// Whether one of the instance's keys has failed since its last success.
    #[serde(default)]
    pub key_has_failed: bool,
    /// When a run last failed, with a key or without. A success clears it.
    #[serde(default)]
    pub failed_at: Option<Time>,
    /// The latest start of a run that failed, counted like `success_started_at`. A success clears it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) failure_started_at: Option<Time>,
    /// Whether the subject is audited only because it has reported, in a task that lists no `instances`.
    #[serde(default)]
    pub is_unlisted_reporter: bool,
    /// When the latest outputs were produced.
    pub(super) outputs: Vec<Time>,
    /// When the grace ends for a deadline that passed while the daemon was down.
    pub(super) grace_until: Option<Time>,
    /// What became of the recent slots, if the task has a schedule.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slots: Option<SlotRecord>,
}

/// Failures with no success between them. It is stored as a pair.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(from = "(RunFailure, u32)")]
pub struct FailureStreak {
    pub latest: RunFailure,
    pub count: u32,
}

impl From<(RunFailure, u32)> for FailureStreak {
    fn from((latest, count): (RunFailure, u32)) -> Self {
        FailureStreak { latest, count }
    }
}

impl Serialize for FailureStreak {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (&self.latest, self.count).serialize(serializer)
    }
}

impl InstanceState {
    pub fn new(now: Time) -> InstanceState {
        InstanceState {
            first_seen: now,
            last_success: None,
            success_started_at: None,
            latest_run: None,
            earlier_runs: Vec::new(),
            failures: None,
            key_has_failed: false,
            failed_at: None,
            failure_started_at: None,
            is_unlisted_reporter: false,
            outputs: Vec::new(),
            grace_until: None,
            slots: None,
        }
    }

    pub fn latest_failure(&self) -> Option<&RunFailure> {
        self.failures.as_ref().map(|streak| &streak.latest)
    }

    /// Records the success of a run that has just ended. `started_at` is its start, if that is known.
    pub fn succeed(&mut self, started_at: Option<Time>, now: Time) {
        let started_at = started_at.unwrap_or(now);
        // An earlier start with no id cannot be told from a run whose end was lost.
        self.forget_runs(|run| run.id.is_none() && run.activity.started_at <= started_at);

        self.last_success = Some(now);
        self.success_started_at = self.success_started_at.max(Some(started_at));
        self.failures = None;
        self.key_has_failed = false;
        self.failed_at = None;
        self.failure_started_at = None;
        self.grace_until = None;
    }

    /// Records when a run failed, with a key or without. `started_at` is its start, if that is known.
    pub fn record_failure_time(&mut self, started_at: Option<Time>, now: Time) {
        self.failed_at = Some(now);
        self.failure_started_at = self.failure_started_at.max(started_at.or(Some(now)));
    }

    pub fn fail(&mut self, failure: RunFailure) {
        let earlier = self.failures.as_ref().map_or(0, |streak| streak.count);
        self.failures = Some(FailureStreak { latest: failure, count: earlier + 1 });
    }

    /// Records `count` new outputs, and keeps only the latest `keep` of all.
    pub fn record_outputs(&mut self, count: usize, keep: usize, now: Time) {
        self.outputs.extend(std::iter::repeat_n(now, count.min(keep)));
        let excess = self.outputs.len().saturating_sub(keep);
        self.outputs.drain(..excess);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{audits::Activity, model::Language};

    #[test]
    fn the_current_run_and_the_failures_are_stored_as_pairs() {
        let mut state = InstanceState::new(Time::UNIX_EPOCH);
        state.start_run(Some("r".into()), Activity::starting(Time::UNIX_EPOCH));
        state.fail(RunFailure::failed("t", Some(1), &[], Language::En));

        let text = serde_json::to_string(&state).unwrap();
        let stored: serde_json::Value = serde_json::from_str(&text).unwrap();
        assert_eq!(stored["running"][0], "r");
        assert_eq!(stored["mishap"][0]["reason"], "run_failed");
        assert_eq!(stored["mishap"][1], 1);

        let restored: InstanceState = serde_json::from_str(&text).unwrap();
        assert_eq!(restored.latest_run, state.latest_run);
        assert_eq!(restored.failures.unwrap().count, 1);
    }
}
