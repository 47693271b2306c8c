//! Plays one test, a step at a time, until a step does not get what it expects.

use std::sync::Arc;

use serde::Serialize;

use super::{
    expectations::{Difference, compare_alerts, compare_finding},
    world::World,
};
use crate::{
    config::{
        Config,
        test_file::{Step, Test},
    },
    model::{JobId, Time, serialize_stamp},
};

/// The first step of a test that went wrong.
#[derive(Serialize)]
pub struct StepFailure {
    /// The step's number, from 1.
    pub step: usize,
    pub line: usize,
    #[serde(serialize_with = "serialize_stamp")]
    pub at: Time,
    /// Why the step could not be carried out, if it could not.
    pub error: Option<String>,
    pub differences: Vec<Difference>,
}

/// Plays a test from a clean state. Returns `None` if it passes.
pub fn play(test: &Test, config: &Arc<Config>) -> Option<StepFailure> {
    let mut world = World::new(config.clone());
    for (step, number) in test.steps.iter().zip(1..) {
        let mut failure =
            StepFailure { step: number, line: step.line, at: step.at, error: None, differences: Vec::new() };
        match world.take(step) {
            Ok(()) => failure.differences = differences(step, &mut world, config),
            Err(error) => failure.error = Some(error.to_string()),
        }
        if failure.error.is_some() || !failure.differences.is_empty() {
            return Some(failure);
        }
    }
    None
}

fn differences(step: &Step, world: &mut World, config: &Config) -> Vec<Difference> {
    let mut differences = Vec::new();
    let draft = world.engine.begin(&step.job, step.at);
    let job_state = draft.job_state();
    for (subject, expected) in &step.keys.findings {
        // The job's own name stands for the job as a whole, unless a subject has that name.
        let is_whole_job = subject == JobId::parse(&step.job).name() && job_state.last_finding(subject).is_none();
        let key = (!is_whole_job).then_some(subject.as_str());
        let found = job_state.last_finding(key.unwrap_or_default());
        // A subject that has no finding is often explained by the job's own trouble, such as a row without an id.
        let summary = world.engine.trouble_with(&step.job, key.filter(|_| found.is_some()));
        differences.extend(compare_finding(subject, expected, found, summary));
    }

    let sent = world.outbox.take_sent();
    if let Some(expected) = &step.alerts {
        let zone = config.profile(&step.job).map_or(config.zone, |profile| profile.zone);
        differences.extend(compare_alerts(expected, &sent, zone));
    }
    differences
}
