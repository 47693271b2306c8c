//! What the database engines share: a server's address, its idle connections and its time limit.

use std::time::Duration;

use parking_lot::Mutex;
use sqlx::{Connection, MySqlConnection, PgConnection};
use tokio::time::Instant;

use crate::{sources::limits::Limits, transport::CaFile};

/// The database's own time limit ends this long after ours, so that a timeout is always reported in our words.
const TIME_LIMIT_MARGIN: Duration = Duration::from_millis(100);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

/// How to reach a PostgreSQL or MySQL server.
#[derive(Clone, Copy)]
pub(super) struct Server<'a> {
    pub url: &'a str,
    pub ca_file: Option<&'a CaFile>,
}

/// Returns how long the database itself should let a query run.
pub(super) fn database_time_limit(limits: Limits) -> Duration {
    limits.deadline.saturating_duration_since(Instant::now()) + TIME_LIMIT_MARGIN
}

/// The server connections of one run, kept so that a thousand probes do not log in a thousand times.
#[derive(Default)]
pub struct Connections {
    pub(super) postgres: IdleConnections<PgConnection>,
    pub(super) mysql: IdleConnections<MySqlConnection>,
}

impl Connections {
    /// Closes each connection properly, which keeps the server's log free of aborted connections.
    pub async fn close(&self) {
        self.postgres.close().await;
        self.mysql.close().await;
    }
}

pub(super) struct IdleConnections<C>(Mutex<Vec<C>>);

impl<C> Default for IdleConnections<C> {
    fn default() -> Self {
        IdleConnections(Mutex::default())
    }
}

impl<C: Connection> IdleConnections<C> {
    pub fn take(&self) -> Option<C> {
        self.0.lock().pop()
    }

    pub fn put(&self, connection: C) {
        self.0.lock().push(connection);
    }

    async fn close(&self) {
        while let Some(connection) = self.take() {
            // The rows are already read, so a failure to close does not matter.
            let _ = tokio::time::timeout(CLOSE_TIMEOUT, connection.close()).await;
        }
    }
}
