//! An open incident, and when on-call must next hear of it.
//!
//! These types are stored as JSON, so fields are only ever added.

use serde::{Deserialize, Serialize};

use super::{Evidence, IncidentContext, Note, Policy, Recipient, policy::EscalationStep, recipients::awaits_hours};
use crate::model::{Event, Level, Time, Verdict};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct OpenIncident {
    pub id: i64,
    pub since: Time,
    pub level: Level,
    /// The latest failure.
    pub evidence: Evidence,
    /// The passes in a row since the latest failure.
    pub(super) passes: u32,
    pub flapping: bool,
    pub acked: bool,
    /// Who has acknowledged it, and what they said.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ack: Option<Note>,
    /// How long on-call took to acknowledge it the first time, in milliseconds from when they could know of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ack_wait_ms: Option<i64>,
    /// When it was last acknowledged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub acked_at: Option<Time>,
    /// Whether a step of the escalation has raised the level.
    escalated: bool,
    /// The people and rotations whom the escalation has added, each with its `@`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notified: Vec<String>,
    /// When on-call was told. It stays `None` while a hold keeps the first alert back.
    pub told: Option<Told>,
    /// What has happened since on-call was last told.
    #[serde(rename = "news")]
    untold_event: Option<Event>,
    /// The sinks that have heard of the incident, and so must hear of its end.
    pub audience: Vec<String>,
    /// Whether a sink that acts may be in the audience. An incident that was stored without this counts as such.
    #[serde(default = "assume_acted_on")]
    may_be_acted_on: bool,
}

fn assume_acted_on() -> bool {
    true
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Told {
    /// The time of the last alert. Reminders count from it.
    last: Time,
    /// Since when on-call has known without acknowledging. Escalation counts from it.
    #[serde(rename = "unheeded_since")]
    unacked_since: Time,
    /// What still waits for a sink's `hours`. The clocks that count from it start when a sink opens.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    unseen: Option<Unseen>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Unseen {
    /// Nobody knows of the trouble yet, so neither reminders nor escalation count.
    Trouble,
    /// On-call knows of the trouble, so only reminders wait.
    LastAlert,
}

/// An alert that is due about an open incident.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Due {
    ToAll(Event),
    /// The sinks that have come onto the incident's route must hear that it is open. The others know.
    ToNewSinks,
}

/// One run's failure of a subject.
pub struct Failure {
    pub evidence: Evidence,
    pub level: Level,
    /// The failures in a row that open an incident.
    pub fail_runs: u32,
    /// Whether it differs enough from the open incident's last failure to be worth an alert.
    pub is_different: bool,
}

impl OpenIncident {
    pub fn new(id: i64, since: Time, level: Level, evidence: Evidence) -> OpenIncident {
        OpenIncident {
            id,
            since,
            level,
            evidence,
            passes: 0,
            flapping: false,
            acked: false,
            ack: None,
            ack_wait_ms: None,
            acked_at: None,
            escalated: false,
            notified: Vec::new(),
            told: None,
            untold_event: None,
            audience: Vec::new(),
            may_be_acted_on: false,
        }
    }

    /// Notes an acknowledgement, and returns the one that stood until now.
    pub(super) fn acknowledge(&mut self, note: &Note, now: Time) -> Option<Note> {
        if let Some(told) = self.told {
            self.ack_wait_ms.get_or_insert((now - told.unacked_since).num_milliseconds().max(0));
        }
        if !self.acked {
            self.acked_at = Some(now);
        }
        self.acked = true;
        self.ack.replace(note.clone())
    }

    pub(super) fn start_flapping(&mut self) {
        self.flapping = true;
        self.untold_event = Some(Event::Flapping);
    }

    pub(super) fn fail_again(&mut self, failure: Failure, starts_flapping: bool) {
        self.passes = 0;
        self.evidence = failure.evidence;

        // A later failure must not undo an escalation.
        let is_more_urgent = failure.level < self.level;
        if is_more_urgent || !self.escalated {
            self.level = failure.level;
        }

        // A flapping subject changes all the time, and its reminders carry the latest evidence.
        // An acknowledged one has no reminders, so there a different failure must be told.
        let tells_differences = !self.flapping || self.acked;
        if starts_flapping {
            self.start_flapping();
        } else if is_more_urgent || (failure.is_different && tells_differences) {
            self.untold_event.get_or_insert(Event::Changed);
        }
    }

