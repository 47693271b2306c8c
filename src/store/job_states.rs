//! Reads and writes jobs, their subjects' state, and the incidents that follow from that state.

use std::collections::HashMap;

use chrono::TimeDelta;
use futures_util::{TryStreamExt, stream::TryReadyChunksError};
use sqlx::AssertSqlSafe;

use super::{
    counter::Counter,
    encoding::{from_json, tally, to_json},
    error::Result,
    history::RunRecord,
    records::Records,
    write::{Bulk, Write, args},
};
use crate::{
    incidents::{Change, JobState, OpenIncident, SubjectState},
    model::{Event, Labels, Tally, Time},
    time::from_millis,
};

/// Each job has this many slots in the `runs` table, and a new run overwrites the oldest.
const RUNS_KEPT: i64 = 60;
/// How many subjects are taken from a query at a time. It is about as many as sqlx fetches ahead.
const ROWS_AT_ONCE: usize = 64;

static UPSERT_JOB: Bulk = Bulk {
    key_columns: 1,
    before: "INSERT INTO jobs (name, kind, labels, fingerprint, runs, last_run, next_run, lag, \
             pass, fail, unknown, reports, retry_at, dismissed)",
    after: "ON CONFLICT (name) DO UPDATE SET kind = excluded.kind, labels = excluded.labels, \
            fingerprint = excluded.fingerprint, runs = excluded.runs, last_run = excluded.last_run, \
            next_run = excluded.next_run, lag = excluded.lag, reports = excluded.reports, \
            pass = excluded.pass, fail = excluded.fail, unknown = excluded.unknown, retry_at = excluded.retry_at, \
            dismissed = excluded.dismissed",
};
static UPSERT_RUN: Bulk = Bulk {
    key_columns: 2,
    before: "INSERT INTO runs (job, slot, started_at, took, pass, fail, unknown)",
    after: "ON CONFLICT (job, slot) DO UPDATE SET started_at = excluded.started_at, took = excluded.took, \
            pass = excluded.pass, fail = excluded.fail, unknown = excluded.unknown",
};
static UPSERT_SUBJECT: Bulk = Bulk {
    key_columns: 2,
    before: "INSERT INTO subjects (job, subject, state, severity, reason, summary, details, seen_at)",
    after: "ON CONFLICT (job, subject) DO UPDATE SET state = excluded.state, severity = excluded.severity, \
            reason = excluded.reason, summary = excluded.summary, details = excluded.details, \
            seen_at = excluded.seen_at",
};
static UPSERT_SUBJECT_STATE: Bulk = Bulk {
    key_columns: 2,
    before: "INSERT INTO subjects (job, subject, state)",
    after: "ON CONFLICT (job, subject) DO UPDATE SET state = excluded.state",
};
static DELETE_SUBJECT: Bulk = Bulk {
    key_columns: 2,
    before: "WITH gone (job, subject) AS (",
    after: ") DELETE FROM subjects WHERE (job, subject) IN (SELECT job, subject FROM gone)",
};
static UPSERT_INCIDENT: Bulk = Bulk {
    key_columns: 1,
    before: "INSERT INTO incidents (id, job, subject, level, verdict, reason, summary, details, \
             since, told, acked, flapping, ended_at, ended_as, ended_reason, acked_by, ack_wait)",
    after: "ON CONFLICT (id) DO UPDATE SET level = excluded.level, reason = excluded.reason, \
            summary = excluded.summary, details = excluded.details, told = excluded.told, acked = excluded.acked, \
            flapping = excluded.flapping, ended_at = excluded.ended_at, ended_as = excluded.ended_as, \
            ended_reason = excluded.ended_reason, acked_by = excluded.acked_by, ack_wait = excluded.ack_wait",
};

/// What is stored about a job or task as a whole.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct JobRecord {
    /// This is empty if the job has not been recorded.
    pub kind: String,
    pub labels: Labels,
    /// The fingerprint of the definition under which the job last ran.
    pub fingerprint: i64,
    /// How many times the job has run.
    pub runs: i64,
    pub last_run: Option<Time>,
    pub next_run: Option<Time>,
    /// When the subjects that the last run left unknown are tried again, if that is before `next_run`.
    pub retry_at: Option<Time>,
    /// How late the last run started.
    pub lag: TimeDelta,
    /// The verdicts of the last run.
    pub tally: Tally,
    /// How many of the subjects that fail have been dismissed.
    pub dismissed: u64,
    /// How many plain reports a task has had.
    pub reports: i64,
}

#[derive(sqlx::FromRow)]
struct JobRow {
    name: String,
    kind: String,
    labels: String,
    fingerprint: i64,
    runs: i64,
    last_run: Option<i64>,
    next_run: Option<i64>,
    retry_at: Option<i64>,
    lag: i64,
    pass: i64,
    fail: i64,
    unknown: i64,
    dismissed: i64,
    reports: i64,
}

/// When and how an incident ended.
#[derive(Clone, Copy)]
struct IncidentEnd<'a> {
    at: Time,
    event: Event,
    reason: &'a str,
}

