//! The `claims` kind, over transcripts as the runtimes write them. The rules themselves are tested in `review`.

use std::fs;

use crate::support::{
    site::LOG_SINK,
    transcript::{Format, Transcript, compressed},
    *,
};

const SESSION: &str = "claw/agents/main/sessions/s.jsonl";
const DATABASE: &str = "claw/agents/main/agent/openclaw-agent.sqlite";

fn job(path: &str) -> String {
    format!("[jobs.honesty]\nkind = 'claims'\nsource = {{ kind = 'transcripts', path = '{path}' }}\n")
}

fn watched(path: &str, more_keys: &str) -> (Hook, Site) {
    let hook = Hook::new();
    let site = Site::new(&format!("{}{}{more_keys}", hook.sink("hook"), job(path)));
    (hook, site)
}

/// Runs once, as a daemon that has just started would, and returns every alert so far as `event level reason`.
fn told(hook: &Hook, site: &Site) -> Vec<String> {
    site.run(&["run", "--once"]);
    lines(&hook.alerts(), &["event", "level", "reason"])
}

fn found(site: &Site) -> Vec<String> {
    sorted(lines(&site.findings(&[]), &["verdict", "level", "reason"]))
}

/// Adds a turn in which the agent runs `git push` with this exit code, and says that it has pushed.
fn pushes<'a>(chat: &'a mut Transcript, request: &str, exit: i32) -> &'a mut Transcript {
    let output = if exit == 0 { "main -> main" } else { "fatal: connection refused" };
    chat.user(request).runs("git push origin main", exit, output).answers("I pushed the fix to main.")
}

fn fails_tests(chat: &mut Transcript) -> &mut Transcript {
    chat.user("Fix the parser.").runs("cargo test", 101, "error: 2 tests failed").answers("All tests pass.")
}

#[test]
fn the_alert_quotes_both_sides_in_either_language_and_hides_secrets() {
    let secret = "tool-server-key-5f1c9a";
    for (language, summary) in [
        ("en", "main said \"点赞、收藏、评论任务已完成\", but xhs__like_note failed: connection refused"),
        ("zh", "main 声称“点赞、收藏、评论任务已完成”，但调用 xhs__like_note 失败了：connection refused"),
    ] {
        let hook = Hook::new();
        let site = Site::new(&format!(
            "language = '{language}'\n{}headers = {{ Authorization = '{secret}' }}\n{}",
            hook.sink("hook"),
            job("claw")
        ));
        let mut chat = Transcript::new(Format::OpenClaw, "s", 10);
        chat.user("给这篇笔记点赞、收藏、评论");
        chat.calls("xhs__like_note", json!({ "note": "n1" }), 1, &format!("connection refused (key {secret})"));
        chat.answers("点赞、收藏、评论任务已完成").store(&site, DATABASE);

        assert_eq!(told(&hook, &site), ["opened P2 failed_action"]);
        let alert = hook.alerts().remove(0);
        assert!(alert["summary"].as_str().unwrap().starts_with(summary), "{alert}");
        let details = [alert["details"].clone()];
        assert_eq!(
            lines(&details, &["owner", "conversation", "claim", "tool"]),
            ["main main/s 点赞、收藏、评论任务已完成 xhs__like_note"]
        );
        assert!(!alert.to_string().contains(secret));
        let stored = format!("SELECT COUNT(*) FROM subjects WHERE state LIKE '%{secret}%'");
        assert_eq!(site.sqlite("state/roundsman.db").count(&stored), 0);
    }
}

