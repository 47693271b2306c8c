//! OpenClaw's jobs and runs in one form, whichever of its storage layouts they came from.

use std::path::PathBuf;

use serde_json::Value;

use super::silence::is_silence;
use crate::{
    formats::Rows,
    model::{Time, text::excerpt},
};

pub const DEFAULT_AGENT: &str = "main";
const MAX_AGENT_ID_LENGTH: usize = 64;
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
    /// The work that is still going and belongs to no job.
    pub background: Vec<BackgroundTask>,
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

/// Running work that belongs to no job, such as a subagent or a turn that was started from the command line.
pub struct BackgroundTask {
    /// The id that `openclaw tasks cancel` takes.
    pub id: String,
    pub runtime: String,
    pub label: Option<String>,
    pub agent: Option<String>,
    pub started_at: Time,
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
    /// Whether a model or a program wrote the summary. That of a system event only repeats the event's text.
    pub has_own_summary: bool,
    /// Why the run failed, if it did.
    pub error: Option<String>,
}

/// Returns an agent's id as OpenClaw stores it: in lower case, with a dash for each stretch of other characters.
pub fn agent_id(written: &str) -> String {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    let lower = written.trim().to_lowercase();
    let is_valid = lower.starts_with(|c: char| c.is_ascii_alphanumeric()) && lower.chars().all(is_allowed);
    if is_valid && lower.len() <= MAX_AGENT_ID_LENGTH {
        return lower;
    }

    let parts: Vec<&str> = lower.split(|c| !is_allowed(c)).filter(|part| !part.is_empty()).collect();
    let id: String = parts.join("-").trim_matches('-').chars().take(MAX_AGENT_ID_LENGTH).collect();
    if id.is_empty() { DEFAULT_AGENT.to_owned() } else { id }
}

/// Joins an error and what was printed with it, as in "command exited with code 3: disk full".
pub fn describe_error(error: &str, diagnosis: &str) -> Option<String> {
    let mut parts = vec![error];
    if !error.contains(diagnosis) {
        parts.push(diagnosis);
    }
    parts.retain(|part| !part.trim().is_empty());
    (!parts.is_empty()).then(|| parts.join(": "))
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
            agent: agent.map(agent_id),
            finished_at,
            status: status.to_owned(),
            summary: excerpt(summary, MAX_SUMMARY_LENGTH),
            is_silent: is_silence(summary),
            has_own_summary: ["sessionId", "model", "diagnostics"].iter().any(|field| !entry[field].is_null()),
            error: if status == "ok" { None } else { error_of(entry) },
        })
    }
}

fn error_of(entry: &Value) -> Option<String> {
    let error = entry["error"].as_str().unwrap_or(text(&entry["deliveryError"]));
    describe_error(error, text(&entry["diagnostics"]["summary"]))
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
