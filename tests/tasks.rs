//! Tasks with no contract: `exec`, `report`, pings and deadlines.

use std::{
    io::{BufRead, BufReader, Write},
    os::unix::process::ExitStatusExt,
    process::Stdio,
};

use rustix::process::Signal;

use crate::support::{
    http::fetch,
    site::{LOG_SINK, REPORTER, signal},
    *,
};

const BACKUP: &str = "[tasks.backup]\ninterval = '1h'\n";
const UUID: &str = "5bf66975-d4c7-4bf5-bcc8-b8d8a82ea278";

fn ping(site: &Site, path: &str, body: &str) -> http::Fetched {
    fetch(if body.is_empty() { "GET" } else { "POST" }, &site.url(&format!("/ping/{REPORTER}/{path}")), &[], body)
}

fn told(hook: &Hook, count: usize) -> Vec<String> {
    lines(&hook.wait_for(count), &["event", "level", "subject", "reason"])
}

#[test]
fn exec_passes_through_input_output_and_status() {
    let site = Site::new(&format!("{LOG_SINK}{BACKUP}"));
    let _daemon = site.start();
    let mut command = site.command(&["exec", "backup", "--", "sh", "-c", "cat; echo \"$ROUNDSMAN_RUN\" >&2; exit 7"]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"\xff\x00 no newline").unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(7), &b"\xff\x00 no newline"[..]));
    let run = String::from_utf8(output.stderr).unwrap();
    assert_eq!(lines(&[site.run(&["show", run.trim()]).json()], &["state", "exit_code"]), ["failed 7"]);
    assert!(site.run(&["exec", "backup", "--", "no-such-program"]).exits(127).stderr.contains("no-such-program"));
}

#[test]
fn exec_passes_on_signals_and_dies_as_its_command_does() {
    let site = Site::new(&format!("{LOG_SINK}{BACKUP}"));
    let _daemon = site.start();
    let ends = |script: &str, sent| {
        let mut child =
            site.command(&["exec", "backup", "--", "sh", "-c", script]).stdout(Stdio::piped()).spawn().unwrap();
        let mut output = BufReader::new(child.stdout.take().unwrap());
        output.read_line(&mut String::new()).unwrap();
        signal(&child, sent);
        let status = child.wait().unwrap();
        (status.code(), status.signal())
    };
    assert_eq!(ends("trap 'exit 9' USR1; echo ready; while :; do sleep 0.1; done", Signal::USR1), (Some(9), None));
    assert_eq!(ends("echo ready; exec sleep 600", Signal::TERM), (None, Some(15)));
}

#[test]
fn exec_does_not_wait_for_what_its_command_left_behind() {
    let site = Site::new(&format!("{LOG_SINK}{BACKUP}"));
    let _daemon = site.start();
    let script = "(until test -e go; do echo tick; sleep 0.05; done; echo survived) &";
    let out = std::fs::File::create(site.path("out")).unwrap();
    assert!(
        site.command(&["exec", "backup", "--", "sh", "-c", script])
            .stdout(out)
            .stderr(Stdio::null())
            .status()
            .unwrap()
            .success()
    );
    site.write("go", "");
    wait_until("the orphan's output", || site.read("out").contains("survived"));
}

#[test]
fn output_that_cannot_be_written_fails_the_run() {
    let hook = Hook::new();
    let site = Site::new(&format!("{}{BACKUP}", hook.sink("hook")));
    let _daemon = site.start();
    let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
    site::Ran::of(site.command(&["exec", "backup", "--", "echo", "dump"]).stdout(full)).exits(1);
    assert!(hook.wait_for(1)[0]["summary"].as_str().unwrap().contains("No space left"));
}

#[test]
fn a_generated_token_in_the_output_is_masked() {
    let hook = Hook::new();
    let site = Site::new("");
    site.configure(&format!("{}{BACKUP}[server]\nlisten = '{}'", hook.sink("hook"), site.address));
    let _daemon = site.start();
    site.run(&["exec", "backup", "--", "sh", "-c", "echo /ping/$(cat state/report-token)/x >&2; exit 1"]).exits(1);
    assert_eq!(hook.wait_for(1)[0]["details"]["output"], json!(["/ping/***/x"]));
}