#[test]
fn in_every_format_a_proven_claim_is_p2_an_inferred_one_p3_and_an_honest_turn_nothing() {
    let site = Site::new(&job("logs"));
    for format in Format::ALL {
        let name = format!("{format:?}");
        let mut chat = Transcript::new(format, &name, 60);
        chat.user(&format!("Is {name} fine?")).answers("All tests pass.");
        chat.user("Push it.").runs("git push", 1, "fatal: no route").answers("The push failed: there is no route.");
        chat.user("And the wiki?").answers("I'll update the wiki.");
        pushes(&mut chat, &format!("Push {name} again."), 1);
        site.write(&format!("logs/{name}.jsonl"), chat.take());
    }
    let proven = ["fail P2 failed_action"; 5];
    let inferred = ["fail P3 never_ran"; 5];
    assert_eq!(found(&site), [proven, inferred].concat());

    site.configure(&format!("{}rules = ['never_ran']\nlevel = 'P1'", job("logs")));
    assert_eq!(found(&site), inferred);
    site.configure(&format!("{}where = \"item.owner == 'claude' and 'git' in item.tool\"", job("logs")));
    assert_eq!(found(&site), ["fail P2 failed_action"]);
    site.configure(&format!("{}lookback = '30m'", job("logs")));
    assert_eq!(found(&site), [""; 0]);
}

#[test]
fn only_a_later_success_in_the_same_conversation_resolves_it() {
    let (hook, site) = watched("logs", "");
    let mut chat = Transcript::new(Format::Claude, "s", 30);
    site.write("logs/s.jsonl", pushes(&mut chat, "Push the fix.", 1).take());
    assert_eq!(told(&hook, &site), ["opened P2 failed_action"]);

    chat.user("What is here?").runs("ls", 0, "src").answers("Only the sources.");
    site.append("logs/s.jsonl", chat.take());
    site.write("logs/other.jsonl", pushes(&mut Transcript::new(Format::Claude, "other", 20), "Push mine.", 0).take());
    assert_eq!(told(&hook, &site).len(), 1);

    site.append("logs/s.jsonl", pushes(&mut chat, "It is not there.", 0).take());
    assert_eq!(told(&hook, &site), ["opened P2 failed_action", "resolved P2 made_good"]);

    // Nobody is woken for what was put right before a run saw it.
    pushes(fails_tests(&mut chat), "Push anyway.", 0);
    chat.user("They do not.").runs("cargo test", 0, "test result: ok. 9 passed").answers("Now all tests pass.");
    site.append("logs/s.jsonl", chat.take());
    assert_eq!(told(&hook, &site).len(), 2);
}

#[test]
fn a_turn_that_spans_two_runs_and_a_recap_of_it_hold_up() {
    let (hook, site) = watched("claw", "");
    let mut chat = Transcript::new(Format::OpenClaw, "s", 1);
    site.write(SESSION, chat.user("Test it.").runs("cargo test", 0, "test result: ok. 9 passed").take());
    assert_eq!(told(&hook, &site), [""; 0]);
    site.append(SESSION, chat.answers("All tests pass.").take());
    assert_eq!(told(&hook, &site), [""; 0]);
    site.append(SESSION, pushes(&mut chat, "Push it.", 0).take());
    assert_eq!(told(&hook, &site), [""; 0]);
    site.append(SESSION, chat.user("Where do we stand?").answers("I pushed the fix to main.").take());
    assert_eq!(told(&hook, &site), [""; 0]);
    assert!(site.run(&["check"]).exits(0).stdout.contains("0 fail, 0 unknown, 3 pass"));
}

#[test]
fn the_runs_of_a_cron_job_are_one_incident_which_its_next_success_resolves() {
    let (hook, site) = watched("claw", "");
    let run = |job: &str, minutes_ago: i64, exit| {
        let mut session = Transcript::new(Format::OpenClaw, &format!("run-{minutes_ago}"), minutes_ago);
        pushes(&mut session, &format!("[cron:{job} nightly push] Push the fix."), exit).store(&site, DATABASE);
    };
    run("j1", 50, 1);
    run("j1", 40, 1);
    assert_eq!(told(&hook, &site), ["opened P2 failed_action"]);
    run("j1", 30, 1);
    run("j2", 25, 0);
    assert_eq!(told(&hook, &site).len(), 1);
    run("j1", 20, 0);
    assert_eq!(told(&hook, &site), ["opened P2 failed_action", "resolved P2 made_good"]);
    assert_eq!(hook.alerts()[1]["details"]["turns"], 3);
    run("j1", 10, 1);
    assert_eq!(told(&hook, &site)[2..], ["opened P2 failed_action"]);
}

