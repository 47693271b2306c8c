//! Steps of evidence whose command the operator has fixed.

use crate::{
    contracts::{begin, post, publishing, told},
    support::*,
};

const FIXED: &str = "evidence = { tests = { command = ['sh', '-c', 'cat results && ! grep -q failed results'] } }";
const AS_TYPED: &str = "sh -c 'cat results && ! grep -q failed results'";

#[test]
fn with_no_command_the_fixed_one_is_run_and_recorded() {
    let hook = Hook::new();
    let site = publishing(&hook, FIXED, "");
    let daemon = site.start();
    let run = begin(&site, "a");

    site.write("results", "1 failed");
    assert_eq!(site.run(&["evidence", &run, "tests"]).exits(1).stdout, "1 failed");
    site.write("results", "9 passed");
    site.run(&["evidence", &run, "tests"]).exits(0);
    let receipt = site.run(&["finish", &run]).exits(0).json();
    assert_eq!(lines(list(&receipt["evidence"]), &["text", "fixed", "earlier_failures"]), ["9 passed true 1"]);

    let spelled_out = begin(&site, "b");
    site.run(&["evidence", &spelled_out, "tests", "--", "sh", "-c", "cat results && ! grep -q failed results"])
        .exits(0);
    let other_step = site.run(&["evidence", &spelled_out, "lint"]).exits(2).stderr;
    assert!(other_step.contains("fixes no command for the step `lint`"), "{other_step}");
    site.run(&["finish", &spelled_out]).exits(0);
    assert_eq!(told(&hook, &daemon, 0), [""; 0]);
}

#[test]
fn no_other_command_text_or_file_satisfies_a_fixed_step() {
    let hook = Hook::new();
    let site = publishing(&hook, FIXED, "");
    let daemon = site.start();
    let run = begin(&site, "a");
    site.write("results", "9 passed");

    for content in [["--", "touch", "ran"].as_slice(), &["--text", "9 passed"], &["--file", "results"]] {
        let refusal = site.run(&[&["evidence", &run, "tests"], content].concat()).exits(2).stderr;
        assert!(refusal.contains(AS_TYPED), "{refusal}");
    }
    assert!(!site.path("ran").exists());
    let over_http = r#"{"step": "tests", "command": {"argv": ["true"], "exit_code": 0}}"#;
    assert_eq!(post(&site, &format!("runs/{run}/evidence"), over_http).status, 400);
    site.run(&["evidence", &run, "tests", "--fail", "--text", "there is no compiler"]).exits(0);

    let receipt = site.run(&["finish", &run]).exits(1).json();
    assert!(receipt["summary"].as_str().unwrap().contains(AS_TYPED), "{receipt}");
    assert_eq!(told(&hook, &daemon, 1), ["opened P2 no_evidence"]);
}

#[test]
fn a_record_from_before_the_command_was_fixed_does_not_count() {
    let hook = Hook::new();
    let site = publishing(&hook, "evidence = { tests = 'command' }", "");
    let daemon = site.start();
    let run = begin(&site, "a");
    site.run(&["evidence", &run, "tests", "--", "true"]).exits(0);

    site.configure(&format!("{}[tasks.publish]\n{FIXED}", hook.sink("hook")));
    daemon.reload();
    assert_eq!(site.run(&["finish", &run]).exits(1).json()["reason"], "no_evidence");
}

#[test]
fn a_mistake_in_a_step_is_named() {
    let hook = Hook::new();
    for (step, words) in [
        ("{ command = [] }", "name a program"),
        ("{ command = 'cargo test' }", "there is no shell"),
        ("{ command = ['login', '${HOME}'] }", "shown to every doer"),
        ("{ argv = ['true'] }", "`command`"),
        ("{}", "`command` is missing"),
        ("['cargo', 'test']", "{ command = ["),
        ("'comand'", "did you mean `command`"),
    ] {
        let site = publishing(&hook, &format!("evidence = {{ tests = {step} }}"), "");
        let problems = site.run(&["validate"]).exits(2).stderr;
        assert!(problems.contains(words), "{step}: {problems}");
    }
}
