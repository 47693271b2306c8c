//! What the incident logic is told about the world outside one job.

use super::Policy;
use crate::model::{Language, Level, Time};

/// The job's settings, the time, and the answers that depend on other parts of the configuration.
/// In the two functions that take a subject, `None` stands for the job as a whole.
pub struct IncidentContext<'a> {
    pub job: &'a str,
    pub level: Level,
    /// The level for a task's run that failed, as opposed to one that is late.
    pub failure_level: Level,
    pub policy: &'a Policy,
    pub language: Language,
    pub now: Time,
    /// Gives the id for a new incident.
    pub new_id: &'a dyn Fn() -> i64,
    /// Says whether a silence, a mute or a failing dependency holds back alerts about a subject.
    pub is_held: &'a dyn Fn(Option<&str>) -> bool,
    /// Gives the names of the sinks for an alert of a level about a subject.
    pub route: &'a dyn Fn(Level, Option<&str>) -> Vec<String>,
}
