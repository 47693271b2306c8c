use super::{Store, Write, id_list, write::args};
use crate::model::Time;

/// Small steps, so that runs never wait long behind housekeeping.
const STEP: i64 = 500;

const UNDELIVERED: &str =
    "SELECT 1 FROM deliveries d WHERE d.alert = a.id AND d.done_at IS NULL AND d.state <> 'aside'";

impl Store {
    /// Deletes history from before a time. Open incidents and unsent alerts stay, however old.
    pub async fn prune(&self, before: Time) -> anyhow::Result<()> {
        let ended = format!(
            "SELECT id FROM incidents i WHERE ended_at < $1 AND NOT EXISTS (SELECT 1 FROM alerts a WHERE a.incident = i.id AND EXISTS ({UNDELIVERED})) LIMIT $2"
        );
        self.prune_in_steps(&ended, before, |write, ids| {
            write.statement(
                format!("DELETE FROM deliveries WHERE alert IN (SELECT id FROM alerts WHERE incident IN ({ids}))"),
                args![],
            );
            write.statement(format!("DELETE FROM alerts WHERE incident IN ({ids})"), args![]);
            write.statement(format!("DELETE FROM actions WHERE incident IN ({ids})"), args![]);
            write.statement(format!("DELETE FROM incidents WHERE id IN ({ids})"), args![]);
        })
        .await?;
        // An incident that stays open would otherwise gather reminders for ever.
        let repeats = format!(
            "SELECT id FROM alerts a WHERE created_at < $1 AND event IN ('reminder', 'changed') AND NOT EXISTS ({UNDELIVERED}) LIMIT $2"
        );
        self.prune_in_steps(&repeats, before, |write, ids| {
            write.statement(format!("DELETE FROM deliveries WHERE alert IN ({ids})"), args![]);
            write.statement(format!("DELETE FROM alerts WHERE id IN ({ids})"), args![]);
        })
        .await?;
        let mut write = Write::default();
        write.prune_task_runs(before, crate::time::now());
        write.statement("DELETE FROM silences WHERE ends_at < $1", args![before]);
        write.statement("DELETE FROM actions WHERE incident IS NULL AND at < $1", args![before]);
        if self.is_postgres {
            let is_over = "NOT EXISTS (SELECT 1 FROM task_runs WHERE id = run AND state IN ('checking', 'executing'))";
            write
                .statement(format!("DELETE FROM run_leases WHERE expires_at < roundsman_now() AND {is_over}"), args![]);
        }
        self.write(write).await
    }

    async fn prune_in_steps(
        &self,
        select: &str,
        before: Time,
        delete: impl Fn(&mut Write, &str),
    ) -> anyhow::Result<()> {
        loop {
            let query = sqlx::query_scalar(sqlx::AssertSqlSafe(select)).bind(before.timestamp_millis()).bind(STEP);
            let ids: Vec<i64> = query.fetch_all(&self.pool).await?;
            if ids.is_empty() {
                return Ok(());
            }
            let mut write = Write::default();
            delete(&mut write, &id_list(ids));
            self.write(write).await?;
        }
    }
}
