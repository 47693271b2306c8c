//! All that is known about one job's subjects, and what a run changes about it.

use std::collections::{HashMap, HashSet};

use super::{
    Change, Evidence, IncidentContext, OpenIncident, Policy, SubjectState,
    blindness::{BlindSpots, sight_restored},
    change::{WHOLE_JOB, announce, dropped, subject_of},
    incident::{Failure, Incident, IncidentState},
    retries::QUICK_RETRIES,
};
use crate::{
    audits::{Judged, Memory, Outcome, Past},
    model::{Event, Finding, Tally, Time, UpgradeStep, Verdict, say},
};

#[derive(Debug, Default)]
pub struct JobState(HashMap<Box<str>, SubjectState>);

impl Extend<(String, SubjectState)> for JobState {
    fn extend<I: IntoIterator<Item = (String, SubjectState)>>(&mut self, entries: I) {
        self.0.extend(entries.into_iter().map(|(key, entry)| (key.into(), entry)));
    }
}

impl JobState {
    /// Takes in a run. Only what differs from before comes back as a change.
    pub fn settle(&mut self, mut outcome: Outcome, context: &IncidentContext<'_>) -> Vec<Change> {
        let tally = outcome.tally();
        let departures = self.departures(&outcome, context);
        let (mut changes, mut spots) = (Vec::new(), BlindSpots::default());
        self.0.reserve(outcome.judged.len().saturating_sub(self.0.len()));
        for Judged { finding, memory } in outcome.judged {
            let key = finding.subject.clone().unwrap_or_default();
            if self.0.get(&*key).is_some_and(|entry| entry.is_unmoved_by(&finding, memory.as_ref())) {
                continue;
            }
            let promised = outcome.promised.remove(&key);
            let change =
                self.step(key, context, |entry, change| entry.observe(finding, memory, &mut spots, change, context));
            changes.extend(
                promised.into_iter().flat_map(|finding| self.mention(Event::Promised, &finding, context)).chain(change),
            );
        }
        changes.extend(departures);
        self.settle_sight(outcome.trouble, outcome.memory, spots, tally, &mut changes, context);
        changes
    }

    /// Takes in one finding, with no bearing on the other subjects.
    pub fn observe(&mut self, finding: Finding, memory: Option<Memory>, context: &IncidentContext<'_>) -> Vec<Change> {
        let key = finding.subject.clone().unwrap_or_default();
        self.step(key, context, |entry, change| {
            entry.observe(finding, memory, &mut BlindSpots::default(), change, context)
        })
        .into_iter()
        .collect()
    }

    pub fn remember(&mut self, subject: &str, memory: Memory, context: &IncidentContext<'_>) -> Vec<Change> {
        self.step(subject.to_owned(), context, |entry, _| entry.memory = memory).into_iter().collect()
    }

    /// Ends a subject's incident whatever the thresholds, and forgets the subject.
    pub fn conclude(&mut self, subject: &str, event: Event, evidence: Evidence) -> Vec<Change> {
        let Some(mut entry) = self.0.remove(subject) else { return Vec::new() };
        let mut change = Change { key: subject.to_owned(), ..Change::default() };
        change.end_incident(entry.track.end(), event, || evidence);
        vec![change]
    }

    /// One alert, of an incident that is over as it opens. Like any such, a hold leaves it untold.
    pub fn mention(&self, event: Event, finding: &Finding, context: &IncidentContext<'_>) -> Vec<Change> {
        let (subject, key) = (finding.subject.as_deref(), finding.subject.clone().unwrap_or_default());
        let mut incident = OpenIncident::new((context.new_id)(), context.now, context.level, finding.into());
        if event.is_opt_in() || !(context.is_held)(subject) {
            incident.audience = (context.route)(context.level, subject);
        }
        let mut change = Change { entry: self.0.get(&*key).cloned(), key, ..Change::default() };
        change.end_incident(Some(incident), event, || finding.into());
        change
            .ended
            .iter_mut()
            .for_each(|ended| ended.event = if event.is_opt_in() { event } else { Event::Completed });
        vec![change]
    }

