//! The outbox's tables: alerts, their deliveries, and the sinks that are in trouble.
//!
//! An alert has one delivery for each sink that it is routed to. The database works out each delivery's `queue`
//! from its other columns, and that is the table's only index, so a query that is not by alert must name a queue.

use std::collections::{BTreeSet, HashMap};

use sqlx::{AssertSqlSafe, Row, any::AnyRow};
use strum::{EnumString, FromRepr, IntoStaticStr};

use super::{
    counter::Counter,
    encoding::{from_json, id_list, to_json},
    error::Result,
    records::Records,
    write::{Bulk, Write, args},
};
use crate::{
    model::{Alert, Event, Level, Time},
    time::from_millis,
};

static INSERT_ALERT: Bulk = Bulk {
    key_columns: 1,
    before: "INSERT INTO alerts (id, incident, job, event, level, created_at, body)",
    after: "",
};
static INSERT_DELIVERY: Bulk =
    Bulk { key_columns: 2, before: "INSERT INTO deliveries (alert, sink, is_first, not_before)", after: "" };

// The values of `queue`. Between `UNRANKED` and `Waiting::BLOCKED` are the urgencies that the outbox gives.
const ASIDE: i64 = -3;
const PARKED: i64 = -2;
const IN_MESSAGE: i64 = -1;
const UNRANKED: i64 = 0;

/// Selects what `Waiting::from_row` decodes, for the sink `$1`.
const SELECT_WAITING: &str = "SELECT d.alert, a.incident, a.event, a.level, a.created_at, \
    d.is_first, d.not_before, d.state, d.message, d.message_at, \
    (SELECT ended_at FROM incidents WHERE id = a.incident), d.urgency, d.owed \
    FROM deliveries d JOIN alerts a ON a.id = d.alert WHERE d.sink = $1";

/// How far an alert has got on its way to one sink. The names are stored, in lower case.
#[derive(Debug, Clone, Copy, PartialEq, Eq, EnumString, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum DeliveryState {
    Pending,
    /// The sink refused the alert. It is tried again after a reload or a `resend`.
    Parked,
    /// The incident began and ended outside the sink's hours, so the alert gets only a line in the next message.
    Aside,
    Sent,
    /// The alert was set aside, and has had its line in a message.
    Noted,
    /// Another alert of the same incident makes this one needless.
    Skipped,
    /// A person gave the alert up.
    Discarded,
}

impl DeliveryState {
    fn as_str(self) -> &'static str {
        self.into()
    }

    /// Tells whether the delivery has left the outbox.
    fn is_done(self) -> bool {
        match self {
            DeliveryState::Pending | DeliveryState::Parked | DeliveryState::Aside => false,
            DeliveryState::Sent | DeliveryState::Noted | DeliveryState::Skipped | DeliveryState::Discarded => true,
        }
    }

    /// Parses the state of a delivery that has no `done_at`. Whatever is not parked or set aside is still to be sent.
    fn of_waiting(stored: &str) -> DeliveryState {
        match stored.parse::<DeliveryState>() {
            Ok(state) if !state.is_done() => state,
            _ => DeliveryState::Pending,
        }
    }
}

/// Identifies a message, and orders messages by age.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct MessageKey {
    pub created_at: Time,
    pub id: String,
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
    /// The incident has ended, whether or not the sink is to hear of that.
    pub is_over: bool,
    /// Until this time, the alert waits for the rest of its run to be stored.
    pub not_before: Time,
    pub state: DeliveryState,
    /// The message in which the alert was first tried. Each retry repeats that message.
    pub message: Option<MessageKey>,
    /// The stored place in the order of sending. The least goes first, and a new delivery has 0.
    pub urgency: i64,
    /// Once some recipients have the message, those who have yet to get it.
    pub owed: Option<BTreeSet<String>>,
}

impl Waiting {
    /// The urgency of a delivery that waits behind another of its incident, and is not read until that one has gone.
    pub const BLOCKED: i64 = 9;

