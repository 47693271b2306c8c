//! The store's files are removed, replaced or restored, or it cannot be used while the daemon has nothing to do.

use std::fs;

use crate::{
    contracts::{POST, exec, post},
    support::{http::fetch, servers::Database, site::REPORTER, *},
};

const STORE: &str = "state/roundsman.db";
const RESCUED: &str = "state/roundsman.db.rescued";
const TASKS: &str = "[tasks.publish]\nonce = true\n[tasks.backup]\ninterval = '1h'\n";

fn site_with_tasks(hook: &Hook) -> Site {
    Site::new(&format!("{}{TASKS}", hook.sink("hook")))
}

fn ping(site: &Site, path: &str) -> u16 {
    fetch("POST", &site.url(&format!("/ping/{REPORTER}/{path}")), &[], "").status
}

fn shell(site: &Site, script: &str) {
    site::Ran::of(std::process::Command::new("sh").args(["-c", script]).current_dir(site.path(""))).exits(0);
}

/// Waits for the alarm, checks that the daemon admits to it, and returns its summary.
#[track_caller]
fn expect_alarm(site: &Site, hook: &Hook, daemon: &Daemon) -> String {
    hook.expect(&["store opened"]);
    let alarm = hook.alerts().remove(0);
    assert_eq!(alarm["reason"], "store_unwritable");
    wait_until("the stall", || daemon.page("/healthz").status == 503);
    assert_eq!(ping(site, "backup"), 503);
    alarm["summary"].as_str().unwrap().to_owned()
}

fn in_parallel<T: Sync>(cases: &[T], test: impl Fn(&T) + Sync) {
    std::thread::scope(|scope| {
        for case in cases {
            scope.spawn(|| test(case));
        }
    });
}

#[test]
fn a_removed_store_is_reported_and_a_restart_has_its_keys_and_unsent_alerts() {
    let faults = [
        "rm -r state || rm -r state",
        "rm state/roundsman.db",
        "rm state/roundsman.db-wal",
        "mv state/roundsman.db elsewhere.db",
    ];
    in_parallel(&faults, |fault| {
        let hook = Hook::new();
        let away = Hook::new();
        away.server.stop();
        let sinks = format!("{}{}", hook.sink("hook"), away.sink("away"));
        let site = Site::new(&format!("{sinks}{TASKS}sinks = ['away']"));
        let daemon = site.start();
        exec(&site, "a", POST).exits(0);
        assert_eq!(ping(&site, "backup/fail"), 200);

        shell(&site, fault);
        assert_eq!(ping(&site, "backup/log"), 503, "{fault}");
        let summary = expect_alarm(&site, &hook, &daemon);
        assert!(summary.to_lowercase().contains("restart roundsman"), "{summary}");
        assert!(site.run(&["run", "--once"]).exits(2).stderr.contains("already running"), "{fault}");

        drop(daemon);
        away.server.start();
        let _daemon = site.start();
        hook.expect(&["store opened", "store resolved"]);
        wait_until("the unsent alert", || away.events().contains(&"backup opened".to_owned()));
        exec(&site, "a", POST).exits(0);
        assert_eq!(site.read("posts"), "a\n", "{fault}");
    });
}

#[test]
fn generated_tokens_outlive_the_removal_of_their_folder() {
    let hook = Hook::new();
    let site = Site::new("");
    site.configure(&format!("{}{TASKS}[server]\nlisten = '{}'", hook.sink("hook"), site.address));
    let tokens = || ["admin", "read", "report"].map(|role| site.read(&format!("state/{role}-token")));
    let daemon = site.start();
    exec(&site, "a", POST).exits(0);
    let generated = tokens();
    assert!(generated.iter().all(|token| !token.is_empty()));

    shell(&site, "rm -r state || rm -r state");
    hook.expect(&["store opened"]);
    drop(daemon);
    let _daemon = site.start();
    assert_eq!(tokens(), generated);
}

#[test]
fn a_replacement_is_reported_and_left_as_it_is() {
    in_parallel(&["mv", "cp"], |verb| {
        let hook = Hook::new();
        let site = site_with_tasks(&hook);
        let daemon = site.start();
        exec(&site, "a", POST).exits(0);
        site.run(&["store", "backup", "copy.db"]).exits(0);
        exec(&site, "b", POST).exits(0);
        let replacement = fs::read(site.path("copy.db")).unwrap();

        shell(&site, &format!("{verb} copy.db {STORE}"));
        let summary = expect_alarm(&site, &hook, &daemon);
        assert_eq!(summary.contains(RESCUED), *verb == "mv", "{summary}");
        daemon.stop();
        assert!(fs::read(site.path(STORE)).unwrap() == replacement, "{verb}");
        if *verb == "mv" {
            assert_eq!(site.sqlite(RESCUED).count("SELECT COUNT(*) FROM task_runs"), 2);
        }

        let daemon = site.start();
        assert_eq!(lines(list(&daemon.api("GET", "runs", "").json()["runs"]), &["key"]), ["a"]);
        assert!(!site.path(RESCUED).exists());
    });
}

