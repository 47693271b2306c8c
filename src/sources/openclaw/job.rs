//! Interprets one of OpenClaw's job objects: its schedule, its last success and its state.

use chrono::TimeDelta;
use serde_json::Value as Json;
use sha2::{Digest, Sha256};

use super::store::{Receipt, Run, Settings, agent_id, describe_error, text, time};
use crate::{
    model::{Time, Zone},
    time::TimeReader,
};

/// By default, OpenClaw spreads the jobs that are due at the top of each hour over this window.
const TOP_OF_HOUR_STAGGER_MS: u64 = 300_000;
/// OpenClaw disables a job after this many errors in its schedule, or this many failures in a row.
const SCHEDULE_ERRORS_TO_DISABLE: u64 = 3;
const FAILURES_TO_DISABLE: u64 = 10;
/// Two records whose times are closer than this are of the same run.
const SAME_RUN_WITHIN: TimeDelta = TimeDelta::seconds(2);

/// How the `declarationKey` begins for a task that OpenClaw has moved from a heartbeat's list into a job.
const HEARTBEAT_TASK_KEY: &str = "heartbeat-task:";
/// How the `declarationKey` begins for the jobs that OpenClaw adds by itself, to tidy an agent's memory and skills.
const UPKEEP_KEYS: [&str; 2] = ["memory-core:", "skill-collection-review:"];

pub enum Schedule<'a> {
    Every {
        millis: u64,
    },
    Cron(&'a str),
    Once(Time),
    /// An event starts the job, so it is never due.
    OnEvent,
}

/// Returns a job's schedule, or `None` if it is of an unknown form.
pub fn schedule(job: &Json) -> Option<Schedule<'_>> {
    let schedule = &job["schedule"];
    match text(&schedule["kind"]) {
        "on-exit" | "stream" => Some(Schedule::OnEvent),
        "every" => Some(Schedule::Every { millis: schedule["everyMs"].as_u64()? }),
        "cron" => Some(Schedule::Cron(schedule["expr"].as_str()?)),
        "at" => written_time(&schedule["at"]).or(time(&schedule["atMs"])).map(Schedule::Once),
        _ => None,
    }
}

fn written_time(field: &Json) -> Option<Time> {
    let read = TimeReader::in_zone(Zone::UTC).read_text(field.as_str()?).ok()?;
    Some(read?.time)
}

pub fn id(job: &Json) -> &str {
    text(&job["id"])
}

/// Returns a job's name, or its id if it has no name.
pub fn name(job: &Json) -> Option<&str> {
    job["name"].as_str().filter(|name| !name.trim().is_empty()).or(job["id"].as_str())
}

pub fn agent(job: &Json, settings: &Settings) -> String {
    agent_id(job["agentId"].as_str().unwrap_or(&settings.agents[0]))
}

fn is_heartbeat(job: &Json) -> bool {
    match text(&job["payload"]["kind"]) {
        "heartbeat" => true,
        "systemEvent" => text(&job["declarationKey"]).starts_with(HEARTBEAT_TASK_KEY),
        _ => false,
    }
}

/// Whether the job is one that OpenClaw runs for every agent, however idle.
pub fn is_upkeep(job: &Json) -> bool {
    UPKEEP_KEYS.iter().any(|key| text(&job["declarationKey"]).starts_with(key))
}

pub fn is_enabled(job: &Json) -> bool {
    job["enabled"] != false
}

fn last_status(job: &Json) -> &str {
    job["state"]["lastRunStatus"].as_str().unwrap_or(text(&job["state"]["lastStatus"]))
}

/// Returns the last run's status and error as one text.
pub fn last_result(job: &Json) -> String {
    let mut parts = vec![last_status(job), text(&job["state"]["lastError"])];
    parts.retain(|part| !part.is_empty());
    parts.join(": ")
}

/// Returns the error of the job's last run, unless the job has succeeded since. `runs` is its history.
pub fn last_error(job: &Json, runs: &[&Run], last_success: Option<Time>) -> Option<String> {
    let state = &job["state"];
    let is_outstanding = |at: Option<Time>| last_success.is_none() || at > last_success;
    let in_state = describe_error(text(&state["lastError"]), text(&state["lastDiagnosticSummary"]))
        .filter(|_| !is_success(job, last_status(job)) && is_outstanding(time(&state["lastRunAtMs"])));

    // Only the history knows that a run's result was never delivered.
    let last_run = runs.iter().max_by_key(|run| run.finished_at);
    in_state.or_else(|| last_run.filter(|run| is_outstanding(Some(run.finished_at)))?.error.clone())
}

/// Returns how long after its scheduled time the job is expected to start.
pub fn delay_ms(job: &Json) -> u64 {
    stagger_ms(job) + pause_ms(job)
}

