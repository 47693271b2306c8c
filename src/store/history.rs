//! The history that the API and the pages show: incidents, their deliveries, subjects, actions and recent runs.

use std::{collections::HashMap, ops::RangeInclusive};

use serde::{Deserialize, Serialize};
use sqlx::{AssertSqlSafe, FromRow};

use super::{
    dialect::Dialect,
    encoding::{from_json, id_list, tally},
    error::Result,
    records::Records,
    write::{Write, args},
};
use crate::{
    incidents::SubjectState,
    model::{Details, Level, Tally, Time, Verdict, serialize_stamp, stamp},
    time::from_millis,
};

/// An incident, open or ended, as it is shown.
#[derive(Debug, Clone, Serialize)]
pub struct IncidentRecord {
    pub id: String,
    pub job: String,
    pub subject: Option<String>,
    pub level: String,
    pub verdict: String,
    pub reason: String,
    pub summary: String,
    pub since: String,
    pub acked: bool,
    pub acked_by: Option<String>,
    /// Nobody has been told, because of a mute window, a silence or a dependency.
    pub held: bool,
    pub flapping: bool,
    pub ended_at: Option<String>,
    pub ended_as: Option<String>,
    pub ended_reason: Option<String>,
    /// This is present if the query asked for it.
    #[serde(flatten)]
    pub history: Option<IncidentHistory>,
}

/// An incident's evidence, who was told of it, and what people did about it.
#[derive(Debug, Clone, Default, Serialize)]
pub struct IncidentHistory {
    pub details: Details,
    pub deliveries: Vec<Delivery>,
    pub actions: Vec<Action>,
}

/// One alert to one sink, as the pages and the API show it. The field names are part of the API.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Delivery {
    pub event: String,
    pub level: String,
    pub at: String,
    pub sink: String,
    pub state: String,
    pub done_at: Option<String>,
    pub error: Option<String>,
}

/// Something that a person did, such as an ack or a silence.
#[derive(Debug, Clone, Serialize)]
pub struct Action {
    #[serde(serialize_with = "serialize_stamp")]
    pub at: Time,
    pub verb: String,
    pub target: String,
    pub by: Option<String>,
    pub note: Option<String>,
}

/// The summary of one run of a job.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct RunRecord {
    #[serde(serialize_with = "serialize_stamp")]
    pub started_at: Time,
    pub took_ms: i64,
    #[serde(flatten)]
    pub tally: Tally,
}

/// The latest stored finding about a subject.
#[derive(Debug, Serialize)]
pub struct SubjectRecord {
    /// This is `None` for a finding about the job as a whole.
    pub subject: Option<String>,
    pub verdict: Verdict,
    pub reason: String,
    pub summary: String,
    pub details: Details,
    pub seen_at: String,
    #[serde(skip)]
    pub state: SubjectState,
}

/// Selects incidents. The default selects all of them.
#[derive(Debug, Clone, Copy, Default)]
pub struct IncidentQuery<'a> {
    pub ids: Option<&'a [RangeInclusive<i64>]>,
    pub job: Option<&'a str>,
    /// The subject must contain this text, in any letter case.
    pub subject: &'a str,
    pub level: Option<Level>,
    /// Selects only open incidents, the most urgent first. Otherwise all are listed, the newest first.
    pub open: bool,
    /// Includes each incident's `IncidentHistory`.
    pub with_history: bool,
    pub limit: Option<u32>,
    pub offset: u32,
}

/// Selects some of a job's subjects.
#[derive(Debug, Clone, Copy)]
pub struct SubjectQuery<'a> {
    pub job: &'a str,
    pub verdict: Option<Verdict>,
    /// The subject or its summary must contain this text, in any letter case.
    pub search: &'a str,
    pub limit: u32,
    pub offset: u32,
}

#[derive(FromRow)]
struct IncidentRow {
    id: i64,
    job: String,
    subject: Option<String>,
    level: String,
    verdict: String,
    reason: String,
    summary: String,
    details: String,
    since: i64,
    told: i64,
    acked: i64,
    acked_by: Option<String>,
    flapping: i64,
    ended_at: Option<i64>,
    ended_as: Option<String>,
    ended_reason: Option<String>,
}

impl IncidentRow {
    fn into_record(self, history: Option<IncidentHistory>) -> IncidentRecord {
        IncidentRecord {
            id: self.id.to_string(),
            job: self.job,
            subject: self.subject,
            level: self.level,
            verdict: self.verdict,
            reason: self.reason,
            summary: self.summary,
            since: stamp_millis(self.since),
            acked: self.acked != 0,
            acked_by: self.acked_by,
            held: self.told == 0,
            flapping: self.flapping != 0,
            ended_at: self.ended_at.map(stamp_millis),
            ended_as: self.ended_as,
            ended_reason: self.ended_reason,
            history,
        }
    }
}

#[derive(FromRow)]
struct DeliveryRow {
    incident: i64,
    event: String,
    level: String,
    created_at: i64,
    sink: String,
    state: String,
    done_at: Option<i64>,
    error: Option<String>,
}

