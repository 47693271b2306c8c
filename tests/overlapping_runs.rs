//! Runs of a task that overlap or never end, the slot that a run counts for, and a task that flaps.

use chrono::{TimeDelta, Timelike};

use crate::support::{http::fetch, site::REPORTER, *};

fn site_with(hook: &Hook, tasks: &str) -> Site {
    Site::new(&format!("{}{tasks}", hook.sink("hook")))
}

fn ping(site: &Site, path: &str) {
    assert_eq!(fetch("GET", &site.url(&format!("/ping/{REPORTER}/{path}")), &[], "").status, 200);
}

fn rid(number: u32) -> String {
    format!("00000000-0000-4000-8000-{number:012}")
}

fn told(hook: &Hook, count: usize) -> Vec<String> {
    lines(&hook.wait_for(count), &["subject", "event", "reason"])
}

#[test]
fn new_starts_do_not_hide_a_run_that_never_ends() {
    let hook = Hook::new();
    let tasks = ["bare", "fixed", "named"].map(|name| format!("[tasks.{name}]\nmax_runtime = '2s'\n"));
    let site = site_with(&hook, &tasks.concat());
    let _daemon = site.start();
    let mut number = 0;
    wait_until("three alerts", || {
        number += 1;
        ping(&site, "bare/start");
        ping(&site, &format!("fixed/start?rid={}", rid(0)));
        ping(&site, &format!("named/start?rid={}", rid(number)));
        hook.alerts().len() >= 3
    });
    assert_eq!(sorted(told(&hook, 3)), ["bare opened overrun", "fixed opened overrun", "named opened overrun"]);

    ping(&site, "bare");
    assert_eq!(lines(&hook.wait_for(4)[3..], &["subject", "event"]), ["bare resolved"]);
}

#[test]
fn a_run_with_an_id_is_ended_only_by_its_own_end() {
    let hook = Hook::new();
    let site = site_with(&hook, "[tasks.sync]\nmax_runtime = '3s'");
    let daemon = site.start();
    ping(&site, &format!("sync/start?rid={}", rid(1)));
    ping(&site, &format!("sync/start?rid={}", rid(2)));
    ping(&site, &format!("sync?rid={}", rid(2)));
    assert_eq!(told(&hook, 1), ["sync opened overrun"]);
    assert_eq!(hook.alerts()[0]["details"]["rid"], rid(1));

    ping(&site, &format!("sync/start?rid={}", rid(3)));
    daemon.stop();
    let daemon = site.start();
    ping(&site, &format!("sync?rid={}", rid(3)));
    daemon.drains();
    assert_eq!(hook.events(), ["sync opened"]);

    ping(&site, &format!("sync?rid={}", rid(1)));
    hook.expect(&["sync opened", "sync resolved"]);
}

#[test]
fn a_killed_run_is_given_up_once_it_is_acknowledged_and_a_later_run_succeeds() {
    let hook = Hook::new();
    let site = site_with(&hook, "[tasks.sync]\nmax_runtime = '1s'");
    let daemon = site.start();
    ping(&site, &format!("sync/start?rid={}", rid(1)));
    hook.wait_for(1);
    site.run(&["ack", &daemon.incident("sync")]).exits(0);
    ping(&site, &format!("sync?rid={}", rid(2)));
    hook.expect(&["sync opened", "sync resolved"]);
}

#[test]
fn a_wrapped_command_that_hangs_is_not_hidden_by_later_ones() {
    let hook = Hook::new();
    let site = site_with(&hook, "[tasks.sync]\nmax_runtime = '3s'");
    let daemon = site.start();
    let script = "touch began; while test -e began; do sleep 0.1; done";
    let mut hanging = site.command(&["exec", "sync", "--", "sh", "-c", script]).spawn().unwrap();
    wait_until("the command", || site.path("began").exists());
    wait_until("an alert", || site.run(&["exec", "sync", "--", "true"]).code == 0 && !hook.alerts().is_empty());
    site.run(&["exec", "sync", "--", "true"]).exits(0);
    daemon.drains();
    assert_eq!(told(&hook, 1), ["sync opened overrun"]);

    std::fs::remove_file(site.path("began")).unwrap();
    assert!(hanging.wait().unwrap().success());
    hook.expect(&["sync opened", "sync resolved"]);
}

#[test]
fn a_run_counts_for_the_slot_at_its_start() {
    let hook = Hook::new();
    // The slot was five minutes ago, and the slow run began twenty minutes before that.
    let minute = (now() - TimeDelta::minutes(5)).minute();
    let schedule = format!("cron = '{minute} * * * *'\ngrace = '1m'");
    let site =
        site_with(&hook, &format!("[tasks.slow]\n{schedule}\n[tasks.quick]\n{schedule}\n[tasks.untimed]\n{schedule}"));
    let daemon = site.start();
    for (task, minutes) in [("quick", 4), ("slow", 25)] {
        let report = json!({ "ok": true, "runtime_ms": minutes * 60_000 });
        assert_eq!(daemon.api("POST", &format!("tasks/{task}/report"), &report.to_string()).status, 200);
    }
    ping(&site, "untimed");
    daemon.drains();
    assert_eq!(told(&hook, 1), ["slow opened stale"]);
    assert!(hook.alerts()[0]["summary"].as_str().unwrap().ends_with("counts for the slot at its start"));
}

#[test]
fn a_flapping_task_has_no_reminder_while_its_latest_run_passed() {
    let hook = Hook::new();
    let site = site_with(&hook, "[tasks.nightly]\nremind = '1s'\n[tasks.clock]\nremind = '1s'");
    let daemon = site.start();
    let events_of = |subject: &str| {
        let mut events = hook.events();
        events.retain(|event| event.starts_with(subject));
        events
    };
    for path in ["nightly", "nightly/fail"].repeat(3) {
        ping(&site, path);
    }
    ping(&site, "nightly");
    daemon.drains();
    let before = events_of("nightly");
    assert!(before.contains(&"nightly flapping".to_owned()), "{before:?}");

    // The other task's reminders show that this one's time has passed in silence.
    ping(&site, "clock/fail");
    wait_until("two reminders", || events_of("clock reminder").len() >= 2);
    assert_eq!(events_of("nightly"), before);

    ping(&site, "nightly/fail");
    wait_until("a reminder", || events_of("nightly").len() > before.len());
    assert_eq!(events_of("nightly")[before.len()], "nightly reminder");
}
