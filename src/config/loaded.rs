//! A configuration that has loaded, and the questions that span its parts, such as where an alert goes.

use std::{
    collections::{BTreeMap, HashMap},
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    job::Job,
    problem::Problems,
    profile::Profile,
    summary::ScheduledSummary,
    task::Task,
    top::{Server, Settings},
};
use crate::{
    agents::review::{REVIEW_JOB, Review},
    incidents::Dependency,
    model::{Event, JobId, Level, OWN_JOB, Secrets, Time, Verdict, Zone, setting::Secret},
    people::Team,
    sinks::Sink,
    time::{Calendar, Hours, Window},
};

/// The prefix of the subjects under which roundsman reports on its sinks.
pub const SINK_SUBJECT: &str = "sink/";

pub struct Config {
    /// The main file.
    pub path: PathBuf,
    pub settings: Settings,
    pub server: Server,
    pub zone: Zone,
    pub calendar: Arc<Calendar>,
    /// The SQLite file. With `postgres`, only its folder is used.
    pub store: PathBuf,
    /// The URL of the store, if that is PostgreSQL.
    pub postgres: Option<Secret>,
    pub team: Arc<Team>,
    pub sinks: BTreeMap<String, Arc<Sink>>,
    pub summaries: BTreeMap<String, ScheduledSummary>,
    /// The enabled jobs.
    pub jobs: BTreeMap<Arc<str>, Arc<Job>>,
    /// The enabled tasks, by their names without the prefix `tasks.`.
    pub tasks: BTreeMap<String, Arc<Task>>,
    /// The name of each enabled task that has a `uuid`.
    pub tasks_by_uuid: HashMap<uuid::Uuid, String>,
    /// The disabled jobs and tasks. The value is `None` for a task, and for a job that lacks a secret, as a
    /// disabled one may.
    pub disabled: BTreeMap<Arc<str>, Option<Arc<Job>>>,
    /// The disabled tasks that have a contract.
    pub(super) disabled_contracts: Vec<String>,
    /// The MCP tool of each disabled task that names one, by the task's name.
    pub disabled_tools: BTreeMap<String, String>,
    /// The job under which roundsman reports its own failures.
    pub own_profile: Arc<Profile>,
    pub review: Review,
    /// The job under which roundsman reports the agents' turns that stayed incomplete.
    pub review_profile: Arc<Profile>,
    /// For each job, the ways in which others depend on it.
    pub depended_on: HashMap<String, Vec<Dependency>>,
    /// The redactor for the whole configuration: the main file and every sink, preset, job and task that was read.
    pub secrets: Arc<Secrets>,
    /// The files and folders that hold roundsman's own secrets.
    pub private_paths: Arc<[PathBuf]>,
    /// The files and folders that were read, for `reload_on_save`.
    pub watched: Vec<PathBuf>,
    pub warnings: Problems,
}

impl Config {
    /// Finds the profile of an enabled job or task, or of one of roundsman's own jobs.
    pub fn profile(&self, job: &str) -> Option<&Arc<Profile>> {
        match JobId::parse(job).task() {
            Some(task) => self.tasks.get(task).map(|task| &task.profile),
            None if job == OWN_JOB => Some(&self.own_profile),
            None if job == REVIEW_JOB => Some(&self.review_profile),
            None => self.jobs.get(job).map(|job| &job.profile),
        }
    }

    /// Returns the full name of a job that a person has named, which for a task may lack the prefix `tasks.`.
    pub fn job_name(&self, given: &str) -> String {
        let as_task = JobId::Task(given).to_string();
        let is_known = |name: &str| self.profile(name).is_some() || self.disabled.contains_key(name);
        if !is_known(given) && is_known(&as_task) { as_task } else { given.to_owned() }
    }

    /// Lists the profiles of the enabled jobs and tasks, and roundsman's own.
    pub fn profiles(&self) -> impl Iterator<Item = &Arc<Profile>> {
        self.audited().chain([&self.own_profile])
    }

