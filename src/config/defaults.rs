//! `[defaults]`: the keys that a file gives to all of its jobs and tasks.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{node::Node, profile::JobKeys};
use crate::{
    incidents::Policy,
    model::{JobId, setting::Both},
};

/// The defaults that a task does not inherit.
const ONLY_FOR_JOBS: [&str; 4] = ["kind", "schedule", "timeout", "node"];

/// What `[defaults]` may hold.
pub type Defaults = Both<DefaultKind, Both<JobKeys, Policy>>;

#[derive(Deserialize, JsonSchema)]
pub struct DefaultKind {
    #[allow(dead_code, reason = "it is read from each job that inherits it")]
    kind: Option<String>,
}

/// Gives a job the defaults that it does not set itself.
pub fn apply_to_job(name: &str, job: &mut Node, defaults: &Node) {
    // Defaults may name one of the file's own jobs as what the others depend on. That job must not depend on itself.
    let names_this_job = |entry: &Node| entry.text().is_some_and(|text| text.split('/').next() == Some(name));
    let would_depend_on_itself = job.get("depends_on").is_none()
        && defaults.get("depends_on").is_some_and(|list| list.items().iter().any(names_this_job));

    job.fill_from(defaults, &["labels"]);
    if would_depend_on_itself {
        job.take("depends_on");
    }
}

/// Gives a task the defaults that it does not set itself and that mean something for a task.
pub fn apply_to_task(name: &str, task: &mut Node, defaults: &Node) {
    let mut defaults = defaults.clone();
    for key in ONLY_FOR_JOBS {
        defaults.take(key);
    }
    apply_to_job(&JobId::Task(name).to_string(), task, &defaults);
}
