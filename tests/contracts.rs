//! Work under a contract: each way in which "done" has been untrue.

use std::sync::{Arc, Mutex};

use crate::support::{
    http::fetch,
    site::{REPORTER, Ran},
    *,
};

/// The work appends its key to `posts`, and the check looks for it there.
pub const POST: &str = "echo \"$ROUNDSMAN_KEY\" >> posts";
pub const IS_LISTED: &str = "[[tasks.publish.after]]\nname = 'post is listed'\nprobe = { kind = 'command', argv = ['cat', 'posts'] }\nexpect = 'run.key in result.stdout'\n";

pub fn publishing(hook: &Hook, keys: &str, checks: &str) -> Site {
    let site = Site::new(&format!("{}[tasks.publish]\n{keys}\n{checks}", hook.sink("hook")));
    site.write("posts", "");
    site
}

pub fn exec(site: &Site, key: &str, script: &str) -> Ran {
    site.run(&["exec", "publish", "--key", key, "--receipt", "receipt.json", "--", "sh", "-c", script])
}

pub fn receipt(site: &Site, keys: &[&str]) -> String {
    lines(&[serde_json::from_str(&site.read("receipt.json")).unwrap()], keys).remove(0)
}

pub fn begin(site: &Site, key: &str) -> String {
    site.run(&["begin", "publish", "--key", key]).exits(0).json()["run"].as_str().unwrap().to_owned()
}

pub fn post(site: &Site, path: &str, body: &str) -> http::Fetched {
    fetch("POST", &site.url(&format!("/api/v1/{path}")), &[("authorization", &format!("Bearer {REPORTER}"))], body)
}

#[track_caller]
pub fn told(hook: &Hook, daemon: &Daemon, count: usize) -> Vec<String> {
    hook.wait_for(count);
    daemon.drains();
    lines(&hook.alerts(), &["event", "level", "reason"])
}

#[test]
pub fn work_does_not_start_while_its_tool_server_is_down() {
    let (hook, tools) = (Hook::new(), Server::new(|_| Reply::new(200, "up")));
    let before = format!(
        "[[tasks.publish.before]]\nname = 'tools are up'\nprobe = {{ kind = 'http', url = '{}' }}\nexpect = 'result.status == 200'\n",
        tools.url("/")
    );
    let site = publishing(&hook, "max_attempts = 1", &(before + IS_LISTED));
    let daemon = site.start();
    tools.stop();
    for _ in 0..2 {
        assert!(exec(&site, "a", POST).exits(1).stderr.contains("tools are up"));
    }
    assert_eq!((site.read("posts"), told(&hook, &daemon, 1)), (String::new(), vec!["opened P2 precheck".to_owned()]));
    tools.start();
    exec(&site, "a", POST).exits(0);
    assert_eq!(receipt(&site, &["attempt", "state", "verified"]), "1 completed true");
    assert_eq!(hook.wait_for(2)[1]["event"], "resolved");
}

