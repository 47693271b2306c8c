//! All of our own SQL. Reads use a small pool; writes go through one task that commits in groups.

mod deliveries;
mod history;
mod ledgers;
mod retention;
mod silences;
pub mod state_dir;
mod task_runs;
mod write;
mod writer;

use std::{
    fs::File,
    path::Path,
    sync::atomic::{AtomicI64, Ordering},
    time::Duration,
};

use anyhow::{Context, anyhow};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use sqlx::{
    AnyConnection, AnyPool, ConnectOptions, any::AnyConnectOptions, any::AnyPoolOptions, migrate::MigrateError,
};

pub use deliveries::{Ailment, DeliveryState, SinkTrouble, Waiting};
pub use history::{Action, IncidentQuery, IncidentRecord, RunRecord, SubjectQuery};
pub use ledgers::JobRecord;
pub use task_runs::{RunIndex, Runs};
pub use write::Write;
pub use writer::WriteFailure;

pub type Result<T> = std::result::Result<T, sqlx::Error>;

/// The reading half, which `check` also uses without a daemon.
pub struct Records {
    pool: AnyPool,
}

pub struct Store {
    records: Records,
    writer: writer::Writer,
    counters: [AtomicI64; 3],
    _lock: File,
}

#[derive(Debug, Clone, Copy)]
pub enum Counter {
    Incident,
    Alert,
    Silence,
}

impl Counter {
    const NAMES: [&str; 3] = ["incident", "alert", "silence"];
}

fn options(path: &Path, mode: &str) -> Result<AnyConnectOptions> {
    sqlx::any::install_default_drivers();
    let path = percent_encode(path.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC).to_string().replace("%2F", "/");
    Ok(format!("sqlite://{path}?mode={mode}").parse::<AnyConnectOptions>()?.disable_statement_logging())
}

impl Records {
    /// Creates and changes nothing.
    pub fn open(path: &Path) -> Result<Records> {
        let pool =
            AnyPoolOptions::new().max_connections(4).test_before_acquire(false).idle_timeout(Duration::from_secs(60));
        Ok(Records { pool: pool.connect_lazy_with(options(path, "ro")?) })
    }

    /// For when no daemon has it open, and even a reader would create files beside it.
    pub fn open_at_rest(path: &Path) -> Result<Records> {
        Ok(Records {
            pool: AnyPoolOptions::new().max_connections(1).connect_lazy_with(options(path, "ro&immutable=true")?),
        })
    }
}

impl std::ops::Deref for Store {
    type Target = Records;

    fn deref(&self) -> &Records {
        &self.records
    }
}

impl Store {
    /// Takes the store for this process alone, creating or upgrading it as needed.
    pub async fn open(path: &Path) -> anyhow::Result<Store> {
        let lock = state_dir::lock(path)?;
        let mut connection = loop {
            match prepare(path).await {
                Err(MigrateError::Execute(error) | MigrateError::ExecuteMigration(error, _))
                    if writer::is_busy(&error) =>
                {
                    tracing::warn!("the store {} is locked by another program; waiting", path.display());
                    tokio::time::sleep(Duration::from_millis(500)).await;
                }
                Err(MigrateError::VersionMissing(version)) => {
                    return Err(anyhow!(
                        "the store {} has format {version}, from a later roundsman; upgrade this one",
                        path.display()
                    ));
                }
                prepared => {
                    break prepared.map_err(|error| anyhow!("cannot open the store {}: {error}", path.display()))?;
                }
            }
        };
        let stored: Vec<(String, i64)> = sqlx::query_as("SELECT name, value FROM counters")
            .fetch_all(&mut connection)
            .await
            .context("cannot read the store")?;
        let counters = Counter::NAMES
            .map(|name| stored.iter().find(|(stored, _)| stored == name).map_or(0, |&(_, value)| value).into());
        Ok(Store { records: Records::open(path)?, writer: writer::Writer::start(connection), counters, _lock: lock })
    }

    /// An id that has never been given out. `Write::count` makes that last.
    pub fn next_id(&self, counter: Counter) -> i64 {
        self.counters[counter as usize].fetch_add(1, Ordering::Relaxed) + 1
    }

    /// Returns once the write is on disk. While the store is locked or the disk is full, it waits.
    pub async fn write(&self, write: Write) -> anyhow::Result<()> {
        self.writer.write(write).await
    }

    pub fn failure(&self) -> Option<WriteFailure> {
        self.writer.failure()
    }

    /// How long the writer has been inside one attempt, which is for ever if the disk has hung.
    pub fn stuck_for(&self) -> Duration {
        self.writer.stuck_for()
    }

    /// Folds the write-ahead log into the store, so that a copy of the one file is whole.
    pub async fn close(&self) {
        self.records.pool.close().await;
        self.writer.close().await;
    }
}

async fn prepare(path: &Path) -> std::result::Result<AnyConnection, MigrateError> {
    let mut connection = options(path, "rw")?.connect().await?;
    // FULL: a delivery that is recorded, and an alert that is queued, must survive a power cut.
    // At the default of 1,000 pages, a burst of pings would checkpoint at every other commit.
    let pragmas = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA wal_autocheckpoint = 8000; \
                   PRAGMA journal_size_limit = 41943040; PRAGMA temp_store = MEMORY";
    sqlx::raw_sql(pragmas).execute(&mut connection).await?;
    sqlx::migrate!("migrations/sqlite").run(&mut connection).await?;
    Ok(connection)
}

/// Ids as a list for `IN (…)`. They are numbers, so they can stand in the text.
fn id_list(ids: impl IntoIterator<Item = i64>) -> String {
    let list = ids.into_iter().map(|id| id.to_string()).collect::<Vec<_>>().join(",");
    if list.is_empty() { "NULL".into() } else { list }
}

fn from_json<T: serde::de::DeserializeOwned>(json: &str) -> Result<T> {
    serde_json::from_str(json).map_err(|error| sqlx::Error::Decode(error.into()))
}

fn to_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("our own types have only text keys")
}
