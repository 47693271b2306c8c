//! Gathers the state of jobs, sinks and instances, for the API, the pages and the metrics.

use std::collections::BTreeSet;

use crate::{
    api::{InstanceStatus, JobStatus, SinkStatus},
    config::{Config, TASK_KIND},
    engine::Engine,
    model::{JobId, Tally, Verdict, stamp},
    store, time,
};

/// Lists the daemons that share the store.
pub async fn instances(engine: &Engine) -> store::Result<Vec<InstanceStatus>> {
    let mut instances = Vec::new();
    for (member, leases) in engine.instances().await? {
        instances.push(InstanceStatus { name: member.address, leases, digest: member.digest });
    }
    Ok(instances)
}

/// Lists every configured job and task.
pub fn jobs(engine: &Engine, config: &Config) -> Vec<JobStatus> {
    config.profiles().filter_map(|profile| job(&profile.name, engine, config)).collect()
}

/// Returns the status of a job or a task, by the name that its alerts have.
pub fn job(name: &str, engine: &Engine, config: &Config) -> Option<JobStatus> {
    let (profile, schedule) = match JobId::parse(name).task() {
        Some(task_name) => {
            let task = config.tasks.get(task_name)?;
            (&task.profile, task.rules.schedule().map(|schedule| schedule.to_string()))
        }
        None => {
            let job = config.jobs.get(name)?;
            (&job.profile, Some(job.schedule.to_string()))
        }
    };

    let record = engine.job_record(name);
    let audits_nothing = config.jobs.get(name).is_some_and(|job| job.audits_nothing(record.tally));

    Some(JobStatus {
        name: name.to_owned(),
        kind: profile.kind.clone(),
        schedule,
        last_run: record.last_run.map(stamp),
        next_run: record.retry_at.or(record.next_run).map(stamp),
        tally: record.tally,
        dismissed: record.dismissed,
        auditing_nothing: record.last_run.is_some() && audits_nothing,
        lag_ms: record.lag.num_milliseconds(),
    })
}

/// Returns whether this is a task that has never reported, and is not yet overdue.
pub fn awaits_first_report(job: &JobStatus) -> bool {
    job.kind == TASK_KIND && job.last_run.is_none() && job.tally.fail == 0
}

/// Returns whether a job has judged any subject yet. A task is judged by its silence too.
pub fn has_judged_anything(job: &JobStatus) -> bool {
    if job.kind == TASK_KIND { !awaits_first_report(job) } else { job.last_run.is_some() && !job.auditing_nothing }
}

/// Counts a job's subjects for the pages, where one that is dismissed is no failure, and one that has yet to report no pass.
pub fn shown_tally(job: &JobStatus) -> Tally {
    if awaits_first_report(job) {
        return Tally::default();
    }
    Tally { fail: job.tally.fail.saturating_sub(job.dismissed), ..job.tally }
}

/// Returns a job's worst verdict, which is `unknown` until it has judged anything.
pub fn verdict(job: &JobStatus) -> Verdict {
    if has_judged_anything(job) { shown_tally(job).worst() } else { Verdict::Unknown }
}

/// Lists the configured sinks, and those that have left the configuration with alerts undelivered.
pub async fn sinks(engine: &Engine, config: &Config) -> store::Result<Vec<SinkStatus>> {
    let backlogs = engine.store.backlogs().await?;
    let now = time::now();
    let names: BTreeSet<&String> = config.sinks.keys().chain(backlogs.keys()).collect();

    let mut sinks = Vec::new();
    for name in names {
        let backlog = backlogs.get(name).copied().unwrap_or_default();
        let mut status = SinkStatus {
            name: name.clone(),
            kind: None,
            pending: backlog.pending,
            parked: backlog.parked,
            last_error: None,
            oldest: backlog.oldest.map(stamp),
            oldest_age_seconds: backlog.oldest.map_or(0.0, |oldest| (now - oldest).as_seconds_f64().max(0.0)),
        };

        if let Some(sink) = config.sinks.get(name) {
            status.kind = Some(sink.channel.name().to_owned());
            status.last_error = engine.outbox.trouble(name).map(|trouble| trouble.error);
        } else {
            // Nothing tries to send these alerts, so they all count as parked.
            status.pending = 0;
            status.parked = backlog.pending + backlog.parked;
            status.last_error = Some(format!(
                "no longer in the configuration; put it back, or run `roundsman resend {name} --discard`"
            ));
        }
        sinks.push(status);
    }
    Ok(sinks)
}
