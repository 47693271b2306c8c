//! Takes the outcome of a whole run into a job's state.

use super::{Change, IncidentContext, JobState, blind_spots::BlindSpots, blindness::WholeJobResult, change::WHOLE_JOB};
use crate::{
    audits::{Judged, Outcome},
    model::Event,
};

impl JobState {
    /// Takes in a run: first each subject's finding, then the subjects that have left, and last whether the job
    /// could see. Only what differs from before comes back as a change.
    pub fn settle(&mut self, mut outcome: Outcome, context: &IncidentContext<'_>) -> Vec<Change> {
        let tally = outcome.tally();
        let mut changes = Vec::new();
        let source_length = self.source_length_after(&outcome, context.now);
        if source_length.doubt.is_some() {
            changes = self.withhold_reversals(&mut outcome, context);
        }
        let departures = self.remove_departed(&outcome, context);

        let mut blind_spots = BlindSpots::default();
        self.states.reserve(outcome.judged.len().saturating_sub(self.size()));
        for Judged { finding, memory } in outcome.judged {
            let key = finding.subject.as_deref().unwrap_or(WHOLE_JOB);
            if self.states.get(key).is_some_and(|state| state.is_unchanged_by(&finding, memory.as_ref())) {
                continue;
            }
            let promised = outcome.announcements.remove(key);
            let change = self.take_finding(finding, memory, &mut blind_spots, context);
            if let Some(promised) = promised {
                changes.extend(self.mention(Event::Promised, &promised, context));
            }
            changes.extend(change);
        }
        changes.extend(departures);

        let whole_job =
            WholeJobResult { trouble: outcome.trouble, memory: outcome.memory, blind_spots, source_length, tally };
        self.settle_blindness(whole_job, &mut changes, context);
        changes
    }
}
