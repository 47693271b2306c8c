//! The layouts that keep jobs and runs in SQLite. They are told apart by their tables and columns.

use std::path::Path;

use futures_util::TryStreamExt;
use serde_json::{Value, json};
use sqlx::AssertSqlSafe;

use super::store::{Run, Store, text, time};
use crate::sources::{
    Limits,
    files::unless_gone,
    sql::{describe, sqlite::Foreign},
};

/// In the wide table these columns are the authority, each over this field of the job.
const WIDE: [(&str, &str, &str); 13] = [
    ("schedule_kind", "schedule", "kind"),
    ("schedule_expr", "schedule", "expr"),
    ("schedule_tz", "schedule", "tz"),
    ("every_ms", "schedule", "everyMs"),
    ("at", "schedule", "at"),
    ("stagger_ms", "schedule", "staggerMs"),
    ("payload_kind", "payload", "kind"),
    ("running_at_ms", "state", "runningAtMs"),
    ("last_run_at_ms", "state", "lastRunAtMs"),
    ("last_run_status", "state", "lastRunStatus"),
    ("last_error", "state", "lastError"),
    ("last_duration_ms", "state", "lastDurationMs"),
    ("consecutive_errors", "state", "consecutiveErrors"),
];

/// The database also holds credentials, so nothing is selected but the columns named here.
struct Table {
    name: &'static str,
    required: &'static [&'static str],
    optional: &'static [&'static str],
}

const JOBS: Table = Table {
    name: "cron_jobs",
    required: &["job_id", "job_json", "state_json"],
    optional: &["name", "enabled", "agent_id"],
};
const RUN_LOGS: Table =
    Table { name: "cron_run_logs", required: &["job_id", "ts"], optional: &["status", "summary", "entry_json"] };
const TASK_RUNS: Table = Table {
    name: "task_runs",
    required: &["runtime", "source_id", "status", "created_at"],
    optional: &["agent_id", "child_session_key", "ended_at", "last_event_at", "terminal_summary", "detail_json"],
};
const RECEIPTS: Table = Table {
    name: "cron_run_receipts",
    required: &["job_id", "status", "started_at_ms", "finished_at_ms"],
    optional: &[],
};

impl Table {
    /// Gives each row as an object. Returns false if there is no such table.
    async fn read(&self, database: &mut Foreign, more: &[&str], mut each: impl FnMut(Value)) -> Result<bool, String> {
        let Some(present) = database.columns(self.name).await? else { return Ok(false) };
        let has = |column: &&&str| present.iter().any(|name| name == **column);
        if let Some(missing) = self.required.iter().find(|column| !has(column)) {
            return Err(format!(
                "the table {} has no column {missing}: this is not a layout of OpenClaw that this roundsman knows",
                self.name
            ));
        }
        let pairs = self
            .required
            .iter()
            .chain(self.optional)
            .chain(more)
            .filter(has)
            .map(|column| format!("'{column}', \"{column}\""));
        let sql = format!("SELECT json_object({}) FROM {}", pairs.collect::<Vec<_>>().join(", "), self.name);
        let mut rows = sqlx::query_scalar::<_, String>(AssertSqlSafe(sql)).fetch(&mut database.connection);
        while let Some(row) = rows.try_next().await.map_err(describe)? {
            each(serde_json::from_str(&row).unwrap_or_default());
        }
        Ok(true)
    }
}

fn object(cell: &Value) -> Option<Value> {
    serde_json::from_str(cell.as_str()?).ok().filter(Value::is_object)
}

fn overlay(object: &mut Value, field: &str, cell: &Value) {
    if !cell.is_null() {
        *object = if object.is_object() { object.take() } else { json!({}) };
        object[field] = cell.clone();
    }
}