    /// Lists the profiles of the enabled jobs and tasks.
    pub fn audited(&self) -> impl Iterator<Item = &Arc<Profile>> {
        let of_jobs = self.jobs.values().map(|job| &job.profile);
        let of_tasks = self.tasks.values().map(|task| &task.profile);
        of_jobs.chain(of_tasks)
    }

    /// Finds the enabled job or task that lists this name in its `renamed_from`.
    pub fn renamed(&self, former_name: &str) -> Option<&Arc<Profile>> {
        self.profiles().find(|profile| profile.renamed_from.iter().any(|name| name == former_name))
    }

    /// Finds an enabled task by its name or a former one, without the prefix `tasks.`.
    pub fn task(&self, name: &str) -> Option<&Arc<Task>> {
        self.tasks.get(name).or_else(|| {
            let profile = self.renamed(&JobId::Task(name).to_string())?;
            self.tasks.get(JobId::parse(&profile.name).name())
        })
    }

    /// Tells whether a subject that has the name of this job or task stands for the job as a whole.
    pub fn is_own_subject(&self, job: &str) -> bool {
        match JobId::parse(job) {
            JobId::Task(name) => self.tasks.get(name).is_some_and(|task| task.instances.is_empty()),
            JobId::Job(name) => self.jobs.get(name).is_some_and(|job| job.is_own_subject),
        }
    }

    /// Tells whether a task, even a disabled one, must not be run unchecked.
    pub fn has_contract(&self, task: &str) -> bool {
        self.task(task).is_some_and(|task| task.contract.has_conditions())
            || self.disabled_contracts.iter().any(|name| name == task)
    }

    /// Returns the sinks for an alert of this job and level.
    pub fn route(&self, profile: &Profile, level: Level, subject: Option<&str>) -> Vec<&Arc<Sink>> {
        if *profile.name == *OWN_JOB {
            return self.route_own_alert(profile, level, subject);
        }
        self.sinks.values().filter(|sink| is_routed_to(sink, profile, level)).collect()
    }

    /// Routes an alert about roundsman itself. It goes to no sink that acts, and not to the sink that it is about.
    /// Unless its usual route reaches a person at any hour, it goes to all the other sinks.
    fn route_own_alert(&self, profile: &Profile, level: Level, subject: Option<&str>) -> Vec<&Arc<Sink>> {
        let broken_sink = subject.and_then(|subject| subject.strip_prefix(SINK_SUBJECT));
        let usable = self.sinks.values().filter(|sink| !sink.acts() && Some(sink.name.as_str()) != broken_sink);
        let routed: Vec<_> = usable.clone().filter(|sink| is_routed_to(sink, profile, level)).collect();

        let always_reaches_a_person = routed.iter().any(|sink| sink.reaches_people() && sink.keys.hours.is_empty());
        if always_reaches_a_person { routed } else { usable.collect() }
    }

    /// Tells whether any sink would get this event of the job.
    pub fn has_audience(&self, profile: &Profile, event: Event, verdict: Verdict) -> bool {
        self.route(profile, profile.level, None).iter().any(|sink| sink.wants(event, verdict))
    }

    /// Tells whether a time is within the sink's `hours`.
    pub fn is_open(&self, sink: &Sink, time: Time) -> bool {
        sink.keys.hours.is_empty() || self.hours(&sink.keys.hours, self.zone).contains(time)
    }

    /// Places windows in a zone and in this configuration's calendar.
    pub fn hours<'a>(&'a self, windows: &'a [Window], zone: Zone) -> Hours<'a> {
        Hours { windows, zone, calendar: &self.calendar }
    }

    /// Returns the folder of the store, its lock and the generated tokens.
    pub fn state_dir(&self) -> &Path {
        self.store.parent().unwrap_or(&self.store)
    }
}

fn is_routed_to(sink: &Sink, profile: &Profile, level: Level) -> bool {
    if profile.also_sinks.contains(&sink.name) {
        return true;
    }
    match &profile.sinks {
        Some(names) => names.contains(&sink.name),
        None => sink.takes_by_default(level, &profile.labels),
    }
}