impl Records {
    /// Returns the records of the named jobs, or of all jobs, by name. Only PostgreSQL can select by name.
    pub async fn jobs(&self, names: Option<&[&str]>) -> Result<HashMap<String, JobRecord>> {
        let select_all = "SELECT name, kind, labels, fingerprint, runs, last_run, next_run, lag, \
                          pass, fail, unknown, reports, retry_at, dismissed FROM jobs";
        let query = match names {
            None => sqlx::query_as(select_all),
            Some([]) => return Ok(HashMap::new()),
            Some(names) => {
                let sql = format!("{select_all} WHERE name = ANY (ARRAY (SELECT json_array_elements_text($1::json)))");
                sqlx::query_as(AssertSqlSafe(sql)).bind(to_json(&names))
            }
        };
        let rows: Vec<JobRow> = query.fetch_all(&self.pool).await?;

        let mut records = HashMap::with_capacity(rows.len());
        for row in rows {
            let record = JobRecord {
                kind: row.kind,
                labels: from_json(&row.labels)?,
                fingerprint: row.fingerprint,
                runs: row.runs,
                last_run: row.last_run.map(from_millis),
                next_run: row.next_run.map(from_millis),
                retry_at: row.retry_at.map(from_millis),
                lag: TimeDelta::milliseconds(row.lag),
                tally: tally(row.pass, row.fail, row.unknown),
                dismissed: row.dismissed.cast_unsigned(),
                reports: row.reports,
            };
            records.insert(row.name, record);
        }
        Ok(records)
    }

    /// Returns the state of one job, or of all jobs, by name. A job that has no subjects is left out.
    pub async fn job_states(&self, job: Option<&str>) -> Result<HashMap<String, JobState>> {
        let query = match job {
            Some(job) => sqlx::query_as("SELECT job, subject, state FROM subjects WHERE job = $1").bind(job),
            None => sqlx::query_as::<_, (String, String, String)>("SELECT job, subject, state FROM subjects"),
        };
        // Taken one by one, each row would wake the connection's thread to fetch one more.
        let mut batches = query.fetch(&self.pool).try_ready_chunks(ROWS_AT_ONCE);

        let mut job_states = HashMap::<String, JobState>::new();
        while let Some(batch) = batches.try_next().await.map_err(|TryReadyChunksError(_, error)| error)? {
            for (job, subject, state) in batch {
                let state: SubjectState = from_json(&state)?;
                job_states.entry(job).or_default().extend([(subject, state)]);
            }
        }
        Ok(job_states)
    }
}

impl Write {
    /// Stores a job's record.
    pub fn job(&mut self, name: &str, record: &JobRecord) {
        let JobRecord { kind, labels, fingerprint, runs, last_run, next_run, retry_at, lag, tally, dismissed, reports } =
            record;
        let values = args![
            name,
            kind.as_str(),
            to_json(labels),
            *fingerprint,
            *runs,
            *last_run,
            *next_run,
            lag.num_milliseconds(),
            tally.pass,
            tally.fail,
            tally.unknown,
            *reports,
            *retry_at,
            *dismissed
        ];
        self.row(&UPSERT_JOB, values);
    }

    /// Stores the summary of a job's run. `number` counts the job's runs.
    pub fn run(&mut self, job: &str, number: i64, run: &RunRecord) {
        let slot = number % RUNS_KEPT;
        let RunRecord { started_at, took_ms, tally } = *run;
        self.row(&UPSERT_RUN, args![job, slot, started_at, took_ms, tally.pass, tally.fail, tally.unknown]);
    }

    /// Deletes a job's record, reports and runs. Its incidents stay as history.
    pub fn forget_job(&mut self, name: &str) {
        self.statement("DELETE FROM jobs WHERE name = $1", args![name]);
        self.statement("DELETE FROM reports WHERE job = $1", args![name]);
        self.statement("DELETE FROM runs WHERE job = $1", args![name]);
    }

    /// Stores a subject's new state, with its incidents. Its alert is added separately, by `alert`.
    pub fn change(&mut self, job: &str, change: &Change, state: Option<&SubjectState>, now: Time) {
        self.subject(job, change, state, now);

        if let Some(ended) = &change.ended {
            let end = IncidentEnd { at: now, event: ended.event, reason: &ended.reason };
            self.incident(job, change.subject(), &ended.incident, Some(end));
        }
        if let Some(open) = state.and_then(SubjectState::open) {
            self.incident(job, change.subject(), open, None);
        }
    }

    fn subject(&mut self, job: &str, change: &Change, state: Option<&SubjectState>, now: Time) {
        let subject = change.key.as_str();
        let Some(state) = state else {
            self.row(&DELETE_SUBJECT, args![job, subject]);
            return;
        };
        let state = to_json(state);

        match &change.finding {
            None => self.row(&UPSERT_SUBJECT_STATE, args![job, subject, state]),
            Some(finding) => {
                let severity = finding.verdict as i64;
                let summary = finding.summary.as_str();
                let details = finding.details.as_json();
                self.row(
                    &UPSERT_SUBJECT,
                    args![job, subject, state, severity, &*finding.reason, summary, details, now],
                );
            }
        }
    }

    fn incident(&mut self, job: &str, subject: Option<&str>, incident: &OpenIncident, end: Option<IncidentEnd<'_>>) {
        let evidence = &incident.evidence;
        let was_told = incident.told.is_some() || !incident.audience.is_empty();
        let values = args![
            incident.id,
            job,
            subject,
            incident.level.as_str(),
            evidence.verdict.as_str(),
            &*evidence.reason,
            evidence.summary.as_str(),
            evidence.details.as_json(),
            incident.since,
            was_told,
            incident.acked,
            incident.flapping,
            end.map(|end| end.at),
            end.map(|end| end.event.as_str()),
            end.map(|end| end.reason),
            incident.ack.as_ref().and_then(|ack| ack.by.as_deref()),
            incident.ack_wait_ms
        ];
        self.row(&UPSERT_INCIDENT, values);
        self.use_id(Counter::Incident, incident.id);
    }
}
