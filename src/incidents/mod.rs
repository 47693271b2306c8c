//! From findings to alerts. Pure: (state, finding, policy, now) -> (state, alerts).

mod blindness;
mod change;
mod entry;
mod holds;
mod incident;
mod ledger;
mod policy;
mod retries;

pub use change::{Change, Notice, Surroundings};
pub use entry::Entry;
pub use holds::{Dependency, Silence};
pub use incident::{Evidence, Open};
pub use ledger::Ledger;
pub use policy::Policy;

#[cfg(test)]
mod timelines;