#[test]
fn a_store_that_is_put_back_is_used_again_without_a_restart() {
    let moves = [
        ["mv state moved", "mv moved state"],
        ["mv state/roundsman.db moved", "mv moved state/roundsman.db"],
        ["mv state/roundsman.db moved && ln -s nowhere state/roundsman.db", "mv moved state/roundsman.db"],
    ];
    in_parallel(&moves, |[away, back]| {
        let hook = Hook::new();
        let site = site_with_tasks(&hook);
        let daemon = site.start();
        exec(&site, "a", POST).exits(0);
        shell(&site, away);
        expect_alarm(&site, &hook, &daemon);

        shell(&site, back);
        hook.expect(&["store opened", "store resolved"]);
        wait_until("health", || daemon.page("/healthz").status == 200);
        assert!(!site.path(RESCUED).exists());
        exec(&site, "b", POST).exits(0);

        drop(daemon);
        let _daemon = site.start();
        for key in ["a", "b"] {
            exec(&site, key, POST).exits(0);
        }
        assert_eq!(site.read("posts"), "a\nb\n");
    });
}

#[test]
fn a_removed_lock_is_taken_again_and_other_programs_may_read_and_checkpoint() {
    let hook = Hook::new();
    let site = site_with_tasks(&hook);
    let daemon = site.start();
    site.sqlite(STORE).execute("PRAGMA wal_checkpoint(TRUNCATE); VACUUM; PRAGMA wal_checkpoint(TRUNCATE)");
    fs::remove_file(site.path("state/roundsman.db.lock")).unwrap();
    assert_eq!(ping(&site, "backup"), 200);
    assert!(site.run(&["run", "--once"]).exits(2).stderr.contains("already running"));
    daemon.drains();
    hook.expect(&[]);

    site.write("state/roundsman.db.lock", "");
    assert!(expect_alarm(&site, &hook, &daemon).contains("another roundsman"));
}

/// Runs a daemon that has no job, breaks its store, and expects the alarm. A full disk is a limit on file sizes.
#[test]
#[ignore = "needs libfaketime and prlimit"]
fn an_idle_daemon_finds_out_that_its_store_is_locked_full_or_unreadable() {
    in_parallel(&["locked", "full", "unreadable"], |fault| {
        let hook = Hook::new();
        let site = site_with_tasks(&hook).with_movable_clock();
        let daemon = site.start();
        assert_eq!(ping(&site, "backup"), 200);

        let mut intruder = site.sqlite(STORE);
        match *fault {
            "locked" => intruder.execute("BEGIN IMMEDIATE"),
            "full" => shell(&site, &format!("prlimit --pid {} --fsize=8192", daemon.id())),
            _ => intruder.execute("ALTER TABLE deliveries RENAME TO hidden"),
        }
        wait_until("a failure", || site.read("stderr.log").contains(" the store: "));
        site.set_clock(now() + chrono::TimeDelta::seconds(30));
        expect_alarm(&site, &hook, &daemon);
    });
}

