//! Work that has stopped stays neither green nor quiet.

use crate::support::{site::LOG_SINK, *};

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
