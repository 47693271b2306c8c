//! A task that takes its reports and keeps its deadlines in a `MemoryEngine`, for `roundsman test`.

use std::sync::Arc;

use chrono::TimeDelta;

use super::{
    reports::Report,
    service::ActionResult,
    task_transaction::{Gaps, TaskTransaction},
    timers::Timers,
};
use crate::{audits::Observations, config::Task, engine::MemoryEngine, model::Time, store::JobRecord};

pub struct MemoryTask {
    task: Arc<Task>,
    record: JobRecord,
    timers: Timers,
}

impl MemoryTask {
    pub fn new(task: Arc<Task>) -> MemoryTask {
        MemoryTask { task, record: JobRecord::default(), timers: Timers::default() }
    }

    /// Takes a report if there is one, and judges every instance.
    pub fn review(&mut self, report: Option<Report>, engine: &MemoryEngine, now: Time) -> ActionResult<()> {
        let profile = &self.task.profile;
        let draft = Box::new(engine.begin(&profile.name, now));
        let mut transaction =
            TaskTransaction::new(self.task.clone(), draft, self.record.clone(), Gaps::default(), &self.timers);
        if let Some(report) = report {
            let instance = transaction.admit_instance(report.sender.instance.as_deref(), None)?;
            transaction.take_report(&instance, report, Observations::new())?;
        }
        self.record = transaction.conclude(None);
        engine.commit(*transaction.job, profile);
        Ok(())
    }

    /// Returns when the task must be judged again. That is just after its timer, because a limit must be exceeded.
    pub fn next_review(&self) -> Option<Time> {
        self.timers.earliest().map(|time| time + TimeDelta::milliseconds(1))
    }
}
