//! Commits a `TaskTransaction`: judges every instance, sets the task's timer, and stores it all.

use std::{collections::BTreeSet, ops::DerefMut};

use chrono::TimeDelta;

use super::{
    service::ActionResult,
    task_transaction::{TaskTransaction, TouchedInstance},
};
use crate::{
    audits::{Circumstances, Memory, Past, is_run_failure},
    engine::JobDraft,
    model::{Event, Finding, Time, Verdict},
    store::JobRecord,
    time::Span,
};

/// How often a late instance is judged again, to update its incident's summary and to follow working hours.
const REFRESH_INTERVAL: TimeDelta = TimeDelta::minutes(1);

/// How the incidents of a task's keys stand.
#[derive(Clone, Copy)]
struct FailedKeys {
    any: bool,
    all_quieted: bool,
}

/// The times that follow from judging one instance or several.
#[derive(Default)]
struct NextTimes {
    /// When the next success is due.
    deadline: Option<Time>,
    /// When to judge again, if no report comes first.
    wake_at: Option<Time>,
}

impl TaskTransaction<'_> {
    pub async fn commit(self) -> ActionResult<()> {
        self.commit_with_grace(None).await
    }

    /// Commits, and gives `startup_grace` to any deadline that has passed without an incident being opened.
    pub async fn commit_with_grace(mut self, startup_grace: Option<Span>) -> ActionResult<()> {
        let record = self.conclude(startup_grace);
        let changed_record = (record != self.stored_record).then_some(record);

        let stored = self.job.commit(&self.task.profile, changed_record).await;
        if stored.is_err() {
            // The store still has these runs as they were, so something must come back to them.
            for run in &self.saved_runs {
                self.timers.renew_lease(&run.id, run.lease_ms);
                self.timers.retry_run_later(&run.id);
            }
        }
        Ok(stored?)
    }
}

impl<'a, J: DerefMut<Target = JobDraft<'a>>> TaskTransaction<'a, J> {
    /// Judges every instance, and sets the task's timer. Returns the task's new record.
    pub fn conclude(&mut self, startup_grace: Option<Span>) -> JobRecord {
        self.drop_former_instances();
        let next = self.judge_instances(startup_grace);
        self.timers.set_for_task(&self.task.name, next.wake_at);

        let profile = &self.task.profile;
        let has_reported = !self.job.write.is_empty();
        JobRecord {
            kind: profile.kind.clone(),
            labels: profile.labels.clone(),
            last_run: if has_reported { Some(self.now()) } else { self.stored_record.last_run },
            next_run: next.deadline,
            tally: self.job.job_state().tally(),
            ..self.record
        }
    }

    fn judge_instances(&mut self, startup_grace: Option<Span>) -> NextTimes {
        let instances = self.instances();
        let failed_keys = self.failed_keys(&instances);

        let mut next = NextTimes::default();
        for subject in &instances {
            let of_instance = self.judge_instance(subject, failed_keys, startup_grace);
            next.deadline = earliest(next.deadline, of_instance.deadline);
            next.wake_at = earliest(next.wake_at, of_instance.wake_at);
        }
        next
    }

    fn failed_keys(&self, instances: &BTreeSet<String>) -> FailedKeys {
        let job_state = self.job.job_state();
        let mut failed = FailedKeys { any: false, all_quieted: true };
        for (subject, _) in job_state.subjects() {
            let is_key = !instances.contains(subject);
            if is_key && job_state.is_failing(Some(subject)) {
                failed.any = true;
                if !job_state.is_acked_or_dismissed(subject) {
                    failed.all_quieted = false;
                    break;
                }
            }
        }
        failed
    }

    /// Judges one instance, and hands its state and its finding to the job's state.
    fn judge_instance(&mut self, subject: &str, failed_keys: FailedKeys, startup_grace: Option<Span>) -> NextTimes {
        let TouchedInstance { mut state, ended_runs } =
            self.touched.remove(subject).unwrap_or_else(|| TouchedInstance::load(&self.job, subject));

        let slots = self.task.rules.update_slots(&mut state, &ended_runs, self.gaps.outage_ended_at, &self.context);
        let zone = self.job.config.zone;
        for marking in slots.markings {
            self.job.totals.count_slot(marking.due_at, marking.earlier, marking.outcome, zone);
        }
        // A mark raises no alert, so a task whose slots come every second need not be woken as often.
        let mark_at = slots.next_deadline.map(|deadline| deadline.max(self.now() + REFRESH_INTERVAL));

        let job_state = self.job.job_state();
        let needs_person = state.latest_failure().is_some_and(|failure| failure.needs_person());
        let shows_stuck_run =
            matches!(job_state.last_finding(subject), Some((_, "overrun" | "slow" | "stalled" | "silent")));
        let shows_failed_run = job_state.last_finding(subject).is_some_and(|(_, reason)| is_run_failure(reason));
        let circumstances = Circumstances {
            failure_quieted_at: job_state.quieted_at(subject, self.context.now).filter(|_| shows_failed_run),
            open_reason: job_state.open_reason(subject),
            fail_runs: if needs_person { 1 } else { self.task.fail_runs },
            has_failed_key: failed_keys.any,
            keys_are_quieted: failed_keys.all_quieted,
            is_acked_or_dismissed: job_state.is_acked_or_dismissed(subject),
            is_told_of_stuck_run: shows_stuck_run,
            startup_grace,
            restored_at: self.gaps.restored_at,
        };
        let judgement = self.task.rules.judge(subject, &mut state, &circumstances, &self.context);
        let mut finding = judgement.finding;

        let is_late = finding.verdict == Verdict::Fail && !is_run_failure(&finding.reason);
        let refresh_at = is_late.then(|| self.now() + REFRESH_INTERVAL);

        // Thresholds and flapping count runs, so judging the same state again must not count.
        let is_news = is_late || self.differs_from_shown(subject, &finding);
        // A task has no blindness incident, and its `unknown` must not pass in silence.
        if is_news && finding.verdict == Verdict::Unknown {
            self.mention(Event::Opened, finding.clone());
        }

        finding.sanitize(&self.job.config.secrets);
        let memory = Memory::Task(state.into());
        self.job.apply(&self.task.profile, 1, |job_state, incident_context| {
            Some(if !ended_runs.is_empty() || is_news {
                job_state.observe(finding, Some(memory), incident_context)
            } else {
                job_state.remember(subject, memory, incident_context)
            })
        });

        let wake_at = [judgement.recheck_at, refresh_at, mark_at].into_iter().flatten().min();
        NextTimes { deadline: judgement.deadline, wake_at }
    }

    /// Whether a finding changes what is shown for its subject. An open incident keeps the reason that it shows,
    /// unless that is `not_due`.
    fn differs_from_shown(&self, subject: &str, finding: &Finding) -> bool {
        let job_state = self.job.job_state();
        let Some((verdict, reason)) = job_state.last_finding(subject) else { return true };
        let reason_may_change = job_state.open_reason(subject).is_none() || reason == Finding::NOT_DUE;
        verdict != finding.verdict || (reason != finding.reason && reason_may_change)
    }
}

fn earliest(first: Option<Time>, second: Option<Time>) -> Option<Time> {
    first.into_iter().chain(second).min()
}
