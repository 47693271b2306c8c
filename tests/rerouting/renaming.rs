//! `renamed_from`.

use std::sync::atomic::{AtomicBool, Ordering};

use super::{CLOCK, reconfigure};
use crate::{
    contracts::post,
    support::{
        servers::Database,
        site::{LOG_SINK, POSTGRES, TASKS_JOB},
        *,
    },
};

fn once_task(name: &str, former_names: &[&str]) -> String {
    format!("[tasks.{name}]\nonce = true\nrenamed_from = {former_names:?}\n")
}

/// Work that adds its key to the file `done`.
#[track_caller]
fn work(site: &Site, task: &str, key: &str) {
    site.run(&["exec", task, "--key", key, "--", "sh", "-c", "echo \"$ROUNDSMAN_KEY\" >> done"]).exits(0);
}

fn begin_status(site: &Site, task: &str, key: &str) -> u16 {
    post(site, "runs", &json!({ "task": task, "key": key }).to_string()).status
}

#[test]
fn a_job_keeps_its_incidents_acks_silences_and_history() {
    let hook = Hook::new();
    let config = |list: &str, check: &str, keys: [&str; 2]| {
        let probe =
            "kind = 'expect'\nschedule = '1s'\nprobe = { kind = 'file', path = 'up' }\nexpect = 'result.exists'";
        let list = TASKS_JOB.replace("cron", list);
        format!("{}{CLOCK}{list}{}\n[jobs.{check}]\n{probe}\n{}", hook.sink("hook"), keys[0], keys[1])
    };
    let site = Site::new(&config("cron", "db", ["", ""]));
    site.tasks(&["a"], &["b"]);
    let daemon = site.start();
    let incidents = ["a", "db"].map(|subject| daemon.incident(subject));
    for incident in &incidents {
        site.run(&["ack", incident]).exits(0);
    }
    site.run(&["silence", "cron", "b", "--for", "1h"]).exits(0);
    site.tasks(&["a", "b"], &[]);
    daemon.incident("b");

    reconfigure(&site, &daemon, &config("timers", "mysql", ["renamed_from = 'cron'", "renamed_from = 'db'"]));
    daemon.stop();
    site.configure(&config("nightly", "mysql", ["renamed_from = 'timers'", "renamed_from = 'db'"]));
    site.run(&["run", "--once"]).exits(1);
    let daemon = site.start();
    daemon.settles("nightly");
    assert_eq!(sorted(hook.events()), ["a opened", "db opened"]);
    assert_eq!(
        sorted(lines(list(&daemon.status()["incidents"]), &["job", "subject", "acked"])),
        ["mysql mysql true", "nightly a true", "nightly b false"]
    );
    assert!(site.run(&["history", "nightly"]).exits(0).stdout.contains("opened to hook: sent"));

    site.write("up", "");
    let resolved = &hook.wait_for(3)[2..];
    assert_eq!(lines(resolved, &["job", "event", "incident"]), [format!("mysql resolved {}", incidents[1])]);
}

#[test]
fn a_completed_key_does_not_run_again_under_any_name_at_any_moment() {
    let hook = Hook::new();
    let config = |task: String| format!("{}{CLOCK}{task}", hook.sink("hook"));
    let site = Site::new(&config(once_task("post", &[])));
    let daemon = site.start();
    work(&site, "post", "a");
    let running = site.run(&["begin", "post", "--key", "b"]).exits(0).json();

    let has_reloaded = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let _ends_the_clients = OnDrop(|| has_reloaded.store(true, Ordering::SeqCst));
        for _ in 0..4 {
            scope.spawn(|| {
                while !has_reloaded.load(Ordering::SeqCst) {
                    assert_eq!(begin_status(&site, "post", "a"), 200);
                }
            });
        }
        site.configure(&config(once_task("publish", &["post"])));
        daemon.reload();
    });
    let finished = post(&site, &format!("runs/{}/finish", running["run"].as_str().unwrap()), "{}").json();
    assert_eq!(lines(&[finished], &["task", "state"]), ["publish completed"]);
    work(&site, "post", "c");

    // A second rename that names only the first name, and then a rollback.
    for task in [once_task("announce", &["post"]), once_task("post", &[])] {
        reconfigure(&site, &daemon, &config(task));
        for key in ["a", "b", "c"] {
            work(&site, "post", key);
        }
    }
    assert_eq!(site.read("done"), "a\nc\n");
    assert!(hook.alerts().is_empty(), "{:?}", hook.alerts());
}

