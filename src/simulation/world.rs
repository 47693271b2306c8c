//! Does on a simulated clock what the daemon's scheduler does: it runs jobs, wakes tasks, and sends what comes due.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use chrono::{DurationRound, TimeDelta};

use super::outbox::Outbox;
use crate::{
    config::{
        Config,
        test_file::{ExpectedFinding, ReportKind, Step, StepKeys},
    },
    engine::{
        ActionError, MemoryEngine,
        audit::{ANY_SUBJECT, Evidence, MissingAnswer},
    },
    incidents::{Note, Silence},
    model::{JobId, Labels, Time},
    scheduler::{DueRun, Timetable},
    tasks::{MemoryTask, Report, ReportEvent, Sender},
};

/// `mute` windows and sinks' `hours` begin and end on whole minutes.
const WINDOW_RESOLUTION: TimeDelta = TimeDelta::minutes(1);
/// How often the clock may stop between two steps. That is two years of a job that runs every minute.
const MAX_STOPS: usize = 1_100_000;

/// Why a test could not be played to its end.
#[derive(Debug, thiserror::Error)]
pub(super) enum PlayError {
    #[error(transparent)]
    MissingAnswer(#[from] MissingAnswer),
    #[error(transparent)]
    ReportRefused(#[from] ActionError),
    #[error("`{key}` names `{subject}`, and the job has never had such a subject")]
    UnknownSubject { key: &'static str, subject: String },
    #[error("`ack` finds no open incident")]
    NothingToAck,
    #[error("over a million runs lie between this step and the one before; check its `at`")]
    TooLong,
}

/// The jobs and tasks that a test has named so far. Each begins at the first step that is about it.
pub(super) struct World {
    config: Arc<Config>,
    pub engine: MemoryEngine,
    pub outbox: Outbox,
    timetable: Timetable,
    evidence: HashMap<Arc<str>, Evidence>,
    tasks: BTreeMap<Arc<str>, MemoryTask>,
    now: Time,
}

impl World {
    pub fn new(config: Arc<Config>) -> World {
        World {
            engine: MemoryEngine::new(config.clone()),
            config,
            outbox: Outbox::default(),
            timetable: Timetable::default(),
            evidence: HashMap::new(),
            tasks: BTreeMap::new(),
            now: Time::MIN_UTC,
        }
    }

    /// Lets the time pass until a step, and then carries that step out.
    pub fn take(&mut self, step: &Step) -> Result<(), PlayError> {
        self.pass_time_until(step.at)?;

        if let Some(span) = step.keys.silence {
            self.engine.add_silence(Silence {
                id: step.line.to_string(),
                job: Some(step.job.to_string()),
                subject: None,
                labels: Labels::default(),
                from: self.now,
                until: self.now + span.0,
                note: None,
                by: None,
            });
        }
        let job_to_run = match JobId::parse(&step.job).task() {
            Some(task) => {
                self.report(task, step)?;
                None
            }
            None => self.change_evidence(step).then_some(&step.job),
        };
        self.do_what_is_due(job_to_run)?;
        self.check_subjects(step)?;

        if step.keys.ack
            && let Some(profile) = self.config.profile(&step.job)
        {
            let mut draft = self.engine.begin(&step.job, self.now);
            if !draft.job_state().has_open_incidents() {
                return Err(PlayError::NothingToAck);
            }
            draft.apply(profile, 0, |job_state, context| {
                Some(job_state.ack(|_| true, &Note::default(), context).changes)
            });
            self.engine.commit(draft, profile);
            self.outbox.deliver(&self.engine, &self.config, self.now);
        }
        Ok(())
    }

    /// Refuses a misspelt subject where it would go unnoticed: an answer that is never used, or a finding that is
    /// expected to be absent.
    fn check_subjects(&self, step: &Step) -> Result<(), PlayError> {
        let answered = step.keys.results.keys().filter(|subject| *subject != ANY_SUBJECT);
        let absent = step.keys.findings.iter().filter(|(_, finding)| **finding == ExpectedFinding::Absent);
        let mut named =
            answered.map(|subject| ("results", subject)).chain(absent.map(|(subject, _)| ("findings", subject)));

        let is_job = self.evidence.contains_key(&step.job);
        let is_known = |subject: &str| *subject == *step.job || self.engine.has_listed(&step.job, subject);
        match named.find(|(_, subject)| is_job && !is_known(subject)) {
            Some((key, subject)) => Err(PlayError::UnknownSubject { key, subject: subject.clone() }),
            None => Ok(()),
        }
    }

    /// Does everything that comes due before `end`.
    fn pass_time_until(&mut self, end: Time) -> Result<(), PlayError> {
        for _ in 0..MAX_STOPS {
            let Some(next) = self.next_stop().filter(|next| *next < end) else {
                self.now = end;
                return Ok(());
            };
            self.now = next;
            self.do_what_is_due(None)?;
        }
        Err(PlayError::TooLong)
    }

    /// Returns the next time at which anything may happen.
    fn next_stop(&self) -> Option<Time> {
        let may_await_a_window = self.engine.has_open_incidents() || self.outbox.has_waiting();
        let this_minute = self.now.duration_trunc(WINDOW_RESOLUTION).ok().filter(|_| may_await_a_window);
        let stops = [
            self.timetable.next_due(),
            self.timetable.next_retry(),
            self.tasks.values().filter_map(MemoryTask::next_review).min(),
            self.engine.next_change(self.now),
            this_minute.map(|minute| minute + WINDOW_RESOLUTION),
        ];
        stops.into_iter().flatten().min().map(|stop| stop.max(self.now))
    }

    /// Gives the job what a step says of its source, probes and logs. Returns whether the step says anything.
    fn change_evidence(&mut self, step: &Step) -> bool {
        let StepKeys { items, source_error, results, .. } = &step.keys;
        if !self.evidence.contains_key(&step.job) {
            let named = self.evidence.keys().chain([&step.job]);
            self.timetable.set_jobs(named.map(|name| &self.config.jobs[name]), self.now, |_| None);
        }

        let evidence = self.evidence.entry(step.job.clone()).or_default();
        if let Some(items) = items {
            evidence.items = Some(Ok(items.0.clone()));
        }
        if let Some(cause) = source_error {
            evidence.items = Some(Err(cause.clone()));
        }
        evidence.answers.extend(results.clone());
        evidence.logs.extend(step.logs.iter().cloned());
        items.is_some() || source_error.is_some() || !results.is_empty() || !step.logs.is_empty()
    }

    fn report(&mut self, task: &str, step: &Step) -> Result<(), ActionError> {
        let report = step.keys.report.map(|kind| Report {
            event: match kind {
                ReportKind::Start => ReportEvent::Start,
                ReportKind::Ok => ReportEvent::Success,
                ReportKind::Fail => ReportEvent::Fail,
            },
            sender: Sender { instance: step.keys.instance.clone(), host: None },
            rid: None,
            exit_code: None,
            runtime_ms: None,
            progress_report: Default::default(),
            output: step.keys.output.clone(),
        });
        let is_new = !self.tasks.contains_key(&step.job);
        if !is_new && report.is_none() {
            return Ok(());
        }
        let task =
            self.tasks.entry(step.job.clone()).or_insert_with(|| MemoryTask::new(self.config.tasks[task].clone()));
        task.review(report, &self.engine, self.now)
    }

    /// Does what is due now. `job_to_run` is run even if this is not one of its slots.
    fn do_what_is_due(&mut self, job_to_run: Option<&Arc<str>>) -> Result<(), PlayError> {
        let now = self.now;
        let mut runs = self.timetable.take_due(now);
        let extra = job_to_run.and_then(|job| self.timetable.extra_run(job, now));
        for run in extra.into_iter().chain(self.timetable.take_retries(now)) {
            if runs.iter().all(|other| other.job.profile.name != run.job.profile.name) {
                runs.push(run);
            }
        }
        self.run_in_order_of_dependence(runs)?;

        for task in self.tasks.values_mut().filter(|task| task.next_review().is_some_and(|time| time <= now)) {
            task.review(None, &self.engine, now)?;
        }

        let due = self.engine.due(now);
        let reruns = due.run.iter().filter_map(|job| self.timetable.extra_run(job, now)).collect();
        self.run_in_order_of_dependence(reruns)?;
        for profile in due.send_due.iter().filter_map(|job| self.config.profile(job)) {
            let mut draft = self.engine.begin(&profile.name, now);
            draft.apply(profile, 0, |job_state, context| Some(job_state.send_due(context)));
            self.engine.commit(draft, profile);
        }

        self.outbox.deliver(&self.engine, &self.config, now);
        Ok(())
    }

    /// Runs jobs that are due together, each after those that it depends on.
    fn run_in_order_of_dependence(&mut self, mut runs: Vec<DueRun>) -> Result<(), MissingAnswer> {
        while !runs.is_empty() {
            let is_waiting = |name: &str| runs.iter().any(|run| *run.job.profile.name == *name);
            let is_free =
                |run: &DueRun| !run.job.profile.depends_on.iter().any(|dependency| is_waiting(&dependency.job));
            // The loader refuses a circle, so one run is always free.
            let DueRun { job, slot } = runs.remove(runs.iter().position(is_free).unwrap_or(0));

            let name = &job.profile.name;
            let retry_at = self.engine.run(&job, slot, &self.evidence[name], self.now)?;
            self.timetable.set_retry(name, retry_at);
        }
        Ok(())
    }
}
