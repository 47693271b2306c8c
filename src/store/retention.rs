//! Deletes history that is older than `retention`.

use sqlx::AssertSqlSafe;

use super::{
    dialect::Dialect,
    encoding::id_list,
    handle::Store,
    write::{Write, args},
};
use crate::{
    model::{Time, Zone},
    time,
    totals::{Day, Days},
};

/// Rows are deleted this many at a time, so that runs never wait long behind housekeeping.
const BATCH_SIZE: i64 = 500;

/// Selects the deliveries of the alert `a` that have still to be sent.
const UNDELIVERED: &str =
    "SELECT 1 FROM deliveries d WHERE d.alert = a.id AND d.done_at IS NULL AND d.state <> 'aside'";

impl Store {
    /// Deletes history from before a time. Open incidents and unsent alerts stay, however old.
    pub async fn prune(&self, before: Time) -> anyhow::Result<()> {
        let ended_incidents = format!(
            "SELECT id FROM incidents i WHERE ended_at < $1 \
             AND NOT EXISTS (SELECT 1 FROM alerts a WHERE a.incident = i.id AND EXISTS ({UNDELIVERED})) LIMIT $2"
        );
        self.prune_in_batches(&ended_incidents, before, delete_incidents).await?;

        // An incident that stays open would otherwise gather reminders for ever, and a summary has no incident.
        let repeated_alerts = format!(
            "SELECT id FROM alerts a WHERE created_at < $1 AND event IN ('reminder', 'changed', 'summary') \
             AND NOT EXISTS ({UNDELIVERED}) LIMIT $2"
        );
        self.prune_in_batches(&repeated_alerts, before, delete_alerts).await?;

        let mut write = Write::default();
        write.prune_task_runs(before, time::now());
        // One day more covers every zone.
        write.prune_totals(Day::of(time::now(), Zone::UTC).plus(-Days::KEPT.0 - 1));
        write.statement("DELETE FROM silences WHERE ends_at < $1", args![before]);
        write.statement("DELETE FROM actions WHERE incident IS NULL AND at < $1", args![before]);
        if self.dialect == Dialect::Postgres {
            let is_over = "NOT EXISTS (SELECT 1 FROM task_runs WHERE id = run AND state IN ('checking', 'executing'))";
            let sql = format!("DELETE FROM run_leases WHERE expires_at < roundsman_now() AND {is_over}");
            write.statement(sql, args![]);
        }
        self.write(write).await
    }

    /// Deletes batches of ids until `select` finds no more. `delete` makes the write for a list of ids.
    async fn prune_in_batches(&self, select: &str, before: Time, delete: fn(&str) -> Write) -> anyhow::Result<()> {
        loop {
            let query = sqlx::query_scalar(AssertSqlSafe(select)).bind(before.timestamp_millis()).bind(BATCH_SIZE);
            let ids: Vec<i64> = query.fetch_all(&self.pool).await?;
            if ids.is_empty() {
                return Ok(());
            }
            self.write(delete(&id_list(ids))).await?;
        }
    }
}

fn delete_incidents(ids: &str) -> Write {
    let mut write = Write::default();
    let alerts = format!("SELECT id FROM alerts WHERE incident IN ({ids})");
    write.statement(format!("DELETE FROM deliveries WHERE alert IN ({alerts})"), args![]);
    write.statement(format!("DELETE FROM alerts WHERE incident IN ({ids})"), args![]);
    write.statement(format!("DELETE FROM actions WHERE incident IN ({ids})"), args![]);
    write.statement(format!("DELETE FROM incidents WHERE id IN ({ids})"), args![]);
    write
}

fn delete_alerts(ids: &str) -> Write {
    let mut write = Write::default();
    write.statement(format!("DELETE FROM deliveries WHERE alert IN ({ids})"), args![]);
    write.statement(format!("DELETE FROM alerts WHERE id IN ({ids})"), args![]);
    write
}
