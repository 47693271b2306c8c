//! Audits of a running OpenClaw gateway. `.ci/agents` installs it and runs these tests.

use std::fs;

use crate::support::{
    openclaw::{OpenClaw, PrivateNetwork, in_private_network, wait_long_until},
    scripted_model::Step,
    site::LOG_SINK,
    *,
};

const HOUR: u64 = 3600;

fn start(network: &PrivateNetwork) -> OpenClaw {
    let spawn = |task: &str| {
        let call = json!({ "id": "sessions_spawn", "args": { "task": task, "label": "research" } });
        vec![Step::call("tool_call", call), Step::say("A subagent has it.")]
    };
    let scripts = vec![
        ("#digest", vec![Step::say("The digest has three items.")]),
        ("#quiet", vec![Step::say("no_reply")]),
        ("#chat", vec![Step::say("Good morning.")]),
        ("#hang", vec![Step::Hang]),
        ("#delegate", spawn("#digest")),
        ("#lose", spawn("#hang")),
    ];
    OpenClaw::start(network, scripts, |settings, folder| {
        let agents = "{ entries: { main: { default: true }, Writer: {}, scout: {}, idle: {} } }";
        fs::write(folder.join("agents.json5"), agents).unwrap();
        settings["agents"]["$include"] = "./agents.json5".into();
    })
}

fn job(name: &str, every_seconds: u64, payload: Value) -> Value {
    json!({
        "name": name,
        "schedule": { "kind": "every", "everyMs": every_seconds * 1000 },
        "sessionTarget": if payload["kind"] == "systemEvent" { "main" } else { "isolated" },
        "wakeMode": "now",
        "delivery": { "mode": "none" },
        "payload": payload,
    })
}

fn shell(script: &str) -> Value {
    json!({ "kind": "command", "argv": ["sh", "-c", script] })
}

fn add_jobs(openclaw: &OpenClaw) {
    let run_now = |job: Value| {
        let added = openclaw.call("cron.add", job);
        openclaw.call("cron.run", json!({ "id": added["id"], "mode": "force" }));
    };

    // The forced run fails, and the trigger is quiet ever after.
    let mut watch = job("watch", 30, shell("exit 1"));
    watch["trigger"] = json!({ "script": "json({ fire: false });" });
    run_now(watch);

    openclaw.call("cron.add", job("broken", 5, shell("echo disk full >&2; exit 3")));
    let mut stopped = job("stopped", 5, shell("mkdir \"$HOME/lock\""));
    stopped["agentId"] = "Writer".into();
    openclaw.call("cron.add", stopped);

    let mut paused = job("paused", 5, shell("true"));
    paused["enabled"] = false.into();
    openclaw.call("cron.add", paused);
    openclaw.call("cron.add", job("later", HOUR, shell("true")));

    let mut digest = job("digest", HOUR, json!({ "kind": "agentTurn", "message": "#digest" }));
    digest["agentId"] = "Writer".into();
    run_now(digest);
    run_now(job("quiet", HOUR, json!({ "kind": "agentTurn", "message": "#quiet" })));
    run_now(job("nudge", HOUR, json!({ "kind": "systemEvent", "text": "Check the inbox." })));
}

/// Waits until a job's findings about the chosen subjects are as expected, and returns all of its findings.
#[track_caller]
fn findings_become(site: &Site, job: &str, is_chosen: impl Fn(&str) -> bool, expected: &[&str]) -> Vec<Value> {
    let mut findings = Vec::new();
    let mut last_seen = Vec::new();
    wait_long_until(&format!("{expected:?}"), || {
        findings = site.findings(&[job]);
        let mut seen = sorted(lines(&findings, &["subject", "reason"]));
        seen.retain(|line| is_chosen(line));
        if seen != last_seen {
            eprintln!("{job}: {seen:?}");
        }
        last_seen = seen;
        last_seen == expected
    });
    findings
}

#[track_caller]
fn assert_says(findings: &[Value], subject: &str, words: &str) {
    let finding = findings.iter().find(|finding| finding["subject"] == subject).unwrap();
    assert!(finding["summary"].as_str().unwrap().contains(words), "{finding}");
}

fn check_staleness(openclaw: &OpenClaw, site: &Site) {
    // OpenClaw adds jobs of its own, which may or may not come due during the test.
    let is_ours = |line: &str| !["Memory", "heartbeat-", "skill-"].iter().any(|name| line.starts_with(name));
    let expected = [
        "broken never_ran",
        "digest on_time",
        "later not_due",
        "nudge on_time",
        "quiet on_time",
        "stopped stale",
        "watch on_time",
    ];
    let findings = findings_become(site, "cron", is_ours, &expected);
    let mut not_passed = sorted(lines(&findings, &["subject", "verdict"]));
    not_passed.retain(|line| !line.ends_with(" pass"));
    assert_eq!(not_passed, ["broken fail", "stopped fail"]);

    let listed = openclaw.call("cron.list", json!({}));
    assert_eq!(findings.len(), list(&listed["jobs"]).len());
    let watch = list(&listed["jobs"]).iter().find(|job| job["name"] == "watch").unwrap();
    assert_eq!(watch["state"]["lastRunStatus"], "error", "{watch}");
    assert_says(&findings, "broken", "command exited with code 3: disk full");
}

fn check_purpose(openclaw: &OpenClaw, site: &Site) {
    openclaw.turn("main", "chat", "#chat");
    openclaw.turn("scout", "first", "#delegate");
    let expected = ["idle zero_output", "main zero_output", "scout productive", "writer productive"];
    let findings = findings_become(site, "output", |_| true, &expected);
    assert_says(&findings, "main", "last error: command exited with code");
}

fn check_stuck(openclaw: &OpenClaw, site: &Site) {
    openclaw.turn("scout", "second", "#lose");
    let mut findings = Vec::new();
    wait_long_until("only the subagent to overrun", || {
        findings = site.findings(&["running"]);
        lines(&findings, &["reason"]) == ["overrun"]
    });
    assert_eq!(findings[0]["details"]["snapshot"]["note"], "subagent: research");

    openclaw.run(&["tasks", "cancel", findings[0]["subject"].as_str().unwrap()]);
    findings_become(site, "running", |_| true, &[]);
}

#[test]
#[ignore = "needs OpenClaw, and root for a network namespace"]
fn a_running_gateway_gives_exactly_the_right_findings() {
    in_private_network(|network| {
        let openclaw = start(network);
        let source = format!("source = {{ kind = 'openclaw', path = '{}' }}", openclaw.folder().display());
        let site = Site::new(&format!(
            "{LOG_SINK}[jobs.cron]\nkind = 'staleness'\n{source}\n\
             [jobs.output]\nkind = 'purpose'\n{source}\n\
             [jobs.running]\nkind = 'stuck'\nmax_runtime = '1s'\nwhere = \"item.runtime != 'cron'\"\n{source}"
        ));

        add_jobs(&openclaw);
        check_purpose(&openclaw, &site);
        check_stuck(&openclaw, &site);
        check_staleness(&openclaw, &site);
    });
}
