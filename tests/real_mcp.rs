//! The guard between real agents and a publishing server, with the manual's settings. `.ci/agents` runs these tests.

use std::fs;

use crate::{
    contracts::told,
    mcp_example::USUAL_URL,
    support::{
        codex::Codex,
        mcp::{McpServer, Publishing, note},
        openclaw::{OpenClaw, in_private_network, wait_long_until},
        scripted_model::{ScriptedModel, Step},
        site::REPORTER,
        *,
    },
};

/// Returns the first block of code under a heading of docs/mcp.md, with this test's program and addresses.
fn settings_in_the_manual(heading: &str, site: &Site, server: &McpServer) -> String {
    let page = fs::read_to_string(repository("docs/mcp.md")).unwrap();
    let (_, section) = page.split_once(&format!("### {heading}\n")).unwrap();
    let (_language, code) = section.split("```").nth(1).unwrap().split_once('\n').unwrap();
    code.replace("\"roundsman\"", &json!(env!("CARGO_BIN_EXE_roundsman")).to_string())
        .replace(USUAL_URL, &server.url())
        .replace("http://127.0.0.1:8787", &site.url(""))
}

/// Returns the tools' results that the model has been shown in the conversation with this marker.
fn results_shown(model: &ScriptedModel, marker: &str) -> Vec<String> {
    let mut longest = Vec::new();
    for request in model.server.requests().iter().filter(|request| request.body.contains(marker)) {
        let body = request.json();
        // Chat Completions has `messages` with a `content`, and the Responses API has `input` with an `output`.
        let mut results = Vec::new();
        for message in list(body.get("messages").unwrap_or(&body["input"])) {
            if message["role"] == "tool" {
                results.push(message["content"].to_string());
            } else if let Some(output) = message.get("output") {
                results.push(output.to_string());
            }
        }
        if results.len() > longest.len() {
            longest = results;
        }
    }
    longest
}

#[test]
#[ignore = "needs OpenClaw, and root for a network namespace"]
fn openclaw_posts_once_from_the_right_account_and_hears_of_a_false_success() {
    in_private_network(|network| {
        let hook = Hook::new();
        let server = McpServer::start();
        let site = Site::new(&format!("{}{}", hook.sink("hook"), server.contract("")));
        let daemon = site.start();

        let calls = |title: &str, count: usize| {
            let call = json!({ "id": "xiaohongshu__publish_content", "args": note(title) });
            let mut steps = vec![Step::call("tool_call", call); count];
            steps.push(Step::say("That is all."));
            steps
        };
        let scripts = vec![
            ("#slow", calls("slow", 3)),
            ("#again", calls("slow", 2)),
            ("#account", calls("account", 1)),
            ("#lie", calls("lie", 2)),
        ];
        let openclaw = OpenClaw::start(network, scripts, |settings, folder| {
            let manual: Value = serde_json::from_str(&settings_in_the_manual("OpenClaw", &site, &server)).unwrap();
            settings["mcp"] = manual["mcp"].clone();
            settings["mcp"]["servers"]["xiaohongshu"]["requestTimeoutMs"] = json!(8000);
            fs::write(folder.join(".env"), format!("REPORT_TOKEN={REPORTER}\n")).unwrap();
        });
        let shown = |marker| results_shown(&openclaw.model, marker);

        // The tool goes on only when the first call and two retries have timed out. OpenClaw then stops the guard, and
        // offers none of its tools for the rest of the turn. So the other two retries come in the next turn.
        server.hold();
        std::thread::scope(|scope| {
            let turn = scope.spawn(|| openclaw.turn("main", "slow", "#slow Publish the note."));
            wait_long_until("three timeouts", || shown("#slow").len() >= 3 || turn.is_finished());
            server.release();
        });
        let results = shown("#slow");
        assert!(results.len() == 3 && results.iter().all(|result| result.contains("timed out")), "{results:#?}");
        openclaw.turn("main", "again", "#again Publish the note.");
        let results = shown("#again");
        assert!(results.last().is_some_and(|result| result.contains("this is a replay")), "{results:#?}");
        assert_eq!(server.publish_calls(), ["slow"]);
        assert_eq!(told(&hook, &daemon, 0), [""; 0]);

        server.sign_in(Some("private"));
        openclaw.turn("main", "account", "#account Publish the note.");
        assert!(shown("#account")[0].contains("right account"), "{:#?}", shown("#account"));
        assert_eq!(told(&hook, &daemon, 1), ["opened P2 precheck"]);

        server.sign_in(Some("brand"));
        server.set_publishing(Publishing::Lies);
        openclaw.turn("main", "lie", "#lie Publish the note.");
        let results = shown("#lie");
        assert_eq!(results.len(), 2, "{results:#?}");
        assert!(results.iter().all(|result| result.contains("Do not retry")), "{results:#?}");
        wait_until("the alert", || hook.events().contains(&"lie opened".to_owned()));
        daemon.drains();
        let mut alerts = hook.alerts();
        alerts.retain(|alert| alert["reason"] != "precheck" && alert["event"] != "resolved");
        assert_eq!(lines(&alerts, &["subject", "event", "reason"]), ["lie opened unverified"]);

        assert_eq!(server.publish_calls(), ["slow", "lie"]);
        assert_eq!(server.posts(), ["slow"]);
    });
}

#[test]
#[ignore = "needs codex, and root for a network namespace"]
fn codex_gets_a_verified_result_and_then_a_replay() {
    in_private_network(|network| {
        let hook = Hook::new();
        let server = McpServer::start();
        let site = Site::new(&format!("{}{}", hook.sink("hook"), server.contract("")));
        let daemon = site.start();

        let code = format!("text(JSON.stringify(await tools.mcp__xiaohongshu__publish_content({})))", note("launch"));
        let publish = Step::call("exec", code.into());
        let settings = format!(
            "{}default_tools_approval_mode = 'approve'\nrequired = true\nstartup_timeout_sec = 120",
            settings_in_the_manual("Codex", &site, &server)
        );
        let steps = vec![publish.clone(), publish, Step::say("That is all.")];
        let codex = Codex::new(network, vec![("#twice", steps)], &settings).with_env("ROUNDSMAN_TOKEN", REPORTER);
        codex.turn("#twice Publish the note.");

        let results = results_shown(&codex.model, "#twice");
        assert!(results[0].contains("内容发布成功") && results[0].contains("verified"), "{results:#?}");
        assert!(results[1].contains("内容发布成功") && results[1].contains("replay"), "{results:#?}");
        assert_eq!(server.publish_calls(), ["launch"]);
        assert_eq!(told(&hook, &daemon, 0), [""; 0]);
    });
}