    /// Decodes a row of `SELECT_WAITING`.
    fn from_row(row: AnyRow) -> Result<Waiting> {
        let alert = row.try_get(0)?;
        let incident = row.try_get(1)?;
        let event: String = row.try_get(2)?;
        let level: String = row.try_get(3)?;
        let created_at = row.try_get(4)?;
        let is_first: i64 = row.try_get(5)?;
        let not_before = row.try_get(6)?;
        let state: String = row.try_get(7)?;
        let message_id: Option<String> = row.try_get(8)?;
        let message_at: Option<i64> = row.try_get(9)?;
        let incident_ended_at: Option<i64> = row.try_get(10)?;
        let urgency = row.try_get(11)?;
        let owed: Option<String> = row.try_get(12)?;

        Ok(Waiting {
            alert,
            incident,
            // An event or level that this release does not know must not keep the alert from being sent.
            event: Event::parse(&event).unwrap_or(Event::Changed),
            level: level.parse().unwrap_or(Level::P1),
            created_at: from_millis(created_at),
            is_first: is_first != 0,
            is_over: incident_ended_at.is_some(),
            not_before: from_millis(not_before),
            state: DeliveryState::of_waiting(&state),
            message: message_id.zip(message_at).map(|(id, at)| MessageKey { created_at: from_millis(at), id }),
            urgency,
            owed: owed.as_deref().map(from_json).transpose()?,
        })
    }
}

/// Counts the alerts that wait for one sink.
#[derive(Debug, Clone, Copy, Default)]
pub struct Backlog {
    pub pending: i64,
    pub parked: i64,
    /// When the oldest of them was raised.
    pub oldest: Option<Time>,
}

/// What is wrong with a sink.
#[derive(Debug, Clone, PartialEq)]
pub struct SinkTrouble {
    pub since: Time,
    pub fault: SinkFault,
    pub error: String,
    /// The sink has failed since the daemon started, and since its `hours` last opened. This is not stored.
    pub is_current: bool,
}

/// How a sink fails. The numbers are stored, in the `ailment` column.
#[derive(Debug, Clone, Copy, PartialEq, Eq, FromRepr)]
#[repr(i64)]
pub enum SinkFault {
    /// It fails in a way that a retry may cure.
    Down = 0,
    /// It has refused a message for good.
    Refusing = 1,
    /// It delivers, but not to every recipient.
    Partial = 2,
    /// It delivers, but a recipient has put off a message, which is retried.
    Deferring = 3,
}

impl Records {
    /// Returns the incident of each of the first `limit` deliveries in a sink's order of sending. It leaves out those
    /// that wait for the rest of their run at `now`, unless they were raised before `started_at`.
    pub async fn next_incidents(&self, sink: &str, limit: usize, now: Time, started_at: Time) -> Result<Vec<i64>> {
        let sql = "SELECT a.incident FROM deliveries d JOIN alerts a ON a.id = d.alert \
                   WHERE d.sink = $1 AND d.queue >= $2 AND d.queue < $3 AND (d.not_before <= $4 OR a.created_at < $5) \
                   ORDER BY d.queue, d.alert LIMIT $6";
        let query = sqlx::query_scalar(sql).bind(sink).bind(UNRANKED).bind(Waiting::BLOCKED);
        let query = query.bind(now.timestamp_millis()).bind(started_at.timestamp_millis());
        query.bind(i64::try_from(limit).unwrap_or(i64::MAX)).fetch_all(&self.pool).await
    }

    /// Returns the earliest time after `now` at which one of a sink's alerts stops waiting for the rest of its run.
    pub async fn next_release(&self, sink: &str, now: Time) -> Result<Option<Time>> {
        let sql =
            "SELECT MIN(not_before) FROM deliveries WHERE sink = $1 AND queue >= $2 AND queue < $3 AND not_before > $4";
        let query = sqlx::query_scalar(sql).bind(sink).bind(UNRANKED).bind(Waiting::BLOCKED);
        let release: Option<i64> = query.bind(now.timestamp_millis()).fetch_one(&self.pool).await?;
        Ok(release.map(from_millis))
    }