    pub fn open_reason(&self, subject: &str) -> Option<&str> {
        Some(&self.0.get(subject)?.open()?.evidence.reason)
    }

    /// Whether on-call has acknowledged or dismissed the subject's trouble, and so hears no more of it.
    pub fn is_quieted(&self, subject: &str) -> bool {
        self.is_dismissed(subject) || self.0.get(subject).and_then(SubjectState::open).is_some_and(|open| open.acked)
    }

    /// The verdict and reason that were last recorded.
    pub fn shown(&self, subject: &str) -> Option<(Verdict, &str)> {
        self.0.get(subject)?.shown.as_ref().map(|(verdict, reason)| (*verdict, &**reason))
    }

    pub fn tally(&self) -> Tally {
        self.0.keys().filter_map(|subject| Some(self.shown(subject)?.0)).collect()
    }

    /// Sends what time, or the end of a hold, has made due.
    pub fn send_due(&mut self, context: &IncidentContext<'_>) -> Vec<Change> {
        let is_due = |open: &OpenIncident| open.due(context.policy, context.now).is_some();
        let mut due: Vec<_> = self
            .open()
            .filter(|(key, open)| is_due(open) && !(context.is_held)(subject_of(key)))
            .map(|(key, open)| (open.id, key.to_owned()))
            .collect();
        due.sort_unstable();
        due.into_iter().filter_map(|(_, key)| self.step(key, context, |_, _| {})).collect()
    }

    pub fn ack(&mut self, incident: i64, context: &IncidentContext<'_>) -> Option<Vec<Change>> {
        let key = self.key_of(incident)?;
        let acknowledge = |entry: &mut SubjectState, _: &mut Change| {
            entry.track.open_mut().into_iter().for_each(|open| open.acked = true)
        };
        Some(self.step(key, context, acknowledge).into_iter().collect())
    }

    pub fn dismiss(&mut self, incident: i64, note: Option<&str>, context: &IncidentContext<'_>) -> Option<Vec<Change>> {
        let key = self.key_of(incident)?;
        let name = subject_of(&key).unwrap_or(context.job);
        let note = note.map(|note| format!("{}{note}", context.language.pick(": ", "："))).unwrap_or_default();
        let summary = say!(
            context.language,
            "{name} was dismissed as intended{note}",
            "{name} 已被标记为预期情况，不再告警{note}"
        );
        let dismiss = |entry: &mut SubjectState, change: &mut Change| {
            change.drop_incident(entry.track.dismiss(), "dismissed", summary)
        };
        Some(self.step(key, context, dismiss).into_iter().collect())
    }

    /// Forgets everything, because the job is gone from the configuration or disabled.
    pub fn retire(&mut self, context: &IncidentContext<'_>) -> Vec<Change> {
        let job = context.job;
        let forget = |(key, mut entry): (Box<str>, SubjectState)| {
            let name = subject_of(&key).unwrap_or(job);
            let summary = say!(
                context.language,
                "{name} is no longer audited: the job {job} was removed or disabled",
                "{name} 不再巡检：任务 {job} 已被删除或停用"
            );
            let mut change = Change { key: key.into(), ..Change::default() };
            change.drop_incident(entry.track.end(), "job_removed", summary);
            change
        };
        self.0.drain().map(forget).collect()
    }

    /// When a reminder or escalation is next due, and whether one is overdue because it is held.
    pub fn agenda(&self, policy: &Policy, now: Time) -> (Option<Time>, bool) {
        let nudges = self.open().filter_map(|(_, open)| open.next_nudge(policy)).map(|(time, _)| time);
        (nudges.filter(|&time| time > now).min(), self.has_due(policy, now, |_| true))
    }

    /// Whether something should be told about one of these subjects.
    pub fn has_due(&self, policy: &Policy, now: Time, among: impl Fn(Option<&str>) -> bool) -> bool {
        self.open().any(|(key, open)| open.due(policy, now).is_some() && among(subject_of(key)))
    }

