//! `Tasks`, the state that all task requests share, and its look-ups. The other files of this module add its actions.

use std::{sync::Arc, time::Duration};

use tokio::sync::watch;

use super::{run::Run, timers::Timers};
use crate::{
    config::Task,
    engine::{ActionError, Engine},
    model::{
        JobId,
        text::{clip, did_you_mean},
    },
    store::{LeaseKey, RunQuery},
};

pub(super) type ActionResult<T> = Result<T, ActionError>;

/// Takes the reports of all tasks, and keeps their deadlines.
pub struct Tasks {
    pub(super) engine: Arc<Engine>,
    pub(super) timers: Timers,
    /// Ticks whenever a run reaches a verdict on this node.
    verdicts: watch::Sender<()>,
}

impl Tasks {
    pub(super) fn new(engine: Arc<Engine>) -> Tasks {
        Tasks { engine, timers: Timers::default(), verdicts: watch::Sender::new(()) }
    }

    /// Whether this node keeps the task's deadlines. Any node takes a task's reports, but only one owns it.
    pub(super) fn owns(&self, task: &str) -> bool {
        self.engine.holds_lease(LeaseKey::Job(&JobId::Task(task).to_string()))
    }

    /// Returns the task's current definition.
    pub fn task(&self, name: &str) -> ActionResult<Arc<Task>> {
        let config = self.engine.config();
        if let Some(task) = config.task(name) {
            return Ok(task.clone());
        }
        if config.disabled.contains_key(&*JobId::Task(name).to_string()) {
            return Err(ActionError::NotFound(format!("the task `{name}` is disabled")));
        }
        let suggestion = did_you_mean(name, config.tasks.values().map(|task| &*task.name));
        Err(ActionError::NotFound(format!("no task `{}`{suggestion}", clip(name, 80))))
    }

    /// Reads a run from the store.
    pub async fn find(&self, id: &str) -> ActionResult<Run> {
        let found = self.engine.store.task_runs(RunQuery::WithId(id)).await?.pop();
        found.ok_or_else(|| ActionError::NotFound(format!("there is no run `{}`", clip(id, 80))))
    }

    /// Reads the runs of a key, the latest first.
    pub(super) async fn runs_of_key(&self, task: &str, key: &str) -> ActionResult<Vec<Run>> {
        Ok(self.engine.store.task_runs(RunQuery::OfKey(task, key)).await?)
    }

    /// Wakes the requests that are in `wait_for`.
    pub(super) fn notify_waiters(&self) {
        self.verdicts.send_replace(());
    }

    /// Waits until the stored run satisfies `is_ready`, and returns it.
    pub async fn wait_for(&self, id: &str, is_ready: impl Fn(&Run) -> bool) -> ActionResult<Run> {
        let mut verdicts = self.verdicts.subscribe();
        loop {
            let run = self.find(id).await?;
            if is_ready(&run) {
                return Ok(run);
            }
            // Nothing will come of a run whose task has been removed.
            self.task(&run.task)?;

            // A verdict that another node reaches does not wake this one, so a cluster polls more often.
            let pause = Duration::from_millis(if self.engine.is_clustered() { 250 } else { 5000 });
            let _ = tokio::time::timeout(pause, verdicts.changed()).await;
        }
    }
}