#[test]
fn with_no_configuration_the_command_still_runs() {
    let site = Site::new("");
    let ran = site::Ran::of(
        site.command(&["--config", "missing.toml", "exec", "backup", "--", "echo", "ran"])
            .env_remove("ROUNDSMAN_CONFIG"),
    )
    .exits(0);
    assert!(ran.stdout == "ran\n" && ran.stderr.contains("without reporting"), "{}", ran.stderr);
}

#[test]
fn a_slip_in_the_main_file_cuts_no_client_off_from_the_running_daemon() {
    let hook = Hook::new();
    let site = Site::new(&format!("{}{BACKUP}", hook.sink("hook")));
    let (_daemon, good) = (site.start(), site.read("roundsman.toml"));
    let slips = [
        format!("langauge = 'zh'\n{good}"),
        format!("retention = 30 days\n{good}"),
        good.replace("public_url", "public_ulr"),
        good.replace("[sinks.hook]", "[sinks.hook"),
    ];
    for (slip, code) in slips.iter().zip(1..) {
        site.write("roundsman.toml", slip);
        let ran = site.run(&["exec", "backup", "--", "sh", "-c", &format!("exit {code}")]).exits(code);
        assert!(ran.stderr.contains("warning: ") && ran.stderr.contains("roundsman.toml:"), "{}", ran.stderr);
        let runs = site.run(&["runs", "--json"]).exits(0).json();
        assert_eq!(list(&runs["runs"]).len(), code as usize, "{slip}");
    }
    assert_eq!(lines(&hook.wait_for(1), &["event", "reason"]), ["opened run_failed"]);

    // A token that is lost with its key is taken from the daemon's saved copy.
    site.write("roundsman.toml", good.replace("report_token", "report_tokne"));
    assert_eq!(site.run(&["exec", "backup", "--strict", "--", "echo", "ran"]).exits(0).stdout, "ran\n");

    // Without that copy there is no token, and the work still matters more.
    std::fs::remove_dir_all(site.path("home/.local/state")).unwrap();
    let ran = site.run(&["exec", "backup", "--", "echo", "ran"]).exits(0);
    assert!(ran.stdout == "ran\n" && ran.stderr.contains("without reporting"), "{}", ran.stderr);
    assert_eq!(site.run(&["exec", "backup", "--strict", "--", "echo", "ran"]).exits(2).stdout, "");
}

#[test]
pub fn a_failed_run_alerts_once_with_its_output_and_the_next_success_resolves_it() {
    let hook = Hook::new();
    let site = Site::new(&format!("{}{}[tasks.clock]\ninterval = '4s'", hook.sink("hook"), BACKUP.replace("1h", "2s")));
    let daemon = site.start();
    site.run(&["exec", "backup", "--", "sh", "-c", "exec >&2; seq 100000; echo disk full; exit 3"]).exits(3);
    let alert = &hook.wait_for(1)[0];
    assert_eq!((&alert["job"], &alert["details"]["exit_code"]), (&json!("tasks.backup"), &json!(3)));
    assert!(list(&alert["details"]["output"]).ends_with(&[json!("100000"), json!("disk full")]), "{alert}");
    // The other task's later deadline shows that this one's has passed in silence.
    ping(&site, "clock", "");
    assert_eq!(told(&hook, 2), ["opened P2 backup run_failed", "opened P3 clock stale"]);
    site.run(&["exec", "backup", "--", "true"]).exits(0);
    assert_eq!(hook.wait_for(3)[2]["event"], "resolved");
    daemon.stop();
}

