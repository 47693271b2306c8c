//! The outbox's tables: alerts, their deliveries, and the sinks that are in trouble.

use std::collections::HashMap;

use sqlx::AssertSqlSafe;

use super::{
    Counter, Records, Result, Write, from_json, id_list, to_json,
    write::{Bulk, args},
};
use crate::{
    model::{Alert, Event, Level, Time},
    time::from_millis,
};

static ALERT: Bulk =
    Bulk { key: 1, before: "INSERT INTO alerts (id, incident, job, event, level, created_at, body)", after: "" };
static DELIVERY: Bulk =
    Bulk { key: 2, before: "INSERT INTO deliveries (alert, sink, is_first, not_before)", after: "" };

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DeliveryState {
    Pending,
    /// Refused; tried again on reload or `resend`.
    Parked,
    /// Its incident ended outside the sink's hours; it gets a line in the next message.
    Aside,
    Sent,
    /// It got that line.
    Noted,
    /// A later alert of its incident says it all.
    Skipped,
    /// Given up by a person.
    Discarded,
}

impl DeliveryState {
    fn as_str(self) -> &'static str {
        match self {
            DeliveryState::Pending => "pending",
            DeliveryState::Parked => "parked",
            DeliveryState::Aside => "aside",
            DeliveryState::Sent => "sent",
            DeliveryState::Noted => "noted",
            DeliveryState::Skipped => "skipped",
            DeliveryState::Discarded => "discarded",
        }
    }
}

