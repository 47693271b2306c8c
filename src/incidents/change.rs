//! What goes into a step of the ledger, and what comes out.

use super::{
    Evidence, OpenIncident, Policy, SubjectState,
    incident::{FLAP_PASSES, FLAP_RUNS, FLAP_SWITCHES},
};
use crate::model::{Details, Event, Finding, Language, Level, Time, Verdict, say};

/// The subject under which the job as a whole is kept. No item's id is empty.
pub const WHOLE_JOB: &str = "";

/// What a step needs to know of the world outside the job.
pub struct IncidentContext<'a> {
    pub job: &'a str,
    pub level: Level,
    /// For a task's run that failed, as opposed to one that is late.
    pub failure_level: Level,
    pub policy: &'a Policy,
    pub language: Language,
    pub now: Time,
    pub new_id: &'a dyn Fn() -> i64,
    pub is_held: &'a dyn Fn(Option<&str>) -> bool,
    /// The sinks for an alert of this level about this subject.
    pub route: &'a dyn Fn(Level, Option<&str>) -> Vec<String>,
}

/// An alert, less what the job's definition adds.
#[derive(Debug)]
pub struct Notice {
    pub incident: i64,
    pub event: Event,
    pub level: Level,
    pub since: Time,
    pub evidence: Evidence,
    /// Each sink, and whether this is the first it hears of the incident.
    pub sinks: Vec<(String, bool)>,
}

#[derive(Debug)]
pub struct Ended {
    pub incident: OpenIncident,
    pub event: Event,
}

/// What a step did to one subject. It is stored whole or not at all.
#[derive(Debug, Default)]
pub struct Change {
    /// Empty for the job as a whole.
    pub key: String,
    /// `None` when the subject is forgotten.
    pub entry: Option<SubjectState>,
    /// A finding that differs from the recorded one.
    pub finding: Option<Finding>,
    pub ended: Option<Box<Ended>>,
    pub notice: Option<Box<Notice>>,
}

impl Change {
    pub fn subject(&self) -> Option<&str> {
        subject_of(&self.key)
    }

    /// Its end goes to exactly those who heard of it, whatever is being held.
    pub(super) fn end_incident(
        &mut self,
        incident: Option<OpenIncident>,
        event: Event,
        evidence: impl FnOnce() -> Evidence,
    ) {
        let Some(incident) = incident else { return };
        let sinks: Vec<_> = incident.audience.iter().map(|sink| (sink.clone(), false)).collect();
        self.notice = (!sinks.is_empty()).then(|| {
            Notice {
                incident: incident.id,
                event,
                level: incident.level,
                since: incident.since,
                evidence: evidence(),
                sinks,
            }
            .into()
        });
        self.ended = Some(Ended { incident, event }.into());
    }

    pub(super) fn drop_incident(&mut self, incident: Option<OpenIncident>, reason: &'static str, summary: String) {
        self.end_incident(incident, Event::Dropped, || dropped(reason, summary));
    }
}

pub fn subject_of(key: &str) -> Option<&str> {
    Some(key).filter(|key| *key != WHOLE_JOB)
}

/// Never a `pass`: nothing has been shown to be well.
pub fn dropped(reason: &'static str, summary: String) -> Evidence {
    Evidence { verdict: Verdict::Unknown, reason: reason.into(), summary, details: Details::new() }
}

pub fn announce(open: &mut OpenIncident, event: Event, subject: Option<&str>, context: &IncidentContext<'_>) -> Notice {
    open.mark_told(event, context.policy, context.now);
    let sinks: Vec<_> = (context.route)(open.level, subject)
        .into_iter()
        .map(|sink| (sink.clone(), !open.audience.contains(&sink)))
        .collect();
    open.audience.extend(sinks.iter().filter(|(_, first)| *first).map(|(sink, _)| sink.clone()));
    let mut evidence = open.evidence.clone();
    if event == Event::Flapping {
        let (name, last) = (subject.unwrap_or(context.job), &evidence.summary);
        evidence.summary = say!(
            context.language,
            "{name} keeps failing and recovering ({FLAP_SWITCHES} switches within {FLAP_RUNS} runs), and stays open until it passes {FLAP_PASSES} times in a row; last failure: {last}",
            "{name} 反复失败又恢复（{FLAP_RUNS} 次检查内切换 {FLAP_SWITCHES} 次），连续通过 {FLAP_PASSES} 次后才会解除；最近一次失败：{last}",
        );
    }
    Notice { incident: open.id, event, level: open.level, since: open.since, evidence, sinks }
}
