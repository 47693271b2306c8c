//! Changes a job's state, and stores each change in one commit with its alert.

use std::{
    collections::BTreeSet,
    ops::{Deref, DerefMut},
    sync::Arc,
};

use super::{
    Engine,
    alerting::Alerting,
    cached_job::CachedJob,
    change_writer::{ChangeWriter, first_chunk_length},
    draft::JobDraft,
    part_writer::{Part, PartWriter},
};
use crate::{
    config::Profile,
    model::Event,
    store::{Counter, Fenced, JobRecord, Lease, Write},
    time,
};

/// Holds a job's lock from `Engine::begin` until it is committed or dropped.
///
/// The state in memory is changed first and stored afterwards. A transaction that ends before its changes are stored
/// marks that state as stale, and the next user reads it from the store again. So the store is always the truth:
/// whatever it lacks is found, and alerted, again.
pub struct JobTransaction<'a> {
    engine: &'a Engine,
    job: Arc<str>,
    cached_job: Arc<CachedJob>,
    draft: JobDraft<'a>,
    parts: PartWriter<'a>,
}

impl<'a> Deref for JobTransaction<'a> {
    type Target = JobDraft<'a>;

    fn deref(&self) -> &JobDraft<'a> {
        &self.draft
    }
}

impl DerefMut for JobTransaction<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.draft
    }
}

impl Engine {
    /// Waits for the job's lock, and begins a transaction on its up-to-date state.
    pub async fn begin(&self, job: &Arc<str>) -> JobTransaction<'_> {
        let cached_job = self.cached_job(job);
        let mut job_state = cached_job.job_state.clone().lock_owned().await;
        let mut job_lock = None;
        if self.is_clustered() || cached_job.is_stale() {
            // Boxed, so that the many runs that wait for a lock do not each keep room for this.
            job_lock = Box::pin(self.lock_and_reload(job, &cached_job, &mut job_state)).await;
        }
        JobTransaction {
            engine: self,
            job: job.clone(),
            cached_job: cached_job.clone(),
            draft: JobDraft::new(&self.holds, job_state, self.config(), time::now()),
            parts: PartWriter { store: &self.store, job: job.clone(), cached_job, job_lock, lease: Lease::default() },
        }
    }
}

