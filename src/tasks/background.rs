//! What happens to tasks without a request: at a start, a reload, a timer, or a change made by another node.

use std::{sync::Arc, time::Duration};

use chrono::TimeDelta;
use futures_util::future::join_all;

use super::{
    run::{Run, State},
    service::Tasks,
    task_transaction::TaskTransaction,
    timers::TimerKey,
    verify::WAIT_FOR_OTHER_NODE,
    wording,
};
use crate::{
    audits::Past,
    engine::{ClusterUpdate, Engine, Loop},
    model::{JobId, Time},
    store::{LeaseKey, RunQuery},
    time::{self, Span},
};

/// A run that changed longer ago than this is not what a cluster update is about.
const RECENTLY_CHANGED: TimeDelta = TimeDelta::seconds(10);

/// Why all the tasks are being reviewed.
#[derive(Clone, Copy, PartialEq)]
enum Occasion {
    Startup,
    Reload,
}

impl Tasks {
    /// Picks up where the last daemon left off. Call it before taking reports.
    pub async fn start(engine: Arc<Engine>) -> Arc<Tasks> {
        let mut reloads = engine.watch_config();
        let mut cluster_updates = engine.subscribe();
        let tasks = Arc::new(Tasks::new(engine));

        tasks.review_all(Occasion::Startup).await;
        tokio::spawn(tasks.clone().run_timers());

        let reviewer = tasks.clone();
        tokio::spawn(async move {
            let watch = reviewer.engine.loops.watch(Loop::TaskReview);
            while reloads.changed().await.is_ok() {
                watch.begin_round();
                reviewer.review_all(Occasion::Reload).await;
                watch.rest();
            }
        });

        let follower = tasks.clone();
        tokio::spawn(async move {
            let watch = follower.engine.loops.watch(Loop::TaskReview);
            while let Some(update) = cluster_updates.recv().await {
                watch.begin_round();
                follower.apply_cluster_update(&update).await;
                watch.rest();
            }
        });
        tasks
    }

    /// Wakes tasks and runs at their deadlines, for ever.
    async fn run_timers(self: Arc<Self>) {
        let watch = self.engine.loops.watch(Loop::TaskTimers);
        loop {
            watch.begin_round();
            for key in self.timers.take_due(time::now()) {
                let tasks = self.clone();
                tokio::spawn(async move {
                    match key {
                        TimerKey::Task(name) => tasks.review(&name, None).await,
                        TimerKey::Run(id) => tasks.wake_run(&id).await,
                    }
                });
            }
            self.timers.sleep_until_next().await;
        }
    }

    async fn review_all(&self, occasion: Occasion) {
        let config = self.engine.config();
        let grace = (occasion == Occasion::Startup).then(|| config.settings.startup_grace());
        join_all(config.tasks.values().map(|task| self.review(&task.name, grace))).await;

        for run in self.live_runs().await {
            if !config.tasks.contains_key(&run.task) || !self.owns(&run.task) {
                continue;
            }
            // After a reload, only the runs of a task that has come back are without a timer.
            if occasion == Occasion::Startup || !self.timers.is_tracked(&run.id) {
                self.resume_run(&run, time::now()).await;
            }
        }
    }

    /// Catches up with the tasks that this node has gained, and with those that another node has changed.
    async fn apply_cluster_update(self: &Arc<Self>, update: &ClusterUpdate) {
        let config = self.engine.config();
        let now = time::now();

        let mut concerns_tasks = false;
        for job in update.gained.union(&update.changed) {
            let job_id = JobId::parse(job);
            if job_id.task().is_none() {
                continue;
            }
            concerns_tasks = true;

            let name = job_id.name().to_owned();
            // While no node owned the task, its reports may have found no one to take them.
            let grace = update.gained.contains(job).then(|| config.settings.startup_grace());
            let tasks = self.clone();
            tokio::spawn(async move { tasks.review(&name, grace).await });
        }
        if !concerns_tasks {
            return;
        }

        for run in self.live_runs().await {
            let job = JobId::Task(&run.task).to_string();
            if update.gained.contains(&*job) {
                self.resume_run(&run, now).await;
            } else if update.changed.contains(&*job) {
                self.reschedule_run(&run, now);
            }
        }
    }

