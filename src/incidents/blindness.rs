//! Opens and resolves a job's blindness incident: the one incident for everything that the job cannot verify.

use std::collections::HashSet;

use super::{
    Change, Evidence, IncidentContext, JobState, SubjectState,
    blind_spots::BlindSpots,
    change::WHOLE_JOB,
    incident_state::{IncidentState, Phase},
    open_incident::Failure,
    retries::QUICK_RETRIES,
    second_read::SourceLength,
};
use crate::{
    audits::Memory,
    model::{Event, Finding, Tally, Verdict, say},
};

/// What a run found about the job as a whole.
pub(super) struct WholeJobResult {
    /// An `unknown` that is about no single subject, such as a source that cannot be read.
    pub trouble: Option<Finding>,
    /// What to remember about the job as a whole. `None` keeps what is remembered.
    pub memory: Option<Memory>,
    pub blind_spots: BlindSpots,
    pub source_length: SourceLength,
    pub tally: Tally,
}

impl JobState {
    /// Updates the state of the job as a whole, and adds what that changes to the run's `changes`.
    pub(super) fn settle_blindness(
        &mut self,
        result: WholeJobResult,
        changes: &mut Vec<Change>,
        context: &IncidentContext<'_>,
    ) {
        let mut sees_again = false;
        let change = self.edit(WHOLE_JOB.into(), context, |state, change| {
            sees_again = update_whole_job(state, result, change, context);
        });
        changes.extend(change);
        if sees_again {
            self.forget_reported_blind_spots(changes);
        }
    }

    /// Makes every subject count as new to the next blindness incident.
    fn forget_reported_blind_spots(&mut self, changes: &mut Vec<Change>) {
        // A subject may be stored only once in a run, so one that has a change already gets no other.
        let already_changed: HashSet<String> = changes.iter().map(|change| change.key.clone()).collect();
        for (key, state) in self.states.iter_mut().filter(|(_, state)| state.is_reported_blind) {
            state.is_reported_blind = false;
            if !already_changed.contains(&**key) {
                changes.push(Change::to(key.to_string()));
            }
        }
    }
}

/// Returns whether the job was blind and can now see again.
fn update_whole_job(
    state: &mut SubjectState,
    result: WholeJobResult,
    change: &mut Change,
    context: &IncidentContext<'_>,
) -> bool {
    let WholeJobResult { trouble, memory, mut blind_spots, source_length, tally } = result;
    let policy = context.policy;
    state.row_count = source_length.row_count;
    state.doubt = source_length.doubt;
    if let Some(memory) = memory {
        state.memory = memory;
    }
    count_runs_with_unknowns(state, tally, policy.unknown_runs);

    let had_trouble = state.unknown_runs > 0;
    let has_trouble = trouble.is_some();
    state.count_unknown(trouble.as_ref(), policy.unknown_runs, &mut blind_spots);
    // Once the trouble is over, a pass takes its place on the pages.
    let finding = trouble.or_else(|| had_trouble.then(|| can_see_again(context)));
    if let Some(finding) = finding
        && state.record(&finding)
    {
        change.finding = Some(finding);
    }

    if let Some(evidence) = blind_spots.evidence(context.job, tally, context.language) {
        // A dismissal was for the subjects that were unknown then, and does not cover new ones.
        if blind_spots.has_grown && state.incident.phase == Phase::Dismissed {
            state.incident.end();
        }
        let verifies_nothing = state.fully_unknown_runs >= policy.unknown_runs;
        let level = if verifies_nothing { context.level } else { policy.unknown_level };
        // `unknown_runs` has been waited for already, so one failure opens the incident.
        let failure = Failure { evidence, level, fail_runs: 1, is_different: blind_spots.has_grown };
        state.incident.fail(failure, context.now, context.new_id);
        return false;
    }

    // New unknowns in place of the old ones do not show that the job can see.
    let is_mostly_unknown = tally.unknown > tally.pass + tally.fail;
    let is_still_in_doubt = has_trouble || is_mostly_unknown || (had_trouble && tally.unknown > 0);
    let has_never_been_blind = state.incident == IncidentState::default();
    if is_still_in_doubt || has_never_been_blind {
        return false;
    }

    let was_blind = state.incident.phase != Phase::Clear;
    let resolved = state.incident.pass(policy.unknown_level, policy.recover_runs, context.now, context.new_id);
    if let Some(incident) = resolved {
        change.end_incident(incident, Event::Resolved, Evidence::from(&can_see_again(context)));
    }
    was_blind && state.incident.phase == Phase::Clear
}

/// Both counts stop where nothing more depends on them, so that lasting unknowns need no write.
fn count_runs_with_unknowns(state: &mut SubjectState, tally: Tally, threshold: u32) {
    let has_unknowns = tally.unknown > 0;
    let is_fully_unknown = has_unknowns && tally.pass + tally.fail == 0;
    state.fully_unknown_runs = if is_fully_unknown { (state.fully_unknown_runs + 1).min(threshold) } else { 0 };
    state.runs_with_unknowns = if has_unknowns { (state.runs_with_unknowns + 1).min(QUICK_RETRIES) } else { 0 };
}

fn can_see_again(context: &IncidentContext<'_>) -> Finding {
    let job = context.job;
    let summary = say!(context.language, "{job} can verify its subjects again", "{job} 已恢复正常巡检");
    Finding { subject: None, ..Finding::new(WHOLE_JOB, Verdict::Pass, "verified", summary) }
}
