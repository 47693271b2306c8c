//! Reads and writes the daily totals, and the marks that say how far time has been measured and summaries sent.

use std::collections::HashMap;

use sqlx::{AssertSqlSafe, Row, any::AnyRow};

use super::{
    error::Result,
    records::Records,
    write::{Bulk, Write, args},
};
use crate::{
    model::Time,
    time::{self, from_millis},
    totals::{DailyTotals, Day, Period, Totals},
};

/// The columns of a `Totals`, with the slots in the order of `SlotOutcome`.
const COLUMNS: [&str; 11] = [
    "pass_ms",
    "fail_ms",
    "failed_slots",
    "missed_slots",
    "late_slots",
    "unknown_slots",
    "on_time_slots",
    "incidents",
    "incident_ms",
    "acks",
    "ack_ms",
];

const INSERT: &str = "INSERT INTO daily_totals (job, day, pass_ms, fail_ms, failed_slots, missed_slots, late_slots, \
                      unknown_slots, on_time_slots, incidents, incident_ms, acks, ack_ms, measured_from)";

// Of the rows that one commit has for one statement and key, only the last counts. So the meter and the jobs'
// transactions, which may meet in a commit, each have a statement of their own.
static ADD_TIME: Bulk = Bulk {
    key_columns: 2,
    before: INSERT,
    after: "ON CONFLICT (job, day) DO UPDATE SET pass_ms = daily_totals.pass_ms + excluded.pass_ms, \
            fail_ms = daily_totals.fail_ms + excluded.fail_ms, \
            measured_from = COALESCE(daily_totals.measured_from, excluded.measured_from)",
};
static ADD_COUNTS: Bulk = Bulk {
    key_columns: 2,
    before: INSERT,
    after: "ON CONFLICT (job, day) DO UPDATE SET failed_slots = daily_totals.failed_slots + excluded.failed_slots, \
            missed_slots = daily_totals.missed_slots + excluded.missed_slots, \
            late_slots = daily_totals.late_slots + excluded.late_slots, \
            unknown_slots = daily_totals.unknown_slots + excluded.unknown_slots, \
            on_time_slots = daily_totals.on_time_slots + excluded.on_time_slots, \
            incidents = daily_totals.incidents + excluded.incidents, \
            incident_ms = daily_totals.incident_ms + excluded.incident_ms, \
            acks = daily_totals.acks + excluded.acks, ack_ms = daily_totals.ack_ms + excluded.ack_ms",
};

/// The row of `counters` that says until when a daemon is known to have been running.
const RUNNING_UNTIL: &str = "running_until";

fn summary_counter(name: &str) -> String {
    format!("summary/{name}")
}

/// Decodes `COLUMNS`, which follow one other column.
fn totals_in(row: &AnyRow) -> Result<Totals> {
    let mut numbers = [0; COLUMNS.len()];
    for (index, number) in numbers.iter_mut().enumerate() {
        *number = row.try_get(index + 1)?;
    }
    let [pass_ms, fail_ms, slots @ .., incidents, incident_ms, acks, ack_ms] = numbers;
    Ok(Totals { pass_ms, fail_ms, slots, incidents, incident_ms, acks, ack_ms, measured_from: None })
}

impl Records {
    /// Returns one job's totals from a day on.
    pub async fn daily_totals(&self, job: &str, first_day: Day) -> Result<DailyTotals> {
        let sql = format!("SELECT day, {} FROM daily_totals WHERE job = $1 AND day >= $2", COLUMNS.join(", "));
        let rows = sqlx::query(AssertSqlSafe(sql)).bind(job).bind(first_day.0).fetch_all(&self.pool).await?;
        rows.iter()
            .map(|row| Ok((Day(row.try_get(0)?), totals_in(row)?.into())))
            .collect::<Result<_>>()
            .map(DailyTotals)
    }

    /// Returns when a job first had a verdict, as far as the totals go back.
    pub async fn measured_from(&self, job: &str) -> Result<Option<Time>> {
        let query = sqlx::query_scalar("SELECT MIN(measured_from) FROM daily_totals WHERE job = $1").bind(job);
        let millis: Option<i64> = query.fetch_one(&self.pool).await?;
        Ok(millis.map(from_millis))
    }

