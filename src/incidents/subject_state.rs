//! Everything that is kept about one subject between runs.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use serde::{Deserialize, Serialize};

use super::{
    Dismissal, IncidentContext, OpenIncident,
    blind_spots::BlindSpots,
    incident_state::{IncidentState, Phase, is_default},
    open_incident::Failure,
    second_read::Doubt,
};
use crate::{
    audits::Memory,
    model::{Finding, Level, Reason, Time, Verdict},
};

/// The state of one subject, or of the job as a whole. It is stored as JSON, so fields are only ever added.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SubjectState {
    #[serde(rename = "track")]
    pub(super) incident: IncidentState,
    /// What the job's rule remembers about the subject.
    pub(super) memory: Memory,
    /// The verdict and reason of the last finding that was recorded.
    #[serde(rename = "shown")]
    pub(super) recorded: Option<(Verdict, Reason)>,
    /// The unknown runs in a row. The count stops at the threshold, so that a lasting unknown needs no write.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) unknown_runs: u32,
    /// For the job as a whole: the runs in a row that verified nothing.
    #[serde(rename = "barren_runs", skip_serializing_if = "is_default")]
    pub(super) fully_unknown_runs: u32,
    /// For the job as a whole: the runs in a row that left anything unknown, counted as far as retries depend on it.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) runs_with_unknowns: u32,
    /// Whether the job's open blindness incident has named this subject, so that it is not reported as new again.
    #[serde(rename = "listed", skip_serializing_if = "is_default")]
    pub(super) is_reported_blind: bool,
    /// Since when runs have ended without reaching the subject.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) waiting_since: Option<Time>,
    /// Set while a second read must confirm that the subject has left, or that the loss of rows has changed its
    /// verdict. For the job as a whole: that its source has fewer rows than `row_count`.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) doubt: Option<Doubt>,
    /// For the job as a whole: how many rows its source has, if its verdicts depend on that.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) row_count: usize,
    /// A hash of the last recorded summary and details.
    #[serde(skip)]
    digest: u64,
}

/// What a finding did to a subject, beyond changing its state.
pub(super) struct Observed {
    pub resolved: Option<OpenIncident>,
    /// Whether the finding must be stored, because it or the rule's memory has changed.
    pub must_record: bool,
}

impl SubjectState {
    pub fn open(&self) -> Option<&OpenIncident> {
        self.incident.open()
    }

    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    pub fn dismissal(&self, now: Time) -> Option<&Dismissal> {
        self.incident.dismissal(now)
    }

    /// Whether the subject's last finding is a failure that has been dismissed.
    pub fn fails_on_purpose(&self) -> bool {
        self.incident.phase == Phase::Dismissed && matches!(self.recorded, Some((Verdict::Fail, _)))
    }

    /// Whether the open incident must be edited now, even though there is no new finding.
    pub(super) fn needs_attention(&self, subject: Option<&str>, context: &IncidentContext<'_>) -> bool {
        let Some(open) = self.open() else { return false };
        let route = (context.route)(open.level, subject);
        self.configured_level(open, subject, context) != open.level
            || open.has_just_been_seen(&route)
            || (open.due(&route, context).is_some() && !(context.is_held)(subject))
    }

    /// Gives the open incident the level that the configuration has for it now.
    pub(super) fn apply_configured_level(&mut self, subject: Option<&str>, context: &IncidentContext<'_>) {
        let Some(open) = self.open() else { return };
        let level = self.configured_level(open, subject, context);
        if let Some(open) = self.incident.open_mut() {
            open.set_configured_level(level, context.policy);
        }
    }

    fn configured_level(&self, open: &OpenIncident, subject: Option<&str>, context: &IncidentContext<'_>) -> Level {
        let policy = context.policy;
        let unescalated = match subject {
            Some(_) => (context.level_for)(&open.evidence.reason),
            // Only a run can tell which of its two levels a blindness incident should have.
            None if [context.level, policy.unknown_level].contains(&open.level) => open.level,
            None if self.fully_unknown_runs >= policy.unknown_runs => context.level,
            None => policy.unknown_level,
        };
        open.level_given(unescalated, policy)
    }

