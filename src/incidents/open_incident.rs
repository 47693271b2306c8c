//! An open incident, and when on-call must next hear of it.
//!
//! These types are stored as JSON, so fields are only ever added.

use serde::{Deserialize, Serialize};

use super::{Evidence, Policy};
use crate::model::{Event, Level, Time};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct OpenIncident {
    pub id: i64,
    pub since: Time,
    pub level: Level,
    /// The latest failure.
    pub evidence: Evidence,
    /// The passes in a row since the latest failure.
    pub(super) passes: u32,
    pub flapping: bool,
    pub acked: bool,
    escalated: bool,
    /// When on-call was told. It stays `None` while a hold keeps the first alert back.
    pub told: Option<Told>,
    /// What has happened since on-call was last told.
    #[serde(rename = "news")]
    untold_event: Option<Event>,
    /// The sinks that have heard of the incident, and so must hear of its end.
    pub audience: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Told {
    /// The time of the last alert. Reminders count from it.
    last: Time,
    /// Since when on-call has known without acknowledging. Escalation counts from it.
    #[serde(rename = "unheeded_since")]
    unacked_since: Time,
}

/// One run's failure of a subject.
pub struct Failure {
    pub evidence: Evidence,
    pub level: Level,
    /// The failures in a row that open an incident.
    pub fail_runs: u32,
    /// Whether it differs enough from the open incident's last failure to be worth an alert.
    pub is_different: bool,
}

impl OpenIncident {
    pub fn new(id: i64, since: Time, level: Level, evidence: Evidence) -> OpenIncident {
        OpenIncident {
            id,
            since,
            level,
            evidence,
            passes: 0,
            flapping: false,
            acked: false,
            escalated: false,
            told: None,
            untold_event: None,
            audience: Vec::new(),
        }
    }

    pub(super) fn start_flapping(&mut self) {
        self.flapping = true;
        self.untold_event = Some(Event::Flapping);
    }

    pub(super) fn fail_again(&mut self, failure: Failure, starts_flapping: bool) {
        self.passes = 0;
        self.evidence = failure.evidence;

        // A later failure must not undo an escalation.
        let is_more_urgent = failure.level < self.level;
        if is_more_urgent || !self.escalated {
            self.level = failure.level;
        }

        // A flapping subject changes all the time, and its reminders carry the latest evidence.
        // An acknowledged one has no reminders, so there a different failure must be told.
        let tells_differences = !self.flapping || self.acked;
        if starts_flapping {
            self.start_flapping();
        } else if is_more_urgent || (failure.is_different && tells_differences) {
            self.untold_event.get_or_insert(Event::Changed);
        }
    }

    /// When the incident escalates, unless it is acknowledged first.
    fn escalates_at(&self, policy: &Policy) -> Option<Time> {
        let told = self.told.filter(|_| !self.acked)?;
        let escalation = policy.escalate.filter(|escalation| escalation.to < self.level)?;
        Some(told.unacked_since + escalation.after.0)
    }

    /// When the next reminder is due, unless the incident is acknowledged first.
    fn reminds_at(&self, policy: &Policy) -> Option<Time> {
        let told = self.told.filter(|_| !self.acked)?;
        Some(told.last + policy.remind_every(self.level)?)
    }

    /// The time of the next escalation or reminder, whichever is first.
    pub(super) fn next_alert_at(&self, policy: &Policy) -> Option<Time> {
        [self.escalates_at(policy), self.reminds_at(policy)].into_iter().flatten().min()
    }

    /// What on-call should be told now, if anything.
    pub fn due(&self, policy: &Policy, now: Time) -> Option<Event> {
        let has_come = |time: Option<Time>| time.is_some_and(|time| time <= now);
        if self.told.is_none() {
            Some(if self.flapping { Event::Flapping } else { Event::Opened })
        } else if has_come(self.escalates_at(policy)) {
            // An escalation carries the latest evidence, so it also serves for an untold event.
            Some(Event::Escalated)
        } else if self.untold_event.is_some() {
            self.untold_event
        } else if has_come(self.reminds_at(policy)) {
            Some(Event::Reminder)
        } else {
            None
        }
    }

    /// Notes that an alert for this event is being sent.
    pub(super) fn mark_told(&mut self, event: Event, policy: &Policy, now: Time) {
        if event == Event::Escalated
            && let Some(escalation) = policy.escalate
        {
            self.level = escalation.to;
            self.escalated = true;
        }

        let mut unacked_since = self.told.map_or(now, |told| told.unacked_since);
        // An acknowledgement was for the trouble as it then was, so a change cancels it.
        if event == Event::Changed && self.acked {
            self.acked = false;
            unacked_since = now;
        }
        self.told = Some(Told { last: now, unacked_since });
        self.untold_event = None;
    }
}
