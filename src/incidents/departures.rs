//! Forgets the subjects that a job's source no longer lists, and ends their incidents.

use std::collections::HashSet;

use super::{
    Change, Evidence, IncidentContext, JobState, OpenIncident, SubjectState, change::WHOLE_JOB, incident_state::Phase,
};
use crate::{
    audits::Outcome,
    model::{Language, UpgradeStep, say},
};

/// Why a subject is no longer audited.
#[derive(Clone, Copy, PartialEq)]
enum Departure {
    /// The same thing is still audited, under another name.
    Renamed,
    /// The source lists it, but the job does not select it.
    Excluded,
    LeftSource,
}

impl Departure {
    fn of(subject: &str, outcome: &Outcome) -> Departure {
        if outcome.renamed.contains(subject) {
            Departure::Renamed
        } else if outcome.excluded.contains(subject) {
            Departure::Excluded
        } else {
            Departure::LeftSource
        }
    }

    fn reason(self) -> &'static str {
        match self {
            Departure::Excluded => "excluded",
            Departure::Renamed | Departure::LeftSource => "left_source",
        }
    }

    fn summary(self, subject: &str, language: Language) -> String {
        match self {
            Departure::Renamed => {
                let step = UpgradeStep::NESTED_FOLDERS;
                say!(
                    language,
                    "{subject} is now audited under the path of each folder of that name {step}",
                    "{subject} 现已按同名文件夹各自的路径分别巡检 {step}"
                )
            }
            Departure::Excluded => say!(
                language,
                "{subject} is no longer audited: it is disabled, or the job no longer selects it",
                "{subject} 不再巡检：已被停用，或不再属于任务的巡检范围"
            ),
            Departure::LeftSource => say!(
                language,
                "{subject} is no longer audited: the source no longer lists it",
                "{subject} 不再巡检：已从数据源中消失"
            ),
        }
    }
}

impl JobState {
    pub(super) fn remove_departed(&mut self, outcome: &Outcome, context: &IncidentContext<'_>) -> Vec<Change> {
        // A subject that is missing from a partial listing may still be there.
        if !outcome.is_complete || self.states.is_empty() {
            return Vec::new();
        }
        let judged = outcome.findings().filter_map(|finding| finding.subject.as_deref());
        let present: HashSet<&str> = judged.chain(outcome.unjudged.iter().map(String::as_str)).collect();

        // During a hold, a subject whose departure would be a first alert is kept.
        // The alert is sent when the hold ends, or never if the subject has come back by then.
        let waits_for_hold = |subject: &str, state: &SubjectState| {
            let is_untold = state.open().is_none_or(|open| open.told.is_none());
            outcome.announces_departures && is_untold && (context.is_held)(Some(subject))
        };
        let mut absent: Vec<String> = Vec::new();
        for key in self.states.keys() {
            if **key != *WHOLE_JOB && !present.contains(&**key) {
                absent.push(key.to_string());
            }
        }
        absent.sort_unstable();

        let mut changes = Vec::new();
        for subject in absent {
            let state = &self.states[subject.as_str()];
            let is_certain = !outcome.may_be_cut_short
                || outcome.renamed.contains(&subject)
                || state.doubt.is_some_and(|doubt| doubt.is_confirmed_at(context.now));
            if !is_certain {
                let delays_alert = outcome.announces_departures || state.open().is_some();
                changes.extend(self.doubt(subject, delays_alert, context));
            } else if !waits_for_hold(&subject, state)
                && let Some(state) = self.states.remove(subject.as_str())
            {
                changes.push(depart(subject, state, outcome, context));
            }
        }
        changes
    }
}

fn depart(subject: String, mut state: SubjectState, outcome: &Outcome, context: &IncidentContext<'_>) -> Change {
    let departure = Departure::of(&subject, outcome);
    let summary = departure.summary(&subject, context.language);
    let is_expected = departure == Departure::Renamed
        || outcome.paused.contains(&subject)
        || state.memory.leaves_when_done(context.now)
        || state.incident.phase == Phase::Dismissed
        || state.incident.awaits_failure(context.now);

    let mut incident = state.incident.end();
    // For some kinds a subject that vanishes is itself trouble, so on-call hears of it even with no incident open.
    if outcome.announces_departures && !is_expected {
        let open = incident.get_or_insert_with(|| {
            let evidence = Evidence::dropped(departure.reason(), summary.clone());
            OpenIncident::new((context.new_id)(), context.now, context.level, evidence)
        });
        if open.audience.is_empty() {
            open.audience = context.sink_names(open.level, Some(&subject));
        }
    }

    let mut change = Change::to(subject);
    if let Some(incident) = incident {
        change.drop_incident(incident, departure.reason(), summary);
    }
    change
}
