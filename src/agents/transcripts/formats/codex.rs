//! The lines of Codex: the items that the model sees, and the events that the user sees.

use serde_json::Value;

use super::{function_call, said, string};
use crate::agents::transcripts::{
    call::{Call, Status},
    json::{field, text_of},
    results, tools,
    turn::{Entry, Speech},
};

pub fn read_item(item: &Value) -> Vec<Entry> {
    let call_id = string(item, "call_id");
    match string(item, "type") {
        "message" if item["role"] == "assistant" => Vec::from_iter(said(&text_of(&item["content"]), Speech::Replaces)),
        // The user's words are taken from the events, because these also carry injected context.
        "message" if text_of(&item["content"]).trim_start().starts_with("<hook_prompt") => vec![Entry::Unsaid],
        "function_call" => function_call(call_id, item),
        "custom_tool_call" if item["name"] == "exec" => vec![Entry::Call(script(call_id, &item["input"]))],
        "custom_tool_call" => tools::call(call_id, string(item, "name"), &item["input"]),
        "function_call_output" | "custom_tool_call_output" => {
            vec![results::read(&text_of(&item["output"]), None, None).of(call_id)]
        }
        // A tool of the provider's own has a type to itself, such as `web_search_call`.
        kind => kind.strip_suffix("_call").map_or_else(Vec::new, |name| tools::call(call_id, name, &item["action"])),
    }
}

/// Reads a script, and counts the calls in its code. Those that only wait or look get no event, and need none.
fn script(call_id: &str, code: &Value) -> Call {
    const IDLE: [&str; 5] = ["write_stdin", "view_image", "clock__", "list_mcp_", "read_mcp_"];
    let text = code.as_str().unwrap_or_default();
    let called = text.match_indices("tools").map(|(start, word)| &text[start + word.len()..]);
    let called = called.filter_map(|rest| rest.strip_prefix(['.', '[']));
    let unrecorded_calls = called.filter(|name| !IDLE.iter().any(|idle| name.starts_with(idle))).count();
    Call { unrecorded_calls, ..tools::record(call_id, "exec", code) }
}

pub fn read_event(event: &Value) -> Option<Entry> {
    let item = &event["item"];
    match (string(event, "type"), string(item, "type")) {
        ("user_message", _) if string(event, "message").starts_with("<hook_prompt") => Some(Entry::Unsaid),
        ("user_message", _) => Some(Entry::Request(string(event, "message").to_owned())),
        ("item_completed", "UserMessage") => Some(Entry::Request(text_of(&item["content"]).into_owned())),
        ("item_completed", "HookPrompt") | ("turn_aborted", _) => Some(Entry::Unsaid),
        ("item_completed", "CommandExecution") => Some(Entry::Ran(command(item))),
        ("item_completed", "FileChange") => Some(Entry::Ran(file_change(item))),
        ("item_completed", "McpToolCall") => Some(Entry::Ran(mcp_call(item))),
        ("task_complete", _) => Some(Entry::End),
        _ => None,
    }
}

fn has_failed(item: &Value) -> bool {
    matches!(string(item, "status"), "failed" | "declined")
}

fn command(item: &Value) -> Call {
    let mut call = tools::record(string(item, "id"), "exec_command", item);
    let output = field(item, &["aggregated_output", "stdout"]).unwrap_or_default();
    let status = match item["exit_code"].as_i64() {
        // Codex gives -1 for a command that it ends itself, as it does with all that still run when it exits.
        Some(-1) => Status::Unknown,
        Some(code) => Status::of_exit(code),
        None if has_failed(item) => Status::Failed(None),
        None => Status::Unknown,
    };
    call.conclude(results::with_status(output, status));
    call
}

fn file_change(item: &Value) -> Call {
    let paths: Vec<&String> = item["changes"].as_object().iter().flat_map(|changes| changes.keys()).collect();
    let mut call = tools::record(string(item, "id"), "apply_patch", &serde_json::json!({ "paths": paths }));
    let output = string(item, if has_failed(item) { "stderr" } else { "stdout" });
    call.conclude(results::read(output, None, Some(has_failed(item))));
    call
}

fn mcp_call(item: &Value) -> Call {
    let name = format!("mcp__{}__{}", string(item, "server"), string(item, "tool"));
    let mut call = tools::record(string(item, "id"), &name, &item["arguments"]);
    let error = item["error"]["message"].as_str();
    let output = error.map_or_else(|| text_of(&item["result"]["content"]), Into::into);
    call.conclude(results::read(&output, None, Some(has_failed(item) || item["result"]["isError"] == true)));
    call
}
