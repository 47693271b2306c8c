//! Calls of an MCP tool through `roundsman mcp guard`: what the agent gets, what the tool sees, and who is told.

mod choosing;
mod results;

use crate::{
    contracts::told,
    support::{
        mcp::{McpClient, McpServer, Publishing, guard_command, note, text_of},
        *,
    },
};

/// A task that guards `publish_content`, and has no checks.
const UNCHECKED: &str = "[tasks.publish]\ntool = 'publish_content'\nkey = '{{ run.params.title }}'\n";

fn guarded_site(hook: &Hook, server: &McpServer, keys: &str) -> Site {
    Site::new(&(hook.sink("hook") + &server.contract(keys)))
}

/// Asserts that the agent got a success that has these words, and returns its text.
#[track_caller]
fn succeeds(response: &Value, words: &str) -> String {
    let text = text_of(response);
    assert!(response["result"]["isError"] != true && text.contains(words), "{response}");
    text
}

/// Asserts that the agent got an error that has these words, and returns its text.
#[track_caller]
fn fails(response: &Value, words: &str) -> String {
    let text = text_of(response);
    assert!(response["result"]["isError"] == true && text.contains(words), "{response}");
    text
}

/// The latest run of each key, as `key state`.
fn runs(daemon: &Daemon) -> Vec<String> {
    sorted(lines(list(&daemon.api("GET", "runs", "").json()["runs"]), &["key", "state"]))
}

#[track_caller]
fn assert_nobody_is_told(hook: &Hook, daemon: &Daemon) {
    assert_eq!(told(hook, daemon, 0), [""; 0]);
}

/// Starts a call that the server holds, and returns its id once it has reached the tool.
fn start_held_call(agent: &mut McpClient, server: &McpServer, title: &str) -> u64 {
    server.hold();
    let id = agent.start_call("publish_content", note(title));
    wait_until("the call to reach the tool", || server.publish_calls().iter().any(|called| called == title));
    id
}

/// Starts a call that asks for progress, and returns its id once the guard has reported these words.
fn start_call_until_progress(agent: &mut McpClient, title: &str, words: &str) -> u64 {
    let params = json!({ "name": "publish_content", "arguments": note(title), "_meta": { "progressToken": "p" } });
    let id = agent.request("tools/call", params);
    next_progress(agent, words);
    id
}

fn next_progress(agent: &mut McpClient, words: &str) -> f64 {
    let has_words = |message: &Value| message["params"]["message"].as_str().is_some_and(|text| text.contains(words));
    let notification = agent.next_matching(has_words).unwrap();
    assert_eq!(notification["method"], "notifications/progress");
    assert_eq!(notification["params"]["progressToken"], "p");
    notification["params"]["progress"].as_f64().unwrap()
}

#[test]
fn the_tool_is_not_called_on_the_wrong_account() {
    let hook = Hook::new();
    let server = McpServer::start();
    let site = guarded_site(&hook, &server, "");
    let daemon = site.start();
    let mut agent = McpClient::through_guard(&site, &server);

    server.sign_in(Some("personal"));
    for _ in 0..2 {
        assert!(fails(&agent.publish("a"), "the tool was not called").contains("right account"));
    }
    assert!(server.publish_calls().is_empty());
    assert_eq!(told(&hook, &daemon, 1), ["opened P2 precheck"]);

    server.sign_in(Some("brand"));
    succeeds(&agent.publish("a"), "done and verified");
    assert_eq!(hook.wait_for(2)[1]["event"], "resolved");
}

#[test]
fn no_tool_is_called_while_the_daemon_is_away() {
    let hook = Hook::new();
    let server = McpServer::start();
    let site = guarded_site(&hook, &server, "");
    let mut agent = McpClient::through_guard(&site, &server);

    let calls = [agent.start_call("publish_content", note("a")), agent.start_call("check_login_status", json!({}))];
    for id in calls {
        fails(&agent.response(id), "cannot reach the daemon");
    }
    assert!(server.received().iter().all(|message| message["method"] != "tools/call"));

    let _daemon = site.start();
    succeeds(&agent.publish("a"), "done and verified");
}

#[test]
fn a_verified_result_is_replayed_even_after_guard_and_daemon_restart() {
    let hook = Hook::new();
    let server = McpServer::start();
    let site = guarded_site(&hook, &server, "");
    let daemon = site.start();

    let first = McpClient::through_guard(&site, &server).publish("a");
    succeeds(&first, "done and verified");
    let blocks = list(&first["result"]["content"]);
    assert_eq!(blocks.len(), 2);
    assert_eq!(blocks[0], json!({ "type": "text", "text": "内容发布成功: a" }));

    drop(daemon);
    let daemon = site.start();
    let again = McpClient::through_guard(&site, &server).publish("a");
    succeeds(&again, "this is a replay");
    assert_eq!(again["result"]["content"][0], blocks[0]);
    assert_eq!(server.publish_calls(), ["a"]);
    assert_eq!(daemon.api("GET", "runs", "").json()["runs"][0]["claim"]["text"], "内容发布成功: a");
    assert_nobody_is_told(&hook, &daemon);
}

