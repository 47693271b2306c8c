//! A job's thresholds, reminders and escalation.

use chrono::TimeDelta;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    model::{
        Level,
        setting::{List, ValidationErrors},
    },
    people::Name,
    time::{Limit, Span},
};

/// When findings become alerts, and how insistent those are.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Policy {
    /// Failures in a row that open an incident.
    pub fail_runs: u32,
    /// Passes in a row that resolve it.
    pub recover_runs: u32,
    /// Runs for which a subject may be unknown before the job is reported blind.
    pub unknown_runs: u32,
    /// The level of that report while other subjects can still be verified.
    pub unknown_level: Level,
    /// How often an open incident is repeated. Default: P1 "30m", P2 "4h", P3 "24h", P4 "never".
    pub remind: Option<Limit>,
    /// The steps that are taken for as long as nobody acknowledges an incident.
    pub escalate: List<EscalationStep>,
    /// The job's failures are events that are over, so only `remind` makes it remind of them. Its blindness lasts, and
    /// is repeated like any other.
    #[serde(skip)]
    pub tells_failures_once: bool,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EscalationStep {
    /// Counted from when on-call was told.
    pub after: Span,
    /// Raises the incident to this level.
    pub to: Option<Level>,
    /// Adds people or rotations to the incident's mentions and recipients.
    #[serde(default)]
    pub notify: List<Name>,
}

impl Default for Policy {
    fn default() -> Self {
        Policy {
            fail_runs: 1,
            recover_runs: 1,
            unknown_runs: 2,
            unknown_level: Level::P3,
            remind: None,
            escalate: List::default(),
            tells_failures_once: false,
        }
    }
}

impl Policy {
    pub fn check(&self, level: Level, errors: &mut ValidationErrors) {
        let thresholds =
            [("fail_runs", self.fail_runs), ("recover_runs", self.recover_runs), ("unknown_runs", self.unknown_runs)];
        for (key, runs) in thresholds {
            errors.add_if(runs == 0, key, &format!("`{key}` must be at least 1"));
        }
        let too_often = self.remind.and_then(|remind| remind.0).is_some_and(|every| every < TimeDelta::seconds(1));
        errors.add_if(too_often, "remind", "`remind` must be at least \"1s\", or \"never\"");
        for (index, step) in self.escalate.iter().enumerate() {
            let key = format!("escalate.{index}.to");
            errors.add_if(step.to.is_none() && step.notify.is_empty(), &key, "a step needs `to` or `notify`");
            if let Some(to) = step.to.filter(|&to| to >= level.max(self.unknown_level)) {
                errors.add(key, format!("{to} is no more urgent than the job's level, {level}"));
            }
        }
    }

    /// The most urgent level to which a step raises an incident.
    pub fn highest_escalation(&self) -> Option<Level> {
        self.escalate.iter().filter_map(|step| step.to).min()
    }

    /// How often an open incident of this level is repeated. `None` is never.
    pub fn remind_every(&self, level: Level) -> Option<TimeDelta> {
        let by_level = match level {
            Level::P1 => Some(TimeDelta::minutes(30)),
            Level::P2 => Some(TimeDelta::hours(4)),
            Level::P3 => Some(TimeDelta::hours(24)),
            Level::P4 => None,
        };
        self.remind.map_or(by_level, |remind| remind.0)
    }
}
