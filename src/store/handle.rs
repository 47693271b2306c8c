//! An open store: its readers, its writer, and whether other instances share it.

use std::{
    ops::Deref,
    path::Path,
    sync::atomic::{AtomicI64, Ordering},
    time::Duration,
};

use anyhow::Context;
use sqlx::migrate::MigrateError;
use strum::VariantArray;

use super::{
    cluster::Cluster,
    commit::WriteConnection,
    connection::StoreConnection,
    counter::{Counter, PerCounter},
    dialect::Dialect,
    error::{Result, WriteFailure, cannot_open},
    lease::{Lease, LeaseKey},
    loss::{Loss, LossFlag},
    postgres,
    probe::ReadProbe,
    records::Records,
    rescue::{self, FileGuard},
    restore, sqlite, state_dir,
    write::Write,
    writer::Writer,
};
use crate::{
    config::Config,
    model::{Language, Time, setting::Secret},
};

const POSTGRES_READERS: u32 = 8;

/// A store that is open for reading and writing. It dereferences to `Records` for its queries.
pub struct Store {
    records: Records,
    writer: Writer,
    access: Access,
    read_probe: ReadProbe,
    loss: LossFlag,
    restored_at: Option<Time>,
}

enum Access {
    /// SQLite: this process has the store to itself, and so counts ids in memory.
    Exclusive { last_ids: PerCounter<AtomicI64> },
    /// PostgreSQL: other instances may be using the store.
    Shared(Box<Cluster>),
}

impl Deref for Store {
    type Target = Records;

    fn deref(&self) -> &Records {
        &self.records
    }
}

impl Store {
    /// Opens the configured store, creating or upgrading it as needed.
    pub async fn open(config: &Config) -> anyhow::Result<Store> {
        match &config.postgres {
            Some(url) => {
                // An alarm about the store leaves its marker in this folder.
                let _ = std::fs::create_dir_all(config.state_dir());
                Store::open_postgres(url).await.map_err(|error| cannot_open(error, "in PostgreSQL"))
            }
            None => Store::open_sqlite(&config.store).await,
        }
    }

    async fn open_sqlite(path: &Path) -> anyhow::Result<Store> {
        let lock = state_dir::lock(path)?;
        let cannot_open_it = || format!("cannot open the store {}", path.display());
        rescue::adopt(path).with_context(cannot_open_it)?;

        let mut connection = sqlite::prepare(path).await.map_err(|error| cannot_open(error, path.display()))?;
        let guard = FileGuard::start(path, lock, &mut connection).await.with_context(cannot_open_it)?;
        let restored_at = restore::take_up_backup(&mut connection).await.with_context(cannot_open_it)?;
        let last_ids = read_last_ids(&mut connection).await.context("cannot read the store")?;

        let loss = LossFlag::default();
        let pool = sqlite::pool(path)?;
        Ok(Store {
            records: Records { pool: pool.stopped_by(&loss), dialect: Dialect::Sqlite },
            writer: Writer::start(
                WriteConnection::Sqlite { connection: std::mem::ManuallyDrop::new(connection), guard },
                loss.clone(),
            ),
            access: Access::Exclusive { last_ids },
            read_probe: ReadProbe::start(pool, None, loss.clone()),
            loss,
            restored_at,
        })
    }

    async fn open_postgres(url: &Secret) -> std::result::Result<Store, MigrateError> {
        let options = postgres::options(url)?;
        let mut connection = postgres::prepare(&options).await?;
        let identity = postgres::identity(&mut connection).await?;
        let restored_at = restore::take_up_backup(&mut connection).await?;

        let loss = LossFlag::default();
        let pool = postgres::pool(options.clone(), POSTGRES_READERS, postgres::READ_TIMEOUT);
        let connection = WriteConnection::Postgres {
            idle: Some(connection),
            options: Box::new(options.clone()),
            identity: identity.clone(),
        };
        Ok(Store {
            records: Records { pool: pool.stopped_by(&loss), dialect: Dialect::Postgres },
            writer: Writer::start(connection, loss.clone()),
            access: Access::Shared(Box::new(Cluster::new(pool.stopped_by(&loss), options))),
            read_probe: ReadProbe::start(pool, Some(identity), loss.clone()),
            loss,
            restored_at,
        })
    }

    /// Returns `None` if no other instance can be using this store.
    pub fn cluster(&self) -> Option<&Cluster> {
        match &self.access {
            Access::Shared(cluster) => Some(cluster),
            Access::Exclusive { .. } => None,
        }
    }

    /// Returns the lease on a job or sink, if this instance holds it. With SQLite, it holds them all.
    pub fn lease(&self, key: LeaseKey<'_>) -> Option<Lease> {
        match &self.access {
            Access::Shared(cluster) => cluster.lease(&key.name()),
            Access::Exclusive { .. } => Some(Lease::default()),
        }
    }

    /// Reserves `count` consecutive ids, above all that have been given out, and returns the first.
    /// With SQLite, an id stays reserved after a restart only if a stored write noted it with `Write::use_id`.
    pub async fn new_ids(&self, counter: Counter, count: usize) -> Result<i64> {
        match &self.access {
            Access::Shared(_) if count == 0 => Ok(0),
            Access::Shared(cluster) => cluster.reserve_ids(counter, count as i64).await,
            Access::Exclusive { last_ids } => {
                let last_id = last_ids[counter as usize].fetch_add(count as i64, Ordering::Relaxed);
                Ok(last_id + 1)
            }
        }
    }

    /// Returns once the write is on disk. While the store is locked, full, unreachable or lost, it waits.
    pub async fn write(&self, write: Write) -> anyhow::Result<()> {
        self.writer.write(write).await
    }

    /// Returns the outage, if the store is lost, or if the latest heartbeat, commit or trial read failed.
    pub fn failure(&self) -> Option<WriteFailure> {
        if let Some(loss) = self.loss() {
            return Some(WriteFailure { since: loss.since, cause: loss.describe(Language::En) });
        }
        let heartbeat_failure = self.cluster().and_then(Cluster::failure);
        heartbeat_failure.or_else(|| self.writer.failure()).or_else(|| self.read_probe.failure())
    }

    /// Returns the loss, while what is in the store's place is not what was opened.
    pub fn loss(&self) -> Option<Loss> {
        self.loss.get()
    }

    /// Returns when the store was last restored from a backup. Reports from before then may be missing.
    pub fn restored_at(&self) -> Option<Time> {
        self.restored_at
    }

    /// Returns how long the writer has been inside its current attempt. It grows without end if the disk has hung.
    pub fn stuck_for(&self) -> Duration {
        self.writer.stuck_for()
    }

    /// Closes the store. On PostgreSQL, that gives up every lease. On SQLite, it folds the write-ahead log
    /// into the main file, so that a copy of that one file is whole.
    pub async fn close(&self) {
        if let Some(cluster) = self.cluster() {
            cluster.leave().await;
        }
        self.records.pool.connections.close().await;
        self.writer.close().await;
    }
}

/// Reads the highest id in use for each counter. A counter that has no row yet is at 0.
async fn read_last_ids(connection: &mut StoreConnection) -> Result<PerCounter<AtomicI64>> {
    let rows: Vec<(String, i64)> = sqlx::query_as("SELECT name, value FROM counters").fetch_all(connection).await?;

    let mut last_ids = PerCounter::<AtomicI64>::default();
    for &counter in Counter::VARIANTS {
        if let Some((_, value)) = rows.iter().find(|(name, _)| name == counter.name()) {
            last_ids[counter as usize] = AtomicI64::new(*value);
        }
    }
    Ok(last_ids)
}
