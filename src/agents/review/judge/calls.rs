//! What a judge with `calls = true` is shown of a turn's tool calls.

use serde_json::{Value, json};

use crate::{
    agents::transcripts::{Call, Status, Turn},
    model::{Secrets, text::excerpt},
};

const TARGET_CHARS: usize = 200;
const LAST_LINES: usize = 5;
const LINE_CHARS: usize = 160;
/// Room for the keys that come with the calls.
const KEYS_CHARS: usize = 100;

/// Adds the turn's calls to what the judge is shown. If they take more than `room` characters, the oldest are left
/// out, and the judge is told that it does not see all.
pub fn add_to(state: &mut Value, turn: &Turn, room: usize, secrets: &Secrets) {
    let mut used = KEYS_CHARS;
    let mut shown = Vec::new();
    for call in turn.calls.iter().rev() {
        let described = describe(call, secrets);
        // Some services take the state as JSON inside a string, where it is longest.
        used += Value::from(described.to_string()).to_string().chars().count();
        if used > room {
            break;
        }
        shown.push(described);
    }
    shown.reverse();
    state["has_all_calls"] = (turn.is_whole && shown.len() == turn.calls.len()).into();
    state["calls"] = shown.into();
}

/// Hides secrets before it cuts a text, because half of a secret is no longer recognised.
fn describe(call: &Call, secrets: &Secrets) -> Value {
    let tool = format!("{} {}", call.name, call.action);
    let output = secrets.redact(&call.output);
    let lines: Vec<&str> = output.lines().filter(|line| !line.trim().is_empty()).collect();
    let last_lines = lines[lines.len().saturating_sub(LAST_LINES)..].iter().map(|line| excerpt(line, LINE_CHARS));
    json!({
        "tool": excerpt(&secrets.redact(&tool), TARGET_CHARS),
        "target": excerpt(&secrets.redact(call.target()), TARGET_CHARS),
        "outcome": outcome(call),
        "last_lines": last_lines.collect::<Vec<_>>().join("\n"),
    })
}

fn outcome(call: &Call) -> String {
    match call.status {
        _ if call.timed_out => "timed out".into(),
        Status::Succeeded => "succeeded".into(),
        Status::Failed(Some(code)) => format!("failed with exit code {code}"),
        Status::Failed(None) => "failed".into(),
        Status::Running => "still running".into(),
        Status::Unknown => "unknown".into(),
    }
}
