//! Connects to a PostgreSQL store, and classifies its errors.

use std::time::Duration;

use sqlx::{
    AnyConnection, ConnectOptions, Connection, Executor,
    any::{AnyConnectOptions, AnyPoolOptions},
    migrate::MigrateError,
    postgres::PgConnectOptions,
};

use super::{
    error::Result,
    pool::{Pool, with_timeout},
};
use crate::model::setting::Secret;

/// This is just over the `statement_timeout` in `POOL_SETTINGS`, so that the server's own error comes first.
pub const READ_TIMEOUT: Duration = Duration::from_secs(22);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const PING_TIMEOUT: Duration = Duration::from_secs(2);
/// A connection that was used more recently than this has just shown that it works, and is not pinged.
const PING_AFTER_IDLE: Duration = Duration::from_millis(200);

/// The timeout keeps an instance that is paused inside a transaction from blocking the others with its locks.
const WRITER_SETTINGS: &str = "SET idle_in_transaction_session_timeout = '5s'; SET client_min_messages = error";
/// What the pool writes (leases and job locks) need not survive a crash of the server: a commit that relies on
/// such a row checks it, and makes it durable too. The timeout ends a wait for a lock.
const POOL_SETTINGS: &str = "SET synchronous_commit = off; SET statement_timeout = '20s'";

/// The SQLSTATE classes for a cardinality violation, bad data, a broken constraint and an exceeded limit.
const PERMANENT_ERROR_CLASSES: [&str; 4] = ["21", "22", "23", "54"];

/// Says how to connect to the store.
pub type Options = AnyConnectOptions;

pub fn options(url: &Secret) -> Result<Options> {
    sqlx::any::install_default_drivers();

    // The parser's own error may quote the URL, and with it the password.
    let invalid_url =
        |_| sqlx::Error::Configuration("not a valid URL; percent-encode special characters in its password".into());
    let url = url.expose().trim();
    url.parse::<PgConnectOptions>().map_err(invalid_url)?;
    let options = url.parse::<AnyConnectOptions>().map_err(invalid_url)?;
    Ok(options.disable_statement_logging())
}

/// Opens a connection for writing.
pub async fn connect(options: &AnyConnectOptions) -> Result<AnyConnection> {
    let mut connection = with_timeout(CONNECT_TIMEOUT, options.connect()).await?;
    with_timeout(CONNECT_TIMEOUT, sqlx::raw_sql(WRITER_SETTINGS).execute(&mut connection)).await?;
    Ok(connection)
}

/// Connects for writing and runs the migrations.
pub async fn prepare(options: &AnyConnectOptions) -> std::result::Result<AnyConnection, MigrateError> {
    let mut connection = connect(options).await?;
    sqlx::migrate!("migrations/postgres").run(&mut connection).await?;
    Ok(connection)
}

/// Returns a pool of up to `size` connections, whose queries fail after `timeout`.
pub fn pool(options: AnyConnectOptions, size: u32, timeout: Duration) -> Pool {
    let connections = AnyPoolOptions::new()
        .max_connections(size)
        .acquire_timeout(CONNECT_TIMEOUT)
        .idle_timeout(Duration::from_secs(60))
        .test_before_acquire(false)
        .before_acquire(|connection, usage| Box::pin(is_usable(connection, usage.idle_for)))
        .after_connect(|connection, _| Box::pin(async { connection.execute(POOL_SETTINGS).await.map(drop) }))
        .connect_lazy_with(options);
    Pool { connections, timeout: Some(timeout) }
}

async fn is_usable(connection: &mut AnyConnection, idle_for: Duration) -> Result<bool> {
    if idle_for < PING_AFTER_IDLE {
        return Ok(true);
    }
    Ok(with_timeout(PING_TIMEOUT, connection.ping()).await.is_ok())
}

/// Tells whether the write itself is at fault, so that waiting cannot cure the error.
pub fn is_permanent(error: &sqlx::Error) -> bool {
    let Some(code) = error.as_database_error().and_then(|error| error.code()) else { return false };
    PERMANENT_ERROR_CLASSES.iter().any(|class| code.starts_with(class))
}
