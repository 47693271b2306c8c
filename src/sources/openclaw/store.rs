//! What every layout comes down to.

use std::path::PathBuf;

use serde_json::Value;

use super::silence::is_silence;
use crate::{
    formats::Rows,
    model::{Time, text::excerpt},
};

pub struct Settings {
    /// The default one first.
    pub agents: Vec<String>,
    pub jobs_file: PathBuf,
}

#[derive(Default)]
pub struct Store {
    /// OpenClaw's own objects, each with its live `state`.
    pub jobs: Vec<Value>,
    pub runs: Vec<Run>,
    /// From receipts: each job, and when a run of it began or succeeded.
    pub running: Vec<(String, Time)>,
    pub succeeded: Vec<(String, Time)>,
    /// Only its flaws.
    pub rows: Rows,
}

pub struct Run {
    /// Empty for background work that belongs to no job.
    pub job: String,
    pub agent: Option<String>,
    pub finished_at: Time,
    pub status: String,
    pub summary: String,
    pub is_silent: bool,
}

pub fn time(millis: &Value) -> Option<Time> {
    Time::from_timestamp_millis(millis.as_f64().filter(|millis| *millis > 0.0)? as i64)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

impl Run {
    /// From a run entry.
    pub fn of(entry: &Value) -> Option<Run> {
        let in_key = || text(&entry["sessionKey"]).strip_prefix("agent:")?.split(':').next();
        // A turn that ended well, but whose result was never delivered, has not done its job.
        let is_undelivered = match entry["completionStatus"].as_str() {
            Some(completion) => completion == "failed",
            None => entry["deliveryStatus"] == "not-delivered" && !text(&entry["deliveryError"]).is_empty(),
        };
        let status = if is_undelivered && entry["status"] == "ok" { "error" } else { text(&entry["status"]) };
        Some(Run {
            job: text(&entry["jobId"]).to_owned(),
            agent: entry["agentId"].as_str().or_else(in_key).map(str::to_owned),
            finished_at: time(&entry["ts"]).or(time(&entry["runAtMs"]))?,
            status: status.to_owned(),
            summary: excerpt(text(&entry["summary"]), 120),
            is_silent: is_silence(text(&entry["summary"])),
        })
    }
}
