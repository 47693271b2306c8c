//! The changes that a person makes to a job's state: acknowledging and dismissing.

use chrono::TimeDelta;

use super::{
    Change, Dismissal, Evidence, IncidentContext, JobState, Note, Notice, OpenIncident, SubjectState,
    change::subject_of,
};
use crate::model::{Event, say};

/// The reason of the alert that ends a dismissed incident.
pub const DISMISSED: &str = "dismissed";
/// How long a dismissal waits for a failure that has not come yet. Without an end, it would one day hide a real one.
const AWAIT_FAILURE_FOR: TimeDelta = TimeDelta::days(7);

/// What came of acknowledging some incidents.
#[derive(Default)]
pub struct Acked {
    pub changes: Vec<Change>,
    /// The incidents that are open, whether or not they had been acknowledged in the same way before.
    pub open: usize,
    /// The incidents for which this is a new acknowledgement.
    pub new: Vec<i64>,
}

impl JobState {
    /// Stops the reminders and escalation of the open incidents that are `wanted`, and tells the group who has them.
    pub fn ack(&mut self, is_wanted: impl Fn(i64) -> bool, note: &Note, context: &IncidentContext<'_>) -> Acked {
        let wanted = self.open_incidents().filter(|(_, open)| is_wanted(open.id));
        let mut wanted: Vec<(i64, String)> = wanted.map(|(key, open)| (open.id, key.to_owned())).collect();
        wanted.sort_unstable();

        let mut acked = Acked { open: wanted.len(), ..Acked::default() };
        for (id, key) in wanted {
            let mut notice = None;
            let change = self.edit(key.clone(), context, |state, _| {
                let Some(open) = state.incident.open_mut() else { return };
                let earlier = open.acknowledge(note, context.now);
                if earlier.as_ref() != Some(note) {
                    acked.new.push(id);
                }
                // Another note from the same person is nothing that the group must hear.
                if earlier.is_none_or(|earlier| earlier.by != note.by) && !open.audience.is_empty() {
                    notice = Some(Box::new(notice_of_ack(open, note, context)));
                }
            });
            acked.changes.extend(change);

            // The edit may have had an alert of its own to send, which may have cancelled the acknowledgement.
            let open = self.states.get(key.as_str()).and_then(|state| state.open());
            if notice.is_some() && open.is_some_and(|open| open.acked) {
                acked.changes.push(Change { notice, ..Change::to(key) });
            }
        }
        acked
    }

    /// Ends an incident because its failure is intended. Returns `None` if the incident is not open.
    pub fn dismiss(&mut self, incident: i64, note: &Note, context: &IncidentContext<'_>) -> Option<Vec<Change>> {
        let (key, _) = self.open_incidents().find(|(_, open)| open.id == incident)?;
        let key = key.to_owned();
        let language = context.language;
        let name = subject_of(&key).unwrap_or(context.job);
        let who = note.who(language);
        let why = note.in_brackets(language);
        let summary = say!(
            language,
            "{who} dismissed {name} as intended{why}",
            "{who} 已将 {name} 标记为预期情况，不再告警{why}"
        );

        let dismissal = Dismissal { at: context.now, note: note.clone(), awaits_failure_until: None };
        let change = self.edit(key, context, |state, change| {
            let Some(incident) = state.incident.dismiss(dismissal) else { return };
            change.drop_incident(incident, DISMISSED, summary);
            if let Some(notice) = &mut change.notice {
                notice.by.clone_from(&note.by);
            }
        });
        Some(Vec::from_iter(change))
    }

    /// Dismisses the failure that a subject without an open incident is about to have. Returns `None` for a subject
    /// that the job does not know.
    pub fn dismiss_in_advance(
        &mut self,
        subject: &str,
        note: &Note,
        context: &IncidentContext<'_>,
    ) -> Option<Vec<Change>> {
        self.states.get(subject_of(subject)?)?;
        let awaits_failure_until = Some(context.now + AWAIT_FAILURE_FOR);
        let dismissal = Dismissal { at: context.now, note: note.clone(), awaits_failure_until };
        let change = self.edit(subject.to_owned(), context, |state, _| state.incident.dismiss_in_advance(dismissal));
        Some(Vec::from_iter(change))
    }

    /// The number of the subject's open incident.
    pub fn open_id(&self, subject: &str) -> Option<i64> {
        Some(self.states.get(subject)?.open()?.id)
    }

    /// Counts the subjects that fail on purpose.
    pub fn dismissed_failures(&self) -> u64 {
        self.states.values().filter(|state| SubjectState::fails_on_purpose(state)).count() as u64
    }
}

fn notice_of_ack(open: &OpenIncident, note: &Note, context: &IncidentContext<'_>) -> Notice {
    let language = context.language;
    let who = note.who(language);
    let why = note.in_brackets(language);
    let trouble = &open.evidence.summary;
    let summary = say!(language, "{who} has it{why}: {trouble}", "{who} 已接手{why}：{trouble}");
    let evidence = Evidence { summary, ..open.evidence.clone() };
    Notice { by: note.by.clone(), ..Notice::to_audience(open, Event::Acked, evidence) }
}
