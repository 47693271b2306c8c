//! Admits and retires a task's instances. Each is a subject of its own, so one host's success hides no other's failure.
//!
//! The instances are those that the task lists. If it lists none, they are the names that its reports have
//! given, and the task's own name for reports that give none.

use std::{collections::BTreeSet, ops::DerefMut};

use super::{
    requests::{Sender, check_name},
    service::{ActionResult, Tasks},
    task_transaction::TaskTransaction,
};
use crate::{
    audits::Past,
    config::Task,
    engine::{ActionError, JobDraft},
    model::{Event, Finding, UpgradeStep, Verdict, say, text::clip},
};

/// How many instances a task may have if it lists none. Every report judges them all.
const MAX_UNLISTED: usize = 200;

impl Tasks {
    /// Begins a transaction of a task, and returns it with the instance that the sender's report is about.
    /// On-call is told of a task or an instance that is unknown.
    pub(super) async fn transaction_for_sender(
        &self,
        name: &str,
        sender: &Sender,
    ) -> ActionResult<(TaskTransaction<'_>, String)> {
        let mut transaction = match self.transaction(name).await {
            Ok(transaction) => transaction,
            Err(error) => {
                self.announce_unknown_name(name, &error).await;
                return Err(error);
            }
        };

        let named = sender.instance.as_deref().map(str::trim).filter(|instance| !instance.is_empty());
        let host = sender.host.as_deref();
        match transaction.admit_instance(named, host) {
            Ok(instance) => Ok((transaction, instance)),
            Err(error) => {
                // The announcement takes another job's lock.
                drop(transaction);
                let given = named.or(host).unwrap_or_default();
                self.announce_unknown_name(&format!("{name}/{given}"), &error).await;
                Err(error)
            }
        }
    }
}

/// Finds the listed instance that a report names.
fn listed_instance(task: &Task, given: Option<&str>) -> ActionResult<String> {
    let problem = match given {
        Some(given) => {
            // A host may know itself as db1.example.com.
            let short_name = given.split_once('.').map_or(given, |(short_name, _)| short_name);
            for name in [given, short_name] {
                if task.instances.iter().any(|listed| listed == name) {
                    return Ok(name.to_owned());
                }
            }
            format!("`{}` is not an instance", clip(given, 80))
        }
        None => "no instance was named".to_owned(),
    };
    Err(ActionError::Invalid(format!("{problem}; `{}` has {}", task.name, task.instances.join(", "))))
}

impl<'a, J: DerefMut<Target = JobDraft<'a>>> TaskTransaction<'a, J> {
    /// Returns the instance that a report is about. A task that lists none gains the instance if it is new.
    pub fn admit_instance(&mut self, named: Option<&str>, host: Option<&str>) -> ActionResult<String> {
        if !self.task.instances.is_empty() {
            return listed_instance(&self.task, named.or(host));
        }

        let instance = named.unwrap_or(&self.task.name).to_owned();
        check_name("an instance", &instance)?;
        let instances = self.instances();
        if instances.len() >= MAX_UNLISTED && !instances.contains(&instance) {
            self.make_room_among(&instances)?;
        }

        // A host that named itself, and no longer does, is not a second instance that has gone silent.
        if named.is_none()
            && let Some(host) = host
            && instances.contains(host)
        {
            self.retire(host);
        }
        self.instance_mut(&instance).is_unlisted_reporter = true;
        Ok(instance)
    }

    /// Stops auditing an instance that is only known from its reports.
    fn retire(&mut self, instance: &str) {
        self.instance_mut(instance).is_unlisted_reporter = false;
    }

    /// Retires the instance that has been idle the longest, if nothing more is expected of it.
    fn make_room_among(&mut self, instances: &BTreeSet<String>) -> ActionResult<()> {
        let idle = instances.iter().filter_map(|instance| {
            let state = self.instance(instance)?;
            let is_idle = state.running_since().is_none() && state.failed_at.is_none();
            is_idle.then_some((state.last_success, instance))
        });
        let longest_idle = idle.min();

        // With a schedule, every instance is expected to report again.
        if self.task.rules.schedule().is_none()
            && let Some((_, instance)) = longest_idle
        {
            self.retire(instance);
            return Ok(());
        }
        Err(ActionError::Invalid(format!(
            "`{}` has had reports from {MAX_UNLISTED} instances; list them in `instances`, or name none {}",
            self.task.name,
            UpgradeStep::INSTANCES
        )))
    }

    /// Guesses the instance of a progress report that names none: the named instance that started a run last.
    /// A script under `exec --instance` then need not repeat the name.
    pub fn instance_of_unnamed_progress(&self) -> Option<String> {
        let instances = self.instances();
        if !self.task.instances.is_empty() || instances.contains(&self.task.name) {
            return None;
        }
        let running_since = |instance: &String| self.instance(instance)?.running_since();
        instances.into_iter().filter(|instance| running_since(instance).is_some()).max_by_key(running_since)
    }

    /// Forgets the subjects that are no longer instances, and ends their incidents.
    pub fn drop_former_instances(&mut self) {
        self.retire_dismissed_instances();

        let instances = self.instances();
        let former: Vec<String> =
            self.stored_instances().filter(|subject| !instances.contains(*subject)).map(str::to_owned).collect();
        for subject in former {
            let finding = Finding::new(&subject, Verdict::Unknown, "excluded", self.why_dropped(&subject));
            self.close_subject(&subject, Event::Dropped, finding);
        }
    }

    /// On-call retires an unlisted instance by dismissing the incident about its silence.
    fn retire_dismissed_instances(&mut self) {
        for instance in self.instances() {
            let job_state = self.job.job_state();
            let is_silent = matches!(job_state.last_finding(&instance), Some((_, "stale" | "never_ran")));
            let has_just_reported = self.touched.contains_key(&instance);
            if is_silent && job_state.is_dismissed(&instance) && !has_just_reported {
                self.retire(&instance);
            }
        }
    }

    fn why_dropped(&self, subject: &str) -> String {
        let language = self.context.language;
        if subject == self.task.name && self.task.instances.is_empty() {
            let upgrade_hint = UpgradeStep::INSTANCES;
            say!(
                language,
                "{subject} is now audited under each instance that its reports name {upgrade_hint}",
                "{subject} 现已按报告中指定的实例分别巡检 {upgrade_hint}"
            )
        } else {
            say!(
                language,
                "{subject} is no longer audited: it is not among the task's instances",
                "{subject} 不再巡检：已不在任务的实例列表中"
            )
        }
    }
}
