//! Commits a group of writes in one transaction, on either database.

use std::{borrow::Cow, collections::HashSet, mem::ManuallyDrop, sync::Arc, time::Duration};

use sqlx::AssertSqlSafe;
use strum::VariantArray;

use super::{
    connection::StoreConnection,
    counter::Counter,
    dialect::Dialect,
    error::{Result, guard_failed, is_fenced},
    loss::{LossFlag, LossKind},
    pool::with_timeout,
    postgres,
    rescue::FileGuard,
    sqlite, sqlite_bulk,
    write::{Arg, Bulk, Statement, Write, bind_all},
};

/// The numbers of rows that one statement may insert. There are few, so that prepared statements are reused.
const BATCH_SIZES: [usize; 3] = [64, 8, 1];
/// From this many rows on, writing them through `sqlite_bulk` saves more than it costs to block a thread.
const MIN_ROWS_FOR_BULK: usize = 200;
const POSTGRES_COMMIT_TIMEOUT: Duration = Duration::from_secs(30);

/// The one connection through which writes are committed.
pub enum WriteConnection {
    Sqlite {
        /// Closing folds the log into whatever the file then holds, so only `close` does that, after a look at the file.
        connection: ManuallyDrop<StoreConnection>,
        guard: FileGuard,
    },
    Postgres {
        /// This is `None` after a failure, so that the next commit connects anew.
        idle: Option<StoreConnection>,
        options: Box<postgres::Options>,
        identity: postgres::Identity,
    },
}

impl WriteConnection {
    /// Tells whether the store is the one that was opened, and keeps `loss` up to date.
    pub async fn is_in_place(&mut self, loss: &LossFlag) -> bool {
        if let WriteConnection::Sqlite { connection, guard } = self {
            guard.check(connection, loss).await;
        }
        loss.get().is_none()
    }

    /// Makes one attempt to store all of the writes.
    pub async fn commit(&mut self, writes: &[Write], loss: &LossFlag) -> Result<()> {
        match self {
            WriteConnection::Sqlite { connection, .. } => transact(connection, writes, Dialect::Sqlite).await,
            WriteConnection::Postgres { idle, options, identity } => {
                let mut connection = match idle.take() {
                    Some(connection) => connection,
                    None => reconnect(options, identity, loss).await?,
                };
                let transaction = transact(&mut connection, writes, Dialect::Postgres);
                let outcome = with_timeout(POSTGRES_COMMIT_TIMEOUT, transaction).await;

                // After any other error, the connection may be dead, or still inside the transaction.
                let is_reusable = match &outcome {
                    Ok(()) => true,
                    Err(error) => is_fenced(error) || postgres::is_permanent(error),
                };
                if is_reusable {
                    *idle = Some(connection);
                }
                outcome
            }
        }
    }

    /// Tells whether the same commit would only fail again.
    pub fn is_permanent(&self, error: &sqlx::Error) -> bool {
        if is_fenced(error) {
            return true;
        }
        match self {
            WriteConnection::Sqlite { .. } => sqlite::is_permanent(error),
            WriteConnection::Postgres { .. } => postgres::is_permanent(error),
        }
    }

    pub async fn close(mut self, loss: &LossFlag) {
        // The store may have been lost since the last check, and this is the last chance to save it.
        let is_in_place = self.is_in_place(loss).await;
        match self {
            WriteConnection::Sqlite { connection, .. } if is_in_place => {
                let _ = ManuallyDrop::into_inner(connection).close().await;
            }
            WriteConnection::Postgres { idle: Some(connection), .. } => {
                let _ = connection.close().await;
            }
            WriteConnection::Sqlite { .. } | WriteConnection::Postgres { idle: None, .. } => {}
        }
    }
}

/// Connects to PostgreSQL anew, and fails if another store has taken the place of ours meanwhile.
async fn reconnect(options: &postgres::Options, ours: &postgres::Identity, loss: &LossFlag) -> Result<StoreConnection> {
    let mut connection = postgres::connect(options).await?;
    if with_timeout(POSTGRES_COMMIT_TIMEOUT, postgres::identity(&mut connection)).await? != *ours {
        loss.set(LossKind::Swapped, None);
    }
    loss.check()?;
    Ok(connection)
}

/// Runs the transaction with plain statements, and not with sqlx's `Transaction`: after a full disk, SQLite has
/// rolled back by itself, which sqlx would not notice.
async fn transact(connection: &mut StoreConnection, writes: &[Write], dialect: Dialect) -> Result<()> {
    let outcome = begin_and_commit(connection, writes, dialect).await;
    if outcome.is_err() {
        let _ = sqlx::raw_sql("ROLLBACK").execute(connection).await;
    }
    outcome
}

