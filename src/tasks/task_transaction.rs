//! One change to a task: its pulses, its runs, their incidents and alerts, in one transaction.

use std::{collections::HashMap, sync::Arc};

use chrono::TimeDelta;

use super::{Outcome, Run, State, Tasks, timers::Sleeper, wording};
use crate::{
    audits::{Circumstances, Context, InstanceState, Memory, Past, is_run_failure},
    config::Task,
    engine::JobTransaction,
    incidents::Evidence,
    model::{Event, Finding, JobId, Tally, Time, Verdict},
    store::{JobRecord, LeaseKey, RunRecord, Runs},
    time::Span,
};

/// An open incident's words are brought up to date this often, and working hours are looked at.
const REFRESH: TimeDelta = TimeDelta::minutes(1);

pub(super) struct TaskTransaction<'a> {
    tasks: &'a Tasks,
    pub task: Arc<Task>,
    pub step: JobTransaction<'a>,
    pub context: Context,
    pub record: JobRecord,
    /// The pulses that this turn has touched, and whether a run of theirs has ended.
    instance_states: HashMap<String, (InstanceState, bool)>,
    /// The runs that this turn stores, each with its lease.
    saved: Vec<(String, i64)>,
}

impl Tasks {
    pub(super) async fn task_transaction(&self, name: &str) -> Outcome<TaskTransaction<'_>> {
        let step = self.engine.begin(&self.task(name)?.profile.name).await;
        // Again, since a reload may have come while we waited.
        let task = self.task(name)?;
        let profile = &task.profile;
        let context = Context::of_task(
            &profile.name,
            step.now,
            profile.zone,
            step.config.settings.language,
            &step.config.calendar,
            &task.dir,
            &task.secrets,
        );
        Ok(TaskTransaction {
            tasks: self,
            record: self.engine.record(&profile.name),
            task,
            step,
            context,
            instance_states: HashMap::new(),
            saved: Vec::new(),
        })
    }

    /// Looks at every instance with no report in hand: at a deadline, a start or a reload.
    pub(super) async fn review(&self, name: &str, startup_grace: Option<Span>) {
        let Some(lease) = self.engine.store.lease(LeaseKey::Job(&JobId::Task(name).to_string())) else { return };
        // If it lapsed while the store was away, the task is looked at afresh, and with grace.
        let Some(mut task_transaction) = self.task_transaction(name).await.ok().filter(|_| lease.is_current()) else {
            return;
        };
        // A task that was removed lost its incidents, but its keys still wait.
        if task_transaction.step.job_state().subjects().next().is_none() {
            let waiting = Runs::Latest { task: Some(name), state: Some(State::NeedsHuman.as_str()), limit: 1000 };
            for run in self.engine.store.task_runs::<Run>(waiting).await.iter().flatten().filter(|run| run.keyed) {
                task_transaction.observe(wording::mishap(run).finding(&task_transaction.key_subject(run)));
            }
        }
        if task_transaction.commit_with(startup_grace).await.is_err() {
            self.engine.give_up_lease(&lease);
        }
    }
}

