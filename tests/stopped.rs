//! Work that has stopped stays neither green nor quiet.

use crate::support::{
    site::{LOG_SINK, TASKS_JOB},
    *,
};

/// Each alert as `event subject reason`, once there are this many and nothing more is waiting.
#[track_caller]
fn told(hook: &Hook, daemon: &Daemon, count: usize) -> Vec<String> {
    hook.wait_for(count);
    daemon.drains();
    lines(&hook.alerts(), &["event", "subject", "reason"])
}

#[test]
pub fn a_dismissal_covers_only_its_reason() {
    let hook = Hook::new();
    let site = Site::new(&format!("{}[tasks.backup]\nmin_runtime = '1h'", hook.sink("hook")));
    let daemon = site.start();
    site.run(&["exec", "backup", "--", "true"]).exits(0);
    site.run(&["dismiss", &daemon.incident("backup")]).exits(0);
    daemon.drains();
    daemon.stop();
    let daemon = site.start();
    site.run(&["exec", "backup", "--", "true"]).exits(0);
    assert_eq!(daemon.status()["incidents"], json!([]));
    site.run(&["exec", "backup", "--", "false"]).exits(1);
    site.run(&["dismiss", &daemon.incident("backup")]).exits(0);
    site.run(&["exec", "backup", "--", "true"]).exits(0);
    site.run(&["exec", "backup", "--", "false"]).exits(1);
    let dropped = "dropped backup dismissed";
    assert_eq!(told(&hook, &daemon, 4), ["opened backup too_quick", dropped, "opened backup run_failed", dropped]);
}

#[test]
pub fn a_missed_slot_ends_the_ack_of_a_failed_run() {
    let hook = Hook::new();
    let site = Site::new(&format!("{}[tasks.backup]\ninterval = '4s'", hook.sink("hook")));
    let daemon = site.start();
    site.run(&["exec", "backup", "--", "false"]).exits(1);
    site.run(&["ack", &daemon.incident("backup")]).exits(0);
    // While it still runs and fails, the ack holds, although the deadline for a success passes.
    let deadline = now() + chrono::TimeDelta::seconds(7);
    wait_until("the deadline", || {
        site.run(&["exec", "backup", "--", "sh", "-c", "sleep 0.5; false"]).code == 1 && now() > deadline
    });
    assert_eq!(told(&hook, &daemon, 1), ["opened backup run_failed"]);
    assert_eq!(told(&hook, &daemon, 2)[1..], ["changed backup stale"]);
    assert_eq!(daemon.status()["incidents"][0]["acked"], false);
}

#[test]
fn an_ack_covers_the_slots_that_were_missed_before_it() {
    let hook = Hook::new();
    let site = Site::new(&format!("{}[tasks.backup]\ninterval = '6s'", hook.sink("hook")));
    let daemon = site.start();
    site.run(&["report", "backup", "--fail"]).exits(0);
    let deadline = now() + chrono::TimeDelta::seconds(10);
    wait_until("the deadline", || now() > deadline);

    let acked_at = now();
    site.run(&["ack", &daemon.incident("backup")]).exits(0);
    assert_eq!(told(&hook, &daemon, 2), ["opened backup run_failed", "changed backup stale"]);
    let deadline: chrono::DateTime<chrono::Utc> =
        hook.alerts()[1]["details"]["deadline"].as_str().unwrap().parse().unwrap();
    assert!(deadline > acked_at);
}

#[test]
fn a_dismissed_failure_and_an_acknowledged_key_hide_no_missed_slot() {
    for (key, verb, subject) in [(&[][..], "dismiss", "backup"), (&["--key", "monday"], "ack", "monday")] {
        let hook = Hook::new();
        let site = Site::new(&format!("{}[tasks.backup]\ninterval = '4s'", hook.sink("hook")));
        let daemon = site.start();
        site.run(&["exec", "backup", "--", "true"]).exits(0);
        site.run(&[&["exec", "backup"], key, &["--", "false"]].concat());
        site.run(&[verb, &daemon.incident(subject)]).exits(0);
        wait_until("the missed slot", || told(&hook, &daemon, 1).last().unwrap() == "opened backup stale");
    }
}

