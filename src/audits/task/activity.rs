//! What is known of a run in progress.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{audits::stuck::Trail, model::Time, sources::log::last_lines};

/// What is known of a run in progress.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Activity {
    pub started_at: Time,
    pub(super) trail: Trail,
    pub note: Option<String>,
    /// The last lines of the run's output.
    pub tail: Vec<String>,
    /// Whether the worker stops the run at `max_runtime` by itself, and reports that.
    #[serde(default)]
    pub stops_itself: bool,
    /// What the `after` checks saw before the work. Checks that read `run` need no baseline, and are left out.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub baseline: Observations,
    /// Whether no start was reported, so that `started_at` is only the earliest that the run can have started.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) start_is_unknown: bool,
    /// Whether a lease will end the run if its worker dies. A run that only pings may stay open for ever.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) has_lease: bool,
}

/// What a check saw, in a form that can be compared with what it sees later. It is stored, so variants are only added.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Observation {
    NoAnswer,
    DidNotHold,
    Held {
        /// A digest of the probe's whole answer.
        answer: String,
        /// A digest of the values that the condition read.
        values: String,
        /// The file's size, if the probe saw a file.
        size: Option<u64>,
    },
}

/// What each `after` check saw, keyed by the check's position and name.
pub type Observations = BTreeMap<String, Observation>;

/// What a worker says about its run while the run is in progress.
#[derive(Debug, Clone, Default)]
pub struct ProgressReport {
    pub progress: Option<f64>,
    /// Whether the progress was a bare number between 0 and 1.
    pub may_be_fraction: bool,
    pub note: Option<String>,
    pub text: Option<String>,
}

impl Activity {
    pub fn starting(now: Time) -> Activity {
        Activity {
            started_at: now,
            trail: Trail::starting(now),
            note: None,
            tail: Vec::new(),
            stops_itself: false,
            baseline: Observations::new(),
            start_is_unknown: false,
            has_lease: false,
        }
    }

    /// Returns the activity of a run whose start was not reported, but cannot have been before `earliest`.
    pub fn starting_after(earliest: Time) -> Activity {
        Activity { start_is_unknown: true, ..Activity::starting(earliest) }
    }

    pub fn known_start(&self) -> Option<Time> {
        (!self.start_is_unknown).then_some(self.started_at)
    }

    pub fn restart(&mut self, now: Time) {
        *self = Activity { stops_itself: self.stops_itself, ..Activity::starting(now) };
    }

    /// Records a report. Even an empty one shows that the worker is alive.
    pub fn record(&mut self, report: &ProgressReport, now: Time) {
        self.trail.beat(report.progress, now);
        if report.progress.is_some() {
            self.trail.may_be_fraction = report.may_be_fraction;
        }
        if let Some(note) = &report.note {
            self.note = Some(note.clone());
        }
        if let Some(text) = &report.text {
            self.tail = last_lines(text);
        }
    }
}
