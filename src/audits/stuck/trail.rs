//! Remembers the progress and the heartbeats of one piece of work.

use serde::{Deserialize, Serialize};

use crate::model::Time;

/// How many changes of progress are remembered for the snapshot in an alert.
const MAX_PROGRESS_CHANGES: usize = 20;

/// How one piece of work has moved since it was first seen. It is stored, so fields are only added.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Trail {
    first_seen: Time,
    started_at: Option<Time>,
    /// The latest changes, oldest first. Each is the stored form of a `ProgressChange`.
    progress: Vec<(Time, f64)>,
    heartbeat_at: Option<Time>,
    /// How many heartbeats have come since the progress last changed.
    idle_beats: u32,
    /// Whether the last progress that a run reported could be a fraction as well as a percentage.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(in crate::audits) may_be_fraction: bool,
}

/// A new value of the progress, and when it was first seen.
#[derive(Clone, Copy)]
pub(super) struct ProgressChange {
    pub at: Time,
    pub percent: f64,
}

impl Trail {
    /// Begins the trail of work that a source lists for the first time.
    pub(super) fn new(started_at: Option<Time>, now: Time) -> Trail {
        Trail {
            first_seen: now,
            started_at,
            progress: Vec::new(),
            heartbeat_at: None,
            idle_beats: 0,
            may_be_fraction: false,
        }
    }

    /// Begins the trail of a run that has just reported its start. That report is its first heartbeat.
    pub(in crate::audits) fn starting(now: Time) -> Trail {
        Trail { heartbeat_at: Some(now), ..Trail::new(Some(now), now) }
    }

    /// Records a report from the run itself. Every report is a heartbeat.
    pub(in crate::audits) fn beat(&mut self, progress: Option<f64>, now: Time) {
        self.record(Some(now), progress, now);
    }

    /// Records the heartbeat and the progress that were just seen, where they differ from the last ones.
    pub(super) fn record(&mut self, heartbeat_at: Option<Time>, progress: Option<f64>, now: Time) {
        if heartbeat_at.is_some() && heartbeat_at != self.heartbeat_at {
            // The first heartbeat is only the point to count from.
            if self.heartbeat_at.is_some() {
                self.idle_beats += 1;
            }
            self.heartbeat_at = heartbeat_at;
        }

        if let Some(percent) = progress
            && self.last_progress().is_none_or(|last| last.percent != percent)
        {
            self.progress.push((now, percent));
            let excess = self.progress.len().saturating_sub(MAX_PROGRESS_CHANGES);
            self.progress.drain(..excess);
            self.idle_beats = 0;
        }
    }

    /// Returns the start that the source or the run gave, if it gave one.
    pub(super) fn started_at(&self) -> Option<Time> {
        self.started_at
    }

    /// Returns the time that the runtime is counted from: the start, or else when the work was first seen.
    pub(super) fn start(&self) -> Time {
        self.started_at.unwrap_or(self.first_seen)
    }

    pub(super) fn heartbeat_at(&self) -> Option<Time> {
        self.heartbeat_at
    }

    pub(super) fn idle_beats(&self) -> u32 {
        self.idle_beats
    }

    pub(super) fn progress_changes(&self) -> impl DoubleEndedIterator<Item = ProgressChange> {
        self.progress.iter().map(|&(at, percent)| ProgressChange { at, percent })
    }

    pub(super) fn last_progress(&self) -> Option<ProgressChange> {
        self.progress_changes().next_back()
    }
}
