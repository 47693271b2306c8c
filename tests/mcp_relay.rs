//! The transport of `roundsman mcp guard`: what passes through, and what the agent gets when the server misbehaves.

mod http;
mod official_sdk;
mod stdio;

use crate::support::{Value, json, mcp::McpClient};

/// Sends a request with no parameters, and returns the whole response.
#[track_caller]
fn ask(agent: &mut McpClient, method: &str) -> Value {
    let id = agent.request(method, json!({}));
    agent.response(id)
}

#[track_caller]
fn assert_error(response: &Value, words: &str) {
    let message = response["error"]["message"].as_str().unwrap_or_else(|| panic!("no error: {response}"));
    assert!(message.starts_with("roundsman: ") && message.contains(words), "{message}");
}

/// Hangs up, and checks that the guard ends well and has written nothing that the test did not ask for.
#[track_caller]
fn end(mut agent: McpClient) {
    agent.hang_up();
    assert_eq!(agent.next_matching(|_| true), None);
    assert_eq!(agent.wait_for_exit(), Some(0));
}
