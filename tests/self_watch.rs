//! A daemon that cannot do its job says so, or stops its heartbeat.

use std::{
    os::unix::net::UnixDatagram,
    process::Command,
    sync::{Arc, Mutex},
};

use crate::support::{
    site::{LOG_SINK, REPORTER, TASKS_JOB},
    *,
};

const CHECK_ID: &str = "5f2c9d1e-7b3a-4c68-9e01-d4a7b8c3f612";
const SIGN_IN_PAGE: &str = "<!doctype html><form><input name=user><INPUT name=pw type='password'></form>";

/// A dead man's switch, and a site that sends it the heartbeat.
struct Watched {
    monitor: Server,
    answer: Arc<Mutex<Answer>>,
    hook: Hook,
    site: Site,
}

#[derive(Clone, Copy)]
struct Answer {
    status: u16,
    body: &'static str,
}

const OK: Answer = Answer { status: 200, body: "OK" };
const NOT_FOUND: Answer = Answer { status: 200, body: "OK (not found)" };

impl Watched {
    fn new(first_answer: Answer) -> Watched {
        let answer = Arc::new(Mutex::new(first_answer));
        let current = answer.clone();
        let monitor = Server::new(move |request| {
            let Answer { status, body } = *current.lock().unwrap();
            Reply::new(status, body.replace("PATH", &request.path)).with("location", "/login")
        });
        let watched = Watched { monitor, answer, hook: Hook::new(), site: Site::new("") };
        watched.site.tasks(&[] as &[&str], &["a"]);
        watched.configure(CHECK_ID, "");
        watched
    }

    fn configure(&self, check: &str, more: &str) {
        let url = self.monitor.url(&format!("/ping/{check}"));
        self.site.configure(&format!("heartbeat_url = '{url}'\n{}{TASKS_JOB}{more}", self.hook.sink("hook")));
    }

    fn answer_with(&self, answer: Answer) {
        *self.answer.lock().unwrap() = answer;
    }

    fn failed_fetches(&self) -> usize {
        self.site.read("stderr.log").matches("cannot fetch `heartbeat_url`").count()
    }

    /// A reload has a failing heartbeat tried again at once.
    fn fail_until(&self, daemon: &Daemon, failures: usize) {
        while self.failed_fetches() < failures {
            let before = self.failed_fetches();
            daemon.reload();
            wait_until("a failed fetch", || self.failed_fetches() > before);
        }
    }

    /// Changes the URL, which a healthy daemon then fetches at its next tick. Asserts that this one does not.
    fn assert_heartbeat_has_stopped(&self, daemon: &Daemon, more: &str) {
        self.configure("changed", more);
        daemon.reload();
        daemon.runs("cron", 3);
        assert!(!self.has_heard_at_changed_url());
        assert_eq!(daemon.page("/healthz").status, 503);
    }

    fn has_heard_at_changed_url(&self) -> bool {
        self.monitor.requests().iter().any(|request| request.path == "/ping/changed")
    }
}

