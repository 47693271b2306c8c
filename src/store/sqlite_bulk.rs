//! Writes many rows into SQLite through its own interface.
//!
//! sqlx copies each text twice on its way to the connection's thread, and wakes that thread for every statement. For the
//! rows of a large run, that costs more than SQLite's own work.

use std::{
    ffi::{CString, c_int},
    ptr::{self, NonNull},
};

use libsqlite3_sys::{
    SQLITE_DONE, SQLITE_OK, SQLITE_STATIC, SQLITE_TRANSIENT, SQLITE_UTF8, sqlite3, sqlite3_bind_int64,
    sqlite3_bind_null, sqlite3_bind_text64, sqlite3_finalize, sqlite3_prepare_v2, sqlite3_reset, sqlite3_step,
    sqlite3_stmt,
};
use sqlx::SqliteConnection;

use super::{error::Result, write::Arg};

/// Runs a statement once for each row, in the connection's open transaction. It blocks the calling thread, whose other
/// tasks are handed to another thread.
pub(super) async fn execute_each(connection: &mut SqliteConnection, sql: String, rows: &[&[Arg]]) -> Result<()> {
    let sql = CString::new(sql).map_err(|error| sqlx::Error::Encode(error.into()))?;
    let mut handle = connection.lock_handle().await?;

    let database = handle.as_raw_handle();
    // SAFETY: `handle` keeps the connection open, and keeps sqlx's thread away from it, until this function returns.
    let Some(statement) = (unsafe { Statement::prepare(database, &sql) }) else { return Err(last_error(&mut handle)) };
    let is_done = tokio::task::block_in_place(|| rows.iter().all(|row| statement.execute(row)));
    if is_done { Ok(()) } else { Err(last_error(&mut handle)) }
}

fn last_error(handle: &mut sqlx::sqlite::LockedSqliteHandle<'_>) -> sqlx::Error {
    handle.last_error().map_or(sqlx::Error::WorkerCrashed, sqlx::Error::from)
}

/// A prepared statement. After a call on it fails, its connection has the error.
struct Statement(NonNull<sqlite3_stmt>);

impl Statement {
    /// # Safety
    ///
    /// The connection must stay open, and must not be used by another thread, for as long as the statement lives.
    unsafe fn prepare(database: NonNull<sqlite3>, sql: &CString) -> Option<Statement> {
        let mut statement = ptr::null_mut();
        // SAFETY: the caller vouches for the connection, and the text ends with a NUL. After an error, `statement` is null.
        unsafe { sqlite3_prepare_v2(database.as_ptr(), sql.as_ptr(), -1, &mut statement, ptr::null_mut()) };
        NonNull::new(statement).map(Statement)
    }

    /// Binds a value to every placeholder, and runs the statement. Returns false if that fails.
    fn execute(&self, row: &[Arg]) -> bool {
        let statement = self.0.as_ptr();
        let is_bound = row.iter().zip(1..).all(|(arg, index)| self.bind(index, arg) == SQLITE_OK);
        // SAFETY: the statement is live, and the texts that it points to are those of `row`, which outlives this call.
        is_bound && unsafe { sqlite3_step(statement) == SQLITE_DONE && sqlite3_reset(statement) == SQLITE_OK }
    }

    fn bind(&self, index: c_int, arg: &Arg) -> c_int {
        let statement = self.0.as_ptr();
        // SAFETY: the statement is live. SQLite reads a text that it has not copied only while `execute` runs.
        let bind_text = |text: &str, ownership| unsafe {
            sqlite3_bind_text64(statement, index, text.as_ptr().cast(), text.len() as u64, ownership, SQLITE_UTF8 as u8)
        };
        match arg {
            // The other way of writing does the same, so that a store can be copied to PostgreSQL.
            Arg::Text(Some(text)) if text.contains('\0') => bind_text(&text.replace('\0', " "), SQLITE_TRANSIENT()),
            Arg::Text(Some(text)) => bind_text(text, SQLITE_STATIC()),
            // SAFETY: the statement is live.
            Arg::Number(Some(number)) => unsafe { sqlite3_bind_int64(statement, index, *number) },
            // SAFETY: the statement is live.
            Arg::Number(None) | Arg::Text(None) => unsafe { sqlite3_bind_null(statement, index) },
        }
    }
}

impl Drop for Statement {
    fn drop(&mut self) {
        // SAFETY: the statement is live, and is not used again.
        unsafe { sqlite3_finalize(self.0.as_ptr()) };
    }
}
