use std::time::Duration;

use crate::support::{
    servers::Database,
    site::{LOG_SINK, TASKS_JOB},
    *,
};

#[test]
pub fn a_locked_store_is_waited_for_in_silence() {
    let hook = Hook::new();
    let site = Site::new(&format!("{}{TASKS_JOB}", hook.sink("hook")));
    site.tasks(&[] as &[&str], &["a", "b"]);
    let daemon = site.start();
    daemon.runs("cron", 1);
    site.with_store_locked(|| {
        site.tasks(&["a"], &["b"]);
        // The lock is the fault under test.
        std::thread::sleep(Duration::from_secs(10));
        assert_eq!(daemon.page("/api/v1/status").status, 200);
    });
    daemon.runs("cron", 3);
    hook.expect(&["a opened"]);
}

#[test]
#[ignore = "needs libfaketime"]
fn a_store_that_stays_unwritable_is_reported_without_it() {
    let hook = Hook::new();
    let site = Site::new(&format!("{}{TASKS_JOB}", hook.sink("hook"))).with_movable_clock();
    site.tasks(&[] as &[&str], &["a"]);
    let daemon = site.start();
    let mut intruder = site.sqlite("state/roundsman.db");
    intruder.execute("BEGIN IMMEDIATE");
    wait_until("a failed write", || site.read("stderr.log").contains("cannot write to the store"));
    site.set_clock(now() + chrono::TimeDelta::minutes(1));
    hook.expect(&["store opened"]);
    assert_eq!(daemon.page("/healthz").status, 503);
    intruder.execute("ROLLBACK");
    hook.expect(&["store opened", "store resolved"]);
    wait_until("health", || daemon.page("/healthz").status == 200);
}

#[test]
pub fn retention_keeps_open_incidents_and_unsent_alerts() {
    let dead = Hook::new();
    dead.server.stop();
    let unsent = TASKS_JOB.replace("cron", "unsent") + "sinks = ['dead']\nwhere = \"item.id == 'ends'\"";
    let site =
        Site::new(&format!("retention = '2s'\n{LOG_SINK}{}levels = ['P1']\n{TASKS_JOB}{unsent}", dead.sink("dead")));
    site.tasks(&["stays", "ends"], &[]);
    let daemon = site.start();
    let history =
        || sorted(lines(list(&daemon.api("GET", "history", "").json()["incidents"]), &["job", "subject", "ended_as"]));
    wait_until("three incidents", || history().len() == 3);
    site.tasks(&["stays"], &["ends"]);
    wait_until("pruning", || history().len() == 2);
    daemon.runs("cron", 2);
    assert_eq!(history(), ["cron stays -", "unsent ends resolved"]);
    let incidents = daemon.api("GET", "history", "").json();
    assert_eq!(
        list(&incidents["incidents"]).iter().map(|incident| list(&incident["deliveries"]).len()).sum::<usize>(),
        3
    );
    // A pruned incident's number is not given out again.
    site.tasks(&["stays", "new"], &["ends"]);
    assert_eq!(daemon.incident("new"), "4");
}

#[test]
fn a_steady_job_does_not_grow_the_store() {
    let site = Site::new(&format!("{LOG_SINK}{TASKS_JOB}"));
    site.tasks(&[] as &[&str], &["a", "b"]);
    site.run(&["run", "--once"]).exits(0);
    let mut store = site.sqlite("state/roundsman.db");
    store.execute("UPDATE subjects SET seen_at = 1; UPDATE jobs SET runs = 60");
    site.run(&["run", "--once"]).exits(0);
    assert_eq!((store.count("SELECT MAX(seen_at) FROM subjects"), store.count("SELECT COUNT(*) FROM runs")), (1, 1));
}

#[test]
fn a_store_from_a_later_release_is_left_alone() {
    let site = Site::new(LOG_SINK);
    site.run(&["run", "--once"]).exits(0);
    site.sqlite("state/roundsman.db")
        .execute("INSERT INTO _sqlx_migrations VALUES (9999, 'later', CURRENT_TIMESTAMP, 1, x'00', 0)");
    assert!(site.run(&["run"]).exits(2).stderr.contains("from a later roundsman"));
}

/// One for each migration. Each has an acked incident whose alert was never sent, and a past silence.
/// Those with a table for runs have two keys.
pub fn old_dumps(database: &str) -> Vec<String> {
    let formats = 1..=std::fs::read_dir(repository(&format!("migrations/{database}"))).unwrap().count();
    let dump = |format| std::fs::read_to_string(repository(&format!("tests/stores/{database}/{format}.sql"))).unwrap();
    formats.map(dump).collect()
}