    /// Reads the runs in progress. In a cluster it keeps trying until the store answers.
    async fn live_runs(&self) -> Vec<Run> {
        loop {
            match self.engine.store.task_runs(RunQuery::Live).await {
                Ok(runs) => return runs,
                Err(error) => tracing::error!("cannot read the runs in progress: {error}"),
            }
            if !self.engine.is_clustered() {
                return Vec::new();
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    /// Judges every instance of a task with no report in hand, if this node owns the task.
    async fn review(&self, name: &str, startup_grace: Option<Span>) {
        let job = JobId::Task(name).to_string();
        let Some(lease) = self.engine.store.lease(LeaseKey::Job(&job)) else { return };
        let Ok(mut transaction) = self.transaction(name).await else { return };
        // The lease may have lapsed while the store was away. Whoever gains it reviews the task, with grace.
        if !lease.is_current() {
            return;
        }

        let has_no_subjects = transaction.job.job_state().subjects().next().is_none();
        if has_no_subjects {
            self.reopen_undecided_keys(&mut transaction, name).await;
        }
        if transaction.commit_with_grace(startup_grace).await.is_err() {
            self.engine.give_up_lease(&lease);
        }
    }

    /// Opens an incident for each key that waits for a person. A task that was removed and has come back lost its
    /// incidents, but its keys still wait.
    async fn reopen_undecided_keys(&self, transaction: &mut TaskTransaction<'_>, name: &str) {
        let query = RunQuery::Latest { task: Some(name), state: Some(State::NeedsHuman.as_str()), limit: 1000 };
        let undecided: Vec<Run> = match self.engine.store.task_runs(query).await {
            Ok(undecided) => undecided,
            Err(error) => return tracing::warn!("task {name}: cannot read the keys that wait for a decision: {error}"),
        };
        for run in undecided.iter().filter(|run| run.keyed) {
            let subject = transaction.key_subject(run);
            transaction.observe(wording::failure(run).finding(&subject));
        }
    }

    /// Takes up a run that the last daemon, or the task's last owner, left.
    async fn resume_run(&self, run: &Run, now: Time) {
        if run.state == State::Executing {
            self.timers.renew_lease(&run.id, run.lease_ms);
        }

        if run.checking {
            // A single node knows that nobody is making these checks. In a cluster, another node may be.
            if !self.engine.is_clustered() {
                self.interrupt_if_checking(&run.id, now).await;
                return;
            }
            if self.timers.is_busy(&run.id) {
                return;
            }
        }

        let mut wake_at = now;
        if run.state == State::Executing {
            // A worker that could not reach the daemon is given time to do so before it is called stuck.
            let grace = self.engine.config().settings.startup_grace();
            wake_at += grace.0.min(TimeDelta::milliseconds(run.lease_ms));
        }
        self.timers.set_for_run(&run.id, Some(wake_at));
    }

    async fn interrupt_if_checking(&self, id: &str, now: Time) {
        let Ok((mut transaction, mut run)) = self.transaction_for_run(id).await else { return };
        if run.checking {
            run.interrupt(now);
            transaction.end_run(&mut run);
            // A commit that fails sets a timer to come back to the run.
            let _ = transaction.commit().await;
        }
    }

    /// Sets the timer of a run that another node may have changed.
    fn reschedule_run(&self, run: &Run, now: Time) {
        let needs_timer = now - run.changed_at < RECENTLY_CHANGED || !self.timers.is_tracked(&run.id);
        if !needs_timer || self.timers.is_busy(&run.id) {
            return;
        }
        let wake_at = match run.next_watch() {
            Some(next_watch) => next_watch,
            None if run.state == State::Executing => now,
            None => now + WAIT_FOR_OTHER_NODE,
        };
        self.timers.set_for_run(&run.id, Some(wake_at));
    }
}
