//! One transaction for a group of writes, on either database.

use std::{borrow::Cow, collections::HashSet, sync::Arc, time::Duration};

use sqlx::{AnyConnection, AssertSqlSafe, Connection, any::AnyConnectOptions};

use super::{
    Counter, Result, Write, postgres, sqlite,
    write::{Arg, Bulk, bind},
};

/// Rows a statement. Few sizes, so that prepared statements are reused.
const BATCHES: [usize; 3] = [64, 8, 1];
const POSTGRES_COMMIT_WITHIN: Duration = Duration::from_secs(30);

/// What a write fails with when one of its guards no longer holds.
pub fn is_fenced(error: &sqlx::Error) -> bool {
    matches!(error, sqlx::Error::RowNotFound)
}

pub enum Link {
    Sqlite(AnyConnection),
    /// Without a connection after a failure.
    Postgres(Option<AnyConnection>, Box<AnyConnectOptions>),
}

impl Link {
    pub async fn commit(&mut self, writes: &[Write]) -> Result<()> {
        match self {
            Link::Sqlite(connection) => transact(connection, writes, false).await,
            Link::Postgres(kept, options) => {
                let mut connection = match kept.take() {
                    Some(connection) => connection,
                    None => postgres::connect(options).await?,
                };
                let outcome = postgres::within(POSTGRES_COMMIT_WITHIN, transact(&mut connection, writes, true)).await;
                let is_sound =
                    outcome.as_ref().err().is_none_or(|error| is_fenced(error) || postgres::is_refusal(error));
                *kept = is_sound.then_some(connection);
                outcome
            }
        }
    }

    /// Whether trying again is no use.
    pub fn has_refused(&self, error: &sqlx::Error) -> bool {
        is_fenced(error)
            || if matches!(self, Link::Sqlite(_)) { sqlite::is_refusal(error) } else { postgres::is_refusal(error) }
    }

    pub async fn close(self) {
        if let Link::Sqlite(connection) | Link::Postgres(Some(connection), _) = self {
            let _ = connection.close().await;
        }
    }
}

async fn transact(connection: &mut AnyConnection, writes: &[Write], is_postgres: bool) -> Result<()> {
    let outcome = apply(connection, writes, is_postgres).await;
    if outcome.is_err() {
        // By hand: after a full disk SQLite has rolled back by itself, which sqlx would not notice.
        let _ = sqlx::raw_sql("ROLLBACK").execute(connection).await;
    }
    outcome
}

async fn apply(connection: &mut AnyConnection, writes: &[Write], is_postgres: bool) -> Result<()> {
    sqlx::query(if is_postgres { "BEGIN" } else { "BEGIN IMMEDIATE" }).execute(&mut *connection).await?;
    for (sql, args) in writes.iter().flat_map(|write| &write.guards) {
        if args.iter().fold(sqlx::query(*sql), bind).execute(&mut *connection).await?.rows_affected() != 1 {
            return Err(sqlx::Error::RowNotFound);
        }
    }
    let mut tables: Vec<(&Bulk, Vec<&[Arg]>)> = Vec::new();
    for (bulk, row) in writes.iter().flat_map(|write| &write.rows) {
        match tables.iter_mut().find(|(known, _)| std::ptr::eq(*known, *bulk)) {
            Some((_, rows)) => rows.push(row),
            None => tables.push((bulk, vec![row])),
        }
    }
    for (bulk, mut rows) in tables {
        if is_postgres {
            // It will not upsert one key twice in a statement. The last row stands.
            let mut seen = HashSet::new();
            rows = rows.into_iter().rev().filter(|row| seen.insert(&row[..bulk.key])).collect();
        }
        insert(connection, &rows, |count| bulk.sql(count, rows[0].len(), is_postgres)).await?;
    }
    for (sql, args) in writes.iter().flat_map(|write| &write.statements) {
        let query = sqlx::query(AssertSqlSafe(&**sql)).persistent(matches!(sql, Cow::Borrowed(_)));
        args.iter().fold(query, bind).execute(&mut *connection).await?;
    }
    // On PostgreSQL, ids are counted as they are given out.
    for (place, name) in Counter::NAMES.into_iter().enumerate().filter(|_| !is_postgres) {
        if let Some(highest) = writes.iter().map(|write| write.counters[place]).max().filter(|&highest| highest > 0) {
            let raise = "INSERT INTO counters VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET value = $2 WHERE counters.value < $2";
            sqlx::query(raise).bind(name).bind(highest).execute(&mut *connection).await?;
        }
    }
    sqlx::query("COMMIT").execute(connection).await.map(drop)
}

/// `sql` gives the statement for a number of rows.
pub(super) async fn insert(
    connection: &mut AnyConnection,
    mut rows: &[&[Arg]],
    sql: impl Fn(usize) -> String,
) -> Result<()> {
    while let Some(size) = BATCHES.into_iter().find(|&size| size <= rows.len()) {
        let sql: Arc<str> = sql(size).into();
        let bound =
            |batch: &[&[Arg]]| batch.iter().copied().flatten().fold(sqlx::query(AssertSqlSafe(sql.clone())), bind);
        let mut batches = rows.chunks_exact(size);
        let mut ready = batches.next().map(bound);
        while let Some(query) = ready {
            // The next is bound while the database works on this one.
            let (done, next) =
                tokio::join!(biased; query.execute(&mut *connection), async { batches.next().map(bound) });
            done?;
            ready = next;
        }
        rows = rows.chunks_exact(size).remainder();
    }
    Ok(())
}