    /// Returns each job's totals over a period, with the incidents that are still open counted in.
    pub async fn totals_by_job(&self, period: Period) -> Result<HashMap<String, Totals>> {
        let sums = COLUMNS.map(|column| format!("CAST(SUM({column}) AS BIGINT)")).join(", ");
        let sql = format!("SELECT job, {sums} FROM daily_totals WHERE day BETWEEN $1 AND $2 GROUP BY job");
        let query = sqlx::query(AssertSqlSafe(sql)).bind(period.first_day.0).bind(period.last_day.0);
        let mut by_job = HashMap::new();
        for row in query.fetch_all(&self.pool).await? {
            by_job.insert(row.try_get(0)?, totals_in(&row)?);
        }

        let sql = "SELECT job, MIN(measured_from) FROM daily_totals GROUP BY job";
        let firsts: Vec<(String, Option<i64>)> = sqlx::query_as(sql).fetch_all(&self.pool).await?;
        for (job, millis) in firsts {
            let totals: &mut Totals = by_job.entry(job).or_default();
            totals.note_measured(millis.map(from_millis));
        }

        let sql = "SELECT job, COUNT(CASE WHEN since >= $1 THEN 1 END), \
                   CAST(SUM($2 - CASE WHEN since >= $1 THEN since ELSE $1 END) AS BIGINT), \
                   COUNT(CASE WHEN since >= $1 THEN ack_wait END), \
                   CAST(COALESCE(SUM(CASE WHEN since >= $1 THEN ack_wait END), 0) AS BIGINT) \
                   FROM incidents WHERE ended_at IS NULL AND since <= $2 GROUP BY job";
        let query = sqlx::query_as(sql).bind(period.from.timestamp_millis()).bind(period.until.timestamp_millis());
        let open: Vec<(String, i64, i64, i64, i64)> = query.fetch_all(&self.pool).await?;
        for (job, incidents, incident_ms, acks, ack_ms) in open {
            let totals: &mut Totals = by_job.entry(job).or_default();
            totals.add(&Totals { incidents, incident_ms, acks, ack_ms, ..Totals::default() });
        }
        Ok(by_job)
    }

    /// Returns until when a daemon is known to have been running on this store.
    pub async fn running_until(&self) -> Result<Option<Time>> {
        self.time_in_counter(RUNNING_UNTIL).await
    }

    /// Returns the slot for which a summary was last sent, or when it was first configured.
    pub async fn last_summary(&self, name: &str) -> Result<Option<Time>> {
        self.time_in_counter(&summary_counter(name)).await
    }

    async fn time_in_counter(&self, name: &str) -> Result<Option<Time>> {
        let query = sqlx::query_scalar("SELECT value FROM counters WHERE name = $1").bind(name);
        Ok(query.fetch_optional(&self.pool).await?.map(from_millis))
    }
}

impl Write {
    /// Adds the time that a job has passed and failed.
    pub fn add_time(&mut self, job: &str, daily: &DailyTotals) {
        self.add_totals(&ADD_TIME, job, daily);
    }

    /// Adds a job's slots and incidents.
    pub fn add_counts(&mut self, job: &str, daily: &DailyTotals) {
        self.add_totals(&ADD_COUNTS, job, daily);
    }

    fn add_totals(&mut self, bulk: &'static Bulk, job: &str, daily: &DailyTotals) {
        for (day, totals) in &daily.0 {
            let mut values = args![job, day.0, totals.pass_ms, totals.fail_ms];
            values.extend(totals.slots.map(Into::into));
            values.extend(args![
                totals.incidents,
                totals.incident_ms,
                totals.acks,
                totals.ack_ms,
                totals.measured_from
            ]);
            self.row(bulk, values);
        }
    }

    pub fn running_until(&mut self, time: Time) {
        let sql = "INSERT INTO counters VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET value = $2";
        self.statement(sql, args![RUNNING_UNTIL, time]);
    }

    /// Notes that a summary is dealt with up to a slot. The write fails with `Fenced` if it was already.
    pub fn claim_summary(&mut self, name: &str, slot: Time) {
        let sql = "INSERT INTO counters VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET value = $2 WHERE counters.value < $2";
        self.guard(sql, args![summary_counter(name), slot]);
        // A write that has only guards counts as empty.
        self.running_until(time::now());
    }

    pub(super) fn prune_totals(&mut self, before: Day) {
        self.statement("DELETE FROM daily_totals WHERE day < $1", args![before.0]);
    }
}
