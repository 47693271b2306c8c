//! A task's instances. Each is a subject of its own, so that one host's success hides no other's failure.
//!
//! They are those that the task lists. If it lists none, they are the names that its reports have
//! given, and the task's own name for reports that give none.

use std::collections::BTreeSet;

use super::{Outcome, Tasks, runs::check_name, task_transaction::TaskTransaction};
use crate::{
    audits::{InstanceState, Memory, Past},
    config::Task,
    engine::ActionError,
    model::{Event, Finding, UpgradeStep, Verdict, say, text::clip},
};

/// Of a task that lists none. Every report judges them all.
const MOST_UNLISTED: usize = 200;

/// Who sent a report.
#[derive(Debug, Clone, Default)]
pub struct Sender {
    /// Named on purpose.
    pub instance: Option<String>,
    /// The client's host name. It only chooses among listed instances, because a container has a new one at each run.
    pub host: Option<String>,
}

fn listed_instance(task: &Task, given: Option<&str>) -> Outcome<String> {
    // A host may know itself as db1.example.com.
    let short_name = given.and_then(|given| given.split('.').next());
    let find = |name: Option<&str>| task.instances.iter().find(|listed| name == Some(listed));
    find(given).or_else(|| find(short_name)).cloned().ok_or_else(|| {
        let problem =
            given.map_or("no instance was named".into(), |given| format!("`{}` is not an instance", clip(given, 80)));
        ActionError::Invalid(format!("{problem}; `{}` has {}", task.name, task.instances.join(", ")))
    })
}

impl Tasks {
    /// A turn of a task, and the instance that a report is about. On-call hears of a name that is unknown.
    pub(super) async fn turn_of_sender(&self, name: &str, sender: &Sender) -> Outcome<(TaskTransaction<'_>, String)> {
        let named = sender.instance.as_deref().map(str::trim).filter(|instance| !instance.is_empty());
        let (unknown, problem) = match self.task_transaction(name).await {
            Ok(mut task_transaction) => match task_transaction.admit(named, sender.host.as_deref()) {
                Ok(instance) => return Ok((task_transaction, instance)),
                Err(problem) => (format!("{name}/{}", named.or(sender.host.as_deref()).unwrap_or_default()), problem),
            },
            Err(problem) => (name.to_owned(), problem),
        };
        self.notice_unknown(&unknown, &problem).await;
        Err(problem)
    }
}

impl TaskTransaction<'_> {
    /// The subjects that are kept as instances, whether or not they still are.
    fn remembered_instances(&self) -> impl Iterator<Item = &str> {
        let subjects = self.step.job_state().subjects();
        subjects.filter(|(_, memory)| matches!(memory, Memory::Task(_))).map(|(subject, _)| subject)
    }

    pub fn instances(&self) -> BTreeSet<String> {
        if !self.task.instances.is_empty() {
            return self.task.instances.iter().cloned().collect();
        }
        let known = self.remembered_instances().chain(self.touched_instances());
        // A failure under the task's own name may be any instance's, so no instance's success ends it.
        let is_open_failure = |subject: &str, instance_state: &InstanceState| {
            subject == self.task.name && instance_state.mishap.is_some() && !self.step.job_state().is_dismissed(subject)
        };
        let is_audited = |subject: &&str| {
            self.peek(subject).is_some_and(|instance_state| {
                instance_state.is_unlisted_reporter || is_open_failure(subject, instance_state)
            })
        };
        let reporters = known.filter(is_audited);
        let mut instances: BTreeSet<String> = reporters.map(str::to_owned).collect();
        if instances.is_empty() {
            instances.insert(self.task.name.clone());
        }
        instances
    }

    fn admit(&mut self, named: Option<&str>, host: Option<&str>) -> Outcome<String> {
        if !self.task.instances.is_empty() {
            return listed_instance(&self.task, named.or(host));
        }
        let instance = named.unwrap_or(&self.task.name).to_owned();
        check_name("an instance", &instance)?;
        let instances = self.instances();
        if instances.len() >= MOST_UNLISTED && !instances.contains(&instance) {
            self.make_room_among(&instances)?;
        }
        // A host that named itself, and no longer does, is not a second instance that has gone silent.
        if let Some(host) = host.filter(|host| named.is_none() && instances.contains(*host)) {
            self.instance_state(host).is_unlisted_reporter = false;
        }
        self.instance_state(&instance).is_unlisted_reporter = true;
        Ok(instance)
    }

    /// Forgets the instance that has been idle the longest, if nothing more is expected of it.
    fn make_room_among(&mut self, instances: &BTreeSet<String>) -> Outcome<()> {
        let idle_since = |instance: &String| {
            let instance_state = self
                .peek(instance)
                .filter(|instance_state| instance_state.running.is_none() && instance_state.failed_at.is_none())?;
            Some((instance_state.last_success, instance.clone()))
        };
        match instances.iter().filter_map(idle_since).min() {
            Some((_, oldest)) if self.task.rules.schedule().is_none() => {
                self.instance_state(&oldest).is_unlisted_reporter = false;
                Ok(())
            }
            _ => Err(ActionError::Invalid(format!(
                "`{}` has had reports from {MOST_UNLISTED} instances; list them in `instances`, or name none {}",
                self.task.name,
                UpgradeStep::INSTANCES
            ))),
        }
    }

    /// The instance that a mere sign of life is about, if it names none and a named one is running.
    /// A script under `exec --instance` need not repeat the name.
    pub fn instance_of_unnamed_sign(&self) -> Option<String> {
        let instances = self.instances();
        if !self.task.instances.is_empty() || instances.contains(&self.task.name) {
            return None;
        }
        let started_at = |instance: &String| Some(self.peek(instance)?.running.as_ref()?.1.started_at);
        instances.into_iter().filter(|instance| started_at(instance).is_some()).max_by_key(started_at)
    }

    /// Forgets the subjects that are no longer instances, and ends their incidents.
    pub fn drop_former_instances(&mut self) {
        // Dismissing an unlisted instance's silence is how it is retired.
        for instance in self.instances() {
            let job_state = self.step.job_state();
            let is_silent = matches!(job_state.shown(&instance), Some((_, "stale" | "never_ran")));
            let has_just_reported = self.touched_instances().any(|touched| touched == instance);
            if is_silent && job_state.is_dismissed(&instance) && !has_just_reported {
                self.instance_state(&instance).is_unlisted_reporter = false;
            }
        }
        let instances = self.instances();
        let former: Vec<String> =
            self.remembered_instances().filter(|subject| !instances.contains(*subject)).map(str::to_owned).collect();
        let language = self.context.language;
        for subject in former {
            let step = UpgradeStep::INSTANCES;
            let summary = if subject == self.task.name && self.task.instances.is_empty() {
                say!(
                    language,
                    "{subject} is now audited under each instance that its reports name {step}",
                    "{subject} 现已按报告中指定的实例分别巡检 {step}"
                )
            } else {
                say!(
                    language,
                    "{subject} is no longer audited: it is not among the task's instances",
                    "{subject} 不再巡检：已不在任务的实例列表中"
                )
            };
            self.conclude(&subject, Event::Dropped, Finding::new(&subject, Verdict::Unknown, "excluded", summary));
        }
    }
}
