use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use serde::{Deserialize, Serialize};

use super::{
    Change, IncidentContext, OpenIncident,
    blindness::BlindSpots,
    incident::{Failure, IncidentState, is_default},
};
use crate::{
    audits::{Memory, is_run_failure},
    model::{Event, Finding, Reason, Time, Verdict},
};

/// One subject's state. It is stored as JSON, so fields are only ever added.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SubjectState {
    pub(super) track: IncidentState,
    pub(super) memory: Memory,
    /// The last finding that was recorded.
    pub(super) shown: Option<(Verdict, Reason)>,
    /// Counted up to the threshold only, so that a lasting unknown is no change.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) unknown_runs: u32,
    /// For the job as a whole: runs in a row that verified nothing.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) barren_runs: u32,
    /// For the job as a whole: runs in a row that left anything unknown, counted as far as retries depend on it.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) runs_with_unknowns: u32,
    /// It is, or was, among the subjects of the open blindness incident.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) listed: bool,
    /// Since when runs have ended without reaching it.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) waiting_since: Option<Time>,
    /// Of the last recorded summary and details.
    #[serde(skip)]
    digest: u64,
}

impl SubjectState {
    pub fn open(&self) -> Option<&OpenIncident> {
        self.track.open()
    }

    /// The common case, worth a shortcut: it passed, and passes again in the same way.
    pub(super) fn is_unmoved_by(&self, finding: &Finding, memory: Option<&Memory>) -> bool {
        let same = self
            .shown
            .as_ref()
            .is_some_and(|(verdict, reason)| *verdict == finding.verdict && *reason == finding.reason);
        let is_same_pass = same && finding.verdict == Verdict::Pass && self.track.is_settled();
        (is_same_pass && memory.is_none_or(|memory| *memory == self.memory)) || self.memory.outdates(finding)
    }

    pub(super) fn observe(
        &mut self,
        finding: Finding,
        memory: Option<Memory>,
        spots: &mut BlindSpots,
        change: &mut Change,
        context: &IncidentContext<'_>,
    ) {
        let policy = context.policy;
        let remembers_more =
            memory.filter(|memory| *memory != self.memory).map(|memory| self.memory = memory).is_some();
        let is_unknown = finding.verdict == Verdict::Unknown;
        self.count_unknown(is_unknown.then_some(&finding), policy.unknown_runs, spots);
        self.waiting_since =
            (finding.reason == Finding::NOT_REACHED).then(|| self.waiting_since.unwrap_or(context.now));
        match finding.verdict {
            Verdict::Fail => {
                let level = if is_run_failure(&finding.reason) { context.failure_level } else { context.level };
                let is_news = self.track.open().is_some_and(|open| open.evidence.reason != finding.reason);
                let failure = Failure { evidence: (&finding).into(), level, fail_runs: policy.fail_runs, is_news };
                self.track.fail(failure, context.now, context.new_id);
            }
            Verdict::Pass if finding.reason != Finding::NOT_DUE => {
                let resolved = self.track.pass(context.level, policy.recover_runs, context.now, context.new_id);
                change.end_incident(resolved, Event::Resolved, || (&finding).into());
            }
            Verdict::Pass | Verdict::Unknown => {}
        }
        change.finding = (self.shows_anew(&finding) || remembers_more).then_some(finding);
    }

    pub(super) fn count_unknown(&mut self, unknown: Option<&Finding>, threshold: u32, spots: &mut BlindSpots) {
        self.unknown_runs = if unknown.is_some() { (self.unknown_runs + 1).min(threshold) } else { 0 };
        if let Some(finding) = unknown.filter(|_| self.unknown_runs == threshold) {
            spots.add(finding, !std::mem::replace(&mut self.listed, true));
        }
    }

    /// Notes the finding as the recorded one, and says whether it differs. A pass differs only by its
    /// reason: writing down every changing detail of every healthy subject would be most of our work.
    pub(super) fn shows_anew(&mut self, finding: &Finding) -> bool {
        let hash =
            || BuildHasherDefault::<DefaultHasher>::default().hash_one((&finding.summary, finding.details.as_json()));
        let digest = if finding.verdict == Verdict::Pass { 0 } else { hash() };
        let shown = Some((finding.verdict, finding.reason.clone()));
        let differs = self.shown != shown || self.digest != digest;
        (self.shown, self.digest) = (shown, digest);
        differs
    }
}
