//! Backlogs that are longer than the outbox reads at once.

use crate::support::{
    servers::Database,
    site::{POSTGRES, TASKS_JOB},
    *,
};

const MANY: usize = 600;
const NONE: &[&str] = &[];

fn names(prefix: &str, count: usize) -> Vec<String> {
    (0..count).map(|n| format!("{prefix}{n:04}")).collect()
}

fn events(names: &[String], events: &[&str]) -> Vec<String> {
    names.iter().flat_map(|name| events.iter().map(move |event| format!("{name} {event}"))).collect()
}

/// Brings each incident's alerts together, and keeps their order.
fn sort_by_subject(events: &mut [String]) {
    events.sort_by_key(|event| event.split(' ').next().map(str::to_owned));
}

fn as_strs(names: &[String]) -> Vec<&str> {
    names.iter().map(String::as_str).collect()
}

#[test]
fn a_long_backlog_leaves_most_urgent_first_and_each_incident_in_order() {
    let hook = Hook::new();
    hook.server.stop();
    let site = Site::new(&format!("{}{TASKS_JOB}", hook.sink("hook")));
    let ended = names("ended", MANY);
    let open = names("open", MANY);

    // The first message is repeated as it was, ahead of everything.
    site.tasks(&["first"], &[]);
    site.run(&["run", "--once"]);
    site.tasks(&ended, &[]);
    site.run(&["run", "--once"]);
    site.tasks(&open, &as_strs(&ended));
    site.run(&["run", "--once"]);
    site.write("urgent.json", json!([{ "id": "urgent", "last_success": minutes_ago(200) }]).to_string());
    let urgent_job = TASKS_JOB.replace("cron", "urgent").replace("tasks.json", "urgent.json");
    site.configure(&format!("{}{TASKS_JOB}{urgent_job}level = 'P1'", hook.sink("hook")));
    site.run(&["run", "--once"]);

    hook.server.start();
    site.run(&["run", "--once"]);
    let mut received = hook.events();
    assert_eq!(received.drain(..2).collect::<Vec<_>>(), ["first opened", "urgent opened"]);
    received.retain(|event| !event.starts_with("first"));
    // An incident that is split between two messages looks open in the first of them, so one may come too early.
    let last_of_open = received.iter().rposition(|event| event.starts_with("open")).unwrap();
    assert!(last_of_open <= MANY, "{received:?}");
    sort_by_subject(&mut received);
    assert_eq!(received, [events(&ended, &["opened", "resolved"]), events(&open, &["opened"])].concat());
}

#[test]
fn alerts_behind_parked_ones_hold_up_no_others_and_follow_on_resend() {
    let hook = Hook::new();
    hook.answer_with(403);
    let own_alerts = Hook::new();
    let sinks = format!("{}levels = ['P3']\n{}levels = ['P2']\n", hook.sink("hook"), own_alerts.sink("own"));
    let site = Site::new(&format!("{sinks}{TASKS_JOB}"));
    let refused = names("refused", MANY);
    site.tasks(&refused, &[]);
    let daemon = site.start();
    wait_until("all to be parked", || daemon.entry("sinks", "hook")["parked"] == MANY);

    hook.answer_with(204);
    site.tasks(NONE, &as_strs(&refused));
    wait_until("the ends to wait", || daemon.entry("sinks", "hook")["pending"] == MANY);
    site.tasks(&["later"], &as_strs(&refused));
    hook.expect(&["later opened"]);

    site.run(&["resend"]).exits(0);
    let mut received = lines(&hook.wait_for(1 + 2 * MANY)[1..], &["subject", "event"]);
    sort_by_subject(&mut received);
    assert_eq!(received, events(&refused, &["opened", "resolved"]));
}

#[test]
fn an_alert_behind_one_that_is_retried_follows_it() {
    let site = Site::new(&format!(
        "[sinks.act]\nkind = 'command'\nargv = ['./act', '{{{{ alert.subject }}}}', '{{{{ alert.event }}}}']\n\
         events = ['opened', 'resolved']\n{TASKS_JOB}sinks = ['act']"
    ));
    site.script("act", "[ $1 = slow ] && [ ! -e mended ] && exit 1; echo $1 $2 >> done");
    site.tasks(&["slow", "quick"], &[]);
    let _daemon = site.start();
    wait_until("the opening", || site.read("done") == "quick opened\n");
    site.tasks(NONE, &["slow", "quick"]);
    wait_until("the end", || site.read("done") == "quick opened\nquick resolved\n");

    site.write("mended", "");
    wait_until("the rest", || site.read("done").ends_with("quick resolved\nslow opened\nslow resolved\n"));
    assert_eq!(site.read("done").lines().count(), 4);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn long_backlogs_leave_in_the_same_order_on_postgresql() {
    POSTGRES.set(Some(Database::postgres()));
    let _stop = OnDrop(|| POSTGRES.set(None));
    alerts_behind_parked_ones_hold_up_no_others_and_follow_on_resend();
    an_alert_behind_one_that_is_retried_follows_it();
}
