//! Alerts, and the events of an incident that they report.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr};

use super::{Details, Level, Time, Verdict, Zone, serialize_stamp};

pub type Labels = BTreeMap<String, String>;

/// What happened to an incident.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema, Display, EnumString, IntoStaticStr,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Event {
    Opened,
    Changed,
    Reminder,
    Escalated,
    Flapping,
    /// Someone has acknowledged the incident. Sinks that people read get this, and others only if they list it.
    Acked,
    Resolved,
    Dropped,
    /// A task's run has completed. It stands alone, and goes only to sinks that list it.
    Completed,
    /// An agent has made a promise. It stands alone too.
    Promised,
    /// A scheduled summary. It is about no incident, and goes to the sinks that its table names.
    Summary,
}

impl Event {
    #[cfg(test)]
    pub const ALL: [Event; 11] = [
        Event::Opened,
        Event::Changed,
        Event::Reminder,
        Event::Escalated,
        Event::Flapping,
        Event::Acked,
        Event::Resolved,
        Event::Dropped,
        Event::Completed,
        Event::Promised,
        Event::Summary,
    ];

    pub fn as_str(self) -> &'static str {
        self.into()
    }

    pub fn parse(text: &str) -> Option<Event> {
        text.parse().ok()
    }

    /// Whether no further event of the same incident follows this one.
    pub fn is_end(self) -> bool {
        matches!(self, Event::Resolved | Event::Dropped) || self.is_opt_in()
    }

    /// Whether only sinks that list this event get it. Such an event wakes nobody, so it is never held back.
    pub fn is_opt_in(self) -> bool {
        matches!(self, Event::Completed | Event::Promised | Event::Summary)
    }
}

/// One event of an incident, as webhooks and the store see it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Alert {
    /// The id is unique to the alert, and stays the same on every retry.
    pub id: String,
    pub incident: String,
    pub event: Event,
    pub level: Level,
    pub job: String,
    pub kind: String,
    pub subject: Option<String>,
    pub verdict: Verdict,
    pub reason: String,
    pub summary: String,
    pub details: Details,
    pub labels: Labels,
    /// When the incident opened.
    #[serde(serialize_with = "serialize_stamp")]
    pub since: Time,
    /// When this event happened.
    #[serde(serialize_with = "serialize_stamp")]
    pub at: Time,
    pub url: Option<String>,
    pub description: Option<String>,
    pub runbook: Option<String>,
    /// The job's zone, in which people are shown times.
    pub timezone: Zone,
    /// The people and rotations whom the incident's escalation has added, each with its `@`.
    #[serde(default)]
    pub notify: Vec<String>,
    /// Who has acknowledged or dismissed the incident, if this alert tells of that and they gave a name.
    #[serde(default)]
    pub by: Option<String>,
}