#[test]
pub fn work_does_not_start_on_the_wrong_account() {
    let (hook, platform) = (Hook::new(), Server::new(|_| Reply::json(200, json!({ "account_id": "personal" }))));
    let before = format!(
        "[[tasks.publish.before]]\nname = 'right account'\nprobe = {{ kind = 'http', url = '{}' }}\nexpect = 'result.json.account_id == run.params.account'",
        platform.url("/me")
    );
    let site = publishing(&hook, "once = true", &before);
    let daemon = site.start();
    site.run(&["exec", "publish", "--key", "a", "--param", "account=brand", "--", "sh", "-c", POST]).exits(1);
    assert_eq!(told(&hook, &daemon, 1), ["opened P2 precheck"]);
    assert_eq!(post(&site, "runs", r#"{"task": "publish", "key": "b"}"#).status, 412);
    assert!(site.run(&["exec", "publish", "--", "sh", "-c", POST]).exits(2).stderr.contains("key"));
    assert_eq!((site.read("posts").as_str(), daemon.page(&format!("/ping/{REPORTER}/publish")).status), ("", 409));
}

#[test]
pub fn a_timeout_that_is_retried_posts_once() {
    let hook = Hook::new();
    let site = publishing(&hook, "once = true\nmax_runtime = '2s'", IS_LISTED);
    let daemon = site.start();
    for _ in 0..4 {
        exec(&site, "a", &format!("{POST}; exec sleep 600")).exits(0);
    }
    assert_eq!(
        (site.read("posts"), receipt(&site, &["replayed", "verified", "reason"])),
        ("a\n".into(), "true true doer_failed".into())
    );
    site.run(&["begin", "publish", "--key", "a"]).exits(4);
    assert_eq!(told(&hook, &daemon, 1), ["opened P3 doer_failed"]);
}

#[test]
pub fn an_unknown_outcome_waits_for_a_person() {
    let hook = Hook::new();
    let site = publishing(&hook, "once = true", IS_LISTED);
    let daemon = site.start();
    exec(&site, "a", "exit 1").exits(3);
    let run = receipt(&site, &["run"]);
    exec(&site, "a", POST).exits(1);
    assert_eq!(
        (site.read("posts"), told(&hook, &daemon, 1)),
        (String::new(), vec!["opened P2 outcome_unknown".to_owned()])
    );
    assert_eq!(post(&site, &format!("runs/{run}/decide"), r#"{"decision": "complete", "note": "mine"}"#).status, 403);
    site.run(&["decide", &run, "--retry", "--note", "not there"]).exits(0);
    exec(&site, "a", "exit 1").exits(3);
    assert_eq!(post(&site, &format!("runs/{run}/report"), "{}").status, 409);
    site.run(&["decide", &receipt(&site, &["run"]), "--complete", "--note", "posted by hand"]).exits(0);
    exec(&site, "a", POST).exits(0);
    assert_eq!(receipt(&site, &["attempt", "ok", "verified", "replayed"]), "2 true false true");
    wait_until("the incident to end", || list(&daemon.status()["incidents"]).is_empty());
}

#[test]
pub fn a_review_with_no_evidence_does_not_pass() {
    let hook = Hook::new();
    let site = publishing(&hook, "evidence = { screenshot = 'file', tests = 'command' }", "");
    let daemon = site.start();
    site.write("empty.png", "");
    site.write("shot.png", "<script>pixels</script>");
    let review = |key, file, tests, code| {
        let run = begin(&site, key);
        site.run(&["evidence", &run, "screenshot", "--file", file]);
        site.run(&["evidence", &run, "tests", "--", "sh", "-c", tests]);
        site.run(&["finish", &run]).exits(code).json()
    };
    let receipts = [
        site.run(&["finish", &begin(&site, "none")]).exits(1).json(),
        review("empty", "empty.png", "echo 9 passed", 1),
        review("red", "shot.png", "echo 1 failed; exit 1", 1),
        review("green", "shot.png", "echo '<b>9 passed'", 0),
    ];
    assert_eq!(
        lines(&receipts, &["state", "reason", "verified"]),
        [
            "needs_human no_evidence false",
            "needs_human no_evidence false",
            "needs_human unverified false",
            "completed - false"
        ]
    );
    assert_eq!(told(&hook, &daemon, 3), ["opened P2 no_evidence", "opened P2 no_evidence", "opened P2 unverified"]);
    let run = receipts[3]["run"].as_str().unwrap();
    let page = daemon.page(&format!("/runs/{run}")).body;
    assert!(page.contains("shot.png") && page.contains("9 passed") && !page.contains("<b>9"), "{page}");
    let file = daemon.api("GET", &format!("runs/{run}/evidence/screenshot"), "");
    assert_eq!(
        (file.body.as_str(), file.headers["content-type"].to_str().unwrap()),
        ("<script>pixels</script>", "application/octet-stream")
    );
}

#[test]
pub fn retests_are_capped_and_one_that_passes_completes_its_key_everywhere() {
    let hook = Hook::new();
    let site = publishing(&hook, "idempotent = true\nretry_unverified = true", IS_LISTED);
    let daemon = site.start();
    for _ in 0..15 {
        exec(&site, "deep", "echo try >> tries").exits(1);
    }
    assert_eq!(site.read("tries").lines().count(), 3);
    assert_eq!(told(&hook, &daemon, 1).last().unwrap().split(' ').next_back(), Some("attempts_exhausted"));

    let first = begin(&site, "mended");
    site.run(&["finish", &first]).exits(1);
    exec(&site, "mended", POST).exits(0);
    assert_eq!(site.run(&["show", &first]).json()["key_state"], "completed");
    assert_eq!(
        lines(list(&site.run(&["runs", "--json"]).json()["runs"]), &["key", "attempt", "state"]),
        ["mended 2 completed", "deep 3 needs_human"]
    );
    assert_eq!(lines(list(&daemon.status()["incidents"]), &["reason"]), ["attempts_exhausted"]);
    assert!(daemon.page("/jobs/tasks.publish").body.contains("mended"));
}

#[test]
pub fn a_claimed_commit_is_read_back() {
    let hook = Hook::new();
    let checks = "[[tasks.publish.after]]\nname = 'one row'\nexpect = 'run.claim.affected_rows == 1'\n\
        [[tasks.publish.after]]\nname = 'row carries the key'\nexpect = 'result.rows | length == 1'\n\
        probe = { kind = 'sql', url = 'sqlite:app.db', query = 'SELECT id FROM orders WHERE op = ?', params = ['run.key'] }";
    let site = publishing(&hook, "once = true", checks);
    site.sqlite("app.db").execute("CREATE TABLE orders (id, op); INSERT INTO orders VALUES (1, 'real')");
    let daemon = site.start();
    let claim = r#"echo '{"claim": {"affected_rows": 1}}' > "$ROUNDSMAN_RESULT""#;
    exec(&site, "x' OR '1'='1", claim).exits(1);
    assert_eq!(receipt(&site, &["state", "reason"]), "needs_human unverified");
    exec(&site, "real", claim).exits(0);
    assert_eq!(told(&hook, &daemon, 1), ["opened P2 unverified"]);
}

#[test]
pub fn a_completed_run_is_announced_to_who_asks_and_is_watched() {
    let (hook, supervisor, listed) =
        (Hook::new(), Hook::new(), Arc::new(Mutex::new(vec![json!([]), json!([7]), json!([])])));
    let platform = Server::new(move |_| Reply::json(200, listed.lock().unwrap().pop().unwrap_or(json!([]))));
    let after = format!(
        "[[tasks.publish.after]]\nname = 'listed'\nprobe = {{ kind = 'http', url = '{}' }}\nexpect = 'run.params.note in result.json'\npoll_for = '8s'\n{}events = ['completed']",
        platform.url("/"),
        supervisor.sink("supervisor")
    );
    let site = publishing(&hook, "watch = '3s'", &after);
    let daemon = site.start();
    let run = begin(&site, "a");
    site.run(&["finish", &run, "--param", "note:=7"]).exits(0);
    site.run(&["finish", &run, "--param", "note:=7"]).exits(0);
    assert_eq!(lines(&supervisor.wait_for(1), &["event", "job"]), ["completed tasks.publish"]);
    assert_eq!(lines(&hook.wait_for(1), &["event", "level"]), ["opened P2"]);
    daemon.drains();
    assert_eq!(supervisor.alerts().len(), 1);
}

#[test]
pub fn a_stuck_idempotent_run_is_stopped_and_requeued() {
    let hook = Hook::new();
    let site = publishing(&hook, "idempotent = true\nmax_runtime = '2s'\non_stuck = 'requeue'", IS_LISTED);
    let _daemon = site.start();
    exec(&site, "a", "echo halfway >&2; exec sleep 600").exits(1);
    let pending = site.run(&["runs", "--state", "pending", "--json"]).json();
    assert_eq!(lines(list(&pending["runs"]), &["key", "reason"]), ["a requeued"]);
    assert!(pending["runs"][0]["snapshot"].to_string().contains("halfway"), "{pending}");
    exec(&site, "a", POST).exits(0);
    assert_eq!(receipt(&site, &["attempt", "state"]), "2 completed");
}

#[test]
pub fn an_old_failed_key_does_not_hide_a_later_silence() {
    let hook = Hook::new();
    let site = publishing(&hook, "interval = '3s'", IS_LISTED);
    let daemon = site.start();
    exec(&site, "a", "true").exits(1);
    exec(&site, "b", POST).exits(0);
    assert_eq!(told(&hook, &daemon, 2), ["opened P2 unverified", "opened P3 stale"]);
}

#[test]
pub fn only_its_own_decision_or_the_next_verified_run_ends_the_trouble_of_a_run_with_no_key() {
    for keys in ["", "idempotent = true\non_stuck = 'requeue'"] {
        let site = publishing(&Hook::new(), keys, IS_LISTED);
        let daemon = site.start();
        let unkeyed = |script| site.run(&["exec", "publish", "--receipt", "receipt.json", "--", "sh", "-c", script]);
        unkeyed("true").exits(1);
        let older = receipt(&site, &["run"]);
        unkeyed("true").exits(1);
        site.run(&["decide", &older, "--complete", "--note", "seen"]).exits(0);
        exec(&site, "other", POST).exits(0);
        assert_eq!(lines(list(&daemon.status()["incidents"]), &["subject", "reason"]), ["publish unverified"]);
        unkeyed(POST).exits(0);
        assert_eq!(daemon.status()["incidents"], json!([]));
    }
}

#[test]
pub fn a_ping_cannot_skip_the_checks() {
    let hook = Hook::new();
    let site = publishing(&hook, "", &IS_LISTED.replace("run.key", "\"post\""));
    let daemon = site.start();
    assert_eq!(daemon.page(&format!("/ping/{REPORTER}/publish")).status, 200);
    assert_eq!(told(&hook, &daemon, 1), ["opened P2 unverified"]);
    site.write("posts", "post");
    assert_eq!(daemon.page(&format!("/ping/{REPORTER}/publish/fail")).status, 200);
    assert_eq!(sorted(told(&hook, &daemon, 3))[1..], ["opened P3 doer_failed", "resolved P2 on_time"]);
}

#[test]
pub fn a_key_outlives_retention_however_it_was_completed() {
    let before = "[[tasks.publish.before]]\nexpect = \"run.key != 'by-hand'\"\n";
    let site = Site::new(&format!("retention = '1s'\n{}[tasks.publish]\n{before}{IS_LISTED}", site::LOG_SINK));
    let daemon = site.start();
    exec(&site, "by-hand", POST).exits(1);
    site.run(&["decide", &receipt(&site, &["run"]), "--complete", "--note", "done by hand"]).exits(0);
    exec(&site, "a", POST).exits(0);
    site.run(&["exec", "publish", "--", "sh", "-c", POST]).exits(0);
    wait_until("pruning", || list(&daemon.api("GET", "runs", "").json()["runs"]).len() < 3);
    assert_eq!(["by-hand", "a"].map(|key| site.run(&["begin", "publish", "--key", key]).code), [4, 4]);
}

#[test]
pub fn a_retry_gets_the_same_input_or_is_not_made() {
    let site = publishing(&Hook::new(), "idempotent = true", "");
    let _daemon = site.start();
    site.write("input", "rows\n");
    let work = "exec publish --key $1 -- sh -c 'cat >> $ROUNDSMAN_KEY; test -e $ROUNDSMAN_KEY.once || { touch $ROUNDSMAN_KEY.once; exit 124; }'";
    for (key, script, code, read) in [
        ("file", format!("$0 {work} < input"), 0, "rows\nrows\n"),
        ("pipe", format!("cat input | $0 {work}"), 3, "rows\n"),
    ] {
        let mut shell = std::process::Command::new("sh");
        shell.args(["-c", &script, env!("CARGO_BIN_EXE_roundsman"), key]).current_dir(site.path(""));
        Ran::of(shell.env("ROUNDSMAN_CONFIG", site.path("roundsman.toml"))).exits(code);
        assert_eq!(site.read(key), read);
    }
}

#[test]
pub fn a_key_that_waits_is_an_incident_again_when_its_task_comes_back() {
    let hook = Hook::new();
    let site = publishing(&hook, "", IS_LISTED);
    let (daemon, whole) = (site.start(), site.read("roundsman.toml"));
    exec(&site, "a", "true").exits(1);
    hook.wait_for(1);
    site.configure(&hook.sink("hook"));
    daemon.reload();
    hook.wait_for(2);
    site.write("roundsman.toml", whole);
    daemon.reload();
    hook.expect(&["a opened", "a dropped", "a opened"]);
}

#[test]
pub fn bad_requests_are_refused_and_params_stay_data() {
    let (hook, platform) = (Hook::new(), Server::new(|_| Reply::new(200, "ok")));
    let before = format!(
        "[[tasks.publish.before]]\nname = 'account'\nprobe = {{ kind = 'http', url = '{}' }}\nexpect = 'result.status == 200'",
        platform.url("/users/{{ run.params.id }}/notes?q={{ run.params.id }}")
    );
    let site = publishing(&hook, "", &before);
    let daemon = site.start();
    let opening = |key: &str, id: &str| json!({ "task": "publish", "key": key, "params": { "id": id } }).to_string();
    let run = post(&site, "runs", &opening("a", "../x?y=1&z#")).json()["run"].as_str().unwrap().to_owned();
    assert_eq!(post(&site, "runs", &opening("b", "..")).status, 412);
    let asked: Vec<_> = platform.requests().into_iter().map(|request| request.path).collect();
    assert_eq!(asked, ["/users/..%2Fx%3Fy%3D1%26z%23/notes?q=..%2Fx%3Fy%3D1%26z%23"]);

    assert_eq!(
        fetch("POST", &site.url("/api/v1/runs"), &[("authorization", "Bearer wrong")], &opening("c", "1")).status,
        401
    );
    assert_eq!(fetch("POST", &site.url("/api/v1/runs"), &[], &opening("c", "1")).status, 401);
    for (path, body, status) in [
        ("runs".to_owned(), r#"{"task": "other"}"#.to_owned(), 404),
        ("runs".into(), r#"{"task": "#.into(), 400),
        ("runs".into(), opening("c", &"x".repeat(100_000)), 413),
        ("runs".into(), opening("a", "other"), 409),
        ("runs/r_none/finish".into(), "{}".into(), 404),
        (format!("runs/{run}/finish"), r#"{"verified": true}"#.into(), 400),
        (format!("runs/{run}/finish"), r#"{"params": {"id": "other"}}"#.into(), 409),
    ] {
        let answer = post(&site, &path, &body);
        assert_eq!((answer.status, answer.json()["error"].is_string()), (status, true), "{path}: {}", answer.body);
    }
    site.write("large", vec![1; 9 << 20]);
    assert!(site.run(&["evidence", &run, "dump", "--file", "large"]).exits(2).stderr.contains("8 MiB"));
    assert_eq!(daemon.api("GET", &format!("runs/{run}"), "").json()["state"], "executing");
}

#[test]
fn a_step_can_be_redone_in_the_open_and_a_claim_is_checked() {
    let hook = Hook::new();
    let check =
        "[[tasks.publish.after]]\nname = 'one row'\nexpect = 'run.claim.rows == 1'\n[tasks.other]\ninterval = '1h'";
    let site = publishing(&hook, "evidence = { tests = 'command' }", check);
    let daemon = site.start();
    let finish = |key, ending: &[&str], code| {
        let run = begin(&site, key);
        assert!(site.run(&["report", "other", "--run", &run, "--ok"]).exits(2).stderr.contains("`publish`"));
        site.run(&["evidence", &run, "tests", "--", "false"]).exits(1);
        let again = r#"{"step": "tests", "command": {"argv": ["make"], "exit_code": 0}}"#;
        assert!(post(&site, &format!("runs/{run}/evidence"), again).status < 300);
        site.run(&[&["finish", &run], ending].concat()).exits(code).json()
    };
    let receipts = [
        finish("a", &["--claim", r#"{"rows": 1}"#], 0),
        finish("b", &["--claim", r#"{"rows": 0}"#], 1),
        finish("c", &["--claim", r#"{"rows": 0}"#, "--fail"], 3),
    ];
    assert_eq!(
        lines(&receipts, &["state", "reason"]),
        ["completed -", "needs_human unverified", "needs_human outcome_unknown"]
    );
    assert_eq!(receipts[0]["evidence"][0]["earlier_failures"], 1);
    assert_eq!(told(&hook, &daemon, 2), ["opened P2 unverified", "opened P2 outcome_unknown"]);

    site.run(&["decide", receipts[1]["run"].as_str().unwrap(), "--abandon", "--note", "not needed"]).exits(0);
    assert_eq!(hook.wait_for(3)[2]["event"], "dropped");
    assert_eq!(site.run(&["begin", "publish", "--key", "b"]).exits(1).json()["reason"], "abandoned");
}
