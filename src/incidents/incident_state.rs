//! One subject's state machine: clear, suspect, open or dismissed.
//!
//! These types are stored as JSON, so variants and fields are only ever added.

use serde::{Deserialize, Serialize};

use super::{Evidence, Note, OpenIncident, open_incident::Failure};
use crate::model::{Level, Reason, Time};

/// A subject flaps when it switches between pass and fail `FLAP_SWITCHES` times within `FLAP_RUNS` runs.
pub const FLAP_SWITCHES: u32 = 5;
pub const FLAP_RUNS: u32 = 20;
/// The passes in a row that resolve a flapping incident.
pub const FLAP_PASSES: u32 = 5;

/// For `skip_serializing_if`. Most subjects are well, so leaving out default fields keeps the store small.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    #[default]
    Clear,
    /// The subject is failing, but not yet for `fail_runs` runs.
    Suspect {
        runs: u32,
    },
    Open(Box<OpenIncident>),
    /// The subject fails on purpose. It is quiet until it passes, or fails for a reason that was not dismissed.
    Dismissed,
}

/// A person's word that a subject's failure is intended.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Dismissal {
    pub at: Time,
    pub note: Note,
    /// This is set while the failure has yet to come. The first one before this time is dismissed, whatever its reason.
    pub awaits_failure_until: Option<Time>,
}

/// A subject's phase, and enough of its past to notice flapping.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct IncidentState {
    #[serde(rename = "incident", skip_serializing_if = "is_default")]
    pub phase: Phase,
    /// The reasons that have been dismissed since the subject last passed.
    #[serde(skip_serializing_if = "is_default")]
    dismissed_reasons: Box<[Reason]>,
    #[serde(skip_serializing_if = "is_default")]
    dismissal: Option<Box<Dismissal>>,
    /// One bit for each recent run, the newest lowest. A bit is set if that run's verdict differed from the one before.
    #[serde(skip_serializing_if = "is_default")]
    switches: u32,
    /// Whether the last run failed. It is `None` before the first pass or failure.
    was_failing: Option<bool>,
    /// The last failure, kept while one more switch would start flapping.
    /// That switch may be a pass, and the incident that it opens needs a failure to quote.
    #[serde(skip_serializing_if = "is_default")]
    last_failure: Option<Box<Evidence>>,
}

impl IncidentState {
    pub fn open(&self) -> Option<&OpenIncident> {
        if let Phase::Open(open) = &self.phase { Some(open) } else { None }
    }

    pub fn open_mut(&mut self) -> Option<&mut OpenIncident> {
        if let Phase::Open(open) = &mut self.phase { Some(open) } else { None }
    }

    pub fn is_failing(&self) -> bool {
        matches!(self.phase, Phase::Suspect { .. } | Phase::Open(_))
    }

    /// The reason of the incident that would open if the next pass started flapping.
    pub fn last_failure_reason(&self) -> Option<&str> {
        Some(&self.last_failure.as_ref()?.reason)
    }

    /// The dismissal that keeps the subject quiet now, or that waits for its failure.
    pub fn dismissal(&self, now: Time) -> Option<&Dismissal> {
        self.dismissal.as_deref().filter(|_| self.phase == Phase::Dismissed || self.awaits_failure(now))
    }

    pub fn awaits_failure(&self, now: Time) -> bool {
        self.dismissal.as_ref().and_then(|dismissal| dismissal.awaits_failure_until).is_some_and(|until| now < until)
    }

    /// Whether one more pass would change nothing.
    pub fn is_settled(&self) -> bool {
        self.phase == Phase::Clear && self.switches == 0 && self.was_failing == Some(false)
    }

