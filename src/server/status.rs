//! The daemon's state, as `status`, the pages and the metrics show it.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::{
    audits::WhenEmpty,
    config::{Config, TASK_KIND},
    engine::Engine,
    model::{JobId, Tally, Verdict, stamp},
    store,
};

#[derive(Serialize)]
pub struct JobStatus {
    pub name: String,
    pub kind: String,
    pub schedule: Option<String>,
    pub last_run: Option<String>,
    pub next_run: Option<String>,
    #[serde(flatten)]
    pub tally: Tally,
    /// Its last run had no subject, and it is a job that should have some.
    pub auditing_nothing: bool,
    /// How late its last run started.
    pub lag_ms: i64,
}

#[derive(Serialize)]
pub struct SinkStatus {
    pub name: String,
    /// None for a sink that has left the configuration with alerts undelivered.
    pub kind: Option<&'static str>,
    pub pending: i64,
    pub parked: i64,
    pub last_error: Option<String>,
    pub oldest: Option<String>,
    #[serde(skip)]
    pub oldest_age_seconds: f64,
}

#[derive(Serialize)]
pub struct InstanceStatus {
    /// Its node, and the address that it listens on.
    name: String,
    /// The jobs, tasks and sinks that it has.
    leases: i64,
    /// Of their names in its configuration. Instances share work only while this is the same.
    digest: String,
}

pub async fn instances(engine: &Engine) -> store::Result<Vec<InstanceStatus>> {
    let status =
        |(member, leases): (store::Member, i64)| InstanceStatus { leases, name: member.address, digest: member.digest };
    Ok(engine.instances().await?.into_iter().map(status).collect())
}

impl JobStatus {
    /// For a job or a task, by the name that its alerts have.
    pub fn of(name: &str, engine: &Engine, config: &Config) -> Option<JobStatus> {
        let (profile, schedule) = match JobId::parse(name).task() {
            Some(task) => config.tasks.get(task).map(|task| (&task.profile, task.rules.schedule()))?,
            None => config.jobs.get(name).map(|job| (&job.profile, Some(job.schedule.clone())))?,
        };
        let record = engine.record(name);
        let expects_subjects =
            config.jobs.get(name).is_some_and(|job| job.listing.when_empty(&job.audit.kind()) == WhenEmpty::Suspect);
        Some(JobStatus {
            auditing_nothing: expects_subjects && record.last_run.is_some() && record.tally == Tally::default(),
            name: name.to_owned(),
            kind: profile.kind.clone(),
            schedule: schedule.map(|schedule| schedule.to_string()),
            last_run: record.last_run.map(stamp),
            next_run: record.retry_at.or(record.next_run).map(stamp),
            tally: record.tally,
            lag_ms: record.lag.num_milliseconds(),
        })
    }

    /// A task always has, because it is judged by its silence too.
    pub fn has_judged_anything(&self) -> bool {
        self.kind == TASK_KIND || (self.last_run.is_some() && !self.auditing_nothing)
    }

    pub fn verdict(&self) -> Verdict {
        if self.has_judged_anything() { self.tally.worst() } else { Verdict::Unknown }
    }
}

pub fn jobs(engine: &Engine, config: &Config) -> Vec<JobStatus> {
    config.profiles().filter_map(|profile| JobStatus::of(&profile.name, engine, config)).collect()
}

pub async fn sinks(engine: &Engine, config: &Config) -> store::Result<Vec<SinkStatus>> {
    let (backlogs, now) = (engine.store.backlogs().await?, crate::time::now());
    let names: BTreeSet<&String> = config.sinks.keys().chain(backlogs.keys()).collect();
    let status = |name: &String| {
        let (backlog, kind) =
            (backlogs.get(name).copied().unwrap_or_default(), config.sinks.get(name).map(|sink| sink.channel.name()));
        let (pending, parked, last_error) = match kind {
            Some(_) => (backlog.pending, backlog.parked, engine.outbox.trouble(name).map(|trouble| trouble.error)),
            None => (
                0,
                backlog.pending + backlog.parked,
                Some(format!(
                    "no longer in the configuration; put it back, or run `roundsman resend {name} --discard`"
                )),
            ),
        };
        let oldest_age_seconds = backlog.oldest.map_or(0.0, |oldest| (now - oldest).as_seconds_f64().max(0.0));
        SinkStatus {
            name: name.clone(),
            kind,
            pending,
            parked,
            last_error,
            oldest: backlog.oldest.map(stamp),
            oldest_age_seconds,
        }
    };
    Ok(names.into_iter().map(status).collect())
}
