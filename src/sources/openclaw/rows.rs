//! Converts OpenClaw's jobs and runs to the items that each kind of audit expects.

use std::{cmp::Reverse, collections::HashMap};

use serde_json::Value as Json;

use super::{
    job::{self, Schedule},
    store::{Run, Settings, Store, text, time},
};
use crate::{
    expr::{Record, Value},
    formats::Rows,
    model::{Time, Zone, stamp},
};

/// The time of a placeholder row, which is before any period that is audited.
const LONG_AGO: &str = "2000-01-01T00:00:00Z";

fn time_field(time: Option<Time>) -> Value {
    time.map(stamp).into()
}

fn duration_field(millis: u64) -> Value {
    format!("{}s", millis.div_ceil(1000)).into()
}

/// Pairs each job with its subject. That is its name, followed by its id if an older job has the same name.
/// A job that has neither becomes a flaw in `rows`.
fn with_subjects<'a>(jobs: &'a [Json], rows: &mut Rows) -> Vec<(String, &'a Json)> {
    let mut newest_first: Vec<&Json> = jobs.iter().collect();
    newest_first.sort_by_key(|job| Reverse((time(&job["createdAtMs"]), job::id(job))));

    let mut oldest_id_by_name = HashMap::new();
    for job in newest_first {
        if let Some(name) = job::name(job) {
            oldest_id_by_name.insert(name, &job["id"]);
        }
    }

    let mut subjects = Vec::with_capacity(jobs.len());
    for (index, job) in jobs.iter().enumerate() {
        match job::name(job) {
            Some(name) if *oldest_id_by_name[name] == job["id"] => subjects.push((name.to_owned(), job)),
            Some(name) => subjects.push((format!("{name} ({})", job::id(job)), job)),
            None => rows.add_flaw(format!("job {} has neither `id` nor `name`", index + 1)),
        }
    }
    subjects
}

/// Lists the jobs that have a schedule, for a staleness audit.
pub fn scheduled_jobs(store: Store, settings: &Settings, gateway_zone: Zone) -> Rows {
    let mut runs_by_job: HashMap<&str, Vec<&Run>> = HashMap::new();
    for run in &store.runs {
        runs_by_job.entry(&run.job_id).or_default().push(run);
    }

    let mut rows = store.rows;
    for (subject, job) in with_subjects(&store.jobs, &mut rows) {
        let mut interval = None;
        let mut cron = None;
        let mut due_at = None;
        match job::schedule(job) {
            Some(Schedule::Every { millis }) => interval = Some(duration_field(millis)),
            Some(Schedule::Cron(line)) => cron = Some(line),
            Some(Schedule::Once(at)) => due_at = Some(at),
            Some(Schedule::OnEvent) => continue,
            None => {
                rows.add_flaw(format!("{subject} has a `schedule` that this roundsman does not know"));
                continue;
            }
        }

        let runs = runs_by_job.get(job::id(job)).map(Vec::as_slice).unwrap_or_default();
        let last_success = job::last_success(job, runs, &store.succeeded);
        rows.items.push(Record::of([
            ("id", subject.into()),
            ("job_id", job::id(job).into()),
            ("agent", job::agent(job, settings).into()),
            ("enabled", job::is_enabled(job).into()),
            ("auto_disabled", job::auto_disabled_reason(job).into()),
            ("interval", interval.into()),
            ("cron", cron.into()),
            ("cron_dialect", "croner".into()),
            ("due_at", time_field(due_at)),
            ("timezone", job["schedule"]["tz"].as_str().unwrap_or(gateway_zone.name()).into()),
            ("delay", duration_field(job::delay_ms(job))),
            ("created_at", time_field(time(&job["createdAtMs"]))),
            ("enabled_at", time_field(time(&job["state"]["scheduleActivatedAtMs"]))),
            ("last_success", time_field(last_success)),
            ("last_error", job::last_error(job, runs, last_success).into()),
            ("last_result", job::last_result(job).into()),
        ]));
    }
    rows
}

/// Lists the jobs and the background tasks that are running now, for a stuck audit.
pub fn running_jobs(store: Store, settings: &Settings) -> Rows {
    let mut rows = store.rows;
    for (subject, job) in with_subjects(&store.jobs, &mut rows) {
        let Some(started_at) = job::running_since(job, &store.running) else { continue };
        rows.items.push(Record::of([
            ("id", subject.into()),
            ("job_id", job::id(job).into()),
            ("owner", job::agent(job, settings).into()),
            ("runtime", "cron".into()),
            ("started_at", stamp(started_at).into()),
        ]));
    }
    for task in store.background {
        let note = task.label.map_or_else(|| task.runtime.clone(), |label| format!("{}: {label}", task.runtime));
        rows.items.push(Record::of([
            ("id", task.id.into()),
            ("job_id", "".into()),
            ("owner", task.agent.as_deref().unwrap_or(&settings.agents[0]).into()),
            ("runtime", task.runtime.into()),
            ("started_at", stamp(task.started_at).into()),
            ("note", note.into()),
        ]));
    }
    rows
}

/// Lists the finished runs, for a purpose audit. A run counts 1 if it produced something.
pub fn finished_runs(store: Store, settings: &Settings) -> Rows {
    let jobs_by_id: HashMap<&str, &Json> = store.jobs.iter().map(|job| (job::id(job), job)).collect();
    let columns = Record::columns(["owner", "at", "count", "title", "job", "status", "error"]);

    let mut rows = store.rows;
    for run in &store.runs {
        let job = jobs_by_id.get(run.job_id.as_str()).copied().unwrap_or(&Json::Null);
        let owner = run.agent.clone().unwrap_or_else(|| job::agent(job, settings));
        let error = run.error.as_deref().filter(|_| !job::is_success(job, &run.status));
        let job_name = job["name"].as_str().unwrap_or(&run.job_id);
        let values = vec![
            owner.into(),
            stamp(run.finished_at).into(),
            u8::from(has_output(run, job)).into(),
            run.summary.as_str().into(),
            job_name.into(),
            run.status.as_str().into(),
            error.into(),
        ];
        rows.items.push(Record::row(&columns, values));
    }

    // Each agent gets a row that counts 0, so that an agent that never ran is audited too.
    for agent in &settings.agents {
        let mut values = vec![agent.as_str().into(), LONG_AGO.into(), 0.into(), "".into(), "".into(), "".into()];
        values.push(None::<&str>.into());
        rows.items.push(Record::row(&columns, values));
    }
    rows
}

fn has_output(run: &Run, job: &Json) -> bool {
    if run.status != "ok" || job::is_upkeep(job) {
        return false;
    }
    // A job that runs once deletes itself, so only its run can show that it was more than a system event.
    if job.is_null() && !run.job_id.is_empty() {
        return run.has_own_summary && !run.is_silent;
    }
    match text(&job["payload"]["kind"]) {
        // The summary of a system event is its own text, whatever the agent made of it.
        "heartbeat" | "systemEvent" => false,
        // A program may do its work without printing anything.
        "command" | "script" => run.summary.is_empty() || !run.is_silent,
        _ => !run.is_silent,
    }
}
