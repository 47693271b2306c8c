//! Runs jobs, and carries out every other change to a job's incidents.
//!
//! A run gathers its evidence and judges it (`audit`), decides what to tell whom (`alerting`), and stores the new
//! state together with its alerts (`transaction`).

mod actions;
mod alerting;
pub mod audit;
mod cached_job;
mod change_writer;
mod cluster;
mod draft;
mod holds;
mod loops;
mod memory_engine;
mod pacing;
mod part_writer;
mod probes;
mod promises;
mod reloading;
mod renaming;
mod running;
mod silences;
mod state;
mod totals;
mod transaction;
mod upkeep;

pub use actions::{ActionError, Dismissed, NewSilence};
pub use alerting::alert_of;
pub use cluster::{Agreement, ClusterUpdate, ClusterView, Renewer};
pub use draft::JobDraft;
pub use loops::{Loop, LoopWatch, StoppedLoop};
pub use memory_engine::{MemoryEngine, RoutedAlert};
pub use promises::ListedPromise;
pub use running::Slot;
pub use state::Engine;
pub use transaction::JobTransaction;

#[cfg(test)]
mod store_failure_test;
