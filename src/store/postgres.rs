//! Connecting to a PostgreSQL store, and reading its errors.

use std::{io, time::Duration};

use sqlx::{
    AnyConnection, ConnectOptions,
    any::{AnyConnectOptions, AnyPoolOptions},
    migrate::MigrateError,
};

use super::{Result, pool::Pool};
use crate::model::setting::Secret;

/// Just over the server's own limit.
pub const READ_WITHIN: Duration = Duration::from_secs(22);
const CONNECT_WITHIN: Duration = Duration::from_secs(10);
/// An instance that is paused inside a transaction must not keep its locks.
const FOR_WRITING: &str = "SET idle_in_transaction_session_timeout = '5s'; SET client_min_messages = error";
/// Nothing here needs to survive a crash of the server: a commit that relies on it checks it, and
/// makes it durable too. The time limit ends a wait for a lock.
const FOR_THE_POOL: &str = "SET synchronous_commit = off; SET statement_timeout = '20s'";

pub fn options(url: &Secret) -> Result<AnyConnectOptions> {
    sqlx::any::install_default_drivers();
    // Its own error may quote the URL.
    let wrong =
        |_| sqlx::Error::Configuration("not a valid URL; percent-encode special characters in its password".into());
    url.expose().trim().parse::<sqlx::postgres::PgConnectOptions>().map_err(wrong)?;
    Ok(url.expose().trim().parse::<AnyConnectOptions>().map_err(wrong)?.disable_statement_logging())
}

pub async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let silent = |_| Err(io::Error::new(io::ErrorKind::TimedOut, "the database does not answer").into());
    tokio::time::timeout(limit, work).await.unwrap_or_else(silent)
}

pub async fn connect(options: &AnyConnectOptions) -> Result<AnyConnection> {
    let mut connection = within(CONNECT_WITHIN, options.connect()).await?;
    within(CONNECT_WITHIN, sqlx::raw_sql(FOR_WRITING).execute(&mut connection)).await?;
    Ok(connection)
}

pub async fn prepare(options: &AnyConnectOptions) -> std::result::Result<AnyConnection, MigrateError> {
    let mut connection = connect(options).await?;
    sqlx::migrate!("migrations/postgres").run(&mut connection).await?;
    Ok(connection)
}

pub fn pool(options: AnyConnectOptions, size: u32, patience: Duration) -> Pool {
    let pool = AnyPoolOptions::new()
        .max_connections(size)
        .acquire_timeout(CONNECT_WITHIN)
        .idle_timeout(Duration::from_secs(60));
    // A connection that is in steady use has just shown that it works.
    let pool = pool.test_before_acquire(false).before_acquire(|connection, used| {
        Box::pin(async move {
            let is_fresh = used.idle_for < Duration::from_millis(200);
            Ok(is_fresh || within(Duration::from_secs(2), sqlx::Connection::ping(connection)).await.is_ok())
        })
    });
    let pool = pool.after_connect(|connection, _| {
        Box::pin(async { sqlx::Executor::execute(connection, FOR_THE_POOL).await.map(drop) })
    });
    Pool { connections: pool.connect_lazy_with(options), patience: Some(patience) }
}

/// Without the line of the server's source code, which reads like one of the configuration.
pub fn describe(error: &sqlx::Error) -> String {
    error.as_database_error().map_or_else(|| error.to_string(), |error| error.message().to_owned())
}

/// A fault of the write itself, which waiting cannot cure: bad data, a constraint, or a limit.
pub fn is_refusal(error: &sqlx::Error) -> bool {
    let code = error.as_database_error().and_then(|error| error.code()).unwrap_or_default();
    ["21", "22", "23", "54"].iter().any(|class| code.starts_with(class))
}