    /// Adds a run to the history of switches. Returns whether this run makes the subject start flapping.
    fn count_switch(&mut self, is_failing: bool) -> bool {
        // 20 runs have 19 steps between them.
        const WINDOW_MASK: u32 = (1 << (FLAP_RUNS - 1)) - 1;

        let has_switched = self.was_failing.is_some_and(|was_failing| was_failing != is_failing);
        self.was_failing = Some(is_failing);
        self.switches = (self.switches << 1 | u32::from(has_switched)) & WINDOW_MASK;

        let is_already_flapping = self.open().is_some_and(|open| open.flapping);
        has_switched && self.switches.count_ones() >= FLAP_SWITCHES && !is_already_flapping
    }

    /// Takes in a failed run, which may open an incident.
    pub fn fail(&mut self, failure: Failure, now: Time, new_id: impl FnOnce() -> i64) {
        if self.open().is_none()
            && self.awaits_failure(now)
            && let Some(dismissal) = &mut self.dismissal
        {
            dismissal.awaits_failure_until = None;
            self.dismissed_reasons =
                [&self.dismissed_reasons[..], std::slice::from_ref(&failure.evidence.reason)].concat().into();
        }
        if self.open().is_none() && self.dismissed_reasons.contains(&failure.evidence.reason) {
            self.phase = Phase::Dismissed;
            return;
        }

        let starts_flapping = self.count_switch(true);
        let is_one_switch_short = self.switches.count_ones() == FLAP_SWITCHES - 1;
        self.last_failure = is_one_switch_short.then(|| Box::new(failure.evidence.clone()));

        let runs = match &mut self.phase {
            Phase::Open(open) => {
                open.fail_again(failure, starts_flapping);
                return;
            }
            Phase::Suspect { runs } => *runs + 1,
            Phase::Clear | Phase::Dismissed => 1,
        };
        if starts_flapping || runs >= failure.fail_runs {
            let mut open = OpenIncident::new(new_id(), now, failure.level, failure.evidence);
            open.flapping = starts_flapping;
            self.phase = Phase::Open(Box::new(open));
        } else {
            self.phase = Phase::Suspect { runs };
        }
    }

    /// Takes in a run that passed. Returns the incident that it resolves, if any.
    pub fn pass(
        &mut self,
        level: Level,
        recover_runs: u32,
        now: Time,
        new_id: impl FnOnce() -> i64,
    ) -> Option<OpenIncident> {
        let starts_flapping = self.count_switch(false);
        if let Some(last_failure) = self.last_failure.take()
            && starts_flapping
            && self.open().is_none()
        {
            self.phase = Phase::Open(Box::new(OpenIncident::new(new_id(), now, level, *last_failure)));
        }

        if let Phase::Open(open) = &mut self.phase {
            if starts_flapping {
                open.start_flapping();
            }
            open.passes += 1;
            let passes_needed = if open.flapping { recover_runs.max(FLAP_PASSES) } else { recover_runs };
            if open.passes < passes_needed {
                return None;
            }
        }

        let resolved = self.end()?;
        // Without this, the old switches would make the next failure flap at once.
        if resolved.flapping {
            self.switches = 0;
        }
        Some(resolved)
    }

    /// Clears the subject, and returns the incident that was open.
    pub fn end(&mut self) -> Option<OpenIncident> {
        self.dismissed_reasons = Box::default();
        self.dismissal.take_if(|dismissal| dismissal.awaits_failure_until.is_none());
        if let Phase::Open(open) = std::mem::take(&mut self.phase) { Some(*open) } else { None }
    }

    /// Ends the open incident as intended, and returns it. Its runs no longer count towards flapping.
    pub fn dismiss(&mut self, dismissal: Dismissal) -> Option<OpenIncident> {
        let mut reasons = self.dismissed_reasons.to_vec();
        let open = self.end()?;
        reasons.push(open.evidence.reason.clone());
        *self = IncidentState {
            phase: Phase::Dismissed,
            dismissed_reasons: reasons.into(),
            dismissal: Some(Box::new(dismissal)),
            ..IncidentState::default()
        };
        Some(open)
    }

    pub fn dismiss_in_advance(&mut self, dismissal: Dismissal) {
        self.dismissal = Some(Box::new(dismissal));
    }
}
