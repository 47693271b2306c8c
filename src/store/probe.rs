//! Finds out whether the store can be read and written, even while the daemon has no use for it.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use sqlx::AssertSqlSafe;

use super::{
    error::{Result, WriteFailure, describe},
    loss::{LossFlag, LossKind},
    pool::Pool,
    postgres::{self, Identity},
    write::{Write, args},
};
use crate::time;

/// The tables that both databases have.
pub const TABLES: [&str; 17] = [
    "counters",
    "jobs",
    "runs",
    "subjects",
    "incidents",
    "actions",
    "alerts",
    "deliveries",
    "sinks",
    "silences",
    "reports",
    "task_runs",
    "evidence_files",
    "used_sign_in_links",
    "ended_sessions",
    "salts",
    "daily_totals",
];
const READ_EVERY: Duration = Duration::from_secs(2);

/// Returns a write that needs the right to change every table, and room on the disk, but changes nothing of use.
pub fn trial_write() -> Write {
    let mut write = Write::default();
    for table in TABLES {
        write.statement(format!("DELETE FROM {table} WHERE 1 = 0"), args![]);
    }
    let sql = "INSERT INTO counters VALUES ('probed_at', $1) ON CONFLICT (name) DO UPDATE SET value = $1";
    write.statement(sql, args![time::now()]);
    write
}

/// Reads from the store every few seconds, until it is dropped.
pub struct ReadProbe {
    failure: Arc<Mutex<Option<WriteFailure>>>,
}

impl ReadProbe {
    /// With the `identity` of a PostgreSQL store, the probe also keeps `flag` set while the store is another one.
    pub fn start(pool: Pool, identity: Option<Identity>, flag: LossFlag) -> ReadProbe {
        let failure = Arc::<Mutex<Option<WriteFailure>>>::default();
        let shared = Arc::downgrade(&failure);
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(READ_EVERY).await;
                let began = time::now();
                let outcome = probe(&pool, identity.as_ref(), &flag).await;

                let Some(failure) = shared.upgrade().filter(|_| !pool.connections.is_closed()) else { return };
                let mut failure = failure.lock();
                let earlier = failure.take();
                let Err(error) = outcome else { continue };
                if earlier.is_none() {
                    tracing::error!("cannot read the store: {}", describe(&error));
                }
                let since = earlier.map_or(began, |earlier| earlier.since);
                *failure = Some(WriteFailure { since, cause: describe(&error) });
            }
        });
        ReadProbe { failure }
    }

    pub fn failure(&self) -> Option<WriteFailure> {
        self.failure.lock().clone()
    }
}

async fn probe(pool: &Pool, identity: Option<&Identity>, flag: &LossFlag) -> Result<()> {
    if let Some(identity) = identity {
        if postgres::identity(pool).await? == *identity {
            flag.clear();
        } else {
            flag.set(LossKind::Swapped, None);
        }
    }
    // A loss is reported by itself, and must not outlast its end as a failed read.
    if flag.get().is_some() {
        return Ok(());
    }

    let reads: Vec<String> = TABLES.iter().map(|table| format!("(SELECT 1 FROM {table} LIMIT 1)")).collect();
    // The outbox needs the alert that has waited longest before any other.
    let next_alert = "(SELECT length(body) FROM alerts WHERE id = \
                      (SELECT alert FROM deliveries WHERE done_at IS NULL ORDER BY sink, alert LIMIT 1))";
    let sql = format!("SELECT {}, {next_alert}", reads.join(", "));
    sqlx::query(AssertSqlSafe(sql)).execute(pool).await?;
    Ok(())
}
