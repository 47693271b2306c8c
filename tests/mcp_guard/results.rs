//! Results that are more than a line of text: structured, large, or a request for input.

use super::{UNCHECKED, assert_nobody_is_told, fails, runs, succeeds};
use crate::{
    contracts::told,
    support::{
        mcp::{McpClient, guard_command, note},
        *,
    },
};

/// A server whose one tool has this output schema, and answers a call's params with the JSON text from `result`.
fn tool_server(output_schema: Value, result: impl Fn(&Value) -> String + Send + Sync + 'static) -> Server {
    Server::new(move |request| {
        let message = request.json();
        let result = match message["method"].as_str() {
            Some("tools/call") => result(&message["params"]),
            _ => json!({ "tools": [{ "name": "publish_content", "outputSchema": output_schema }] }).to_string(),
        };
        let response = format!(r#"{{"jsonrpc":"2.0","id":{},"result":{result}}}"#, message["id"]);
        Reply::new(200, response).with("content-type", "application/json")
    })
}

fn agent(site: &Site, server: &Server) -> McpClient {
    McpClient::spawn(&mut guard_command(site, &["--url", &server.url("/mcp")]))
}

fn tool_calls(server: &Server) -> usize {
    server.requests().iter().filter(|request| request.json()["method"] == "tools/call").count()
}

/// Publishes as a client of 2026-07-28 does, with more params.
fn publish_with(agent: &mut McpClient, mut params: Value) -> Value {
    params["name"] = json!("publish_content");
    params["arguments"] = note("a");
    params["_meta"] = json!({ "io.modelcontextprotocol/protocolVersion": "2026-07-28" });
    let id = agent.request("tools/call", params);
    agent.response(id)
}

fn without_note(response: &Value) -> Value {
    let mut result = response["result"].clone();
    result["content"].as_array_mut().unwrap().pop();
    result
}

#[test]
fn a_replay_has_every_part_of_the_first_result_and_checks_can_read_it() {
    let result = json!({
        "content": [{ "type": "image", "mimeType": "image/png", "data": "A".repeat(200_000) }],
        "structuredContent": { "id": 9_007_199_254_740_993_u64 },
        "_meta": { "vendor/trace": "t" },
    });
    let text = result.to_string();
    let server = tool_server(Value::Null, move |_| text.clone());
    let after = "[[tasks.publish.after]]\nexpect = 'run.claim.json.id == 9007199254740993 and not run.claim.is_error'";
    let site = Site::new(&format!("{}{UNCHECKED}{after}", site::LOG_SINK));
    let _daemon = site.start();

    let mut arguments = note("a");
    arguments["content"] = json!("长".repeat(50_000));
    for words in ["done and verified", "this is a replay"] {
        let response = agent(&site, &server).call("publish_content", arguments.clone());
        succeeds(&response, words);
        assert!(without_note(&response) == result);
    }
    assert_eq!(tool_calls(&server), 1);
}

#[test]
fn a_result_that_is_too_large_to_keep_is_replayed_without_its_attachments() {
    let image = json!({ "type": "image", "data": "A".repeat(4 << 20) });
    let result = json!({ "content": [{ "type": "text", "text": "posted" }, image], "structuredContent": { "id": 7 } });
    let text = result.to_string();
    let server = tool_server(Value::Null, move |_| text.clone());
    let site = Site::new(&format!("{}{UNCHECKED}", site::LOG_SINK));
    let _daemon = site.start();
    let mut agent = agent(&site, &server);

    assert!(without_note(&agent.publish("a")) == result);
    let replay = agent.publish("a");
    succeeds(&replay, "posted\n[roundsman: an attachment was too large to keep]");
    assert_eq!(replay["result"]["structuredContent"], json!({ "id": 7 }));
}

#[test]
fn work_that_is_done_without_a_result_never_breaks_the_output_schema() {
    let after = "[[tasks.publish.after]]\nprobe = { kind = 'command', argv = ['echo', 'a b'] }\nexpect = 'run.key in result.stdout'";
    let site = Site::new(&format!("{}{UNCHECKED}{after}", site::LOG_SINK));
    let _daemon = site.start();
    let failing_tool_with = |field: &str| {
        let schema = json!({ "type": "object", "properties": { field: { "type": "string" } }, "required": [field] });
        tool_server(schema, |_| json!({ "content": [], "isError": true }).to_string())
    };

    let returns_text = failing_tool_with("result");
    let response = publish_with(&mut agent(&site, &returns_text), json!({}));
    let text = succeeds(&response, "done and verified");
    assert_eq!(response["result"]["structuredContent"], json!({ "result": text }));
    assert_eq!(response["result"]["resultType"], "complete");

    let returns_id = failing_tool_with("note_id");
    fails(&agent(&site, &returns_id).publish("b"), "The work is done, so do not retry");
}

/// A tool that asks two questions, one after the other, before it publishes.
fn asking_server() -> Server {
    tool_server(Value::Null, |params| {
        let result = match params["requestState"].as_str() {
            None => json!({ "resultType": "input_required", "requestState": "first" }),
            Some("first") => json!({ "resultType": "input_required", "requestState": "second" }),
            Some(_) => json!({ "resultType": "complete", "content": [{ "type": "text", "text": "posted" }] }),
        };
        result.to_string()
    })
}

#[test]
fn a_repeat_after_input_required_continues_the_same_run() {
    let hook = Hook::new();
    let server = asking_server();
    let site = Site::new(&(hook.sink("hook") + UNCHECKED));
    let daemon = site.start();
    // Each call has a guard of its own, so only the daemon can know the run.
    let publish = |params| publish_with(&mut agent(&site, &server), params);
    let answer = |state: &str| publish(json!({ "requestState": state, "inputResponses": {} }));

    let question = json!({ "resultType": "input_required", "requestState": "first" });
    assert_eq!(publish(json!({}))["result"], question);
    assert_eq!(publish(json!({}))["result"], question);
    assert_eq!(tool_calls(&server), 1);

    for _ in 0..2 {
        assert_eq!(answer("first")["result"]["requestState"], "second");
    }
    assert_eq!(runs(&daemon), ["a executing"]);
    assert_nobody_is_told(&hook, &daemon);

    drop(daemon);
    let daemon = site.start();
    succeeds(&answer("second"), "posted\nroundsman: done");
    succeeds(&answer("second"), "this is a replay");
    assert_eq!(tool_calls(&server), 3);
    assert_eq!(daemon.api("GET", "runs", "").json()["runs"][0]["attempt"], 1);
    assert_nobody_is_told(&hook, &daemon);
}

#[test]
fn a_question_that_is_never_answered_reaches_a_person_once() {
    let hook = Hook::new();
    let server = asking_server();
    let site = Site::new(&(hook.sink("hook") + UNCHECKED + "max_runtime = '3s'"));
    let daemon = site.start();
    let mut agent = agent(&site, &server);

    publish_with(&mut agent, json!({}));
    assert_eq!(told(&hook, &daemon, 1), ["opened P2 outcome_unknown"]);
    fails(&publish_with(&mut agent, json!({ "requestState": "first" })), "the tool was not called");
    assert_eq!(tool_calls(&server), 1);
}

#[test]
fn a_claim_in_a_code_fence_is_read_and_a_claim_alone_does_not_outweigh_the_tools_error() {
    let server = tool_server(Value::Null, |params| {
        let content = json!([{ "type": "text", "text": "```json\n{\"id\": 1}\n```" }]);
        json!({ "content": content, "isError": params["arguments"]["title"] == "broken" }).to_string()
    });
    let after = "[[tasks.publish.after]]\nexpect = 'run.claim.json.id > 0'";
    let site = Site::new(&format!("{}{UNCHECKED}{after}", site::LOG_SINK));
    let _daemon = site.start();
    let mut agent = agent(&site, &server);
    succeeds(&agent.publish("a"), "done and verified");
    fails(&agent.publish("broken"), "the outcome is unknown");
}

#[test]
fn neither_the_guards_login_nor_another_callers_password_is_passed_on() {
    const LOGIN: &str = "k9f8Zq2LmXw7Rt4Vb1Nc";
    let server = Server::new(|request| Reply::new(401, format!("bad login {}", request.header("x-login"))));
    let hook = Hook::new();
    let site = Site::new(&(hook.sink("hook") + UNCHECKED)).with_env("LOGIN", LOGIN);
    let _daemon = site.start();
    let options = ["--url", &server.url("/mcp"), "--header-env", "X-Login=LOGIN"];
    fails(&McpClient::spawn(&mut guard_command(&site, &options)).publish("a"), "bad login ***");
    assert!(!json!(hook.wait_for(1)).to_string().contains(LOGIN));

    let server = tool_server(Value::Null, |_| json!({ "content": [] }).to_string());
    let mut arguments = note("b");
    arguments["password"] = json!("hunter2hunter2");
    succeeds(&agent(&site, &server).call("publish_content", arguments), "done");
    fails(&agent(&site, &server).publish("b"), "`password` = ***");
}
