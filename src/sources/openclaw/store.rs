//! OpenClaw's jobs and runs in one form, whichever of its storage layouts they came from.

use std::path::PathBuf;

use serde_json::Value;

use super::silence::is_silence;
use crate::{
    formats::Rows,
    model::{Time, text::excerpt},
};

const MAX_SUMMARY_LENGTH: usize = 120;

/// The parts of `openclaw.json` that the reader needs.
pub struct Settings {
    /// The agents' ids, with the default agent first. There is always at least one.
    pub agents: Vec<String>,
    pub jobs_file: PathBuf,
}

/// Whether to read the history of finished runs, which can be large.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum History {
    Read,
    Skip,
}

#[derive(Default)]
pub struct Store {
    /// OpenClaw's own job objects, each with its live `state`.
    pub jobs: Vec<Value>,
    pub runs: Vec<Run>,
    /// When each run that is still going began.
    pub running: Vec<Receipt>,
    /// When each successful run ended.
    pub succeeded: Vec<Receipt>,
    /// The rows to which items will be added. So far they hold only a flaw for each unreadable job.
    pub rows: Rows,
}

/// A moment in a job's run, from the table of receipts that some layouts keep beside the history.
pub struct Receipt {
    pub job_id: String,
    pub at: Time,
}

/// A finished run.
pub struct Run {
    /// Empty for background work that belongs to no job.
    pub job_id: String,
    pub agent: Option<String>,
    pub finished_at: Time,
    pub status: String,
    pub summary: String,
    pub is_silent: bool,
}

/// Reads a JSON field that holds milliseconds since 1970. Zero means "never".
pub fn time(field: &Value) -> Option<Time> {
    let millis = field.as_f64().filter(|millis| *millis > 0.0)?;
    Time::from_timestamp_millis(millis as i64)
}

/// Reads a JSON field that holds text. A missing field reads as empty.
pub fn text(field: &Value) -> &str {
    field.as_str().unwrap_or_default()
}

impl Run {
    /// Reads an entry of OpenClaw's run log. Returns `None` if it has no time.
    pub fn from_entry(entry: &Value) -> Option<Run> {
        let finished_at = time(&entry["ts"]).or(time(&entry["runAtMs"]))?;
        let agent = entry["agentId"].as_str().or_else(|| agent_in_session_key(text(&entry["sessionKey"])));
        let summary = text(&entry["summary"]);

        // A run that ended well, but whose result was never delivered, has not done its job.
        let status = match text(&entry["status"]) {
            "ok" if is_undelivered(entry) => "error",
            status => status,
        };

        Some(Run {
            job_id: text(&entry["jobId"]).to_owned(),
            agent: agent.map(str::to_owned),
            finished_at,
            status: status.to_owned(),
            summary: excerpt(summary, MAX_SUMMARY_LENGTH),
            is_silent: is_silence(summary),
        })
    }
}

/// Returns the agent in a key of the form `agent:AGENT:…`.
fn agent_in_session_key(key: &str) -> Option<&str> {
    key.strip_prefix("agent:")?.split(':').next()
}

fn is_undelivered(entry: &Value) -> bool {
    match entry["completionStatus"].as_str() {
        Some(completion) => completion == "failed",
        None => entry["deliveryStatus"] == "not-delivered" && !text(&entry["deliveryError"]).is_empty(),
    }
}