impl From<DeliveryRow> for Delivery {
    fn from(row: DeliveryRow) -> Delivery {
        Delivery {
            event: row.event,
            level: row.level,
            at: stamp_millis(row.created_at),
            sink: row.sink,
            state: row.state,
            done_at: row.done_at.map(stamp_millis),
            error: row.error,
        }
    }
}

#[derive(FromRow)]
struct ActionRow {
    incident: Option<i64>,
    at: i64,
    verb: String,
    target: String,
    actor: Option<String>,
    note: Option<String>,
}

impl From<ActionRow> for Action {
    fn from(row: ActionRow) -> Action {
        Action { at: from_millis(row.at), verb: row.verb, target: row.target, by: row.actor, note: row.note }
    }
}

#[derive(FromRow)]
struct RunRow {
    started_at: i64,
    took: i64,
    pass: i64,
    fail: i64,
    unknown: i64,
}

impl From<RunRow> for RunRecord {
    fn from(row: RunRow) -> RunRecord {
        RunRecord {
            started_at: from_millis(row.started_at),
            took_ms: row.took,
            tally: tally(row.pass, row.fail, row.unknown),
        }
    }
}

#[derive(FromRow)]
struct SubjectRow {
    subject: String,
    /// The verdict as a number, with the worst lowest.
    severity: i64,
    reason: String,
    summary: String,
    details: String,
    seen_at: i64,
    state: String,
}

impl From<SubjectRow> for SubjectRecord {
    fn from(row: SubjectRow) -> SubjectRecord {
        let verdict = Verdict::ALL.into_iter().find(|&verdict| verdict as i64 == row.severity);
        SubjectRecord {
            subject: if row.subject.is_empty() { None } else { Some(row.subject) },
            verdict: verdict.unwrap_or(Verdict::Unknown),
            reason: row.reason,
            summary: row.summary,
            details: Details::from_json(&row.details),
            seen_at: stamp_millis(row.seen_at),
            state: from_json(&row.state).unwrap_or_default(),
        }
    }
}

/// Formats a stored time for the API.
fn stamp_millis(millis: i64) -> String {
    stamp(from_millis(millis))
}

/// Returns the pattern for `LIKE … ESCAPE '!'` that matches whatever contains `text`.
fn contains_pattern(text: &str) -> String {
    // A NUL character is stored as a space.
    let escaped = text.replace('\0', " ").replace('!', "!!").replace('%', "!%").replace('_', "!_");
    format!("%{escaped}%")
}

impl IncidentQuery<'_> {
    /// Returns the statement, whose placeholders are the job, the limit, the offset and the subject's pattern.
    fn sql(&self, dialect: Dialect) -> String {
        let like = dialect.like();
        let details = if self.with_history { "details" } else { "'{}'" };
        // The job is bound even if there is none, so the statement must mention it.
        let of_job = if self.job.is_some() { "job = $1" } else { "$1 IS NULL" };
        let mut sql = format!(
            "SELECT id, job, subject, level, verdict, reason, summary, {details} AS details, \
             since, told, acked, acked_by, flapping, ended_at, ended_as, ended_reason FROM incidents \
             WHERE {of_job} AND ($4 = '%%' OR subject {like} $4 ESCAPE '!')"
        );

        if let Some(ids) = self.ids {
            let ranges: Vec<String> =
                ids.iter().map(|ids| format!("id BETWEEN {} AND {}", ids.start(), ids.end())).collect();
            sql += &format!(" AND ({})", ranges.join(" OR "));
        }
        if let Some(level) = self.level {
            sql += &format!(" AND level = '{level}'");
        }
        sql += if self.open { " AND ended_at IS NULL ORDER BY level, id" } else { " ORDER BY id DESC" };
        sql + " LIMIT $2 OFFSET $3"
    }
}

impl Records {
    /// Lists the subjects of a job's incidents, open or past, that have this reason and that someone was told of.
    pub async fn subjects_with_reason(&self, job: &str, reason: &str) -> Result<Vec<String>> {
        let sql = "SELECT subject FROM incidents WHERE job = $1 AND reason = $2 AND told = 1 AND subject IS NOT NULL";
        sqlx::query_scalar(sql).bind(job).bind(reason).fetch_all(&self.pool).await
    }

    pub async fn incidents(&self, query: IncidentQuery<'_>) -> Result<Vec<IncidentRecord>> {
        let rows: Vec<IncidentRow> = sqlx::query_as(AssertSqlSafe(query.sql(self.dialect)))
            // A statement with an id in its text is not worth caching.
            .persistent(query.ids.is_none())
            .bind(query.job)
            .bind(query.limit.map_or(i64::MAX, i64::from))
            .bind(i64::from(query.offset))
            .bind(contains_pattern(query.subject))
            .fetch_all(&self.pool)
            .await?;
        if !query.with_history {
            return Ok(rows.into_iter().map(|row| row.into_record(None)).collect());
        }

        let ids = id_list(rows.iter().map(|row| row.id));
        let mut histories = self.deliveries_and_actions(&ids).await?;
        let mut records = Vec::with_capacity(rows.len());
        for row in rows {
            let mut history = histories.remove(&row.id).unwrap_or_default();
            history.details = Details::from_json(&row.details);
            records.push(row.into_record(Some(history)));
        }
        Ok(records)
    }

