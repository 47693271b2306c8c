//! What happened to one subject, in the form in which it is stored.

use super::{Evidence, Notice, OpenIncident};
use crate::model::{Event, Finding, Reason};

/// The key under which the state of the job as a whole is kept. No subject's id is empty.
pub const WHOLE_JOB: &str = "";

/// The subject that a key names, or `None` for the job as a whole.
pub fn subject_of(key: &str) -> Option<&str> {
    if key == WHOLE_JOB { None } else { Some(key) }
}

/// The key under which a finding's subject is kept.
pub fn key_of(finding: &Finding) -> String {
    finding.subject.clone().unwrap_or_else(|| WHOLE_JOB.to_owned())
}

/// A change to one subject. It is stored together with the subject's state, so that no state is stored without its alert.
///
/// That state is not copied here, because a run may change a million subjects. It is read from the `JobState` when the
/// change is stored, and a subject that is no longer there is forgotten.
#[derive(Debug, Default)]
pub struct Change {
    /// The subject's id, or `WHOLE_JOB`.
    pub key: String,
    /// The finding to record, if it differs from the recorded one.
    pub finding: Option<Finding>,
    pub ended: Option<Box<EndedIncident>>,
    pub notice: Option<Box<Notice>>,
}

#[derive(Debug)]
pub struct EndedIncident {
    pub incident: OpenIncident,
    /// How it ended.
    pub event: Event,
    pub reason: Reason,
}

impl Change {
    /// A change that so far only has the subject's state stored.
    pub(super) fn to(key: String) -> Change {
        Change { key, ..Change::default() }
    }

    pub fn subject(&self) -> Option<&str> {
        subject_of(&self.key)
    }

    /// Records the end of an incident.
    /// Holds do not apply: whoever was told that the incident opened must be told that it is over.
    pub(super) fn end_incident(&mut self, incident: OpenIncident, event: Event, evidence: Evidence) {
        let reason = evidence.reason.clone();
        if !incident.audience.is_empty() {
            self.notice = Some(Box::new(Notice::to_audience(&incident, event, evidence)));
        }
        self.ended = Some(Box::new(EndedIncident { incident, event, reason }));
    }

    /// Records that an incident ended without a recovery.
    pub(super) fn drop_incident(&mut self, incident: OpenIncident, reason: &'static str, summary: String) {
        self.end_incident(incident, Event::Dropped, Evidence::dropped(reason, summary));
    }
}