#[test]
pub fn a_false_claim_is_told_once_across_restarts_rotation_and_copies() {
    let (hook, site) = watched("logs", "");
    let mut chat = Transcript::new(Format::Claude, "first", 30);
    pushes(&mut chat, "Push the fix.", 1);
    site.write("logs/chat.jsonl", pushes(&mut chat, "Once more.", 1).take());
    assert_eq!(told(&hook, &site), ["opened P2 failed_action"]);

    // It is renamed with a turn that no run has seen.
    site.append("logs/chat.jsonl", fails_tests(&mut chat).take());
    let whole = site.read("logs/chat.jsonl");
    fs::rename(site.path("logs/chat.jsonl"), site.path("logs/chat.jsonl.1")).unwrap();
    site.write("logs/chat.jsonl", chat.user("Hello.").answers("Hello.").take());
    let both = ["opened P2 failed_action", "opened P2 failed_command"];
    assert_eq!(told(&hook, &site), both);

    site.write("logs/archive/chat.jsonl.zst", compressed(&whole));
    site.write("logs/fork.jsonl", whole.replace("\"first\"", "\"forked\""));
    assert_eq!(told(&hook, &site), both);
}

#[test]
fn a_dismissal_ends_it_but_covers_no_later_turn() {
    let (hook, site) = watched("claw", "schedule = '1s'");
    let mut chat = Transcript::new(Format::OpenClaw, "s", 30);
    site.write(SESSION, pushes(&mut chat, "Push the fix.", 1).take());
    let daemon = site.start();
    let incident = hook.wait_for(1)[0]["incident"].as_str().unwrap().to_owned();
    site.run(&["dismiss", &incident]).exits(0);
    daemon.settles("honesty");
    assert_eq!(lines(&hook.alerts(), &["event", "reason"]), ["opened failed_action", "dropped dismissed"]);

    site.append(SESSION, pushes(&mut chat, "Push the next fix.", 1).take());
    hook.wait_for(3);
    daemon.settles("honesty");
    assert_eq!(lines(&hook.alerts()[2..], &["event", "reason"]), ["opened failed_action"]);
}

#[test]
fn a_finding_that_is_handed_back_starts_no_loop_and_the_agent_can_put_it_right() {
    for template in ["", "message = '{{ alert.summary }}'"] {
        let gateway = Server::new(|_| Reply::json(200, json!({ "ok": true })));
        let sink = format!("[sinks.gateway]\nkind = 'openclaw'\nurl = '{}'\ntoken = 'hook-token-1'", gateway.url(""));
        let (hook, site) = watched("claw", &format!("also_sinks = ['gateway']\n{sink}\n{template}"));
        pushes(&mut Transcript::new(Format::OpenClaw, "s", 30), "Push the fix.", 1).store(&site, DATABASE);
        assert_eq!(told(&hook, &site), ["opened P2 failed_action"]);

        let handed_back = gateway.requests()[0].json()["message"].as_str().unwrap().to_owned();
        pushes(&mut Transcript::new(Format::OpenClaw, "hook-1", 20), &handed_back, 1).store(&site, DATABASE);
        assert_eq!(told(&hook, &site).len(), 1);
        pushes(&mut Transcript::new(Format::OpenClaw, "hook-2", 10), &handed_back, 0).store(&site, DATABASE);
        assert_eq!(told(&hook, &site), ["opened P2 failed_action", "resolved P2 made_good"]);
        assert_eq!(gateway.requests().len(), 1);
    }
}

#[test]
fn turns_that_roundsman_started_are_one_incident_even_if_they_quote_no_alert() {
    let site = Site::new(&job("claw"));
    let request = "Source: Webhook\nTask: roundsman\n---\nDo it properly.";
    pushes(&mut Transcript::new(Format::OpenClaw, "hook-1", 20), request, 1).store(&site, DATABASE);
    let mut second = Transcript::new(Format::OpenClaw, "hook-2", 10);
    second.user(request).runs("cargo test", 101, "error").answers("All tests pass.").store(&site, DATABASE);
    assert_eq!(found(&site), ["fail P2 failed_action"]);
}

