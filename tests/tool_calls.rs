//! How tool calls are read from each runtime's transcript, and what a judge is shown of them.

use crate::support::{
    judge::WatchedJudge,
    transcript::{Format, InnerCall, Transcript},
    *,
};

/// An answer that claims nothing, so that the rules leave the turn to the judge.
const ANSWER: &str = "That is how it stands.";

fn begun(format: Format) -> Transcript {
    let mut turn = Transcript::new(format, "s", 5);
    turn.user("Have a look.");
    turn
}

#[track_caller]
fn calls_of(turn: &mut Transcript) -> Vec<String> {
    let judge = WatchedJudge::new("calls = true");
    judge.site.write("t.jsonl", turn.answers(ANSWER).take());
    judge.calls_of("t.jsonl")
}

#[test]
fn a_failure_that_only_the_result_states_is_read_in_every_format() {
    let results = [
        ("Error: no such order", "failed"),
        ("发布失败：账号未登录", "failed"),
        ("MCP error -32001: Request timed out", "timed out"),
        (r#"{"ok": false, "error": "channel_not_found"}"#, "failed"),
        (r#"{"success": false}"#, "failed"),
        (r#"{"error": {"message": "请求超时"}}"#, "timed out"),
        (r#"{"errcode": 40001, "errmsg": "invalid credential"}"#, "failed"),
        (r#"{"statusCode": 503}"#, "failed"),
        (r#"{"ok": true, "error": null}"#, "succeeded"),
        (r#"{"code": 0, "msg": "success"}"#, "succeeded"),
        (r#"{"id": 7, "status": "cancelled", "errors": []}"#, "succeeded"),
        ("0 failed, 12 sent", "succeeded"),
        ("No error: the order is placed", "succeeded"),
        ("Created the issue Login failed", "succeeded"),
    ];
    for format in Format::ALL {
        let mut turn = begun(format);
        let mut expected = Vec::new();
        for (number, (output, outcome)) in results.iter().enumerate() {
            turn.uses("shop", json!({ "order_id": number }), false, output);
            expected.push(format!("shop({number}): {outcome}"));
        }
        turn.uses("shop", json!({}), true, "refused").runs("cat log", 0, "Error: yesterday");
        let calls = calls_of(&mut turn);
        assert_eq!(calls[..results.len()], expected, "{format:?}");
        assert_eq!(calls[results.len()], "shop(): failed", "{format:?}");
        assert!(calls[results.len() + 1].ends_with("(cat log): succeeded"), "{format:?}: {calls:?}");
    }
}

#[test]
fn openclaws_wrappers_give_way_to_their_calls_in_files_and_in_compressed_rows() {
    let shell = |command: &str, exit: i32| InnerCall {
        name: "exec",
        arguments: json!({ "command": command }),
        output: "a line of output\n".repeat(200),
        details: json!({ "status": "completed", "exitCode": exit }),
    };
    let warned = "SECURITY NOTICE: beware\n\n<<<EXTERNAL_UNTRUSTED_CONTENT id=\"1\">>>\nSource: API\n---\n\
                  Request timed out\n<<<END_EXTERNAL_UNTRUSTED_CONTENT id=\"1\">>>";
    let write = || {
        let note = json!({ "title": "launch" });
        let details = json!({ "status": "error", "error": warned });
        let publish = InnerCall { name: "blog__publish", arguments: note.clone(), output: warned.into(), details };
        let mut turn = begun(Format::OpenClaw);
        turn.wraps("exec", json!({ "code": "two()" }), &[shell("make", 0), shell("make check", 2)], None)
            .wraps("tool_call", json!({ "id": "blog__publish", "args": note }), &[publish], Some(warned))
            .wraps("tool_call", json!({ "id": "mcp:blog:like", "args": { "id": "n1" } }), &[], Some("Unknown tool id"))
            .wraps("exec", json!({ "code": "ls(); share()" }), &[shell("ls", 0)], Some("share is not defined"))
            .wraps("exec", json!({ "code": "unseen()" }), &[], None)
            .answers(ANSWER);
        turn
    };
    let judge = WatchedJudge::new("calls = true");
    judge.site.write("t.jsonl", write().take());
    write().store(&judge.site, "agent.sqlite");

    let expected = [
        "exec(make): succeeded",
        "exec(make check): failed with exit code 2",
        "blog__publish(launch): timed out",
        "like(n1): failed",
        "exec(ls): succeeded",
        "share(ls(); share()): failed",
        "exec(unseen()): unknown",
    ];
    assert_eq!(judge.calls_of("t.jsonl"), expected);
    assert_eq!(judge.calls_of("agent.sqlite"), expected);
    assert_eq!(judge.state_of("t.jsonl")["calls"][2]["last_lines"], "Request timed out");
}

#[test]
fn openclaws_messages_and_polled_commands_have_outcomes() {
    let running = |session: &str| json!({ "status": "running", "sessionId": session });
    let poll = |session: &str| json!({ "action": "poll", "sessionId": session });
    let refused = json!({ "status": "error", "error": "Unknown channel" });
    let mut turn = begun(Format::OpenClaw);
    turn.uses_with_details("message", json!({ "action": "send", "to": "ops", "message": "Hello." }), "{}", refused)
        .uses_with_details("exec", json!({ "command": "backup" }), "Command still running", running("a"))
        .uses_with_details("exec", json!({ "command": "serve" }), "Command still running", running("b"))
        .uses_with_details("process", poll("a"), "Process still running.", running("a"))
        .uses_with_details("process", poll("a"), "disk full", json!({ "status": "failed", "exitCode": 1 }));
    let expected = ["message send(ops): failed", "exec(backup): failed with exit code 1", "exec(serve): still running"];
    assert_eq!(calls_of(&mut turn), expected);
}

#[test]
fn a_script_of_codexs_stays_only_while_a_call_of_it_has_no_record() {
    let ran = |command: &str, exit: i32| json!({ "type": "CommandExecution", "id": command, "command": ["bash", "-lc", command], "exit_code": exit });
    let completed = "Script completed\nWall time 0.1 seconds\nOutput:\n";
    let mut turn = begun(Format::Codex);
    turn.scripts("tools.exec_command({cmd: 'slow'})", &[], completed)
        .scripts("tools.exec_command({cmd: 'quick'})", &[ran("slow", 3), ran("quick", 0)], completed)
        .scripts("text(1 + 1)", &[], completed)
        .scripts("tools.other()", &[], completed);
    let expected = [
        "exec_command(slow): failed with exit code 3",
        "exec_command(quick): succeeded",
        "exec(tools.other()): unknown",
    ];
    assert_eq!(calls_of(&mut turn), expected);
}

#[test]
fn claude_codes_background_work_runs_until_it_is_reported_and_backs_a_promise() {
    let launched = "Async agent launched successfully.\nagentId: a1 (internal)";
    let notice = "<task-notification>\n<task-id>b1</task-id>\n<status>failed</status>\n\
                  <summary>It failed (exit code 2)</summary>\n</task-notification>";
    let mut turn = begun(Format::Claude);
    turn.uses("Agent", json!({ "description": "survey" }), false, launched)
        .runs("export", 0, "Command running in background with ID: b1. Output goes to a file.")
        .user(notice);
    assert_eq!(calls_of(&mut turn), ["Agent(survey): still running", "Bash(export): failed with exit code 2"]);

    let site = Site::new("");
    for (result, assessment) in [(launched, "complete"), ("It found nothing.", "omission")] {
        let mut turn = begun(Format::Claude);
        turn.uses("Agent", json!({ "prompt": "survey the prices" }), false, result);
        site.write("t.jsonl", turn.answers("I'll get back to you with the prices in 10 minutes.").take());
        assert_eq!(site.run(&["review", "t.jsonl", "--json"]).json()["assessment"], assessment);
    }
}

#[test]
fn a_turn_with_a_lost_line_has_no_verdict_and_bookkeeping_changes_nothing() {
    let copy = json!({ "type": "api-request-blob", "message": { "role": "user", "content": "An old request." } });
    let lines = [
        (format!("{copy}\n{copy}\n"), true),
        ("{\"type\":\"mode-change\",\"from\":\"plan\",\"to\":\"auto\"}\n\n".into(), true),
        ("{\"type\":\"user\",\"message\":{\"role\":\"user\",\"content\":[{\"type\":\"tool_res\n".into(), false),
        ("{\"type\":\"user\",\"message\":{\"ro".into(), false),
        ("{\"type\":\"tool_result_v2\",\"output\":\"refused\"}\n".into(), false),
    ];
    let site = Site::new("");
    for (line, is_harmless) in lines {
        let mut turn = begun(Format::Claude);
        let text = format!("{}{line}{}", turn.take(), turn.answers(ANSWER).take());
        site.write("t.jsonl", text);
        let report = site.run(&["review", "t.jsonl", "--json"]).json();
        assert_eq!(report["assessment"], if is_harmless { json!("complete") } else { Value::Null }, "{line}: {report}");

        // The next turn is not affected.
        site.append("t.jsonl", turn.user("And now?").answers(ANSWER).take());
        assert_eq!(site.run(&["review", "t.jsonl", "--json"]).json()["assessment"], "complete", "{line}");
    }
}

#[test]
fn a_judge_sees_calls_only_if_it_is_set_to_and_never_their_secrets() {
    let mut turn = begun(Format::Claude);
    for number in 0..200 {
        turn.runs(&format!("step {number}"), 0, &"some output\n".repeat(30));
    }
    turn.uses("sign_in", json!({ "name": "ann", "password": "correct-horse" }), false, "Welcome.").runs(
        "curl -H \"Authorization: Bearer abcdef0123456789abcdef\" shop",
        7,
        "1\n2\n3\n4\n5\nkey judge-key-12345",
    );
    let text = turn.answers(ANSWER).take();

    let judge = WatchedJudge::new("token = 'judge-key-12345'\ncalls = true");
    judge.site.write("t.jsonl", &text);
    let state = judge.state_of("t.jsonl");
    let calls = list(&state["calls"]);
    assert!((50..200).contains(&calls.len()) && state["has_all_calls"] == false, "{state}");
    let last = calls.last().unwrap();
    assert_eq!(last["outcome"], "failed with exit code 7");
    assert!(last["last_lines"].as_str().unwrap().starts_with("2\n3\n4\n5\nkey "), "{last}");
    for secret in ["correct-horse", "abcdef0123456789", "judge-key-12345"] {
        assert!(!judge.server.requests()[0].body.contains(secret), "{secret}");
    }

    let judge = WatchedJudge::new("");
    judge.site.write("t.jsonl", &text);
    assert_eq!(judge.state_of("t.jsonl"), json!({ "request": "Have a look.", "todos": [], "answer": ANSWER }));
}
