//! What becomes of open incidents when sinks are closed, and when the configuration changes under them.

mod renaming;

use crate::support::{
    site::{LOG_SINK, TASKS_JOB},
    *,
};

/// A job that never has an incident, whose runs show that the daemon has had time to send what it would.
const CLOCK: &str = "[jobs.clock]\nkind = 'expect'\nschedule = '1s'\nprobe = { kind = 'file', path = 'roundsman.toml' }\nexpect = 'result.exists'\nsinks = ['quiet']\n[sinks.quiet]\nkind = 'log'\nlevels = []\n";

/// The `hours` of a sink that is closed now, and for the next two hours.
fn closed_hours() -> String {
    let hour = |offset| (now() + chrono::TimeDelta::hours(offset)).format("%H:%M");
    format!("hours = ['{}-{}']\n", hour(3), hour(5))
}

/// `TASKS_JOB`, run only when it is new or has changed.
fn rare_job() -> String {
    TASKS_JOB.replace("'1s'", "'24h'")
}

/// A sink that acts by adding a line to the file `acted`.
fn acting_sink(name: &str, keys: &str) -> String {
    format!("[sinks.{name}]\nkind = 'command'\nargv = ['sh', '-c', 'echo {name} >> acted']\n{keys}\n")
}

fn heard(hook: &Hook) -> Vec<String> {
    lines(&hook.alerts(), &["subject", "event", "level"])
}

fn reconfigure(site: &Site, daemon: &Daemon, config: &str) {
    site.configure(config);
    daemon.reload();
    daemon.settles("clock");
}

#[test]
#[ignore = "needs libfaketime"]
fn reminders_and_escalation_count_from_when_a_person_could_know() {
    let mail = Hook::new();
    let pager = Hook::new();
    let site = Site::new(&format!(
        "{}levels = ['P3']\nhours = ['09:00-18:00']\n{}levels = ['P2']\n{LOG_SINK}{CLOCK}\
         [tasks.backup]\nlevel = 'P3'\nremind = '90m'\nescalate = {{ after = '2h', to = 'P2' }}",
        mail.sink("mail"),
        pager.sink("pager")
    ))
    .with_movable_clock();
    let set_clock = |time: &str| site.set_clock(format!("2027-10-05T{time}:00Z").parse().unwrap());
    set_clock("02:00");
    let daemon = site.start();
    site.run(&["report", "backup", "--fail"]).exits(0);
    drop(daemon);

    set_clock("08:50");
    let daemon = site.start();
    daemon.runs("clock", 3);
    assert!(mail.alerts().is_empty() && pager.alerts().is_empty());
    assert!(!site.read("stdout.log").contains("eminder"));

    for (time, events) in [("09:00", 1), ("10:20", 1), ("10:35", 2), ("10:55", 2)] {
        set_clock(time);
        mail.wait_for(events);
        daemon.runs("clock", 3);
        assert_eq!(mail.events(), ["backup opened", "backup reminder"][..events]);
        assert!(pager.alerts().is_empty());
    }
    set_clock("11:05");
    pager.expect(&["backup escalated"]);
}

#[test]
fn an_incident_escalates_unless_all_who_would_know_are_away() {
    let pager = Hook::new();
    let others = Hook::new();
    let job = |name: &str, sinks: &str| {
        let keys = "level = 'P3'\nescalate = { after = '1s', to = 'P2' }";
        format!("{}{keys}\nalso_sinks = {sinks}\n", rare_job().replace("cron", name))
    };
    let config = |hours: &str| {
        [
            pager.sink("pager") + "levels = ['P2']\n",
            others.sink("away") + "levels = []\n" + hours,
            others.sink("present") + "levels = []\n",
            format!("{LOG_SINK}{CLOCK}"),
            job("all-away", "['away']"),
            job("one-present", "['away', 'present']"),
            job("only-logged", "[]"),
        ]
        .concat()
    };
    let site = Site::new(&config(&closed_hours()));
    site.tasks(&["a"], &[]);
    let daemon = site.start();
    pager.wait_for(2);
    daemon.runs("clock", 3);
    assert_eq!(sorted(lines(&pager.alerts(), &["job", "event"])), ["one-present escalated", "only-logged escalated"]);

    site.configure(&config(""));
    daemon.reload();
    assert_eq!(lines(&pager.wait_for(3)[2..], &["job", "event"]), ["all-away escalated"]);
}

#[test]
fn a_failed_task_takes_its_new_level_at_a_reload_or_a_restart() {
    let pager = Hook::new();
    let mail = Hook::new();
    let config = |level: &str| {
        let sinks = pager.sink("pager") + "levels = ['P1', 'P2', 'P3']\n" + &mail.sink("mail") + "levels = ['P4']\n";
        format!("{sinks}{CLOCK}[tasks.backup]\nlevel = '{level}'")
    };
    let site = Site::new(&config("P3"));
    let daemon = site.start();
    site.run(&["report", "backup", "--fail"]).exits(0);
    reconfigure(&site, &daemon, &config("P1"));
    assert_eq!(heard(&pager), ["backup opened P3", "backup changed P1"]);

    daemon.stop();
    site.configure(&config("P4"));
    let daemon = site.start();
    mail.expect(&["backup opened"]);
    assert_eq!(daemon.status()["incidents"][0]["level"], "P4");

    // Whoever has acknowledged the trouble is not woken because its level was edited.
    site.run(&["ack", &daemon.incident("backup")]).exits(0);
    reconfigure(&site, &daemon, &config("P2"));
    assert_eq!(lines(list(&daemon.status()["incidents"]), &["level", "acked"]), ["P2 true"]);
    site.run(&["report", "backup", "--ok"]).exits(0);
    daemon.drains();
    assert_eq!(heard(&pager), ["backup opened P3", "backup changed P1", "backup resolved P2"]);
    assert_eq!(heard(&mail), ["backup opened P4", "backup resolved P2"]);
}

