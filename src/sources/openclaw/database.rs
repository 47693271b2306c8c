//! Reads the storage layouts that keep jobs and runs in SQLite. They are told apart by their tables and columns.

use std::path::Path;

use futures_util::TryStreamExt;
use serde_json::{Value, json};
use sqlx::AssertSqlSafe;

use super::store::{BackgroundTask, History, Receipt, Run, Store, agent_id, text, time};
use crate::sources::{
    error::{OpenClawError, ReadError},
    filesystem::none_if_missing,
    limits::Limits,
    sql::sqlite::{ReadOnlyDatabase, Snapshot},
};

const ROWS_AHEAD: usize = 64;

/// A column that takes precedence over `job[section][field]` in the job's JSON.
struct WideColumn {
    name: &'static str,
    section: &'static str,
    field: &'static str,
}

/// The columns that `cron_jobs` has in the "wide" layout.
const WIDE_COLUMNS: [WideColumn; 13] = [
    WideColumn { name: "schedule_kind", section: "schedule", field: "kind" },
    WideColumn { name: "schedule_expr", section: "schedule", field: "expr" },
    WideColumn { name: "schedule_tz", section: "schedule", field: "tz" },
    WideColumn { name: "every_ms", section: "schedule", field: "everyMs" },
    WideColumn { name: "at", section: "schedule", field: "at" },
    WideColumn { name: "stagger_ms", section: "schedule", field: "staggerMs" },
    WideColumn { name: "payload_kind", section: "payload", field: "kind" },
    WideColumn { name: "running_at_ms", section: "state", field: "runningAtMs" },
    WideColumn { name: "last_run_at_ms", section: "state", field: "lastRunAtMs" },
    WideColumn { name: "last_run_status", section: "state", field: "lastRunStatus" },
    WideColumn { name: "last_error", section: "state", field: "lastError" },
    WideColumn { name: "last_duration_ms", section: "state", field: "lastDurationMs" },
    WideColumn { name: "consecutive_errors", section: "state", field: "consecutiveErrors" },
];

/// A table and the columns to read. The database also holds credentials, so no other column is selected.
struct Table {
    name: &'static str,
    required: &'static [&'static str],
    optional: &'static [&'static str],
    /// The SQL condition for the rows to read.
    condition: &'static str,
}

const JOBS: Table = Table {
    name: "cron_jobs",
    required: &["job_id", "job_json", "state_json"],
    optional: &["name", "enabled", "agent_id"],
    condition: "TRUE",
};
const RUN_LOGS: Table = Table {
    name: "cron_run_logs",
    required: &["job_id", "ts"],
    optional: &["status", "summary", "error", "entry_json"],
    condition: "TRUE",
};
const TASK_RUNS: Table = Table {
    name: "task_runs",
    required: &["runtime", "source_id", "status", "created_at"],
    optional: &[
        "agent_id",
        "child_session_key",
        "task_kind",
        "ended_at",
        "last_event_at",
        "progress_summary",
        "terminal_summary",
        "terminal_outcome",
        "detail_json",
    ],
    condition: "TRUE",
};
const BACKGROUND_TASKS: Table = Table {
    optional: &["task_id", "agent_id", "label", "started_at"],
    condition: "status = 'running' AND runtime <> 'cron'",
    ..TASK_RUNS
};
const RECEIPTS: Table = Table {
    name: "cron_run_receipts",
    required: &["job_id", "status", "started_at_ms", "finished_at_ms"],
    optional: &[],
    condition: "TRUE",
};

impl Table {
    /// Calls `on_row` with each row as a JSON object. Returns whether the table exists.
    async fn read(
        &self,
        database: &mut ReadOnlyDatabase,
        extra_columns: &[&str],
        mut on_row: impl FnMut(Value),
    ) -> Result<bool, ReadError> {
        let Some(present) = database.columns(self.name).await? else { return Ok(false) };
        let sql = self.select_statement(&present, extra_columns)?;

        let mut rows = sqlx::query_scalar::<_, String>(AssertSqlSafe(sql)).fetch(&mut database.connection);
        while let Some(row) = rows.try_next().await? {
            on_row(serde_json::from_str(&row).unwrap_or(Value::Null));
        }
        Ok(true)
    }