    /// Lists a sink's deliveries of these incidents that are not done, in the order in which their alerts were raised.
    pub async fn waiting_of(&self, sink: &str, incidents: &[i64]) -> Result<Vec<Waiting>> {
        if incidents.is_empty() {
            return Ok(Vec::new());
        }
        let incidents = id_list(incidents.iter().copied());
        self.waiting_where(sink, &format!("a.incident IN ({incidents}) AND d.done_at IS NULL")).await
    }

    /// Lists a sink's deliveries that are in a message which has been tried, and is not done.
    pub async fn waiting_in_messages(&self, sink: &str) -> Result<Vec<Waiting>> {
        self.waiting_where(sink, &format!("d.queue IN ({ASIDE}, {IN_MESSAGE}) AND d.message IS NOT NULL")).await
    }

    async fn waiting_where(&self, sink: &str, condition: &str) -> Result<Vec<Waiting>> {
        let query = sqlx::query(AssertSqlSafe(format!("{SELECT_WAITING} AND {condition}"))).persistent(false);
        let mut waiting = query.bind(sink).try_map(Waiting::from_row).fetch_all(&self.pool).await?;
        waiting.sort_unstable_by_key(|delivery| delivery.alert);
        Ok(waiting)
    }

    /// Lists the alerts that were set aside for a sink, and are in no message yet.
    pub async fn set_aside(&self, sink: &str) -> Result<Vec<i64>> {
        let sql = "SELECT alert FROM deliveries WHERE sink = $1 AND queue = $2 AND message IS NULL ORDER BY alert";
        sqlx::query_scalar(sql).bind(sink).bind(ASIDE).fetch_all(&self.pool).await
    }

    pub async fn has_parked(&self, sink: &str) -> Result<bool> {
        let query = sqlx::query("SELECT alert FROM deliveries WHERE sink = $1 AND queue = $2 LIMIT 1");
        Ok(query.bind(sink).bind(PARKED).fetch_optional(&self.pool).await?.is_some())
    }

    /// Tells whether an alert's delivery to a sink is not done.
    pub async fn is_waiting(&self, sink: &str, alert: i64) -> Result<bool> {
        let query = sqlx::query("SELECT alert FROM deliveries WHERE sink = $1 AND alert = $2 AND done_at IS NULL");
        Ok(query.bind(sink).bind(alert).fetch_optional(&self.pool).await?.is_some())
    }