/// Records a run now, and returns a function that gives the reasons at a number of minutes from now.
fn recorded(site: &Site) -> impl Fn(i64) -> Vec<String> {
    site.run(&["run", "--once"]);
    |minutes| site.reasons(&["--at", &minutes_ago(-minutes)])
}

#[test]
fn a_worker_whose_heartbeat_stopped_with_its_progress_is_stalled() {
    let site =
        Site::new(&format!("{LOG_SINK}[jobs.work]\nkind = 'stuck'\nsource = {{ kind = 'file', path = 'work.json' }}"));
    let write = |heartbeat: i64| {
        site.write(
            "work.json",
            json!([{ "id": "w", "progress": 60, "heartbeat_at": minutes_ago(heartbeat) }]).to_string(),
        )
    };
    write(0);
    let reasons_after = recorded(&site);
    assert_eq!([29, 31, 14 * 24 * 60].map(&reasons_after), [["w moving"], ["w stalled"], ["w stalled"]]);
    write(-20);
    assert_eq!([31, 51].map(&reasons_after), [["w moving"], ["w stalled"]]);
}

#[test]
fn a_list_that_stays_empty_is_shown_and_is_unknown_after_a_week() {
    const WEEK: i64 = 7 * 24 * 60;
    let blog = Server::new(|_| Reply::new(200, "a post"));
    let job = format!(
        "{LOG_SINK}[jobs.posts]\nkind = 'content'\nschedule = '1s'\nkeep = '0s'\nsource = {{ kind = 'file', path = 'posts.csv' }}\n\
         probe = {{ kind = 'http', url = '{}' }}\n",
        blog.url("/{{ item.id }}")
    );
    let site = Site::new(&job);
    site.write("posts.csv", "id,title\n1,Launch\n");
    let daemon = site.start();
    daemon.runs("posts", 1);
    assert_eq!(daemon.entry("jobs", "posts")["auditing_nothing"], false);
    site.write("posts.csv", "id,title\n");
    daemon.runs("posts", 2);
    let overview = daemon.page("/").body;
    assert!(overview.contains("auditing nothing") && !overview.contains("All is well"));
    assert!(site.run(&["status"]).stdout.contains("posts is auditing nothing"));
    daemon.stop();

    let reasons_after = recorded(&site);
    assert_eq!([WEEK - 5, WEEK + 5].map(&reasons_after), [vec![], vec!["- empty_source"]]);
    site.configure(&format!("{job}allow_empty = true"));
    assert!(reasons_after(WEEK + 5).is_empty());
}

fn backups(hook: &Hook, glob: &str, keys: &str) -> Site {
    Site::new(&format!(
        "{}[jobs.backups]\nkind = 'staleness'\ninterval = '24h'\nsource = {{ kind = 'files', path = '{glob}' }}\n{keys}",
        hook.sink("hook")
    ))
}

fn write_backup(site: &Site, path: &str, size: usize, days_ago: i64) {
    site.write(path, vec![0; size]);
    let modified = now() - chrono::TimeDelta::days(days_ago);
    std::fs::File::options().write(true).open(site.path(path)).unwrap().set_modified(modified.into()).unwrap();
}

#[test]
fn a_file_far_smaller_than_the_earlier_ones_is_no_success() {
    let hook = Hook::new();
    for (keys, reason) in [("min_size = 10", "db on_time"), ("", "db stale")] {
        let site = backups(&hook, "backups/*/*.gz", keys);
        for day in 0..8 {
            write_backup(&site, &format!("backups/db/{day}.gz"), if day < 5 { 20 } else { 2_000_000 }, day);
        }
        assert_eq!(recorded(&site)(0), [reason]);
        // A clean-up leaves only the tiny ones.
        (5..8).for_each(|day| std::fs::remove_file(site.path(&format!("backups/db/{day}.gz"))).unwrap());
        assert_eq!(recorded(&site)(0), [reason]);
        write_backup(&site, "backups/db/0.gz", 30_000, 0);
        assert_eq!(recorded(&site)(0), ["db on_time"]);
    }
    hook.expect(&["db opened", "db resolved"]);
    let summary = hook.alerts()[0]["summary"].to_string();
    assert!(summary.contains("the newest file, 0.gz, has 20 bytes") && summary.contains("`min_size`"), "{summary}");
}

