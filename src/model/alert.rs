use std::fmt;

use chrono_tz::Tz;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Details, Labels, Level, Time, Verdict, serialize_stamp};

/// What happened to an incident.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Event {
    Opened,
    Changed,
    Reminder,
    Escalated,
    Flapping,
    Resolved,
    Dropped,
    /// A task's run has completed. It stands alone, and goes only to sinks that list it.
    Completed,
    /// An agent has made a promise. It stands alone too.
    Promised,
}

impl Event {
    pub const ALL: [Event; 9] = [
        Event::Opened,
        Event::Changed,
        Event::Reminder,
        Event::Escalated,
        Event::Flapping,
        Event::Resolved,
        Event::Dropped,
        Event::Completed,
        Event::Promised,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Event::Opened => "opened",
            Event::Changed => "changed",
            Event::Reminder => "reminder",
            Event::Escalated => "escalated",
            Event::Flapping => "flapping",
            Event::Resolved => "resolved",
            Event::Dropped => "dropped",
            Event::Completed => "completed",
            Event::Promised => "promised",
        }
    }

    pub fn parse(text: &str) -> Option<Event> {
        Event::ALL.into_iter().find(|event| event.as_str() == text)
    }

    pub fn is_end(self) -> bool {
        matches!(self, Event::Resolved | Event::Dropped) || self.is_opt_in()
    }

    /// News for programs, which wakes nobody and so is never held.
    pub fn is_opt_in(self) -> bool {
        matches!(self, Event::Completed | Event::Promised)
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// One event of an incident, as webhooks and the store see it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Alert {
    /// Unique, and the same on every retry.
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
    pub timezone: Tz,
}