#[test]
fn a_newly_routed_sink_is_told_once_what_is_open_and_not_acked_or_held() {
    let first = Hook::new();
    let second = Hook::new();
    let config = format!("{}{CLOCK}{}level = 'P4'\n", first.sink("first"), rare_job());
    let site = Site::new(&config);
    site.tasks(&["acked", "held", "open"], &[]);
    let daemon = site.start();
    site.run(&["ack", &daemon.incident("acked")]).exits(0);
    let silence = site.run(&["silence", "cron", "held", "--for", "1h", "--json"]).exits(0).json();

    let config = config + &second.sink("second");
    reconfigure(&site, &daemon, &config);
    assert_eq!(heard(&second), ["open opened P4"]);
    site.run(&["unsilence", silence["id"].as_str().unwrap()]).exits(0);
    second.expect(&["open opened", "held opened"]);

    daemon.stop();
    let daemon = site.start();
    reconfigure(&site, &daemon, &config);
    assert_eq!([first.alerts().len(), second.alerts().len()], [3, 2]);
}

#[test]
fn a_sink_that_acts_does_so_once_whatever_it_is_called() {
    let config = |sink: &str, level: &str| {
        let sink_table = acting_sink(sink, "events = ['opened']");
        format!("{LOG_SINK}{sink_table}{CLOCK}{}level = '{level}'\nalso_sinks = ['{sink}']", rare_job())
    };
    let site = Site::new(&format!("{LOG_SINK}{CLOCK}{}level = 'P3'", rare_job()));
    site.tasks(&["a"], &[]);
    let daemon = site.start();
    daemon.incident("a");
    site.configure(&config("restart", "P2"));
    daemon.reload();
    wait_until("the action", || site.read("acted") == "restart\n");
    daemon.drains();

    reconfigure(&site, &daemon, &config("bounce", "P1"));
    assert_eq!(site.read("acted"), "restart\n");
}

#[test]
fn the_end_reaches_a_sink_that_was_renamed() {
    let hook = Hook::new();
    let site = Site::new(&format!("{}{TASKS_JOB}", hook.sink("ops")));
    site.tasks(&["a", "b"], &[]);
    site.run(&["run", "--once"]).exits(1);

    site.configure(&format!("{}{TASKS_JOB}", hook.sink("on-call")));
    site.tasks(&["b"], &["a"]);
    site.run(&["run", "--once"]).exits(1);
    site.configure(&hook.sink("duty"));
    site.run(&["run", "--once"]).exits(0);
    assert_eq!(sorted(hook.events()), ["a opened", "a resolved", "b dropped", "b opened", "b opened"]);
}

#[test]
fn the_end_reaches_a_sink_that_replaced_another_and_no_bystander() {
    let hooks = [Hook::new(), Hook::new(), Hook::new()];
    let sinks = [hooks[0].sink("old"), hooks[1].sink("new"), hooks[2].sink("bystander")].concat();
    let site = Site::new(&format!("{sinks}{TASKS_JOB}sinks = ['old']"));
    site.tasks(&["a"], &[]);
    site.run(&["run", "--once"]).exits(1);

    site.configure(&format!("{sinks}{TASKS_JOB}sinks = ['new']"));
    site.tasks::<&str>(&[], &["a"]);
    site.run(&["run", "--once"]).exits(0);
    assert_eq!(hooks.map(|hook| hook.events().join(", ")), ["a opened, a resolved", "a resolved", ""]);
}

/// Tasks of which each depends on the `width` next ones.
fn chain(length: usize, width: usize) -> String {
    let task = |number: usize| {
        let next: Vec<String> = (number + 1..=length).take(width).map(|next| format!("tasks.t{next}")).collect();
        format!("[tasks.t{number}]\ndepends_on = {next:?}\n")
    };
    (0..=length).map(task).collect()
}

#[test]
fn a_chain_of_dependencies_has_a_stated_limit() {
    let site = Site::new(&format!("{LOG_SINK}{}", chain(10_000, 1)));
    let refusal = site.run(&["validate"]).exits(2).stderr;
    assert_eq!(refusal.matches("a chain of `depends_on` may have at most 1000 links").count(), 1, "{refusal}");

    site.configure(&format!("{LOG_SINK}{}", chain(10_000, 1).replace("= []", "= ['tasks.t0']")));
    assert!(site.run(&["validate"]).exits(2).stderr.contains("goes in a circle: tasks.t0 -> tasks.t1 -> "));

    // There are more paths through these than could ever be followed one by one.
    site.configure(&format!("{LOG_SINK}{}", chain(1000, 3)));
    site.run(&["run", "--once"]).exits(0);
}
