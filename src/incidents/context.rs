//! What the incident logic is told about the world outside one job.

use std::rc::Rc;

use super::{Policy, Recipient};
use crate::model::{Language, Level, Time};

/// The job's settings, the time, and the answers that depend on other parts of the configuration.
/// In the two functions that take a subject, `None` stands for the job as a whole.
pub struct IncidentContext<'a> {
    pub job: &'a str,
    pub level: Level,
    /// Gives the level of a subject that fails for a reason.
    pub level_for: &'a dyn Fn(&str) -> Level,
    pub policy: &'a Policy,
    pub language: Language,
    pub now: Time,
    /// Gives the id for a new incident.
    pub new_id: &'a dyn Fn() -> i64,
    /// Says whether a silence, a mute or a failing dependency holds back alerts about a subject.
    pub is_held: &'a dyn Fn(Option<&str>) -> bool,
    pub route: &'a Route<'a>,
    /// Says whether the sink of this name is known not to act. A sink that has left the configuration is not.
    pub only_tells: &'a dyn Fn(&str) -> bool,
}

/// Gives the sinks for an alert of a level about a subject.
type Route<'a> = dyn Fn(Level, Option<&str>) -> Rc<[Recipient]> + 'a;

impl IncidentContext<'_> {
    /// The names of the sinks for an alert of a level about a subject.
    pub(super) fn sink_names(&self, level: Level, subject: Option<&str>) -> Vec<String> {
        (self.route)(level, subject).iter().map(|sink| sink.name.clone()).collect()
    }
}