#[test]
fn a_call_waits_for_the_run_that_another_guard_began() {
    let hook = Hook::new();
    let server = McpServer::start();
    let site = guarded_site(&hook, &server, "");
    let daemon = site.start();
    let mut first = McpClient::through_guard(&site, &server);
    let mut second = McpClient::through_guard(&site, &server);

    let first_id = start_held_call(&mut first, &server, "a");
    let second_id = start_call_until_progress(&mut second, "a", "waiting for the first call");
    server.release();
    succeeds(&first.response(first_id), "done and verified");
    assert!(succeeds(&second.response(second_id), "this is a replay").contains("内容发布成功"));
    assert_eq!(server.publish_calls(), ["a"]);
    assert_nobody_is_told(&hook, &daemon);
}

#[test]
fn a_reworded_call_is_refused_with_the_first_one_named() {
    let hook = Hook::new();
    let server = McpServer::start();
    let site = guarded_site(&hook, &server, "");
    let daemon = site.start();
    let mut agent = McpClient::through_guard(&site, &server);
    let mut reworded = note("a");
    reworded["content"] = json!("Hello again");

    let id = start_held_call(&mut agent, &server, "a");
    fails(&agent.call("publish_content", reworded.clone()), "That call is still running");
    server.release();
    succeeds(&agent.response(id), "done and verified");

    let text = fails(&agent.call("publish_content", reworded), "`content` = \"Hello\". That call is done");
    assert!(text.contains(daemon.api("GET", "runs", "").json()["runs"][0]["run"].as_str().unwrap()), "{text}");
    fails(&agent.publish(" a\n"), "`title` = \"a\"");
    assert_eq!(server.publish_calls(), ["a"]);
    assert_nobody_is_told(&hook, &daemon);
}

#[test]
fn a_success_with_no_post_is_an_error_until_a_person_decides() {
    let hook = Hook::new();
    let server = McpServer::start();
    let site = guarded_site(&hook, &server, "");
    let daemon = site.start();
    let mut agent = McpClient::through_guard(&site, &server);

    server.set_publishing(Publishing::Lies);
    let text = fails(&agent.publish("a"), "not done");
    assert!(text.contains("Do not retry") && text.contains("A person has been told"), "{text}");
    fails(&agent.publish("a"), "the tool was not called");
    assert_eq!(server.publish_calls(), ["a"]);
    assert_eq!(told(&hook, &daemon, 1), ["opened P2 unverified"]);

    server.set_publishing(Publishing::Works);
    let run = hook.alerts()[0]["details"]["run"].as_str().unwrap().to_owned();
    site.run(&["decide", &run, "--retry", "--note", "there is no post"]).exits(0);
    let mut corrected = note("a");
    corrected["content"] = json!("Hello again");
    succeeds(&agent.call("publish_content", corrected), "done and verified");
    assert_eq!(server.posts(), ["a"]);
}

#[test]
fn the_checks_decide_when_the_tool_fails() {
    let hook = Hook::new();
    let server = McpServer::start();
    let site = guarded_site(&hook, &server, "");
    let daemon = site.start();
    let mut agent = McpClient::through_guard(&site, &server);

    server.set_publishing(Publishing::FailsAfterPosting);
    assert!(succeeds(&agent.publish("a"), "done and verified").contains("发布未确认成功"));
    succeeds(&agent.publish("a"), "this is a replay");
    assert_eq!(told(&hook, &daemon, 1), ["opened P3 doer_failed"]);

    server.set_publishing(Publishing::FailsBeforePosting);
    assert!(fails(&agent.publish("b"), "the outcome is unknown").contains("标题长度超过限制"));
    fails(&agent.publish("b"), "the tool was not called");
    assert_eq!(server.publish_calls(), ["a", "b"]);
    assert_eq!(told(&hook, &daemon, 2)[1..], ["opened P2 outcome_unknown"]);
}

#[test]
fn a_call_that_times_out_goes_to_a_person() {
    let hook = Hook::new();
    let server = McpServer::start();
    let site = guarded_site(&hook, &server, "max_runtime = '2s'");
    let daemon = site.start();
    let mut agent = McpClient::through_guard(&site, &server);

    server.hold();
    assert!(fails(&agent.publish("a"), "the outcome is unknown").contains("timed out"));
    fails(&agent.publish("a"), "the tool was not called");
    assert_eq!(server.publish_calls(), ["a"]);
    assert_eq!(told(&hook, &daemon, 1), ["opened P2 outcome_unknown"]);
}

