//! Holds and verbs, as commands, and across a restart.

use crate::support::{site::TASKS_JOB, *};

const NONE: &[&str] = &[];

/// A window that is, or is not, open now and for the next hour.
fn window(open: bool) -> String {
    let hour = |offset| (now() + chrono::TimeDelta::hours(offset)).format("%H:%M");
    if open { format!("{}-{}", hour(-1), hour(2)) } else { format!("{}-{}", hour(2), hour(3)) }
}

#[test]
pub fn an_ack_stops_reminders_and_a_dismissal_ends_the_incident() {
    let hook = Hook::new();
    let site = Site::new(&format!(
        "{}[defaults]\nremind = '1s'\n{}{}where = 'false'",
        hook.sink("hook"),
        TASKS_JOB.replace("'1s'", "'1h'"),
        TASKS_JOB.replace("cron", "clock")
    ));
    site.tasks(&["a"], &[]);
    let daemon = site.start();
    // Reminders keep their own time, whatever the job's schedule.
    assert_eq!(lines(&hook.wait_for(2)[..2], &["event"]), ["opened", "reminder"]);
    site.run(&["ack", "1", "--note", "looking"]).exits(0);
    daemon.drains();
    let told = hook.alerts().len();
    drop(daemon);
    let daemon = site.start();
    daemon.runs("clock", 3);
    assert_eq!((hook.alerts().len(), &daemon.status()["incidents"][0]["acked"]), (told, &json!(true)));

    site.run(&["dismiss", "1", "--note", "retired", "--by", "li"]).exits(0);
    assert_eq!(
        lines(&hook.wait_for(told + 1)[told..], &["event", "summary"]),
        ["dropped li dismissed a as intended (retired)"]
    );
    assert!(
        site.run(&["ack", "1"]).exits(2).stderr.contains("already ended")
            && site.run(&["ack", "9"]).exits(2).stderr.contains("no incident 9")
    );
    let history = site.run(&["history", "cron"]).exits(0).stdout;
    assert!(
        ["opened to hook: sent", "ack incident 1 (looking)", "dismiss incident 1 by li (retired)"]
            .iter()
            .all(|part| history.contains(part)),
        "{history}"
    );
    daemon.stop();
    site.run(&["run", "--once"]).exits(1);
    assert_eq!(hook.alerts().len(), told + 1);
}

#[test]
pub fn a_silence_delays_what_is_still_true_and_lets_known_incidents_end() {
    let hook = Hook::new();
    let site = Site::new(&format!("{}{TASKS_JOB}labels = {{ team = 'ops' }}", hook.sink("hook")));
    site.tasks(&["known"], &["brief", "lasting"]);
    let daemon = site.start();
    hook.expect(&["known opened"]);
    site.run(&["silence", "--label", "team=web", "--for", "2h"]).exits(2);
    site.run(&["silence", "corn", "--for", "2h"]).exits(2);
    let id = site.run(&["silence", "--label", "team=ops", "--for", "2h", "--json"]).exits(0).json()["id"]
        .as_str()
        .unwrap()
        .to_owned();
    site.tasks(&["brief", "lasting"], &["known"]);
    daemon.incident("lasting");
    daemon.drains();
    drop(daemon);
    site.tasks(&["lasting"], &["known", "brief"]);
    let daemon = site.start();
    daemon.settles("cron");
    assert_eq!(hook.events(), ["known opened", "known resolved"]);
    site.run(&["unsilence", &id]).exits(0);
    hook.expect(&["known opened", "known resolved", "lasting opened"]);
    let history = site.run(&["history", "--json"]).json();
    assert!(
        lines(list(&history["incidents"]), &["subject", "ended_as", "held"]).contains(&"brief resolved true".into())
    );
}

