//! The lines of Claude Code.

use serde_json::Value;

use super::{Line, owned, said, string};
use crate::agents::transcripts::{
    json::{list, text_of},
    results, tools,
    turn::{Entry, Speech},
};

pub fn read(record: &Value) -> Line {
    let message = &record["message"];
    let is = |flag: &str| record[flag] == true;
    let entries = match string(record, "type") {
        // A subagent's last word is to its parent, which goes on.
        _ if is("isSidechain") || is("isCompactSummary") => Vec::new(),
        "assistant" if is("isApiErrorMessage") || message["model"] == "<synthetic>" => Vec::new(),
        "assistant" => assistant(message),
        _ => user(record),
    };
    Line {
        conversation: owned(record, &["sessionId"]),
        owner: Some("claude".into()),
        cwd: owned(record, &["cwd"]),
        ..Line::of(entries)
    }
}

fn assistant(message: &Value) -> Vec<Entry> {
    let content = &message["content"];
    let mut entries = Vec::new();
    for block in list(content) {
        match string(block, "type") {
            "text" => entries.extend(said(string(block, "text"), Speech::Continues)),
            "tool_use" | "server_tool_use" | "mcp_tool_use" => {
                entries.extend(tools::call(string(block, "id"), string(block, "name"), &block["input"]));
            }
            "mcp_tool_result" => entries.push(result(block)),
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
fn user(record: &Value) -> Vec<Entry> {
    let content = &record["message"]["content"];
    let mut entries = Vec::new();
    for block in list(content).iter().filter(|block| block["type"] == "tool_result") {
        entries.push(result(block));
    }
    if entries.is_empty() {
        let is_human = record["isMeta"] != true && record["origin"]["kind"].as_str().is_none_or(|kind| kind == "human");
        entries.extend(user_text(&text_of(content), is_human));
    }
    entries
}

fn result(block: &Value) -> Entry {
    let is_error = block["is_error"] == true;
    results::read(&text_of(&block["content"]), None, Some(is_error)).of(string(block, "tool_use_id"))
}

fn user_text(text: &str, is_human: bool) -> Option<Entry> {
    let starts_with = |openings: &[&str]| openings.iter().any(|opening| text.trim_start().starts_with(opening));
    if starts_with(&["Stop hook feedback", "[Request interrupted by user"]) {
        Some(Entry::Unsaid)
    } else if starts_with(&["<task-notification"]) {
        results::of_notification(text)
    } else if !is_human || starts_with(&["<local-command-", "<bash-"]) {
        None
    } else {
        Some(Entry::Request(text.to_owned()))
    }
}
