//! Marks a backup, and makes up for the time that is missing from a store that was restored from one.
//!
//! The marks are rows of the `counters` table, and their values are times.

use strum::VariantArray;

use super::{
    connection::StoreConnection,
    counter::Counter,
    error::Result,
    records::Records,
    write::{Write, args},
};
use crate::{model::Time, time};

/// When the copy was made. Only a backup that has never been opened has this mark.
const TAKEN_AT: &str = "backup_taken_at";
/// When the backup was made that this store was restored from. This mark is removed once people have been told.
const UNANNOUNCED: &str = "restore_unannounced";
/// When this store was last restored.
const RESTORED_AT: &str = "restored_at";

/// A restored store skips this many numbers, and `SKIP_PER_SECOND` more for each second of the backup's age.
/// So a backup that is restored twice does not give out the same numbers twice either.
const LEAST_SKIP: i64 = 1_000_000;
const SKIP_PER_SECOND: i64 = 100;

const SET_MARK: &str = "INSERT INTO counters VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET value = $2";
const READ_MARK: &str = "SELECT value FROM counters WHERE name = $1";

/// Marks a copy of a SQLite store as a backup.
pub async fn mark_backup(copy: &mut StoreConnection, taken_at: Time) -> Result<()> {
    sqlx::query(SET_MARK).bind(TAKEN_AT).bind(taken_at.timestamp_millis()).execute(&mut *copy).await?;
    // With the running daemon's stamp, the backup could be copied over the store without that being noticed.
    sqlx::raw_sql("PRAGMA user_version = 0").execute(copy).await?;
    Ok(())
}

/// If the store is a backup, skips the numbers that may have been given out since it was made.
/// Returns when the store was last restored, if it ever was.
pub async fn take_up_backup(connection: &mut StoreConnection) -> Result<Option<Time>> {
    if read_mark(&mut *connection, TAKEN_AT).await?.is_some() {
        sqlx::raw_sql("BEGIN").execute(&mut *connection).await?;
        // Of several instances that start together, only one gets the row.
        let take_mark = "DELETE FROM counters WHERE name = $1 RETURNING value";
        let taken_at = sqlx::query_scalar(take_mark).bind(TAKEN_AT).fetch_optional(&mut *connection).await?;
        if let Some(taken_at) = taken_at {
            skip_ahead(connection, time::from_millis(taken_at)).await?;
        }
        sqlx::raw_sql("COMMIT").execute(&mut *connection).await?;
    }
    read_mark(connection, RESTORED_AT).await
}

async fn skip_ahead(connection: &mut StoreConnection, taken_at: Time) -> Result<()> {
    let now = time::now();
    let skip = LEAST_SKIP + SKIP_PER_SECOND * (now - taken_at).num_seconds().max(0);
    let raise = "INSERT INTO counters VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET value = counters.value + $2";
    for counter in Counter::VARIANTS {
        sqlx::query(raise).bind(counter.name()).bind(skip).execute(&mut *connection).await?;
    }

    // An earlier restore that nobody was told of keeps its time, since the gap begins there.
    let note_gap = "INSERT INTO counters VALUES ($1, $2) ON CONFLICT (name) DO NOTHING";
    sqlx::query(note_gap).bind(UNANNOUNCED).bind(taken_at.timestamp_millis()).execute(&mut *connection).await?;
    sqlx::query(SET_MARK).bind(RESTORED_AT).bind(now.timestamp_millis()).execute(connection).await?;
    Ok(())
}

async fn read_mark(store: impl sqlx::AnyExecutor<'_>, mark: &str) -> Result<Option<Time>> {
    let millis = sqlx::query_scalar(READ_MARK).bind(mark).fetch_optional(store).await?;
    Ok(millis.map(time::from_millis))
}

impl Records {
    /// Returns when the backup was made, if the store was restored from one and nobody has been told yet.
    pub async fn unannounced_restore(&self) -> Result<Option<Time>> {
        read_mark(&self.pool, UNANNOUNCED).await
    }
}

impl Write {
    /// Notes that people have been told of the restore.
    pub fn restore_announced(&mut self) {
        self.statement("DELETE FROM counters WHERE name = $1", args![UNANNOUNCED]);
    }
}
