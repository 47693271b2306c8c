//! Which calls are guarded, by which task, and under which key.

use super::{UNCHECKED, fails, runs, succeeds};
use crate::support::{
    mcp::{McpClient, McpServer, guard_command, note, text_of},
    site::LOG_SINK,
    *,
};

#[test]
fn a_reload_applies_to_the_very_next_call() {
    let server = McpServer::start();
    let site = Site::new(LOG_SINK);
    let daemon = site.start();
    let mut agent = McpClient::through_guard(&site, &server);
    assert_eq!(text_of(&agent.publish("a")), "内容发布成功: a");

    site.configure(&format!("language = 'zh'\n{LOG_SINK}{UNCHECKED}"));
    daemon.reload();
    succeeds(&agent.publish("b"), "roundsman：已完成");

    site.configure(&format!("{LOG_SINK}{UNCHECKED}enabled = false"));
    daemon.reload();
    fails(&agent.publish("c"), "`publish` is disabled");
    succeeds(&agent.call("check_login_status", json!({})), "brand");
    assert_eq!(server.publish_calls(), ["a", "b"]);
}

#[test]
fn two_tasks_with_one_tool_need_the_guard_to_name_one() {
    let server = McpServer::start();
    let other = UNCHECKED.replace("tasks.publish", "tasks.other");
    let site = Site::new(&format!("{LOG_SINK}{UNCHECKED}{other}[tasks.backup]"));
    let daemon = site.start();
    let agent_of = |task| McpClient::connect(&mut guard_command(&site, &["--task", task, "--url", &server.url()]));

    fails(&McpClient::through_guard(&site, &server).publish("a"), "needs `--task`");
    fails(&agent_of("pubish").publish("a"), "no task `pubish`");
    fails(&agent_of("backup").publish("a"), "has no `tool`");
    assert!(server.publish_calls().is_empty());

    succeeds(&agent_of("other").publish("a"), "other a is completed");
    assert_eq!(runs(&daemon), ["a completed"]);
}

#[test]
fn a_call_that_gives_no_key_is_refused_and_any_other_gives_one() {
    let server = McpServer::start();
    let site = Site::new(&format!("{LOG_SINK}{UNCHECKED}"));
    let daemon = site.start();
    let mut agent = McpClient::through_guard(&site, &server);

    for arguments in [json!({}), json!(null), json!({ "title": " " }), json!({ "title": null })] {
        fails(&agent.call("publish_content", arguments), "the `key` of `publish` cannot be made");
    }
    fails(&agent.call("publish_content", json!(["a"])), "not a JSON object");
    let id = agent.request("tools/call", json!({ "name": "publish_content", "arguments": note("a"), "task": {} }));
    fails(&agent.response(id), "without `task`");
    assert!(server.publish_calls().is_empty() && runs(&daemon).is_empty());

    let long = "很长的标题\n".repeat(50);
    for title in [format!("{long}1"), format!("{long}2")] {
        succeeds(&agent.publish(&title), "roundsman: done");
        succeeds(&agent.publish(&title), "this is a replay");
    }
    assert_eq!(server.publish_calls().len(), 2);
}

#[test]
fn a_worker_with_a_shell_cannot_choose_another_key() {
    let site = Site::new(&format!("{LOG_SINK}{UNCHECKED}"));
    let _daemon = site.start();
    let refused = site.run(&["begin", "publish", "--key", "b", "--param", "title=a"]).exits(2);
    assert!(refused.stderr.contains("makes its key from the params"), "{}", refused.stderr);
    assert_eq!(site.run(&["begin", "publish", "--param", "title=a"]).exits(0).json()["key"], "a");
}

#[test]
fn a_mistake_in_tool_or_key_is_reported_with_its_line() {
    for (keys, wrong_key, words) in [
        ("tool = 't'", "tool", "needs a `key`"),
        ("key = '{{ run.params.a }}'", "key", "needs `tool`"),
        ("tool = ''\nkey = '{{ run.params.a }}'", "tool", "the tool's name"),
        ("tool = 't'\nkey = 'title'", "key", "the same for every call"),
        ("tool = 't'\nkey = '{{ run.id }}'", "key", "`run.id` is not known"),
        ("tool = 't'\nkey = '{{ title }}'", "key", "`title` is not a variable"),
        ("tool = 't'\nkey = '{{ run.params.a'", "key", "bad template"),
        ("tool = 't'\nkey = '{{ run.params.a }}'\nmin_evidence = 1", "min_evidence", "records no evidence"),
    ] {
        let site = Site::new(&format!("{LOG_SINK}[tasks.publish]\n{keys}"));
        let line = site.read("roundsman.toml").lines().position(|line| line.starts_with(wrong_key)).unwrap() + 1;
        let stderr = site.run(&["validate"]).exits(2).stderr;
        assert!(stderr.contains(&format!("roundsman.toml:{line}")) && stderr.contains(words), "{keys}: {stderr}");
    }
}