async fn begin_and_commit(connection: &mut StoreConnection, writes: &[Write], dialect: Dialect) -> Result<()> {
    let begin = match dialect {
        Dialect::Sqlite => "BEGIN IMMEDIATE",
        Dialect::Postgres => "BEGIN",
    };
    sqlx::query(begin).execute(&mut *connection).await?;

    // Guards lock the rows that they check, so no lease or job lock can change hands before the commit.
    for guard in writes.iter().flat_map(|write| &write.guards) {
        let rows_matched = execute(connection, guard).await?;
        if rows_matched != 1 {
            return Err(guard_failed());
        }
    }

    for RowGroup { bulk, mut rows } in group_rows(writes) {
        if dialect == Dialect::Postgres {
            // PostgreSQL refuses to upsert one key twice in a statement.
            rows = last_of_each_key(rows, bulk.key_columns);
        }
        let columns = rows[0].len();
        match connection {
            StoreConnection::Sqlite(sqlite) if rows.len() >= MIN_ROWS_FOR_BULK => {
                sqlite_bulk::execute_each(sqlite, bulk.sql(1, columns, dialect), &rows).await?;
            }
            _ => insert(connection, &rows, |count| bulk.sql(count, columns, dialect)).await?,
        }
    }

    for statement in writes.iter().flat_map(|write| &write.statements) {
        execute(connection, statement).await?;
    }

    // On PostgreSQL, counters are raised as ids are given out.
    if dialect == Dialect::Sqlite {
        raise_counters(connection, writes).await?;
    }

    sqlx::query("COMMIT").execute(connection).await?;
    Ok(())
}

/// Runs a statement, and returns the number of rows that it affected.
async fn execute(connection: &mut StoreConnection, statement: &Statement) -> Result<u64> {
    // A statement that was built at run time is not seen again, and would only crowd the cache of prepared ones.
    let is_constant = matches!(statement.sql, Cow::Borrowed(_));
    let query = match &statement.sql {
        Cow::Borrowed(sql) => sqlx::query(*sql),
        Cow::Owned(sql) => sqlx::query(AssertSqlSafe(sql.as_str())),
    };
    let result = bind_all(query.persistent(is_constant), &statement.args).execute(connection).await?;
    Ok(result.rows_affected())
}

/// The rows of a commit that share a bulk statement. There is at least one.
struct RowGroup<'a> {
    bulk: &'static Bulk,
    rows: Vec<&'a [Arg]>,
}

/// Groups rows by their statement, in the order in which the statements first appear.
fn group_rows(writes: &[Write]) -> Vec<RowGroup<'_>> {
    let mut groups: Vec<RowGroup<'_>> = Vec::new();
    for row in writes.iter().flat_map(|write| &write.rows) {
        match groups.iter_mut().find(|group| std::ptr::eq(group.bulk, row.bulk)) {
            Some(group) => group.rows.push(&row.values),
            None => groups.push(RowGroup { bulk: row.bulk, rows: vec![&row.values] }),
        }
    }
    groups
}

/// Keeps only the last row of each key. The result is in reverse order.
fn last_of_each_key(rows: Vec<&[Arg]>, key_columns: usize) -> Vec<&[Arg]> {
    let mut seen_keys = HashSet::new();
    let mut kept = Vec::with_capacity(rows.len());
    for row in rows.into_iter().rev() {
        let is_new_key = seen_keys.insert(&row[..key_columns]);
        if is_new_key {
            kept.push(row);
        }
    }
    kept
}

/// Stores the highest id that the writes use of each counter.
async fn raise_counters(connection: &mut StoreConnection, writes: &[Write]) -> Result<()> {
    let sql = "INSERT INTO counters VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET value = $2 \
               WHERE counters.value < $2";
    for &counter in Counter::VARIANTS {
        let highest = writes.iter().map(|write| write.highest_ids[counter as usize]).max().unwrap_or(0);
        if highest > 0 {
            sqlx::query(sql).bind(counter.name()).bind(highest).execute(&mut *connection).await?;
        }
    }
    Ok(())
}

/// Inserts rows in batches, the largest first. `sql_for` returns the statement for a number of rows.
pub(super) async fn insert(
    connection: &mut StoreConnection,
    mut rows: &[&[Arg]],
    sql_for: impl Fn(usize) -> String,
) -> Result<()> {
    while let Some(size) = BATCH_SIZES.into_iter().find(|&size| size <= rows.len()) {
        let sql: Arc<str> = sql_for(size).into();
        let bind_batch = |batch: &[&[Arg]]| {
            let mut query = sqlx::query(AssertSqlSafe(sql.clone()));
            for row in batch {
                query = bind_all(query, row);
            }
            query
        };

        let mut batches = rows.chunks_exact(size);
        let mut next_query = batches.next().map(bind_batch);
        while let Some(query) = next_query {
            // The next batch is bound while the database works on this one.
            let bind_next = async { batches.next().map(bind_batch) };
            let (executed, bound) = tokio::join!(biased; query.execute(&mut *connection), bind_next);
            executed?;
            next_query = bound;
        }
        rows = batches.remainder();
    }
    Ok(())
}
