//! Work that reports in, and "done" only after something other than the doer has confirmed it.
//!
//! Everything that changes a task or one of its runs does so in a `Turn`, which holds that task's
//! ledger from its first read until its commit.

mod checks;
mod machine;
mod receipt;
mod reports;
mod run;
mod runs;
mod timers;
mod turn;
mod verify;
mod wording;

use std::sync::Arc;

use tokio::sync::watch;

pub use machine::Decision;
pub use reports::{Event as ReportEvent, Report};
pub use run::{Run, State};
pub use runs::{Begin, Begun, MAX_FILE_BYTES, Progress};

use crate::{
    config::{TASK_PREFIX, Task},
    engine::{Engine, VerbError},
    model::text::{clip, did_you_mean},
    store::Runs,
    time,
};

pub struct Tasks {
    engine: Arc<Engine>,
    timers: timers::Timers,
    /// Ticks whenever a run reaches a verdict.
    verdicts: watch::Sender<()>,
}

type Outcome<T> = Result<T, VerbError>;

impl Tasks {
    /// Picks up where the last daemon left off. Call before taking reports.
    pub async fn start(engine: Arc<Engine>) -> Arc<Tasks> {
        let mut reloads = engine.watch_config();
        let tasks = Arc::new(Tasks { engine, timers: Default::default(), verdicts: watch::Sender::new(()) });
        tasks.review_all(true).await;
        tokio::spawn(tasks.clone().keep_time());
        let reviewer = tasks.clone();
        tokio::spawn(async move {
            while reloads.changed().await.is_ok() {
                reviewer.review_all(false).await;
            }
        });
        tasks
    }

    async fn review_all(&self, is_start: bool) {
        let config = self.engine.config();
        let grace = is_start.then(|| config.settings.startup_grace());
        futures_util::future::join_all(config.tasks.values().map(|task| self.review(&task.name, grace))).await;
        let live = self.engine.store.task_runs::<Run>(Runs::Live).await;
        // After a reload, only the runs of a task that has come back are without a timer.
        for run in
            live.inspect_err(|error| tracing::error!("cannot read the runs in progress: {error}")).unwrap_or_default()
        {
            if config.tasks.contains_key(&run.task) && (is_start || !self.timers.follows(&run.id)) {
                self.resume(&run, time::now()).await;
            }
        }
    }

    pub fn task(&self, name: &str) -> Outcome<Arc<Task>> {
        let config = self.engine.config();
        config.tasks.get(name).cloned().ok_or_else(|| {
            VerbError::NotFound(match config.disabled.contains_key(&*format!("{TASK_PREFIX}{name}")) {
                true => format!("the task `{name}` is disabled"),
                false => format!(
                    "no task `{}`{}",
                    clip(name, 80),
                    did_you_mean(name, config.tasks.values().map(|task| &*task.name))
                ),
            })
        })
    }

    pub async fn find(&self, id: &str) -> Outcome<Run> {
        let found = self.engine.store.task_runs(Runs::WithId(id)).await?.pop();
        found.ok_or_else(|| VerbError::NotFound(format!("there is no run `{}`", clip(id, 80))))
    }
}

/// The subject that an instance's reports are about. A task without instances ignores the name.
fn subject_of<'a>(task: &'a Task, instance: Option<&str>) -> Outcome<&'a str> {
    if task.instances.is_empty() {
        return Ok(&task.name);
    }
    // A host may know itself as db1.example.com.
    let names =
        |listed: &&String| instance.is_some_and(|given| given == *listed || given.split('.').next() == Some(listed));
    let exact = task.instances.iter().find(|listed| instance == Some(listed));
    exact.or_else(|| task.instances.iter().find(names)).map(String::as_str).ok_or_else(|| {
        let given = instance
            .map_or("no instance was named".into(), |given| format!("`{}` is not an instance", clip(given, 80)));
        VerbError::Invalid(format!("{given}; `{}` has {}", task.name, task.instances.join(", ")))
    })
}
