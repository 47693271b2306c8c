//! What follows from the end of a run: its instance's state, its incident and its alerts.

use super::{
    run::{Run, State},
    task_transaction::TaskTransaction,
    wording,
};
use crate::model::{Event, Finding, RunReason, Verdict};

/// A run that has just ended, and whom that concerns.
struct EndedRun<'a> {
    run: &'a Run,
    summary: String,
    /// The subject of the run's incident: its key's, or else its instance's.
    subject: String,
    has_own_subject: bool,
    /// Whether the run's instance is still one of the task's instances.
    instance_is_audited: bool,
}

impl EndedRun<'_> {
    fn finding(&self, verdict: Verdict, reason: &'static str) -> Finding {
        Finding::new(&self.subject, verdict, reason, self.summary.clone()).with_details(wording::details(self.run))
    }
}

impl TaskTransaction<'_> {
    /// Stores a run that has just ended, with all that follows from its end.
    pub fn end_run(&mut self, run: &mut Run) {
        let summary = wording::summary(run, &self.task, self.context.language);
        run.summary = Some(self.redact(&summary).into_owned());
        self.save_run(run);
        self.timers.end_lease(&run.id);
        self.timers.set_for_run(&run.id, run.next_watch());

        // Without a key, only a requeued run is taken up again. Any other failure ends with the instance's next run.
        let key_subject = self.key_subject(run);
        let was_stuck = run.snapshot.is_some() || self.job.job_state().open_reason(&key_subject).is_some();
        let has_own_subject = run.keyed || was_stuck;
        let ended = EndedRun {
            run,
            summary,
            subject: if has_own_subject { key_subject } else { run.instance.clone() },
            has_own_subject,
            instance_is_audited: self.is_instance(&run.instance),
        };
        if ended.instance_is_audited {
            self.instance_mut(&run.instance).end_run_with_id(&run.id);
        }

        match (run.state, &run.reason) {
            (State::Completed, _) => self.record_completion(&ended),
            (_, Some(RunReason::Abandoned)) => self.record_abandonment(&ended),
            // The incident, if there is one, stands until an attempt completes.
            (State::Pending, _) | (_, Some(RunReason::Interrupted)) => {}
            _ => self.record_failure(&ended),
        }
    }

    fn record_completion(&mut self, ended: &EndedRun<'_>) {
        if ended.instance_is_audited {
            self.credit_instance(ended.run);
        }
        if ended.has_own_subject {
            self.close_subject(&ended.subject, Event::Resolved, ended.finding(Verdict::Pass, "completed"));
        }
        if ended.run.reason == Some(RunReason::WorkerFailed) {
            self.mention(Event::Opened, ended.finding(Verdict::Unknown, "doer_failed"));
        }
        self.mention(Event::Completed, ended.finding(Verdict::Pass, "completed"));
    }

    /// Counts a completed run as a success of its instance.
    fn credit_instance(&mut self, run: &Run) {
        let now = self.now();
        self.count_run(&run.instance, Verdict::Pass, run.activity.known_start());

        // Another run's failure can outlast this success: a decision is only about its own run, and a key's success
        // does not verify a run that had no key.
        let instance = self.instance_mut(&run.instance);
        let standing_failures = instance.failures.take().filter(|streak| {
            let is_unanswered = run.decision.is_some() || (run.keyed && streak.latest.needs_person());
            is_unanswered && !streak.latest.is_of_run(&run.id)
        });
        instance.succeed(run.activity.known_start(), now);
        instance.failures = standing_failures;

        self.count_outputs(&run.instance, run.outputs.len());
    }

    fn record_abandonment(&mut self, ended: &EndedRun<'_>) {
        if !ended.has_own_subject {
            if !ended.instance_is_audited {
                return;
            }
            // The instance's incident is dropped only if this run is what it is about.
            let instance = self.instance_mut(&ended.run.instance);
            if !instance.latest_failure().is_some_and(|failure| failure.is_of_run(&ended.run.id)) {
                return;
            }
            instance.failures = None;
        }
        self.close_subject(&ended.subject, Event::Dropped, ended.finding(Verdict::Unknown, "abandoned"));
    }

    fn record_failure(&mut self, ended: &EndedRun<'_>) {
        let run = ended.run;
        if ended.instance_is_audited {
            self.count_run(&run.instance, Verdict::Fail, run.activity.known_start());
            let now = self.now();
            let instance = self.instance_mut(&run.instance);
            instance.record_failure_time(run.activity.known_start(), now);
            if ended.has_own_subject {
                instance.key_has_failed = true;
            } else {
                instance.fail(wording::failure(run));
            }
        }
        if ended.has_own_subject {
            self.observe(wording::failure(run).finding(&ended.subject));
        }
    }
}
