//! What the database engines share: a server's address, its idle connections and its time limit.

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use futures_util::future::Either;
use parking_lot::Mutex;
use sqlx::{ConnectOptions, Connection, MySqlConnection, PgConnection};
use tokio::time::Instant;

use crate::{
    sources::limits::Limits,
    transport::{
        CaFile,
        isolation::{Permit, RunClock, on_reader_runtime},
    },
};

/// The database's own time limit ends this long after ours, so that a timeout is always reported in our words.
const TIME_LIMIT_MARGIN: Duration = Duration::from_millis(100);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

/// The idle connections of all runs, by their server's address. They hold no permit, so they stand on free seats, and
/// are closed when a read needs the seat.
static IDLE: LazyLock<Mutex<HashMap<Arc<str>, Vec<Idle>>>> = LazyLock::new(Mutex::default);

/// How to reach a PostgreSQL or MySQL server.
#[derive(Clone, Copy)]
pub(super) struct Server<'a> {
    pub url: &'a str,
    pub ca_file: Option<&'a CaFile>,
}

/// Returns the address by which a server's connections are counted, whatever the account and the database.
pub(super) fn address_of(host: &str, port: u16, socket: Option<&PathBuf>) -> Arc<str> {
    let host = match (socket, host.to_ascii_lowercase()) {
        (Some(socket), _) => socket.display().to_string(),
        (None, host) if matches!(host.as_str(), "127.0.0.1" | "::1" | "[::1]") => "localhost".to_owned(),
        (None, host) => host,
    };
    format!("{host}:{port}").into()
}

/// Connects on the readers' runtime, because the driver looks the server's name up on its runtime's blocking threads.
pub(super) async fn connect<O: ConnectOptions<Connection: Sized + 'static>>(options: O) -> sqlx::Result<O::Connection> {
    on_reader_runtime(async move { options.connect().await }).await
}

/// Returns how long the database itself should let a query run. One that outlived its job's run would keep a
/// connection that no longer counts.
pub(super) fn database_time_limit(limits: Limits) -> Duration {
    let left_of_read = limits.deadline.saturating_duration_since(Instant::now());
    let left_of_run = RunClock::current().map_or(Duration::MAX, |clock| clock.remaining());
    left_of_read.min(left_of_run) + TIME_LIMIT_MARGIN
}

pub(super) enum OpenConnection {
    Postgres(PgConnection),
    MySql(MySqlConnection),
}

impl OpenConnection {
    pub fn into_postgres(self) -> Option<PgConnection> {
        if let OpenConnection::Postgres(connection) = self { Some(connection) } else { None }
    }

    pub fn into_mysql(self) -> Option<MySqlConnection> {
        if let OpenConnection::MySql(connection) = self { Some(connection) } else { None }
    }

    /// Closes the connection properly, which keeps the server's log free of aborted connections.
    async fn close(self) {
        let closing = match self {
            OpenConnection::Postgres(connection) => Either::Left(connection.close()),
            OpenConnection::MySql(connection) => Either::Right(connection.close()),
        };
        // The rows are already read, so a failure to close does not matter.
        let _ = tokio::time::timeout(CLOSE_TIMEOUT, closing).await;
    }
}

struct Idle {
    /// The `id` of the `Connections` that may use it again.
    owner: u64,
    connection: OpenConnection,
}

/// The server connections of one run, kept so that a thousand probes do not log in a thousand times.
pub struct Connections {
    id: u64,
    /// The servers of which this run may have idle connections.
    addresses: Mutex<Vec<Arc<str>>>,
}

impl Default for Connections {
    fn default() -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Connections { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), addresses: Mutex::default() }
    }
}

impl Connections {
    /// Returns one of this run's idle connections to a server. If there is none, it makes room for a new one.
    pub(super) async fn take(&self, address: &str, permit: &Permit) -> Option<OpenConnection> {
        let surplus = {
            let mut all_idle = IDLE.lock();
            let idle = all_idle.get_mut(address)?;
            if let Some(own) = idle.iter().position(|idle| idle.owner == self.id) {
                return Some(idle.swap_remove(own).connection);
            }
            idle.split_off(permit.free_seats().min(idle.len()))
        };
        for idle in surplus {
            idle.connection.close().await;
        }
        None
    }

    pub(super) fn put(&self, address: &Arc<str>, connection: OpenConnection) {
        IDLE.lock().entry(address.clone()).or_default().push(Idle { owner: self.id, connection });
        let mut addresses = self.addresses.lock();
        if !addresses.contains(address) {
            addresses.push(address.clone());
        }
    }

    pub async fn close(&self) {
        while let Some(connection) = self.take_any() {
            Box::pin(connection.close()).await;
        }
    }

    fn take_any(&self) -> Option<OpenConnection> {
        let addresses = self.addresses.lock();
        addresses.iter().find_map(|address| {
            let mut all_idle = IDLE.lock();
            let idle = all_idle.get_mut(address)?;
            let own = idle.iter().position(|idle| idle.owner == self.id)?;
            Some(idle.swap_remove(own).connection)
        })
    }
}

impl Drop for Connections {
    /// A run that is abandoned does not get to call `close`.
    fn drop(&mut self) {
        while self.take_any().is_some() {}
    }
}
