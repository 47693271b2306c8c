//! What is remembered of one instance of a task between its reports.

use serde::{Deserialize, Serialize, Serializer};

use super::{activity::Activity, failure::RunFailure};
use crate::model::Time;

/// What is remembered of one instance of a task. It is stored, so fields are only added.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct InstanceState {
    pub first_seen: Time,
    pub last_success: Option<Time>,
    /// The run that started last, until it ends.
    pub running: Option<CurrentRun>,
    /// The runs without a key that have failed since the last success.
    #[serde(rename = "mishap")]
    pub failures: Option<FailureStreak>,
    /// Whether one of the instance's keys has failed since its last success.
    #[serde(default)]
    pub key_has_failed: bool,
    /// When a run last failed, with a key or without. A success clears it.
    #[serde(default)]
    pub failed_at: Option<Time>,
    /// Whether the subject is audited only because it has reported, in a task that lists no `instances`.
    #[serde(default)]
    pub is_unlisted_reporter: bool,
    /// When the latest outputs were produced.
    pub(super) outputs: Vec<Time>,
    /// When the grace ends for a deadline that passed while the daemon was down.
    pub(super) grace_until: Option<Time>,
}

/// A run that has started and not ended. It is stored as a pair.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(from = "(Option<String>, Activity)")]
pub struct CurrentRun {
    /// The id that its start gave, if any.
    pub id: Option<String>,
    pub activity: Activity,
}

impl From<(Option<String>, Activity)> for CurrentRun {
    fn from((id, activity): (Option<String>, Activity)) -> Self {
        CurrentRun { id, activity }
    }
}

impl Serialize for CurrentRun {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (&self.id, &self.activity).serialize(serializer)
    }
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
            running: None,
            failures: None,
            key_has_failed: false,
            failed_at: None,
            is_unlisted_reporter: false,
            outputs: Vec::new(),
            grace_until: None,
        }
    }

    pub fn start_run(&mut self, id: Option<String>, activity: Activity) {
        self.running = Some(CurrentRun { id, activity });
    }

    /// Ends the run in progress and returns its activity, unless both it and the caller have an id and the ids differ.
    pub fn end_run(&mut self, id: Option<&str>) -> Option<Activity> {
        let ended = self.running.take_if(|run| id.is_none() || run.id.is_none() || run.id.as_deref() == id)?;
        Some(ended.activity)
    }

    /// Ends the run in progress only if it has exactly this id.
    pub fn end_run_with_id(&mut self, id: &str) {
        self.running.take_if(|run| run.id.as_deref() == Some(id));
    }

    pub fn running_since(&self) -> Option<Time> {
        self.running.as_ref().map(|run| run.activity.started_at)
    }

    pub fn latest_failure(&self) -> Option<&RunFailure> {
        self.failures.as_ref().map(|streak| &streak.latest)
    }

    pub fn succeed(&mut self, now: Time) {
        self.last_success = Some(now);
        self.failures = None;
        self.key_has_failed = false;
        self.failed_at = None;
        self.grace_until = None;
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
    use crate::model::Language;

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
        assert_eq!(restored.running, state.running);
        assert_eq!(restored.failures.unwrap().count, 1);
    }
}
