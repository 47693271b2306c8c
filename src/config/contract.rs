//! A task's contract: the conditions that a run must meet to start and to be completed.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    evidence_step::{EvidenceStep, FixedCommand},
    node::Node,
    problem::Problems,
};
use crate::{
    expr::Expr,
    model::setting::{List, ValidationErrors},
    sources::Probe,
    time::Span,
};

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Contract {
    /// A key is mandatory.
    pub once: bool,
    /// Doing the work twice does no harm.
    pub idempotent: bool,
    /// For one key, retests included.
    pub max_attempts: u32,
    /// For an idempotent task: try again when the work could not be verified.
    pub retry_unverified: bool,
    /// The steps that an attempt must record, each with its kind or with the one command that satisfies it.
    pub evidence: BTreeMap<String, EvidenceStep>,
    /// Or only how many.
    pub min_evidence: usize,
    /// Keep running the `after` checks hourly for this long.
    pub watch: Option<Span>,
    /// For an idempotent task: "requeue" a run that is stuck.
    pub on_stuck: OnStuck,
    /// How long a run may go without a report. Default: `max_runtime`, else "1h".
    pub lease: Option<Span>,
    /// How long a completed key is remembered. Default: "365d".
    pub keep_keys: Span,
    /// Checks that must pass for the work to start.
    pub before: List<Check>,
    /// Checks that must pass for it to be completed.
    pub after: List<Check>,
}

impl Default for Contract {
    fn default() -> Self {
        Contract {
            once: false,
            idempotent: false,
            max_attempts: 3,
            retry_unverified: false,
            evidence: BTreeMap::new(),
            min_evidence: 0,
            watch: None,
            on_stuck: OnStuck::Alert,
            lease: None,
            keep_keys: Span::hours(365 * 24),
            before: List::default(),
            after: List::default(),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OnStuck {
    Alert,
    Requeue,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Check {
    /// Default: the condition.
    name: Option<String>,
    /// Without one, the condition is on `run` alone.
    pub probe: Option<Probe>,
    pub expect: Expr,
    /// Wait this long first.
    pub settle: Option<Span>,
    /// Keep looking this long. Default: look once.
    pub poll_for: Option<Span>,
}

impl Check {
    pub fn name(&self) -> String {
        self.name.clone().unwrap_or_else(|| self.expect.to_string())
    }

    /// Tells whether the probe or the condition uses the variable `run`.
    pub fn reads_run(&self) -> bool {
        // The check has loaded, so validating it without `run` on offer can only find uses of `run`.
        let mut uses = ValidationErrors::default();
        if let Some(probe) = &self.probe {
            probe.check(&[], &mut uses);
        }
        self.expect.check("expect", &["result"], &mut uses);
        !uses.0.is_empty()
    }

    /// Reports the mistakes of this check, which was read from `table`.
    fn validate(&self, table: &Node, problems: &mut Problems) {
        let mut errors = ValidationErrors::default();
        if let Some(probe) = &self.probe {
            errors.within("probe", |errors| probe.check(&["run"], errors));
        }

        // The table is asked, because a probe that failed to load is `None` and must not make `result` look wrong too.
        let variables: &[&str] = if table.get("probe").is_some() { &["result", "run"] } else { &["run"] };
        self.expect.check("expect", variables, &mut errors);
        table.report(errors, problems);
    }
}

impl Contract {
    /// Warns of checks that read a field which their probe never gives.
    pub(super) fn warn(&self, warnings: &mut ValidationErrors) {
        for (stage, checks) in [("before", &self.before), ("after", &self.after)] {
            for (index, check) in checks.iter().enumerate() {
                let Some(probe) = &check.probe else { continue };
                let key = format!("{stage}.{index}");
                warnings.within(&key, |warnings| probe.warn_of_unknown_fields("expect", &check.expect, warnings));
            }
        }
    }

    /// Tells whether there is anything to hold a run to.
    pub fn has_conditions(&self) -> bool {
        self.guards_start()
            || !self.after.is_empty()
            || !self.evidence.is_empty()
            || self.min_evidence > 0
            || self.requeues()
    }

    /// Tells whether a run may be refused before it starts.
    pub fn guards_start(&self) -> bool {
        self.once || !self.before.is_empty()
    }

    /// Returns the only command that satisfies a step, if the contract names one.
    pub fn fixed_command(&self, step: &str) -> Option<&FixedCommand> {
        match self.evidence.get(step)? {
            EvidenceStep::Any(_) => None,
            EvidenceStep::Fixed(command) => Some(command),
        }
    }

    pub fn requeues(&self) -> bool {
        self.on_stuck == OnStuck::Requeue
    }

    /// Reports the mistakes of this contract, which was read from the table `task`.
    pub(super) fn validate(&self, task: &Node, problems: &mut Problems) {
        let mut errors = ValidationErrors::default();
        errors.add_if(self.max_attempts == 0, "max_attempts", "`max_attempts` must be at least 1");
        for (key, is_set) in [("retry_unverified", self.retry_unverified), ("on_stuck", self.requeues())] {
            if is_set && !self.idempotent {
                errors.add(key, format!("`{key}` runs the work again, so it needs idempotent = true"));
            }
        }
        for step in self.evidence.keys() {
            if let Some(command) = self.fixed_command(step) {
                errors.within(&format!("evidence.{step}"), |errors| command.check(errors));
            }
        }
        let nothing_to_watch = self.watch.is_some() && self.after.is_empty() && task.get("after").is_none();
        errors.add_if(nothing_to_watch, "watch", "`watch` repeats the `after` checks, and there are none");
        task.report(errors, problems);

        for (stage, checks) in [("before", &self.before), ("after", &self.after)] {
            let Some(tables) = task.get(stage) else { continue };
            for (check, table) in checks.iter().zip(tables.valid_items()) {
                check.validate(table, problems);
            }
        }
    }
}
