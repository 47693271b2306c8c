//! Opens a SQLite store, and classifies its errors.

use std::{path::Path, time::Duration};

use libsqlite3_sys::{
    SQLITE_BUSY, SQLITE_CONSTRAINT, SQLITE_ERROR, SQLITE_LOCKED, SQLITE_MISMATCH, SQLITE_RANGE, SQLITE_TOOBIG,
};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use sqlx::{
    ConnectOptions, SqliteConnection,
    any::{AnyConnectOptions, AnyPoolOptions},
    migrate::MigrateError,
    sqlite::SqliteConnectOptions,
};

use super::{
    connection::StoreConnection,
    error::Result,
    pool::{Connections, Pool},
    sqlite_files::Place,
    state_dir::beside,
};

const READERS: u32 = 4;
const RETRY_WHILE_LOCKED: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
pub enum OpenMode {
    ReadWrite,
    ReadOnly,
    /// Reads without taking locks or creating files, which is safe only while nothing writes.
    Immutable,
}

pub fn options(path: &Path, mode: OpenMode) -> Result<AnyConnectOptions> {
    sqlx::any::install_default_drivers();

    let path = percent_encode(path.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC).to_string().replace("%2F", "/");
    let mode = match mode {
        OpenMode::ReadWrite => "rw",
        OpenMode::ReadOnly => "ro",
        OpenMode::Immutable => "ro&immutable=true",
    };
    let options: AnyConnectOptions = format!("sqlite://{path}?mode={mode}").parse()?;
    Ok(options.disable_statement_logging())
}

/// Tells whether the store has a write-ahead log, as it does while a daemon has it open.
pub fn has_write_ahead_log(path: &Path) -> bool {
    beside(path, "-wal").exists()
}

/// Returns options for reading a store without leaving a trace. While no daemon has the store open, even a
/// read-only connection would create files beside it.
pub fn inspection_options(path: &Path) -> Result<AnyConnectOptions> {
    let mode = if has_write_ahead_log(path) { OpenMode::ReadOnly } else { OpenMode::Immutable };
    options(path, mode)
}

/// Returns a pool of one connection with `inspection_options`.
pub fn inspection_pool(path: &Path) -> Result<Pool> {
    let connections = AnyPoolOptions::new().max_connections(1).connect_lazy_with(inspection_options(path)?);
    Ok(Pool::new(Connections::Sqlite(connections)))
}

/// Returns the daemon's pool of readers.
pub fn pool(path: &Path) -> Result<Pool> {
    let place = Place::of(path.to_owned())?;
    let connections = AnyPoolOptions::new()
        .max_connections(READERS)
        .after_connect(move |_, _| Box::pin(require_unchanged(place.clone())))
        .test_before_acquire(false)
        .idle_timeout(Duration::from_secs(60))
        .connect_lazy_with(options(path, OpenMode::ReadOnly)?);
    Ok(Pool::new(Connections::Sqlite(connections)))
}

/// Refuses a new connection to a file that has replaced the store. It would read that file through our log.
async fn require_unchanged(place: Place) -> Result<()> {
    let is_unchanged = tokio::task::spawn_blocking(move || place.is_unchanged()).await.unwrap_or(false);
    if is_unchanged { Ok(()) } else { Err(sqlx::Error::InvalidArgument("the store's file was replaced".into())) }
}

pub async fn connect(options: &AnyConnectOptions) -> Result<StoreConnection> {
    connect_natively(options).await.map(StoreConnection::Sqlite)
}

async fn connect_natively(options: &AnyConnectOptions) -> Result<SqliteConnection> {
    SqliteConnectOptions::try_from(options)?.connect().await
}

/// Writes all that a connection sees, as it is at one moment, into an empty file.
pub async fn vacuum_into(connection: &mut StoreConnection, to: &Path) -> Result<()> {
    sqlx::query("VACUUM INTO $1").bind(to.display().to_string()).execute(connection).await?;
    Ok(())
}

/// Connects for writing and runs the migrations. It waits while another program has the store locked.
pub async fn prepare(path: &Path) -> std::result::Result<StoreConnection, MigrateError> {
    loop {
        match try_to_prepare(path).await {
            Err(MigrateError::Execute(error) | MigrateError::ExecuteMigration(error, _)) if is_busy(&error) => {
                tracing::warn!("the store {} is locked by another program; waiting", path.display());
                tokio::time::sleep(RETRY_WHILE_LOCKED).await;
            }
            prepared => return prepared,
        }
    }
}

async fn try_to_prepare(path: &Path) -> std::result::Result<StoreConnection, MigrateError> {
    let mut connection = connect_natively(&options(path, OpenMode::ReadWrite)?).await?;

    // `synchronous = FULL`: a delivery that is recorded, and an alert that is queued, must survive a power cut.
    // `wal_autocheckpoint`: at the default of 1,000 pages, a burst of pings would checkpoint at every other commit.
    let pragmas = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA wal_autocheckpoint = 8000; \
                   PRAGMA journal_size_limit = 41943040; PRAGMA temp_store = MEMORY";
    sqlx::raw_sql(pragmas).execute(&mut connection).await?;

    sqlx::migrate!("migrations/sqlite").run(&mut connection).await?;
    Ok(StoreConnection::Sqlite(connection))
}

/// Returns SQLite's primary result code, which is the low byte of the extended one.
fn primary_code(error: &sqlx::Error) -> Option<i32> {
    let extended_code: i32 = error.as_database_error()?.code()?.parse().ok()?;
    Some(extended_code & 0xff)
}

fn is_busy(error: &sqlx::Error) -> bool {
    matches!(primary_code(error), Some(SQLITE_BUSY | SQLITE_LOCKED))
}

/// Tells whether the write itself is at fault, so that waiting cannot cure the error.
pub fn is_permanent(error: &sqlx::Error) -> bool {
    matches!(
        primary_code(error),
        Some(SQLITE_ERROR | SQLITE_CONSTRAINT | SQLITE_MISMATCH | SQLITE_RANGE | SQLITE_TOOBIG)
    )
}
