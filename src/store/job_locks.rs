//! Any instance may change a job's state, as when it takes a ping or an ack, but one at a time.

use std::{collections::HashMap, sync::Arc, time::Duration};

use super::{Cluster, Counter, Result, Write, pool::Pool, write::args};

const TRY_AGAIN_MS: std::ops::Range<u64> = 2..20;

/// The right to change one job, until it is dropped or its last write is stored.
pub struct JobLock {
    pool: Pool,
    job: String,
    holder: Arc<str>,
    epoch: i64,
    /// Counts the commits that have changed the job.
    pub version: i64,
    is_released: bool,
}

impl Cluster {
    /// Waits for a live instance that has it.
    pub async fn job_lock(&self, job: &str) -> Result<JobLock> {
        let sql = "INSERT INTO claims VALUES ($1, $2, 1, 0) ON CONFLICT (job) DO UPDATE SET holder = $2, turn = claims.turn + 1 \
                   WHERE claims.holder IN ('', $2) OR claims.holder NOT IN (SELECT id FROM live_instances) RETURNING turn, version";
        loop {
            if let Some((epoch, version)) =
                sqlx::query_as(sql).bind(job).bind(&*self.id).fetch_optional(&self.pool).await?
            {
                let (pool, holder) = (self.pool.clone(), self.id.clone());
                return Ok(JobLock { pool, job: job.to_owned(), holder, epoch, version, is_released: false });
            }
            tokio::time::sleep(Duration::from_millis(fastrand::u64(TRY_AGAIN_MS))).await;
        }
    }

    pub async fn version(&self, job: &str) -> Result<i64> {
        let query = sqlx::query_scalar("SELECT version FROM claims WHERE job = $1").bind(job);
        Ok(query.fetch_optional(&self.pool).await?.unwrap_or_default())
    }

    pub async fn versions(&self) -> Result<HashMap<String, i64>> {
        Ok(sqlx::query_as("SELECT job, version FROM claims").fetch_all(&self.pool).await?.into_iter().collect())
    }

    /// The first of this many ids that have never been given out. No commit checks them, so this must last.
    pub(super) async fn reserve(&self, counter: Counter, count: i64) -> Result<i64> {
        let sql = "INSERT INTO counters VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET value = counters.value + $2 \
                   RETURNING value, set_config('synchronous_commit', 'on', true)";
        let last: i64 =
            sqlx::query_scalar(sql).bind(Counter::NAMES[counter as usize]).bind(count).fetch_one(&self.pool).await?;
        Ok(last - count + 1)
    }
}

impl JobLock {
    /// Has the write refused if the claim was lost. `stored` must follow once it is not.
    pub fn guard(&self, write: &mut Write, is_last: bool) {
        let sql = "UPDATE claims SET version = version + 1, holder = $5 WHERE job = $1 AND holder = $2 AND turn = $3 AND version = $4";
        let next_holder = if is_last { "" } else { &*self.holder };
        write.guards.push((sql, args![self.job.as_str(), &*self.holder, self.epoch, self.version, next_holder]));
    }

    pub fn stored(&mut self, was_last: bool) {
        (self.version, self.is_released) = (self.version + 1, was_last);
    }
}

impl Drop for JobLock {
    fn drop(&mut self) {
        let Some(runtime) = tokio::runtime::Handle::try_current().ok().filter(|_| !self.is_released) else { return };
        let (pool, job, holder, epoch) =
            (self.pool.clone(), std::mem::take(&mut self.job), self.holder.clone(), self.epoch);
        runtime.spawn(async move {
            let sql = "UPDATE claims SET holder = '' WHERE job = $1 AND holder = $2 AND turn = $3";
            while sqlx::query(sql).bind(&job).bind(&*holder).bind(epoch).execute(&pool).await.is_err()
                && !pool.connections.is_closed()
            {
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
        });
    }
}