/// A delivery that is not done.
#[derive(Debug, Clone)]
pub struct Waiting {
    pub alert: i64,
    pub incident: i64,
    pub event: Event,
    pub level: Level,
    pub created_at: Time,
    /// The sink has not heard of the incident before.
    pub is_first: bool,
    /// Its incident has ended, whether or not the sink is to hear of that.
    pub is_over: bool,
    /// Its run is still being stored.
    pub not_before: Time,
    pub state: DeliveryState,
    /// The id and time of the message that it was first tried in.
    pub message: Option<(String, Time)>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Backlog {
    pub pending: i64,
    pub parked: i64,
    pub oldest: Option<Time>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct SinkTrouble {
    pub since: Time,
    pub ailment: SinkFault,
    pub error: String,
    /// It has failed since the daemon started, and since its `hours` last opened.
    pub is_current: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SinkFault {
    Down = 0,
    /// It has refused something for good.
    Refusing = 1,
    /// It delivers, but not to every recipient.
    Partial = 2,
}

type WaitingRow = (i64, i64, String, String, i64, i64, i64, String, Option<String>, Option<i64>, Option<i64>);

impl Records {
    /// In the order in which the alerts were raised.
    pub async fn waiting(&self, sink: &str) -> Result<Vec<Waiting>> {
        let sql = "SELECT d.alert, a.incident, a.event, a.level, a.created_at, d.is_first, d.not_before, d.state, d.message, d.message_at, \
                   (SELECT ended_at FROM incidents WHERE id = a.incident) \
                   FROM deliveries d JOIN alerts a ON a.id = d.alert WHERE d.sink = $1 AND d.done_at IS NULL ORDER BY d.alert";
        let rows: Vec<WaitingRow> = sqlx::query_as(sql).bind(sink).fetch_all(&self.pool).await?;
        let waiting = |(
            alert,
            incident,
            event,
            level,
            created_at,
            is_first,
            not_before,
            state,
            message,
            message_at,
            ended_at,
        ): WaitingRow| Waiting {
            alert,
            incident,
            event: Event::parse(&event).unwrap_or(Event::Changed),
            level: level.parse().unwrap_or(Level::P1),
            created_at: from_millis(created_at),
            is_first: is_first != 0,
            is_over: ended_at.is_some(),
            not_before: from_millis(not_before),
            state: [DeliveryState::Parked, DeliveryState::Aside]
                .into_iter()
                .find(|known| known.as_str() == state)
                .unwrap_or(DeliveryState::Pending),
            message: message.zip(message_at.map(from_millis)),
        };
        Ok(rows.into_iter().map(waiting).collect())
    }

    /// In the order asked for.
    pub async fn alerts(&self, ids: &[i64]) -> Result<Vec<Alert>> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let sql = format!("SELECT id, body FROM alerts WHERE id IN ({})", id_list(ids.iter().copied()));
        let rows: Vec<(i64, String)> =
            sqlx::query_as(AssertSqlSafe(sql)).persistent(false).fetch_all(&self.pool).await?;
        let bodies: HashMap<i64, String> = rows.into_iter().collect();
        ids.iter().map(|id| from_json(bodies.get(id).ok_or(sqlx::Error::RowNotFound)?)).collect()
    }

    /// The messages in which a sink first heard of these incidents.
    pub async fn first_messages(&self, sink: &str, incidents: impl IntoIterator<Item = i64>) -> Result<Vec<String>> {
        let sql = format!(
            "SELECT d.message FROM alerts a JOIN deliveries d ON d.alert = a.id AND d.sink = $1 \
             WHERE a.incident IN ({}) AND d.is_first = 1 AND d.state = 'sent' GROUP BY d.message ORDER BY MIN(a.id) LIMIT 20",
            id_list(incidents)
        );
        sqlx::query_scalar(AssertSqlSafe(sql)).bind(sink).persistent(false).fetch_all(&self.pool).await
    }

    pub async fn backlogs(&self) -> Result<HashMap<String, Backlog>> {
        let sql = "SELECT d.sink, d.state, COUNT(*), MIN(a.created_at) FROM deliveries d JOIN alerts a ON a.id = d.alert \
                   WHERE d.done_at IS NULL AND d.state <> 'aside' GROUP BY d.sink, d.state";
        let mut backlogs = HashMap::<String, Backlog>::new();
        for (sink, state, count, oldest) in
            sqlx::query_as::<_, (String, String, i64, i64)>(sql).fetch_all(&self.pool).await?
        {
            let backlog = backlogs.entry(sink).or_default();
            *(if state == "parked" { &mut backlog.parked } else { &mut backlog.pending }) = count;
            backlog.oldest = backlog.oldest.into_iter().chain([from_millis(oldest)]).min();
        }
        Ok(backlogs)
    }

    pub async fn sink_troubles(&self) -> Result<HashMap<String, SinkTrouble>> {
        let rows: Vec<(String, i64, i64, String)> =
            sqlx::query_as("SELECT name, since, ailment, error FROM sinks").fetch_all(&self.pool).await?;
        Ok(rows
            .into_iter()
            .map(|(name, since, stored, error)| {
                (name, {
                    let ailment = [SinkFault::Refusing, SinkFault::Partial]
                        .into_iter()
                        .find(|&ailment| ailment as i64 == stored)
                        .unwrap_or(SinkFault::Down);
                    SinkTrouble { since: from_millis(since), ailment, error, is_current: false }
                })
            })
            .collect())
    }
}

impl Write {
    /// Queues an alert for each sink; the flag says whether it is that sink's first of the incident.
    pub fn alert(&mut self, id: i64, incident: i64, alert: &Alert, sinks: &[(String, bool)], not_before: Option<Time>) {
        self.row(
            &ALERT,
            args![
                id,
                incident,
                alert.job.as_str(),
                alert.event.as_str(),
                alert.level.as_str(),
                alert.at,
                to_json(alert)
            ],
        );
        for (sink, is_first) in sinks {
            self.row(&DELIVERY, args![id, sink.as_str(), *is_first, not_before.unwrap_or_default()]);
        }
        self.count(Counter::Alert, id);
    }

    /// Lets go a job's alerts that waited for the rest of their run.
    pub fn release_alerts(&mut self, job: &str) {
        let sql = "UPDATE deliveries SET not_before = 0 WHERE done_at IS NULL AND not_before > 0 \
                   AND EXISTS (SELECT 1 FROM alerts WHERE id = alert AND job = $1)";
        self.statement(sql, args![job]);
    }

    pub fn bind_message(&mut self, sink: &str, alerts: impl IntoIterator<Item = i64>, message: &str, at: Time) {
        let sql = format!(
            "UPDATE deliveries SET message = $2, message_at = $3 WHERE sink = $1 AND alert IN ({})",
            id_list(alerts)
        );
        self.statement(sql, args![sink, message, at]);
    }

    pub fn mark(&mut self, sink: &str, alerts: &[i64], state: DeliveryState, error: Option<&str>, now: Time) {
        if alerts.is_empty() {
            return;
        }
        let is_done = !matches!(state, DeliveryState::Pending | DeliveryState::Parked | DeliveryState::Aside);
        // What was refused is not a message to repeat: it is composed anew, under the settings of that time.
        let unbind = if is_done { "" } else { ", message = NULL, message_at = NULL" };
        let ids = id_list(alerts.iter().copied());
        let sql = format!(
            "UPDATE deliveries SET state = $2, error = $3, done_at = $4{unbind} WHERE sink = $1 AND done_at IS NULL AND alert IN ({ids})"
        );
        self.statement(sql, args![sink, state.as_str(), error, is_done.then_some(now)]);
    }

    pub fn unpark(&mut self, sink: &str) {
        self.statement(
            "UPDATE deliveries SET state = 'pending' WHERE sink = $1 AND done_at IS NULL AND state = 'parked'",
            args![sink],
        );
    }

    pub fn discard(&mut self, sink: &str, now: Time) {
        self.statement(
            "UPDATE deliveries SET state = $2, done_at = $3 WHERE sink = $1 AND done_at IS NULL",
            args![sink, DeliveryState::Discarded.as_str(), now],
        );
    }

    pub fn sink_trouble(&mut self, sink: &str, trouble: Option<&SinkTrouble>) {
        self.statement("DELETE FROM sinks WHERE name = $1", args![sink]);
        if let Some(trouble) = trouble {
            self.statement(
                "INSERT INTO sinks VALUES ($1, $2, $3, $4)",
                args![sink, trouble.since, trouble.ailment as i64, trouble.error.as_str()],
            );
        }
    }
}
