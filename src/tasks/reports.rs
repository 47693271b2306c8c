//! Plain reports: pings, and `roundsman report` without a run.

use std::{ops::DerefMut, time::Duration};

use chrono::TimeDelta;
use serde::Serialize;

use super::{
    checks::Checker,
    requests::{Runtime, Sender},
    run::{Run, WorkerOutcome},
    service::{ActionResult, Tasks},
    task_transaction::TaskTransaction,
};
use crate::{
    audits::{Activity, Observations, ProgressReport, RunFailure},
    engine::{ActionError, JobDraft},
    model::{RunReason, Verdict, stamp},
    sources::log::last_lines,
};

/// A `/start` ping is answered after its baseline is taken, and the usual `curl` line waits for 10 s.
const BASELINE_TIMEOUT: Duration = Duration::from_secs(5);

/// What a plain report says has happened.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Event {
    Start,
    Success,
    Fail,
    /// Progress or output, which ends nothing.
    Log,
}

/// A report from a worker that did not call `begin`.
pub struct Report {
    pub event: Event,
    pub sender: Sender,
    /// The client's own id for the run, which pairs an end with its start.
    pub rid: Option<String>,
    pub exit_code: Option<i32>,
    /// How long the work ran, for a run whose start never reached the daemon.
    pub runtime_ms: Option<Runtime>,
    /// The progress, note and text that came with the report.
    pub progress_report: ProgressReport,
    /// The title of something that the work produced.
    pub output: Option<String>,
}

impl Report {
    fn runtime(&self) -> Option<TimeDelta> {
        self.runtime_ms.map(|runtime| runtime.0)
    }
}

/// A report as the task's history keeps it.
#[derive(Serialize)]
struct StoredReport<'a> {
    at: String,
    instance: &'a str,
    event: Event,
    exit_code: Option<i32>,
    progress: Option<f64>,
    note: Option<&'a str>,
    output: Option<&'a str>,
    text: Option<&'a str>,
}

impl Tasks {
    /// Takes a report, and returns once it is on disk. An end that `after` checks can verify becomes a run, which is
    /// returned.
    pub async fn report(&self, name: &str, mut report: Report) -> ActionResult<Option<Run>> {
        let baseline = if report.event == Event::Start { self.take_baseline(name).await } else { Observations::new() };
        if report.event == Event::Log
            && report.sender.instance.is_none()
            && let Ok(transaction) = self.transaction(name).await
        {
            report.sender.instance = transaction.instance_of_unnamed_progress();
        }

        let (mut transaction, instance) = self.transaction_for_sender(name, &report.sender).await?;
        let run_to_verify = transaction.take_report(&instance, report, baseline)?;
        transaction.commit().await?;

        // The timer is set after the commit, because only then can the run be found.
        if let Some(run) = &run_to_verify {
            self.timers.wake_run_now(&run.id);
        }
        Ok(run_to_verify)
    }

    /// Returns what the task's `after` checks see before the work, or nothing if they take too long.
    async fn take_baseline(&self, name: &str) -> Observations {
        let Ok(task) = self.task(name) else { return Observations::new() };
        let checker = Checker::new(task, self.engine.config());
        tokio::time::timeout(BASELINE_TIMEOUT, checker.baseline()).await.unwrap_or_default()
    }
}

