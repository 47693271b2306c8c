//! One change to a task: its instances, its runs, and their incidents and alerts, stored together.

use std::{
    borrow::Cow,
    collections::{BTreeSet, HashMap},
    ops::DerefMut,
    sync::Arc,
};

use super::{
    checks::Checker,
    run::Run,
    service::{ActionResult, Tasks},
    timers::Timers,
};
use crate::{
    audits::{Context, EndedRun, InstanceState, Memory, Past, ProgressReport},
    config::Task,
    engine::{JobDraft, JobTransaction},
    incidents::Evidence,
    model::{Event, Finding, Tally, Time, Verdict, text::excerpt},
    store::{JobRecord, RunRecord},
};

/// Holds a task's lock, and gathers changes until `commit` stores them.
///
/// `J` holds the task's state. With a bare `JobDraft`, as in `roundsman test`, everything works but the commit.
pub(super) struct TaskTransaction<'a, J = JobTransaction<'a>> {
    pub timers: &'a Timers,
    pub task: Arc<Task>,
    /// The engine's transaction, to which a task is a job like any other.
    pub job: J,
    pub context: Context,
    pub gaps: Gaps,
    /// The task's record as it is stored, and as this transaction has changed it.
    pub stored_record: JobRecord,
    pub record: JobRecord,
    /// The instances that this transaction may have changed, by subject.
    pub touched: HashMap<String, TouchedInstance>,
    pub saved_runs: Vec<SavedRun>,
}

/// The times before which reports may be missing through no fault of the task.
#[derive(Clone, Copy, Default)]
pub(super) struct Gaps {
    /// When the daemon started, if none had been running for a while.
    pub outage_ended_at: Option<Time>,
    /// When the store was last restored from a backup.
    pub restored_at: Option<Time>,
}

pub(super) struct TouchedInstance {
    pub state: InstanceState,
    /// The instance's runs that ended in this transaction.
    pub ended_runs: Vec<EndedRun>,
}

/// What is needed to come back to a run if the commit fails.
pub(super) struct SavedRun {
    pub id: String,
    pub lease_ms: i64,
}

impl Tasks {
    /// Waits for the task's lock, and begins a transaction.
    pub(super) async fn transaction(&self, name: &str) -> ActionResult<TaskTransaction<'_>> {
        let (job, task) = loop {
            let locked_name = self.task(name)?.profile.name.clone();
            let job = self.engine.begin(&locked_name).await;
            // The task is looked up again, because a reload may have changed or renamed it during the wait.
            let task = self.task(name)?;
            if task.profile.name == locked_name {
                break (job, task);
            }
        };
        job.check_not_renamed()?;

        let gaps = Gaps { outage_ended_at: self.engine.outage_ended_at, restored_at: self.engine.store.restored_at() };
        let record = self.engine.job_record(&task.profile.name);
        Ok(TaskTransaction::new(task, job, record, gaps, &self.timers))
    }

    /// Begins a transaction of the run's task, and returns it with the run as it stands under the lock.
    pub(super) async fn transaction_for_run(&self, id: &str) -> ActionResult<(TaskTransaction<'_>, Run)> {
        let task_name = self.find(id).await?.task;
        let transaction = self.transaction(&task_name).await?;
        let run = self.find(id).await?;
        Ok((transaction, run))
    }
}

