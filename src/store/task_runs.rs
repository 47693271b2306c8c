//! Reads and writes tasks' reports, runs and evidence files. The bodies are JSON that `tasks` defines.

use serde::{Serialize, de::DeserializeOwned};
use sqlx::AssertSqlSafe;

use super::{
    encoding::{from_json, to_json},
    error::Result,
    records::Records,
    write::{Bulk, Write, args},
};
use crate::model::Time;

/// Each task has this many slots in the `reports` table, and a new report overwrites the oldest.
const REPORTS_KEPT: i64 = 200;

/// Holds for the run `r` if it is the latest attempt of its key.
const IS_LATEST_ATTEMPT: &str = "NOT EXISTS (SELECT 1 FROM task_runs later \
                                 WHERE later.task = r.task AND later.run_key = r.run_key AND later.seq > r.seq)";

static UPSERT_REPORT: Bulk = Bulk {
    key_columns: 2,
    before: "INSERT INTO reports (job, slot, number, body)",
    after: "ON CONFLICT (job, slot) DO UPDATE SET number = excluded.number, body = excluded.body",
};

/// The columns by which a run is found.
pub struct RunIndex<'a> {
    pub id: &'a str,
    pub task: &'a str,
    pub key: &'a str,
    /// Orders the attempts of one key.
    pub seq: i64,
    pub state: &'a str,
    /// The `Idempotency-Key` of the request that started the run.
    pub request_key: Option<&'a str>,
    pub changed_at: Time,
    /// The run is not pruned before this time, nor at all while this is `None`.
    pub keep_until: Option<Time>,
}

/// Selects runs of tasks.
#[derive(Clone, Copy)]
pub enum RunQuery<'a> {
    WithId(&'a str),
    /// The attempts of a task's key, the latest first.
    OfKey(&'a str, &'a str),
    /// The run of a task that was started with this `Idempotency-Key`.
    Requested(&'a str, &'a str),
    /// The runs that a restart must pick up.
    Live,
    /// The latest attempt of each key. Pending runs come oldest first, and the others newest first.
    Latest {
        task: Option<&'a str>,
        state: Option<&'a str>,
        limit: u32,
    },
}

/// What follows `WHERE` in a query for runs, with the values of its placeholders.
struct Filter<'a> {
    clause: String,
    values: Vec<&'a str>,
}