    /// Builds the query for those of the wanted columns that are `present`.
    fn select_statement(&self, present: &[String], extra_columns: &[&str]) -> Result<String, OpenClawError> {
        let is_present = |column: &str| present.iter().any(|name| name == column);
        if let Some(&column) = self.required.iter().find(|column| !is_present(column)) {
            return Err(OpenClawError::MissingColumn { table: self.name, column });
        }

        let mut pairs = Vec::new();
        for column in [self.required, self.optional, extra_columns].concat() {
            if is_present(column) {
                pairs.push(format!("'{column}', \"{column}\""));
            }
        }
        Ok(format!("SELECT json_object({}) FROM {} WHERE {}", pairs.join(", "), self.name, self.condition))
    }
}

/// Reads the jobs and runs. Returns `None` if there is no database, or if it is from before jobs moved into it.
/// It blocks, as opening a `ReadOnlyDatabase` does.
pub async fn read(path: &Path, history: History, limits: Limits) -> Result<Option<Store>, ReadError> {
    if none_if_missing(std::fs::metadata(path), path)?.is_none() {
        return Ok(None);
    }
    loop {
        let mut database = ReadOnlyDatabase::open(path, ROWS_AHEAD, limits).await?;
        let store = read_tables(&mut database, history).await;
        if database.close().await? == Snapshot::Consistent {
            return store.map_err(|cause| ReadError::in_file(path.display(), cause));
        }
    }
}

async fn read_tables(database: &mut ReadOnlyDatabase, history: History) -> Result<Option<Store>, ReadError> {
    let mut store = Store::default();

    let wide_columns = WIDE_COLUMNS.map(|column| column.name);
    let has_jobs_table = JOBS.read(database, &wide_columns, |row| add_job(&mut store, &row)).await?;
    if !has_jobs_table {
        // A later OpenClaw may have renamed the table. Falling back to a stale jobs.json would hide that.
        if database.has_table_like(&["cron", "automation", "job", "schedul"]).await? {
            return Err(OpenClawError::NoJobsTable.into());
        }
        return Ok(None);
    }

    RECEIPTS.read(database, &[], |row| add_receipt(&mut store, &row)).await?;
    match history {
        History::Read => store.runs = read_runs(database).await?,
        History::Skip => {
            BACKGROUND_TASKS.read(database, &[], |row| add_background_task(&mut store, &row)).await?;
        }
    }
    Ok(Some(store))
}

async fn read_runs(database: &mut ReadOnlyDatabase) -> Result<Vec<Run>, ReadError> {
    let mut runs = Vec::new();
    let has_run_logs = RUN_LOGS.read(database, &[], |row| runs.extend(parse_logged_run(&row))).await?;
    let has_task_runs = TASK_RUNS.read(database, &[], |row| runs.extend(parse_task_run(&row))).await?;
    if !has_run_logs && !has_task_runs {
        return Err(OpenClawError::NoRunHistory.into());
    }

    // A migration may have left a run in both tables.
    runs.sort_by(|a, b| a.job_id.cmp(&b.job_id).then(a.finished_at.cmp(&b.finished_at)));
    runs.dedup_by(|a, b| !a.job_id.is_empty() && a.job_id == b.job_id && a.finished_at == b.finished_at);
    Ok(runs)
}

fn add_job(store: &mut Store, row: &Value) {
    match parse_job(row) {
        Some(job) => store.jobs.push(job),
        None => store.rows.add_flaw(format!("the job {} is not stored as valid JSON", row["job_id"])),
    }
}

fn add_receipt(store: &mut Store, row: &Value) {
    let job_id = text(&row["job_id"]).to_owned();
    let started_at = time(&row["started_at_ms"]);
    let finished_at = time(&row["finished_at_ms"]);
    match (text(&row["status"]), started_at, finished_at) {
        ("running", Some(at), None) => store.running.push(Receipt { job_id, at }),
        ("ok", _, Some(at)) => store.succeeded.push(Receipt { job_id, at }),
        _ => {}
    }
}

