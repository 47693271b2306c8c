//! Jobs, their subjects' state, and the incidents that follow from it.

use std::collections::HashMap;

use chrono::TimeDelta;
use futures_util::TryStreamExt;

use super::{
    Counter, Records, Result, RunRecord, Write, from_json, to_json,
    write::{Bulk, args},
};
use crate::{
    incidents::{Change, JobState, OpenIncident, SubjectState},
    model::{Event, Labels, Tally, Time},
    time::from_millis,
};

const RUNS_KEPT: i64 = 60;

static JOB: Bulk = Bulk {
    key: 1,
    before: "INSERT INTO jobs (name, kind, labels, fingerprint, runs, last_run, next_run, lag, pass, fail, unknown, reports, retry_at)",
    after: "ON CONFLICT (name) DO UPDATE SET kind = excluded.kind, labels = excluded.labels, fingerprint = excluded.fingerprint, \
            runs = excluded.runs, last_run = excluded.last_run, next_run = excluded.next_run, lag = excluded.lag, reports = excluded.reports, \
            pass = excluded.pass, fail = excluded.fail, unknown = excluded.unknown, retry_at = excluded.retry_at",
};
static RUN: Bulk = Bulk {
    key: 2,
    before: "INSERT INTO runs (job, slot, started_at, took, pass, fail, unknown)",
    after: "ON CONFLICT (job, slot) DO UPDATE SET started_at = excluded.started_at, took = excluded.took, \
            pass = excluded.pass, fail = excluded.fail, unknown = excluded.unknown",
};
static SUBJECT: Bulk = Bulk {
    key: 2,
    before: "INSERT INTO subjects (job, subject, state, severity, reason, summary, details, seen_at)",
    after: "ON CONFLICT (job, subject) DO UPDATE SET state = excluded.state, severity = excluded.severity, \
            reason = excluded.reason, summary = excluded.summary, details = excluded.details, seen_at = excluded.seen_at",
};
static SUBJECT_STATE: Bulk = Bulk {
    key: 2,
    before: "INSERT INTO subjects (job, subject, state)",
    after: "ON CONFLICT (job, subject) DO UPDATE SET state = excluded.state",
};
static SUBJECT_GONE: Bulk = Bulk {
    key: 2,
    before: "WITH gone (job, subject) AS (",
    after: ") DELETE FROM subjects WHERE (job, subject) IN (SELECT job, subject FROM gone)",
};
static INCIDENT: Bulk = Bulk {
    key: 1,
    before: "INSERT INTO incidents (id, job, subject, level, verdict, reason, summary, details, since, told, acked, flapping, ended_at, ended_as)",
    after: "ON CONFLICT (id) DO UPDATE SET level = excluded.level, reason = excluded.reason, summary = excluded.summary, \
            details = excluded.details, told = excluded.told, acked = excluded.acked, flapping = excluded.flapping, \
            ended_at = excluded.ended_at, ended_as = excluded.ended_as",
};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct JobRecord {
    pub kind: String,
    pub labels: Labels,
    /// Of the definition under which it last ran.
    pub fingerprint: i64,
    pub runs: i64,
    pub last_run: Option<Time>,
    pub next_run: Option<Time>,
    /// When what its last run left unknown is tried again, if that is before `next_run`.
    pub retry_at: Option<Time>,
    /// How late its last run started.
    pub lag: TimeDelta,
    pub tally: Tally,
    /// For a task: how many plain reports it has had.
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
    reports: i64,
}

pub(super) fn tally(pass: i64, fail: i64, unknown: i64) -> Tally {
    Tally { pass: pass.cast_unsigned(), fail: fail.cast_unsigned(), unknown: unknown.cast_unsigned() }
}

