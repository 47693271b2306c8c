//! Takes back a go-ahead that never reached its worker, so that its key is free again and no person is asked.
//!
//! That is safe only when the worker cannot have started, which the daemon knows in two cases. Either no answer with
//! the go-ahead was ever sent, or the worker has promised to confirm the go-ahead before it starts, and has not.

use std::sync::Arc;

use chrono::TimeDelta;

use super::{
    run::{Run, State},
    service::{ActionResult, Tasks},
    task_transaction::TaskTransaction,
};
use crate::model::Time;

/// A worker confirms at once. One that is later than this is refused, and begins again.
const CONFIRM_WITHIN: TimeDelta = TimeDelta::seconds(5);

/// A go-ahead on its way to the client. If it is dropped before `sent` is called, it is taken back.
pub struct UnsentGoAhead {
    tasks: Arc<Tasks>,
    run_id: Option<String>,
}

impl UnsentGoAhead {
    pub fn new(tasks: Arc<Tasks>, run: &Run) -> UnsentGoAhead {
        UnsentGoAhead { tasks, run_id: Some(run.id.clone()) }
    }

    pub fn sent(mut self) {
        self.run_id = None;
    }
}

impl Drop for UnsentGoAhead {
    fn drop(&mut self) {
        let Some(id) = self.run_id.take() else { return };
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };

        let tasks = self.tasks.clone();
        runtime.spawn(async move {
            if let Err(error) = tasks.note_unsent_go_ahead(&id).await {
                tracing::error!("run {id}: cannot take back a go-ahead that was never sent: {error}");
            }
        });
    }
}

impl Run {
    /// Returns when the go-ahead is taken back, if the worker has still to confirm it.
    pub(super) fn confirm_by(&self) -> Option<Time> {
        let awaits_confirmation = self.unconfirmed && self.state == State::Executing;
        awaits_confirmation.then(|| self.activity.started_at + CONFIRM_WITHIN)
    }

    /// Whether the run holds its key, but may yet turn out never to have started.
    pub(super) fn is_tentative(&self) -> bool {
        self.unconfirmed && (self.checking || self.state == State::Executing)
    }
}

impl Tasks {
    async fn note_unsent_go_ahead(&self, id: &str) -> ActionResult<()> {
        let (mut transaction, mut run) = self.transaction_for_run(id).await?;
        if run.state != State::Executing {
            return Ok(());
        }
        if run.repeated_go_aheads == 0 {
            return self.withdraw(transaction, run).await;
        }

        // The answer to a repeat of the request may have reached the worker.
        run.repeated_go_aheads -= 1;
        transaction.save_run(&mut run);
        transaction.commit().await
    }

    /// Ends a run as one that never started. It uses no attempt, and raises no alert.
    pub(super) async fn withdraw(&self, mut transaction: TaskTransaction<'_>, mut run: Run) -> ActionResult<()> {
        run.interrupt(transaction.now());
        transaction.end_run(&mut run);
        self.commit_verdict(transaction).await
    }

    /// Waits until a tentative run has been confirmed, or has ended.
    pub(super) async fn wait_until_settled(&self, run: &Run) -> ActionResult<()> {
        // After a restart, the run's timer may be as far off as the end of `startup_grace`.
        if let Some(deadline) = run.confirm_by() {
            self.timers.set_for_run(&run.id, Some(deadline));
        }
        self.wait_for(&run.id, |run| !run.is_tentative()).await?;
        Ok(())
    }
}
