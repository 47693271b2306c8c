//! Keeps a job's state in memory equal to the store's.
//!
//! The copy in memory falls out of date in two ways: another instance changes the job, or a transaction changes the
//! copy and is then not stored. Either way its version no longer matches, and it is read again before it is used.

use std::time::Duration;

use super::{
    Engine,
    cached_job::{CachedJob, SQLITE_VERSION},
};
use crate::{
    incidents::JobState,
    store::{self, JobLock},
};

const RETRY_AFTER: Duration = Duration::from_millis(500);

impl Engine {
    /// Reads the job's state again, unless it is at `version` already. A read that fails changes nothing.
    ///
    /// `job_state` is the locked state of `cached_job`. `version` must have been read before this call, so that
    /// the state is at least as new as the version that it is given.
    pub(super) async fn reload_if_stale(
        &self,
        job: &str,
        cached_job: &CachedJob,
        job_state: &mut JobState,
        version: i64,
    ) -> store::Result<()> {
        if cached_job.state_version() == version {
            return Ok(());
        }
        // A job that the store does not have has an empty record and an empty state.
        // On SQLite the record is never out of date, because it is replaced only after a commit.
        let mut record = None;
        if self.is_clustered() {
            record = Some(self.store.jobs(Some(&[job])).await?.remove(job).unwrap_or_default());
        }
        *job_state = self.store.job_states(Some(job)).await?.remove(job).unwrap_or_default();

        if let Some(record) = record {
            cached_job.set_record_from_store(record, version);
        }
        cached_job.set_state_version(version);
        self.update_holds(job, job_state);
        Ok(())
    }

    /// Brings the state up to date before a run, whose rule reads what earlier runs remembered.
    pub(super) async fn reload_before_run(&self, job: &str, cached_job: &CachedJob) -> store::Result<()> {
        let mut job_state = cached_job.job_state.lock().await;
        let version = self.shared_version(job).await?.unwrap_or(SQLITE_VERSION);
        self.reload_if_stale(job, cached_job, &mut job_state, version).await
    }

    /// Brings the state up to date before a transaction. In a cluster, it first locks other instances out of the job.
    ///
    /// It waits for as long as the store cannot be read. To go on with a stale state would lose or repeat alerts.
    pub(super) async fn lock_and_reload(
        &self,
        job: &str,
        cached_job: &CachedJob,
        job_state: &mut JobState,
    ) -> Option<JobLock> {
        let mut has_warned = false;
        loop {
            let attempt: store::Result<_> = async {
                let job_lock = self.lock_shared_job(job).await?;
                let version = job_lock.as_ref().map_or(SQLITE_VERSION, |job_lock| job_lock.version);
                self.reload_if_stale(job, cached_job, job_state, version).await?;
                Ok(job_lock)
            }
            .await;
            match attempt {
                Ok(job_lock) => return job_lock,
                // A store that is known to be failing has been reported once for all jobs.
                Err(_) if has_warned || self.store.failure().is_some() => {}
                Err(error) => {
                    tracing::warn!("job {job}: cannot read the store: {error}");
                    has_warned = true;
                }
            }
            tokio::time::sleep(RETRY_AFTER).await;
        }
    }
}
