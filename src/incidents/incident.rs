//! One subject's state machine. All of it is stored, so variants and fields are only ever added.

use serde::{Deserialize, Serialize};

use super::Policy;
use crate::model::{Details, Event, Finding, Level, Reason, Time, Verdict};

/// Flapping is this many switches between pass and fail within this many runs.
pub const FLAP_SWITCHES: u32 = 5;
pub const FLAP_RUNS: u32 = 20;
pub const FLAP_PASSES: u32 = 5;

/// Most subjects are well, and what is left out is not written for each of them.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// What an alert says.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    pub verdict: Verdict,
    pub reason: Reason,
    pub summary: String,
    pub details: Details,
}

impl From<&Finding> for Evidence {
    fn from(finding: &Finding) -> Self {
        let Finding { verdict, reason, summary, details, .. } = finding.clone();
        Evidence { verdict, reason, summary, details }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Incident {
    #[default]
    Clear,
    /// Failing, but not yet for `fail_runs` runs.
    Suspect {
        runs: u32,
    },
    Open(Box<OpenIncident>),
    /// Failing on purpose. Quiet until it passes, or fails for a reason that was not dismissed.
    Dismissed,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct OpenIncident {
    pub id: i64,
    pub since: Time,
    pub level: Level,
    pub evidence: Evidence,
    passes: u32,
    pub flapping: bool,
    pub acked: bool,
    escalated: bool,
    /// Failing and having been told are separate facts: a hold keeps this `None`.
    pub told: Option<Told>,
    /// What has happened since on-call was last told.
    news: Option<Event>,
    /// The sinks that have heard of it, and so must hear of its end.
    pub audience: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Told {
    last: Time,
    /// Since when on-call has known and not acknowledged.
    unheeded_since: Time,
}

/// A subject's incident, and enough of its past to notice flapping.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct IncidentState {
    #[serde(skip_serializing_if = "is_default")]
    pub incident: Incident,
    /// The reasons that have been dismissed since it last passed.
    #[serde(skip_serializing_if = "is_default")]
    dismissed_reasons: Box<[Reason]>,
    /// One bit a run, the newest lowest: whether it differed from the one before.
    #[serde(skip_serializing_if = "is_default")]
    switches: u32,
    /// `None` before the first pass or failure.
    was_failing: Option<bool>,
    /// The last failure, while switches are being counted. The fifth may be a pass.
    #[serde(skip_serializing_if = "is_default")]
    last_failure: Option<Box<Evidence>>,
}

/// A run's failure, as the state machine needs it.
pub struct Failure {
    pub evidence: Evidence,
    pub level: Level,
    pub fail_runs: u32,
    /// Whether this differs from an open incident's trouble enough to be told.
    pub is_news: bool,
}

impl IncidentState {
    pub fn open(&self) -> Option<&OpenIncident> {
        if let Incident::Open(open) = &self.incident { Some(open) } else { None }
    }

    pub fn open_mut(&mut self) -> Option<&mut OpenIncident> {
        if let Incident::Open(open) = &mut self.incident { Some(open) } else { None }
    }

    pub fn is_failing(&self) -> bool {
        matches!(self.incident, Incident::Suspect { .. } | Incident::Open(_))
    }

    /// Whether one more pass would change nothing.
    pub fn is_settled(&self) -> bool {
        self.incident == Incident::Clear && self.switches == 0 && self.was_failing == Some(false)
    }

    /// Notes a run, and says whether it was the switch that makes the subject flap.
    fn starts_flapping(&mut self, failing: bool) -> bool {
        let switched = self.was_failing.replace(failing).is_some_and(|was| was != failing);
        // 20 runs have 19 steps between them.
        self.switches = (self.switches << 1 | u32::from(switched)) & ((1 << (FLAP_RUNS - 1)) - 1);
        switched && self.switches.count_ones() >= FLAP_SWITCHES && !self.open().is_some_and(|open| open.flapping)
    }

    pub fn fail(&mut self, failure: Failure, now: Time, new_id: impl FnOnce() -> i64) {
        if self.open().is_none() && self.dismissed_reasons.contains(&failure.evidence.reason) {
            self.incident = Incident::Dismissed;
            return;
        }
        let flaps = self.starts_flapping(true);
        self.last_failure = (self.switches.count_ones() == FLAP_SWITCHES - 1).then(|| failure.evidence.clone().into());
        let runs = match &mut self.incident {
            Incident::Open(open) => return open.fail_again(failure, flaps),
            Incident::Suspect { runs } => *runs + 1,
            Incident::Clear | Incident::Dismissed => 1,
        };
        self.incident = match flaps || runs >= failure.fail_runs {
            true => Incident::Open(
                OpenIncident { flapping: flaps, ..OpenIncident::new(new_id(), now, failure.level, failure.evidence) }
                    .into(),
            ),
            false => Incident::Suspect { runs },
        };
    }

    /// Returns the incident that this pass resolves.
    pub fn pass(
        &mut self,
        level: Level,
        recover_runs: u32,
        now: Time,
        new_id: impl FnOnce() -> i64,
    ) -> Option<OpenIncident> {
        let flaps = self.starts_flapping(false);
        let last_failure = self.last_failure.take();
        if let Some(evidence) = last_failure.filter(|_| flaps && self.open().is_none()) {
            self.incident = Incident::Open(OpenIncident::new(new_id(), now, level, *evidence).into());
        }
        if let Incident::Open(open) = &mut self.incident {
            if flaps {
                open.start_flapping();
            }
            open.passes += 1;
            if open.passes < if open.flapping { recover_runs.max(FLAP_PASSES) } else { recover_runs } {
                return None;
            }
        }
        let resolved = self.end();
        if resolved.as_ref().is_some_and(|open| open.flapping) {
            self.switches = 0;
        }
        resolved
    }

    /// Clears the subject, and returns the incident that was open.
    pub fn end(&mut self) -> Option<OpenIncident> {
        self.dismissed_reasons = Box::default();
        if let Incident::Open(open) = std::mem::take(&mut self.incident) { Some(*open) } else { None }
    }

    /// Ends the open incident as intended, and returns it. Its runs no longer count towards flapping.
    pub fn dismiss(&mut self) -> Option<OpenIncident> {
        let mut reasons = self.dismissed_reasons.to_vec();
        let open = self.end()?;
        reasons.push(open.evidence.reason.clone());
        *self = IncidentState {
            incident: Incident::Dismissed,
            dismissed_reasons: reasons.into(),
            ..IncidentState::default()
        };
        Some(open)
    }
}

impl OpenIncident {
    pub fn new(id: i64, since: Time, level: Level, evidence: Evidence) -> OpenIncident {
        let audience = Vec::new();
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
            news: None,
            audience,
        }
    }

    fn start_flapping(&mut self) {
        self.flapping = true;
        self.news = Some(Event::Flapping);
    }

    fn fail_again(&mut self, failure: Failure, flaps: bool) {
        self.passes = 0;
        self.evidence = failure.evidence;
        let more_urgent = failure.level < self.level;
        if more_urgent || !self.escalated {
            self.level = failure.level;
        }
        if flaps {
            self.start_flapping();
        } else if more_urgent || (failure.is_news && (!self.flapping || self.acked)) {
            self.news.get_or_insert(Event::Changed);
        }
    }

    /// When the next escalation or reminder is due, and which it is.
    pub fn next_nudge(&self, policy: &Policy) -> Option<(Time, Event)> {
        let told = self.told.filter(|_| !self.acked)?;
        let escalation = policy.escalate.filter(|escalation| escalation.to < self.level);
        let escalation = escalation.map(|escalation| (told.unheeded_since + escalation.after.0, Event::Escalated));
        let reminder = policy.remind_every(self.level).map(|every| (told.last + every, Event::Reminder));
        escalation.into_iter().chain(reminder).min_by_key(|&(time, _)| time)
    }

    /// What on-call should be told now, if anything.
    pub fn due(&self, policy: &Policy, now: Time) -> Option<Event> {
        let Some(told) = self.told else { return Some(if self.flapping { Event::Flapping } else { Event::Opened }) };
        let escalates = policy
            .escalate
            .is_some_and(|escalation| escalation.to < self.level && told.unheeded_since + escalation.after.0 <= now);
        match self.next_nudge(policy) {
            // It carries the latest evidence, so it serves for any other news too.
            Some(_) if escalates => Some(Event::Escalated),
            nudge => self.news.or(nudge.filter(|&(time, _)| time <= now).map(|(_, event)| event)),
        }
    }

    pub fn mark_told(&mut self, event: Event, policy: &Policy, now: Time) {
        if let (Event::Escalated, Some(escalation)) = (event, policy.escalate) {
            (self.level, self.escalated) = (escalation.to, true);
        }
        // An acknowledgement was for the trouble as it then was.
        let voids_ack = event == Event::Changed && std::mem::take(&mut self.acked);
        let unheeded_since = self.told.filter(|_| !voids_ack).map_or(now, |told| told.unheeded_since);
        (self.told, self.news) = (Some(Told { last: now, unheeded_since }), None);
    }
}
