//! Copies whole stores: a backup of a live SQLite store, and its move into PostgreSQL.

use std::{fs::File, io, path::Path, time::SystemTime};

use anyhow::{Context, ensure};
use futures_util::TryStreamExt;
use sqlx::{AnyConnection, AssertSqlSafe, ConnectOptions, Connection, Row, any::AnyRow};
use tempfile::NamedTempFile;

use super::{
    commit,
    dialect::Dialect,
    error::{Result, cannot_open},
    postgres,
    sqlite::{self, OpenMode},
    state_dir,
    write::{Arg, placeholders},
};
use crate::model::setting::Secret;

const TABLES: [&str; 14] = [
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
];
/// A batch of rows is inserted once it has this many bytes. A single evidence file may have more.
const BATCH_BYTES: usize = 1 << 20;

/// Copies a SQLite store as it is at one moment. The copy appears whole or not at all.
pub async fn back_up(store: &Path, to: &Path) -> anyhow::Result<()> {
    ensure!(store.is_file(), "there is no store at {}", store.display());
    ensure!(!to.exists(), "{} is already there, and is not overwritten", to.display());
    let folder = std::path::absolute(to)?.with_file_name("");
    ensure!(folder.is_dir(), "there is no folder {}", folder.display());

    let cannot_write = || format!("cannot write {}", to.display());
    loop {
        let draft = tempfile::Builder::new().prefix(".roundsman-").tempfile_in(&folder).with_context(cannot_write)?;
        let before = Activity::of(store);
        let copied = vacuum_into(store, draft.path()).await;

        // An idle store is read without locks, so a daemon that started meanwhile has spoiled the copy.
        let is_spoiled = before != Activity::InUse && before != Activity::of(store);
        if is_spoiled {
            continue;
        }

        copied.with_context(|| format!("cannot copy {}", store.display()))?;
        return persist(draft, to, &folder).with_context(cannot_write);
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

async fn vacuum_into(store: &Path, to: &Path) -> Result<()> {
    let mut connection = sqlite::inspection_options(store)?.connect().await?;
    sqlx::query("VACUUM INTO $1").bind(to.display().to_string()).execute(&mut connection).await?;
    connection.close().await
}

/// Gives a draft its final name in `folder`, so that both its content and its name survive a power cut.
fn persist(draft: NamedTempFile, to: &Path, folder: &Path) -> io::Result<()> {
    draft.as_file().sync_all()?;
    draft.persist_noclobber(to)?;
    File::open(folder)?.sync_all()
}

/// Copies all of a SQLite store, or nothing, into an empty PostgreSQL one. Returns each table's number of rows.
pub async fn copy(from: &Path, to: &Secret) -> anyhow::Result<Vec<(&'static str, u64)>> {
    ensure!(from.is_file(), "there is no store at {}", from.display());
    let _lock =
        state_dir::lock(from).context("stop the daemon first, or what it records meanwhile would be left behind")?;

    // Migrations run on a backup, so that the original stays as it is, even if its format is an older one.
    let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
    let backup = scratch.path().join("store.db");
    back_up(from, &backup).await?;
    ensure!(is_our_store(&backup).await?, "{} is not a roundsman store", from.display());

    let mut source = sqlite::prepare(&backup).await.map_err(|error| cannot_open(error, from.display()))?;
    let options = postgres::options(to)?;
    let mut target = postgres::prepare(&options).await.map_err(|error| cannot_open(error, "in PostgreSQL"))?;

    let mut transaction = target.begin().await?;
    // The table lock keeps a daemon from joining a store that is half copied.
    let lock = "SET LOCAL idle_in_transaction_session_timeout = 0; LOCK TABLE instances";
    sqlx::raw_sql(lock).execute(&mut *transaction).await?;
    ensure_unused(&mut transaction).await?;

    let mut counts = Vec::new();
    for table in TABLES {
        let copied = copy_table(table, &mut source, &mut transaction).await;
        let count = copied.with_context(|| format!("cannot copy {table}"))?;
        counts.push((table, count));
    }

    // Each job starts at version 1, because a job at version 0 would be taken for one that has no state.
    let set_versions = "DELETE FROM claims; INSERT INTO claims SELECT name, '', 0, 1 FROM jobs";
    sqlx::raw_sql(set_versions).execute(&mut *transaction).await?;
    transaction.commit().await?;
    Ok(counts)
}

/// Tells whether a SQLite file has our tables. Migrations would otherwise create them in any database.
async fn is_our_store(path: &Path) -> Result<bool> {
    let mut connection = sqlite::options(path, OpenMode::ReadOnly)?.connect().await?;
    let probe = sqlx::query("SELECT 1 FROM counters, subjects LIMIT 1").fetch_optional(&mut connection).await;
    if probe.is_err() {
        return Ok(false);
    }
    connection.close().await?;
    Ok(true)
}

/// Fails if the PostgreSQL store has a running instance or any data.
async fn ensure_unused(target: &mut AnyConnection) -> anyhow::Result<()> {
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
async fn copy_table(table: &str, source: &mut AnyConnection, target: &mut AnyConnection) -> Result<u64> {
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

async fn insert_batch(target: &mut AnyConnection, batch: &[Vec<Arg>], sql_for: impl Fn(usize) -> String) -> Result<()> {
    let rows: Vec<&[Arg]> = batch.iter().map(Vec::as_slice).collect();
    commit::insert(target, &rows, sql_for).await
}
