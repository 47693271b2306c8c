//! What one line of a transcript says. Each line shows its own format, so they can be read in any order.

mod claude;
mod codex;
mod openclaw;
mod plain;

use serde_json::Value;

use super::{
    json::{Record, field, is_api_request},
    tools,
    turn::{Entry, Speech},
};
use crate::{model::Time, sources::openclaw::SILENCES, time::TimeReader};

/// Lines that say nothing about a turn, and yet show that a file is a transcript.
const BOOKKEEPING: &[&str] = &[
    "summary",
    "system",
    "attachment",
    "progress",
    "file-history-snapshot",
    "queue-operation",
    "last-prompt",
    "custom-title",
    "ai-title",
    "permission-mode",
    "turn_context",
    "compacted",
    "model_change",
    "thinking_level_change",
    "custom",
    "custom_message",
    "branch_summary",
    "label",
    "session_info",
    "world_state",
    "token_usage_record",
    "compaction",
    "reset",
];

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum LineKind {
    #[default]
    Known,
    /// A message or a call, in a format that is not known.
    ForeignMessage,
    /// Any other line that is not known: the bookkeeping of a newer runtime, or what is not JSON.
    Foreign,
}

#[derive(Debug, Default)]
pub struct Line {
    pub kind: LineKind,
    pub at: Option<Time>,
    pub conversation: Option<String>,
    pub owner: Option<String>,
    pub cwd: Option<String>,
    pub entries: Vec<Entry>,
}

/// Whether an unknown record may be part of the conversation: its type says so, or it has a speaker and content.
fn looks_like_a_message(record: &Value) -> bool {
    const SPEAKERS: [&str; 5] = ["role", "speaker", "author", "sender", "from"];
    const CONTENTS: [&str; 10] =
        ["content", "text", "message", "parts", "body", "value", "arguments", "input", "output", "result"];
    const NAMES: [&str; 6] = ["message", "toolcall", "tooluse", "toolresult", "functioncall", "assistant"];

    let kind = string(record, "type").to_ascii_lowercase().replace(['_', '-', '.'], "");
    let is_malformed = matches!(kind.as_str(), "user" | "responseitem" | "eventmsg");
    if is_malformed || NAMES.iter().any(|name| kind.ends_with(name)) {
        return true;
    }
    let objects = || [record].into_iter().chain(record.as_object().into_iter().flat_map(|fields| fields.values()));
    let is_named_so = NAMES.iter().any(|name| kind.contains(name)) && !kind.contains("meta");
    let has_speaker = objects().any(|object| field(object, &SPEAKERS).is_some());
    let has_content = objects().any(|object| CONTENTS.iter().any(|name| object.get(name).is_some()));
    (is_named_so || has_speaker) && has_content
}

fn said(text: &str, speech: Speech) -> Option<Entry> {
    let is_mute = SILENCES.contains(&text.trim()) || text.trim().is_empty();
    (!is_mute).then(|| Entry::Said(text.to_owned(), speech))
}

fn owned(object: &Value, names: &[&str]) -> Option<String> {
    field(object, names).filter(|text| !text.is_empty() && text.len() <= 4096).map(str::to_owned)
}

/// Returns a field's text, which is empty if the field is absent or is no string.
fn string<'a>(object: &'a Value, name: &str) -> &'a str {
    object[name].as_str().unwrap_or_default()
}

/// Reads a function call, whose arguments are either a value or JSON in a string.
fn function_call(call_id: &str, function: &Value) -> Vec<Entry> {
    let arguments = &function["arguments"];
    let parsed = arguments.as_str().and_then(|json| serde_json::from_str::<Value>(json).ok());
    tools::call(call_id, string(function, "name"), parsed.as_ref().unwrap_or(arguments))
}

/// Reads one line of a transcript. What is lost of the conversation in it becomes an `Entry::Damage`.
pub fn read(record: &Record, times: &TimeReader) -> Line {
    let mut line = read_known(&record.value, times).unwrap_or_else(|| {
        let kind = if looks_like_a_message(&record.value) { LineKind::ForeignMessage } else { LineKind::Foreign };
        Line { kind, ..Line::default() }
    });
    if record.is_damaged || line.kind == LineKind::ForeignMessage {
        line.entries.insert(0, Entry::Damage);
    }
    line
}

/// Returns `None` if the record's format is not known.
fn read_known(record: &Value, times: &TimeReader) -> Option<Line> {
    let payload = &record["payload"];
    let message = &record["message"];
    let line = match record["type"].as_str().unwrap_or_default() {
        "user" | "assistant" if message.is_object() => claude::read(record),
        kind if is_api_request(kind) => Line::default(),
        "system" if matches!(string(record, "subtype"), "turn_duration" | "stop_hook_summary") => {
            Line::of([Entry::End])
        }
        "session_meta" => Line {
            conversation: owned(payload, &["id"]),
            owner: Some("codex".into()),
            cwd: owned(payload, &["cwd"]),
            ..Line::default()
        },
        "response_item" if payload.is_object() => Line::of(codex::read_item(payload)),
        "event_msg" if payload.is_object() => Line::of(codex::read_event(payload)),
        "session" => Line { conversation: owned(record, &["id"]), cwd: owned(record, &["cwd"]), ..Line::default() },
        "message" if message["role"].is_string() => Line::of(openclaw::read(message)),
        _ if record["role"].is_string() && (record.get("content").is_some() || record["tool_calls"].is_array()) => {
            plain::read(record)
        }
        kind if BOOKKEEPING.contains(&kind) => Line::default(),
        _ => return None,
    };
    let at = match &record["timestamp"] {
        Value::String(text) => text.parse().ok().or_else(|| Some(times.read_text(text).ok()??.time)),
        Value::Number(number) => times.read_text(&number.to_string()).ok().flatten().map(|read| read.time),
        _ => None,
    };
    Some(Line { at, ..line })
}

impl Line {
    fn of(entries: impl IntoIterator<Item = Entry>) -> Line {
        Line { entries: entries.into_iter().collect(), ..Line::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::{super::turn::Turn, *};
    use crate::model::Zone;

    #[test]
    fn no_shape_of_line_upsets_a_turn_or_puts_words_in_it() {
        let kind = "(user|assistant|message|response_item|event_msg|function_call|tool_use|tool_result|toolCall|tool)";
        let odd = r#"(null|7|"汉"|\[\]|\{\}|\[null,7\])"#;
        let part = format!(
            r#""type":"{kind}","role":"{kind}","name":"(bash|todowrite|message)","(input|arguments|output)":{odd}"#
        );
        let line = format!(
            r#"\{{{part},"timestamp":{odd},"(message|payload)":\{{{part},"content":({odd}|\[\{{{part}\}}\])\}}\}}"#
        );
        let times = TimeReader::in_zone(Zone::UTC);
        crate::testing::check(proptest::collection::vec(line.as_str(), 1..8), |lines| {
            let mut turn = Turn::default();
            for line in lines.iter().filter_map(|line| read_known(&serde_json::from_str(line).unwrap(), &times)) {
                for entry in line.entries {
                    turn.take(entry, line.at);
                }
            }
            assert!(turn.answer.chars().all(|c| c == '汉' || c == '\n'), "{}", turn.answer);
            assert!(turn.calls.len() <= lines.len());
        });
    }
}
