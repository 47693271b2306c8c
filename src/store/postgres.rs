//! Connects to a PostgreSQL store, and classifies its errors.

use std::time::Duration;

use sqlx::{
    AnyExecutor, ConnectOptions, Connection, Executor, PgConnection, Row,
    migrate::MigrateError,
    postgres::{PgConnectOptions, PgPoolOptions},
};

use super::{
    connection::StoreConnection,
    error::Result,
    pool::{Connections, Pool, with_timeout},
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
pub type Options = PgConnectOptions;

pub fn options(url: &Secret) -> Result<Options> {
    // The parser's own error may quote the URL, and with it the password.
    let invalid_url =
        |_| sqlx::Error::Configuration("not a valid URL; percent-encode special characters in its password".into());
    let options: Options = url.expose().trim().parse().map_err(invalid_url)?;
    // PgBouncer refuses this start-up parameter, and the store has no floating-point column.
    Ok(options.extra_float_digits(None).disable_statement_logging())
}

async fn connect_for_writing(options: &Options) -> Result<PgConnection> {
    let mut connection = with_timeout(CONNECT_TIMEOUT, options.connect()).await?;
    with_timeout(CONNECT_TIMEOUT, connection.execute(WRITER_SETTINGS)).await?;
    Ok(connection)
}

/// Opens a connection for writing.
pub async fn connect(options: &Options) -> Result<StoreConnection> {
    Ok(StoreConnection::Postgres(Box::new(connect_for_writing(options).await?)))
}

/// Connects for writing and runs the migrations.
pub async fn prepare(options: &Options) -> std::result::Result<StoreConnection, MigrateError> {
    require_own_sessions(options).await?;
    let mut connection = connect_for_writing(options).await?;
    sqlx::migrate!("migrations/postgres").run(&mut connection).await?;
    Ok(StoreConnection::Postgres(Box::new(connection)))
}

/// Fails if a pooler passes server sessions from one connection to another. Our settings and prepared statements
/// would then go missing, and would reach the pooler's other clients.
pub async fn require_own_sessions(options: &Options) -> Result<()> {
    let sessions_are_shared = async {
        let mut first = options.connect().await?;
        let mut second = options.connect().await?;
        let of_first = session_id(&mut first).await?;
        let of_second = session_id(&mut second).await?;
        let is_shared = of_first == of_second || of_first != session_id(&mut first).await?;
        first.close().await?;
        second.close().await?;
        Ok(is_shared)
    };
    if with_timeout(CONNECT_TIMEOUT, sessions_are_shared).await? {
        let why = "its connections share server sessions, as under PgBouncer's transaction pooling; \
                   set `pool_mode = session` for this database, or connect to PostgreSQL directly";
        return Err(sqlx::Error::InvalidArgument(why.into()));
    }
    Ok(())
}

async fn session_id(connection: &mut PgConnection) -> Result<i32> {
    connection.fetch_one("SELECT pg_backend_pid()").await?.try_get(0)
}

/// Tells one store from another at the same address. A replica has the identity of its primary, and a database
/// that was made anew or restored from a dump has another.
#[derive(Debug, Clone, PartialEq)]
pub struct Identity(String);

pub async fn identity(store: impl AnyExecutor<'_>) -> Result<Identity> {
    let sql = "SELECT concat_ws('/', oid, 'counters'::regclass::oid, \
               (SELECT extract(epoch FROM min(installed_on)) FROM _sqlx_migrations)) \
               FROM pg_database WHERE datname = current_database()";
    sqlx::query_scalar(sql).fetch_one(store).await.map(Identity)
}

/// Returns a pool of up to `size` connections, whose queries fail after `timeout`.
pub fn pool(options: Options, size: u32, timeout: Duration) -> Pool {
    let pool = PgPoolOptions::new()
        .max_connections(size)
        .acquire_timeout(CONNECT_TIMEOUT)
        .idle_timeout(Duration::from_secs(60))
        .test_before_acquire(false)
        .before_acquire(|connection, usage| Box::pin(is_usable(connection, usage.idle_for)))
        .after_connect(|connection, _| Box::pin(async { connection.execute(POOL_SETTINGS).await.map(drop) }))
        .connect_lazy_with(options);
    Pool::new(Connections::Postgres { pool, timeout })
}

async fn is_usable(connection: &mut PgConnection, idle_for: Duration) -> Result<bool> {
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
