//! Putting `roundsman exec` before a command must not stop the command, whatever is wrong with roundsman's set-up.

use std::process::Command;

use crate::{
    contracts::{IS_LISTED, POST, exec, publishing, receipt, told},
    support::{
        site::{REPORTER, Ran},
        *,
    },
};

#[test]
fn a_script_with_no_interpreter_line_runs_under_sh() {
    let hook = Hook::new();
    let site = publishing(&hook, "once = true", &format!("{IS_LISTED}[tasks.plain]"));
    let daemon = site.start();
    let script = format!("echo \"$1\"; {POST}");
    Ran::of(
        Command::new("sh").args(["-c", "echo \"$1\" > \"$0\"; chmod +x \"$0\""]).arg(site.path("job.sh")).arg(script),
    )
    .exits(0);
    assert_eq!(
        site.run(&["exec", "publish", "--key", "a", "--", "./job.sh", "two words"]).exits(0).stdout,
        "two words\n"
    );
    let on_the_path = Ran::of(site.command(&["exec", "plain", "--", "job.sh", "found"]).env("PATH", site.path("")));
    assert_eq!(on_the_path.exits(0).stdout, "found\n");
    daemon.drains();
    hook.expect(&[]);
}

#[test]
pub fn a_command_that_cannot_start_is_a_plain_failure_and_leaves_its_key_free() {
    let hook = Hook::new();
    let site = publishing(&hook, "once = true\nmax_attempts = 1", IS_LISTED);
    let daemon = site.start();
    site.write("not-executable", "");
    for program in ["./missing", "./not-executable"] {
        site.run(&["exec", "publish", "--key", "a", "--receipt", "receipt.json", "--", program]).exits(1);
        assert_eq!(receipt(&site, &["state", "reason"]), "failed run_failed");
    }
    exec(&site, "a", POST).exits(0);
    assert_eq!(receipt(&site, &["attempt", "verified"]), "1 true");
    assert_eq!(told(&hook, &daemon, 2), ["opened P2 run_failed", "resolved P2 completed"]);
}

const WORK: [&str; 4] = [
    "--",
    "sh",
    "-euc",
    concat!(env!("CARGO_BIN_EXE_roundsman"), " report paused --run \"$ROUNDSMAN_RUN\" --progress 40; echo ran; exit 7"),
];

#[test]
pub fn whatever_the_daemon_refuses_runs_and_an_unknown_name_is_told_once() {
    let hook = Hook::new();
    let tasks = "[tasks.backup]\ninstances = ['db1']\n[tasks.paused]\nenabled = false";
    let site = Site::new(&format!("{}{tasks}", hook.sink("hook")));
    let runs = |line: &[&str], token: &str, warning: &str| {
        let ran = Ran::of(site.command(&[&["exec"], line, &WORK].concat()).env("ROUNDSMAN_TOKEN", token)).exits(7);
        assert!(ran.stdout == "ran\n" && ran.stderr.contains(warning), "{}", ran.stderr);
    };
    for _ in 0..2 {
        let daemon = site.start();
        runs(&["bakcup"], REPORTER, "did you mean `backup`");
        runs(&["bakcup", "--receipt", "no/such/folder"], REPORTER, "cannot write the receipt");
        runs(&["backup", "--instance", "db9"], REPORTER, "`db9` is not an instance");
        runs(&["paused"], REPORTER, "disabled");
        runs(&["other"], "an-outdated-token", "wrong token");
        assert_eq!(daemon.page(&format!("/ping/{REPORTER}/snyc")).status, 404);
        daemon.drains();
        daemon.stop();
    }
    assert_eq!(
        lines(&hook.alerts(), &["job", "subject", "reason"]),
        ["task/bakcup", "task/backup/db9", "task/snyc"].map(|subject| format!("roundsman {subject} unknown_task"))
    );
}

#[test]
fn a_key_strict_and_a_contract_still_refuse() {
    let site = publishing(&Hook::new(), "once = true", "[tasks.paused]\nenabled = false\nmin_evidence = 1");
    let _daemon = site.start();
    for line in [&["bakcup", "--key", "k"][..], &["bakcup", "--strict"], &["publish"], &["tasks.publish"], &["paused"]]
    {
        // With no configuration of its own, the client learns of a contract only from the daemon.
        let mut command = site.command(&[&["exec"], line, &WORK].concat());
        command.env("ROUNDSMAN_CONFIG", "none").env("ROUNDSMAN_URL", site.url("")).env("ROUNDSMAN_TOKEN", REPORTER);
        assert_eq!(Ran::of(&mut command).exits(2).stdout, "", "{line:?}");
    }
    let outdated =
        Ran::of(site.command(&[&["exec", "publish"][..], &WORK].concat()).env("ROUNDSMAN_TOKEN", "an-outdated-token"));
    assert_eq!(outdated.exits(2).stdout, "");
}

#[test]
fn a_syntax_error_stops_only_the_tasks_that_have_a_contract() {
    let site = Site::new("");
    site.write(
        "roundsman.toml",
        "[server]\nlisten = 7\n[tasks.backup]\ncron = 30 2 * * *\n[tasks.publish]\nonce = true",
    );
    assert_eq!(site.run(&[&["exec", "backup"][..], &WORK].concat()).exits(7).stdout, "ran\n");
    assert_eq!(site.run(&[&["exec", "publish"][..], &WORK].concat()).exits(2).stdout, "");
}

#[test]
fn an_empty_configuration_variable_is_as_if_it_were_unset() {
    let site = Site::new("");
    site.write("home/.config/roundsman/roundsman.toml", "[server]\nlisten = 7");
    let ran = Ran::of(site.command(&[&["exec", "backup"][..], &WORK].concat()).env("ROUNDSMAN_CONFIG", ""));
    assert_eq!(ran.exits(7).stdout, "ran\n");
}