impl TaskTransaction<'_> {
    pub fn now(&self) -> Time {
        self.step.now
    }

    fn stored_pulse(&self, subject: &str) -> InstanceState {
        if let Memory::Task(instance_state) = self.step.job_state().memory(subject) {
            InstanceState::clone(instance_state)
        } else {
            InstanceState::new(self.now())
        }
    }

    /// An instance's pulse as it stands in this turn, if it has one.
    pub fn peek(&self, subject: &str) -> Option<&InstanceState> {
        match (self.instance_states.get(subject), self.step.job_state().memory(subject)) {
            (Some((touched, _)), _) => Some(touched),
            (None, Memory::Task(stored)) => Some(stored),
            (None, _) => None,
        }
    }

    pub fn touched_instances(&self) -> impl Iterator<Item = &str> {
        self.instance_states.keys().map(String::as_str)
    }

    pub fn instance_state(&mut self, subject: &str) -> &mut InstanceState {
        let stored = self.stored_pulse(subject);
        &mut self.instance_states.entry(subject.to_owned()).or_insert((stored, false)).0
    }

    /// Notes that a run has ended, for the thresholds and the timeline.
    pub fn count_run(&mut self, subject: &str, verdict: Verdict, started_at: Time) {
        if verdict == Verdict::Fail {
            self.instance_state(subject).failed_at = Some(self.now());
        }
        self.instance_state(subject);
        self.instance_states.entry(subject.to_owned()).and_modify(|(_, has_ended)| *has_ended = true);
        self.record.runs += 1;
        let run = RunRecord {
            started_at,
            took_ms: (self.now() - started_at).num_milliseconds(),
            tally: Tally::from_iter([verdict]),
        };
        self.step.write.run(&self.task.profile.name, self.record.runs, &run);
    }

    /// Whether the run's troubles are its key's. Otherwise they are its instance's.
    pub fn has_own_subject(&self, run: &Run) -> bool {
        run.keyed || self.task.contract.requeues()
    }

    pub fn key_subject(&self, run: &Run) -> String {
        if run.key == self.task.name || self.instances().contains(&run.key) {
            format!("key {}", run.key)
        } else {
            run.key.clone()
        }
    }

    pub fn observe(&mut self, mut finding: Finding) {
        finding.sanitize(&self.task.secrets);
        self.step.take(&self.task.profile, 1, |job_state, incident_context| {
            Some(job_state.observe(finding, None, incident_context))
        });
    }

    /// Ends the subject's incident, if it has one, and forgets the subject.
    pub fn conclude(&mut self, subject: &str, event: Event, mut finding: Finding) {
        finding.sanitize(&self.task.secrets);
        self.step.take(&self.task.profile, 0, |job_state, _| {
            Some(job_state.conclude(subject, event, Evidence::from(&finding)))
        });
    }

    pub fn save(&mut self, run: &mut Run) {
        run.changed_at = self.now();
        self.saved.push((run.id.clone(), run.lease_ms));
        self.step.write.task_run(&run.index(self.task.contract.keep_keys), run);
    }

    /// Stores a run that has just ended, with all that follows from its end.
    pub fn end(&mut self, run: &mut Run) {
        let (task, now) = (self.task.clone(), self.now());
        let summary = wording::summary(run, &task, self.context.language);
        run.summary = Some(task.secrets.redact(&summary).into_owned());
        self.save(run);
        self.tasks.timers.end_lease(&run.id);
        self.tasks.timers.set(Sleeper::Run(run.id.clone()), run.watch.map(|watch| watch.next));

        // With no key, only a requeued run is ever taken up again. The others' troubles end with the next run.
        let was_stuck = run.snapshot.is_some() || self.step.job_state().open_reason(&self.key_subject(run)).is_some();
        let has_own_subject = run.keyed || was_stuck;
        let subject = if has_own_subject { self.key_subject(run) } else { run.instance.clone() };
        let finding = |verdict, reason| {
            Finding::new(&subject, verdict, reason, summary.clone()).with_details(wording::details(run))
        };
        let is_listed = self.instances().contains(&run.instance);
        if is_listed {
            self.instance_state(&run.instance).running.take_if(|(id, _)| id.as_ref() == Some(&run.id));
        }
        match (run.state, run.reason.as_deref()) {
            (State::Completed, reason) => {
                if is_listed {
                    self.count_run(&run.instance, Verdict::Pass, run.activity.started_at);
                    let instance_state = self.instance_state(&run.instance);
                    // A decision is about its own run, and a key's success does not verify a run that had none.
                    let unanswered = instance_state.mishap.take().filter(|(mishap, _)| {
                        mishap.run.as_ref() != Some(&run.id)
                            && (run.decision.is_some() || (run.keyed && mishap.needs_person()))
                    });
                    instance_state.succeed(now);
                    instance_state.mishap = unanswered;
                    instance_state.produce(run.outputs.len(), &task.rules, now);
                }
                if has_own_subject {
                    self.conclude(&subject, Event::Resolved, finding(Verdict::Pass, "completed"));
                }
                if reason == Some("doer_failed") {
                    self.mention(Event::Opened, finding(Verdict::Unknown, "doer_failed"));
                }
                self.mention(Event::Completed, finding(Verdict::Pass, "completed"));
            }
            (_, Some("abandoned")) if has_own_subject => {
                self.conclude(&subject, Event::Dropped, finding(Verdict::Unknown, "abandoned"))
            }
            (_, Some("abandoned")) if is_listed => {
                if self
                    .instance_state(&run.instance)
                    .mishap
                    .take_if(|(mishap, _)| mishap.run.as_ref() == Some(&run.id))
                    .is_some()
                {
                    self.conclude(&subject, Event::Dropped, finding(Verdict::Unknown, "abandoned"));
                }
            }
            // The incident, if there is one, stands until an attempt completes.
            (State::Pending, _) | (_, Some("interrupted" | "abandoned")) => {}
            _ => {
                if is_listed {
                    self.count_run(&run.instance, Verdict::Fail, run.activity.started_at);
                    self.instance_state(&run.instance).key_has_failed |= has_own_subject;
                }
                if has_own_subject {
                    self.observe(wording::mishap(run).finding(&subject));
                } else if is_listed {
                    self.instance_state(&run.instance).fail(wording::mishap(run));
                }
            }
        }
    }

    /// An alert that stands alone: no incident stays open for it.
    fn mention(&mut self, event: Event, mut finding: Finding) {
        let profile = &self.task.profile;
        if self.step.config.has_audience(profile, event, finding.verdict) {
            finding.sanitize(&self.task.secrets);
            self.step.take(profile, 0, |job_state, incident_context| {
                Some(job_state.mention(event, &finding, incident_context))
            });
        }
    }

    pub async fn commit(self) -> Outcome<()> {
        self.commit_with(None).await
    }

    /// Judges every instance, feeds the ledger those that this turn touched, and sets the next timer.
    async fn commit_with(mut self, startup_grace: Option<Span>) -> Outcome<()> {
        let (task, now) = (self.task.clone(), self.now());
        self.drop_former_instances();
        let instances = self.instances();
        let is_key = |subject: &str| !instances.contains(subject);
        let job_state = self.step.job_state();
        let failed_keys = || {
            job_state
                .subjects()
                .map(|(subject, _)| subject)
                .filter(|subject| is_key(subject) && job_state.is_failing(Some(subject)))
        };
        let has_failed_key = failed_keys().next().is_some();
        let keys_are_quieted = failed_keys().all(|key| job_state.is_quieted(key));
        let (mut deadlines, mut wakes) = (Vec::new(), Vec::new());
        for subject in &instances {
            let (mut instance_state, has_ended) =
                self.instance_states.remove(subject).unwrap_or_else(|| (self.stored_pulse(subject), false));
            let open_reason = self.step.job_state().open_reason(subject).map(str::to_owned);
            let needs_person = instance_state.mishap.as_ref().is_some_and(|(mishap, _)| mishap.needs_person());
            let incident_context = Circumstances {
                open_reason: open_reason.as_deref(),
                fail_runs: if needs_person { 1 } else { task.fail_runs },
                has_failed_key,
                keys_are_quieted,
                is_quieted: self.step.job_state().is_quieted(subject),
                startup_grace,
            };
            let reading = task.rules.read(subject, &mut instance_state, &incident_context, &self.context);
            deadlines.extend(reading.deadline);
            let mut finding = reading.finding;
            let is_late = finding.verdict == Verdict::Fail && !is_run_failure(&finding.reason);
            wakes.extend(reading.look_again.into_iter().chain(is_late.then_some(now + REFRESH)));

            // Thresholds and flapping count runs, so looking again at the same state must not count.
            let is_news = self.step.job_state().shown(subject).is_none_or(|(verdict, reason)| {
                verdict != finding.verdict
                    || (reason != finding.reason && (open_reason.is_none() || reason == Finding::NOT_DUE))
                    || is_late
            });
            // A task has no blindness incident, and its unknown must not pass in silence.
            if is_news && finding.verdict == Verdict::Unknown {
                self.mention(Event::Opened, finding.clone());
            }
            finding.sanitize(&task.secrets);
            let memory = Memory::Task(instance_state.into());
            self.step.take(&task.profile, 1, |job_state, incident_context| {
                Some(if has_ended || is_news {
                    job_state.observe(finding, Some(memory), incident_context)
                } else {
                    job_state.remember(subject, memory, incident_context)
                })
            });
        }
        self.tasks.timers.set(Sleeper::Task(task.name.clone()), wakes.into_iter().min());

        let before = self.tasks.engine.record(&task.profile.name);
        let (kind, labels) = (task.profile.kind.clone(), task.profile.labels.clone());
        let has_reported = !self.step.write.is_empty();
        let last_run = if has_reported { Some(now) } else { before.last_run };
        let record = JobRecord {
            kind,
            labels,
            last_run,
            next_run: deadlines.into_iter().min(),
            tally: self.step.job_state().tally(),
            ..self.record
        };
        let changed = (record != before).then_some(record);
        let stored = self.step.commit(&task.profile, changed).await;
        // The store still has these runs as they were, so something must come back to them.
        for (id, lease_ms) in self.saved.into_iter().filter(|_| stored.is_err()) {
            self.tasks.timers.renew(&id, lease_ms);
            self.tasks.timers.set(Sleeper::Run(id), Some(crate::time::now() + super::verify::AFTER_AN_ERROR));
        }
        Ok(stored?)
    }
}