fn configure_as_dumped(site: &Site, hook: &Hook) {
    let lasting = "retention = '36500d'\n[defaults]\nremind = 'never'\n[tasks.publish]\nonce = true\n";
    site.configure(&format!("{lasting}{}{TASKS_JOB}", hook.sink("hook")));
    site.tasks(&["a"], &[]);
}

pub fn with_old_sqlite(site: Site, hook: &Hook, dump: &str) -> Site {
    configure_as_dumped(&site, hook);
    site.write("state/.keep", "");
    site.sqlite("state/roundsman.db").execute(dump);
    site
}

pub fn continues_old_store(site: &Site, hook: &Hook, dump: &str) {
    let daemon = site.start();
    daemon.settles("cron");
    let incident = daemon.api("GET", "incidents/1", "").json();
    assert_eq!(lines(list(&incident["actions"]), &["verb", "note"]), ["ack looking"]);
    assert_eq!(lines(&[incident], &["subject", "acked", "ended_at"]), ["a true -"]);
    assert_eq!(lines(list(&daemon.api("GET", "history", "").json()["actions"]), &["verb"]), ["silence"]);
    site.tasks(&[] as &[&str], &["a"]);
    let events = || hook.events().into_iter().filter(|event| event.starts_with("a ")).collect::<Vec<_>>();
    wait_until("the incident to resolve", || events().len() > 1);
    assert_eq!(events(), ["a opened", "a resolved"]);
    let begun = ["done", "open"].map(|key| site.run(&["begin", "publish", "--key", key]).code);
    assert_eq!(begun, if dump.contains("task_runs") { [4, 1] } else { [0, 0] });
}

#[test]
fn a_store_of_each_released_format_opens_whole() {
    for dump in old_dumps("sqlite") {
        let hook = Hook::new();
        continues_old_store(&with_old_sqlite(Site::new(""), &hook, &dump), &hook, &dump);
    }
}

/// Turns the dump's incident into one that was dismissed for this reason, as a store of that time has it.
fn dismissed_for(reason: &str) -> String {
    format!(
        r#"UPDATE subjects SET state = '{{"track":{{"incident":"dismissed","was_failing":null}}}}' WHERE subject = 'a';
           UPDATE incidents SET reason = '{reason}', ended_at = since, ended_as = 'dropped' WHERE id = 1;
           DELETE FROM deliveries"#
    )
}

/// The subject is stale, so only a dismissal for another reason lets an incident open.
const DISMISSALS: [(&str, &[&str]); 2] = [("stale", &[]), ("never_ran", &["a opened"])];

#[test]
fn a_dismissal_in_an_old_store_covers_the_reason_that_was_dismissed() {
    for (reason, events) in DISMISSALS {
        let hook = Hook::new();
        let site = with_old_sqlite(Site::new(""), &hook, &(old_dumps("sqlite").remove(1) + &dismissed_for(reason)));
        site.run(&["run", "--once"]).exits(1);
        hook.expect(events);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_dismissal_in_an_old_postgresql_store_covers_the_reason_that_was_dismissed() {
    for (reason, events) in DISMISSALS {
        let database = Database::postgres();
        database.execute(&(old_dumps("postgres").remove(0) + &dismissed_for(reason)));
        let hook = Hook::new();
        let site = Site::on(&database.url, "");
        configure_as_dumped(&site, &hook);
        site.run(&["run", "--once"]).exits(1);
        hook.expect(events);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_postgresql_store_of_each_released_format_opens_whole() {
    for dump in old_dumps("postgres") {
        let (database, hook) = (Database::postgres(), Hook::new());
        database.execute(&dump);
        let site = Site::on(&database.url, "");
        configure_as_dumped(&site, &hook);
        continues_old_store(&site, &hook, &dump);
    }
}

#[test]
fn a_backup_of_a_live_store_carries_on_where_it_was_taken() {
    let hook = Hook::new();
    let site = Site::new(&format!("{}{TASKS_JOB}", hook.sink("hook")));
    assert!(site.run(&["store", "backup", "copy.db"]).exits(2).stderr.contains("there is no store"));
    site.tasks(&["a"], &[]);
    let daemon = site.start();
    daemon.settles("cron");
    site.run(&["store", "backup", "copy.db"]).exits(0);
    assert!(site.run(&["store", "backup", "copy.db"]).exits(2).stderr.contains("not overwritten"));
    daemon.stop();
    site.run(&["store", "backup", "at-rest.db"]).exits(0);
    assert!(!site.path("state/roundsman.db-wal").exists());

    std::fs::rename(site.path("copy.db"), site.path("state/roundsman.db")).unwrap();
    site.run(&["run", "--once"]).exits(1);
    site.tasks(&[] as &[&str], &["a"]);
    site.run(&["run", "--once"]).exits(0);
    hook.expect(&["a opened", "a resolved"]);
}
