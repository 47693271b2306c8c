//! Opens another program's SQLite database so that it can only be read.

use std::{
    ffi::{CStr, c_char, c_int, c_void},
    path::{Path, PathBuf},
    ptr,
};

use libsqlite3_sys as ffi;
use sqlx::{
    AssertSqlSafe, Column, ConnectOptions, Connection, Executor, SqlSafeStr, SqliteConnection, Statement,
    sqlite::SqliteConnectOptions,
};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::wal::{Registration, RestingState, resting_state};
use crate::{
    sources::{
        error::{ReadError, SqlError},
        limits::Limits,
        sql::server::database_time_limit,
    },
    transport::isolation::abandonment,
};

/// A running query checks for cancellation after this many of SQLite's instructions.
const INSTRUCTIONS_BETWEEN_CHECKS: i32 = 1000;

/// Another program's database, open for reading only.
///
/// Opening a resting WAL database, even read-only, creates `-wal` and `-shm` files. If roundsman owned those,
/// they could lock out the database's owner, and under systemd it may not create them at all. So a resting
/// database is opened as immutable, and must be read again if it changed meanwhile.
///
/// Opening and closing block, and a file that hangs keeps the driver's thread. So the daemon uses a database only
/// inside `Permit::run`, which does not give the read's seat back before the driver has answered.
pub struct ReadOnlyDatabase {
    pub connection: SqliteConnection,
    path: PathBuf,
    /// The state in which the database was opened, if it was opened as immutable.
    resting_state: Option<RestingState>,
    /// Dropping a query's future does not stop the query, but dropping this guard does.
    cancel_on_drop: DropGuard,
    _registration: Registration,
}

/// Whether what was read from a database can be trusted.
#[derive(PartialEq, Eq)]
pub enum Snapshot {
    Consistent,
    /// The database was opened as immutable, but was written to meanwhile.
    Changed,
}

impl ReadOnlyDatabase {
    /// Opens a database. A query on it reads up to `rows_ahead` rows before they are asked for.
    pub async fn open(path: &Path, rows_ahead: usize, limits: Limits) -> Result<ReadOnlyDatabase, ReadError> {
        let resting_state = resting_state(path)?;
        let is_immutable = resting_state.is_some();
        let registration = Registration::new(path, is_immutable);

        let options = SqliteConnectOptions::new()
            .filename(path)
            .read_only(true)
            .immutable(is_immutable)
            .busy_timeout(database_time_limit(limits))
            .pragma("query_only", "ON")
            .row_buffer_size(rows_ahead)
            .disable_statement_logging();
        let mut connection =
            options.connect().await.map_err(|cause| SqlError::CannotOpen { path: path.to_owned(), cause })?;

        let cancellation = abandonment();
        restrict(&mut connection, cancellation.clone(), limits).await?;
        Ok(ReadOnlyDatabase {
            connection,
            path: path.to_owned(),
            resting_state,
            cancel_on_drop: cancellation.drop_guard(),
            _registration: registration,
        })
    }

    /// Returns a table's column names, or `None` if there is no such table. The name is put into SQL, so it
    /// must be a literal.
    pub async fn columns(&mut self, table: &'static str) -> Result<Option<Vec<String>>, ReadError> {
        let lookup = sqlx::query("SELECT 1 FROM sqlite_master WHERE name = ?").bind(table);
        if lookup.fetch_optional(&mut self.connection).await?.is_none() {
            return Ok(None);
        }

        let select_all = AssertSqlSafe(format!("SELECT * FROM {table}")).into_sql_str();
        let statement = self.connection.prepare(select_all).await?;
        Ok(Some(statement.columns().iter().map(|column| column.name().to_owned()).collect()))
    }

    /// Whether any table's name contains one of `words`.
    pub async fn has_table_like(&mut self, words: &[&str]) -> Result<bool, ReadError> {
        let query = sqlx::query_scalar("SELECT name FROM sqlite_master WHERE type = 'table'");
        let tables: Vec<String> = query.fetch_all(&mut self.connection).await?;
        Ok(tables.iter().any(|table| words.iter().any(|word| table.contains(word))))
    }

    pub async fn close(self) -> Result<Snapshot, ReadError> {
        drop(self.cancel_on_drop);
        self.connection.close().await?;

        // A read that has been given up must not be made again.
        let is_wanted = !abandonment().is_cancelled();
        if is_wanted && self.resting_state.is_some() && resting_state(&self.path)? != self.resting_state {
            return Ok(Snapshot::Changed);
        }
        Ok(Snapshot::Consistent)
    }
}

/// Makes a connection's queries cancellable, unable to do anything but read, and limited in the size of a value.
async fn restrict(
    connection: &mut SqliteConnection,
    cancellation: CancellationToken,
    limits: Limits,
) -> sqlx::Result<()> {
    let mut handle = connection.lock_handle().await?;
    handle.set_progress_handler(INSTRUCTIONS_BETWEEN_CHECKS, move || !cancellation.is_cancelled());

    let database = handle.as_raw_handle().as_ptr();
    let max_value_size = limits.max_size.0.clamp(1 << 20, 1 << 30) as c_int;
    // SAFETY: the lock keeps sqlx's worker off the handle, and the callback keeps no state.
    unsafe {
        // Read-only mode alone still lets VACUUM INTO create a file, and ATTACH read another.
        ffi::sqlite3_set_authorizer(database, Some(authorize_only_reads), ptr::null_mut());
        // By default a misspelt "column" is read as text, and so matches no row.
        ffi::sqlite3_db_config(database, ffi::SQLITE_DBCONFIG_DQS_DML, 0 as c_int, ptr::null_mut::<c_int>());
        ffi::sqlite3_limit(database, ffi::SQLITE_LIMIT_LENGTH, max_value_size);
    }
    Ok(())
}

/// SQLite calls this for each action of a statement that it prepares.
unsafe extern "C" fn authorize_only_reads(
    _: *mut c_void,
    action: c_int,
    name: *const c_char,
    _: *const c_char,
    _: *const c_char,
    _: *const c_char,
) -> c_int {
    // SAFETY: for a pragma, SQLite passes its name as a C string.
    let is_data_version = || !name.is_null() && unsafe { CStr::from_ptr(name) } == c"data_version";
    match action {
        ffi::SQLITE_SELECT | ffi::SQLITE_READ | ffi::SQLITE_FUNCTION | ffi::SQLITE_RECURSIVE => ffi::SQLITE_OK,
        // Full-text tables need this pragma, which only reads.
        ffi::SQLITE_PRAGMA if is_data_version() => ffi::SQLITE_OK,
        _ => ffi::SQLITE_DENY,
    }
}
