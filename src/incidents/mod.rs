//! From findings to alerts. Pure: (state, finding, policy, now) -> (state, alerts).

mod blindness;
mod change;
mod holds;
mod incident;
mod job_state;
mod policy;
mod retries;
mod subject_state;

pub use change::{Change, IncidentContext, Notice};
pub use holds::{Dependency, Silence};
pub use incident::{Evidence, OpenIncident};
pub use job_state::JobState;
pub use policy::Policy;
pub use subject_state::SubjectState;

#[cfg(test)]
mod timelines;