    /// Returns alerts in the order of `ids`. It fails if one is missing.
    pub async fn alerts(&self, ids: &[i64]) -> Result<Vec<Alert>> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }

        let sql = format!("SELECT id, body FROM alerts WHERE id IN ({})", id_list(ids.iter().copied()));
        let rows = sqlx::query_as(AssertSqlSafe(sql)).persistent(false).fetch_all(&self.pool).await?;
        let bodies: HashMap<i64, String> = rows.into_iter().collect();

        let mut alerts = Vec::with_capacity(ids.len());
        for id in ids {
            let body = bodies.get(id).ok_or(sqlx::Error::RowNotFound)?;
            alerts.push(from_json(body)?);
        }
        Ok(alerts)
    }

    /// Returns the ids of the messages in which a sink first heard of these incidents.
    pub async fn first_messages(&self, sink: &str, incidents: impl IntoIterator<Item = i64>) -> Result<Vec<String>> {
        let incidents = id_list(incidents);
        let sql = format!(
            "SELECT d.message FROM alerts a JOIN deliveries d ON d.alert = a.id AND d.sink = $1 \
             WHERE a.incident IN ({incidents}) AND d.is_first = 1 AND (d.state = 'sent' OR d.owed IS NOT NULL) \
             GROUP BY d.message ORDER BY MIN(a.id) LIMIT 20"
        );
        sqlx::query_scalar(AssertSqlSafe(sql)).bind(sink).persistent(false).fetch_all(&self.pool).await
    }

    /// Tells, for each sink that has a backlog, whether any of it is pending. It takes two steps in the index for each
    /// sink, however long the backlogs are.
    pub async fn sinks_with_backlog(&self) -> Result<HashMap<String, bool>> {
        let sql = "WITH RECURSIVE names (name) AS ( \
                       SELECT MIN(sink) FROM deliveries WHERE queue IS NOT NULL \
                       UNION ALL \
                       SELECT (SELECT MIN(sink) FROM deliveries WHERE queue IS NOT NULL AND sink > name) \
                       FROM names WHERE name IS NOT NULL) \
                   SELECT name, (SELECT MAX(queue) FROM deliveries WHERE queue IS NOT NULL AND sink = name) \
                   FROM names WHERE name IS NOT NULL";
        let last_queues: Vec<(String, Option<i64>)> = sqlx::query_as(sql).fetch_all(&self.pool).await?;
        let with_backlog = last_queues.into_iter().filter(|(_, queue)| *queue > Some(ASIDE));
        Ok(with_backlog.map(|(sink, queue)| (sink, queue > Some(PARKED))).collect())
    }

    /// Returns the backlog of each sink that has one, by the sink's name. It counts in the index alone.
    pub async fn backlogs(&self) -> Result<HashMap<String, Backlog>> {
        let sql = "SELECT q.sink, q.queue, q.size, a.created_at FROM ( \
                       SELECT sink, queue, COUNT(*) AS size, MIN(alert) AS oldest FROM deliveries \
                       WHERE queue > $1 GROUP BY sink, queue) q \
                   JOIN alerts a ON a.id = q.oldest";
        let rows: Vec<(String, i64, i64, i64)> = sqlx::query_as(sql).bind(ASIDE).fetch_all(&self.pool).await?;

        let mut backlogs = HashMap::<String, Backlog>::new();
        for (sink, queue, count, oldest) in rows {
            let backlog = backlogs.entry(sink).or_default();
            if queue == PARKED {
                backlog.parked += count;
            } else {
                backlog.pending += count;
            }

            let oldest = from_millis(oldest);
            if backlog.oldest.is_none_or(|so_far| oldest < so_far) {
                backlog.oldest = Some(oldest);
            }
        }
        Ok(backlogs)
    }

    /// Returns the trouble of each sink that has any, by the sink's name.
    pub async fn sink_troubles(&self) -> Result<HashMap<String, SinkTrouble>> {
        let rows: Vec<(String, i64, i64, String)> =
            sqlx::query_as("SELECT name, since, ailment, error FROM sinks").fetch_all(&self.pool).await?;

        let mut troubles = HashMap::new();
        for (sink, since, fault, error) in rows {
            let fault = SinkFault::from_repr(fault).unwrap_or(SinkFault::Down);
            troubles.insert(sink, SinkTrouble { since: from_millis(since), fault, error, is_current: false });
        }
        Ok(troubles)
    }
}

impl Write {
    /// Queues an alert for each sink. A sink's flag says whether this is its first alert of the incident.
    pub fn alert(&mut self, id: i64, incident: i64, alert: &Alert, sinks: &[(String, bool)], not_before: Option<Time>) {
        let event = alert.event.as_str();
        let level = alert.level.as_str();
        self.row(&INSERT_ALERT, args![id, incident, alert.job.as_str(), event, level, alert.at, to_json(alert)]);

        let not_before = not_before.unwrap_or(Time::UNIX_EPOCH);
        for (sink, is_first) in sinks {
            self.row(&INSERT_DELIVERY, args![id, sink.as_str(), *is_first, not_before]);
        }
        self.use_id(Counter::Alert, id);
        // A summary has a number of its own among the incidents, but no row there.
        self.use_id(Counter::Incident, incident);
    }

    /// Releases a job's alerts that were waiting for the rest of their run to be stored.
    pub fn release_alerts(&mut self, job: &str) {
        let sql = "UPDATE deliveries SET not_before = 0 WHERE queue IS NOT NULL AND not_before > 0 \
                   AND EXISTS (SELECT 1 FROM alerts WHERE id = alert AND job = $1)";
        self.statement(sql, args![job]);
    }

