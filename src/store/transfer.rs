//! Copies whole stores: a backup of a live SQLite store, and its move into PostgreSQL.

use std::{path::Path, time::SystemTime};

use anyhow::{Context, ensure};
use futures_util::TryStreamExt;
use sqlx::{AssertSqlSafe, Row, any::AnyRow};
use tempfile::NamedTempFile;

use super::{
    commit,
    connection::StoreConnection,
    dialect::Dialect,
    error::{Result, cannot_open},
    postgres,
    probe::TABLES,
    restore,
    sqlite::{self, OpenMode},
    state_dir,
    write::{Arg, placeholders},
};
use crate::{model::setting::Secret, time};

/// A batch of rows is inserted once it has this many bytes. A single evidence file may have more.
const BATCH_BYTES: usize = 1 << 20;

/// Copies a SQLite store as it is at one moment, and marks the copy as a backup. It appears whole or not at all.
pub async fn back_up(store: &Path, to: &Path) -> anyhow::Result<()> {
    ensure!(store.is_file(), "there is no store at {}", store.display());
    ensure!(!to.exists(), "{} is already there, and is not overwritten", to.display());
    let folder = state_dir::folder_of(to)?;
    ensure!(folder.is_dir(), "there is no folder {}", folder.display());

    let cannot_write = || format!("cannot write {}", to.display());
    let taken_at = time::now();
    let draft = snapshot(store, to).await?;

    let mut copy = sqlite::connect(&sqlite::options(draft.path(), OpenMode::ReadWrite)?).await?;
    restore::mark_backup(&mut copy, taken_at).await.with_context(cannot_write)?;
    copy.close().await?;
    state_dir::persist(draft, to).with_context(cannot_write)
}

/// Copies a SQLite store as it is at one moment, into a temporary file in the folder of `near`.
async fn snapshot(store: &Path, near: &Path) -> anyhow::Result<NamedTempFile> {
    loop {
        let draft = state_dir::draft_beside(near).with_context(|| format!("cannot write {}", near.display()))?;
        let before = Activity::of(store);
        let copied = copy_file(store, draft.path()).await;

        // An idle store is read without locks, so a daemon that started meanwhile has spoiled the copy.
        let is_spoiled = before != Activity::InUse && before != Activity::of(store);
        if is_spoiled {
            continue;
        }

        copied.with_context(|| format!("cannot copy {}", store.display()))?;
        return Ok(draft);
    }
}

/// Whether a daemon has a SQLite store open.
#[derive(PartialEq)]
enum Activity {
    InUse,
    Idle { modified: Option<SystemTime> },
}

impl Activity {
    fn of(store: &Path) -> Activity {
        if sqlite::has_write_ahead_log(store) {
            return Activity::InUse;
        }
        Activity::Idle { modified: store.metadata().and_then(|file| file.modified()).ok() }
    }
}

async fn copy_file(store: &Path, to: &Path) -> Result<()> {
    let mut connection = sqlite::connect(&sqlite::inspection_options(store)?).await?;
    sqlite::vacuum_into(&mut connection, to).await?;
    connection.close().await
}

/// Copies all of a SQLite store, or nothing, into an empty PostgreSQL one. Returns each table's number of rows.
pub async fn copy(from: &Path, to: &Secret) -> anyhow::Result<Vec<(&'static str, u64)>> {
    ensure!(from.is_file(), "there is no store at {}", from.display());
    let _lock =
        state_dir::lock(from).context("stop the daemon first, or what it records meanwhile would be left behind")?;

    // Migrations run on a snapshot, so that the original stays as it is, even if its format is an older one.
    let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
    let draft = snapshot(from, &scratch.path().join("store.db")).await?;
    ensure!(is_our_store(draft.path()).await?, "{} is not a roundsman store", from.display());

    let mut source = sqlite::prepare(draft.path()).await.map_err(|error| cannot_open(error, from.display()))?;
    let options = postgres::options(to)?;
    let mut target = postgres::prepare(&options).await.map_err(|error| cannot_open(error, "in PostgreSQL"))?;

    // The table lock keeps a daemon from joining a store that is half copied.
    let lock = "BEGIN; SET LOCAL idle_in_transaction_session_timeout = 0; LOCK TABLE instances";
    sqlx::raw_sql(lock).execute(&mut target).await?;
    ensure_unused(&mut target).await?;

    let mut counts = Vec::new();
    for table in TABLES {
        let copied = copy_table(table, &mut source, &mut target).await;
        let count = copied.with_context(|| format!("cannot copy {table}"))?;
        counts.push((table, count));
    }

    // Each job starts at version 1, because a job at version 0 would be taken for one that has no state.
    let set_versions = "DELETE FROM claims; INSERT INTO claims SELECT name, '', 0, 1 FROM jobs";
    sqlx::raw_sql(set_versions).execute(&mut target).await?;
    sqlx::raw_sql("COMMIT").execute(&mut target).await?;
    Ok(counts)
}