impl JobTransaction<'_> {
    /// Fails if another instance has renamed the job, and this one's configuration still has the former name.
    /// What it stored under that name would repeat the alerts and the keys that have moved.
    pub fn check_not_renamed(&self) -> anyhow::Result<()> {
        match self.cached_job.renamed_to() {
            Some(new_name) if self.config.profile(&self.job).is_some() => {
                anyhow::bail!("`{}` has been renamed to `{new_name}`, and this instance has yet to reload", self.job)
            }
            _ => Ok(()),
        }
    }

    /// For a change that only the job's owner may make, such as recording a run.
    pub(super) fn require_lease(&mut self, lease: Lease) {
        self.parts.lease = lease;
    }

    /// Stores the changes, and `record` if the job has a new one. A failure is logged here.
    pub async fn commit(mut self, profile: &Profile, record: Option<JobRecord>) -> anyhow::Result<()> {
        let record = self.with_dismissed_count(record);
        let mut sinks_to_wake = BTreeSet::new();
        let stored = self.store_all(profile, record, &mut sinks_to_wake).await;
        match &stored {
            Ok(()) => self.engine.update_holds(&self.job, &self.job_state),
            // Being taken over is an ordinary part of a failover.
            Err(error) if error.is::<Fenced>() => tracing::warn!("job {}: {error}", self.job),
            Err(error) => tracing::error!("job {}: {error:#}", self.job),
        }
        self.is_dirty = stored.is_err();
        // Even after a failure, the earlier chunks may have been stored with their alerts.
        for sink in &sinks_to_wake {
            self.engine.outbox.wake(sink);
        }
        stored
    }

    /// Returns the record to store, with its count of dismissed subjects brought up to date.
    fn with_dismissed_count(&self, new_record: Option<JobRecord>) -> Option<JobRecord> {
        if new_record.is_none() && self.changes.is_empty() {
            return None;
        }
        let is_new = new_record.is_some();
        let record = new_record.unwrap_or_else(|| self.cached_job.record());
        let dismissed = if record.tally.fail > 0 { self.job_state.dismissed_failures() } else { 0 };
        (is_new || dismissed != record.dismissed).then_some(JobRecord { dismissed, ..record })
    }

    async fn store_all(
        &mut self,
        profile: &Profile,
        record: Option<JobRecord>,
        sinks_to_wake: &mut BTreeSet<String>,
    ) -> anyhow::Result<()> {
        if !self.changes.is_empty() || record.is_some() {
            self.check_not_renamed()?;
        }
        self.number_new_incidents().await?;
        self.count_ended_incidents();
        self.draft.write.add_counts(&self.job, &self.draft.totals);
        let is_chunked = first_chunk_length(&self.changes).is_some();

        // At the next start, subjects are found through their job's row, so that row must not be stored after them.
        let is_row_stored_with_subjects = record.is_some() && !is_chunked;
        if !self.changes.is_empty() && !is_row_stored_with_subjects && !self.cached_job.is_recorded() {
            let first =
                JobRecord { kind: profile.kind.clone(), labels: profile.labels.clone(), ..JobRecord::default() };
            self.parts.store(Write::default(), Some(first), Part::Earlier).await?;
        }

        // The ids are taken while the job is locked, so that an incident's alerts are numbered in order.
        let alerts = self.changes.iter().filter(|change| change.notice.is_some()).count();
        let next_alert_id = self.engine.store.new_ids(Counter::Alert, alerts).await?;
        let config = self.config.clone();
        let alerting = Alerting { profile, config: &config, now: self.now };
        let mut changes = std::mem::take(&mut self.changes).into_iter();
        let mut writer = ChangeWriter { alerting, job_state: &self.draft.job_state, next_alert_id, sinks_to_wake };

        let mut ready = Write::default();
        while let Some(length) = first_chunk_length(changes.as_slice()) {
            // Each chunk is made while the one before it is being stored.
            let making_next = async {
                // The store's writer has just been woken on this thread, and could not start before the chunk was made.
                tokio::task::yield_now().await;
                writer.chunk_of(changes.by_ref().take(length))
            };
            let (stored, next) = tokio::join!(biased; self.parts.store(ready, None, Part::Earlier), making_next);
            stored?;
            ready = next;
        }
        self.parts.store(ready, None, Part::Earlier).await?;

        let mut last = std::mem::take(&mut self.draft.write);
        for change in changes {
            writer.add(change, None, &mut last);
        }
        if is_chunked {
            last.release_alerts(&self.job);
        }
        self.parts.store(last, record, Part::Last).await
    }

    fn count_ended_incidents(&mut self) {
        let draft = &mut self.draft;
        let ended = draft.changes.iter().filter_map(|change| change.ended.as_ref());
        // A notice that stands alone is stored as an incident, but is none.
        for ended in ended.filter(|ended| matches!(ended.event, Event::Resolved | Event::Dropped)) {
            draft.totals.count_incident(ended.incident.since..draft.now, ended.incident.ack_wait_ms, draft.config.zone);
        }
    }

    async fn number_new_incidents(&mut self) -> anyhow::Result<()> {
        let ids = std::mem::take(&mut self.incident_ids);
        if ids.count() > 0 {
            let first_id = self.engine.store.new_ids(Counter::Incident, ids.count()).await?;
            ids.replace(first_id, &mut self.draft.job_state, &mut self.draft.changes);
        }
        Ok(())
    }
}

impl Drop for JobTransaction<'_> {
    /// This runs before the fields are dropped, so the job's state is still locked.
    fn drop(&mut self) {
        if self.is_dirty {
            self.cached_job.mark_stale();
            // The lost changes may have been reminders, which are still due and must not wait for the next run.
            self.engine.holds.lock().check_again(&self.job, self.now);
        }
    }
}