    /// Whether the finding can be skipped. This is a shortcut for the commonest case, in which a healthy
    /// subject passes again in the same way.
    pub(super) fn is_unchanged_by(&self, finding: &Finding, memory: Option<&Memory>) -> bool {
        let is_same_pass = finding.verdict == Verdict::Pass && self.has_recorded(finding) && self.incident.is_settled();
        let is_same_memory = || memory.is_none_or(|memory| *memory == self.memory);
        (is_same_pass && self.doubt.is_none() && is_same_memory()) || self.memory.outdates(finding)
    }

    pub(super) fn passes_quietly(&self) -> bool {
        matches!(self.recorded, Some((Verdict::Pass, _))) && self.incident.is_settled() && self.doubt.is_none()
    }

    fn has_recorded(&self, finding: &Finding) -> bool {
        let Some((verdict, reason)) = &self.recorded else { return false };
        *verdict == finding.verdict && *reason == finding.reason
    }

    /// Takes in a run's finding about this subject. `memory` is `None` to keep what is remembered.
    pub(super) fn observe(
        &mut self,
        finding: &Finding,
        memory: Option<Memory>,
        blind_spots: &mut BlindSpots,
        context: &IncidentContext<'_>,
    ) -> Observed {
        let policy = context.policy;
        self.doubt = None;

        let new_memory = memory.filter(|memory| *memory != self.memory);
        let has_new_memory = new_memory.is_some();
        if let Some(memory) = new_memory {
            self.memory = memory;
        }

        let unknown = (finding.verdict == Verdict::Unknown).then_some(finding);
        self.count_unknown(unknown, policy.unknown_runs, blind_spots);
        if finding.reason == Finding::NOT_REACHED {
            self.waiting_since.get_or_insert(context.now);
        } else {
            self.waiting_since = None;
        }

        let mut resolved = None;
        match finding.verdict {
            Verdict::Fail => {
                let failure = Failure {
                    evidence: finding.into(),
                    level: (context.level_for)(&finding.reason),
                    fail_runs: policy.fail_runs,
                    is_different: self.open().is_some_and(|open| open.evidence.reason != finding.reason),
                };
                self.incident.fail(failure, context.now, context.new_id);
            }
            Verdict::Pass if finding.reason != Finding::NOT_DUE => {
                let level = self.incident.last_failure_reason().map_or(context.level, |why| (context.level_for)(why));
                resolved = self.incident.pass(level, policy.recover_runs, context.now, context.new_id);
            }
            // Neither "not due" nor "unknown" shows that the subject is well, so an open incident stays open.
            Verdict::Pass | Verdict::Unknown => {}
        }

        let is_new_finding = self.record(finding);
        Observed { resolved, must_record: is_new_finding || has_new_memory }
    }

    /// Counts a run towards `threshold` unknown runs in a row, and adds the finding to the blind spots once it is there.
    /// `unknown` is `None` for a run that reached a verdict.
    pub(super) fn count_unknown(&mut self, unknown: Option<&Finding>, threshold: u32, blind_spots: &mut BlindSpots) {
        let Some(finding) = unknown else {
            self.unknown_runs = 0;
            return;
        };
        self.unknown_runs = (self.unknown_runs + 1).min(threshold);
        if self.unknown_runs == threshold {
            blind_spots.add(finding, !self.is_reported_blind);
            self.is_reported_blind = true;
        }
    }

    /// Notes the finding as the recorded one, and returns whether it differs from the one before.
    /// A pass differs only by its reason: storing every changing detail of every healthy subject would be most of the work.
    pub(super) fn record(&mut self, finding: &Finding) -> bool {
        let digest = if finding.verdict == Verdict::Pass {
            0
        } else {
            BuildHasherDefault::<DefaultHasher>::default().hash_one((&finding.summary, finding.details.as_json()))
        };
        let differs = !self.has_recorded(finding) || self.digest != digest;
        self.recorded = Some((finding.verdict, finding.reason.clone()));
        self.digest = digest;
        differs
    }
}
