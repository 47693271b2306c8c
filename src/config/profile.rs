//! The keys that jobs and tasks share, and the profile that decides how their findings become alerts.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    audits::{is_inferred, is_run_failure},
    incidents::{Dependency, Policy},
    model::{
        JobId, Labels, Level, Zone,
        setting::{List, ValidationErrors},
        text::clip_bytes,
    },
    time::{Schedule, Span, Window},
};

/// Labels, description and runbook travel with every alert, which must fit one request.
const MAX_CARRIED_BYTES: usize = 2000;

/// The keys of every job, other than those of its `Policy`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct JobKeys {
    /// Default: by kind.
    pub(super) schedule: Option<Schedule>,
    /// For the schedule, windows and "today". Default: the configuration's.
    timezone: Option<Zone>,
    /// Default: by kind.
    pub(super) level: Option<Level>,
    /// Replaces routing by `levels` and `match_labels`.
    sinks: Option<List<String>>,
    /// Adds to that routing.
    also_sinks: List<String>,
    labels: Labels,
    description: Option<String>,
    /// A link, or what to do.
    runbook: Option<String>,
    /// Default: true.
    enabled: Option<bool>,
    /// For a whole run. Default: "10m".
    pub(super) timeout: Option<Span>,
    /// While one of these is failing, this job's alerts are held.
    depends_on: List<Dependency>,
    /// Windows in which alerts are held.
    mute: List<Window>,
    /// The former name, or names, whose state and keys are carried over.
    renamed_from: List<String>,
    /// Only the instance started with this `--node` runs it.
    pub(super) node: Option<String>,
}

impl JobKeys {
    pub(super) fn check(&self, errors: &mut ValidationErrors) {
        errors.add_if(self.timeout.is_some_and(Span::is_zero), "timeout", "`timeout` must be above zero");
        errors.add_if(self.node.as_ref().is_some_and(|node| node.trim().is_empty()), "node", "`node` is empty");

        let labels_size: usize = self.labels.iter().map(|(key, value)| key.len() + value.len()).sum();
        if labels_size > MAX_CARRIED_BYTES {
            errors.add("labels", "`labels` go into every alert, and may have 2,000 bytes in all");
        }
    }

    pub(super) fn is_enabled(&self) -> bool {
        self.enabled.unwrap_or(true)
    }
}

/// The part of a job that turns findings into alerts.
pub struct Profile {
    pub name: Arc<str>,
    pub kind: String,
    pub level: Level,
    /// The level of a run that failed. Only a task has one.
    pub failure_level: Option<Level>,
    /// The level of a false claim that no call's error proves. Only a `claims` job has one.
    pub inferred_level: Option<Level>,
    pub zone: Zone,
    pub policy: Policy,
    /// The sinks that replace routing by level and label.
    pub sinks: Option<Vec<String>>,
    pub also_sinks: Vec<String>,
    pub labels: Labels,
    pub description: Option<String>,
    pub runbook: Option<String>,
    pub depends_on: Vec<Dependency>,
    pub mute: Vec<Window>,
    /// The former names, in the form of `name`.
    pub renamed_from: Vec<String>,
}

/// The key of a job's table that sets a level.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum LevelKey {
    Level,
    UnknownLevel,
    Escalate,
}

impl LevelKey {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

impl Profile {
    /// Makes the profile of a job that has no table: our own, or one that has left the configuration.
    pub fn plain(name: &str, kind: &str, zone: Zone) -> Profile {
        Profile::new(name, kind, Level::P2, zone, Policy::default(), JobKeys::default())
    }

    pub(super) fn new(
        name: &str,
        kind: &str,
        default_level: Level,
        default_zone: Zone,
        policy: Policy,
        keys: JobKeys,
    ) -> Profile {
        let fit_to_alert = |text: String| clip_bytes(text.trim(), MAX_CARRIED_BYTES).into_owned();
        let with_prefix = |former_name: &String| match JobId::parse(name) {
            JobId::Task(_) => JobId::Task(JobId::parse(former_name).name()).to_string(),
            JobId::Job(_) => former_name.clone(),
        };
        Profile {
            renamed_from: keys.renamed_from.iter().map(with_prefix).collect(),
            name: name.into(),
            kind: kind.to_owned(),
            level: keys.level.unwrap_or(default_level),
            zone: keys.timezone.map_or(default_zone, |zone| zone),
            failure_level: None,
            inferred_level: None,
            policy,
            sinks: keys.sinks.map(|names| names.0),
            also_sinks: keys.also_sinks.0,
            labels: keys.labels,
            description: keys.description.map(fit_to_alert),
            runbook: keys.runbook.map(fit_to_alert),
            depends_on: keys.depends_on.0,
            mute: keys.mute.0,
        }
    }

    pub fn has_labels(&self, wanted: &Labels) -> bool {
        wanted.iter().all(|(key, value)| self.labels.get(key) == Some(value))
    }

    /// Returns the level of a subject that fails for this reason.
    pub fn level_for(&self, reason: &str) -> Level {
        let failure_level = self.failure_level.filter(|_| is_run_failure(reason));
        let inferred_level = self.inferred_level.filter(|_| is_inferred(reason));
        failure_level.or(inferred_level).unwrap_or(self.level)
    }

    /// Lists the levels that the job can raise, each with the key that sets it.
    pub fn levels(&self) -> impl Iterator<Item = (LevelKey, Level)> {
        let levels = [
            Some((LevelKey::Level, self.level)),
            Some((LevelKey::UnknownLevel, self.policy.unknown_level)),
            self.failure_level.map(|level| (LevelKey::Level, level)),
            self.inferred_level.map(|level| (LevelKey::Level, level)),
        ];
        let escalated = self.policy.escalate.iter().filter_map(|step| Some((LevelKey::Escalate, step.to?)));
        levels.into_iter().flatten().chain(escalated)
    }
}
