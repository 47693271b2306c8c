//! Stores the writes of one transaction, each under the job's lease and lock.

use std::sync::Arc;

use super::cached_job::{CachedJob, SQLITE_VERSION};
use crate::store::{JobLock, JobRecord, Lease, Store, Write};

/// Which of a transaction's writes this is. The last one releases the job's lock in a cluster.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Part {
    Earlier,
    Last,
}

pub(super) struct PartWriter<'a> {
    pub store: &'a Store,
    pub job: Arc<str>,
    pub cached_job: Arc<CachedJob>,
    /// In a cluster, this keeps other instances from changing the job.
    pub job_lock: Option<JobLock>,
    /// If set, a write is refused once another instance has taken the job over.
    pub lease: Lease,
}

impl PartWriter<'_> {
    /// Stores one write, with the job's record if that is given.
    pub async fn store(&mut self, mut write: Write, record: Option<JobRecord>, part: Part) -> anyhow::Result<()> {
        if let Some(record) = &record
            && record.is_recorded()
        {
            write.job(&self.job, record);
        }
        if write.is_empty() {
            return Ok(());
        }

        write.require_lease(&self.lease);
        if let Some(job_lock) = &self.job_lock {
            job_lock.guard(&mut write, part == Part::Last);
        }
        self.store.write(write).await?;

        let mut version = SQLITE_VERSION;
        if let Some(job_lock) = &mut self.job_lock {
            job_lock.stored(part == Part::Last);
            version = job_lock.version;
        }
        self.cached_job.set_state_version(version);
        self.cached_job.set_record(record.unwrap_or_else(|| self.cached_job.record()), version);
        Ok(())
    }
}
