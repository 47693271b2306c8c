//! Follows a run while it executes: keeps its lease, and notices when it is stuck.

use chrono::TimeDelta;

use super::{
    run::{Run, State},
    service::{ActionResult, Tasks},
    task_transaction::TaskTransaction,
};
use crate::{
    audits::is_run_failure,
    engine::Renewer,
    model::{Event, Finding, Verdict},
};

impl Tasks {
    /// Renews a run's lease on this node, and in the store if other nodes need to know.
    pub(super) async fn renew_lease(&self, run: &Run) -> ActionResult<()> {
        self.timers.renew_lease(&run.id, run.lease_ms);
        Ok(self.engine.renew_run_lease(&run.id, run.lease_ms).await?)
    }

    /// Updates a live run's lease with the renewals that other nodes took. Returns who took the last one.
    pub(super) async fn sync_lease(&self, run: &Run) -> ActionResult<Option<Renewer>> {
        if !run.is_live() {
            return Ok(None);
        }
        let Some(lease) = self.engine.run_lease(&run.id).await? else { return Ok(None) };

        let mut left_ms = lease.left_ms;
        // The worker may know of no other node than the one that is down.
        if lease.renewed_by == Renewer::OtherDead {
            left_ms += self.engine.config().settings.startup_grace().0.num_milliseconds();
        }
        // A lease does not run while the worker could not have reached the store.
        let left_since_outage_ms = run.lease_ms - lease.store_reachable_for.as_millis() as i64;

        self.timers.renew_lease(&run.id, left_ms.max(left_since_outage_ms).max(0));
        Ok(Some(lease.renewed_by))
    }
}

impl TaskTransaction<'_> {
    /// Stores a run that is executing, judges whether it is stuck, and sets its timer.
    pub fn track_executing_run(&mut self, run: &mut Run) {
        let lease_left = TimeDelta::from_std(self.timers.lease_left(&run.id)).unwrap_or_default();
        let mut wake_at = self.now() + lease_left;
        if let Some(confirm_by) = run.confirm_by() {
            wake_at = wake_at.min(confirm_by);
        }
        let requeues = self.task.contract.requeues();

        // A run that has a key, or may be requeued, is a subject of its own. Others are judged with their instance.
        if run.keyed || requeues {
            let subject = self.key_subject(run);
            let stuck = run.activity.judge(&subject, &self.task.rules.stuck, &self.context);
            if let Some(changes_at) = stuck.changes_at {
                wake_at = wake_at.min(changes_at);
            }
            match stuck.finding.verdict {
                Verdict::Fail if requeues => {
                    self.requeue_stuck_run(run, stuck.finding);
                    return;
                }
                Verdict::Fail => self.report_stuck_run(run, stuck.finding),
                Verdict::Pass if !requeues => self.resolve_if_moving_again(run, &subject, stuck.finding),
                Verdict::Pass | Verdict::Unknown => {}
            }
        } else if self.is_instance(&run.instance) {
            self.instance_mut(&run.instance).track_leased_run(&run.id, &run.activity);
        }

        self.save_run(run);
        self.timers.set_for_run(&run.id, Some(wake_at));
    }

    fn requeue_stuck_run(&mut self, run: &mut Run, finding: Finding) {
        run.snapshot = Some(finding.details.clone());
        run.requeue(&self.task.contract, self.now());
        // A run that is out of attempts gets an alert for its end instead.
        if run.state != State::NeedsHuman {
            self.report_stuck_run(run, finding);
        }
        self.end_run(run);
    }

    fn report_stuck_run(&mut self, run: &Run, finding: Finding) {
        self.observe(Finding { details: finding.details.with("run", &run.id), ..finding });
    }

    /// Resolves the incident of a run that was stuck. An earlier attempt's failure stands until an attempt completes.
    fn resolve_if_moving_again(&mut self, run: &Run, subject: &str, finding: Finding) {
        let was_stuck = self.job.job_state().open_reason(subject).is_some_and(|reason| !is_run_failure(reason));
        if was_stuck && run.attempt == 1 {
            self.close_subject(subject, Event::Resolved, finding);
        }
    }
}
