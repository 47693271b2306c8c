//! One run of a job, from its source to its commit.

use std::{sync::Arc, time::Instant};

use chrono::TimeDelta;
use tokio_util::sync::CancellationToken;

use super::{
    Engine,
    audit::{self, Coverage},
};
use crate::{
    audits::Outcome,
    config::Job,
    model::{Tally, Time},
    store::{JobRecord, Lease, LeaseKey, RunRecord},
    time,
    transport::isolation::Stagger,
};

/// When a run was due, and when the next one is.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Slot {
    pub due: Time,
    pub next: Time,
    /// Whether this is a retry of what the last run left unknown, and not a slot of the schedule.
    pub is_retry: bool,
}

impl Slot {
    /// Returns which subjects the run judges, given the verdicts of the run before it.
    pub(super) fn coverage(self, last: Tally) -> Coverage {
        // After a run that verified nothing, every standing verdict is out of date, so a retry must cover them all.
        if self.is_retry && last.pass + last.fail > 0 { Coverage::OnlyUnknown } else { Coverage::All }
    }
}

impl Engine {
    /// Runs a job for a slot, and records the run. Returns `None` if the job is another instance's, or if the run
    /// was abandoned or could not be stored. The run's `turn` to start ends when it has its findings, if not before.
    pub async fn run(&self, job: &Arc<Job>, slot: Slot, turn: Stagger, abandon: &CancellationToken) -> Option<Tally> {
        let lease = self.store.lease(LeaseKey::Job(&job.profile.name))?;
        // The instance that has renamed the job runs it now.
        if self.is_clustered() && self.cached_job(&job.profile.name).renamed_to().is_some() {
            return None;
        }
        let tally = self.run_under_lease(job, slot, &lease, turn, abandon).await;
        // The run was not recorded. Give up the lease, so that its next owner runs the missed slot.
        if tally.is_none() && !abandon.is_cancelled() {
            self.give_up_lease(&lease);
        }
        tally
    }

    /// The large futures are boxed, so that the many runs that wait to be stored do not each keep room for them.
    async fn run_under_lease(
        &self,
        job: &Arc<Job>,
        slot: Slot,
        lease: &Lease,
        mut turn: Stagger,
        abandon: &CancellationToken,
    ) -> Option<Tally> {
        let name = &job.profile.name;
        let config = self.config();
        let cached_job = self.cached_job(name);
        let may_be_out_of_date = self.is_clustered() || cached_job.is_stale();
        if may_be_out_of_date
            && let Err(error) = turn.hold_during(Box::pin(self.reload_before_run(name, &cached_job))).await
        {
            // A store that is known to be failing has been reported once for all jobs.
            if self.store.failure().is_none() {
                tracing::warn!("job {name}: cannot read the store: {error}");
            }
            return None;
        }

        let last = cached_job.read_record(|record| record.tally);
        let coverage = slot.coverage(last);

        let started_at = time::now();
        let stopwatch = Instant::now();
        let outcome = match job.pinned_elsewhere(&self.node) {
            Some(node) => audit::node_absent(job, node, &config),
            None => {
                let auditing = Box::pin(audit::run(job, &config, started_at, &cached_job.job_state, coverage, None));
                abandon.run_until_cancelled(turn.hold_during(auditing)).await?
            }
        };
        drop(turn);

        let tally = outcome.tally();
        let run = RunRecord { started_at, took_ms: stopwatch.elapsed().as_millis() as i64, tally };
        let is_stored = Box::pin(self.record_run(job, outcome, run, slot, lease)).await;
        is_stored.then_some(tally)
    }

    /// Returns whether the run was stored.
    async fn record_run(&self, job: &Job, outcome: Outcome, run: RunRecord, slot: Slot, lease: &Lease) -> bool {
        let profile = &job.profile;
        let mut transaction = self.begin(&profile.name).await;
        transaction.require_lease(lease.clone());
        let now = transaction.now;

        // A reload has replaced the job since the run began, and the old definition's findings may be wrong for the new.
        let current = transaction.config.jobs.get(&profile.name);
        if current.is_none_or(|current| current.fingerprint != job.fingerprint) {
            return false;
        }

        transaction.settle(profile, outcome, run.started_at);

        // A run that took longer than the job's interval has used up the next slot.
        let next_run = if slot.next > now { slot.next } else { job.schedule.next(slot.next, now, profile.zone) };
        // A job whose definition has changed runs at once. A report that its node is away is therefore stored under
        // another fingerprint, so that the node runs the job as soon as it is back.
        let fingerprint = if job.pinned_elsewhere(&self.node).is_some() { !job.fingerprint } else { job.fingerprint };
        let record = JobRecord {
            kind: profile.kind.clone(),
            labels: profile.labels.clone(),
            fingerprint,
            runs: self.cached_job(&profile.name).read_record(|record| record.runs) + 1,
            reports: 0,
            last_run: Some(run.started_at),
            next_run: Some(next_run),
            retry_at: transaction.job_state().retry_at(run.tally, &profile.policy, now, next_run),
            lag: (run.started_at - slot.due).max(TimeDelta::zero()),
            tally: run.tally,
            dismissed: 0,
        };
        transaction.write.run(&profile.name, record.runs, &run);
        transaction.write.is_unhurried = !transaction.has_changes();
        transaction.commit(profile, Some(record)).await.is_ok()
    }
}
