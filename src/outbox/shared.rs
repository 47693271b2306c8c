//! What the outbox shares with its workers.

use std::sync::{Arc, atomic::AtomicBool};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use super::health::WorkerHealth;
use crate::{
    config::Config,
    store::{SinkTrouble, Store},
};

/// The configuration in force, which a reload replaces.
pub type LiveConfig = watch::Receiver<Arc<Config>>;

/// What every worker needs.
#[derive(Clone)]
pub struct WorkerContext {
    pub store: Arc<Store>,
    pub config: LiveConfig,
    pub node: Arc<str>,
    /// Once this is cancelled, each worker makes one last round and ends.
    pub closing: CancellationToken,
}

impl WorkerContext {
    pub fn config(&self) -> Arc<Config> {
        self.config.borrow().clone()
    }
}

/// The signals to one sink's worker, and the sink's health.
#[derive(Default)]
pub struct SinkHandle {
    /// Wakes the worker to look at its backlog.
    pub wake: Notify,
    /// Asks the worker to try parked alerts again, and not to wait out a backoff.
    pub resend_requested: AtomicBool,
    /// Keeps a reload from starting a second worker, which would send each alert twice.
    pub has_worker: AtomicBool,
    pub trouble: Mutex<Option<SinkTrouble>>,
    pub health: Mutex<WorkerHealth>,
}
