//! Turns findings into incidents and alerts.
//!
//! Everything here is pure. A method takes a job's state, some findings, the policy and the time,
//! and returns the changes. The engine stores them.

mod blind_spots;
mod blindness;
mod change;
mod context;
mod departures;
mod evidence;
mod holds;
mod ids;
mod incident_state;
mod job_state;
mod note;
mod notice;
mod on_call;
mod open_incident;
mod outlook;
mod policy;
mod recipients;
mod retries;
mod second_read;
mod settling;
mod subject_state;

pub use change::Change;
pub use context::IncidentContext;
pub use evidence::Evidence;
pub use holds::{Dependency, Silence};
pub use ids::ProvisionalIds;
pub use incident_state::{Dismissal, FLAP_PASSES};
pub use job_state::JobState;
pub use note::Note;
pub use notice::Notice;
pub use on_call::DISMISSED;
pub use open_incident::OpenIncident;
pub use policy::Policy;
pub use recipients::Recipient;
pub use subject_state::SubjectState;

#[cfg(test)]
mod timelines;
