//! Being one of several instances on a PostgreSQL store: taking a share of the jobs and sinks, and learning what
//! the other instances did. Instances never talk to each other. Each reads the store once a second.

mod assignment;
mod drift;
mod first_seen;
mod membership;
mod shared;
mod sync;

pub use drift::Agreement;
pub(super) use membership::Membership;
pub use membership::{ClusterUpdate, ClusterView};
pub use shared::Renewer;
