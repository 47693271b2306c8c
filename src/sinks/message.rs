//! A message, which is a batch of alerts, and the policy by which a sink wants its alerts batched.

use std::{collections::BTreeSet, time::Duration};

use crate::model::{Alert, Time};

/// The most alerts that one digest counts. Beyond it, memory matters more than a second message.
const DIGEST_ALERTS: usize = 20_000;

/// What one attempt carries. Rendering it again gives the same content.
#[derive(Debug, Clone, Default)]
pub struct Message {
    pub id: String,
    pub created_at: Time,
    /// The alerts, most urgent first, and in order within an incident.
    pub alerts: Vec<Alert>,
    /// The openings of incidents that began and ended outside the sink's `hours`.
    pub meanwhile: Vec<Alert>,
    /// The ids of the messages that first told this sink of these incidents.
    pub follows: Vec<String>,
    /// After an unfamiliar refusal, the message is tried again shortly, so it need not fall back on a plainer form yet.
    pub is_retried_soon: bool,
    /// Once some recipients have the message, those who have yet to get it.
    pub owed: Option<BTreeSet<String>>,
    /// The recipients who are owed an earlier message, which this one must not overtake.
    pub lagging: BTreeSet<String>,
    /// The link that opens and acknowledges the alerts' incidents with no sign-in, if such links are wanted.
    pub signed_link: Option<String>,
}

impl Message {
    /// Makes a message of one alert that is not kept in the store.
    pub fn of(alert: Alert) -> Message {
        Message { id: alert.id.clone(), created_at: alert.at, alerts: vec![alert], ..Message::default() }
    }
}

/// How a sink takes its alerts.
#[derive(Debug, Clone, Copy, Default)]
pub struct BatchPolicy {
    /// The most alerts in one message.
    pub max_alerts: usize,
    /// The least time between two messages.
    pub gap: Duration,
    /// A person reads the messages, so alerts that come close together are worth waiting for.
    pub is_digest: bool,
}

impl BatchPolicy {
    /// One summary of all the alerts that are waiting.
    pub(super) fn digest(gap: Duration) -> BatchPolicy {
        BatchPolicy { max_alerts: DIGEST_ALERTS, gap, is_digest: true }
    }

    /// Messages that go out as soon as there is an alert.
    pub(super) fn immediate(max_alerts: usize) -> BatchPolicy {
        BatchPolicy { max_alerts, gap: Duration::ZERO, is_digest: false }
    }
}
