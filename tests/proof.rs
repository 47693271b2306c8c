//! An `after` check proves only what the run changed.

use std::sync::atomic::{AtomicU32, Ordering};

use crate::{
    contracts::{exec, publishing, receipt},
    support::{site::REPORTER, *},
};

const FILE: &str = "probe = { kind = 'file', path = 'dump' }\nexpect = 'result.exists'";
const OUTCOME: &[&str] = &["state", "reason", "verified"];

fn with_check(check: &str) -> Site {
    let site = publishing(&Hook::new(), "", &format!("[[tasks.publish.after]]\nname = 'dumped'\n{check}"));
    site.write("dump", "yesterday");
    let yesterday = now() - chrono::TimeDelta::days(1);
    std::fs::File::options().write(true).open(site.path("dump")).unwrap().set_modified(yesterday.into()).unwrap();
    site
}

#[test]
pub fn what_was_there_before_the_work_verifies_nothing() {
    for check in [
        FILE,
        "probe = { kind = 'files', path = 'dump*' }\nexpect = 'result.rows | length > 0'",
        "probe = { kind = 'command', argv = ['cat', 'dump'] }\nexpect = \"'day' in result.stdout\"",
    ] {
        let site = with_check(check);
        let _daemon = site.start();
        exec(&site, "failed", "exit 1").exits(3);
        assert_eq!(receipt(&site, OUTCOME), "needs_human outcome_unknown false", "{check}");
        assert!(exec(&site, "idle", "true").exits(0).stderr.contains("held before the work"));
        assert_eq!(receipt(&site, OUTCOME), "completed - false", "{check}");
        assert!(receipt(&site, &["summary"]).contains("\"dumped\" proves nothing"));
        exec(&site, "real", "echo today > dump").exits(0);
        assert_eq!(receipt(&site, OUTCOME), "completed - true", "{check}");
        std::fs::remove_file(site.path("dump")).unwrap();
        exec(&site, "first", "echo today > dump; exit 1").exits(0);
        assert_eq!(receipt(&site, OUTCOME), "completed doer_failed true", "{check}");
    }
}

#[test]
fn a_file_that_is_written_again_with_the_same_contents_is_new() {
    let site = with_check(FILE);
    let _daemon = site.start();
    exec(&site, "a", "printf yesterday > dump").exits(0);
    assert_eq!(receipt(&site, OUTCOME), "completed - true");
}

#[test]
fn rows_that_were_there_verify_nothing() {
    let site = with_check(
        "probe = { kind = 'sql', url = 'sqlite:app.db', query = 'SELECT id FROM dumps' }\nexpect = 'result.rows | length > 0'",
    );
    site.sqlite("app.db").execute("CREATE TABLE dumps (id); INSERT INTO dumps VALUES (1)");
    let _daemon = site.start();
    exec(&site, "a", "true").exits(0);
    assert_eq!(receipt(&site, OUTCOME), "completed - false");
    let run = crate::contracts::begin(&site, "b");
    site.sqlite("app.db").execute("INSERT INTO dumps VALUES (2)");
    assert_eq!(site.run(&["finish", &run]).exits(0).json()["verified"], true);
}

#[test]
fn an_answer_that_changes_by_itself_proves_only_what_the_condition_reads() {
    let dumps = std::sync::Arc::new(AtomicU32::new(1));
    let count = dumps.clone();
    let api = Server::new(move |_| {
        Reply::json(200, json!({ "dumps": count.load(Ordering::SeqCst), "time": now().timestamp() }))
    });
    let site =
        with_check(&format!("probe = {{ kind = 'http', url = '{}' }}\nexpect = 'result.json.dumps > 0'", api.url("/")));
    let _daemon = site.start();
    exec(&site, "a", "sleep 1").exits(0);
    assert_eq!(receipt(&site, OUTCOME), "completed - false");
    let run = crate::contracts::begin(&site, "b");
    dumps.store(2, Ordering::SeqCst);
    assert_eq!(site.run(&["finish", &run]).exits(0).json()["verified"], true);

    // A check that had no answer before the work may have held all along.
    api.stop();
    let run = crate::contracts::begin(&site, "c");
    api.start();
    assert_eq!(site.run(&["finish", &run, "--fail"]).exits(3).json()["reason"], "outcome_unknown");
}

#[test]
pub fn pings_are_held_to_the_same_rule_with_a_start_or_without() {
    let site = with_check(FILE);
    let daemon = site.start();
    let ping = |suffix: &str| assert_eq!(daemon.page(&format!("/ping/{REPORTER}/publish{suffix}")).status, 200);
    let outcome = |suffix: &str| {
        ping(suffix);
        let latest =
            || Some(daemon.api("GET", "runs", "").json()["runs"][0].clone()).filter(|run| run["state"] != "verifying");
        lines(&[wait_for("a verdict", latest)], OUTCOME).remove(0)
    };
    assert_eq!(outcome("/fail"), "needs_human outcome_unknown false");
    site.write("dump", "today");
    assert_eq!([outcome(""), outcome("")], ["completed - true", "completed - false"]);
    site.write("dump", "someone else's");
    ping("/start");
    assert_eq!(outcome(""), "completed - false");
}

#[test]
fn a_failure_is_not_outweighed_by_what_a_failure_can_leave() {
    let by_param = FILE.replace("'dump'", "'{{ run.params.file }}'");
    let fails_once = "probe = { kind = 'command', argv = ['sh', '-c', 'test -e asked || { touch asked; echo timeout >&2; exit 255; }; ls'] }\n\
                      expect = \"'dump' in result.stdout\"";
    for (check, script) in [(FILE, "false > dump"), (&by_param, "false"), (fails_once, "false")] {
        let site = with_check(check);
        let _daemon = site.start();
        let ran =
            site.run(&["exec", "publish", "--param", "file=dump", "--", "sh", "-c", &format!("sleep 0.1; {script}")]);
        assert!(ran.exits(3).stderr.contains("proves nothing"), "{check}");
    }
}
