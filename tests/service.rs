//! The daemon as a service: reloads, signals, systemd, and watching itself.

use std::{os::unix::net::UnixDatagram, time::Duration};

use crate::support::{
    site::{LOG_SINK, TASKS_JOB},
    *,
};

#[test]
fn a_broken_reload_is_reported_and_the_old_jobs_keep_running() {
    let hook = Hook::new();
    let config = format!("{}{TASKS_JOB}", hook.sink("hook"));
    let site = Site::new(&config);
    site.tasks(&[] as &[&str], &["a"]);
    let daemon = site.start();
    site.configure(&format!("{config}oops = "));
    daemon.reload();
    hook.expect(&["reload opened"]);
    assert!(hook.alerts()[0]["summary"].as_str().unwrap().contains("roundsman.toml:12"));
    assert!(daemon.page("/metrics").body.contains("roundsman_reload_success 0"));
    site.tasks(&["a"], &[]);
    hook.expect(&["reload opened", "a opened"]);
    site.configure(&config);
    daemon.reload();
    hook.expect(&["reload opened", "a opened", "reload resolved"]);
}

#[test]
fn a_new_job_runs_at_once_and_a_removed_one_drops_its_incidents() {
    let hook = Hook::new();
    let site = Site::new(&format!("reload_on_save = true\ninclude = ['jobs']\n{}", hook.sink("hook")));
    site.write("jobs/notes.txt", "not a job");
    site.write("jobs/tasks.json", json!([{ "id": "a", "last_success": minutes_ago(200) }]).to_string());
    let daemon = site.start();
    site.write("jobs/cron.toml", TASKS_JOB.replace("'1s'", "'@yearly'"));
    hook.expect(&["a opened"]);
    std::fs::remove_file(site.path("jobs/cron.toml")).unwrap();
    hook.expect(&["a opened", "a dropped"]);
    assert_eq!(lines(&hook.alerts()[1..], &["verdict", "reason"]), ["unknown job_removed"]);
    assert_eq!(daemon.status()["incidents"], json!([]));
}

#[test]
fn a_run_begun_under_an_old_definition_is_discarded() {
    let hook = Hook::new();
    let job = |script: &str| {
        format!(
            "{}[jobs.work]\nkind = 'stuck'\nsource = {{ kind = 'command', argv = ['./{script}'] }}",
            hook.sink("hook")
        )
    };
    let site = Site::new(&job("old"));
    let stuck = |id| format!("echo '{}'", json!({ "id": id, "started_at": minutes_ago(500) }));
    site.script("old", &format!("echo $$ > pid\nwhile [ ! -e go ]; do sleep 0.05; done\n{}", stuck("old")));
    site.script("new", &format!("touch go\n{}", stuck("new")));
    let daemon = site.start();
    wait_until("the old run", || site.read("pid").ends_with('\n'));
    site.configure(&job("new"));
    daemon.reload();
    hook.wait_for(1);
    daemon.stop();
    assert_eq!(hook.events(), ["new opened"]);
}

#[test]
fn a_slow_job_never_overlaps_itself_and_is_reported() {
    let hook = Hook::new();
    let site = Site::new(&format!(
        "{}[jobs.slow]\nkind = 'stuck'\nschedule = '1s'\nsource = {{ kind = 'command', argv = ['./list'] }}",
        hook.sink("hook")
    ));
    site.script("list", "mkdir running || touch overlapped\n[ -e quick ] || sleep 1.2\nrmdir running");
    let _daemon = site.start();
    hook.expect(&["schedule/slow opened"]);
    site.write("quick", "");
    hook.expect(&["schedule/slow opened", "schedule/slow resolved"]);
    assert!(!site.path("overlapped").exists());
}

#[test]
fn a_restart_does_not_run_a_job_before_its_time() {
    let site = Site::new(&format!(
        "{LOG_SINK}{TASKS_JOB}[jobs.hourly]\nkind = 'stuck'\nschedule = '1h'\nsource = {{ kind = 'command', argv = ['./list'] }}"
    ));
    site.tasks(&["a"], &[]);
    site.script("list", "echo run >> runs");
    for _ in 0..2 {
        let daemon = site.start();
        daemon.runs("cron", 2);
        daemon.stop();
    }
    assert_eq!(site.read("runs"), "run\n");
}