    /// Whether this subject is failing, or with `None`, whether any is.
    pub fn is_failing(&self, subject: Option<&str>) -> bool {
        match subject {
            Some(subject) => self.0.get(subject).is_some_and(|entry| entry.track.is_failing()),
            None => self.0.iter().any(|(key, entry)| **key != *WHOLE_JOB && entry.track.is_failing()),
        }
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }

    /// Since when runs have ended without reaching this subject.
    pub fn waiting_since(&self, subject: &str) -> Option<Time> {
        self.0.get(subject)?.waiting_since
    }

    pub(super) fn entry(&self, key: &str) -> Option<&SubjectState> {
        self.0.get(key)
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = &SubjectState> {
        self.0.values()
    }

    fn open(&self) -> impl Iterator<Item = (&str, &OpenIncident)> {
        self.0.iter().filter_map(|(key, entry)| Some((&**key, entry.track.open()?)))
    }

    fn key_of(&self, incident: i64) -> Option<String> {
        self.open().find(|(_, open)| open.id == incident).map(|(key, _)| key.to_owned())
    }

    /// Edits one entry, then tells what is due about it.
    fn step(
        &mut self,
        key: String,
        context: &IncidentContext<'_>,
        edit: impl FnOnce(&mut SubjectState, &mut Change),
    ) -> Option<Change> {
        let entry = self.0.entry(key.as_str().into()).or_default();
        let before = entry.clone();
        let mut change = Change { key, ..Change::default() };
        edit(entry, &mut change);
        if let Some(open) = entry.track.open_mut()
            && let Some(event) = open.due(context.policy, context.now).filter(|_| !(context.is_held)(change.subject()))
        {
            change.notice = Some(announce(open, event, change.subject(), context).into());
        }
        (*entry != before || change.finding.is_some()).then(|| Change { entry: Some(entry.clone()), ..change })
    }

    fn departures(&mut self, outcome: &Outcome, context: &IncidentContext<'_>) -> Vec<Change> {
        if !outcome.whole {
            return Vec::new();
        }
        let present: HashSet<&str> = outcome
            .findings()
            .filter_map(|finding| finding.subject.as_deref())
            .chain(outcome.unjudged.iter().map(String::as_str))
            .collect();
        // News of a departure waits out a hold, and is dropped if the subject comes back meanwhile.
        let must_wait = |key: &str, entry: &SubjectState| {
            outcome.announces_departures
                && entry.track.open().is_none_or(|open| open.told.is_none())
                && (context.is_held)(Some(key))
        };
        let mut left: Vec<_> = self
            .0
            .extract_if(|key, entry| **key != *WHOLE_JOB && !present.contains(&**key) && !must_wait(key, entry))
            .collect();
        left.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
        let depart = |(subject, mut entry): (Box<str>, SubjectState)| {
            let is_renamed = outcome.renamed.contains(&*subject);
            let (reason, summary) = match outcome.excluded.contains(&*subject) {
                _ if is_renamed => {
                    let step = UpgradeStep::NESTED_FOLDERS;
                    let summary = say!(
                        context.language,
                        "{subject} is now audited under the path of each folder of that name {step}",
                        "{subject} 现已按同名文件夹各自的路径分别巡检 {step}"
                    );
                    ("left_source", summary)
                }
                true => (
                    "excluded",
                    say!(
                        context.language,
                        "{subject} is no longer audited: it is disabled, or the job no longer selects it",
                        "{subject} 不再巡检：已被停用，或不再属于任务的巡检范围"
                    ),
                ),
                false => (
                    "left_source",
                    say!(
                        context.language,
                        "{subject} is no longer audited: the source no longer lists it",
                        "{subject} 不再巡检：已从数据源中消失"
                    ),
                ),
            };
            let announces = outcome.announces_departures
                && !is_renamed
                && !entry.memory.leaves_when_done(context.now)
                && entry.track.incident != Incident::Dismissed;
            let mut incident = entry.track.end();
            if announces {
                let open = incident.get_or_insert_with(|| {
                    OpenIncident::new((context.new_id)(), context.now, context.level, dropped(reason, summary.clone()))
                });
                if open.audience.is_empty() {
                    open.audience = (context.route)(open.level, Some(&subject));
                }
            }
            let mut change = Change { key: subject.into(), ..Change::default() };
            change.drop_incident(incident, reason, summary);
            change
        };
        left.into_iter().map(depart).collect()
    }

    fn settle_sight(
        &mut self,
        trouble: Option<Finding>,
        memory: Option<Memory>,
        mut spots: BlindSpots,
        tally: Tally,
        changes: &mut Vec<Change>,
        context: &IncidentContext<'_>,
    ) {
        let threshold = context.policy.unknown_runs;
        let barren = tally.unknown > 0 && tally.pass + tally.fail == 0;
        let mut sees_again = false;
        let change = self.step(WHOLE_JOB.into(), context, |entry, change| {
            memory.into_iter().for_each(|memory| entry.memory = memory);
            entry.barren_runs = if barren { (entry.barren_runs + 1).min(threshold) } else { 0 };
            entry.runs_with_unknowns =
                if tally.unknown > 0 { (entry.runs_with_unknowns + 1).min(QUICK_RETRIES) } else { 0 };
            let (was_troubled, is_troubled) = (entry.unknown_runs > 0, trouble.is_some());
            entry.count_unknown(trouble.as_ref(), threshold, &mut spots);
            let restored = || sight_restored(context.job, context.language);
            let untroubled =
                || Finding { subject: None, ..Finding::new("", Verdict::Pass, "verified", restored().summary) };
            change.finding =
                trouble.or_else(|| was_troubled.then(untroubled)).filter(|finding| entry.shows_anew(finding));
            match spots.evidence(context.job, tally, context.language) {
                Some(evidence) => {
                    let level =
                        if entry.barren_runs >= threshold { context.level } else { context.policy.unknown_level };
                    if spots.grew && entry.track.incident == Incident::Dismissed {
                        entry.track.end();
                    }
                    let is_news = spots.grew;
                    entry.track.fail(Failure { evidence, level, fail_runs: 1, is_news }, context.now, context.new_id);
                }
                // New unknowns in place of the old ones do not show that the job can see.
                None if is_troubled
                    || tally.unknown > tally.pass + tally.fail
                    || (was_troubled && tally.unknown > 0) => {}
                None if entry.track == IncidentState::default() => {}
                None => {
                    let was_blind = entry.track.incident != Incident::Clear;
                    let resolved = entry.track.pass(
                        context.policy.unknown_level,
                        context.policy.recover_runs,
                        context.now,
                        context.new_id,
                    );
                    change.end_incident(resolved, Event::Resolved, restored);
                    sees_again = was_blind && entry.track.incident == Incident::Clear;
                }
            }
        });
        changes.extend(change);
        if sees_again {
            self.unlist_all(changes);
        }
    }

    /// A subject appears once in a run's changes, so those already there are amended.
    fn unlist_all(&mut self, changes: &mut Vec<Change>) {
        changes.iter_mut().filter_map(|change| change.entry.as_mut()).for_each(|entry| entry.listed = false);
        let changed: HashSet<String> = changes.iter().map(|change| change.key.clone()).collect();
        for (key, entry) in &mut self.0 {
            if std::mem::take(&mut entry.listed) && !changed.contains(&**key) {
                changes.push(Change { key: key.to_string(), entry: Some(entry.clone()), ..Change::default() });
            }
        }
    }
}

impl Past for JobState {
    fn memory(&self, subject: &str) -> &Memory {
        self.0.get(subject).map_or(&Memory::Nothing, |entry| &entry.memory)
    }

    fn subjects(&self) -> Box<dyn Iterator<Item = (&str, &Memory)> + '_> {
        Box::new(self.0.iter().filter_map(|(key, entry)| Some((subject_of(key)?, &entry.memory))))
    }

    fn is_dismissed(&self, subject: &str) -> bool {
        self.0.get(subject).is_some_and(|entry| entry.track.incident == Incident::Dismissed)
    }
}
