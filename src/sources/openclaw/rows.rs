//! OpenClaw's jobs and runs as the items of each kind.

use std::collections::HashMap;

use chrono::TimeDelta;
use serde_json::Value as Json;
use sha2::{Digest, Sha256};

use super::store::{Run, Settings, Store, text, time};
use crate::{
    expr::{Record, Value},
    formats::Rows,
    model::{Time, stamp},
    time::{TimeReader, Zone},
};

const TOP_OF_HOUR_STAGGER_MS: u64 = 300_000;

fn moment(time: Option<Time>) -> Value {
    time.map(stamp).into()
}

fn span(millis: u64) -> Value {
    format!("{}s", millis.div_ceil(1000)).into()
}

fn agent<'a>(job: &'a Json, settings: &'a Settings) -> &'a str {
    job["agentId"].as_str().unwrap_or(&settings.agents[0])
}

/// Each job with its subject: its name, and its id too if an older job has that name.
fn named<'a>(jobs: &'a [Json], rows: &mut Rows) -> Vec<(String, &'a Json)> {
    let name = |job: &'a Json| job["name"].as_str().filter(|name| !name.trim().is_empty()).or(job["id"].as_str());
    let mut by_age: Vec<&Json> = jobs.iter().collect();
    by_age.sort_by_key(|job| std::cmp::Reverse((time(&job["createdAtMs"]), text(&job["id"]))));
    let oldest: HashMap<&str, &Json> = by_age.into_iter().filter_map(|job| Some((name(job)?, &job["id"]))).collect();
    let subject = |(job, number): (&'a Json, usize)| match name(job) {
        Some(name) if *oldest[name] == job["id"] => Some((name.to_owned(), job)),
        Some(name) => Some((format!("{name} ({})", text(&job["id"])), job)),
        None => {
            rows.add_flaw(format!("job {number} has neither `id` nor `name`"));
            None
        }
    };
    jobs.iter().zip(1..).filter_map(subject).collect()
}

/// The fixed time by which OpenClaw starts this job late, to spread the top of the hour.
fn stagger(job: &Json) -> u64 {
    let fields: Vec<&str> = text(&job["schedule"]["expr"]).split_whitespace().collect();
    let is_hourly = matches!(fields[..], ["0", hour, _, _, _] | ["0", "0", hour, _, _, _] if hour.contains('*'));
    let window = job["schedule"]["staggerMs"].as_u64().unwrap_or(if is_hourly { TOP_OF_HOUR_STAGGER_MS } else { 0 });
    let hash = Sha256::digest(text(&job["id"])).first_chunk().copied().map_or(0, u32::from_be_bytes);
    u64::from(hash).checked_rem(window).unwrap_or(0)
}

fn last_status(job: &Json) -> &str {
    job["state"]["lastRunStatus"].as_str().unwrap_or(text(&job["state"]["lastStatus"]))
}

fn last_success(job: &Json, runs: &[&Run], receipts: &[(String, Time)]) -> Option<Time> {
    let state = &job["state"];
    // A heartbeat is skipped, on purpose, when there is nothing for it to do.
    let is_success = |status: &str| status == "ok" || (status == "skipped" && job["payload"]["kind"] == "heartbeat");
    let in_history = runs.iter().filter(|run| is_success(&run.status)).map(|run| run.finished_at).max();
    let took = TimeDelta::milliseconds(state["lastDurationMs"].as_i64().unwrap_or_default().clamp(0, 1 << 32));
    let in_state = time(&state["lastRunAtMs"]).filter(|_| is_success(last_status(job))).map(|start| start + took);
    let in_receipts = receipts.iter().filter(|(id, _)| job["id"] == **id).map(|&(_, finished)| finished);
    // Only the history knows that a run's result was never delivered.
    let is_disowned =
        |at: Time| runs.iter().any(|run| run.status == "error" && (run.finished_at - at).abs() < TimeDelta::seconds(2));
    // A job with a trigger leaves no history while its condition is false.
    let looked =
        time(&state["lastTriggerEvalAtMs"]).filter(|_| job["trigger"].is_object() && last_status(job) != "error");
    in_state.into_iter().chain(in_receipts).filter(|&at| !is_disowned(at)).chain(in_history).chain(looked).max()
}

/// Why OpenClaw has switched the job off by itself, if it has.
fn auto_disabled(job: &Json) -> Option<String> {
    let (state, is_once) = (&job["state"], job["schedule"]["kind"] == "at");
    let count = |name: &str| state[name].as_u64().or(state["autoDisabled"][name].as_u64()).unwrap_or_default();
    match (text(&state["autoDisabled"]["reason"]), count("consecutiveErrors")) {
        _ if job["enabled"] != false => None,
        (reason, _) if reason == "schedule-errors" || count("scheduleErrorCount") >= 3 => {
            Some("errors in its schedule".into())
        }
        (_, errors) if errors >= 10 || state["autoDisabled"].is_object() => Some(format!("{errors} failures in a row")),
        _ => (is_once && last_status(job) == "error").then(|| "its one run failed".into()),
    }
}

