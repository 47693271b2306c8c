//! One job's state in memory, and keeping it in step with a store that other instances change too.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicI64, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;

use super::Engine;
use crate::{
    incidents::JobState,
    store::{self, JobLock, JobRecord},
    time,
};

const RETRY_AFTER: Duration = Duration::from_millis(500);
/// No commit has this version.
pub(super) const UNKNOWN: i64 = -1;

/// Alone on its store, an instance has the same here as there, except while `job_state` is locked.
#[derive(Default)]
pub(super) struct CachedJob {
    pub job_state: Arc<tokio::sync::Mutex<JobState>>,
    /// The commit that `job_state` is of. It changes only while that is locked.
    pub version: AtomicI64,
    /// With the commit that it is of.
    pub record: Mutex<(JobRecord, i64)>,
    /// Another instance has changed the job, and its timers may not know yet.
    pub has_news: AtomicBool,
}

impl CachedJob {
    pub fn record(&self) -> JobRecord {
        self.record.lock().0.clone()
    }

    pub fn is_recorded(&self) -> bool {
        !self.record.lock().0.kind.is_empty()
    }

    pub fn learn(&self, record: JobRecord, version: i64) {
        self.has_news.fetch_or(version > self.record.lock().1, Ordering::Relaxed);
        self.take_record(record, version);
    }

    /// Unless a later one is here already.
    pub fn take_record(&self, record: JobRecord, version: i64) {
        let mut kept = self.record.lock();
        if version >= kept.1 {
            *kept = (record, version);
        }
    }
}

impl Engine {
    pub(super) fn cached_job(&self, job: &str) -> Arc<CachedJob> {
        let mut cached_jobs = self.cached_jobs.lock();
        cached_jobs.get(job).cloned().unwrap_or_else(|| cached_jobs.entry(job.into()).or_default().clone())
    }

    /// Brings a locked ledger up to a version that was read before this is called.
    pub(super) async fn catch_up(
        &self,
        job: &str,
        cached_job: &CachedJob,
        job_state: &mut JobState,
        version: i64,
    ) -> store::Result<()> {
        if cached_job.version.load(Ordering::Relaxed) == version {
            return Ok(());
        }
        let record = self.store.jobs(Some(&[job])).await?.remove(job).unwrap_or_default();
        *job_state = self.store.job_states(Some(job)).await?.remove(job).unwrap_or_default();
        cached_job.learn(record, version);
        cached_job.version.store(version, Ordering::Relaxed);
        let config = self.config();
        config
            .profile(job)
            .into_iter()
            .for_each(|profile| self.holds.lock().note(profile, job_state, &config, time::now()));
        Ok(())
    }

    /// Before a run, whose rule reads what earlier runs remembered.
    pub(super) async fn refresh(&self, job: &str, cached_job: &CachedJob) -> store::Result<()> {
        let Some(cluster) = self.store.cluster() else { return Ok(()) };
        let mut job_state = cached_job.job_state.lock().await;
        self.catch_up(job, cached_job, &mut job_state, cluster.version(job).await?).await
    }

    /// Keeps other instances off the job, and brings its ledger up to date. It waits for a store that is away.
    pub(super) async fn job_lock(
        &self,
        job: &str,
        cached_job: &CachedJob,
        job_state: &mut JobState,
    ) -> Option<JobLock> {
        let cluster = self.store.cluster()?;
        loop {
            let claiming = async {
                let job_lock = cluster.job_lock(job).await?;
                self.catch_up(job, cached_job, job_state, job_lock.version).await.map(|()| job_lock)
            };
            match claiming.await {
                Ok(job_lock) => return Some(job_lock),
                Err(error) if self.store.failure().is_none() => {
                    tracing::warn!("job {job}: cannot read the store: {error}")
                }
                Err(_) => {}
            }
            tokio::time::sleep(RETRY_AFTER).await;
        }
    }
}
