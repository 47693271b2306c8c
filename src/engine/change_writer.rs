//! Turns a transaction's changes into the rows of subjects, incidents and alerts.

use std::collections::BTreeSet;

use chrono::TimeDelta;

use super::alerting::Alerting;
use crate::{
    incidents::{Change, JobState},
    model::Time,
    store::Write,
};

/// A run with more rows than this is stored in several writes, so that other jobs do not wait behind it.
const CHUNK_ROWS: usize = 4000;
/// A change that raises an alert has a row for each of its subject, its incident, the alert and a delivery.
const ROWS_WITH_ALERT: usize = 4;
/// The alerts of a chunk wait for the run's last write, so that a digest has them all.
/// If that write never comes, they are sent after this long.
const WAIT_FOR_LAST_WRITE: TimeDelta = TimeDelta::minutes(2);

/// Returns how many of the changes make up the first chunk, or `None` if they all fit into one write.
/// A subject's changes are never split between two writes.
pub(super) fn first_chunk_length(changes: &[Change]) -> Option<usize> {
    let mut rows = 0;
    for (index, change) in changes.iter().enumerate() {
        if rows >= CHUNK_ROWS && change.key != changes[index - 1].key {
            return Some(index);
        }
        rows += if change.notice.is_some() { ROWS_WITH_ALERT } else { 1 };
    }
    None
}

pub(super) struct ChangeWriter<'a> {
    pub alerting: Alerting<'a>,
    pub job_state: &'a JobState,
    pub next_alert_id: i64,
    /// The sinks that have been given an alert.
    pub sinks_to_wake: &'a mut BTreeSet<String>,
}

impl ChangeWriter<'_> {
    /// Makes a write from changes that more will follow.
    pub fn chunk_of(&mut self, changes: impl Iterator<Item = Change>) -> Write {
        let mut write = Write::default();
        let not_before = self.alerting.now + WAIT_FOR_LAST_WRITE;
        for change in changes {
            self.add(change, Some(not_before), &mut write);
        }
        write
    }

    /// Adds a change and its alert to `write`. The alert is not sent before `not_before`.
    pub fn add(&mut self, mut change: Change, not_before: Option<Time>, write: &mut Write) {
        let job = &self.alerting.profile.name;
        write.change(job, &change, self.job_state.state_after(&change), self.alerting.now);

        let Some(mut notice) = change.notice.take() else { return };
        let alert = self.alerting.make_alert(&mut notice, change.subject());
        tracing::debug!("job {job}: incident {} {}: {}", notice.incident, notice.event, alert.summary);
        write.alert(self.next_alert_id, notice.incident, &alert, &notice.sinks, not_before);
        self.next_alert_id += 1;
        self.sinks_to_wake.extend(notice.sinks.into_iter().map(|(name, _)| name));
    }
}
