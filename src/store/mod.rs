//! All of our own SQL. Reads use a small pool; writes go through one task that commits in groups.
//!
//! Start at `handle.rs`. The file of each group of tables adds its queries to `Records`, and its changes to `Write`.

mod cluster;
mod commit;
mod connection;
mod counter;
mod deliveries;
mod dialect;
mod encoding;
mod error;
mod handle;
mod history;
mod job_locks;
mod job_states;
mod lease;
mod loss;
mod pool;
mod postgres;
mod probe;
mod records;
mod renames;
mod rescue;
mod restore;
mod retention;
mod sign_ins;
mod silences;
mod sqlite;
mod sqlite_bulk;
mod sqlite_files;
pub mod state_dir;
mod task_runs;
mod totals;
pub mod transfer;
mod write;
mod writer;

pub use cluster::{Cluster, Member};
pub use counter::Counter;
pub use deliveries::{DeliveryState, MessageKey, SinkFault, SinkTrouble, Waiting};
pub use error::{Fenced, Result, WriteFailure};
pub use handle::Store;
pub use history::{Action, Delivery, IncidentQuery, IncidentRecord, RunRecord, SubjectQuery, SubjectRecord};
pub use job_locks::JobLock;
pub use job_states::JobRecord;
pub use lease::{Lease, LeaseKey};
pub use records::Records;
pub use renames::Rename;
pub use task_runs::{RunIndex, RunQuery};
pub use write::Write;
