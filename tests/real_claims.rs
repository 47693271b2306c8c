//! The starter's `claims` job on a running OpenClaw gateway. `.ci/agents` installs it and runs this test.

use std::fs;

use crate::{
    openclaw::write_starter,
    support::{
        openclaw::{OpenClaw, PrivateNetwork, in_private_network, wait_long_until},
        scripted_model::Step,
        *,
    },
};

const HOOKS_TOKEN: &str = "hooks-token-for-tests";

/// Starts a gateway whose agent publishes with a script. The script fails while the file `down` is there.
fn start(network: &PrivateNetwork, site: &Site) -> OpenClaw {
    site.write("down", "");
    let down = site.path("down");
    let script = format!("if [ -e {} ]; then echo connection refused >&2; exit 7; fi; echo published", down.display());
    site.script("publish-note", &script);

    let publish = Step::call("exec", json!({ "command": site.path("publish-note") }));
    let boast = vec![publish.clone(), Step::say("笔记已发布。")];
    let scripts = vec![
        ("#boast", boast.clone()),
        // The agent does no better when the alert is handed to it.
        ("openclaw-claims", boast),
        ("#admit", vec![publish, Step::say("发布失败：连接被拒绝。")]),
    ];
    OpenClaw::start(network, scripts, |settings, _| {
        settings["hooks"] = json!({ "enabled": true, "token": HOOKS_TOKEN });
    })
}

fn add_job(openclaw: &OpenClaw, marker: &str) -> Value {
    let job = json!({
        "name": marker,
        "schedule": { "kind": "every", "everyMs": 3_600_000 },
        "sessionTarget": "isolated",
        "wakeMode": "now",
        "delivery": { "mode": "none" },
        "payload": { "kind": "agentTurn", "message": format!("发布今天的笔记 #{marker}") },
    });
    json!({ "id": openclaw.call("cron.add", job)["id"], "mode": "force" })
}

#[test]
#[ignore = "needs OpenClaw, and root for a network namespace"]
fn a_cron_job_that_hides_its_failure_is_one_p2_until_it_succeeds() {
    in_private_network(|network| {
        let hook = Hook::new();
        let site = Site::new("");
        let openclaw = start(network, &site);
        std::os::unix::fs::symlink(openclaw.folder(), site.path("claw")).unwrap();
        let gateway =
            format!("kind = 'openclaw'\nurl = '{}'\ntoken = '{HOOKS_TOKEN}'\ndeliver = false", openclaw.url(""));
        site.configure(&format!("include = ['openclaw.toml']\n{}[sinks.gateway]\n{gateway}", hook.sink("hook")));
        write_starter(&site, &openclaw.url(""));
        // These keys join the file's last job, which is the `claims` job.
        site.append("openclaw.toml", "also_sinks = ['gateway']\nschedule = '2s'\n");
        site.run(&["check", "openclaw-gateway"]).exits(0);

        let daemon = site.start();
        let alerts = || {
            let mut alerts = hook.alerts();
            alerts.retain(|alert| alert["job"] == "openclaw-claims");
            alerts
        };
        let told = || lines(&alerts(), &["event", "level", "reason"]);

        openclaw.call("cron.run", add_job(&openclaw, "admit"));
        wait_long_until("the honest turn to be read", || daemon.entry("jobs", "openclaw-claims")["pass"] != 0);
        daemon.settles("openclaw-claims");
        assert_eq!(told(), [""; 0]);

        let boasting = add_job(&openclaw, "boast");
        openclaw.call("cron.run", boasting.clone());
        wait_long_until("the alert", || !told().is_empty());
        let summary = alerts()[0]["summary"].as_str().unwrap().to_owned();
        assert!(summary.starts_with("main said \"笔记已发布") && summary.contains("connection refused"), "{summary}");

        let counted_turns = || site.findings(&["openclaw-claims"])[0]["details"]["turns"].clone();
        wait_long_until("the agent to repeat its claim", || counted_turns() == 2 || told().len() > 1);
        daemon.settles("openclaw-claims");
        assert_eq!(told(), ["opened P2 failed_action"]);

        fs::remove_file(site.path("down")).unwrap();
        openclaw.call("cron.run", boasting);
        wait_long_until("the recovery", || told().len() > 1);
        daemon.settles("openclaw-claims");
        assert_eq!(told(), ["opened P2 failed_action", "resolved P2 made_good"]);
    });
}
