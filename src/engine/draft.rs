//! The changes to one job's state that have yet to be stored. Nothing here does I/O.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

use super::{alerting::Alerting, audit::off_async_if, holds::Holds};
use crate::{
    audits::Outcome,
    config::{Config, Profile},
    incidents::{Change, IncidentContext, JobState, ProvisionalIds},
    model::{Event, Time, Verdict},
    store::Write,
    totals::DailyTotals,
};

/// Taking in more findings and subjects than this takes long enough to hold up an async thread.
const MAX_QUICK_SUBJECTS: usize = 1000;

/// A job's locked state, and what has been done to it. The daemon stores a draft through a `JobTransaction`, and
/// `roundsman test` takes its alerts through a `MemoryEngine`.
pub struct JobDraft<'a> {
    holds: &'a Mutex<Holds>,
    pub(super) job_state: OwnedMutexGuard<JobState>,
    pub(super) incident_ids: ProvisionalIds,
    pub(super) changes: Vec<Change>,
    /// Whether `job_state` may differ from the store.
    pub(super) is_dirty: bool,
    pub config: Arc<Config>,
    /// The one time that everything in the draft uses.
    pub now: Time,
    /// More rows, which are stored with the last of the changes.
    pub write: Write,
    /// What is added to the job's daily totals, also with the last of the changes.
    pub totals: DailyTotals,
}

impl<'a> JobDraft<'a> {
    pub(super) fn new(
        holds: &'a Mutex<Holds>,
        job_state: OwnedMutexGuard<JobState>,
        config: Arc<Config>,
        now: Time,
    ) -> Self {
        JobDraft {
            holds,
            job_state,
            incident_ids: ProvisionalIds::default(),
            changes: Vec::new(),
            is_dirty: false,
            config,
            now,
            write: Write::default(),
            totals: DailyTotals::default(),
        }
    }

    pub fn job_state(&self) -> &JobState {
        &self.job_state
    }

    pub(super) fn has_changes(&self) -> bool {
        !self.changes.is_empty()
    }

    /// Takes in the outcome of a run that began at `started_at`.
    pub(super) fn settle(&mut self, profile: &Profile, mut outcome: Outcome, started_at: Time) {
        // Each announcement is stored as an incident, which is wasted if no sink asks for it.
        if !outcome.announcements.is_empty() && !self.config.has_audience(profile, Event::Promised, Verdict::Pass) {
            outcome.announcements.clear();
        }
        self.holds.lock().note_run(profile, started_at);
        self.apply(profile, outcome.judged.len(), |job_state, context| Some(job_state.settle(outcome, context)));
    }

    /// Changes the job's state in memory. Returns false if `change` declines by returning `None`.
    /// `findings` is how many findings it takes in, which decides whether it is run off the async threads.
    pub fn apply(
        &mut self,
        profile: &Profile,
        findings: usize,
        change: impl FnOnce(&mut JobState, &IncidentContext<'_>) -> Option<Vec<Change>>,
    ) -> bool {
        // Set beforehand, because `change` may panic halfway.
        self.is_dirty = true;
        let hold = self.holds.lock().on(profile, &self.config, self.now);
        let alerting = Alerting { profile, config: &self.config, now: self.now };
        let is_heavy = findings + self.job_state.size() > MAX_QUICK_SUBJECTS;
        let changes = off_async_if(is_heavy, || {
            alerting.with_context(
                |subject| hold.covers(subject),
                &self.incident_ids,
                |context| change(&mut self.job_state, context),
            )
        });

        let is_accepted = changes.is_some();
        if let Some(changes) = changes {
            self.add_changes(changes);
        }
        self.is_dirty = !self.changes.is_empty();
        is_accepted
    }

    fn add_changes(&mut self, changes: Vec<Change>) {
        // The changes of a large run are not copied.
        if self.changes.is_empty() {
            self.changes = changes;
        } else {
            self.changes.extend(changes);
        }
    }
}
