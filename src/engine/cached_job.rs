//! The copy in memory of what the store has about one job.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicI64, Ordering},
};

use parking_lot::Mutex;

use crate::{incidents::JobState, model::Labels, store::JobRecord};

/// The `kind` of a record that only says where a renamed job's state went, and the label that holds the new name.
const FORWARD: &str = "renamed_to";

/// On PostgreSQL, a job's version counts the commits that have changed it, so an instance can tell whether its copy
/// is out of date. On SQLite nobody else changes the job, and the version is always this.
pub(super) const SQLITE_VERSION: i64 = 0;
/// No commit has this version, so a state that is marked with it is read again before it is used.
const STALE_VERSION: i64 = -1;

#[derive(Default)]
pub(super) struct CachedJob {
    /// Equals the store's state at `state_version`, except while a transaction holds this lock.
    pub job_state: Arc<tokio::sync::Mutex<JobState>>,
    /// Changes only while `job_state` is locked.
    state_version: AtomicI64,
    /// In a cluster the record is read every second and the state only when needed, so the record may be newer.
    record: Mutex<VersionedRecord>,
    /// Another instance has changed the job, and this instance's timers have not been told yet.
    has_unseen_change: AtomicBool,
}

#[derive(Default)]
struct VersionedRecord {
    record: JobRecord,
    version: i64,
}

impl CachedJob {
    pub fn new(job_state: JobState, record: JobRecord) -> CachedJob {
        CachedJob {
            job_state: Arc::new(tokio::sync::Mutex::new(job_state)),
            state_version: AtomicI64::new(SQLITE_VERSION),
            record: Mutex::new(VersionedRecord { record, version: SQLITE_VERSION }),
            has_unseen_change: AtomicBool::new(false),
        }
    }

    pub fn state_version(&self) -> i64 {
        self.state_version.load(Ordering::Relaxed)
    }

    /// The caller must hold the lock on `job_state`.
    pub fn set_state_version(&self, version: i64) {
        self.state_version.store(version, Ordering::Relaxed);
    }

    /// Notes that `job_state` has changes which the store may lack. The caller must hold its lock.
    pub fn mark_stale(&self) {
        self.set_state_version(STALE_VERSION);
    }

    pub fn is_stale(&self) -> bool {
        self.state_version() == STALE_VERSION
    }

    pub fn record(&self) -> JobRecord {
        self.read_record(JobRecord::clone)
    }

    pub fn read_record<T>(&self, read: impl FnOnce(&JobRecord) -> T) -> T {
        read(&self.record.lock().record)
    }

    pub fn record_version(&self) -> i64 {
        self.record.lock().version
    }

    /// Whether the store has a row for the job.
    pub fn is_recorded(&self) -> bool {
        self.read_record(JobRecord::is_recorded)
    }

    /// The name that has taken the job's state over, if it has been renamed.
    pub fn renamed_to(&self) -> Option<String> {
        self.read_record(|record| record.renamed_to().map(str::to_owned))
    }

    /// Keeps the record, unless a later version of it is already here.
    pub fn set_record(&self, record: JobRecord, version: i64) {
        let mut kept = self.record.lock();
        if version >= kept.version {
            *kept = VersionedRecord { record, version };
        }
    }

    /// Keeps a record that was read from a shared store, and notes whether another instance has changed it.
    pub fn set_record_from_store(&self, record: JobRecord, version: i64) {
        if version > self.record_version() {
            self.has_unseen_change.store(true, Ordering::Relaxed);
        }
        self.set_record(record, version);
    }

    /// Returns whether another instance has changed the job since this was last asked.
    pub fn take_unseen_change(&self) -> bool {
        self.has_unseen_change.swap(false, Ordering::Relaxed)
    }
}

impl JobRecord {
    /// The record that a job leaves under its former name.
    pub(super) fn forward(to: &str) -> JobRecord {
        JobRecord { kind: FORWARD.into(), labels: Labels::from([(FORWARD.into(), to.into())]), ..JobRecord::default() }
    }

    /// The name that has this job's state now, if the record is a forward.
    pub(super) fn renamed_to(&self) -> Option<&str> {
        self.labels.get(FORWARD).filter(|_| self.kind == FORWARD).map(String::as_str)
    }

    /// The empty record stands for a job that the store does not have.
    pub(super) fn is_recorded(&self) -> bool {
        !self.kind.is_empty()
    }
}
