//! `roundsman test`. The files in job_tests/ are timelines through the rules, incidents, holds and routing.

use crate::support::{site::Ran, *};

fn with_timelines() -> Site {
    let config = repository("tests/job_tests/roundsman.toml");
    Site::new("").with_env("ROUNDSMAN_CONFIG", config.display())
}

fn play(site: &Site, tests: &str) -> Ran {
    site.write("test.toml", tests);
    site.run(&["test", "test.toml"])
}

#[test]
fn the_timelines_pass_without_secrets_and_leave_nothing_behind() {
    let site = with_timelines();
    let ran = site.run(&["test", repository("tests/job_tests/timelines").to_str().unwrap()]).exits(0);
    assert!(ran.stdout.ends_with("9 passed, 0 failed\n"), "{}", ran.stdout);
    assert!(!site.path("home").exists());
}

#[test]
fn each_starter_test_passes_and_fails_when_its_rule_is_broken() {
    let site = Site::new("").with_env("ROUNDSMAN_CONFIG", "config/roundsman.toml");
    site.run(&["init"]).exits(0);
    site.run(&["test", "jobs/tests"]).exits(0);

    for (file, rule, broken) in [
        ("content", "fields =", "keep = '0s'\nfields ="),
        ("content", "fields =", "accept_status = [404]\nfields ="),
        ("expect", "result.sha256 == item.sha256", "result.exists"),
        ("purpose", "item.finished_at", "now"),
        ("staleness", "~ 'm'", "~ 'h'"),
        ("staleness", "fields = { id", "factor = 1.2\nfields = { id"),
        ("stuck", "== 'running'", "== 'runing'"),
        ("stuck", "where ", "stall_after = 'never'\nwhere "),
    ] {
        let path = format!("jobs/{file}.toml");
        let sound = site.read(&path);
        site.write(&path, sound.replacen(rule, broken, 1));
        let ran = site.run(&["test", "jobs/tests"]).exits(1);
        assert!(ran.stdout.contains(&format!("jobs/tests/{file}.toml:")), "{broken}: {}", ran.stdout);
        site.write(&path, sound);
    }
}

const LATE_BACKUP: &str = "[[tests]]
name = 'late'
job = 'backups'
[[tests.steps]]
at = 2027-01-05 12:00:00
items = [{ id = 'db', last_success = '2027-01-01 00:00' }]
";

#[test]
fn a_failure_shows_the_step_and_what_was_expected_beside_what_came() {
    let ran = play(&with_timelines(), &format!("{LATE_BACKUP}findings = {{ db = 'pass' }}\nalerts = []")).exits(1);
    let summary = "db has not succeeded for 4d 12h (expected every 1d)";
    assert_eq!(
        ran.stdout,
        format!(
            "FAIL  late
  test.toml:4: step 1, at 2027-01-05 12:00 UTC
  the finding for db
    expected  pass
    got       fail stale: {summary}
  the alerts
    expected  none
    got       at=2027-01-05 12:00 UTC sink=chat event=opened level=P2 job=backups subject=db reason=stale summary={summary}
0 passed, 1 failed
"
        )
    );
}

#[test]
fn each_alert_must_be_expected_exactly_once() {
    let site = with_timelines();
    let two_late = LATE_BACKUP.replace("}]", "}, { id = 'web', last_success = '2027-01-01 00:00' }]");
    for (alerts, code) in [
        ("{ event = 'opened' }, { subject = 'db' }", 0),
        ("{ sink = 'chat', times = 2 }", 0),
        ("{ event = 'opened' }", 1),
        ("{ subject = 'db' }, { subject = 'db' }", 1),
        ("{ times = 3 }", 1),
        ("{ level = 'P1', times = 2 }", 1),
    ] {
        play(&site, &format!("{two_late}alerts = [{alerts}]")).exits(code);
    }
}

#[test]
fn a_test_that_could_pass_by_mistake_is_refused() {
    let site = with_timelines();
    let silent = format!("{LATE_BACKUP}alerts = []\n");
    for (tests, problem) in [
        (String::new(), "holds no [[tests]]"),
        (LATE_BACKUP.to_owned(), "test.toml:1: this test expects nothing"),
        (format!("{LATE_BACKUP}alert = []"), "test.toml:7: unknown key `alert`; did you mean `alerts`?"),
        (format!("{LATE_BACKUP}alerts = [{{ subjet = 'db' }}]"), "unknown key `subjet`"),
        (format!("{LATE_BACKUP}alerts = [{{ sink = 'chta' }}]"), "no sink `chta`"),
        (format!("{LATE_BACKUP}findings = {{ db = 'stale' }}"), "write pass, fail or unknown"),
        (silent.replace("'backups'", "'backup'"), "no job `backup`"),
        (silent.replace("'backups'", "'retired'"), "`retired` is disabled"),
        (silent.replace("items =", "# "), "needs its `items`"),
        (format!("{silent}report = 'ok'"), "`report` is for a task"),
        (format!("{silent}[[tests.steps]]\nat = '2027-01-04 12:00'"), "earlier than the step before"),
    ] {
        let stderr = play(&site, &tests).exits(2).stderr;
        assert!(stderr.contains(problem), "{problem}: {stderr}");
    }

    let health = "[[tests]]\nname = 'a'\njob = 'gateway'\n[[tests.steps]]\nat = '2027-01-05 12:00'\nalerts = []\n";
    for (keys, problem) in [
        ("", "`results` has no answer"),
        ("results.gateway = { stauts = 500 }", "unknown key `stauts`; did you mean `status`?"),
        ("results = { '*' = {}, gatway = { status = 500 } }", "`results` names `gatway`"),
        ("results.gateway = {}\nfindings.gatway = 'none'", "`findings` names `gatway`"),
        ("results.gateway = {}\nack = true", "`ack` finds no open incident"),
    ] {
        let stdout = play(&site, &format!("{health}{keys}")).exits(2).stdout;
        assert!(stdout.contains(problem), "{problem}: {stdout}");
    }
}