#[test]
fn a_subject_whose_last_file_is_deleted_stays_while_its_folder_does() {
    let hook = Hook::new();
    let site = backups(&hook, "backups/*/*.gz", "");
    write_backup(&site, "backups/db1/a.gz", 100, 3);
    write_backup(&site, "backups/db2/a.gz", 100, 1);
    site.run(&["run", "--once"]).exits(1);
    for host in ["db1", "db2"] {
        std::fs::remove_file(site.path(&format!("backups/{host}/a.gz"))).unwrap();
        assert_eq!(sorted(recorded(&site)(0)), ["db1 stale", "db2 on_time"]);
    }
    assert_eq!(recorded(&site)(24 * 60), ["db1 stale", "db2 stale"]);
    hook.expect(&["db1 opened"]);
    std::fs::remove_dir(site.path("backups/db1")).unwrap();
    for _read in 0..2 {
        site.run(&["run", "--once"]).exits(0);
    }
    hook.expect(&["db1 opened", "db1 dropped"]);
}

#[test]
fn folders_of_one_name_are_subjects_of_their_own() {
    for glob in ["backups/**/*.gz", "backups/*/daily/*.gz"] {
        let site = backups(&Hook::new(), glob, "");
        write_backup(&site, "backups/db1/daily/a.gz", 100, 0);
        write_backup(&site, "backups/db2/daily/a.gz", 100, 9);
        assert_eq!(site.reasons(&[]), ["db1/daily on_time", "db2/daily stale"]);
    }
}

#[test]
fn a_daily_job_that_cannot_read_its_source_is_due_again_within_five_minutes() {
    let site = Site::new(&format!("{LOG_SINK}{}", TASKS_JOB.replace("'1s'", "'24h'")));
    let daemon = site.start();
    let job = wait_for("the first run", || Some(daemon.entry("jobs", "cron")).filter(|job| job["unknown"] == 1));
    let time = |key: &str| job[key].as_str().unwrap().parse::<chrono::DateTime<chrono::Utc>>().unwrap();
    assert!(time("next_run") - time("last_run") <= chrono::TimeDelta::minutes(5), "{job}");
}

#[test]
#[ignore = "needs libfaketime"]
fn what_was_unknown_is_tried_again_and_what_was_judged_is_not() {
    let hook = Hook::new();
    let blog = Server::new(|request| Reply::new(request.path[1..].parse().unwrap(), "a post"));
    let job = "[jobs.posts]\nkind = 'content'\nschedule = '7d'\nfail_runs = 2\nsource = { kind = 'file', path = 'posts.json' }";
    let site = Site::new(&format!("{}{job}", hook.sink("hook"))).with_movable_clock();
    let five_minutes_pass = |daemon: &Daemon, count: i64| {
        let last_run =
            wait_for("a run", || Some(daemon.entry("jobs", "posts")["last_run"].clone()).filter(Value::is_string));
        site.set_clock(now() + chrono::TimeDelta::minutes(5 * count));
        wait_until("the retry", || daemon.entry("jobs", "posts")["last_run"] != last_run);
    };
    let daemon = site.start();
    five_minutes_pass(&daemon, 1);
    assert_eq!(told(&hook, &daemon, 1), ["opened - source_error"]);

    // The retry outlives a restart.
    daemon.stop();
    site.write("posts.json", json!(["/200", "/404", "/403"].map(|path| blog.url(path))).to_string());
    let daemon = site.start();
    five_minutes_pass(&daemon, 2);
    five_minutes_pass(&daemon, 3);
    assert_eq!(
        sorted(blog.requests().into_iter().map(|request| request.path).collect()),
        ["/200", "/403", "/403", "/404"]
    );
    assert_eq!(lines(&[daemon.entry("jobs", "posts")], &["pass", "fail", "unknown"]), ["1 1 1"]);
    assert_eq!(told(&hook, &daemon, 2), ["opened - source_error", "changed - blocked"]);
}

