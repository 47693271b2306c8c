//! Assembles every part's settings: text in, a checked whole out.

mod contracts;
mod de;
mod expand;
mod files;
mod job;
mod links;
mod load;
mod node;
mod presets;
mod problem;
mod role;
mod schema;
mod secrets;
mod task;
mod top;
mod written_hosts;

use std::{
    collections::{BTreeMap, HashMap},
    path::PathBuf,
    sync::Arc,
};

use chrono_tz::Tz;

pub use contracts::shows_contract;
pub use files::{is_config_file, locate};
pub use job::{Job, Profile};
pub use load::{Needs, load, salvage_daemon};
pub use problem::Problems;
pub use role::Role;
pub use schema::schema;
pub use task::{Check, Contract, EvidenceKind, TASK_KIND, Task};
pub use top::{Listen, Server, Settings};

use crate::{
    agents::review::{REVIEW_JOB, Review},
    incidents::Dependency,
    model::{Event, JobId, Level, OWN_JOB, Secrets, Time, Verdict, setting::Secret},
    sinks::Sink,
    time::{Calendar, Hours, Window},
    transport::reach::PrivateHosts,
};

/// The prefix of the subjects under which roundsman reports on its sinks.
pub const SINK_SUBJECT: &str = "sink/";

pub struct Config {
    /// The main file.
    pub path: PathBuf,
    pub settings: Settings,
    pub server: Server,
    pub zone: Tz,
    pub calendar: Arc<Calendar>,
    /// The SQLite file. With `postgres`, only its folder is used.
    pub store: PathBuf,
    pub postgres: Option<Secret>,
    pub sinks: BTreeMap<String, Arc<Sink>>,
    /// The enabled ones.
    pub jobs: BTreeMap<Arc<str>, Arc<Job>>,
    /// The enabled ones, by their names without the prefix.
    pub tasks: BTreeMap<String, Arc<Task>>,
    /// Without the job if it lacks a secret, which a disabled one may.
    pub disabled: BTreeMap<Arc<str>, Option<Arc<Job>>>,
    /// The disabled tasks that have a contract.
    disabled_contracts: Vec<String>,
    /// The job under which roundsman reports its own troubles.
    pub own: Arc<Profile>,
    pub review: Review,
    /// The job under which it reports turns that stayed incomplete.
    pub reviews: Arc<Profile>,
    /// For each job, the ways in which others depend on it.
    pub depended_on: HashMap<String, Vec<Dependency>>,
    pub secrets: Arc<Secrets>,
    /// Files and folders that hold our own secrets.
    pub private: Arc<[PathBuf]>,
    /// What `allow_private` lists.
    private_hosts: PrivateHosts,
    /// The files and folders that were read, for `reload_on_save`.
    pub watched: Vec<PathBuf>,
    pub warnings: Problems,
}

impl Config {
    pub fn profile(&self, job: &str) -> Option<&Arc<Profile>> {
        match JobId::parse(job).task() {
            Some(task) => self.tasks.get(task).map(|task| &task.profile),
            None if job == OWN_JOB => Some(&self.own),
            None if job == REVIEW_JOB => Some(&self.reviews),
            None => self.jobs.get(job).map(|job| &job.profile),
        }
    }

    /// Whether a task, even a disabled one, must not be run unchecked.
    pub fn has_contract(&self, task: &str) -> bool {
        self.tasks.get(task).is_some_and(|task| task.contract.binds())
            || self.disabled_contracts.iter().any(|name| name == task)
    }

    /// Of every job and task, and our own.
    pub fn profiles(&self) -> impl Iterator<Item = &Arc<Profile>> {
        self.jobs
            .values()
            .map(|job| &job.profile)
            .chain(self.tasks.values().map(|task| &task.profile))
            .chain([&self.own])
    }

    /// The sinks for an alert of this level.
    pub fn route(&self, profile: &Profile, level: Level, subject: Option<&str>) -> Vec<&Arc<Sink>> {
        let chosen = |sink: &&Arc<Sink>| {
            let named = profile.sinks.as_ref().map(|names| names.contains(&sink.name));
            profile.also_sinks.contains(&sink.name) || named.unwrap_or_else(|| sink.volunteers(level, &profile.labels))
        };
        if *profile.name != *OWN_JOB {
            return self.sinks.values().filter(chosen).collect();
        }
        // News of a broken sink goes through the others, and through any of them unless one that is
        // meant for it reaches a person at any hour.
        let broken = subject.and_then(|subject| subject.strip_prefix(SINK_SUBJECT));
        let others = self.sinks.values().filter(|sink| !sink.acts() && Some(sink.name.as_str()) != broken);
        let meant: Vec<_> = others.clone().filter(chosen).collect();
        if meant.iter().any(|sink| sink.reaches_people() && sink.keys.hours.is_empty()) {
            meant
        } else {
            others.collect()
        }
    }

    pub fn has_audience(&self, profile: &Profile, event: Event, verdict: Verdict) -> bool {
        self.route(profile, profile.level, None).iter().any(|sink| sink.wants(event, verdict))
    }

    pub fn is_open(&self, sink: &Sink, time: Time) -> bool {
        sink.keys.hours.is_empty() || self.hours(&sink.keys.hours, self.zone).contains(time)
    }

    pub fn hours<'a>(&'a self, windows: &'a [Window], zone: Tz) -> Hours<'a> {
        Hours { windows, zone, calendar: &self.calendar }
    }

    /// The folder of the store, its lock and the generated tokens.
    pub fn state_dir(&self) -> &std::path::Path {
        self.store.parent().unwrap_or(&self.store)
    }
}

#[cfg(test)]
pub fn settings_from_text<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, Problems> {
    let mut problems = Problems::default();
    let root = node::parse("test.toml".into(), text.to_owned(), &mut problems);
    let settings = de::read(&root, &mut problems);
    de::report_unknown_keys(&root, &mut problems);
    settings.filter(|_| problems.is_empty()).ok_or(problems)
}

#[cfg(test)]
pub mod tests;
