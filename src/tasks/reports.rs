//! Plain reports: pings, and `roundsman report` without a run.

use std::time::Duration;

use serde::Serialize;

use super::{Outcome, Run, Sender, Tasks, checks, run::WorkerOutcome, task_transaction::TaskTransaction};
use crate::{
    audits::{Activity, Observations, ProgressReport, RunFailure},
    engine::ActionError,
    model::{Verdict, stamp, text::excerpt},
    sources::log::last_lines,
};

/// A `/start` ping is answered after its baseline is taken, and the usual `curl` line waits for 10 s.
const BASELINE_WITHIN: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Event {
    Start,
    Success,
    Fail,
    Log,
}

pub struct Report {
    pub event: Event,
    pub sender: Sender,
    /// Pairs an end with its start.
    pub rid: Option<String>,
    pub exit_code: Option<i32>,
    /// How long it ran, where its start never reached us.
    pub runtime_ms: Option<i64>,
    pub sign: ProgressReport,
    /// The title of something that it produced.
    pub output: Option<String>,
}

impl TaskTransaction<'_> {
    /// Removes secrets from what a client sent, and bounds it.
    pub(super) fn clean(&self, sign: ProgressReport) -> ProgressReport {
        let redact = |text: String| self.task.secrets.redact(&text).into_owned();
        let said = |text: Option<String>| text.filter(|text| !text.trim().is_empty()).map(redact);
        ProgressReport { note: said(sign.note).map(|note| excerpt(&note, 500)), text: said(sign.text), ..sign }
    }

    pub(super) fn title(&self, output: &str) -> Option<String> {
        Some(excerpt(&self.task.secrets.redact(output), 200)).filter(|title| !title.is_empty())
    }

    fn keep(&mut self, subject: &str, report: &Report) {
        #[derive(Serialize)]
        struct Kept<'a> {
            at: String,
            instance: &'a str,
            event: Event,
            exit_code: Option<i32>,
            progress: Option<f64>,
            note: Option<&'a str>,
            output: Option<&'a str>,
            text: Option<&'a str>,
        }
        let (Report { event, exit_code, sign, output, .. }, at) = (report, stamp(self.now()));
        let kept = Kept {
            at,
            instance: subject,
            event: *event,
            exit_code: *exit_code,
            progress: sign.progress,
            note: sign.note.as_deref(),
            output: output.as_deref(),
            text: sign.text.as_deref(),
        };
        self.record.reports += 1;
        self.step.write.report(&self.task.profile.name, self.record.reports, &kept);
    }

    fn end_plain_run(&mut self, subject: &str, report: &Report) {
        let (now, language, least) = (self.now(), self.context.language, self.task.rules.min_runtime);
        // A failure ends whatever is running; a success, only its own run.
        let activity =
            self.instance_state(subject).end_run(report.rid.as_deref().filter(|_| report.event == Event::Success));
        let took = report
            .runtime_ms
            .and_then(chrono::TimeDelta::try_milliseconds)
            .or(activity.as_ref().map(|activity| now - activity.started_at));
        // A repeat of a success that was too quick, as from `curl --retry`, is no better for being untimed.
        let is_soon = self.record.last_run.zip(least).is_some_and(|(last, least)| now - last < least.0);
        let was_too_quick =
            self.instance_state(subject).mishap.as_ref().is_some_and(|(mishap, _)| mishap.reason == "too_quick");
        if report.event == Event::Success && took.is_none() && is_soon && was_too_quick {
            return;
        }
        let mishap = match report.event {
            Event::Success => took
                .zip(least)
                .filter(|(took, least)| *took < least.0)
                .map(|(took, least)| RunFailure::too_quick(subject, took, least, language)),
            _ => {
                let mut said = report
                    .sign
                    .text
                    .as_deref()
                    .map(last_lines)
                    .or(activity.map(|activity| activity.tail))
                    .unwrap_or_default();
                said.extend(report.sign.note.clone());
                Some(RunFailure::failed(subject, report.exit_code, &said, language))
            }
        };
        self.count_run(
            subject,
            if mishap.is_some() { Verdict::Fail } else { Verdict::Pass },
            now - took.unwrap_or_default(),
        );
        match mishap {
            Some(mishap) => self.instance_state(subject).fail(mishap),
            None => self.instance_state(subject).succeed(now),
        }
    }
}