impl<'a, J: DerefMut<Target = JobDraft<'a>>> TaskTransaction<'a, J> {
    pub fn new(task: Arc<Task>, job: J, record: JobRecord, gaps: Gaps, timers: &'a Timers) -> Self {
        let context = Context::of_task(
            &task.profile.name,
            job.now,
            task.profile.zone,
            job.config.settings.language,
            &job.config.calendar,
            &task.dir,
            &job.config.secrets,
        );
        TaskTransaction {
            timers,
            task,
            job,
            context,
            gaps,
            stored_record: record.clone(),
            record,
            touched: HashMap::new(),
            saved_runs: Vec::new(),
        }
    }

    pub fn now(&self) -> Time {
        self.job.now
    }

    /// Returns a checker that outlives the transaction, because checks are made outside the lock.
    pub fn checker(&self) -> Checker {
        Checker::new(self.task.clone(), self.job.config.clone())
    }

    pub fn redact<'t>(&self, text: &'t str) -> Cow<'t, str> {
        self.job.config.secrets.redact(text)
    }

    /// Removes secrets and blank texts from what a client sent, and bounds its note.
    pub fn clean_progress(&self, report: ProgressReport) -> ProgressReport {
        let is_not_blank = |text: &String| !text.trim().is_empty();
        let note = report.note.filter(is_not_blank).map(|note| excerpt(&self.redact(&note), 500));
        let text = report.text.filter(is_not_blank).map(|text| self.redact(&text).into_owned());
        ProgressReport { note, text, ..report }
    }

    /// Makes the title of an output fit to store. A blank title is no output.
    pub fn clean_output_title(&self, title: &str) -> Option<String> {
        let title = excerpt(&self.redact(title), 200);
        if title.is_empty() { None } else { Some(title) }
    }

    /// Returns the task's instances: those that it lists, or else those that have reported.
    pub fn instances(&self) -> BTreeSet<String> {
        if !self.task.instances.is_empty() {
            return self.task.instances.iter().cloned().collect();
        }

        let touched = self.touched.keys().map(String::as_str);
        let known = self.stored_instances().chain(touched);
        let mut instances: BTreeSet<String> =
            known.filter(|subject| self.is_still_audited(subject)).map(str::to_owned).collect();
        if instances.is_empty() {
            instances.insert(self.task.name.clone());
        }
        instances
    }

    pub fn is_instance(&self, subject: &str) -> bool {
        self.instances().contains(subject)
    }

    /// Whether a subject counts as an instance of a task that lists none.
    fn is_still_audited(&self, subject: &str) -> bool {
        let Some(state) = self.instance(subject) else { return false };
        if state.is_unlisted_reporter {
            return true;
        }
        // A failure under the task's own name may be any instance's, so no instance's success ends it.
        subject == self.task.name && state.failures.is_some() && !self.job.job_state().is_dismissed(subject)
    }

    /// Returns the subjects that are stored as instances, whether or not they still are instances.
    pub fn stored_instances(&self) -> impl Iterator<Item = &str> {
        let subjects = self.job.job_state().subjects();
        subjects.filter(|(_, memory)| matches!(memory, Memory::Task(_))).map(|(subject, _)| subject)
    }

    /// Returns an instance's state as it stands in this transaction, if it has one.
    pub fn instance(&self, subject: &str) -> Option<&InstanceState> {
        if let Some(touched) = self.touched.get(subject) {
            return Some(&touched.state);
        }
        match self.job.job_state().memory(subject) {
            Memory::Task(stored) => Some(stored),
            _ => None,
        }
    }

    /// Returns an instance's state for changing. The change is stored at the commit.
    pub fn instance_mut(&mut self, subject: &str) -> &mut InstanceState {
        &mut self.touch(subject).state
    }

    fn touch(&mut self, subject: &str) -> &mut TouchedInstance {
        self.touched.entry(subject.to_owned()).or_insert_with(|| TouchedInstance::load(&self.job, subject))
    }

    /// Notes that a run of an instance has ended, for the thresholds, the slots and the timeline.
    pub fn count_run(&mut self, subject: &str, verdict: Verdict, started_at: Option<Time>) {
        let now = self.now();
        let started_at = started_at.unwrap_or(now);
        self.touch(subject).ended_runs.push(EndedRun { started_at, is_success: verdict == Verdict::Pass });

        self.record.runs += 1;
        let took_ms = (now - started_at).num_milliseconds();
        let run = RunRecord { started_at, took_ms, tally: Tally::from_iter([verdict]) };
        self.job.write.run(&self.task.profile.name, self.record.runs, &run);
    }

    /// Notes that an instance has produced outputs, for `min_outputs`.
    pub fn count_outputs(&mut self, subject: &str, count: usize) {
        let keep = self.task.rules.outputs_to_keep();
        let now = self.now();
        self.instance_mut(subject).record_outputs(count, keep, now);
    }

    /// Returns the subject for the incidents of a run's key. It never collides with the subject of an instance.
    pub fn key_subject(&self, run: &Run) -> String {
        if run.key == self.task.name || self.is_instance(&run.key) {
            format!("key {}", run.key)
        } else {
            run.key.clone()
        }
    }

    /// Passes a finding to the incident logic, which may open, update or resolve its subject's incident.
    pub fn observe(&mut self, mut finding: Finding) {
        finding.sanitize(&self.job.config.secrets);
        self.job.apply(&self.task.profile, 1, |job_state, incident_context| {
            Some(job_state.observe(finding, None, incident_context))
        });
    }

    /// Ends the subject's incident, if it has one, and forgets the subject.
    pub fn close_subject(&mut self, subject: &str, event: Event, mut finding: Finding) {
        finding.sanitize(&self.job.config.secrets);
        self.job.apply(&self.task.profile, 0, |job_state, _| {
            Some(job_state.conclude(subject, event, Evidence::from(&finding)))
        });
    }

    /// Sends an alert that stands alone: no incident stays open for it.
    pub fn mention(&mut self, event: Event, mut finding: Finding) {
        let profile = &self.task.profile;
        if !self.job.config.has_audience(profile, event, finding.verdict) {
            return;
        }
        finding.sanitize(&self.job.config.secrets);
        self.job.apply(profile, 0, |job_state, incident_context| {
            Some(job_state.mention(event, &finding, incident_context))
        });
    }

    pub fn save_run(&mut self, run: &mut Run) {
        run.changed_at = self.now();
        self.saved_runs.push(SavedRun { id: run.id.clone(), lease_ms: run.lease_ms });
        self.job.write.task_run(&run.index(self.task.contract.keep_keys), run);
    }
}

impl TouchedInstance {
    /// Copies the stored state of an instance, or starts one for an instance that is new.
    pub fn load(job: &JobDraft<'_>, subject: &str) -> TouchedInstance {
        let state = match job.job_state().memory(subject) {
            Memory::Task(stored) => InstanceState::clone(stored),
            _ => InstanceState::new(job.now),
        };
        TouchedInstance { state, ended_runs: Vec::new() }
    }
}
