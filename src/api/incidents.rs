//! Incidents and their history, as responses show them. Times are RFC 3339 text.

use serde::{Deserialize, Serialize};

use super::zone::ZoneName;
use crate::{
    model::{Details, Verdict, stamp},
    store::{self, Delivery, IncidentRecord},
};

/// The response of `GET history`.
#[derive(Serialize, Deserialize)]
pub struct History {
    /// The newest comes first.
    pub incidents: Vec<Incident>,
    /// The actions that belong to no incident, newest first. The history of one job has none.
    #[serde(default)]
    pub actions: Vec<Action>,
    #[serde(default)]
    pub timezone: ZoneName,
}

/// An incident, open or ended. `GET status` leaves out its details, deliveries and actions.
#[derive(Serialize, Deserialize)]
pub struct Incident {
    pub id: String,
    pub job: String,
    pub subject: Option<String>,
    pub level: String,
    pub verdict: String,
    pub reason: String,
    pub summary: String,
    pub since: String,
    pub acked: bool,
    #[serde(default)]
    pub acked_by: Option<String>,
    /// Nobody has been told, because of a mute window, a silence or a dependency.
    pub held: bool,
    pub flapping: bool,
    pub ended_at: Option<String>,
    pub ended_as: Option<String>,
    /// The reason of the alert that ended it, such as `dismissed`.
    #[serde(default)]
    pub ended_reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub details: Option<Details>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deliveries: Option<Vec<Delivery>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub actions: Option<Vec<Action>>,
}

impl Incident {
    /// Returns whether its subject has failed, as opposed to being unknown.
    pub fn is_failure(&self) -> bool {
        self.verdict == Verdict::Fail.as_str()
    }
}

/// Something that a person did, such as an ack.
#[derive(Serialize, Deserialize)]
pub struct Action {
    pub at: String,
    #[serde(rename = "verb")]
    pub name: String,
    pub target: String,
    pub note: Option<String>,
    #[serde(default)]
    pub by: Option<String>,
}

impl From<store::Action> for Action {
    fn from(action: store::Action) -> Action {
        Action { at: stamp(action.at), name: action.verb, target: action.target, note: action.note, by: action.by }
    }
}

impl From<IncidentRecord> for Incident {
    fn from(record: IncidentRecord) -> Incident {
        let mut incident = Incident {
            id: record.id,
            job: record.job,
            subject: record.subject,
            level: record.level,
            verdict: record.verdict,
            reason: record.reason,
            summary: record.summary,
            since: record.since,
            acked: record.acked,
            acked_by: record.acked_by,
            held: record.held,
            flapping: record.flapping,
            ended_at: record.ended_at,
            ended_as: record.ended_as,
            ended_reason: record.ended_reason,
            details: None,
            deliveries: None,
            actions: None,
        };

        if let Some(history) = record.history {
            incident.details = Some(history.details);
            incident.deliveries = Some(history.deliveries);
            incident.actions = Some(history.actions.into_iter().map(Action::from).collect());
        }
        incident
    }
}
