//! All of our own SQL. Reads use a small pool; writes go through one task that commits in groups.

mod cluster;
mod commit;
mod deliveries;
mod history;
mod job_locks;
mod job_states;
mod lease;
mod pool;
mod postgres;
mod retention;
mod sign_in_links;
mod silences;
mod sqlite;
pub mod state_dir;
mod task_runs;
pub mod transfer;
mod write;
mod writer;

use std::{
    fmt::Display,
    fs::File,
    path::Path,
    sync::atomic::{AtomicI64, Ordering},
    time::Duration,
};

use anyhow::{Context, anyhow};
use sqlx::{any::AnyPoolOptions, migrate::MigrateError};

pub use cluster::{Cluster, Member};
pub use deliveries::{DeliveryState, SinkFault, SinkTrouble, Waiting};
pub use history::{Action, IncidentQuery, IncidentRecord, RunRecord, SubjectQuery};
pub use job_locks::JobLock;
pub use job_states::JobRecord;
pub use lease::{Lease, LeaseKey};
pub use task_runs::{RunIndex, Runs};
pub use write::Write;
pub use writer::{Fenced, WriteFailure};

use crate::{config::Config, model::setting::Secret};

pub type Result<T> = std::result::Result<T, sqlx::Error>;

/// The reading half, which `check` also uses without a daemon.
pub struct Records {
    pool: pool::Pool,
    is_postgres: bool,
}

pub struct Store {
    records: Records,
    writer: writer::Writer,
    access: Access,
}

enum Access {
    /// This process has the store to itself, and so counts ids in memory.
    Alone {
        counters: [AtomicI64; 3],
        _lock: File,
    },
    Shared(Box<Cluster>),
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

impl Records {
    /// Creates and changes nothing. `None` if there is no store yet.
    pub async fn look(config: &Config) -> Result<Option<Records>> {
        let Some(url) = &config.postgres else {
            let connections =
                AnyPoolOptions::new().max_connections(1).connect_lazy_with(sqlite::options_to_look(&config.store)?);
            let pool = pool::Pool { connections, patience: None };
            return Ok(config.store.try_exists().unwrap_or(true).then_some(Records { pool, is_postgres: false }));
        };
        // A pool would keep trying, and then not say why it failed.
        let options = postgres::options(url)?;
        let exists = sqlx::query_scalar("SELECT to_regclass('subjects') IS NOT NULL");
        let exists: bool = exists.fetch_one(&mut postgres::connect(&options).await?).await?;
        Ok(exists.then(|| Records { pool: postgres::pool(options, 1, postgres::READ_WITHIN), is_postgres: true }))
    }
}

impl std::ops::Deref for Store {
    type Target = Records;

    fn deref(&self) -> &Records {
        &self.records
    }
}

fn explain(error: MigrateError, store: &dyn Display) -> anyhow::Error {
    match error {
        MigrateError::VersionMissing(version) => {
            anyhow!("the store {store} has format {version}, from a later roundsman; upgrade this one")
        }
        MigrateError::Execute(error) | MigrateError::ExecuteMigration(error, _) => {
            anyhow!("cannot open the store {store}: {}", postgres::describe(&error))
        }
        error => anyhow!("cannot open the store {store}: {error}"),
    }
}

impl Store {
    /// Creates or upgrades it as needed.
    pub async fn open(config: &Config) -> anyhow::Result<Store> {
        match &config.postgres {
            Some(url) => {
                // For the mark that an alarm about the store leaves.
                let _ = std::fs::create_dir_all(config.state_dir());
                Store::share(url).await.map_err(|error| explain(error, &"in PostgreSQL"))
            }
            None => Store::take(&config.store).await,
        }
    }

    async fn take(path: &Path) -> anyhow::Result<Store> {
        let _lock = state_dir::lock(path)?;
        let mut connection = sqlite::prepare(path).await.map_err(|error| explain(error, &path.display()))?;
        let stored: Vec<(String, i64)> = sqlx::query_as("SELECT name, value FROM counters")
            .fetch_all(&mut connection)
            .await
            .context("cannot read the store")?;
        let counters = Counter::NAMES
            .map(|name| stored.iter().find(|(stored, _)| stored == name).map_or(0, |&(_, value)| value).into());
        let pool =
            AnyPoolOptions::new().max_connections(4).test_before_acquire(false).idle_timeout(Duration::from_secs(60));
        Ok(Store {
            records: Records {
                pool: pool::Pool { connections: pool.connect_lazy_with(sqlite::options(path, "ro")?), patience: None },
                is_postgres: false,
            },
            writer: writer::Writer::start(commit::Link::Sqlite(connection)),
            access: Access::Alone { counters, _lock },
        })
    }

    async fn share(url: &Secret) -> std::result::Result<Store, MigrateError> {
        let options = postgres::options(url)?;
        let (connection, pool) =
            (postgres::prepare(&options).await?, postgres::pool(options.clone(), 8, postgres::READ_WITHIN));
        Ok(Store {
            records: Records { pool: pool.clone(), is_postgres: true },
            writer: writer::Writer::start(commit::Link::Postgres(Some(connection), options.clone().into())),
            access: Access::Shared(Cluster::new(pool, options).into()),
        })
    }

    /// `None` if no other instance can be using this store.
    pub fn cluster(&self) -> Option<&Cluster> {
        if let Access::Shared(cluster) = &self.access { Some(cluster) } else { None }
    }

    /// `None` while the duty is not this instance's.
    pub fn lease(&self, lease_key: LeaseKey<'_>) -> Option<Lease> {
        self.cluster().map_or(Some(Lease::default()), |cluster| cluster.lease(&lease_key.name()))
    }

    /// The first of this many ids, above all that have been given out. `Write::count` makes that last.
    pub async fn new_ids(&self, counter: Counter, count: usize) -> Result<i64> {
        match &self.access {
            Access::Shared(cluster) if count > 0 => cluster.reserve(counter, count as i64).await,
            Access::Shared(_) => Ok(0),
            Access::Alone { counters, .. } => {
                Ok(counters[counter as usize].fetch_add(count as i64, Ordering::Relaxed) + 1)
            }
        }
    }

    /// Returns once the write is on disk. While the store is locked, full or away, it waits.
    pub async fn write(&self, write: Write) -> anyhow::Result<()> {
        self.writer.write(write).await
    }

    pub fn failure(&self) -> Option<WriteFailure> {
        self.cluster().and_then(Cluster::failure).or_else(|| self.writer.failure())
    }

    /// How long the writer has been inside one attempt, which is for ever if the disk has hung.
    pub fn stuck_for(&self) -> Duration {
        self.writer.stuck_for()
    }

    /// Gives up every lease, or folds the write-ahead log in so that a copy of the one file is whole.
    pub async fn close(&self) {
        if let Some(cluster) = self.cluster() {
            cluster.leave().await;
        }
        self.records.pool.connections.close().await;
        self.writer.close().await;
    }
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