#[test]
pub fn a_silence_covers_only_its_subject_and_its_time() {
    let hook = Hook::new();
    let site = Site::new(&format!("{}{TASKS_JOB}", hook.sink("hook")));
    site.tasks(NONE, &["a", "b"]);
    let daemon = site.start();
    site.run(&["silence", "--from", &minutes_ago(-60), "--for", "1h"]).exits(0);
    let silence = daemon.api("POST", "silences", r#"{"job": "cron", "subject": "a", "for": "4s"}"#);
    assert_eq!(silence.status, 201);
    site.tasks(&["a", "b"], &[]);
    let alerts = hook.wait_for(2);
    let released = alerts.iter().find(|alert| alert["subject"] == "a").unwrap();
    assert!(released["at"].as_str() >= silence.json()["until"].as_str());
    let remark = |subject| site.run(&["silence", "cron", subject, "--for", "1h"]).exits(0).stderr;
    assert!(remark("a").is_empty() && remark("c").contains("no subject `c`"));
}

#[test]
pub fn every_kind_is_held_inside_a_mute_window() {
    let (hook, gone) = (Hook::new(), Server::new(|_| Reply::new(404, "")));
    let item = format!(
        "{{ id = 'x', owner = 'x', url = '{}', interval = '1h', last_success = '{old}', started_at = '{old}', at = '{old}' }}",
        gone.url("/"),
        old = minutes_ago(3000)
    );
    let job =
        |kind: &str| format!("[jobs.{kind}]\nkind = '{kind}'\nsource = {{ kind = 'inline', items = [{item}] }}\n");
    let jobs = ["content", "purpose", "staleness", "stuck", "expect"].map(job).concat()
        + "probe = { kind = 'http' }\nexpect = 'result.status == 200'";
    let config =
        |muted| format!("{}[defaults]\nmute = ['{}']\nremind = '1h'\n{jobs}", hook.sink("hook"), window(muted));
    let site = Site::new(&config(true));
    assert_eq!(site.run(&["run", "--once", "--json"]).exits(1).json()["fail"], 5);
    assert!(hook.alerts().is_empty());
    site.configure(&config(false));
    site.run(&["run", "--once"]).exits(1);
    site.run(&["run", "--once"]).exits(1);
    assert_eq!(hook.events(), ["x opened"; 5]);
}

#[test]
fn outside_a_sinks_hours_alerts_wait_and_brief_ones_become_a_line() {
    let hook = Hook::new();
    let config = |open| format!("{}hours = ['{}']\n{TASKS_JOB}", hook.sink("hook"), window(open));
    let site = Site::new(&config(false));
    site.tasks(&["brief", "lasting"], &[]);
    site.run(&["run", "--once"]).exits(1);
    site.tasks(&["lasting"], &["brief"]);
    assert_eq!(site.run(&["run", "--once", "--json"]).exits(1).json()["unsent"], 3);
    // As if they had been raised in the night.
    site.sqlite("state/roundsman.db").execute("UPDATE alerts SET created_at = created_at - 6 * 3600 * 1000");
    site.configure(&config(true));
    site.run(&["run", "--once"]).exits(1);
    assert_eq!(hook.events(), ["lasting opened"]);
    assert_eq!(
        lines(list(&hook.server.requests()[0].json()["data"]["meanwhile"]["incidents"]), &["subject"]),
        ["brief"]
    );
}

#[test]
pub fn what_passed_while_the_daemon_was_down_is_not_escalated() {
    let hook = Hook::new();
    let job = "[jobs.slow]\nkind = 'expect'\nschedule = '1s'\nprobe = { kind = 'command', argv = ['./look'] }\nexpect = 'result.exit_code == 0'";
    let site = Site::new(&format!("{}{job}\nescalate = {{ after = '1s', to = 'P1' }}", hook.sink("hook")));
    site.script("look", "test -e mended && sleep 3");
    site.run(&["run", "--once"]).exits(1);
    site.write("mended", "");
    let due = now() + chrono::TimeDelta::seconds(1);
    wait_until("its slot to be missed", || now() > due);
    let _daemon = site.start();
    hook.expect(&["slow opened", "slow resolved"]);
}

#[test]
pub fn a_dependent_is_held_and_looks_again_before_it_speaks() {
    let hook = Hook::new();
    let check = |name: &str, keys: &str| {
        format!(
            "[jobs.{name}]\nkind = 'expect'\nprobe = {{ kind = 'file', path = '{name}.up' }}\nexpect = 'result.exists'\n{keys}\n"
        )
    };
    let jobs =
        [check("api", "depends_on = 'db'"), check("broken", "depends_on = 'db/db'"), check("db", "schedule = '1s'")];
    let site = Site::new(&format!("{}{}", hook.sink("hook"), jobs.concat()));
    let daemon = site.start();
    daemon.incident("api");
    daemon.settles("db");
    assert_eq!(hook.events(), ["db opened"]);
    site.write("api.up", "");
    site.write("db.up", "");
    hook.wait_for(3);
    daemon.settles("db");
    assert_eq!(hook.events(), ["db opened", "db resolved", "broken opened"]);
}