fn job(row: &Value) -> Option<Value> {
    let is_wide = row["schedule_kind"].is_string();
    let mut job = object(&row["job_json"]).or(is_wide.then(|| json!({})))?;
    job["state"] = if text(&row["state_json"]).is_empty() { json!({}) } else { object(&row["state_json"])? };
    if is_wide {
        job["schedule"] = json!({});
    }
    for (column, field) in [("job_id", "id"), ("name", "name"), ("agent_id", "agentId")] {
        overlay(&mut job, field, &row[column]);
    }
    overlay(&mut job, "enabled", &row["enabled"].as_i64().map(|flag| flag != 0).into());
    WIDE.iter().for_each(|(column, part, field)| overlay(&mut job[part], field, &row[column]));
    Some(job)
}

fn logged_run(row: &Value) -> Option<Run> {
    let mut entry = object(&row["entry_json"]).unwrap_or_default();
    for (column, field) in [("job_id", "jobId"), ("ts", "ts"), ("status", "status"), ("summary", "summary")] {
        overlay(&mut entry, field, &row[column]);
    }
    Run::of(&entry)
}

fn task_run(row: &Value) -> Option<Run> {
    let mut entry = match text(&row["runtime"]) {
        "cron" => object(&row["detail_json"]).filter(|detail| detail["kind"] == "cron-run")?,
        _ if row["status"] == "succeeded" => json!({ "status": "ok", "summary": row["terminal_summary"] }),
        _ => return None,
    };
    overlay(&mut entry, "jobId", if row["runtime"] == "cron" { &row["source_id"] } else { &Value::Null });
    let columns = [
        ("created_at", "ts"),
        ("last_event_at", "ts"),
        ("ended_at", "ts"),
        ("agent_id", "agentId"),
        ("child_session_key", "sessionKey"),
    ];
    columns.iter().for_each(|(column, field)| overlay(&mut entry, field, &row[column]));
    Run::of(&entry)
}

/// `None` if there is no database, or it is from before jobs moved into it.
pub async fn read(path: &Path, wants_runs: bool, limits: Limits) -> Result<Option<Store>, String> {
    if unless_gone(tokio::fs::metadata(path).await, path)?.is_none() {
        return Ok(None);
    }
    loop {
        let mut database = Foreign::open(path, 64, limits).await?;
        let store = read_tables(&mut database, wants_runs).await;
        if database.close().await? {
            return store.map_err(|cause| format!("{}: {cause}", path.display()));
        }
    }
}

async fn read_tables(database: &mut Foreign, wants_runs: bool) -> Result<Option<Store>, String> {
    let mut store = Store::default();
    let add_job = |row: Value| match job(&row) {
        Some(job) => store.jobs.push(job),
        None => store.rows.add_flaw(format!("the job {} is not stored as valid JSON", row["job_id"])),
    };
    if !JOBS.read(database, &WIDE.map(|(column, ..)| column), add_job).await? {
        let is_later = database.has_table_like(&["cron", "automation", "job", "schedul"]).await?;
        return if is_later {
            Err("it has no table cron_jobs: this is not a layout of OpenClaw that this roundsman knows".into())
        } else {
            Ok(None)
        };
    }
    let add_receipt = |row: Value| {
        let (job, status) = (text(&row["job_id"]).to_owned(), text(&row["status"]));
        match (status, time(&row["started_at_ms"]), time(&row["finished_at_ms"])) {
            ("running", Some(started), None) => store.running.push((job, started)),
            ("ok", _, Some(finished)) => store.succeeded.push((job, finished)),
            _ => {}
        }
    };
    RECEIPTS.read(database, &[], add_receipt).await?;
    if wants_runs {
        let has_logs = RUN_LOGS.read(database, &[], |row| store.runs.extend(logged_run(&row))).await?;
        let has_tasks = TASK_RUNS.read(database, &[], |row| store.runs.extend(task_run(&row))).await?;
        if !has_logs && !has_tasks {
            return Err("it has no run history in cron_run_logs or task_runs: this is not a layout of OpenClaw that this roundsman knows".into());
        }
    }
    // A migration may have left a run in both tables.
    store.runs.sort_by(|a, b| (&a.job, a.finished_at).cmp(&(&b.job, b.finished_at)));
    store.runs.dedup_by(|a, b| !a.job.is_empty() && (&a.job, a.finished_at) == (&b.job, b.finished_at));
    Ok(Some(store))
}