#[test]
fn a_second_daemon_on_the_same_store_refuses_to_start() {
    let site = Site::new(LOG_SINK);
    let daemon = site.start();
    for command in [&["run"][..], &["run", "--once"]] {
        assert!(site.run(command).exits(2).stderr.contains("already running"));
    }
    assert_eq!(daemon.page("/healthz").status, 200);
}

#[test]
fn systemd_hears_of_start_progress_reload_and_stop_and_only_from_us() {
    let site = Site::new(&format!(
        "{LOG_SINK}[jobs.env]\nkind = 'stuck'\nsource = {{ kind = 'command', argv = ['sh', '-c', 'env > child.env'] }}"
    ));
    let path = site.path("notify");
    let socket = UnixDatagram::bind(&path).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    let hear = |words: &str| {
        let mut buffer = [0; 512];
        wait_for(words, || {
            socket
                .recv(&mut buffer)
                .map(|size| String::from_utf8_lossy(&buffer[..size]).into_owned())
                .ok()
                .filter(|heard| heard.contains(words))
        })
    };
    let site = site.with_env("NOTIFY_SOCKET", path.display()).with_env("WATCHDOG_USEC", 60_000_000);
    let daemon = site.start();
    hear("READY=1");
    hear("WATCHDOG=1");
    site.write("roundsman.toml", "broken");
    daemon.reload();
    assert!(hear("RELOADING=1").contains("MONOTONIC_USEC="));
    hear("READY=1");
    daemon.stop();
    hear("STOPPING=1");
    assert!(site.read("child.env").contains("PATH=") && !site.read("child.env").contains("NOTIFY_SOCKET"));
}

#[test]
fn the_heartbeat_is_withheld_while_nobody_can_be_told() {
    let (deadman, hook) = (Hook::new(), Hook::new());
    let site = Site::new(&format!(
        "heartbeat_url = '{}'\n{LOG_SINK}{}{TASKS_JOB}",
        deadman.server.url("/ping"),
        hook.sink("hook")
    ));
    site.tasks(&["a"], &[]);
    hook.answer_with(401);
    site.run(&["run", "--once"]).exits(1);
    let daemon = site.start();
    daemon.runs("cron", 4);
    assert!(deadman.server.requests().is_empty());
    hook.answer_with(200);
    site.run(&["resend"]).exits(0);
    assert_eq!(deadman.server.wait_for(1)[0].path, "/ping");
}

#[test]
#[ignore = "needs libfaketime"]
fn jobs_go_on_when_the_clock_steps_either_way() {
    let site = Site::new(&format!("{LOG_SINK}{TASKS_JOB}")).with_movable_clock();
    site.tasks(&["a"], &[]);
    let daemon = site.start();
    for hours in [-1, 1] {
        daemon.runs("cron", 1);
        site.set_clock(now() + chrono::TimeDelta::hours(hours));
        daemon.runs("cron", 6);
    }
    assert_eq!(site.read("stdout.log").lines().count(), 1);
}

#[test]
fn the_store_and_credentials_are_where_systemd_puts_them() {
    let (hook, site) = (Hook::new(), Site::new(""));
    site.write("roundsman.toml", format!("[sinks.hook]\nkind = 'webhook'\nurl = '${{file:hook}}'\n{TASKS_JOB}"));
    site.write("credentials/hook", hook.server.url("/\n"));
    site.tasks(&["a"], &[]);
    let [state, credentials] = ["var", "credentials"].map(|name| site.path(name).display().to_string());
    let site = site.with_env("STATE_DIRECTORY", state).with_env("CREDENTIALS_DIRECTORY", credentials);
    site.run(&["run", "--once"]).exits(1);
    assert_eq!(lines(&hook.alerts(), &["event", "subject"]), ["opened a"]);
    assert!(site.path("var/roundsman.db").exists());
}

#[test]
fn a_log_sink_does_not_spoil_json() {
    let site = Site::new(&format!("{}{TASKS_JOB}", site::LOG_SINK));
    site.tasks(&["a"], &[]);
    let ran = site.run(&["run", "--once", "--json"]).exits(1);
    assert!(ran.json()["fail"] == 1 && ran.stderr.contains("incident 1 opened"), "{}", ran.stderr);
    assert_eq!(site.run(&["test-sink", "--json"]).exits(0).json()["sinks"][0]["delivered"], true);
}
