//! `[tasks.NAME]`: work that reports in, and the contract that it may be held to.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Problems, Profile, de,
    job::{Inherited, JobKeys, ReadJob},
    node::Node,
    secrets, written_hosts,
};
use crate::{
    audits::TaskRules,
    expr::Expr,
    incidents::Policy,
    model::{
        JobId, Level, Secrets,
        setting::{Both, List, ValidationErrors},
        text::is_unprintable,
    },
    sources::Probe,
    time::Span,
    transport::reach::PrivateHosts,
};

pub const TASK_KIND: &str = "task";

pub type TaskTable = Both<Both<TaskRules, Both<TaskKeys, Contract>>, Both<JobKeys, Policy>>;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TaskKeys {
    /// The instances that must each report. Default: those that reports have named.
    instances: List<String>,
    /// Also serves /ping/UUID.
    uuid: Option<String>,
}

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
    /// The steps that an attempt must record, each with its kind.
    pub evidence: BTreeMap<String, EvidenceKind>,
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

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum EvidenceKind {
    Text,
    File,
    Command,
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

    /// Whether its probe or its condition uses `run`.
    pub fn reads_run(&self) -> bool {
        // It has loaded, so all that can be wrong with it when `run` is not on offer is that it uses `run`.
        let mut uses = ValidationErrors::default();
        if let Some(probe) = &self.probe {
            probe.check(&[], &mut uses);
        }
        self.expect.check("expect", &["result"], &mut uses);
        !uses.0.is_empty()
    }

    /// A probe that failed to load is `None` here, and must not make `result` look wrong too.
    fn check(&self, has_probe: bool, conflicts: &mut ValidationErrors) {
        self.probe.iter().for_each(|probe| conflicts.within("probe", |conflicts| probe.check(&["run"], conflicts)));
        self.expect.check("expect", if has_probe { &["result", "run"] } else { &["run"] }, conflicts);
    }
}

impl Contract {
    /// Whether there is anything to hold a run to.
    pub fn binds(&self) -> bool {
        self.guards_start()
            || !self.after.is_empty()
            || !self.evidence.is_empty()
            || self.min_evidence > 0
            || self.requeues()
    }

    pub fn guards_start(&self) -> bool {
        self.once || !self.before.is_empty()
    }

    pub fn requeues(&self) -> bool {
        self.on_stuck == OnStuck::Requeue
    }

    fn check(&self, node: &Node, conflicts: &mut ValidationErrors, problems: &mut Problems) {
        conflicts.add_if(self.max_attempts == 0, "max_attempts", "`max_attempts` must be at least 1");
        for (key, is_set) in [("retry_unverified", self.retry_unverified), ("on_stuck", self.requeues())] {
            conflicts.add_if(
                is_set && !self.idempotent,
                key,
                &format!("`{key}` runs the work again, so it needs idempotent = true"),
            );
        }
        let nothing_to_watch = self.watch.is_some() && self.after.is_empty() && node.get("after").is_none();
        conflicts.add_if(nothing_to_watch, "watch", "`watch` repeats the `after` checks, and there are none");
        for (stage, checks) in [("before", &self.before), ("after", &self.after)] {
            let tables = node.get(stage).map_or(&[][..], Node::items).iter().filter(|table| !table.failed.get());
            for (check, table) in checks.iter().zip(tables) {
                let mut found = ValidationErrors::default();
                check.check(table.get("probe").is_some(), &mut found);
                table.report(found, problems);
            }
        }
    }
}

pub struct Task {
    /// Without the prefix.
    pub name: String,
    pub profile: Arc<Profile>,
    pub rules: TaskRules,
    pub contract: Contract,
    pub instances: Vec<String>,
    pub uuid: Option<uuid::Uuid>,
    /// Failed runs in a row that open an incident. Its profile has 1: a deadline is missed only once.
    pub fail_runs: u32,
    pub secrets: Arc<Secrets>,
    pub private_hosts: Arc<PrivateHosts>,
    pub dir: Arc<Path>,
}

/// `node` has its defaults, and is expanded.
pub(super) fn read(
    name: &str,
    node: Node,
    inherited: &Inherited<'_>,
    problems: &mut Problems,
) -> (ReadJob, Option<Task>) {
    let (rules, contract) = (de::read::<TaskRules>(&node, problems), de::read::<Contract>(&node, problems));
    let own: TaskKeys = de::read(&node, problems).unwrap_or_default();
    let keys: JobKeys = de::read(&node, problems).unwrap_or_default();
    let policy: Policy = de::read(&node, problems).unwrap_or_default();
    de::report_unknown_keys(&node, problems);

    let mut conflicts = ValidationErrors::default();
    keys.check(&mut conflicts);
    conflicts.add_if(
        node.get("schedule").is_some(),
        "schedule",
        "a task is not run by roundsman; say when it should report with `cron` or `interval`",
    );
    conflicts.add_if(node.get("timeout").is_some(), "timeout", "a task has no `timeout`; did you mean `max_runtime`?");
    conflicts.add_if(
        keys.node.is_some(),
        "node",
        "a task cannot be pinned: any instance takes its reports and makes its checks",
    );
    let is_name = |name: &String| !name.trim().is_empty() && name.len() <= 200 && !name.contains(is_unprintable);
    conflicts.add_if(!own.instances.iter().all(is_name), "instances", "an instance needs a name, of at most 200 bytes");
    let uuid = own.uuid.as_deref().map(uuid::Uuid::try_parse);
    conflicts.add_if(matches!(uuid, Some(Err(_))), "uuid", "`uuid` is not a UUID");

    let (enabled, fail_runs, failure_level) = (keys.is_enabled(), policy.fail_runs, keys.level().unwrap_or(Level::P2));
    let profile =
        Profile::new(&JobId::Task(name).to_string(), TASK_KIND, Level::P3, inherited.zone, policy.clone(), keys);
    policy.check(profile.level, &mut conflicts);
    // A task is never blind: silence is what it is judged by.
    let policy = Policy { fail_runs: 1, unknown_level: profile.level, ..policy };
    let profile = Arc::new(Profile { policy, failure_level: Some(failure_level), ..profile });
    let task = rules.zip(contract).map(|(rules, contract)| {
        rules.check(&mut conflicts);
        contract.check(&node, &mut conflicts, problems);
        let mut found = Secrets::default();
        secrets::collect(&node, &mut found);
        let (instances, uuid, dir) = (own.instances.0, uuid.and_then(Result::ok), node.place.file.dir.clone());
        Task {
            name: name.to_owned(),
            profile: profile.clone(),
            rules,
            contract,
            instances,
            uuid,
            fail_runs,
            secrets: found.joined_with(inherited.secrets),
            private_hosts: written_hosts::add_to(inherited.private_hosts, &node).into(),
            dir,
        }
    });
    node.report(conflicts, problems);
    (ReadJob { profile, job: None, enabled, node }, task)
}
