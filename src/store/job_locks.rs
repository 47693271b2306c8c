//! Job locks, which keep two instances from changing one job's state at once and losing one of the changes.
//!
//! Any instance may change a job, as when it takes a ping or an ack, even if another holds the job's lease.
//! The locks are rows of the `claims` table, whose `turn` column is the epoch.

use std::{collections::HashMap, ops::Range, sync::Arc, time::Duration};

use super::{
    cluster::Cluster,
    error::Result,
    pool::Pool,
    write::{Write, args},
};

/// The wait for a taken lock is random, so that the instances that want it do not retry in step.
const ACQUIRE_RETRY_MS: Range<u64> = 2..20;
const RELEASE_RETRY: Duration = Duration::from_millis(500);
/// The holder of a lock that is free.
const NO_HOLDER: &str = "";

/// The right to change one job. It lasts until it is dropped, or until its last write is stored.
pub struct JobLock {
    pool: Pool,
    job: String,
    holder: Arc<str>,
    /// Counts the times that the lock was taken, so that a late write or release cannot affect a later holding.
    epoch: i64,
    /// Counts the commits that have changed the job. State in memory of another version is stale.
    pub version: i64,
    is_released: bool,
}

impl Cluster {
    /// Takes a job's lock. It waits while another live instance has the lock, and takes it from a dead one.
    pub async fn job_lock(&self, job: &str) -> Result<JobLock> {
        let sql = "INSERT INTO claims VALUES ($1, $2, 1, 0) \
                   ON CONFLICT (job) DO UPDATE SET holder = $2, turn = claims.turn + 1 \
                   WHERE claims.holder IN ('', $2) OR claims.holder NOT IN (SELECT id FROM live_instances) \
                   RETURNING turn, version";
        loop {
            let taken = sqlx::query_as(sql).bind(job).bind(&*self.id).fetch_optional(&self.pool).await?;
            if let Some((epoch, version)) = taken {
                return Ok(JobLock {
                    pool: self.pool.clone(),
                    job: job.to_owned(),
                    holder: self.id.clone(),
                    epoch,
                    version,
                    is_released: false,
                });
            }
            tokio::time::sleep(Duration::from_millis(fastrand::u64(ACQUIRE_RETRY_MS))).await;
        }
    }

    /// Returns a job's version, which is 0 if the job was never changed.
    pub async fn version(&self, job: &str) -> Result<i64> {
        let sql = "SELECT version FROM claims WHERE job = $1";
        let version = sqlx::query_scalar(sql).bind(job).fetch_optional(&self.pool).await?;
        Ok(version.unwrap_or(0))
    }

    /// Returns the version of every job, by name.
    pub async fn versions(&self) -> Result<HashMap<String, i64>> {
        let rows = sqlx::query_as("SELECT job, version FROM claims").fetch_all(&self.pool).await?;
        Ok(rows.into_iter().collect())
    }
}

impl JobLock {
    /// Makes a write fail with `Fenced` if the lock was lost, so that it cannot overwrite a newer state.
    /// The last write also releases the lock. Call `stored` once the write has succeeded.
    pub fn guard(&self, write: &mut Write, is_last: bool) {
        let sql = "UPDATE claims SET version = version + 1, holder = $5 \
                   WHERE job = $1 AND holder = $2 AND turn = $3 AND version = $4";
        let next_holder = if is_last { NO_HOLDER } else { &*self.holder };
        write.guard(sql, args![self.job.as_str(), &*self.holder, self.epoch, self.version, next_holder]);
    }

    /// Notes that a guarded write was stored, so that the next guard expects the new version.
    pub fn stored(&mut self, was_last: bool) {
        self.version += 1;
        self.is_released = was_last;
    }
}

impl Drop for JobLock {
    fn drop(&mut self) {
        if self.is_released {
            return;
        }
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };

        let job = std::mem::take(&mut self.job);
        runtime.spawn(release(self.pool.clone(), job, self.holder.clone(), self.epoch));
    }
}

/// Releases a lock. It keeps trying, because the other instances would wait for as long as this one lives.
async fn release(pool: Pool, job: String, holder: Arc<str>, epoch: i64) {
    let sql = "UPDATE claims SET holder = '' WHERE job = $1 AND holder = $2 AND turn = $3";
    loop {
        let released = sqlx::query(sql).bind(&job).bind(&*holder).bind(epoch).execute(&pool).await;
        if released.is_ok() || pool.connections.is_closed() {
            return;
        }
        tokio::time::sleep(RELEASE_RETRY).await;
    }
}
