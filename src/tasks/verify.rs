//! Brings a run to its verdict when its timer fires: a lease that has run out, or `after` checks that are due.

use chrono::TimeDelta;

use super::{
    checks,
    run::{Run, State, Watch, WorkerOutcome},
    service::{ActionResult, Tasks},
    task_transaction::TaskTransaction,
};
use crate::{
    audits::Observations,
    engine::{ActionError, Renewer},
    store::RunQuery,
};

/// How long another node is left to finish its checks before this one comes back to the run.
pub(super) const WAIT_FOR_OTHER_NODE: TimeDelta = TimeDelta::seconds(3);

impl Tasks {
    /// Commits a run whose worker has ended. With no checks to make, its verdict is in the same commit.
    pub(super) async fn commit_hand_in(&self, mut transaction: TaskTransaction<'_>, mut run: Run) -> ActionResult<()> {
        let contract = &transaction.task.contract;
        if contract.after.is_empty() || run.worker_outcome == Some(WorkerOutcome::NotStarted) {
            run.conclude(Vec::new(), contract, transaction.now());
            transaction.end_run(&mut run);
            return self.commit_verdict(transaction).await;
        }

        if transaction.is_instance(&run.instance) {
            transaction.instance_mut(&run.instance).end_run_with_id(&run.id);
        }
        transaction.save_run(&mut run);
        // The timer has the `after` checks made as soon as the lock is free, whether or not the worker waits.
        self.timers.wake_run_now(&run.id);
        transaction.commit().await
    }

    pub(super) async fn commit_verdict(&self, transaction: TaskTransaction<'_>) -> ActionResult<()> {
        transaction.commit().await?;
        self.notify_waiters();
        Ok(())
    }

    /// Handles a run whose timer has fired.
    pub(super) async fn wake_run(&self, id: &str) {
        let _busy = self.timers.mark_busy(id);
        // Only the store's errors are retried. A run whose task has gone is taken up again if the task comes back.
        if let Err(error @ ActionError::Store(_)) = self.advance_run(id).await {
            tracing::error!("run {id}: {error}");
            self.timers.retry_run_later(id);
        }
    }

    /// Does whatever is due for a run in its present state.
    async fn advance_run(&self, id: &str) -> ActionResult<()> {
        let (transaction, run) = self.transaction_for_run(id).await?;
        let now = transaction.now();

        // Any node may finish the checks of a run. All else is for the task's owner.
        let awaits_checks = run.checking || run.state == State::Verifying;
        if !self.owns(&run.task) && !awaits_checks {
            self.timers.end_lease(id);
            return Ok(());
        }
        let last_renewer = self.sync_lease(&run).await?;

        if run.checking {
            if last_renewer == Some(Renewer::OtherAlive) {
                self.timers.set_for_run(id, Some(now + WAIT_FOR_OTHER_NODE));
                return Ok(());
            }
            // The run's go-ahead could not be stored, so none was given.
            return self.withdraw(transaction, run).await;
        }

        match run.state {
            State::Executing => self.check_on_worker(transaction, run).await,
            State::Verifying => self.verify_run(transaction, run).await,
            State::Pending | State::Completed | State::Failed | State::NeedsHuman => {
                if run.next_watch().is_some_and(|next| next <= now) {
                    return self.watch_run(transaction, run).await;
                }
                self.timers.end_lease(id);
                self.timers.set_for_run(id, run.next_watch());
                Ok(())
            }
        }
    }

    /// Hands in an executing run whose lease has run out, and otherwise judges whether it is stuck.
    async fn check_on_worker(&self, mut transaction: TaskTransaction<'_>, mut run: Run) -> ActionResult<()> {
        let task = &transaction.task;
        let is_lost = self.timers.lease_left(&run.id).is_zero();
        let never_started = run.confirm_by().is_some_and(|confirm_by| is_lost || transaction.now() >= confirm_by);
        // A run that is executing in a backup has most likely ended since. With nothing to verify, it is forgotten.
        let predates_restore = self.engine.store.restored_at().is_some_and(|time| run.activity.started_at < time);
        if never_started || (run.plain && is_lost && predates_restore) {
            return self.withdraw(transaction, run).await;
        }

        // Requeueing wins: with `max_runtime` as its lease, a run is stuck and lost at the same moment.
        let will_be_requeued =
            task.contract.requeues() && run.activity.judge("", &task.rules.stuck, &transaction.context).is_failure();

        if is_lost && !will_be_requeued {
            run.hand_in(WorkerOutcome::Lost);
            return self.commit_hand_in(transaction, run).await;
        }
        transaction.track_executing_run(&mut run);
        transaction.commit().await
    }

    /// Makes a run's `after` checks outside the lock, and then commits its verdict.
    async fn verify_run(&self, transaction: TaskTransaction<'_>, run: Run) -> ActionResult<()> {
        let task = transaction.task.clone();
        let checker = transaction.checker();
        drop(transaction);

        let baseline = self.baseline_of(&run).await?;
        let after = checker.after(&run, &baseline).await;

        let (mut transaction, mut run) = self.transaction_for_run(&run.id).await?;
        // Another node may have reached the verdict meanwhile.
        if run.state == State::Verifying {
            let now = transaction.now();
            run.conclude(after.results, &task.contract, now);
            run.observed = after.observations;
            run.watch = match task.contract.watch {
                Some(length) if run.state == State::Completed => Some(Watch::starting(now, length)),
                _ => None,
            };
            transaction.end_run(&mut run);
        }
        self.commit_verdict(transaction).await
    }

    /// Repeats a completed run's `after` checks outside the lock, and then commits what they saw.
    async fn watch_run(&self, transaction: TaskTransaction<'_>, run: Run) -> ActionResult<()> {
        let checker = transaction.checker();
        drop(transaction);

        let results = checker.watch(&run).await;

        let (mut transaction, mut run) = self.transaction_for_run(&run.id).await?;
        transaction.record_watch(&mut run, results);
        self.commit_verdict(transaction).await
    }

    /// Returns what the checks saw before the work. If the run never reported its start, that is what they saw after
    /// the instance's previous run.
    async fn baseline_of(&self, run: &Run) -> ActionResult<Observations> {
        if !run.activity.baseline.is_empty() {
            return Ok(run.activity.baseline.clone());
        }
        let task = self.task(&run.task)?;
        if !checks::needs_baseline(&task) {
            return Ok(Observations::new());
        }

        let query = RunQuery::Latest { task: Some(&run.task), state: None, limit: 50 };
        let recent: Vec<Run> = self.engine.store.task_runs(query).await?;
        let previous = recent.into_iter().find(|other| other.instance == run.instance && !other.observed.is_empty());
        Ok(previous.map(|previous| previous.observed).unwrap_or_default())
    }
}
