//! What one line of a transcript says. Each line shows its own format, so they can be read in any order.

use serde_json::Value;

use super::{
    call::{Call, Status, Tool},
    json::{field, list, text_of},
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
    "api-request-blob",
];

#[derive(Debug, Default)]
pub struct Line {
    pub at: Option<Time>,
    pub conversation: Option<String>,
    pub owner: Option<String>,
    pub cwd: Option<String>,
    pub entries: Vec<Entry>,
}

pub fn looks_like_a_message(record: &Value) -> bool {
    let has_speaker = |object: &Value| field(object, &["role", "speaker", "author", "sender", "from"]).is_some();
    let is_named_so = string(record, "type").contains("message") && !string(record, "type").contains("meta");
    is_named_so || has_speaker(record) || record.as_object().is_some_and(|fields| fields.values().any(has_speaker))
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
fn function_call(call_id: &str, function: &Value) -> Option<Entry> {
    let arguments = &function["arguments"];
    let parsed = arguments.as_str().and_then(|json| serde_json::from_str::<Value>(json).ok());
    tools::call(call_id, string(function, "name"), parsed.as_ref().unwrap_or(arguments))
}

/// Reads one line of a transcript. Returns `None` if its format is not known.
pub fn read(record: &Value, times: &TimeReader) -> Option<Line> {
    let payload = &record["payload"];
    let message = &record["message"];
    let line = match record["type"].as_str().unwrap_or_default() {
        "user" | "assistant" if message.is_object() => claude(record),
        "system" if matches!(string(record, "subtype"), "turn_duration" | "stop_hook_summary") => {
            Line::of([Entry::End])
        }
        "session_meta" => Line {
            conversation: owned(payload, &["id"]),
            owner: Some("codex".into()),
            cwd: owned(payload, &["cwd"]),
            ..Line::default()
        },
        "response_item" if payload.is_object() => Line::of(codex_item(payload)),
        "event_msg" if payload.is_object() => Line::of(codex_event(payload)),
        "session" => Line { conversation: owned(record, &["id"]), cwd: owned(record, &["cwd"]), ..Line::default() },
        "message" if message["role"].is_string() => Line::of(openclaw(message)),
        _ if record["role"].is_string() && record.get("content").is_some() => plain(record),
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

fn claude(record: &Value) -> Line {
    let message = &record["message"];
    let is = |flag: &str| record[flag] == true;
    let entries = match string(record, "type") {
        // A subagent's last word is to its parent, which goes on.
        _ if is("isSidechain") || is("isCompactSummary") => Vec::new(),
        "assistant" if is("isApiErrorMessage") || message["model"] == "<synthetic>" => Vec::new(),
        "assistant" => claude_assistant(message),
        _ => claude_user(record),
    };
    Line {
        conversation: owned(record, &["sessionId"]),
        owner: Some("claude".into()),
        cwd: owned(record, &["cwd"]),
        ..Line::of(entries)
    }
}

fn claude_assistant(message: &Value) -> Vec<Entry> {
    let content = &message["content"];
    let mut entries = Vec::new();
    for block in list(content) {
        match string(block, "type") {
            "text" => entries.extend(said(string(block, "text"), Speech::Continues)),
            "tool_use" => entries.extend(tools::call(string(block, "id"), string(block, "name"), &block["input"])),
            _ => {}
        }
    }
    if let Some(text) = content.as_str() {
        entries.extend(said(text, Speech::Continues));
    }
    if message["stop_reason"] == "end_turn" && !entries.is_empty() {
        entries.push(Entry::End);
    }
    entries
}

/// Reads a line in the user's role, which holds either the results of tools or text.
fn claude_user(record: &Value) -> Vec<Entry> {
    let content = &record["message"]["content"];
    let mut entries = Vec::new();
    for block in list(content).iter().filter(|block| block["type"] == "tool_result") {
        let is_error = block["is_error"] == true;
        entries.push(tools::result(string(block, "tool_use_id"), &block["content"], None, Some(is_error)));
    }
    if entries.is_empty() {
        let is_human = record["isMeta"] != true && record["origin"]["kind"].as_str().is_none_or(|kind| kind == "human");
        entries.extend(claude_user_text(&text_of(content), is_human));
    }
    entries
}

fn claude_user_text(text: &str, is_human: bool) -> Option<Entry> {
    let starts_with = |openings: &[&str]| openings.iter().any(|opening| text.trim_start().starts_with(opening));
    if starts_with(&["Stop hook feedback", "[Request interrupted by user"]) {
        Some(Entry::Unsaid)
    } else if !is_human || starts_with(&["<local-command-", "<bash-", "<task-notification"]) {
        None
    } else {
        Some(Entry::Request(text.to_owned()))
    }
}

fn codex_item(item: &Value) -> Option<Entry> {
    let call_id = string(item, "call_id");
    match string(item, "type") {
        "message" if item["role"] == "assistant" => said(&text_of(&item["content"]), Speech::Replaces),
        // The user's words are taken from the events, because these also carry injected context.
        "message" => text_of(&item["content"]).trim_start().starts_with("<hook_prompt").then_some(Entry::Unsaid),
        "function_call" => function_call(call_id, item),
        "custom_tool_call" => tools::call(call_id, string(item, "name"), &item["input"]),
        "local_shell_call" => tools::call(call_id, "local_shell", &item["action"]),
        "web_search_call" => tools::call(call_id, "web_search", &item["action"]),
        "function_call_output" | "custom_tool_call_output" => Some(tools::result(call_id, &item["output"], None, None)),
        _ => None,
    }
}

fn codex_event(event: &Value) -> Option<Entry> {
    let item = &event["item"];
    match (string(event, "type"), string(item, "type")) {
        ("user_message", _) if string(event, "message").starts_with("<hook_prompt") => Some(Entry::Unsaid),
        ("user_message", _) => Some(Entry::Request(string(event, "message").to_owned())),
        ("item_completed", "UserMessage") => Some(Entry::Request(text_of(&item["content"]).into_owned())),
        ("item_completed", "HookPrompt") | ("turn_aborted", _) => Some(Entry::Unsaid),
        ("item_completed", "CommandExecution") => Some(Entry::Ran(Call {
            id: string(item, "id").to_owned(),
            tool: Tool::Shell,
            input: tools::command_of(&item["command"]),
            status: match (item["exit_code"].as_i64(), string(item, "status")) {
                (Some(code), _) => Status::of_exit(code),
                (None, "failed" | "declined") => Status::Failed(None),
                (None, _) => Status::Unknown,
            },
            output: tools::output_ends(field(item, &["aggregated_output", "stdout"]).unwrap_or_default()),
            ..Call::default()
        })),
        ("task_complete", _) => Some(Entry::End),
        _ => None,
    }
}

fn openclaw(message: &Value) -> Vec<Entry> {
    let content = &message["content"];
    match string(message, "role") {
        "user" => vec![Entry::Request(text_of(content).into_owned())],
        "toolResult" => {
            let details = &message["details"];
            let exit = details["exitCode"].as_i64();
            let is_error = if details["status"] == "running" { None } else { message["isError"].as_bool() };
            vec![tools::result(string(message, "toolCallId"), content, exit, is_error)]
        }
        // The gateway's copy of something that the agent said elsewhere.
        "assistant" if matches!(string(message, "model"), "delivery-mirror" | "gateway-injected") => Vec::new(),
        "assistant" => {
            // Whatever their order, words that come with a call are said before it.
            let calls = list(content).iter().filter(|block| block["type"] == "toolCall");
            let calls =
                calls.filter_map(|call| tools::call(string(call, "id"), string(call, "name"), &call["arguments"]));
            let mut entries: Vec<Entry> = said(&text_of(content), Speech::Continues).into_iter().chain(calls).collect();
            match string(message, "stopReason") {
                "stop" => entries.push(Entry::End),
                "aborted" => entries.push(Entry::Unsaid),
                _ => {}
            }
            entries
        }
        _ => Vec::new(),
    }
}

fn plain(record: &Value) -> Line {
    let content = &record["content"];
    let entries = match string(record, "role").to_ascii_lowercase().as_str() {
        "user" | "human" => vec![Entry::Request(text_of(content).into_owned())],
        "assistant" | "ai" | "model" | "agent" | "bot" => {
            let calls = list(&record["tool_calls"]).iter().filter_map(|call| {
                let function = call.get("function").unwrap_or(call);
                function_call(string(call, "id"), function)
            });
            said(&text_of(content), Speech::StandsAlone).into_iter().chain(calls).collect()
        }
        "tool" | "function" | "toolresult" => {
            let call_id = string(record, "tool_call_id");
            let name = if record["command"].is_string() { "shell" } else { string(record, "name") };
            // A result that names no call stands for the call as well.
            let call = if call_id.is_empty() { tools::call("", name, record) } else { None };
            let result = tools::result(call_id, content, record["exit_code"].as_i64(), record["is_error"].as_bool());
            call.into_iter().chain([result]).collect()
        }
        _ => Vec::new(),
    };
    Line {
        conversation: owned(record, &["conversation", "conversation_id", "session", "session_id"]),
        owner: owned(record, &["agent", "owner"]),
        cwd: owned(record, &["cwd"]),
        ..Line::of(entries)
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
            for line in lines.iter().filter_map(|line| read(&serde_json::from_str(line).unwrap(), &times)) {
                for entry in line.entries {
                    turn.take(entry, line.at);
                }
            }
            assert!(turn.answer.chars().all(|c| c == '汉' || c == '\n'), "{}", turn.answer);
            assert!(turn.calls.len() <= lines.len());
        });
    }
}
