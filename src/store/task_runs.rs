//! Tasks' reports and runs. Their bodies are JSON that `tasks` defines.

use serde::{Serialize, de::DeserializeOwned};
use sqlx::AssertSqlSafe;

use super::{
    Records, Result, Write, from_json, to_json,
    write::{Bulk, args},
};
use crate::model::Time;

const REPORTS_KEPT: i64 = 200;

static REPORT: Bulk = Bulk {
    key: 2,
    before: "INSERT INTO reports (job, slot, number, body)",
    after: "ON CONFLICT (job, slot) DO UPDATE SET number = excluded.number, body = excluded.body",
};

/// The columns by which a run is found.
pub struct RunIndex<'a> {
    pub id: &'a str,
    pub task: &'a str,
    pub key: &'a str,
    pub seq: i64,
    pub state: &'a str,
    pub request_key: Option<&'a str>,
    pub changed_at: Time,
    pub keep_until: Option<Time>,
}

#[derive(Clone, Copy)]
pub enum Runs<'a> {
    WithId(&'a str),
    /// A task's key: its attempts, the latest first.
    OfKey(&'a str, &'a str),
    /// A task's `Idempotency-Key`.
    Requested(&'a str, &'a str),
    /// Those that a restart must pick up.
    Live,
    /// The latest attempt of each key. Those that are pending come oldest first, the others newest first.
    Latest {
        task: Option<&'a str>,
        state: Option<&'a str>,
        limit: u32,
    },
}

impl Records {
    pub async fn task_runs<T: DeserializeOwned>(&self, wanted: Runs<'_>) -> Result<Vec<T>> {
        let (clause, values) = match wanted {
            Runs::WithId(id) => ("id = $1".into(), vec![id]),
            Runs::OfKey(task, key) => {
                ("task = $1 AND run_key = $2 ORDER BY seq DESC LIMIT 100".into(), vec![task, key])
            }
            Runs::Requested(task, request) => ("task = $1 AND request_key = $2".into(), vec![task, request]),
            Runs::Live => ("state IN ('checking', 'executing', 'verifying', 'watched')".into(), vec![]),
            Runs::Latest { task, state, limit } => {
                let of_task = if task.is_some() { "task = $1" } else { "$1 = ''" };
                let in_state = match state {
                    Some("completed") => "state IN ($2, 'watched')",
                    Some(_) => "state = $2",
                    None => "$2 = ''",
                };
                let order = if state == Some("pending") { "ASC" } else { "DESC" };
                let is_latest = "NOT EXISTS (SELECT 1 FROM task_runs later WHERE later.task = r.task AND later.run_key = r.run_key AND later.seq > r.seq)";
                (
                    format!("{of_task} AND {in_state} AND {is_latest} ORDER BY changed_at {order} LIMIT {limit}"),
                    vec![task.unwrap_or_default(), state.unwrap_or_default()],
                )
            }
        };
        let query = values.into_iter().fold(
            sqlx::query_scalar(AssertSqlSafe(format!("SELECT body FROM task_runs r WHERE {clause}"))),
            |query, value| query.bind(value),
        );
        query.fetch_all(&self.pool).await?.iter().map(|body: &String| from_json(body)).collect()
    }

    /// Newest first.
    pub async fn reports(&self, job: &str) -> Result<Vec<serde_json::Value>> {
        let query = sqlx::query_scalar("SELECT body FROM reports WHERE job = $1 ORDER BY number DESC").bind(job);
        query.fetch_all(&self.pool).await?.iter().map(|body: &String| from_json(body)).collect()
    }

    /// In Base64.
    pub async fn evidence_file(&self, run: &str, step: &str) -> Result<Option<String>> {
        sqlx::query_scalar("SELECT base64 FROM evidence_files WHERE run = $1 AND step = $2")
            .bind(run)
            .bind(step)
            .fetch_optional(&self.pool)
            .await
    }
}

impl Write {
    pub fn report(&mut self, job: &str, number: i64, report: &impl Serialize) {
        self.row(&REPORT, args![job, number % REPORTS_KEPT, number, to_json(report)]);
    }

    /// A second row for one attempt of a key is refused, and with it the whole write.
    pub fn task_run(&mut self, index: &RunIndex<'_>, run: &impl Serialize) {
        let sql = "INSERT INTO task_runs VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) ON CONFLICT (id) DO UPDATE SET \
                   state = $5, request_key = $6, changed_at = $7, keep_until = $8, body = $9";
        let &RunIndex { id, task, key, seq, state, request_key, changed_at, keep_until } = index;
        self.statement(sql, args![id, task, key, seq, state, request_key, changed_at, keep_until, to_json(run)]);
    }

    pub fn evidence_file(&mut self, run: &str, step: &str, base64: Option<String>) {
        self.statement("DELETE FROM evidence_files WHERE run = $1 AND step = $2", args![run, step]);
        if let Some(base64) = base64 {
            self.statement("INSERT INTO evidence_files VALUES ($1, $2, $3)", args![run, step, base64]);
        }
    }

    /// A key's attempts go together, and only once the latest may. Files do not outlive `retention`.
    pub(super) fn prune_task_runs(&mut self, before: Time, now: Time) {
        self.statement("DELETE FROM evidence_files WHERE (SELECT changed_at < $1 AND keep_until IS NOT NULL FROM task_runs WHERE id = run)", args![before]);
        let expired = "SELECT task, run_key FROM task_runs r WHERE changed_at < $1 AND keep_until < $2 AND NOT EXISTS \
                       (SELECT 1 FROM task_runs later WHERE later.task = r.task AND later.run_key = r.run_key AND later.seq > r.seq)";
        self.statement(format!("DELETE FROM task_runs WHERE (task, run_key) IN ({expired})"), args![before, now]);
        self.statement("DELETE FROM evidence_files WHERE NOT EXISTS (SELECT 1 FROM task_runs WHERE id = run)", args![]);
    }
}