#[test]
fn a_call_that_was_certainly_not_sent_leaves_its_key_free() {
    let hook = Hook::new();
    let server = McpServer::start();
    let site = Site::new(&(hook.sink("hook") + UNCHECKED));
    let daemon = site.start();
    server.kill();
    let mut agent = McpClient::spawn(&mut guard_command(&site, &["--url", &server.url()]));

    fails(&agent.publish("a"), "It is safe to repeat");
    assert_eq!(told(&hook, &daemon, 1), ["opened P2 run_failed"]);
    server.restart();
    succeeds(&agent.publish("a"), "no check has proved it");
    assert_eq!(server.publish_calls(), ["a"]);
}

#[test]
fn a_server_that_dies_during_the_call_leaves_its_key_to_a_person() {
    let hook = Hook::new();
    let server = McpServer::start();
    let site = guarded_site(&hook, &server, "");
    let daemon = site.start();
    let mut agent = McpClient::through_guard(&site, &server);

    let id = start_held_call(&mut agent, &server, "a");
    server.kill();
    fails(&agent.response(id), "the outcome is unknown");
    server.restart();
    fails(&agent.publish("a"), "the tool was not called");
    assert_eq!(server.publish_calls(), ["a"]);
    assert_eq!(told(&hook, &daemon, 1), ["opened P2 outcome_unknown"]);
}

#[test]
fn neither_a_cancellation_nor_a_hang_up_stops_the_verification() {
    let hook = Hook::new();
    let server = McpServer::start();
    let site = guarded_site(&hook, &server, "");
    let daemon = site.start();
    let mut agent = McpClient::through_guard(&site, &server);

    let id = start_held_call(&mut agent, &server, "a");
    agent.notify("notifications/cancelled", json!({ "requestId": id }));
    start_held_call(&mut agent, &server, "b");
    agent.hang_up();
    server.release();

    assert_eq!(agent.wait_for_exit(), Some(0));
    assert_eq!(runs(&daemon), ["a completed", "b completed"]);
    assert!(server.received().iter().all(|message| message["method"] != "notifications/cancelled"));
    assert_nobody_is_told(&hook, &daemon);
}

#[test]
fn a_call_that_is_cancelled_during_its_before_checks_is_never_made() {
    let hook = Hook::new();
    let server = McpServer::start();
    let before = "[[tasks.publish.before]]\nprobe = { kind = 'file', path = 'ready' }\nexpect = 'result.exists'\npoll_for = '80s'";
    let site = Site::new(&(hook.sink("hook") + UNCHECKED + before));
    let daemon = site.start();
    let mut agent = McpClient::through_guard(&site, &server);

    let id = agent.start_call("publish_content", note("a"));
    wait_until("the checks to begin", || runs(&daemon) == ["a pending"]);
    agent.notify("notifications/cancelled", json!({ "requestId": id }));
    // The guard reads in order, so it has the cancellation once it has answered this.
    agent.call("check_login_status", json!({}));
    site.write("ready", "yes");

    wait_until("the run to be withdrawn", || runs(&daemon) == ["a failed"]);
    assert!(server.publish_calls().is_empty());
    succeeds(&agent.publish("a"), "内容发布成功");
    assert_nobody_is_told(&hook, &daemon);
}

#[test]
fn a_slow_call_sends_rising_progress_and_keeps_its_lease() {
    let hook = Hook::new();
    let server = McpServer::start();
    let site = guarded_site(&hook, &server, "lease = '5s'");
    let daemon = site.start();
    let mut agent = McpClient::through_guard(&site, &server);

    server.hold();
    let id = start_call_until_progress(&mut agent, "a", "the tool is working");
    // Three notifications take longer than the lease.
    let second = next_progress(&mut agent, "the tool is working");
    assert!(next_progress(&mut agent, "the tool is working") > second);
    server.release();
    succeeds(&agent.response(id), "done and verified");
    assert_nobody_is_told(&hook, &daemon);
}

#[test]
fn the_result_reaches_a_daemon_that_was_killed_during_the_call() {
    let hook = Hook::new();
    let server = McpServer::start();
    let site = guarded_site(&hook, &server, "");
    let daemon = site.start();
    let mut agent = McpClient::through_guard(&site, &server);

    let id = start_held_call(&mut agent, &server, "a");
    drop(daemon);
    server.release();
    wait_until("the post", || server.posts() == ["a"]);

    let daemon = site.start();
    assert!(succeeds(&agent.response(id), "done and verified").contains("内容发布成功"));
    assert_eq!(server.publish_calls(), ["a"]);
    assert_nobody_is_told(&hook, &daemon);
}

#[test]
fn the_checks_decide_when_the_guard_is_killed_during_the_call() {
    let hook = Hook::new();
    let server = McpServer::start();
    let site = guarded_site(&hook, &server, "lease = '5s'");
    let daemon = site.start();

    let mut killed = McpClient::through_guard(&site, &server);
    start_held_call(&mut killed, &server, "a");
    drop(killed);

    fails(&McpClient::through_guard(&site, &server).publish("a"), "may or may not have been done");
    assert_eq!(server.publish_calls(), ["a"]);
    assert_eq!(told(&hook, &daemon, 1), ["opened P2 outcome_unknown"]);
}