#[test]
fn no_heartbeat_is_sent_once_the_store_is_gone() {
    let hook = Hook::new();
    let monitor = Server::new(|_| Reply::new(200, "OK"));
    let site = site_with_tasks(&hook);
    let daemon = site.start();
    fs::remove_file(site.path(STORE)).unwrap();
    wait_until("the stall", || daemon.page("/healthz").status == 503);

    // The first heartbeat is due as soon as there is a URL for it.
    site.configure(&format!("heartbeat_url = '{}'\n{}{TASKS}", monitor.url("/"), hook.sink("hook")));
    daemon.signal(rustix::process::Signal::HUP);
    expect_alarm(&site, &hook, &daemon);
    assert!(monitor.requests().is_empty());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_postgresql_store_that_is_swapped_is_not_used_until_it_is_back() {
    let database = Database::postgres();
    let hook = Hook::new();
    let site = Site::on(&database.url, &format!("{}{TASKS}", hook.sink("hook")));
    let daemon = site.start();
    exec(&site, "a", POST).exits(0);

    database.execute("ALTER SCHEMA public RENAME TO former; CREATE SCHEMA public");
    wait_until("a failed read", || site.read("stderr.log").contains("cannot read the store"));
    Site::on(&database.url, site::LOG_SINK).run(&["run", "--once"]);
    assert!(expect_alarm(&site, &hook, &daemon).contains("were replaced"));
    exec(&site, "a", POST).exits(3);

    database.execute("DROP SCHEMA public CASCADE; ALTER SCHEMA former RENAME TO public");
    hook.expect(&["store opened", "store resolved"]);
    wait_until("health", || daemon.page("/healthz").status == 200);
    exec(&site, "a", POST).exits(0);
    assert_eq!(site.read("posts"), "a\n");
}

#[test]
#[ignore = "needs libfaketime"]
fn a_restored_backup_skips_numbers_says_so_once_and_calls_no_task_stale_too_soon() {
    let hook = Hook::new();
    let tasks = "[tasks.backup]\ninterval = '1h'\nmax_runtime = '2h'\n[tasks.other]\n";
    let site = Site::new(&format!("startup_grace = '1s'\n{}{tasks}", hook.sink("hook"))).with_movable_clock();
    let silence = |daemon: &Daemon| {
        let made = daemon.api("POST", "silences", r#"{"job": "tasks.other", "subject": "none", "for": "1h"}"#);
        assert!(made.status < 300, "{}", made.body);
        made.json()["id"].clone()
    };
    let daemon = site.start();
    assert_eq!([ping(&site, "backup"), ping(&site, "backup/start")], [200, 200]);
    site.run(&["store", "backup", "copy.db"]).exits(0);
    ping(&site, "other/fail");
    let first_silence = silence(&daemon);
    hook.expect(&["other opened"]);
    daemon.stop();

    fs::rename(site.path("copy.db"), site.path(STORE)).unwrap();
    site.set_clock(now() + chrono::TimeDelta::hours(24));
    let daemon = site.start();
    assert_eq!(hook.wait_for(2)[1]["reason"], "store_restored");
    assert_ne!(silence(&daemon), first_silence);
    daemon.stop();

    site.set_clock(now() + chrono::TimeDelta::minutes(24 * 60 + 30));
    let daemon = site.start();
    ping(&site, "backup/log");
    ping(&site, "other/fail");
    hook.expect(&["other opened", "store opened", "other opened"]);
    let mut incidents = sorted(lines(&hook.alerts(), &["incident"]));
    incidents.dedup();
    assert_eq!(incidents.len(), 3);

    ping(&site, "other");
    site.set_clock(now() + chrono::TimeDelta::hours(27));
    assert_eq!(lines(&hook.wait_for(5)[4..], &["subject", "reason"]), ["backup stale"]);
    daemon.stop();
}

#[test]
fn a_number_or_a_time_that_could_overflow_is_refused() {
    let hook = Hook::new();
    let site = site_with_tasks(&hook);
    let daemon = site.start();
    let run = crate::contracts::begin(&site, "a");

    for number in ["9000000000000000000", "-9000000000000000000", "9000000000000000", "-1", "1e400"] {
        let body = format!(r#"{{"ok": true, "runtime_ms": {number}}}"#);
        assert_eq!(post(&site, "tasks/backup/report", &body).status, 400, "{number}");
        assert_eq!(post(&site, &format!("runs/{run}/finish"), &body).status, 400, "{number}");
    }
    let requests = [
        ("POST", "runs", r#"{"task": "publish", "key": "b", "lease": "9000000000000000000s"}"#),
        ("POST", "tasks/backup/report", r#"{"exit_code": 9000000000000000000}"#),
        ("POST", "tasks/backup/report", r#"{"progress": "1e308/1e-308"}"#),
        ("POST", "silences", r#"{"for": "9000000000000000000d"}"#),
        ("POST", "silences", r#"{"for": "1h", "from": "90000000000000000000000"}"#),
        ("POST", "silences", r#"{"for": "366d", "from": "+262142-12-31T23:59:59Z"}"#),
        ("GET", "history?since=9000000000000000000d", ""),
        ("GET", "history?offset=9000000000000000000", ""),
        ("GET", "runs?limit=9000000000000000000", ""),
    ];
    for (method, path, body) in requests {
        let answer = daemon.api(method, path, body);
        assert_eq!(answer.status, 400, "{path} {body}: {}", answer.body);
    }
    assert_eq!(post(&site, "tasks/backup/report", r#"{"ok": true, "runtime_ms": 3000000000000}"#).status, 200);
    assert!(!site.read("stderr.log").contains("panicked"));
}
