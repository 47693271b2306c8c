//! Opening a SQLite store, and reading its errors.

use std::{path::Path, time::Duration};

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use sqlx::{AnyConnection, ConnectOptions, any::AnyConnectOptions, migrate::MigrateError};

use super::{Result, state_dir::beside};

pub fn options(path: &Path, mode: &str) -> Result<AnyConnectOptions> {
    sqlx::any::install_default_drivers();
    let path = percent_encode(path.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC).to_string().replace("%2F", "/");
    Ok(format!("sqlite://{path}?mode={mode}").parse::<AnyConnectOptions>()?.disable_statement_logging())
}

/// While no daemon has it open, even a reader would create files beside it.
pub fn options_to_look(path: &Path) -> Result<AnyConnectOptions> {
    options(path, if beside(path, "-wal").exists() { "ro" } else { "ro&immutable=true" })
}

/// Waits while another program has it locked.
pub async fn prepare(path: &Path) -> std::result::Result<AnyConnection, MigrateError> {
    loop {
        match try_to_prepare(path).await {
            Err(MigrateError::Execute(error) | MigrateError::ExecuteMigration(error, _)) if is_busy(&error) => {
                tracing::warn!("the store {} is locked by another program; waiting", path.display());
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
            prepared => return prepared,
        }
    }
}

async fn try_to_prepare(path: &Path) -> std::result::Result<AnyConnection, MigrateError> {
    let mut connection = options(path, "rw")?.connect().await?;
    // FULL: a delivery that is recorded, and an alert that is queued, must survive a power cut.
    // At the default of 1,000 pages, a burst of pings would checkpoint at every other commit.
    let pragmas = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA wal_autocheckpoint = 8000; \
                   PRAGMA journal_size_limit = 41943040; PRAGMA temp_store = MEMORY";
    sqlx::raw_sql(pragmas).execute(&mut connection).await?;
    sqlx::migrate!("migrations/sqlite").run(&mut connection).await?;
    Ok(connection)
}

fn code(error: &sqlx::Error) -> Option<i32> {
    Some(error.as_database_error()?.code()?.parse::<i32>().ok()? & 0xff)
}

fn is_busy(error: &sqlx::Error) -> bool {
    matches!(code(error), Some(libsqlite3_sys::SQLITE_BUSY | libsqlite3_sys::SQLITE_LOCKED))
}

/// A fault of the write itself, which waiting cannot cure.
pub fn is_refusal(error: &sqlx::Error) -> bool {
    use libsqlite3_sys::{SQLITE_CONSTRAINT, SQLITE_ERROR, SQLITE_MISMATCH, SQLITE_RANGE, SQLITE_TOOBIG};
    matches!(code(error), Some(SQLITE_ERROR | SQLITE_CONSTRAINT | SQLITE_MISMATCH | SQLITE_RANGE | SQLITE_TOOBIG))
}