    /// The incident's level, if the configuration gives its failure the level `unescalated`.
    pub(super) fn level_given(&self, unescalated: Level, policy: &Policy) -> Level {
        match policy.highest_escalation() {
            // An escalation to a still more urgent level comes as an alert of its own.
            Some(highest) if self.escalated => unescalated.min(self.level.max(highest)),
            _ => unescalated,
        }
    }

    /// Takes the level that `level_given` returned. The trouble is the same as before, so an ack still stands.
    pub(super) fn set_configured_level(&mut self, level: Level, policy: &Policy) {
        if level < self.level && !self.acked {
            self.untold_event.get_or_insert(Event::Changed);
        }
        self.level = level;
        self.escalated &= policy.highest_escalation().is_some();
    }
}

/// The clocks.
impl OpenIncident {
    /// When on-call was told, if it is still to be pressed. It is not after an ack, nor while the latest run has
    /// passed and the incident only waits for more passes. The next failure sends what has come due meanwhile.
    fn told_if_pressing(&self) -> Option<Told> {
        self.told.filter(|_| !self.acked && self.passes == 0)
    }

    /// When the incident escalates, unless it is acknowledged first.
    fn escalates_at(&self, policy: &Policy) -> Option<Time> {
        let told = self.told_if_pressing().filter(|told| told.unseen != Some(Unseen::Trouble))?;
        let steps_ahead = policy.escalate.iter().filter(|step| self.is_changed_by(step));
        steps_ahead.map(|step| told.unacked_since + step.after.0).min()
    }

    /// Whether a step has yet to be taken. Steps are not counted, so the configuration may change them at any time.
    fn is_changed_by(&self, step: &EscalationStep) -> bool {
        step.to.is_some_and(|to| to < self.level)
            || step.notify.iter().any(|name| !self.notified.contains(&name.to_string()))
    }

    /// Takes every step that has come due, so that several of them give one alert.
    fn escalate(&mut self, policy: &Policy, now: Time) {
        let Some(told) = self.told else { return };
        for step in policy.escalate.iter().filter(|step| told.unacked_since + step.after.0 <= now) {
            if let Some(to) = step.to.filter(|&to| to < self.level) {
                self.level = to;
                self.escalated = true;
            }
            for name in step.notify.iter().map(ToString::to_string) {
                if !self.notified.contains(&name) {
                    self.notified.push(name);
                }
            }
        }
    }

    /// When the next reminder is due, unless the incident is acknowledged first.
    fn reminds_at(&self, policy: &Policy, route: &[Recipient]) -> Option<Time> {
        let told = self.told_if_pressing()?;
        if policy.tells_failures_once && policy.remind.is_none() && self.evidence.verdict == Verdict::Fail {
            return None;
        }
        // A sink that acts on reminders, such as one that nudges an agent, goes on while people are away.
        let acts_on_reminders = |sink: &Recipient| sink.acts && sink.takes_reminders && !sink.is_closed;
        if told.unseen.is_some() && !route.iter().any(acts_on_reminders) {
            return None;
        }
        Some(told.last + policy.remind_every(self.level)?)
    }

    /// The time of the next escalation or reminder, whichever is first.
    pub(super) fn next_alert_at(&self, policy: &Policy, route: &[Recipient]) -> Option<Time> {
        [self.escalates_at(policy), self.reminds_at(policy, route)].into_iter().flatten().min()
    }

    /// Whether a clock waits for a sink's `hours`.
    pub(super) fn is_unseen(&self) -> bool {
        self.told.is_some_and(|told| told.unseen.is_some())
    }

    /// Whether a clock waits for a sink's `hours`, and those have come.
    pub(super) fn has_just_been_seen(&self, route: &[Recipient]) -> bool {
        self.is_unseen() && !awaits_hours(route, &self.audience)
    }

