//! `[tasks.NAME]`: work that reports in.

use std::{path::Path, sync::Arc};

use schemars::JsonSchema;
use serde::Deserialize;
use uuid::Uuid;

use super::{
    contract::Contract,
    de,
    guarded_tool::{GuardedTool, ToolKeys},
    job::{Inherited, MAX_NAME_BYTES, Parsed},
    node::Node,
    problem::Problems,
    profile::{JobKeys, Profile},
    written_hosts,
};
use crate::{
    audits::TaskRules,
    incidents::Policy,
    model::{
        JobId, Level,
        setting::{Both, List, ValidationErrors},
        text::is_unprintable,
    },
    transport::reach::PrivateHosts,
};

/// The `kind` in the alerts of a task.
pub const TASK_KIND: &str = "task";

pub type TaskTable = Both<Both<TaskRules, Both<Both<TaskKeys, ToolKeys>, Contract>>, Both<JobKeys, Policy>>;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TaskKeys {
    /// The instances that must each report. Default: those that reports have named.
    instances: List<String>,
    /// Also serves /ping/UUID.
    uuid: Option<String>,
}

pub struct Task {
    /// The name without the prefix `tasks.`.
    pub name: String,
    pub profile: Arc<Profile>,
    pub rules: TaskRules,
    pub contract: Contract,
    /// The MCP tool whose guarded calls are this task's runs.
    pub tool: Option<GuardedTool>,
    pub instances: Vec<String>,
    pub uuid: Option<Uuid>,
    /// How many failed runs in a row open an incident. The profile has 1, because a deadline is missed only once.
    pub fail_runs: u32,
    pub private_hosts: Arc<PrivateHosts>,
    /// Where relative paths start.
    pub dir: Arc<Path>,
}

/// Reads a task from a table that already has its defaults and is expanded. The task is `None` if it is too wrong
/// to be built.
pub(super) fn read(name: &str, table: Node, inherited: &Inherited, problems: &mut Problems) -> (Parsed, Option<Task>) {
    let rules = de::read::<TaskRules>(&table, problems);
    let contract = de::read::<Contract>(&table, problems);
    let task_keys: TaskKeys = de::read(&table, problems).unwrap_or_default();
    let tool_keys: ToolKeys = de::read(&table, problems).unwrap_or_default();
    let job_keys: JobKeys = de::read(&table, problems).unwrap_or_default();
    let policy: Policy = de::read(&table, problems).unwrap_or_default();
    de::report_unknown_keys(&table, problems);

    let mut errors = ValidationErrors::default();
    job_keys.check(&mut errors);
    refuse_keys_of_jobs(&table, &job_keys, &mut errors);
    if !task_keys.instances.iter().all(|name| is_instance_name(name)) {
        errors.add("instances", "an instance needs a name, of at most 200 bytes");
    }
    let uuid = task_keys.uuid.as_deref().map(Uuid::try_parse);
    errors.add_if(matches!(uuid, Some(Err(_))), "uuid", "`uuid` is not a UUID");

    let enabled = job_keys.is_enabled();
    let fail_runs = policy.fail_runs;
    let failure_level = job_keys.level.unwrap_or(Level::P2);
    let job_name = JobId::Task(name).to_string();
    let mut profile = Profile::new(&job_name, TASK_KIND, Level::P3, inherited.zone, policy, job_keys);
    profile.policy.check(profile.level, &mut errors);
    profile.failure_level = Some(failure_level);
    profile.policy.fail_runs = 1;
    // A task is never blind: silence is what it is judged by.
    profile.policy.unknown_level = profile.level;
    let profile = Arc::new(profile);

    let mut task = None;
    if let (Some(rules), Some(mut contract)) = (rules, contract) {
        rules.check(&mut errors);
        contract.validate(&table, problems);
        let tool = tool_keys.check(&table, &contract, &mut errors);
        // Every call of a tool has a key, so such a task takes no report without one.
        contract.once |= tool.is_some();
        task = Some(Task {
            name: name.to_owned(),
            profile: profile.clone(),
            rules,
            contract,
            tool,
            instances: task_keys.instances.0,
            uuid: uuid.and_then(Result::ok),
            fail_runs,
            private_hosts: written_hosts::add_to(&inherited.private_hosts, &table).into(),
            dir: table.place.file.dir.clone(),
        });
    }
    table.report(errors, problems);
    (Parsed { profile, enabled, table }, task)
}

/// Reports the keys that tasks read with those of jobs, but that mean nothing for a task.
fn refuse_keys_of_jobs(table: &Node, keys: &JobKeys, errors: &mut ValidationErrors) {
    if table.get("schedule").is_some() {
        errors.add("schedule", "a task is not run by roundsman; say when it should report with `cron` or `interval`");
    }
    if table.get("timeout").is_some() {
        errors.add("timeout", "a task has no `timeout`; did you mean `max_runtime`?");
    }
    if keys.node.is_some() {
        errors.add("node", "a task cannot be pinned: any instance takes its reports and makes its checks");
    }
}

fn is_instance_name(name: &str) -> bool {
    !name.trim().is_empty() && name.len() <= MAX_NAME_BYTES && !name.contains(is_unprintable)
}
