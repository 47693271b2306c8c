//! The messages of OpenClaw.

use serde_json::Value;

use super::{said, string};
use crate::agents::transcripts::{
    call::{CallResult, Status},
    failures,
    json::{list, text_of},
    results, tools,
    turn::{Entry, Speech},
};

/// The record of a call that Tool Search or Code Mode made for the model.
const NESTED_CALL: &str = "openclaw.nested-tool.v1";

pub fn read(message: &Value) -> Vec<Entry> {
    match string(message, "role") {
        "user" => vec![Entry::Request(text_of(&message["content"]).into_owned())],
        // The gateway's copy of something that the agent said elsewhere.
        "assistant" if matches!(string(message, "model"), "delivery-mirror" | "gateway-injected") => Vec::new(),
        "assistant" => assistant(message),
        "toolResult" => {
            let call_id = string(message, "toolCallId");
            let made_no_calls = message["details"]["telemetry"]["callCount"] == 0;
            let unwrapped = made_no_calls.then(|| Entry::Unwrapped { id: call_id.to_owned() });
            unwrapped.into_iter().chain([result(message, &message["isError"]).of(call_id)]).collect()
        }
        "custom" if message["customType"] == NESTED_CALL => nested_call(&message["details"]),
        "custom" if string(message, "customType").starts_with("openclaw.nested-tool") => vec![Entry::Damage],
        role if role.starts_with("tool") => vec![Entry::Damage],
        _ => Vec::new(),
    }
}

fn assistant(message: &Value) -> Vec<Entry> {
    let content = &message["content"];
    // Whatever their order, words that come with a call are said before it.
    let mut entries = Vec::from_iter(said(&text_of(content), Speech::Continues));
    for block in list(content).iter().filter(|block| block["type"] == "toolCall") {
        entries.extend(call(block));
    }
    match string(message, "stopReason") {
        "stop" => entries.push(Entry::End),
        "aborted" => entries.push(Entry::Unsaid),
        _ => {}
    }
    entries
}

fn call(block: &Value) -> Vec<Entry> {
    let id = string(block, "id");
    let arguments = &block["arguments"];
    match (string(block, "name"), arguments["id"].as_str()) {
        // A tool that cannot be reached gets no nested record, so the wrapper stands for it until one comes.
        ("tool_call", Some(tool_id)) => {
            let name = tool_id.rsplit_once(':').map_or(tool_id, |(_, name)| name);
            vec![Entry::Call(tools::record(id, name, &arguments["args"]))]
        }
        (name, _) => tools::call(id, name, arguments),
    }
}

fn nested_call(details: &Value) -> Vec<Entry> {
    let Some(name) = details["toolName"].as_str() else { return vec![Entry::Damage] };
    let id = string(details, "toolCallId");
    let mut entries = vec![Entry::Unwrapped { id: string(details, "parentToolCallId").to_owned() }];
    entries.extend(tools::call(id, name, &details["input"]));
    entries.push(result(&details["result"], &details["isError"]).of(id));
    entries
}

/// Reads a result's `content` and `details`. Many releases set `isError` to false for a call that failed.
fn result(result: &Value, is_error: &Value) -> CallResult {
    let details = &result["details"];
    let text = text_of(&result["content"]);
    let exit = details["exitCode"].as_i64();
    let mut result = match string(details, "status") {
        "running" | "waiting" | "approval-pending" if is_error != true => {
            let handle = string(details, "sessionId").to_owned();
            return CallResult { handle, ..results::with_status(&text, Status::Running) };
        }
        // The message has gone out, and only its reply was not waited for.
        "timeout" if is_error != true && details["error"].is_null() => {
            return CallResult { timed_out: true, ..results::with_status(&text, Status::Unknown) };
        }
        _ => match failures::in_json(details) {
            Some(error) if exit.is_none() && text.starts_with('{') && !error.is_empty() => {
                results::read(&error, None, Some(true))
            }
            Some(_) => results::read(&text, exit, Some(true)),
            None => results::read(&text, exit, is_error.as_bool()),
        },
    };
    result.timed_out |= result.status.has_failed() && details["timedOut"] == true;
    result
}
