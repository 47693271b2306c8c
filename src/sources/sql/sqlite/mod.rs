//! Reads SQLite databases that belong to other programs, without disturbing them.

mod database;
mod query;
mod times;
mod wal;

pub use database::{ReadOnlyDatabase, Snapshot};
pub(super) use query::query;
