//! What people ask of the store: incidents, who was told, subjects and recent runs.

use std::collections::HashMap;

use serde::Serialize;
use sqlx::{AssertSqlSafe, FromRow};

use super::{Records, Result, Write, id_list, job_states::tally, write::args};
use crate::{
    model::{Details, Tally, Time, Verdict, serialize_stamp, stamp},
    time::from_millis,
};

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
    /// Nobody has been told, because of a mute window, a silence or a dependency.
    pub held: bool,
    pub flapping: bool,
    pub ended_at: Option<String>,
    pub ended_as: Option<String>,
    #[serde(flatten)]
    pub story: Option<Story>,
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct Story {
    pub details: Details,
    pub deliveries: Vec<Delivery>,
    pub actions: Vec<Action>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Delivery {
    pub event: String,
    pub level: String,
    pub at: String,
    pub sink: String,
    pub state: String,
    pub done_at: Option<String>,
    pub error: Option<String>,
}

/// Something that a person did.
#[derive(Debug, Clone, Serialize)]
pub struct Action {
    #[serde(serialize_with = "serialize_stamp")]
    pub at: Time,
    pub verb: String,
    pub target: String,
    pub note: Option<String>,
}

#[derive(Debug, Clone, Copy, Serialize)]
pub struct RunRecord {
    #[serde(serialize_with = "serialize_stamp")]
    pub started_at: Time,
    pub took_ms: i64,
    #[serde(flatten)]
    pub tally: Tally,
}

#[derive(Debug, Serialize)]
pub struct SubjectRecord {
    pub subject: Option<String>,
    pub verdict: Verdict,
    pub reason: String,
    pub summary: String,
    pub details: Details,
    pub seen_at: String,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct IncidentQuery<'a> {
    pub id: Option<i64>,
    pub job: Option<&'a str>,
    /// Only open ones, most urgent first; otherwise all, newest first.
    pub open: bool,
    /// With each one's details, deliveries and actions.
    pub stories: bool,
    pub limit: Option<u32>,
    pub offset: u32,
}

#[derive(Debug, Clone, Copy)]
pub struct SubjectQuery<'a> {
    pub job: &'a str,
    pub verdict: Option<Verdict>,
    /// Part of the subject or its summary.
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
    flapping: i64,
    ended_at: Option<i64>,
    ended_as: Option<String>,
}

fn shown(millis: i64) -> String {
    stamp(from_millis(millis))
}

type DeliveryRow = (i64, String, String, i64, String, String, Option<i64>, Option<String>);

impl Records {
    /// The subjects of a job's incidents, open or past, that have this reason and that someone was told of.
    pub async fn subjects_with_reason(&self, job: &str, reason: &str) -> Result<Vec<String>> {
        let sql = "SELECT subject FROM incidents WHERE job = $1 AND reason = $2 AND told = 1 AND subject IS NOT NULL";
        sqlx::query_scalar(sql).bind(job).bind(reason).fetch_all(&self.pool).await
    }

    pub async fn incidents(&self, wanted: IncidentQuery<'_>) -> Result<Vec<IncidentRecord>> {
        let mut sql = format!(
            "SELECT id, job, subject, level, verdict, reason, summary, {} AS details, since, told, acked, flapping, ended_at, ended_as FROM incidents WHERE {}",
            if wanted.stories { "details" } else { "'{}'" },
            if wanted.job.is_some() { "job = $1" } else { "$1 IS NULL" },
        );
        sql += &wanted.id.map(|id| format!(" AND id = {id}")).unwrap_or_default();
        sql += if wanted.open { " AND ended_at IS NULL ORDER BY level, id" } else { " ORDER BY id DESC" };
        sql += " LIMIT $2 OFFSET $3";
        let query = sqlx::query_as(AssertSqlSafe(sql)).persistent(wanted.id.is_none()).bind(wanted.job);
        let rows: Vec<IncidentRow> = query
            .bind(wanted.limit.map_or(i64::MAX, i64::from))
            .bind(i64::from(wanted.offset))
            .fetch_all(&self.pool)
            .await?;
        let mut stories =
            if wanted.stories { self.stories(rows.iter().map(|row| row.id)).await? } else { HashMap::new() };
        let record = |row: IncidentRow| IncidentRecord {
            story: wanted.stories.then(|| Story {
                details: Details::from_json(&row.details),
                ..stories.remove(&row.id).unwrap_or_default()
            }),
            id: row.id.to_string(),
            job: row.job,
            subject: row.subject,
            level: row.level,
            verdict: row.verdict,
            reason: row.reason,
            summary: row.summary,
            since: shown(row.since),
            acked: row.acked != 0,
            held: row.told == 0,
            flapping: row.flapping != 0,
            ended_at: row.ended_at.map(shown),
            ended_as: row.ended_as,
        };
        Ok(rows.into_iter().map(record).collect())
    }