#[test]
fn a_heartbeat_that_the_monitor_turns_down_is_an_alert_until_it_is_received() {
    let refusals = [
        (NOT_FOUND, "OK (not found)"),
        (Answer { status: 200, body: "OK (rate limited)\n" }, "OK (rate limited)"),
        (Answer { status: 200, body: r#"{"ok":false,"msg":"no monitor at PATH"}"# }, "\"ok\": false"),
        (Answer { status: 200, body: SIGN_IN_PAGE }, "a sign-in page"),
        (Answer { status: 404, body: "Cannot GET PATH" }, "HTTP 404"),
        (Answer { status: 302, body: "" }, "a redirect"),
    ];
    let all = refusals.map(|(answer, _)| Watched::new(answer));
    let daemons = all.each_ref().map(|watched| watched.site.start());

    for ((watched, daemon), (_, cause)) in all.iter().zip(&daemons).zip(refusals) {
        let alert = watched.hook.wait_for(1).remove(0);
        assert_eq!(alert["reason"], "heartbeat_not_received");
        assert!(alert["summary"].as_str().unwrap().contains(cause), "{alert}");
        assert!(!alert.to_string().contains(CHECK_ID) && !watched.site.read("stderr.log").contains(CHECK_ID));
        // Audits and alerts still work.
        assert_eq!(daemon.page("/healthz").status, 200);
        watched.answer_with(OK);
        daemon.reload();
    }
    for watched in &all {
        watched.hook.expect(&["heartbeat opened", "heartbeat resolved"]);
    }
}

#[test]
fn the_usual_answers_of_monitors_count_as_received() {
    let answers = [
        OK,
        Answer { status: 201, body: "Created" },
        Answer { status: 200, body: r#"{"ok":true}"# },
        Answer { status: 202, body: "Got it, thanks!" },
        Answer { status: 204, body: "" },
    ];
    let all = answers.map(Watched::new);
    let daemons = all.each_ref().map(|watched| watched.site.start());
    for (watched, daemon) in all.iter().zip(&daemons) {
        watched.monitor.wait_for(1);
        daemon.runs("cron", 1);
        assert_eq!(watched.failed_fetches(), 0);
        watched.hook.expect(&[]);
    }
}

#[test]
fn a_restart_does_not_resolve_an_unheard_heartbeat_and_removing_the_key_does() {
    let watched = Watched::new(NOT_FOUND);
    let daemon = watched.site.start();
    watched.fail_until(&daemon, 1);
    daemon.settles("cron");
    watched.hook.expect(&[]);
    watched.fail_until(&daemon, 3);
    watched.hook.expect(&["heartbeat opened"]);
    daemon.stop();

    let daemon = watched.site.start();
    daemon.settles("cron");
    watched.hook.expect(&["heartbeat opened"]);
    watched.site.configure(&format!("{}{TASKS_JOB}", watched.hook.sink("hook")));
    daemon.reload();
    watched.hook.expect(&["heartbeat opened", "heartbeat resolved"]);
}

#[test]
#[ignore = "needs libfaketime"]
fn a_monitor_that_cannot_be_reached_is_an_alert_only_once_that_has_lasted() {
    let mut watched = Watched::new(OK);
    watched.site = watched.site.with_movable_clock();
    watched.monitor.stop();
    let daemon = watched.site.start();
    watched.fail_until(&daemon, 3);
    daemon.settles("cron");
    watched.hook.expect(&[]);

    watched.site.set_clock(now() + chrono::TimeDelta::minutes(6));
    watched.fail_until(&daemon, watched.failed_fetches() + 1);
    watched.hook.expect(&["heartbeat opened"]);
    watched.monitor.start();
    daemon.reload();
    watched.hook.expect(&["heartbeat opened", "heartbeat resolved"]);
}

#[test]
fn a_configuration_that_does_not_load_is_an_alert_and_the_daemon_stays_healthy() {
    let watched = Watched::new(OK);
    let daemon = watched.site.start();
    watched.configure(CHECK_ID, "[jobs.half");
    daemon.reload();
    watched.hook.expect(&["reload opened"]);
    assert_eq!(daemon.page("/healthz").status, 200);
}

#[test]
fn while_every_sink_refuses_the_daemon_is_unhealthy_but_takes_reports_and_is_not_restarted() {
    let mut watched = Watched::new(OK);
    let notify_path = watched.site.path("notify");
    let systemd = UnixDatagram::bind(&notify_path).unwrap();
    watched.site = watched.site.with_env("NOTIFY_SOCKET", notify_path.display());
    let watchdog_resets = Arc::new(Mutex::new(0));
    let counter = watchdog_resets.clone();
    std::thread::spawn(move || {
        let mut buffer = [0; 512];
        while let Ok(size) = systemd.recv(&mut buffer) {
            *counter.lock().unwrap() += usize::from(buffer[..size].starts_with(b"WATCHDOG=1"));
        }
    });

    let second_hook = Hook::new();
    let more = format!("{LOG_SINK}{}[tasks.backup]\ninterval = '1h'\n", second_hook.sink("second"));
    watched.configure(CHECK_ID, &more);
    watched.site.tasks(&["a"], &[]);
    watched.hook.answer_with(401);
    second_hook.answer_with(403);
    let daemon = watched.site.start();
    wait_until("/healthz to fail", || daemon.page("/healthz").status == 503);
    assert!(daemon.status()["daemon"]["stalled"].as_str().unwrap().contains("alerts reach nobody"));
    watched.assert_heartbeat_has_stopped(&daemon, &more);

    let resets_before = *watchdog_resets.lock().unwrap();
    wait_until("the watchdog to be reset", || *watchdog_resets.lock().unwrap() > resets_before + 1);
    assert_eq!(daemon.page(&format!("/ping/{REPORTER}/backup")).status, 200);

    // One sink that works is enough to tell of the other.
    second_hook.answer_with(200);
    watched.site.run(&["resend"]).exits(0);
    wait_until("the heartbeat", || watched.has_heard_at_changed_url());
    wait_until("/healthz to pass", || daemon.page("/healthz").status == 200);
    wait_until("the alert about the sink", || second_hook.events().contains(&"sink/hook opened".to_owned()));
}

#[test]
fn an_outbox_that_has_stopped_turning_stops_the_heartbeat() {
    let watched = Watched::new(OK);
    let busy_hook = Hook::new();
    busy_hook.answer_with(503);
    let more = busy_hook.sink("busy");
    watched.configure(CHECK_ID, &more);
    watched.site.tasks(&["a"], &[]);
    let daemon = watched.site.start();
    watched.hook.expect(&["a opened"]);
    busy_hook.server.wait_for(1);

    let mut store = watched.site.sqlite("state/roundsman.db");
    // The store still works, and so does the other sink. Only this sink's worker cannot get past the spoilt alert.
    store.execute("UPDATE alerts SET body = '?' || body");
    wait_until("/healthz to fail", || daemon.page("/healthz").status == 503);
    assert!(daemon.status()["daemon"]["stalled"].as_str().unwrap().contains("nothing is being sent to the sink busy"));
    watched.assert_heartbeat_has_stopped(&daemon, &more);

    busy_hook.answer_with(200);
    store.execute("UPDATE alerts SET body = ltrim(body, '?')");
    wait_until("the heartbeat", || watched.has_heard_at_changed_url());
    assert_eq!(busy_hook.wait_for(1)[0]["subject"], "a");
}

#[test]
fn a_reload_that_hangs_is_an_alert_and_audits_go_on() {
    let watched = Watched::new(OK);
    let daemon = watched.site.start();
    // Reading a pipe that nobody writes to hangs, as reading from a dead mount does.
    assert!(Command::new("mkfifo").arg(watched.site.path("pipe")).status().unwrap().success());
    watched.configure(CHECK_ID, "description = '${file:pipe}'\n");
    daemon.signal(rustix::process::Signal::HUP);

    assert_eq!(watched.hook.wait_for(1)[0]["reason"], "loop_stopped");
    assert_eq!(daemon.page("/healthz").status, 200);
    std::fs::write(watched.site.path("pipe"), "at last").unwrap();
    watched.hook.expect(&["loop opened", "loop resolved"]);
}