    /// Returns the history, without its details, of each incident in an `id_list` that has a delivery or an action.
    async fn deliveries_and_actions(&self, ids: &str) -> Result<HashMap<i64, IncidentHistory>> {
        let mut histories = HashMap::<i64, IncidentHistory>::new();

        let sql = format!(
            "SELECT a.incident, a.event, a.level, a.created_at, d.sink, d.state, d.done_at, d.error \
             FROM alerts a JOIN deliveries d ON d.alert = a.id WHERE a.incident IN ({ids}) ORDER BY a.id, d.sink"
        );
        let rows: Vec<DeliveryRow> = sqlx::query_as(AssertSqlSafe(sql)).persistent(false).fetch_all(&self.pool).await?;
        for row in rows {
            histories.entry(row.incident).or_default().deliveries.push(row.into());
        }

        for row in self.actions_where(&format!("incident IN ({ids}) ORDER BY at")).await? {
            if let Some(incident) = row.incident {
                histories.entry(incident).or_default().actions.push(row.into());
            }
        }
        Ok(histories)
    }

    /// Lists the latest actions that concern no one incident, such as silences and resends.
    pub async fn actions(&self, limit: u32) -> Result<Vec<Action>> {
        let rows = self.actions_where(&format!("incident IS NULL ORDER BY at DESC LIMIT {limit}")).await?;
        Ok(rows.into_iter().map(Action::from).collect())
    }

    async fn actions_where(&self, clause: &str) -> Result<Vec<ActionRow>> {
        let sql = format!("SELECT incident, at, verb, target, actor, note FROM actions WHERE {clause}");
        sqlx::query_as(AssertSqlSafe(sql)).persistent(false).fetch_all(&self.pool).await
    }

    /// Returns each level that has open incidents, with their number.
    pub async fn open_by_level(&self) -> Result<Vec<(String, i64)>> {
        let sql = "SELECT level, COUNT(*) FROM incidents WHERE ended_at IS NULL GROUP BY level ORDER BY level";
        sqlx::query_as(sql).fetch_all(&self.pool).await
    }

    /// Returns each job that has open incidents, with their number. The job with the most urgent one comes first.
    pub async fn open_by_job(&self) -> Result<Vec<(String, i64)>> {
        let sql =
            "SELECT job, COUNT(*) FROM incidents WHERE ended_at IS NULL GROUP BY job ORDER BY MIN(level), MIN(id)";
        sqlx::query_as(sql).fetch_all(&self.pool).await
    }

    /// Lists a job's recent runs, the oldest first.
    pub async fn runs(&self, job: &str) -> Result<Vec<RunRecord>> {
        let sql = "SELECT started_at, took, pass, fail, unknown FROM runs WHERE job = $1 ORDER BY started_at";
        let rows: Vec<RunRow> = sqlx::query_as(sql).bind(job).fetch_all(&self.pool).await?;
        Ok(rows.into_iter().map(RunRecord::from).collect())
    }

    /// Lists subjects: first those that fail, then the unknown ones, then those that pass.
    /// The job as a whole is listed only if it does not pass.
    pub async fn subjects(&self, query: SubjectQuery<'_>) -> Result<Vec<SubjectRecord>> {
        let like = self.dialect.like();
        let sql = format!(
            "SELECT subject, severity, reason, summary, details, seen_at, state FROM subjects \
             WHERE job = $1 AND severity BETWEEN $2 AND $3 AND (subject <> '' OR severity < 2) \
             AND ($4 = '%%' OR subject {like} $4 ESCAPE '!' OR summary {like} $4 ESCAPE '!') \
             ORDER BY severity, subject LIMIT $5 OFFSET $6"
        );
        let worst = query.verdict.unwrap_or(Verdict::Fail);
        let best = query.verdict.unwrap_or(Verdict::Pass);

        let rows: Vec<SubjectRow> = sqlx::query_as(AssertSqlSafe(sql))
            .bind(query.job)
            .bind(worst as i64)
            .bind(best as i64)
            .bind(contains_pattern(query.search))
            .bind(i64::from(query.limit))
            .bind(i64::from(query.offset))
            .fetch_all(&self.pool)
            .await?;
        Ok(rows.into_iter().map(SubjectRecord::from).collect())
    }
}

impl Write {
    /// Records an action, and the incident that it concerns if there is one.
    pub fn action(&mut self, incident: Option<i64>, action: &Action) {
        let Action { at, verb, target, by, note } = action;
        let sql = "INSERT INTO actions (at, verb, incident, target, actor, note) VALUES ($1, $2, $3, $4, $5, $6)";
        self.statement(sql, args![*at, verb.as_str(), incident, target.as_str(), by.as_deref(), note.as_deref()]);
    }
}