    async fn stories(&self, incidents: impl Iterator<Item = i64>) -> Result<HashMap<i64, Story>> {
        let (ids, mut stories) = (id_list(incidents), HashMap::<i64, Story>::new());
        let sql = format!(
            "SELECT a.incident, a.event, a.level, a.created_at, d.sink, d.state, d.done_at, d.error \
             FROM alerts a JOIN deliveries d ON d.alert = a.id WHERE a.incident IN ({ids}) ORDER BY a.id, d.sink"
        );
        let rows: Vec<DeliveryRow> = sqlx::query_as(AssertSqlSafe(sql)).persistent(false).fetch_all(&self.pool).await?;
        for (incident, event, level, at, sink, state, done_at, error) in rows {
            stories.entry(incident).or_default().deliveries.push(Delivery {
                event,
                level,
                at: shown(at),
                sink,
                state,
                done_at: done_at.map(shown),
                error,
            });
        }
        for (incident, action) in self.actions_where(&format!("incident IN ({ids}) ORDER BY at")).await? {
            stories.entry(incident.unwrap_or_default()).or_default().actions.push(action);
        }
        Ok(stories)
    }

    /// The latest that concern no one incident: silences and resends.
    pub async fn actions(&self, limit: u32) -> Result<Vec<Action>> {
        let actions = self.actions_where(&format!("incident IS NULL ORDER BY at DESC LIMIT {limit}")).await?;
        Ok(actions.into_iter().map(|(_, action)| action).collect())
    }

    async fn actions_where(&self, clause: &str) -> Result<Vec<(Option<i64>, Action)>> {
        let query = sqlx::query_as(AssertSqlSafe(format!(
            "SELECT incident, at, verb, target, note FROM actions WHERE {clause}"
        )));
        let rows = query.persistent(false).fetch_all(&self.pool).await?;
        Ok(rows
            .into_iter()
            .map(|(incident, at, verb, target, note)| (incident, Action { at: from_millis(at), verb, target, note }))
            .collect())
    }

    /// Each level with its number of open incidents.
    pub async fn open_by_level(&self) -> Result<Vec<(String, i64)>> {
        sqlx::query_as("SELECT level, COUNT(*) FROM incidents WHERE ended_at IS NULL GROUP BY level ORDER BY level")
            .fetch_all(&self.pool)
            .await
    }

    /// Oldest first.
    pub async fn runs(&self, job: &str) -> Result<Vec<RunRecord>> {
        let query =
            sqlx::query_as("SELECT started_at, took, pass, fail, unknown FROM runs WHERE job = $1 ORDER BY started_at")
                .bind(job);
        let record = |(started_at, took_ms, pass, fail, unknown)| RunRecord {
            started_at: from_millis(started_at),
            took_ms,
            tally: tally(pass, fail, unknown),
        };
        Ok(query.fetch_all(&self.pool).await?.into_iter().map(record).collect())
    }

    /// Failures first, then unknowns.
    pub async fn subjects(&self, wanted: SubjectQuery<'_>) -> Result<Vec<SubjectRecord>> {
        let sql = "SELECT subject, severity, reason, summary, details, seen_at FROM subjects \
                   WHERE job = $1 AND severity BETWEEN $2 AND $3 AND (subject <> '' OR severity < 2) \
                   AND ($4 = '%%' OR subject LIKE $4 ESCAPE '!' OR summary LIKE $4 ESCAPE '!') ORDER BY severity, subject LIMIT $5 OFFSET $6";
        // Only SQLite's LIKE ignores letter case.
        let sql = AssertSqlSafe(sql.replace("LIKE", if self.is_postgres { "ILIKE" } else { "LIKE" }));
        let (worst, best) = wanted.verdict.map_or((Verdict::Fail, Verdict::Pass), |verdict| (verdict, verdict));
        let pattern =
            format!("%{}%", wanted.search.replace('\0', " ").replace('!', "!!").replace('%', "!%").replace('_', "!_"));
        let query = sqlx::query_as(sql).bind(wanted.job).bind(worst as i64).bind(best as i64).bind(pattern);
        let rows = query.bind(i64::from(wanted.limit)).bind(i64::from(wanted.offset)).fetch_all(&self.pool).await?;
        let record =
            |(subject, severity, reason, summary, details, seen_at): (String, i64, String, String, String, i64)| {
                SubjectRecord {
                    subject: Some(subject).filter(|subject| !subject.is_empty()),
                    verdict: Verdict::ALL
                        .into_iter()
                        .find(|&verdict| verdict as i64 == severity)
                        .unwrap_or(Verdict::Unknown),
                    reason,
                    summary,
                    details: Details::from_json(&details),
                    seen_at: shown(seen_at),
                }
            };
        Ok(rows.into_iter().map(record).collect())
    }
}

impl Write {
    pub fn action(&mut self, incident: Option<i64>, action: &Action) {
        let Action { at, verb, target, note } = action;
        self.statement(
            "INSERT INTO actions VALUES ($1, $2, $3, $4, $5)",
            args![*at, verb.as_str(), incident, target.as_str(), note.as_deref()],
        );
    }
}
