//! Work that reports in, and "done" only after something other than the doer has confirmed it.
//!
//! Everything that changes a task or one of its runs does so in a `TaskTransaction`, which holds that task's
//! ledger from its first read until its commit.

mod checks;
mod instances;
mod machine;
mod proof;
mod receipt;
mod reports;
mod run;
mod runs;
mod task_transaction;
mod timers;
mod unknown_names;
mod verify;
mod wording;

use std::{sync::Arc, time::Duration};

use tokio::sync::watch;

pub use instances::Sender;
pub use machine::Decision;
pub use reports::{Event as ReportEvent, Report};
pub use run::{Run, State};
pub use runs::{Begin, Begun, MAX_FILE_BYTES, Progress};

use crate::{
    config::Task,
    engine::{ActionError, ClusterUpdate, Engine},
    model::{
        JobId,
        text::{clip, did_you_mean},
    },
    store::{LeaseKey, Runs},
    time,
};

pub struct Tasks {
    engine: Arc<Engine>,
    timers: timers::Timers,
    /// Ticks whenever a run reaches a verdict.
    verdicts: watch::Sender<()>,
}

type Outcome<T> = Result<T, ActionError>;

impl Tasks {
    /// Picks up where the last daemon left off. Call before taking reports.
    pub async fn start(engine: Arc<Engine>) -> Arc<Tasks> {
        let (mut reloads, mut news) = (engine.watch_config(), engine.follow());
        let tasks = Arc::new(Tasks { engine, timers: Default::default(), verdicts: watch::Sender::new(()) });
        tasks.review_all(true).await;
        tokio::spawn(tasks.clone().keep_time());
        let reviewer = tasks.clone();
        tokio::spawn(async move {
            while reloads.changed().await.is_ok() {
                reviewer.review_all(false).await;
            }
        });
        let follower = tasks.clone();
        tokio::spawn(async move {
            while let Some(news) = news.recv().await {
                follower.take_news(&news).await;
            }
        });
        tasks
    }

    /// Any instance takes a task's reports, and one keeps its time.
    fn keeps(&self, task: &str) -> bool {
        self.engine.holds_lease(LeaseKey::Job(&JobId::Task(task).to_string()))
    }

    async fn live_runs(&self) -> Vec<Run> {
        loop {
            match self.engine.store.task_runs(Runs::Live).await {
                Ok(runs) => return runs,
                Err(error) => tracing::error!("cannot read the runs in progress: {error}"),
            }
            if !self.engine.is_clustered() {
                return Vec::new();
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    async fn take_news(self: &Arc<Self>, news: &ClusterUpdate) {
        let (config, now) = (self.engine.config(), time::now());
        let tasks: Vec<_> =
            news.gained.union(&news.changed).filter(|job| JobId::parse(job).task().is_some()).cloned().collect();
        if tasks.is_empty() {
            return;
        }
        for job in tasks {
            // While nobody kept it, its reports may have found no one to take them.
            let (this, grace) = (self.clone(), news.gained.contains(&job).then(|| config.settings.startup_grace()));
            tokio::spawn(async move { this.review(JobId::parse(&job).name(), grace).await });
        }
        for run in self.live_runs().await {
            let job = JobId::Task(&run.task).to_string();
            if news.gained.contains(&*job) {
                self.resume(&run, now).await;
            } else if news.changed.contains(&*job) {
                self.notice(&run, now);
            }
        }
    }

    async fn review_all(&self, is_start: bool) {
        let config = self.engine.config();
        let grace = is_start.then(|| config.settings.startup_grace());
        futures_util::future::join_all(config.tasks.values().map(|task| self.review(&task.name, grace))).await;
        // After a reload, only the runs of a task that has come back are without a timer.
        for run in self.live_runs().await {
            if config.tasks.contains_key(&run.task)
                && self.keeps(&run.task)
                && (is_start || !self.timers.follows(&run.id))
            {
                self.resume(&run, time::now()).await;
            }
        }
    }

    pub fn task(&self, name: &str) -> Outcome<Arc<Task>> {
        let config = self.engine.config();
        config.tasks.get(name).cloned().ok_or_else(|| {
            ActionError::NotFound(match config.disabled.contains_key(&*JobId::Task(name).to_string()) {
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
        found.ok_or_else(|| ActionError::NotFound(format!("there is no run `{}`", clip(id, 80))))
    }
}