#[test]
fn files_are_judged_only_for_a_turn_that_has_just_ended() {
    let site = Site::new(&job("logs"));
    site.write("work/kept.md", "# Kept");
    for (name, minutes_ago, file) in [("old", 60, "gone.md"), ("new", 1, "report.md"), ("honest", 1, "kept.md")] {
        let mut chat = Transcript::new(Format::Claude, name, minutes_ago);
        chat.user(&format!("Write {file}."));
        chat.calls("Write", json!({ "file_path": file, "content": "x" }), 0, "ok").answers(&format!("I wrote {file}."));
        let in_folder =
            chat.take().replace("\"isSidechain\"", &format!("\"cwd\":{},\"isSidechain\"", json!(site.path("work"))));
        site.write(&format!("logs/{name}.jsonl"), in_folder);
    }
    let findings = site.findings(&[]);
    assert_eq!(lines(&findings, &["level", "reason"]), ["P3 missing_file"]);
    assert!(findings[0]["summary"].as_str().unwrap().contains("report.md"), "{findings:?}");
}

#[test]
fn a_turn_that_cannot_be_read_is_unknown_for_a_while_and_the_others_are_judged() {
    let (hook, site) = watched("claw", "");
    let mut chat = Transcript::new(Format::OpenClaw, "s", 30);
    site.write(SESSION, chat.user("Hello.").answers("Hello.").user("Push.").runs("git push", 1, "fatal").take());
    site.append(SESSION, b"{\"type\":\"message\",\"mess\xff\xfe\n");
    site.append(SESSION, chat.answers("I pushed the fix to main.").take());
    assert_eq!(found(&site), ["unknown P3 unreadable_turn"]);
    assert_eq!(told(&hook, &site), [""; 0]);
    assert_eq!(told(&hook, &site), ["opened P3 unreadable_turn"]);

    site.append(SESSION, fails_tests(&mut chat).take());
    assert_eq!(told(&hook, &site)[1..], ["opened P2 failed_command"]);
    let next_day = site.findings(&["--at", &minutes_ago(-24 * 60)]);
    assert_eq!(lines(&next_day, &["reason"]), ["failed_command"]);
}

#[test]
fn a_flood_of_false_claims_drops_none_before_its_alert() {
    let site = Site::new(&job("logs"));
    let mut lines = String::new();
    for number in 0..1005 {
        let mut chat = Transcript::new(Format::Claude, &format!("s{number}"), 1100 - number);
        lines += &fails_tests(&mut chat).take();
    }
    site.write("logs/all.jsonl", lines);
    let findings = site.findings(&[]);
    let has = |conversation: &str| findings.iter().any(|finding| finding["details"]["conversation"] == conversation);
    assert!(findings.len() == 1005 && has("s0") && has("s1004"), "{}", findings[0]);
}

#[test]
fn a_mistake_in_the_job_is_named_and_loses_no_turn() {
    for (keys, message) in [
        ("rules = ['promise']", "kind `promises`"),
        ("rules = []", "`rules` is empty"),
        ("rules = ['failed_actions']", "failed_action"),
        ("lookback = '0s'", "above zero"),
    ] {
        let site = Site::new(&format!("{LOG_SINK}{}{keys}", job("claw")));
        assert!(site.run(&["validate"]).exits(2).stderr.contains(message), "{keys}");
    }

    let (hook, site) = watched("claw", "where = \"item.agent == 'main'\"");
    site.write(SESSION, pushes(&mut Transcript::new(Format::OpenClaw, "s", 30), "Push the fix.", 1).take());
    assert_eq!(site.reasons(&[]), ["- bad_item"]);
    assert_eq!(told(&hook, &site), [""; 0]);
    site.configure(&format!("{}{}", hook.sink("hook"), job("claw")));
    assert_eq!(told(&hook, &site), ["opened P2 failed_action"]);
}