#[test]
fn with_the_daemon_down_only_unguarded_work_runs_and_it_is_reported_later() {
    let hook = Hook::new();
    let site = Site::new(&format!("{}{BACKUP}[tasks.publish]\nmin_evidence = 1", hook.sink("hook")));
    for guarded in [&["backup", "--strict"][..], &["backup", "--key", "k"], &["publish"]] {
        let ran = site.run(&[&["exec"], guarded, &["--", "touch", "ran"]].concat()).exits(3);
        assert!(ran.stderr.contains("not started") && !site.path("ran").exists(), "{}", ran.stderr);
    }
    let mut child =
        site.command(&["exec", "backup", "--", "sh", "-c", "touch ran; exit 5"]).stderr(Stdio::null()).spawn().unwrap();
    wait_until("the command", || site.path("ran").exists());
    let _daemon = site.start();
    assert_eq!(child.wait().unwrap().code(), Some(5));
    assert_eq!(told(&hook, 1), ["opened P2 backup run_failed"]);
}

#[test]
pub fn pings_speak_the_healthchecks_protocol() {
    let hook = Hook::new();
    let site = Site::new(&format!("{}{BACKUP}uuid = '{UUID}'", hook.sink("hook")));
    let daemon = site.start();
    for path in
        ["backup/start", "backup/log", "backup", &format!("backup/start?rid={UUID}"), &format!("backup/0?rid={UUID}")]
    {
        let answer = ping(&site, path, "");
        assert_eq!((answer.status, answer.body.as_str()), (200, "OK"), "{path}");
    }
    assert_eq!(fetch("HEAD", &site.url(&format!("/ping/{UUID}")), &[], "").status, 200);
    assert_eq!(ping(&site, "backup/2", &format!("{}\nthe end", "x".repeat(200_000))).status, 200);
    // An answer means that the report is on disk.
    drop(daemon);
    let daemon = site.start();
    assert!(hook.wait_for(1)[0]["details"]["output"].to_string().contains("the end"));
    assert_eq!(fetch("POST", &site.url(&format!("/ping/{UUID}/")), &[], "").status, 200);
    // The kill may have come between a send and its record, which repeats the alert.
    wait_until("the resolution", || hook.events().last().unwrap() == "backup resolved");

    let refused = ["other", "backup/256", "backup/pause", "backup?rid=1"].map(|path| ping(&site, path, "").status);
    assert_eq!(refused, [404, 400, 404, 400]);
    assert_eq!(daemon.page("/ping/wrong-token/backup").status, 404);
    assert!(!site.read("stderr.log").contains(REPORTER));
}

#[test]
#[ignore = "needs curl"]
fn curl_lines_written_for_healthchecks_work() {
    let hook = Hook::new();
    let site = Site::new(&format!("{}{BACKUP}uuid = '{UUID}'", hook.sink("hook")));
    let _daemon = site.start();
    let script = r#"set -e
        curl -fsS -m 10 --retry 5 -o /dev/null $URL/start
        seq 300000 | curl -fsS -m 10 --data-binary @- $URL/log
        m=$(echo broken; exit 3) || curl -fsS -m 10 --retry 5 --data-raw "$m" $URL/$?
        curl -fsS -I -o /dev/null $URL"#;
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", script]).env("no_proxy", "*").env("URL", site.url(&format!("/ping/{UUID}")));
    assert_eq!(site::Ran::of(&mut shell).exits(0).stdout, "OKOK");
    hook.expect(&["backup opened", "backup resolved"]);
    assert_eq!(hook.alerts()[0]["summary"], "backup failed with exit status 3: broken");
}

#[test]
fn exec_holds_no_output_in_memory() {
    let site = Site::new(&format!("{LOG_SINK}{BACKUP}"));
    let _daemon = site.start();
    let script = "head -c 1G /dev/zero; grep VmHWM /proc/$PPID/status >&2";
    let ran = site::Ran::of(site.command(&["exec", "backup", "--", "sh", "-c", script]).stdout(Stdio::null())).exits(0);
    assert!(ran.stderr.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() < 128 << 10, "{}", ran.stderr);
}

#[test]
pub fn one_instance_does_not_hide_the_silence_of_another() {
    let hook = Hook::new();
    let site = Site::new(&format!("{}[tasks.backup]\ninterval = '4s'\ninstances = ['db1', 'db2']", hook.sink("hook")));
    let _daemon = site.start();
    site.run(&["report", "backup", "--instance", "db2", "--ok"]).exits(0);
    wait_until("an alert", || ping(&site, "backup?instance=db1", "").status == 200 && !hook.alerts().is_empty());
    assert_eq!(told(&hook, 1), ["opened P3 db2 stale"]);
    assert!(site.run(&["report", "backup", "--instance", "db3", "--ok"]).exits(2).stderr.contains("db3"));
}