impl Records {
    /// All of them, or on PostgreSQL only these.
    pub async fn jobs(&self, names: Option<&[&str]>) -> Result<HashMap<String, JobRecord>> {
        let all = "SELECT name, kind, labels, fingerprint, runs, last_run, next_run, lag, pass, fail, unknown, reports, retry_at FROM jobs";
        let query = match names {
            None => sqlx::query_as(all),
            Some([]) => return Ok(HashMap::new()),
            Some(names) => {
                let sql = format!("{all} WHERE name = ANY (ARRAY (SELECT json_array_elements_text($1::json)))");
                sqlx::query_as(sqlx::AssertSqlSafe(sql)).bind(to_json(&names))
            }
        };
        let rows: Vec<JobRow> = query.fetch_all(&self.pool).await?;
        let record = |row: JobRow| {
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
                reports: row.reports,
            };
            Ok((row.name, record))
        };
        rows.into_iter().map(record).collect()
    }

    /// The ledger of one job, or of all.
    pub async fn job_states(&self, job: Option<&str>) -> Result<HashMap<String, JobState>> {
        let query = match job {
            Some(job) => sqlx::query_as("SELECT job, subject, state FROM subjects WHERE job = $1").bind(job),
            None => sqlx::query_as::<_, (String, String, String)>("SELECT job, subject, state FROM subjects"),
        };
        let (mut rows, mut job_states) = (query.fetch(&self.pool), HashMap::<String, JobState>::new());
        while let Some((job, subject, state)) = rows.try_next().await? {
            job_states.entry(job).or_default().extend([(subject, from_json::<SubjectState>(&state)?)]);
        }
        Ok(job_states)
    }
}

impl Write {
    pub fn job(&mut self, name: &str, record: &JobRecord) {
        let JobRecord { kind, labels, fingerprint, runs, last_run, next_run, retry_at, lag, tally, reports } = record;
        let (labels, lag) = (to_json(labels), lag.num_milliseconds());
        self.row(
            &JOB,
            args![
                name,
                kind.as_str(),
                labels,
                *fingerprint,
                *runs,
                *last_run,
                *next_run,
                lag,
                tally.pass,
                tally.fail,
                tally.unknown,
                *reports,
                *retry_at
            ],
        );
    }

    pub fn run(&mut self, job: &str, number: i64, run: &RunRecord) {
        self.row(
            &RUN,
            args![
                job,
                number % RUNS_KEPT,
                run.started_at,
                run.took_ms,
                run.tally.pass,
                run.tally.fail,
                run.tally.unknown
            ],
        );
    }

    pub fn forget_job(&mut self, name: &str) {
        self.statement("DELETE FROM jobs WHERE name = $1", args![name]);
        self.statement("DELETE FROM reports WHERE job = $1", args![name]);
        self.statement("DELETE FROM runs WHERE job = $1", args![name]);
    }

    /// A subject's new state, with its incident. Its alert is added by `alert`.
    pub fn change(&mut self, job: &str, change: &Change, now: Time) {
        let subject = change.key.as_str();
        match (change.entry.as_ref().map(to_json), &change.finding) {
            (None, _) => self.row(&SUBJECT_GONE, args![job, subject]),
            (Some(state), None) => self.row(&SUBJECT_STATE, args![job, subject, state]),
            (Some(state), Some(finding)) => {
                let (severity, details) = (finding.verdict as i64, finding.details.as_json());
                self.row(
                    &SUBJECT,
                    args![job, subject, state, severity, &*finding.reason, finding.summary.as_str(), details, now],
                );
            }
        }
        if let Some(ended) = &change.ended {
            self.incident(job, change.subject(), &ended.incident, Some((now, ended.event)));
        }
        if let Some(open) = change.entry.as_ref().and_then(SubjectState::open) {
            self.incident(job, change.subject(), open, None);
        }
    }

    fn incident(&mut self, job: &str, subject: Option<&str>, open: &OpenIncident, end: Option<(Time, Event)>) {
        let (evidence, told) = (&open.evidence, open.told.is_some() || !open.audience.is_empty());
        let mut row = args![open.id, job, subject, open.level.as_str(), evidence.verdict.as_str(), &*evidence.reason];
        row.extend(args![
            evidence.summary.as_str(),
            evidence.details.as_json(),
            open.since,
            told,
            open.acked,
            open.flapping
        ]);
        row.extend(args![end.map(|(time, _)| time), end.map(|(_, event)| event.as_str())]);
        self.row(&INCIDENT, row);
        self.count(Counter::Incident, open.id);
    }
}
