//! What a `staleness` job remembers, and the time from which that makes it wait for a task's next success.

use std::collections::BTreeSet;

use super::{recurrence::Recurrence, scheduled_task::ScheduledTask};
use crate::{
    audits::{
        Memory, Outcome, Past,
        item::Item,
        memory::{History, KeptItem},
    },
    model::Time,
};

impl History {
    pub(super) fn starting(first_seen: Time) -> History {
        History {
            first_seen,
            last_success: None,
            due_at: None,
            enabled_at: None,
            files: None,
            kept: None,
            outage: None,
        }
    }

    /// Returns what is remembered about a subject, or starts its history.
    pub(super) fn recall(subject: &str, past: &dyn Past, now: Time) -> History {
        let mut history = match past.memory(subject) {
            Memory::Staleness(history) => history.clone(),
            _ => History::starting(now),
        };
        if disabled_before(past).is_some_and(|disabled| disabled.contains(subject)) {
            history.enabled_at = Some(now);
        }
        history
    }

    pub(super) fn update(&mut self, task: &ScheduledTask) {
        if task.succeeded_at() > self.last_success {
            self.outage = None;
        }
        self.last_success = task.succeeded_at().or(self.last_success);
        self.due_at = task.recurrence.as_ref().and_then(Recurrence::only_run);
    }

    /// Keeps a copy of the task's row. It must be called before `update`.
    ///
    /// The copy is renewed only when its success changes, because a row may hold the time of the read itself, and would then
    /// have to be stored at every run.
    pub(super) fn keep(&mut self, task: &ScheduledTask, row: &Item<'_>) {
        let is_current = self.kept.as_ref().is_some_and(|kept| kept.left_at.is_none());
        if !is_current || task.succeeded_at() != self.last_success {
            self.kept = Some(KeptItem::of(row).into());
        }
    }

    /// Returns the time since which a success has been awaited. None is owed for the time that a task was disabled.
    pub(super) fn waiting_since(&self, task: &ScheduledTask) -> Time {
        let since = self.last_success.unwrap_or_else(|| self.known_since(task));
        let enabled_at = task.enabled_at.max(self.enabled_at);
        enabled_at.map_or(since, |enabled_at| enabled_at.max(since))
    }

    /// Returns the time since which a task is known to have had no success.
    fn known_since(&self, task: &ScheduledTask) -> Time {
        // A run that was under way at first sight hides how the run before it ended.
        let hiding_run = task.running_since.filter(|started_at| *started_at <= self.first_seen);
        // The earlier time counts, so that a creation time that keeps advancing cannot put off the alert.
        hiding_run.or(task.created_at).map_or(self.first_seen, |since| since.min(self.first_seen))
    }
}

fn disabled_before(past: &dyn Past) -> Option<&BTreeSet<String>> {
    if let Memory::Disabled(subjects) = past.job_memory() { Some(subjects) } else { None }
}

/// Keeps the disabled subjects in the memory of the job as a whole, because a subject that is not audited has none of
/// its own. Without that, a task that is enabled again would look like a new one that is long overdue.
pub(super) fn remember_disabled(mut disabled: BTreeSet<String>, outcome: &mut Outcome, past: &dyn Past) {
    let before = disabled_before(past);
    // A subject that is missing from a partial listing may still be there, and disabled.
    if !outcome.is_complete
        && let Some(before) = before
    {
        let mut unseen = before.clone();
        for subject in outcome.findings().filter_map(|finding| finding.subject.as_deref()) {
            unseen.remove(subject);
        }
        disabled.append(&mut unseen);
    }

    let has_changed = before.map_or(!disabled.is_empty(), |before| *before != disabled);
    if has_changed {
        outcome.memory = Some(Memory::Disabled(disabled));
    }
}