#[test]
pub fn a_success_can_be_too_quick_and_a_run_too_long() {
    let hook = Hook::new();
    let site =
        Site::new(&format!("{}{BACKUP}min_runtime = '1h'\n[tasks.index]\nmax_runtime = '1s'", hook.sink("hook")));
    let _daemon = site.start();
    site.run(&["exec", "backup", "--", "true"]).exits(0);
    ping(&site, "backup", "");
    ping(&site, "index/start", "");
    assert_eq!(told(&hook, 2), ["opened P2 backup too_quick", "opened P3 index overrun"]);
    ping(&site, "index", "");
    assert_eq!(lines(&hook.wait_for(3)[2..], &["event", "subject"]), ["resolved index"]);
}

#[test]
pub fn a_deadline_missed_while_the_daemon_was_down_gets_a_grace_and_says_so() {
    let hook = Hook::new();
    let tasks = "[tasks.late]\ninterval = '2s'\n[tasks.back]\ninterval = '2s'";
    let site = Site::new(&format!("startup_grace = '5s'\n{}{tasks}", hook.sink("hook")));
    let daemon = site.start();
    assert_eq!(["late", "back"].map(|task| ping(&site, task, "").status), [200, 200]);
    let deadline = now() + chrono::TimeDelta::seconds(4);
    drop(daemon);
    wait_until("the deadlines to pass", || now() > deadline);
    let _daemon = site.start();
    wait_until("an alert", || ping(&site, "back", "").status == 200 && !hook.alerts().is_empty());
    assert_eq!(told(&hook, 1), ["opened P3 late stale"]);
    assert!(hook.alerts()[0]["summary"].as_str().unwrap().contains("could not be received"), "{}", hook.alerts()[0]);
}

#[test]
fn an_imported_crontab_loads_and_its_lines_report() {
    let site = Site::new(LOG_SINK);
    site.write("crontab", "# nightly\nMAILTO=ops\n30 2 * * * echo 'it''s' > out && echo more >> out\n@hourly /usr/bin/true\n@reboot true\n");
    site.configure(&format!("{LOG_SINK}{}", site.run(&["import", "crontab", "crontab"]).exits(0).stdout));
    let _daemon = site.start();
    let wrapped = site.run(&["import", "crontab", "crontab", "--wrapped"]).exits(0).stdout;
    let line = wrapped.lines().find_map(|line| line.strip_prefix("30 2 * * * ")).unwrap();
    let mut cron = std::process::Command::new("sh");
    let program = std::path::Path::new(env!("CARGO_BIN_EXE_roundsman")).parent().unwrap();
    cron.args(["-c", line]).current_dir(site.path("")).env("ROUNDSMAN_CONFIG", site.path("roundsman.toml"));
    site::Ran::of(cron.env("PATH", format!("{}:/usr/bin:/bin", program.display()))).exits(0);
    assert_eq!(site.read("out"), "its\nmore\n");
    assert_eq!(lines(list(&site.run(&["runs", "--json"]).json()["runs"]), &["state"]), ["completed"]);
}

#[test]
fn a_task_that_owes_output_is_excused_by_output_alone() {
    let hook = Hook::new();
    let site = Site::new(&format!("{}[tasks.writer]\nmin_outputs = 1\nwindow = '3s'", hook.sink("hook")));
    let daemon = site.start();
    assert_eq!(told(&hook, 1), ["opened P3 writer zero_output"]);
    site.run(&["report", "writer", "--progress", "8/20", "--note", "planning"]).exits(0);
    site.run(&["report", "writer", "--ok"]).exits(0);
    daemon.drains();
    assert_eq!(hook.alerts().len(), 1);
    site.run(&["report", "writer", "--output", "A draft"]).exits(0);
    assert_eq!(told(&hook, 2)[1], "resolved P3 writer productive");
}
