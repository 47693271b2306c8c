//! What the incident logic knows about the sinks that an alert is routed to.

/// One sink on an alert's route, at one moment.
#[derive(Debug, Clone, Default)]
pub struct Recipient {
    pub name: String,
    /// Whether a person can be expected to notice what the sink gets.
    pub reaches_people: bool,
    /// Whether the sink changes something, rather than telling someone.
    pub acts: bool,
    pub takes_reminders: bool,
    /// Whether the sink is outside its `hours`, so that its alerts wait.
    pub is_closed: bool,
}

/// Whether an alert is still waiting to be seen: no sink that counts is both open and in the incident's `audience`.
///
/// The sinks that reach people count, and the others only on a route without those. An alert with no sink at all
/// waits for nothing, because its escalation is the only way for anyone to hear of it.
pub(super) fn awaits_hours(route: &[Recipient], audience: &[String]) -> bool {
    let has_people = route.iter().any(|sink| sink.reaches_people);
    let mut counted = route.iter().filter(|sink| sink.reaches_people || !has_people);
    // A sink that acts may be in the audience under a former name.
    let is_untold = |sink: &Recipient| !sink.acts && !audience.contains(&sink.name);
    !route.is_empty() && counted.all(|sink| sink.is_closed || is_untold(sink))
}
