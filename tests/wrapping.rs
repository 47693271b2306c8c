//! Putting `roundsman exec` before a command must not stop the command, whatever is wrong with roundsman's set-up.

use std::process::Command;

use crate::{
    contracts::{IS_LISTED, POST, exec, publishing, receipt, told},
    support::{site::Ran, *},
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