impl Tasks {
    /// Returns once the report is on disk. An end under a contract begins a run, which is returned.
    pub async fn report(&self, name: &str, mut report: Report) -> Outcome<Option<Run>> {
        let mut baseline = Observations::new();
        if let (Event::Start, Ok(task)) = (report.event, self.task(name)) {
            let looking = checks::baseline(&task, self.engine.config().settings.language);
            baseline = tokio::time::timeout(BASELINE_WITHIN, looking).await.unwrap_or_default();
        }
        if report.event == Event::Log && report.sender.instance.is_none() {
            report.sender.instance = self
                .task_transaction(name)
                .await
                .ok()
                .and_then(|task_transaction| task_transaction.instance_of_unnamed_sign());
        }
        let (mut task_transaction, subject) = self.turn_of_sender(name, &report.sender).await?;
        let (task, now) = (task_transaction.task.clone(), task_transaction.now());
        let subject = subject.as_str();
        let contract = &task.contract;
        let report = Report {
            sign: task_transaction.clean(report.sign),
            output: report.output.and_then(|output| task_transaction.title(&output)),
            ..report
        };
        let can_verify = !contract.guards_start() && !contract.after.is_empty();
        if report.event == Event::Success && contract.binds() && !can_verify {
            return Err(ActionError::Conflict(format!(
                "`{name}` has a contract, so a report cannot complete it; use `roundsman exec`, or `begin` and `finish`"
            )));
        }
        task_transaction.keep(subject, &report);
        let mut verifying = None;
        match report.event {
            Event::Start => {
                let mut activity = Activity::starting(now);
                activity.baseline = baseline;
                task_transaction.instance_state(subject).running = Some((report.rid.clone(), activity));
            }
            Event::Log => {
                let running = &mut task_transaction.instance_state(subject).running;
                // Progress shows that something is running, even if it never said that it started.
                if report.sign.progress.is_some() {
                    running.get_or_insert_with(|| (report.rid.clone(), Activity::starting(now)));
                }
                running.iter_mut().for_each(|(_, activity)| activity.take(&report.sign, now));
            }
            Event::Success | Event::Fail if can_verify => {
                let instance_state = task_transaction.instance_state(subject);
                let took = report.runtime_ms.and_then(chrono::TimeDelta::try_milliseconds);
                let timed = took.and_then(|took| now.checked_sub_signed(took.abs())).map(Activity::starting);
                let started = instance_state.end_run(report.rid.as_deref()).or(timed);
                let too_quick = started
                    .as_ref()
                    .zip(task.rules.min_runtime)
                    .is_some_and(|(activity, least)| now - activity.started_at < least.0);
                let mut run = Run::new(name, subject, None, now);
                run.start(Vec::new(), now);
                // With no start, its work is whatever is newer than the last success.
                run.activity = started.unwrap_or_else(|| {
                    Activity::starting(instance_state.last_success.unwrap_or(instance_state.first_seen))
                });
                run.activity.take(&report.sign, now);
                run.outputs.extend(report.output.clone());
                run.exit_code = report.exit_code;
                run.hand_in(match report.event {
                    Event::Fail => WorkerOutcome::Failed,
                    _ if too_quick => WorkerOutcome::TooQuick,
                    _ => WorkerOutcome::Done,
                });
                task_transaction.save(&mut run);

                verifying = Some(run);
            }
            Event::Success | Event::Fail => task_transaction.end_plain_run(subject, &report),
        }
        // Under a contract, output counts only with a run that completes.
        if report.output.is_some() && !contract.binds() && report.event != Event::Fail {
            task_transaction.instance_state(subject).produce(1, &task.rules, now);
        }
        task_transaction.commit().await?;
        // Only now can the run be found.
        verifying.iter().for_each(|run| self.verify(run));
        Ok(verifying)
    }
}