/// Returns the fixed time by which OpenClaw starts this job late, which it derives from the job's id.
fn stagger_ms(job: &Json) -> u64 {
    let fields: Vec<&str> = text(&job["schedule"]["expr"]).split_whitespace().collect();
    let is_hourly = matches!(fields[..], ["0", hour, _, _, _] | ["0", "0", hour, _, _, _] if hour.contains('*'));
    let default_window = if is_hourly { TOP_OF_HOUR_STAGGER_MS } else { 0 };
    let window = job["schedule"]["staggerMs"].as_u64().unwrap_or(default_window);
    if window == 0 {
        return 0;
    }

    let digest = Sha256::digest(id(job));
    let hash = u32::from_be_bytes([digest[0], digest[1], digest[2], digest[3]]);
    u64::from(hash) % window
}

/// Returns the pause that a paced job chose at the end of its last run.
fn pause_ms(job: &Json) -> u64 {
    if last_status(job) == "ok"
        && let Some(next_run) = time(&job["state"]["pacedNextRunAtMs"])
        && let Some(last_run) = time(&job["state"]["lastRunAtMs"])
    {
        return (next_run - last_run).num_milliseconds().max(0).cast_unsigned();
    }
    0
}

/// Returns the times of those receipts that belong to the job.
fn receipt_times(job: &Json, receipts: &[Receipt]) -> impl Iterator<Item = Time> {
    receipts.iter().filter(|receipt| job["id"] == receipt.job_id).map(|receipt| receipt.at)
}

/// Returns when the job's present run began, or `None` if it is not running.
pub fn running_since(job: &Json, running: &[Receipt]) -> Option<Time> {
    receipt_times(job, running).max().max(time(&job["state"]["runningAtMs"]))
}

/// Returns the latest success that the job's state, its `runs` or the receipts show.
pub fn last_success(job: &Json, runs: &[&Run], succeeded: &[Receipt]) -> Option<Time> {
    let in_history = runs.iter().filter(|run| is_success(job, &run.status)).map(|run| run.finished_at).max();

    // Only the history knows that a run's result was never delivered, so it overrules the other records.
    let failed_in_history =
        |at: Time| runs.iter().any(|run| run.status == "error" && (run.finished_at - at).abs() < SAME_RUN_WITHIN);
    let in_state = success_in_state(job).filter(|&at| !failed_in_history(at));
    let in_receipts = receipt_times(job, succeeded).filter(|&at| !failed_in_history(at)).max();

    let in_trigger = last_trigger_check(job).filter(|&at| !failed_in_history(at));

    [in_history, in_state, in_receipts, in_trigger].into_iter().flatten().max()
}

pub fn is_success(job: &Json, status: &str) -> bool {
    // A heartbeat is skipped on purpose outside its active hours, and when there is nothing for it to do.
    status == "ok" || (status == "skipped" && is_heartbeat(job))
}

/// Returns when the last run in the job's own state ended, if it succeeded.
fn success_in_state(job: &Json) -> Option<Time> {
    if !is_success(job, last_status(job)) {
        return None;
    }
    let started_at = time(&job["state"]["lastRunAtMs"])?;
    let duration_ms = job["state"]["lastDurationMs"].as_i64().unwrap_or(0).clamp(0, 1 << 32);
    Some(started_at + TimeDelta::milliseconds(duration_ms))
}

/// Returns when a healthy job last evaluated its trigger. That counts as a success, because such a job leaves
/// no history while its condition is false.
fn last_trigger_check(job: &Json) -> Option<Time> {
    // A quiet check after a failure sets the count of errors back, and leaves the last run's status as it was.
    let is_failing = last_status(job) == "error" && job["state"]["consecutiveErrors"] != 0;
    if !job["trigger"].is_object() || is_failing {
        return None;
    }
    time(&job["state"]["lastTriggerEvalAtMs"])
}

/// Returns why OpenClaw has disabled the job by itself, if it has.
pub fn auto_disabled_reason(job: &Json) -> Option<String> {
    if is_enabled(job) {
        return None;
    }
    let state = &job["state"];
    let record = &state["autoDisabled"];
    let count = |field: &str| state[field].as_u64().or(record[field].as_u64()).unwrap_or(0);

    if record["reason"] == "schedule-errors" || count("scheduleErrorCount") >= SCHEDULE_ERRORS_TO_DISABLE {
        return Some("errors in its schedule".into());
    }
    let failures = count("consecutiveErrors");
    if failures >= FAILURES_TO_DISABLE || record.is_object() {
        return Some(format!("{failures} failures in a row"));
    }
    if job["schedule"]["kind"] == "at" && last_status(job) == "error" {
        return Some("its one run failed".into());
    }
    None
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_top_of_every_hour_is_staggered_unasked() {
        let of = |schedule| stagger_ms(&json!({ "id": "abc", "schedule": schedule }));
        // SHA-256 of "abc" begins ba7816bf.
        assert_eq!(of(json!({ "expr": "0 * * * *" })), 0xba78_16bf % 300_000);
        assert_eq!(of(json!({ "expr": "0 0 */2 * * *" })), 0xba78_16bf % 300_000);
        assert_eq!(of(json!({ "expr": "5 9 * * *", "staggerMs": 1000 })), 0xba78_16bf % 1000);
        assert_eq!([of(json!({ "expr": "0 9 * * *" })), of(json!({ "expr": "0 * * * *", "staggerMs": 0 }))], [0, 0]);
    }
}