#[test]
fn a_failed_task_stays_one_incident_and_its_old_name_still_reports() {
    let hook = Hook::new();
    let site = Site::new(&format!("{}{CLOCK}[tasks.dump]", hook.sink("hook")));
    let daemon = site.start();
    site.run(&["report", "dump", "--fail"]).exits(0);
    reconfigure(&site, &daemon, &format!("{}{CLOCK}[tasks.backup]\nrenamed_from = 'dump'", hook.sink("hook")));
    site.run(&["report", "dump", "--ok"]).exits(0);
    daemon.drains();
    assert_eq!(
        lines(&hook.alerts(), &["job", "subject", "event", "incident"]),
        ["tasks.dump dump opened 1", "tasks.backup backup resolved 1"]
    );
}

#[test]
fn where_both_names_have_state_the_keys_of_both_count() {
    let hook = Hook::new();
    let job = |name: &str| TASKS_JOB.replace("cron", name);
    let sinks = hook.sink("hook") + CLOCK;
    let site = Site::new(&[sinks.clone(), once_task("old", &[]), once_task("new", &[]), job("x"), job("y")].concat());
    site.tasks(&["a"], &[]);
    let daemon = site.start();
    hook.wait_for(2);
    work(&site, "old", "first");
    work(&site, "new", "second");
    work(&site, "old", "both");
    assert_eq!(begin_status(&site, "new", "both"), 201);

    reconfigure(&site, &daemon, &[sinks, once_task("new", &["old"]), job("y") + "renamed_from = 'x'"].concat());
    for key in ["first", "second", "both"] {
        work(&site, "new", key);
    }
    assert_eq!(site.read("done"), "first\nsecond\nboth\n");
    assert_eq!(sorted(lines(&hook.alerts(), &["job", "event"])), ["x dropped", "x opened", "y opened"]);
    assert_eq!(lines(list(&daemon.status()["incidents"]), &["job", "subject"]), ["y a"]);
}

#[test]
fn a_former_name_must_be_free() {
    let cases = [
        (once_task("a", &[]) + &once_task("b", &["a"]), "roundsman.toml:11: `tasks.a` is still in the configuration"),
        (
            once_task("b", &["a"]) + &once_task("c", &["a"]),
            "roundsman.toml:11: `tasks.b` is renamed from `tasks.a` too",
        ),
        (once_task("a", &["a"]), "roundsman.toml:8: `tasks.a` cannot be renamed from itself"),
        (format!("{TASKS_JOB}renamed_from = 'roundsman'"), "the name `roundsman` is reserved"),
    ];
    for (tables, problem) in cases {
        let refusal = Site::new(&format!("{LOG_SINK}{tables}")).run(&["validate"]).exits(2).stderr;
        assert!(refusal.contains(problem), "{refusal}");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn renames_work_on_postgresql() {
    POSTGRES.set(Some(Database::postgres()));
    let _stops_it = OnDrop(|| POSTGRES.set(None));
    a_job_keeps_its_incidents_acks_silences_and_history();
    a_completed_key_does_not_run_again_under_any_name_at_any_moment();
    where_both_names_have_state_the_keys_of_both_count();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_instance_that_has_yet_to_reload_repeats_no_key_and_no_alert() {
    let database = Database::postgres();
    let hook = Hook::new();
    let sinks = hook.sink("hook") + CLOCK;
    let before = [sinks.clone(), once_task("post", &[]), TASKS_JOB.into()].concat();
    let after = [sinks, once_task("publish", &["post"]), TASKS_JOB.replace("cron", "timers")].concat()
        + "renamed_from = 'cron'";
    let sites = ["a", "b"].map(|node| Site::on(&database.url, &before).with_env("ROUNDSMAN_NODE", node));
    for site in &sites {
        site.tasks(&["a"], &[]);
    }
    let daemons = sites.each_ref().map(Site::start);
    hook.expect(&["a opened"]);
    work(&sites[1], "post", "first");

    reconfigure(&sites[0], &daemons[0], &after);
    assert_eq!(sites.each_ref().map(|site| begin_status(site, "post", "first")), [200, 503]);
    daemons[0].settles("timers");

    reconfigure(&sites[1], &daemons[1], &after);
    assert_eq!(sites.each_ref().map(|site| begin_status(site, "publish", "first")), [200, 200]);

    // The first instance is rolled back, and leaves. The other takes the state back for its own names.
    reconfigure(&sites[0], &daemons[0], &before);
    let [first, second] = daemons;
    first.stop();
    wait_until("the state to come back", || begin_status(&sites[1], "publish", "first") == 200);
    second.settles("timers");
    assert_eq!(hook.events(), ["a opened"]);
}