impl<'a> Filter<'a> {
    fn new(clause: impl Into<String>, values: &[&'a str]) -> Filter<'a> {
        Filter { clause: clause.into(), values: values.to_vec() }
    }

    fn of(runs: RunQuery<'a>) -> Filter<'a> {
        match runs {
            RunQuery::WithId(id) => Filter::new("id = $1", &[id]),
            RunQuery::OfKey(task, key) => {
                Filter::new("task = $1 AND run_key = $2 ORDER BY seq DESC LIMIT 100", &[task, key])
            }
            RunQuery::Requested(task, request_key) => {
                Filter::new("task = $1 AND request_key = $2", &[task, request_key])
            }
            RunQuery::Live => Filter::new("state IN ('checking', 'executing', 'verifying', 'watched')", &[]),
            RunQuery::Latest { task, state, limit } => Filter::latest(task, state, limit),
        }
    }

    fn latest(task: Option<&'a str>, state: Option<&'a str>, limit: u32) -> Filter<'a> {
        // Both placeholders are always bound. One that is not wanted is bound to '', and compared with ''.
        let of_task = if task.is_some() { "task = $1" } else { "$1 = ''" };
        let in_state = match state {
            // A run that is being watched has completed too.
            Some("completed") => "state IN ($2, 'watched')",
            Some(_) => "state = $2",
            None => "$2 = ''",
        };
        let order = if state == Some("pending") { "ASC" } else { "DESC" };

        let clause =
            format!("{of_task} AND {in_state} AND {IS_LATEST_ATTEMPT} ORDER BY changed_at {order} LIMIT {limit}");
        Filter::new(clause, &[task.unwrap_or(""), state.unwrap_or("")])
    }
}

impl Records {
    pub async fn task_runs<T: DeserializeOwned>(&self, wanted: RunQuery<'_>) -> Result<Vec<T>> {
        let Filter { clause, values } = Filter::of(wanted);
        let mut query = sqlx::query_scalar(AssertSqlSafe(format!("SELECT body FROM task_runs r WHERE {clause}")));
        for value in values {
            query = query.bind(value);
        }

        let bodies: Vec<String> = query.fetch_all(&self.pool).await?;
        bodies.iter().map(|body| from_json(body)).collect()
    }

    /// Lists a task's recent reports, the newest first.
    pub async fn reports(&self, job: &str) -> Result<Vec<serde_json::Value>> {
        let sql = "SELECT body FROM reports WHERE job = $1 ORDER BY number DESC";
        let bodies: Vec<String> = sqlx::query_scalar(sql).bind(job).fetch_all(&self.pool).await?;
        bodies.iter().map(|body| from_json(body)).collect()
    }

    /// Returns the file that a run gave as evidence for a step, in Base64.
    pub async fn evidence_file(&self, run: &str, step: &str) -> Result<Option<String>> {
        let sql = "SELECT base64 FROM evidence_files WHERE run = $1 AND step = $2";
        sqlx::query_scalar(sql).bind(run).bind(step).fetch_optional(&self.pool).await
    }
}

impl Write {
    /// Stores a task's report. `number` counts the task's reports.
    pub fn report(&mut self, job: &str, number: i64, report: &impl Serialize) {
        let slot = number % REPORTS_KEPT;
        self.row(&UPSERT_REPORT, args![job, slot, number, to_json(report)]);
    }

    /// Stores a run. If another run has the same task, key and `seq`, the whole write is refused, so that one
    /// attempt is never started twice.
    pub fn task_run(&mut self, index: &RunIndex<'_>, run: &impl Serialize) {
        let sql = "INSERT INTO task_runs VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) ON CONFLICT (id) DO UPDATE SET \
                   state = $5, request_key = $6, changed_at = $7, keep_until = $8, body = $9";
        let &RunIndex { id, task, key, seq, state, request_key, changed_at, keep_until } = index;
        self.statement(sql, args![id, task, key, seq, state, request_key, changed_at, keep_until, to_json(run)]);
    }

    /// Replaces the evidence file of a run's step, or removes it.
    pub fn evidence_file(&mut self, run: &str, step: &str, base64: Option<String>) {
        self.statement("DELETE FROM evidence_files WHERE run = $1 AND step = $2", args![run, step]);
        if let Some(base64) = base64 {
            self.statement("INSERT INTO evidence_files VALUES ($1, $2, $3)", args![run, step, base64]);
        }
    }

    /// Deletes the runs and evidence files that last changed before a time.
    pub(super) fn prune_task_runs(&mut self, before: Time, now: Time) {
        // Files do not outlive `retention`, even if their run is kept for longer.
        let delete_old_files = "DELETE FROM evidence_files WHERE \
                                (SELECT changed_at < $1 AND keep_until IS NOT NULL FROM task_runs WHERE id = run)";
        self.statement(delete_old_files, args![before]);

        // The attempts of a key are deleted together, once the latest has expired.
        let expired_keys = format!(
            "SELECT task, run_key FROM task_runs r WHERE changed_at < $1 AND keep_until < $2 AND {IS_LATEST_ATTEMPT}"
        );
        self.statement(format!("DELETE FROM task_runs WHERE (task, run_key) IN ({expired_keys})"), args![before, now]);

        let delete_orphans = "DELETE FROM evidence_files WHERE NOT EXISTS (SELECT 1 FROM task_runs WHERE id = run)";
        self.statement(delete_orphans, args![]);
    }
}
