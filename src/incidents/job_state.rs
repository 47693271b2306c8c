//! The state of all of one job's subjects, and the changes that concern one subject at a time.
//!
//! `settling.rs` takes in a whole run.

use std::collections::HashMap;

use super::{
    Change, Evidence, IncidentContext, OpenIncident, SubjectState,
    blind_spots::BlindSpots,
    change::{WHOLE_JOB, key_of, subject_of},
    incident_state::Phase,
    notice::Notice,
};
use crate::{
    audits::{Memory, Past},
    model::{Event, Finding, Tally, Time, Verdict, say},
};

/// Each method that changes the state returns what it changed, for the caller to store.
#[derive(Debug, Default)]
pub struct JobState {
    /// By subject. The state of the job as a whole is under `WHOLE_JOB`.
    pub(super) states: HashMap<Box<str>, SubjectState>,
}

impl Extend<(String, SubjectState)> for JobState {
    fn extend<I: IntoIterator<Item = (String, SubjectState)>>(&mut self, states: I) {
        self.states.extend(states.into_iter().map(|(key, state)| (key.into(), state)));
    }
}

/// Changes.
impl JobState {
    /// Takes in one finding, which says nothing about the other subjects.
    pub fn observe(&mut self, finding: Finding, memory: Option<Memory>, context: &IncidentContext<'_>) -> Vec<Change> {
        Vec::from_iter(self.take_finding(finding, memory, &mut BlindSpots::default(), context))
    }

    /// Replaces what the rule remembers about a subject.
    pub fn remember(&mut self, subject: &str, memory: Memory, context: &IncidentContext<'_>) -> Vec<Change> {
        Vec::from_iter(self.edit(subject.to_owned(), context, |state, _| state.memory = memory))
    }

    /// Ends a subject's incident whatever the thresholds, and forgets the subject.
    pub fn conclude(&mut self, subject: &str, event: Event, evidence: Evidence) -> Vec<Change> {
        let Some(mut state) = self.states.remove(subject) else { return Vec::new() };
        let mut change = Change::to(subject.to_owned());
        if let Some(incident) = state.incident.end() {
            change.end_incident(incident, event, evidence);
        }
        vec![change]
    }

    /// Sends one alert, for an incident that is over as soon as it opens.
    /// During a hold it is recorded and not sent, unless its event is one that sinks must opt in to.
    pub fn mention(&self, event: Event, finding: &Finding, context: &IncidentContext<'_>) -> Vec<Change> {
        let subject = finding.subject.as_deref();
        let mut incident = OpenIncident::new((context.new_id)(), context.now, context.level, finding.into());
        if event.is_opt_in() || !(context.is_held)(subject) {
            incident.audience = context.sink_names(context.level, subject);
        }

        let mut change = Change::to(key_of(finding));
        change.end_incident(incident, event, finding.into());
        // The alert may say "opened", but the history must show the incident as over.
        if let Some(ended) = &mut change.ended
            && !event.is_opt_in()
        {
            ended.event = Event::Completed;
        }
        vec![change]
    }

    /// Sends the alerts that time, the end of a hold or a new configuration has made due. The oldest incident goes first.
    pub fn send_due(&mut self, context: &IncidentContext<'_>) -> Vec<Change> {
        let mut due = Vec::new();
        for (key, state) in &self.states {
            if let Some(open) = state.open()
                && state.needs_attention(subject_of(key), context)
            {
                due.push((open.id, key.to_string()));
            }
        }
        due.sort_unstable();
        // Even an empty edit sends what is due.
        due.into_iter().filter_map(|(_, key)| self.edit(key, context, |_, _| {})).collect()
    }

    /// Ends every incident and forgets every subject, because the job was removed or disabled.
    pub fn retire(&mut self, context: &IncidentContext<'_>) -> Vec<Change> {
        let job = context.job;
        let mut changes = Vec::new();
        for (key, mut state) in self.states.drain() {
            let mut change = Change::to(key.into());
            if let Some(incident) = state.incident.end() {
                let name = change.subject().unwrap_or(job);
                let summary = say!(
                    context.language,
                    "{name} is no longer audited: the job {job} was removed or disabled",
                    "{name} 不再巡检：任务 {job} 已被删除或停用"
                );
                change.drop_incident(incident, "job_removed", summary);
            }
            changes.push(change);
        }
        changes
    }

    pub(super) fn take_finding(
        &mut self,
        finding: Finding,
        memory: Option<Memory>,
        blind_spots: &mut BlindSpots,
        context: &IncidentContext<'_>,
    ) -> Option<Change> {
        self.edit(key_of(&finding), context, |state, change| {
            let observed = state.observe(&finding, memory, blind_spots, context);
            if let Some(incident) = observed.resolved {
                change.end_incident(incident, Event::Resolved, Evidence::from(&finding));
            }
            if observed.must_record {
                change.finding = Some(finding);
            }
        })
    }

