//! The decision to send an alert.

use super::{
    Evidence, IncidentContext, OpenIncident,
    incident_state::{FLAP_PASSES, FLAP_RUNS, FLAP_SWITCHES},
    open_incident::Due,
};
use crate::model::{Event, Level, Time, say};

/// An alert, without what the job's definition adds: its labels, description and runbook.
#[derive(Debug)]
pub struct Notice {
    pub incident: i64,
    pub event: Event,
    pub level: Level,
    pub since: Time,
    pub evidence: Evidence,
    /// Each sink's name, and whether this is the first that it hears of the incident.
    pub sinks: Vec<(String, bool)>,
    /// The people and rotations whom the escalation has added.
    pub notify: Vec<String>,
    /// Who has done what the notice tells of.
    pub by: Option<String>,
}

impl Notice {
    /// Makes a notice that comes from no stored incident, and so has no sinks yet.
    pub fn standalone(incident: i64, event: Event, level: Level, since: Time, evidence: Evidence) -> Notice {
        Notice { incident, event, level, since, evidence, sinks: Vec::new(), notify: Vec::new(), by: None }
    }

    fn new(incident: &OpenIncident, event: Event, evidence: Evidence, sinks: Vec<(String, bool)>) -> Notice {
        let notify = incident.notified.clone();
        Notice { sinks, notify, ..Notice::standalone(incident.id, event, incident.level, incident.since, evidence) }
    }

    /// Tells on-call what is due about an incident that stays open, unless a hold keeps it back.
    /// It notes in the incident who was told and when.
    pub(super) fn if_due(
        incident: &mut OpenIncident,
        subject: Option<&str>,
        context: &IncidentContext<'_>,
    ) -> Option<Notice> {
        let route = (context.route)(incident.level, subject);
        incident.start_clocks_if_seen(&route, context.now);
        let due = incident.due(&route, context).filter(|_| !(context.is_held)(subject))?;

        let event = match due {
            Due::ToAll(event) => event,
            Due::ToNewSinks => Event::Opened,
        };
        let sinks = incident.tell(due, subject, context);
        Some(Notice::of_open(incident, event, sinks, subject, context))
    }

    fn of_open(
        incident: &OpenIncident,
        event: Event,
        sinks: Vec<(String, bool)>,
        subject: Option<&str>,
        context: &IncidentContext<'_>,
    ) -> Notice {
        let mut evidence = incident.evidence.clone();
        if event == Event::Flapping {
            let name = subject.unwrap_or(context.job);
            let last = &evidence.summary;
            evidence.summary = say!(
                context.language,
                "{name} keeps failing and recovering ({FLAP_SWITCHES} switches within {FLAP_RUNS} runs), and stays open until it passes {FLAP_PASSES} times in a row; last failure: {last}",
                "{name} 反复失败又恢复（{FLAP_RUNS} 次检查内切换 {FLAP_SWITCHES} 次），连续通过 {FLAP_PASSES} 次后才会解除；最近一次失败：{last}",
            );
        }
        Notice::new(incident, event, evidence, sinks)
    }

    /// Tells the sinks that heard of an incident what has become of it.
    pub(super) fn to_audience(incident: &OpenIncident, event: Event, evidence: Evidence) -> Notice {
        let sinks = incident.audience.iter().map(|sink| (sink.clone(), false)).collect();
        Notice::new(incident, event, evidence, sinks)
    }
}