impl<'a, J: DerefMut<Target = JobDraft<'a>>> TaskTransaction<'a, J> {
    /// Applies a report to an instance. Returns the run that an end becomes, if `after` checks can verify it.
    pub fn take_report(
        &mut self,
        instance: &str,
        mut report: Report,
        baseline: Observations,
    ) -> ActionResult<Option<Run>> {
        report.progress_report = self.clean_progress(report.progress_report);
        report.output = report.output.and_then(|output| self.clean_output_title(&output));

        let contract = &self.task.contract;
        let has_contract = contract.has_conditions();
        let can_verify = !contract.guards_start() && !contract.after.is_empty();
        if report.event == Event::Success && has_contract && !can_verify {
            let name = &self.task.name;
            return Err(ActionError::Conflict(format!(
                "`{name}` has a contract, so a report cannot complete it; use `roundsman exec`, or `begin` and `finish`"
            )));
        }

        self.save_report(instance, &report);
        let mut run_to_verify = None;
        match report.event {
            Event::Start => self.start_plain_run(instance, &report, baseline),
            Event::Log => self.record_plain_progress(instance, &report),
            Event::Success | Event::Fail if can_verify => {
                run_to_verify = Some(self.hand_in_reported_run(instance, &report));
            }
            Event::Success | Event::Fail => self.end_plain_run(instance, &report),
        }
        // Under a contract, output counts only with a run that completes.
        if report.output.is_some() && !has_contract && report.event != Event::Fail {
            self.count_outputs(instance, 1);
        }
        Ok(run_to_verify)
    }

    fn save_report(&mut self, instance: &str, report: &Report) {
        let stored = StoredReport {
            at: stamp(self.now()),
            instance,
            event: report.event,
            exit_code: report.exit_code,
            progress: report.progress_report.progress,
            note: report.progress_report.note.as_deref(),
            output: report.output.as_deref(),
            text: report.progress_report.text.as_deref(),
        };
        self.record.reports += 1;
        self.job.write.report(&self.task.profile.name, self.record.reports, &stored);
    }

    fn start_plain_run(&mut self, instance: &str, report: &Report, baseline: Observations) {
        let mut activity = Activity::starting(self.now());
        activity.baseline = baseline;
        self.instance_mut(instance).start_run(report.rid.clone(), activity);
    }

    fn record_plain_progress(&mut self, instance: &str, report: &Report) {
        let now = self.now();
        self.instance_mut(instance).record_progress(report.rid.as_deref(), &report.progress_report, now);
    }

    /// Turns a reported end into a stored run that waits for its `after` checks.
    fn hand_in_reported_run(&mut self, instance: &str, report: &Report) -> Run {
        let now = self.now();
        let state = self.instance_mut(instance);
        let last_success = state.last_success.unwrap_or(state.first_seen);
        let reported_start = report.runtime().map(|runtime| now - runtime);
        let activity = state.end_run(report.rid.as_deref()).or(reported_start.map(Activity::starting));

        let outcome = if report.event == Event::Fail {
            WorkerOutcome::Failed
        } else if activity.as_ref().is_some_and(|activity| self.task.rules.is_too_quick(now - activity.started_at)) {
            WorkerOutcome::TooQuick
        } else {
            WorkerOutcome::Done
        };

        let mut run = Run::new(&self.task.name, instance, None, now);
        run.start(Vec::new(), now);
        // With no start, the run's work is whatever is newer than the last success.
        run.activity = activity.unwrap_or_else(|| Activity::starting_after(last_success));
        run.activity.record(&report.progress_report, now);
        if let Some(output) = &report.output {
            run.outputs.push(output.clone());
        }
        run.exit_code = report.exit_code;
        run.hand_in(outcome);
        self.save_run(&mut run);
        run
    }

    /// Takes a reported end at its word, for a task with nothing to verify it by.
    fn end_plain_run(&mut self, instance: &str, report: &Report) {
        let now = self.now();
        let language = self.context.language;
        let is_success = report.event == Event::Success;

        let activity = self.instance_mut(instance).end_run(report.rid.as_deref());
        let runtime = report.runtime().or(activity.as_ref().map(|activity| now - activity.started_at));

        // A repeat of a success that was too quick, as from `curl --retry`, is no better for being untimed.
        if is_success && runtime.is_none() && self.has_just_been_too_quick(instance) {
            return;
        }

        let failure = if !is_success {
            Some(RunFailure::failed(instance, report.exit_code, &last_output(report, activity), language))
        } else if let Some(runtime) = runtime
            && let Some(min_runtime) = self.task.rules.min_runtime
            && runtime < min_runtime.0
        {
            Some(RunFailure::too_quick(instance, runtime, min_runtime, language))
        } else {
            None
        };

        let started_at = runtime.map(|runtime| now - runtime);
        let verdict = if failure.is_some() { Verdict::Fail } else { Verdict::Pass };
        self.count_run(instance, verdict, started_at);

        let state = self.instance_mut(instance);
        match failure {
            Some(failure) => {
                state.record_failure_time(started_at, now);
                state.fail(failure);
            }
            None => state.succeed(started_at, now),
        }
    }

    /// Whether the instance's last run was too quick, and the task last reported less than `min_runtime` ago.
    fn has_just_been_too_quick(&self, instance: &str) -> bool {
        let is_soon = self.record.last_run.is_some_and(|last| self.task.rules.is_too_quick(self.now() - last));
        let failure = self.instance(instance).and_then(|state| state.latest_failure());
        is_soon && failure.is_some_and(|failure| failure.reason == RunReason::TooQuick)
    }
}

/// Returns the last lines that a failed run printed, followed by its note.
fn last_output(report: &Report, activity: Option<Activity>) -> Vec<String> {
    let mut lines = match (&report.progress_report.text, activity) {
        (Some(text), _) => last_lines(text),
        (None, Some(activity)) => activity.tail,
        (None, None) => Vec::new(),
    };
    if let Some(note) = &report.progress_report.note {
        lines.push(note.clone());
    }
    lines
}
