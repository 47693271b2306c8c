//! Lines with `role` and `content`, which any program can write.

use std::borrow::Cow;

use serde_json::Value;

use super::{Line, function_call, owned, said, string};
use crate::agents::transcripts::{
    json::{list, text_of},
    results, tools,
    turn::{Entry, Speech},
};

pub fn read(record: &Value) -> Line {
    let content = &record["content"];
    let entries = match string(record, "role").to_ascii_lowercase().as_str() {
        "user" | "human" => vec![Entry::Request(text_of(content).into_owned())],
        "assistant" | "ai" | "model" | "agent" | "bot" => {
            let calls = list(&record["tool_calls"]).iter().flat_map(|call| {
                let function = call.get("function").unwrap_or(call);
                function_call(string(call, "id"), function)
            });
            said(&text_of(content), Speech::StandsAlone).into_iter().chain(calls).collect()
        }
        "tool" | "function" | "toolresult" => {
            let call_id = string(record, "tool_call_id");
            let name = if record["command"].is_string() { "shell" } else { string(record, "name") };
            // A result that names no call stands for the call as well.
            let call = if call_id.is_empty() { tools::call("", name, record) } else { Vec::new() };
            let result =
                results::read(&text_or_json(content), record["exit_code"].as_i64(), is_error(record)).of(call_id);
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

/// Returns a result's text. A result that is an object is given as JSON, as other formats give it.
fn text_or_json(content: &Value) -> Cow<'_, str> {
    if content.is_object() { content.to_string().into() } else { text_of(content) }
}

fn is_error(record: &Value) -> Option<bool> {
    let flag = record["is_error"].as_bool().or(record["isError"].as_bool());
    flag.or((record["status"] == "error").then_some(true))
}
