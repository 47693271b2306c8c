//! Whole stores: a backup of a live SQLite one, and its move into PostgreSQL.

use std::{fs::File, path::Path};

use anyhow::{Context, bail, ensure};
use futures_util::TryStreamExt;
use sqlx::{AnyConnection, AssertSqlSafe, ConnectOptions, Connection, Row, any::AnyRow};

use super::{
    Result, commit, explain, postgres, sqlite, state_dir,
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
/// Rows are sent on once they have this many bytes; an evidence file alone may have more.
const BATCH_BYTES: usize = 1 << 20;

/// The copy is of one moment, and appears whole or not at all.
pub async fn back_up(store: &Path, to: &Path) -> anyhow::Result<()> {
    ensure!(store.is_file(), "there is no store at {}", store.display());
    ensure!(!to.exists(), "{} is already there, and is not overwritten", to.display());
    let folder = std::path::absolute(to)?.with_file_name("");
    ensure!(folder.is_dir(), "there is no folder {}", folder.display());
    let cannot_write = || format!("cannot write {}", to.display());
    loop {
        let draft = tempfile::Builder::new().prefix(".roundsman-").tempfile_in(&folder).with_context(cannot_write)?;
        let at_rest = || {
            (!state_dir::beside(store, "-wal").exists()).then(|| store.metadata().and_then(|file| file.modified()).ok())
        };
        let (before, copying) = (at_rest(), async {
            let mut connection = sqlite::options_to_look(store)?.connect().await?;
            sqlx::query("VACUUM INTO $1").bind(draft.path().display().to_string()).execute(&mut connection).await?;
            connection.close().await
        });
        let copied = copying.await;
        // A store at rest is read without locks, so a daemon that started meanwhile spoils the copy.
        if before.is_none() || before == at_rest() {
            copied.with_context(|| format!("cannot copy {}", store.display()))?;
            draft.as_file().sync_all().and_then(|()| Ok(draft.persist_noclobber(to)?)).with_context(cannot_write)?;
            return File::open(&folder).and_then(|folder| folder.sync_all()).with_context(cannot_write);
        }
    }
}

/// Copies all of it or nothing, into a store that is still empty. Returns each table's number of rows.
pub async fn copy(from: &Path, to: &Secret) -> anyhow::Result<Vec<(&'static str, u64)>> {
    ensure!(from.is_file(), "there is no store at {}", from.display());
    let _lock =
        state_dir::lock(from).context("stop the daemon first, or what it records meanwhile would be left behind")?;
    // The original stays as it is, even if its format is an older one.
    let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
    let upgraded = scratch.path().join("store.db");
    back_up(from, &upgraded).await?;
    let mut plain = sqlite::options(&upgraded, "ro")?.connect().await?;
    if sqlx::query("SELECT 1 FROM counters, subjects LIMIT 1").fetch_optional(&mut plain).await.is_err() {
        bail!("{} is not a roundsman store", from.display());
    }
    plain.close().await?;
    let mut source = sqlite::prepare(&upgraded).await.map_err(|error| explain(error, &from.display()))?;
    let mut target =
        postgres::prepare(&postgres::options(to)?).await.map_err(|error| explain(error, &"in PostgreSQL"))?;

    let mut target = target.begin().await?;
    sqlx::raw_sql("SET LOCAL idle_in_transaction_session_timeout = 0; LOCK TABLE instances")
        .execute(&mut *target)
        .await?;
    for table in ["live_instances"].iter().chain(&TABLES) {
        let any_row =
            sqlx::query(AssertSqlSafe(format!("SELECT 1 FROM {table} LIMIT 1"))).fetch_optional(&mut *target).await?;
        ensure!(any_row.is_none(), "the PostgreSQL store is already in use (it has {table}); copy into a new database");
    }
    let mut counts = Vec::new();
    for table in TABLES {
        counts.push((
            table,
            copy_table(table, &mut source, &mut target).await.with_context(|| format!("cannot copy {table}"))?,
        ));
    }
    // A job at version 0 would be taken for one that has no state.
    let versions = "DELETE FROM claims; INSERT INTO claims SELECT name, '', 0, 1 FROM jobs";
    sqlx::raw_sql(versions).execute(&mut *target).await?;
    target.commit().await?;
    Ok(counts)
}

async fn copy_table(table: &str, source: &mut AnyConnection, target: &mut AnyConnection) -> Result<u64> {
    let described = sqlx::query_as("SELECT name, type FROM pragma_table_info($1)").bind(table);
    let columns: Vec<(String, String)> = described.fetch_all(&mut *source).await?;
    let names = columns.iter().map(|(name, _)| format!("\"{name}\"")).collect::<Vec<_>>().join(", ");
    let cell = |row: &AnyRow, place: usize| match columns[place].1.as_str() {
        "TEXT" => row.try_get(place).map(Arg::Text),
        _ => row.try_get(place).map(Arg::Number),
    };
    let sql = |rows| format!("INSERT INTO {table} ({names}) VALUES {}", placeholders(rows, columns.len(), true));
    let mut rows = sqlx::query(AssertSqlSafe(format!("SELECT {names} FROM {table}"))).fetch(source);
    let (mut batch, mut bytes, mut count) = (Vec::<Vec<Arg>>::new(), 0, 0);
    loop {
        let row = rows.try_next().await?;
        if let Some(row) = &row {
            let cells: Vec<Arg> = (0..columns.len()).map(|place| cell(row, place)).collect::<Result<_>>()?;
            bytes +=
                cells.iter().map(|cell| if let Arg::Text(Some(text)) = cell { text.len() } else { 8 }).sum::<usize>();
            batch.push(cells);
        }
        if row.is_none() || bytes >= BATCH_BYTES {
            commit::insert(target, &batch.iter().map(Vec::as_slice).collect::<Vec<_>>(), sql).await?;
            (count, bytes) = (count + std::mem::take(&mut batch).len() as u64, 0);
        }
        if row.is_none() {
            return Ok(count);
        }
    }
}