    /// Edits one subject's state, and then adds the alert that is due about it, if any.
    /// Returns `None` if there is nothing to store.
    pub(super) fn edit(
        &mut self,
        key: String,
        context: &IncidentContext<'_>,
        edit: impl FnOnce(&mut SubjectState, &mut Change),
    ) -> Option<Change> {
        let state = self.states.entry(key.as_str().into()).or_default();
        let before = state.clone();
        let mut change = Change::to(key);
        // This comes before the edit, which must not take a new `level` in the configuration for a worse failure.
        state.apply_configured_level(change.subject(), context);
        edit(state, &mut change);

        if let Some(open) = state.incident.open_mut()
            && let Some(notice) = Notice::if_due(open, change.subject(), context)
        {
            change.notice = Some(Box::new(notice));
        }

        let has_changed = change.finding.is_some() || *state != before;
        has_changed.then_some(change)
    }
}

/// Questions.
impl JobState {
    /// The state to store with a change, or `None` if the subject has been forgotten.
    pub fn state_after(&self, change: &Change) -> Option<&SubjectState> {
        self.states.get(change.key.as_str())
    }

    /// The reason of the subject's open incident.
    pub fn open_reason(&self, subject: &str) -> Option<&str> {
        Some(&self.states.get(subject)?.open()?.evidence.reason)
    }

    /// Whether on-call has acknowledged or dismissed the subject's trouble, and so hears no more of it.
    pub fn is_acked_or_dismissed(&self, subject: &str) -> bool {
        let open = self.states.get(subject).and_then(SubjectState::open);
        self.is_dismissed(subject) || open.is_some_and(|open| open.acked)
    }

    /// When on-call acknowledged or dismissed the subject's trouble, if that still stands.
    pub fn quieted_at(&self, subject: &str, now: Time) -> Option<Time> {
        let state = self.states.get(subject)?;
        match state.open() {
            Some(open) => open.acked_at.filter(|_| open.acked),
            None => state.dismissal(now).filter(|_| self.is_dismissed(subject)).map(|dismissal| dismissal.at),
        }
    }

    /// The verdict and reason that were last recorded for the subject.
    pub fn last_finding(&self, subject: &str) -> Option<(Verdict, &str)> {
        let (verdict, reason) = self.states.get(subject)?.recorded.as_ref()?;
        Some((*verdict, reason))
    }

    /// Counts the subjects by their last recorded verdict.
    pub fn tally(&self) -> Tally {
        self.states.values().filter_map(|state| state.recorded.as_ref()).map(|(verdict, _)| *verdict).collect()
    }

    /// Whether the same pass as the subject's last would change nothing.
    pub fn passes_quietly(&self, subject: &str) -> bool {
        self.states.get(subject).is_some_and(SubjectState::passes_quietly)
    }

    pub fn has_subject(&self, subject: &str) -> bool {
        subject != WHOLE_JOB && self.states.contains_key(subject)
    }

    pub fn has_open_incidents(&self) -> bool {
        self.open_incidents().next().is_some()
    }

    /// Whether this subject is failing, or with `None`, whether any subject is.
    pub fn is_failing(&self, subject: Option<&str>) -> bool {
        match subject {
            Some(subject) => self.states.get(subject).is_some_and(|state| state.incident.is_failing()),
            None => self.states.iter().any(|(key, state)| **key != *WHOLE_JOB && state.incident.is_failing()),
        }
    }

    /// The number of states that are kept.
    pub fn size(&self) -> usize {
        self.states.len()
    }

    /// Since when runs have ended without reaching this subject.
    pub fn waiting_since(&self, subject: &str) -> Option<Time> {
        self.states.get(subject)?.waiting_since
    }

    pub(super) fn open_incidents(&self) -> impl Iterator<Item = (&str, &OpenIncident)> {
        self.states.iter().filter_map(|(key, state)| Some((&**key, state.open()?)))
    }
}

impl Past for JobState {
    fn memory(&self, subject: &str) -> &Memory {
        self.states.get(subject).map_or(&Memory::Nothing, |state| &state.memory)
    }

    fn subjects(&self) -> Box<dyn Iterator<Item = (&str, &Memory)> + '_> {
        Box::new(self.states.iter().filter_map(|(key, state)| Some((subject_of(key)?, &state.memory))))
    }

    fn is_dismissed(&self, subject: &str) -> bool {
        self.states.get(subject).is_some_and(|state| state.incident.phase == Phase::Dismissed)
    }
}