fn add_background_task(store: &mut Store, row: &Value) {
    let runtime = text(&row["runtime"]);
    let started_at = time(&row["started_at"]).or(time(&row["created_at"]));
    let Some((id, started_at)) = row["task_id"].as_str().zip(started_at) else {
        store.rows.add_flaw(format!("a running {runtime} task has no `task_id` or no start"));
        return;
    };
    store.background.push(BackgroundTask {
        id: id.to_owned(),
        runtime: runtime.to_owned(),
        label: row["label"].as_str().map(str::to_owned),
        agent: row["agent_id"].as_str().map(agent_id),
        started_at,
    });
}

/// Rebuilds OpenClaw's job object from a row of `cron_jobs`. Returns `None` if its JSON is broken.
fn parse_job(row: &Value) -> Option<Value> {
    let is_wide = row["schedule_kind"].is_string();
    let mut job = match parse_object(&row["job_json"]) {
        Some(job) => job,
        None if is_wide => json!({}),
        None => return None,
    };

    let has_state = !text(&row["state_json"]).is_empty();
    job["state"] = if has_state { parse_object(&row["state_json"])? } else { json!({}) };
    if is_wide {
        job["schedule"] = json!({});
    }

    set_unless_null(&mut job, "id", &row["job_id"]);
    set_unless_null(&mut job, "name", &row["name"]);
    set_unless_null(&mut job, "agentId", &row["agent_id"]);
    if let Some(enabled) = row["enabled"].as_i64() {
        job["enabled"] = Value::Bool(enabled != 0);
    }
    for column in &WIDE_COLUMNS {
        set_unless_null(&mut job[column.section], column.field, &row[column.name]);
    }
    Some(job)
}

/// Reads a row of `cron_run_logs`.
fn parse_logged_run(row: &Value) -> Option<Run> {
    let mut entry = parse_object(&row["entry_json"]).unwrap_or(Value::Null);
    set_unless_null(&mut entry, "jobId", &row["job_id"]);
    set_unless_null(&mut entry, "ts", &row["ts"]);
    set_unless_null(&mut entry, "status", &row["status"]);
    set_unless_null(&mut entry, "summary", &row["summary"]);
    set_unless_null(&mut entry, "error", &row["error"]);
    Run::from_entry(&entry)
}

/// Reads a row of `task_runs`, if it is a job's run or successful background work.
fn parse_task_run(row: &Value) -> Option<Run> {
    let mut entry = if row["runtime"] == "cron" {
        let mut detail = parse_object(&row["detail_json"]).filter(|detail| detail["kind"] == "cron-run")?;
        set_unless_null(&mut detail, "jobId", &row["source_id"]);
        detail
    } else if is_background_result(row) {
        // A subagent's answer is its last progress.
        let summary = row["terminal_summary"].as_str().or(row["progress_summary"].as_str());
        json!({ "status": "ok", "summary": summary })
    } else {
        return None;
    };

    // The last of these that is set becomes the run's time.
    for column in ["created_at", "last_event_at", "ended_at"] {
        set_unless_null(&mut entry, "ts", &row[column]);
    }
    set_unless_null(&mut entry, "agentId", &row["agent_id"]);
    set_unless_null(&mut entry, "sessionKey", &row["child_session_key"]);
    Run::from_entry(&entry)
}

/// Whether a row of `task_runs` is work that an agent handed off, and that succeeded. OpenClaw also records a turn of
/// chat, a command in the background and its own upkeep there, each with a summary in its own words.
fn is_background_result(row: &Value) -> bool {
    let task_kind = text(&row["task_kind"]);
    let is_work = match text(&row["runtime"]) {
        "cli" => task_kind.ends_with("_generation"),
        _ => !task_kind.ends_with("_maintenance"),
    };
    is_work && row["status"] == "succeeded" && row["terminal_outcome"] != "blocked"
}

/// Parses a cell that holds a JSON object as text.
fn parse_object(cell: &Value) -> Option<Value> {
    serde_json::from_str(cell.as_str()?).ok().filter(Value::is_object)
}

/// Copies a cell to `object[field]`. If `object` is not an object, it becomes one.
fn set_unless_null(object: &mut Value, field: &str, cell: &Value) {
    if cell.is_null() {
        return;
    }
    if !object.is_object() {
        *object = json!({});
    }
    object[field] = cell.clone();
}