#[test]
pub fn instances_that_the_task_does_not_list_hide_neither_failure_nor_silence() {
    let hook = Hook::new();
    let site = Site::new(&format!("{}[tasks.backup]\ninterval = '4s'", hook.sink("hook")));
    let daemon = site.start();
    let backs_up =
        |instance: &str, command: &str| site.run(&["exec", "backup", "--instance", instance, "--", command]).code == 0;
    backs_up("db1", "false");
    backs_up("db2", "true");
    site.run(&[
        "exec",
        "backup",
        "--instance",
        "db2",
        "--",
        env!("CARGO_BIN_EXE_roundsman"),
        "report",
        "backup",
        "--note",
        "unnamed",
    ])
    .exits(0);
    assert_eq!(told(&hook, &daemon, 1), ["opened db1 run_failed"]);
    assert_eq!(lines(&[daemon.entry("jobs", "tasks.backup")], &["pass", "fail"]), ["1 1"]);

    wait_until("db2's silence", || backs_up("db1", "true") && hook.alerts().len() > 2);
    // Dismissing that silence retires the instance.
    site.run(&["dismiss", &daemon.incident("db2")]).exits(0);
    backs_up("db1", "true");
    assert_eq!(lines(&[daemon.entry("jobs", "tasks.backup")], &["pass", "fail"]), ["1 0"]);
    assert_eq!(told(&hook, &daemon, 4)[1..], ["resolved db1 on_time", "opened db2 stale", "dropped db2 dismissed"]);
}

#[test]
fn a_host_name_alone_makes_no_instance() {
    let hook = Hook::new();
    let site = Site::new(&format!("{}[tasks.backup]", hook.sink("hook")));
    let daemon = site.start();
    daemon.api("POST", "tasks/backup/report", r#"{"instance": "pod-1", "ok": true}"#);
    daemon.api("POST", "tasks/backup/report", r#"{"host": "pod-1", "ok": false}"#);
    daemon.api("POST", "tasks/backup/report", r#"{"host": "pod-2", "ok": true}"#);
    assert_eq!(told(&hook, &daemon, 2), ["opened backup run_failed", "resolved backup on_time"]);
    assert_eq!(daemon.entry("jobs", "tasks.backup")["pass"], 1);
}

#[test]
fn a_date_in_a_path_makes_no_subject() {
    for (glob, path, subject) in [
        ("backups/*/*/*.gz", "backups/2027-01-0#/db/a.gz", "db"),
        ("backups/**/*.gz", "backups/db/2027/01/0#/a.gz", "db"),
        ("backups/*/*.gz", "backups/2027010#T0230/a.gz", "backups"),
    ] {
        let site = backups(&Hook::new(), glob, "");
        (0..4).for_each(|day| write_backup(&site, &path.replace('#', &(5 - day).to_string()), 100, day));
        assert_eq!(site.reasons(&[]), [format!("{subject} on_time")]);
    }
}

#[test]
fn a_folder_that_is_known_by_its_bare_name_keeps_it_until_another_has_that_name() {
    let hook = Hook::new();
    let site = backups(&hook, "backups/**/*.gz", "fields.id = 'item.dir'");
    write_backup(&site, "backups/db1/daily/a.gz", 100, 9);
    site.run(&["run", "--once"]).exits(1);
    site.write("roundsman.toml", site.read("roundsman.toml").replace("fields.id = 'item.dir'", ""));
    assert_eq!(recorded(&site)(0), ["daily stale"]);
    hook.expect(&["daily opened"]);
    write_backup(&site, "backups/db2/daily/a.gz", 100, 0);
    assert_eq!(recorded(&site)(0), ["db1/daily stale", "db2/daily on_time"]);
    assert_eq!(sorted(hook.events()), ["daily dropped", "daily opened", "db1/daily opened"]);
    assert!(hook.alerts().iter().any(|alert| alert["summary"].to_string().contains("CHANGELOG.md: Nested folders")));
}
