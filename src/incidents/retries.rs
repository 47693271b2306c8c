//! Trying again what a run left unknown, so that a daily job is not blind for a day before anyone hears of it.

use chrono::TimeDelta;

use super::{JobState, Policy, change::WHOLE_JOB};
use crate::{
    audits::Outcome,
    model::{Tally, Time, Verdict},
};

/// The manual promises a retry within five minutes. This leaves one of them for the run itself.
const SOON: TimeDelta = TimeDelta::minutes(4);
/// The wait once on-call knows. A site that blocks us is not helped by being asked every few minutes.
const LATER: TimeDelta = TimeDelta::hours(1);
/// How many runs in a row are followed by a retry soon, whatever `unknown_runs` is.
pub(super) const QUICK_RETRIES: u32 = 6;
/// A retry this close to the next slot is left to that slot.
const NEAR_SLOT: TimeDelta = TimeDelta::minutes(1);

impl JobState {
    /// When to follow up the run that has just been settled. `None` if the next slot is soon enough.
    pub fn retry_at(&self, tally: Tally, policy: &Policy, now: Time, next_slot: Time) -> Option<Time> {
        self.second_read_at(now, next_slot).or_else(|| self.retry_unknown_at(tally, policy, now, next_slot))
    }

    /// When to try again what the run left unknown.
    fn retry_unknown_at(&self, tally: Tally, policy: &Policy, now: Time, next_slot: Time) -> Option<Time> {
        if tally.unknown == 0 || next_slot <= now + SOON + NEAR_SLOT {
            return None;
        }
        let whole_job = self.states.get(WHOLE_JOB)?;
        let cannot_read_source = self.last_finding(WHOLE_JOB).is_some_and(|(_, reason)| reason == "source_error");
        let is_unreported = self.states.values().any(|state| (1..policy.unknown_runs).contains(&state.unknown_runs));
        let is_recent = whole_job.runs_with_unknowns < QUICK_RETRIES;
        let wait = if cannot_read_source || is_unreported || is_recent { SOON } else { LATER };
        let retry_at = now + wait;
        (retry_at + NEAR_SLOT < next_slot).then_some(retry_at)
    }

    /// Takes the subjects that already have a verdict out of a retry.
    /// They are not probed again, and their thresholds go on counting scheduled runs.
    pub fn keep_only_unknown(&self, outcome: &mut Outcome) {
        let mut carry_over = |subject: &str| match self.last_finding(subject) {
            _ if self.states.get(subject).is_some_and(|state| state.doubt.is_some()) => false,
            Some((verdict @ (Verdict::Pass | Verdict::Fail), _)) => {
                outcome.carried_over.add(Tally::from_iter([verdict]));
                outcome.unjudged.insert(subject.to_owned());
                true
            }
            _ => false,
        };
        outcome.judged.retain(|judged| !judged.finding.subject.as_deref().is_some_and(&mut carry_over));
        outcome.targets.retain(|target| !carry_over(&target.subject));
    }
}