/// Tells whether a SQLite file has our tables. Migrations would otherwise create them in any database.
async fn is_our_store(path: &Path) -> Result<bool> {
    let mut connection = sqlite::connect(&sqlite::options(path, OpenMode::ReadOnly)?).await?;
    let probe = sqlx::query("SELECT 1 FROM counters, subjects LIMIT 1").fetch_optional(&mut connection).await;
    if probe.is_err() {
        return Ok(false);
    }
    connection.close().await?;
    Ok(true)
}

/// Fails if the PostgreSQL store has a running instance or any data.
async fn ensure_unused(target: &mut StoreConnection) -> anyhow::Result<()> {
    for table in ["live_instances"].iter().chain(&TABLES) {
        let sql = format!("SELECT 1 FROM {table} LIMIT 1");
        let any_row = sqlx::query(AssertSqlSafe(sql)).fetch_optional(&mut *target).await?;
        ensure!(any_row.is_none(), "the PostgreSQL store is already in use (it has {table}); copy into a new database");
    }
    Ok(())
}

#[derive(sqlx::FromRow)]
struct Column {
    name: String,
    #[sqlx(rename = "type")]
    sql_type: String,
}

/// Copies a table's rows, and returns their number.
async fn copy_table(table: &str, source: &mut StoreConnection, target: &mut StoreConnection) -> Result<u64> {
    let columns: Vec<Column> =
        sqlx::query_as("SELECT name, type FROM pragma_table_info($1)").bind(table).fetch_all(&mut *source).await?;
    let quoted_names: Vec<String> = columns.iter().map(|column| format!("\"{}\"", column.name)).collect();
    let names = quoted_names.join(", ");
    let insert_sql = |rows| {
        let values = placeholders(rows, columns.len(), Dialect::Postgres);
        format!("INSERT INTO {table} ({names}) VALUES {values}")
    };

    let mut rows = sqlx::query(AssertSqlSafe(format!("SELECT {names} FROM {table}"))).fetch(source);
    let mut batch = Vec::new();
    let mut batch_bytes = 0;
    let mut count = 0;
    while let Some(row) = rows.try_next().await? {
        let cells = read_cells(&row, &columns)?;
        batch_bytes += cells.iter().map(size_in_bytes).sum::<usize>();
        batch.push(cells);
        count += 1;

        if batch_bytes >= BATCH_BYTES {
            insert_batch(target, &batch, insert_sql).await?;
            batch.clear();
            batch_bytes = 0;
        }
    }
    insert_batch(target, &batch, insert_sql).await?;
    Ok(count)
}

fn read_cells(row: &AnyRow, columns: &[Column]) -> Result<Vec<Arg>> {
    let read_cell = |(index, column): (usize, &Column)| match column.sql_type.as_str() {
        "TEXT" => row.try_get(index).map(Arg::Text),
        _ => row.try_get(index).map(Arg::Number),
    };
    columns.iter().enumerate().map(read_cell).collect()
}

fn size_in_bytes(cell: &Arg) -> usize {
    match cell {
        Arg::Text(Some(text)) => text.len(),
        Arg::Text(None) | Arg::Number(_) => size_of::<i64>(),
    }
}

async fn insert_batch(
    target: &mut StoreConnection,
    batch: &[Vec<Arg>],
    sql_for: impl Fn(usize) -> String,
) -> Result<()> {
    let rows: Vec<&[Arg]> = batch.iter().map(Vec::as_slice).collect();
    commit::insert(target, &rows, sql_for).await
}
