//! Waits for a second read before it believes that rows have left a source, which may only have been half written.

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};

use super::{Change, IncidentContext, JobState, change::WHOLE_JOB};
use crate::{
    audits::Outcome,
    model::{Finding, Time, Verdict},
};

/// A read that comes sooner after the first may have met the same rewrite, and confirms nothing.
const MIN_GAP: TimeDelta = TimeDelta::seconds(3);
/// When the second read is made, if an alert waits for it and the job's next slot is later.
const SECOND_READ_AFTER: TimeDelta = TimeDelta::seconds(30);

/// Marks what one read has shown, and a second must confirm.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Doubt {
    /// The time of the first read, if this process made it. Any read after a restart counts as later.
    #[serde(skip)]
    since: Option<Time>,
    /// Whether someone would be told, so that the second read should not wait for the next slot.
    delays_alert: bool,
}

impl Doubt {
    pub fn new(now: Time, delays_alert: bool) -> Doubt {
        Doubt { since: Some(now), delays_alert }
    }

    pub fn is_confirmed_at(self, now: Time) -> bool {
        // A clock that was set back must not put off the confirmation until it has caught up.
        self.since.is_none_or(|since| (now - since).abs() >= MIN_GAP)
    }
}

/// How many rows a job's source has.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct SourceLength {
    /// The count at the last read that was believed.
    pub row_count: usize,
    /// Set while later reads have had fewer rows, and that is not confirmed.
    pub doubt: Option<Doubt>,
}

impl JobState {
    /// Returns what is known of the source's length once this run is taken in.
    pub(super) fn source_length_after(&self, outcome: &Outcome, now: Time) -> SourceLength {
        let before = match self.states.get(WHOLE_JOB) {
            Some(state) => SourceLength { row_count: state.row_count, doubt: state.doubt },
            None => SourceLength::default(),
        };
        let Some(row_count) = outcome.combined_rows else { return before };

        if row_count >= before.row_count || before.doubt.is_some_and(|doubt| doubt.is_confirmed_at(now)) {
            return SourceLength { row_count, doubt: None };
        }
        SourceLength { doubt: before.doubt.or(Some(Doubt::new(now, false))), ..before }
    }

    /// Takes the findings that would turn a verdict around out of a run whose source has just lost rows.
    pub(super) fn withhold_reversals(&mut self, outcome: &mut Outcome, context: &IncidentContext<'_>) -> Vec<Change> {
        let withheld =
            outcome.judged.extract_if(.., |judged| self.is_unconfirmed_reversal(&judged.finding, context.now));
        let subjects: Vec<String> = withheld.filter_map(|judged| judged.finding.subject).collect();

        let mut changes = Vec::new();
        for subject in subjects {
            outcome.unjudged.insert(subject.clone());
            changes.extend(self.doubt(subject, true, context));
        }
        changes
    }

    fn is_unconfirmed_reversal(&self, finding: &Finding, now: Time) -> bool {
        let Some(state) = finding.subject.as_deref().and_then(|subject| self.states.get(subject)) else { return false };
        let opposite = match finding.verdict {
            Verdict::Pass => Verdict::Fail,
            Verdict::Fail => Verdict::Pass,
            Verdict::Unknown => return false,
        };
        let is_reversal = state.recorded.as_ref().is_some_and(|(verdict, _)| *verdict == opposite);
        is_reversal && !state.doubt.is_some_and(|doubt| doubt.is_confirmed_at(now))
    }

    /// Notes that a subject waits for a second read, unless it does already.
    pub(super) fn doubt(
        &mut self,
        subject: String,
        delays_alert: bool,
        context: &IncidentContext<'_>,
    ) -> Option<Change> {
        self.edit(subject, context, |state, _| {
            state.doubt.get_or_insert(Doubt::new(context.now, delays_alert));
        })
    }

    /// Returns when to make the second read, if an alert waits for it and the next slot is not about as soon.
    pub(super) fn second_read_at(&self, now: Time, next_slot: Time) -> Option<Time> {
        let awaited = self.states.values().filter_map(|state| state.doubt).filter(|doubt| doubt.delays_alert);
        let times = awaited.filter_map(|doubt| doubt.since).map(|since| since + SECOND_READ_AFTER);
        // A time that has passed was used for a read that failed, and that has retries of its own.
        let due = times.filter(|due| *due > now).min()?;
        (due + MIN_GAP < next_slot).then_some(due)
    }
}
