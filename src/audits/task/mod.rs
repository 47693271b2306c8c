//! What is remembered of a task's own reports, and the rules that judge it.

mod activity;
mod deadlines;
mod failure;
mod instance;
mod open_runs;
mod rules;
mod slots;
mod stuck_run;

pub use activity::{Activity, Observation, Observations, ProgressReport};
pub use failure::{RunFailure, is_run_failure};
pub use instance::InstanceState;
pub use rules::{Circumstances, TaskRules};
pub use slots::EndedRun;