pub fn scheduled(store: Store, settings: &Settings, zone: Zone) -> Rows {
    let (mut rows, mut runs) = (store.rows, HashMap::<&str, Vec<&Run>>::new());
    store.runs.iter().for_each(|run| runs.entry(&run.job).or_default().push(run));
    for (subject, job) in named(&store.jobs, &mut rows) {
        let (schedule, state) = (&job["schedule"], &job["state"]);
        let once =
            || TimeReader::in_zone(chrono_tz::UTC).read_text(schedule["at"].as_str()?).ok()?.map(|read| read.time);
        let once = once().or(time(&schedule["atMs"]));
        let (interval, cron, due_at) =
            match (text(&schedule["kind"]), schedule["everyMs"].as_u64(), schedule["expr"].as_str()) {
                ("on-exit" | "stream", ..) => continue,
                ("every", Some(every), _) => (Some(span(every)), None, None),
                ("cron", _, Some(line)) => (None, Some(line), None),
                ("at", ..) if once.is_some() => (None, None, once),
                _ => {
                    rows.add_flaw(format!("{subject} has a `schedule` that this roundsman does not know"));
                    continue;
                }
            };
        let succeeded = last_success(job, runs.get(text(&job["id"])).map_or(&[], Vec::as_slice), &store.succeeded);
        // A paced job chooses its own next time, at the end of each run.
        let pause =
            time(&state["pacedNextRunAtMs"]).zip(time(&state["lastRunAtMs"])).filter(|_| last_status(job) == "ok");
        let pause = pause.map_or(0, |(next, last)| (next - last).num_milliseconds().max(0).cast_unsigned());
        let result = [last_status(job), text(&state["lastError"])].into_iter().filter(|part| !part.is_empty());
        rows.items.push(Record::of([
            ("id", subject.into()),
            ("job_id", text(&job["id"]).into()),
            ("agent", agent(job, settings).into()),
            ("enabled", (job["enabled"] != false).into()),
            ("auto_disabled", auto_disabled(job).into()),
            ("interval", interval.into()),
            ("cron", cron.into()),
            ("due_at", moment(due_at)),
            ("timezone", schedule["tz"].as_str().unwrap_or(zone.0.name()).into()),
            ("delay", span(stagger(job) + pause)),
            ("created_at", moment(time(&job["createdAtMs"]))),
            ("last_success", moment(succeeded)),
            ("last_result", result.collect::<Vec<_>>().join(": ").into()),
        ]));
    }
    rows
}

pub fn running(store: Store, settings: &Settings) -> Rows {
    let mut rows = store.rows;
    for (subject, job) in named(&store.jobs, &mut rows) {
        let receipts = store.running.iter().filter(|(id, _)| job["id"] == **id).map(|&(_, started)| started);
        let Some(started) = receipts.chain(time(&job["state"]["runningAtMs"])).max() else { continue };
        rows.items.push(Record::of([
            ("id", subject.into()),
            ("job_id", text(&job["id"]).into()),
            ("owner", agent(job, settings).into()),
            ("started_at", moment(Some(started))),
        ]));
    }
    rows
}

pub fn finished(store: Store, settings: &Settings) -> Rows {
    let mut rows = store.rows;
    let jobs: HashMap<&str, &Json> = store.jobs.iter().map(|job| (text(&job["id"]), job)).collect();
    let columns = Record::columns(["owner", "at", "count", "title", "job", "status"]);
    for run in &store.runs {
        let job = jobs.get(run.job.as_str()).copied().unwrap_or(&Json::Null);
        let is_output = match text(&job["payload"]["kind"]) {
            _ if run.status != "ok" => false,
            "heartbeat" => false,
            // A program may do its work in silence.
            "command" | "script" => run.summary.is_empty() || !run.is_silent,
            _ => !run.is_silent,
        };
        let (owner, name) =
            (run.agent.as_deref().unwrap_or(agent(job, settings)), job["name"].as_str().unwrap_or(&run.job));
        let values = [
            owner.into(),
            moment(Some(run.finished_at)),
            u8::from(is_output).into(),
            run.summary.as_str().into(),
            name.into(),
            run.status.as_str().into(),
        ];
        rows.items.push(Record::row(&columns, values.into()));
    }
    // An agent that never ran is an owner too.
    for agent in &settings.agents {
        let values = [agent.as_str().into(), "2000-01-01T00:00:00Z".into(), 0.into(), "".into(), "".into(), "".into()];
        rows.items.push(Record::row(&columns, values.into()));
    }
    rows
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_top_of_every_hour_is_staggered_unasked() {
        let of = |schedule| stagger(&json!({ "id": "abc", "schedule": schedule }));
        // SHA-256 of "abc" begins ba7816bf.
        assert_eq!(of(json!({ "expr": "0 * * * *" })), 0xba78_16bf % 300_000);
        assert_eq!(of(json!({ "expr": "0 0 */2 * * *" })), 0xba78_16bf % 300_000);
        assert_eq!(of(json!({ "expr": "5 9 * * *", "staggerMs": 1000 })), 0xba78_16bf % 1000);
        assert_eq!([of(json!({ "expr": "0 9 * * *" })), of(json!({ "expr": "0 * * * *", "staggerMs": 0 }))], [0, 0]);
    }
}
