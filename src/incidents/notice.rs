//! The decision to send an alert.

use super::{
    Evidence, IncidentContext, OpenIncident,
    incident_state::{FLAP_PASSES, FLAP_RUNS, FLAP_SWITCHES},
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
}

impl Notice {
    /// Tells on-call about an incident that stays open, and notes in the incident who was told and when.
    pub(super) fn announce(
        incident: &mut OpenIncident,
        event: Event,
        subject: Option<&str>,
        context: &IncidentContext<'_>,
    ) -> Notice {
        // This comes before the routing, because an escalation raises the level.
        incident.mark_told(event, context.policy, context.now);

        let mut sinks = Vec::new();
        for sink in (context.route)(incident.level, subject) {
            let is_first = !incident.audience.contains(&sink);
            if is_first {
                incident.audience.push(sink.clone());
            }
            sinks.push((sink, is_first));
        }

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
        Notice { incident: incident.id, event, level: incident.level, since: incident.since, evidence, sinks }
    }

    /// Tells the end of an incident to exactly those sinks that heard of it.
    pub(super) fn of_end(incident: &OpenIncident, event: Event, evidence: Evidence) -> Notice {
        let sinks = incident.audience.iter().map(|sink| (sink.clone(), false)).collect();
        Notice { incident: incident.id, event, level: incident.level, since: incident.since, evidence, sinks }
    }
}