    /// Records which alerts make up a message, so that a retry repeats it under the same id, even after a crash.
    pub fn bind_message(&mut self, sink: &str, alerts: impl IntoIterator<Item = i64>, message: &str, at: Time) {
        let ids = id_list(alerts);
        let sql = format!("UPDATE deliveries SET message = $2, message_at = $3 WHERE sink = $1 AND alert IN ({ids})");
        self.statement(sql, args![sink, message, at]);
    }

    /// Moves a sink's deliveries of these alerts to a new state. Those that are already done stay as they are.
    pub fn set_delivery_state(
        &mut self,
        sink: &str,
        alerts: &[i64],
        state: DeliveryState,
        error: Option<&str>,
        now: Time,
    ) {
        if alerts.is_empty() {
            return;
        }

        let done_at = state.is_done().then_some(now);
        // A refused message is not repeated. Its alerts go into a new one, under the settings of that time.
        let unbind = if state.is_done() { "" } else { ", message = NULL, message_at = NULL" };
        let ids = id_list(alerts.iter().copied());
        let sql = format!(
            "UPDATE deliveries SET state = $2, error = $3, done_at = $4{unbind} \
             WHERE sink = $1 AND done_at IS NULL AND alert IN ({ids})"
        );
        self.statement(sql, args![sink, state.as_str(), error, done_at]);
    }

    /// Records which recipients have yet to get the message that these alerts are in.
    pub fn set_owed(&mut self, sink: &str, alerts: &[i64], owed: &BTreeSet<String>, error: &str) {
        let ids = id_list(alerts.iter().copied());
        let sql = format!("UPDATE deliveries SET owed = $2, error = $3 WHERE sink = $1 AND alert IN ({ids})");
        self.statement(sql, args![sink, to_json(owed), error]);
    }

    /// Moves a sink's deliveries of these alerts to another place in the order of sending.
    pub fn set_urgency(&mut self, sink: &str, alerts: &[i64], urgency: i64) {
        let ids = id_list(alerts.iter().copied());
        let sql = format!("UPDATE deliveries SET urgency = $2 WHERE sink = $1 AND alert IN ({ids})");
        self.statement(sql, args![sink, urgency]);
    }

    /// Puts the deliveries that were blocked behind these alerts back into the order of sending.
    pub fn unblock(&mut self, sink: &str, alerts: &[i64]) {
        let ids = id_list(alerts.iter().copied());
        let sql = format!(
            "UPDATE deliveries SET urgency = $2 WHERE sink = $1 AND urgency = $3 AND alert IN ( \
             SELECT later.id FROM alerts a JOIN alerts later ON later.incident = a.incident WHERE a.id IN ({ids}))"
        );
        self.statement(sql, args![sink, UNRANKED, Waiting::BLOCKED]);
    }

    /// Makes a sink's parked deliveries pending again, and puts those behind them back into the order of sending.
    pub fn unpark(&mut self, sink: &str) {
        let sql = "UPDATE deliveries SET state = 'pending', urgency = $2 WHERE sink = $1 AND queue = $3";
        for queue in [PARKED, Waiting::BLOCKED] {
            self.statement(sql, args![sink, UNRANKED, queue]);
        }
    }

    /// Gives up all of a sink's deliveries that are not done.
    pub fn discard(&mut self, sink: &str, now: Time) {
        let sql = "UPDATE deliveries SET state = $2, done_at = $3 WHERE sink = $1 AND queue IS NOT NULL";
        self.statement(sql, args![sink, DeliveryState::Discarded.as_str(), now]);
    }

    /// Replaces a sink's trouble, or clears it.
    pub fn sink_trouble(&mut self, sink: &str, trouble: Option<&SinkTrouble>) {
        self.statement("DELETE FROM sinks WHERE name = $1", args![sink]);
        if let Some(trouble) = trouble {
            let sql = "INSERT INTO sinks VALUES ($1, $2, $3, $4)";
            self.statement(sql, args![sink, trouble.since, trouble.fault as i64, trouble.error.as_str()]);
        }
    }
}