    pub(super) fn start_clocks_if_seen(&mut self, route: &[Recipient], now: Time) {
        if self.has_just_been_seen(route)
            && let Some(told) = &mut self.told
        {
            told.last = now;
            if told.unseen.take() == Some(Unseen::Trouble) {
                told.unacked_since = now;
            }
        }
    }
}

/// Who is told what. Each `route` is that of the incident's present level.
impl OpenIncident {
    /// What on-call should be told now, if anything.
    pub(super) fn due(&self, route: &[Recipient], context: &IncidentContext<'_>) -> Option<Due> {
        let has_come = |time: Option<Time>| time.is_some_and(|time| time <= context.now);
        let is_new = |sink: &Recipient| !self.has_heard(sink, route, context);
        if self.told.is_none() {
            Some(Due::ToAll(if self.flapping { Event::Flapping } else { Event::Opened }))
        } else if has_come(self.escalates_at(context.policy)) {
            // An escalation carries the latest evidence, so it also serves for an untold event.
            Some(Due::ToAll(Event::Escalated))
        } else if let Some(event) = self.untold_event {
            Some(Due::ToAll(event))
        } else if !self.acked && route.iter().any(is_new) {
            Some(Due::ToNewSinks)
        } else if has_come(self.reminds_at(context.policy, route)) {
            Some(Due::ToAll(Event::Reminder))
        } else {
            None
        }
    }

    /// Whether a sink has heard of the incident. One that acts also counts if it may have done so under another
    /// name, because it must not act twice.
    fn has_heard(&self, sink: &Recipient, route: &[Recipient], context: &IncidentContext<'_>) -> bool {
        let may_be_former_name =
            |name: &String| !(context.only_tells)(name) && route.iter().all(|routed| routed.name != *name);
        self.audience.contains(&sink.name)
            || (sink.acts && self.may_be_acted_on && self.audience.iter().any(may_be_former_name))
    }

    /// Notes that an alert is being sent. Returns each of its sinks, and whether this is the first that it hears.
    pub(super) fn tell(
        &mut self,
        due: Due,
        subject: Option<&str>,
        context: &IncidentContext<'_>,
    ) -> Vec<(String, bool)> {
        let was_told = self.told.is_some();
        // This comes before the routing, because an escalation raises the level.
        if let Due::ToAll(event) = due {
            self.mark_told(event, context.policy, context.now);
        }

        let route = (context.route)(self.level, subject);
        let mut sinks = Vec::new();
        for sink in route.iter() {
            let is_first = !self.has_heard(sink, &route, context);
            let is_included = match due {
                Due::ToNewSinks => is_first,
                // A new sink that acts may take nothing but `opened`, so it is left for an alert of its own.
                Due::ToAll(_) => !(was_told && is_first && sink.acts),
            };
            if is_included {
                sinks.push((sink.name.clone(), is_first));
            }
        }
        for sink in route.iter().filter(|sink| sinks.iter().any(|(name, _)| *name == sink.name)) {
            self.may_be_acted_on |= sink.acts;
            if !self.audience.contains(&sink.name) {
                self.audience.push(sink.name.clone());
            }
        }

        self.start_clocks_if_seen(&route, context.now);
        sinks
    }

    /// Notes an alert to all sinks. It counts as unseen until `start_clocks_if_seen` finds one of them open.
    fn mark_told(&mut self, event: Event, policy: &Policy, now: Time) {
        if event == Event::Escalated {
            self.escalate(policy, now);
        }

        // An acknowledgement was for the trouble as it then was, so a change cancels it.
        let cancels_ack = event == Event::Changed && self.acked;
        if cancels_ack {
            self.acked = false;
            self.ack = None;
        }
        self.untold_event = None;
        self.told = Some(match self.told {
            // The outbox keeps only the newest of the reminders that wait, so they need not stop.
            Some(told) if event == Event::Reminder => Told { last: now, ..told },
            Some(told) if !cancels_ack => Told { last: now, unseen: told.unseen.or(Some(Unseen::LastAlert)), ..told },
            _ => Told { last: now, unacked_since: now, unseen: Some(Unseen::Trouble) },
        });
    }
}
