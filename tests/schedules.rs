//! Cron expressions in rows, tasks and `schedule`, and the time from which a task is awaited.

use std::{fs::File, process::Command};

use chrono::{DateTime, TimeDelta, Utc};
use fastrand::Rng;

use crate::support::{site::Ran, *};

/// Zones, each with an instant at which its clocks change. They change at midnight in Santiago, Havana and Cairo.
/// Chatham and Lord Howe are left out: their changes do not start and end on the hour, so cronsim misses slots or hangs.
pub const CLOCK_CHANGES: [(&str, &str); 12] = [
    ("Europe/Berlin", "2025-03-30T01:00:00Z"),
    ("Europe/Berlin", "2025-10-26T01:00:00Z"),
    ("America/New_York", "2025-03-09T07:00:00Z"),
    ("America/New_York", "2025-11-02T06:00:00Z"),
    ("Australia/Adelaide", "2025-04-05T16:30:00Z"),
    ("Australia/Adelaide", "2025-10-04T16:30:00Z"),
    ("America/Santiago", "2025-04-06T03:00:00Z"),
    ("America/Santiago", "2025-09-07T04:00:00Z"),
    ("America/Havana", "2025-03-09T05:00:00Z"),
    ("America/Havana", "2025-11-02T05:00:00Z"),
    ("Africa/Cairo", "2025-04-24T22:00:00Z"),
    ("Africa/Cairo", "2025-10-30T21:00:00Z"),
];

const ROWS_JOB: &str = "[jobs.rows]\nkind = 'staleness'\nsource = { kind = 'file', path = 'rows.json' }\n";

fn site_with_rows(keys: &str, rows: &Value) -> Site {
    let site = Site::new(&format!("timezone = 'UTC'\n{ROWS_JOB}{keys}"));
    site.write("rows.json", rows.to_string());
    site
}

/// Asserts when each expression is next expected in a row that last succeeded at `after`.
#[track_caller]
fn assert_next_slots(keys: &str, after: &str, cases: &[(&str, &str)]) {
    let rows = cases.iter().map(|(cron, _)| json!({ "id": cron, "cron": cron, "last_success": after })).collect();
    let findings = site_with_rows(keys, &rows).findings(&["--at", after]);
    for (cron, expected) in cases {
        let finding = findings.iter().find(|finding| finding["subject"] == *cron).unwrap();
        assert_eq!(finding["details"]["expected_at"], format!("{expected}:00Z"), "{finding}");
    }
}

#[test]
fn five_fields_mean_the_same_in_rows_tasks_and_schedules() {
    let cases = [
        ("0 0 */2 * 1", "2027-01-25T00:00"),
        ("0 0 13 * */5", "2027-06-13T00:00"),
        ("0 0 1-31/2 * 1", "2027-01-13T00:00"),
        ("0 22 * * 1-5 America/Chicago", "2027-01-12T04:00"),
        ("CRON_TZ=Asia/Shanghai 0 9 * * *", "2027-01-12T01:00"),
        ("@daily Asia/Tokyo", "2027-01-11T15:00"),
        ("0 0 $ * *", "2027-01-31T00:00"),
        ("0 9 * * FRI-MON", "2027-01-15T09:00"),
        ("0 22-2 * * *", "2027-01-11T22:00"),
        ("0 23-4/2 12 * *", "2027-01-12T01:00"),
        ("0 0 1 NOV-FEB *", "2027-02-01T00:00"),
        ("0 0 0 * * ? *", "2027-01-12T00:00"),
        ("0 0 9 ? * TUE#3", "2027-01-19T09:00"),
        ("0 0 9 L-2 * ?", "2027-01-29T09:00"),
    ];
    let after = "2027-01-11T12:00:00Z";
    assert_next_slots("", after, &cases);

    let hook = Hook::new();
    let sink = hook.sink("hook");
    for (cron, expected) in cases.into_iter().chain([("@every 6h", "2027-01-11T18:00")]) {
        let job = format!("{ROWS_JOB}schedule = '{cron}'");
        let site = Site::new(&format!("timezone = 'UTC'\n{job}\n[tasks.nightly]\ncron = '{cron}'\n{sink}"));
        let report = site.run(&["validate", "--json", "--at", after]).exits(0).json();
        let next: Vec<&Value> = list(&report["jobs"]).iter().map(|job| &job["next"][0]).collect();
        assert_eq!(next, [&json!(format!("{expected}:00Z")); 2], "{cron}");
    }
}

#[test]
fn an_interval_may_stand_in_place_of_the_fields() {
    let row = |cron| json!({ "id": cron, "cron": cron, "last_success": "2027-01-05T08:00:00Z" });
    let site = site_with_rows("", &json!([row("30 seconds"), row("@every 6h0m0s")]));
    assert_eq!(site.reasons(&["--at", "2027-01-05 08:00:40"]), ["30 seconds on_time", "@every 6h0m0s on_time"]);
    assert_eq!(site.reasons(&["--at", "2027-01-05 16:59"]), ["30 seconds stale", "@every 6h0m0s on_time"]);
    assert_eq!(site.reasons(&["--at", "2027-01-05 17:01"]), ["30 seconds stale", "@every 6h0m0s stale"]);
}

#[test]
fn each_dialect_reads_as_its_scheduler_does() {
    let friday = "2027-01-08T12:00:00Z";
    let quartz = [
        ("0 0 9 ? * 2-6", "2027-01-11T09:00"),
        ("0 0 9 ? * 7-1", "2027-01-09T09:00"),
        ("0 0 9 ? * SUN", "2027-01-10T09:00"),
        ("0 0 9 ? * 6L", "2027-01-29T09:00"),
        ("0 0 9 ? * 2#1 2028", "2028-01-03T09:00"),
        ("0 9 * * 1", "2027-01-11T09:00"),
        ("@weekly", "2027-01-10T00:00"),
    ];
    assert_next_slots("cron_dialect = 'quartz'", friday, &quartz);
    let spring = [("0 0 9 ? * 2-6", "2027-01-09T09:00"), ("0 0 9 1-7 * 1", "2027-02-01T09:00")];
    assert_next_slots("cron_dialect = 'spring'", friday, &spring);
    assert_next_slots("cron_dialect = 'celery'", friday, &[("0 9 1-7 * 1", "2027-02-01T09:00")]);
    assert_next_slots("cron_dialect = 'croner'", friday, &[("0 9 */2 * 1", "2027-01-09T09:00")]);

    let site = site_with_rows(
        "cron_dialect = 'quartz'\ncron = '0 0 9 ? * 2-6'",
        &json!([{ "id": "a", "last_success": friday }]),
    );
    assert_eq!(site.findings(&["--at", friday])[0]["details"]["expected_at"], "2027-01-11T09:00:00Z");
}

#[test]
fn what_cannot_be_read_is_unknown_and_says_why() {
    for (row, cause) in [
        (json!({ "id": "a", "cron": "0 0 9 ? * 2-6" }), "`cron_dialect`"),
        (json!({ "id": "a", "cron": "0 0 9 * * 1 *" }), "`cron_dialect`"),
        (json!({ "id": "a", "cron": "0 9 * * *", "cron_dialect": "jenkins" }), "is none of crontab, quartz"),
        (json!({ "id": "a", "cron": "0 9 * * * Europe/Berlim" }), "not a time zone"),
        (json!({ "id": "a", "cron": "0 25-2 * * *" }), "not a cron schedule"),
        (json!({ "id": "a", "cron": "@every soon" }), "not a duration"),
        (json!({ "id": "a", "cron": "0 0 9 L-30 2 ?" }), "never comes due"),
    ] {
        let finding = &site_with_rows("", &json!([row])).findings(&[])[0];
        assert_eq!(finding["verdict"], "unknown", "{finding}");
        assert!(finding["summary"].as_str().unwrap().contains(cause), "{finding}");
    }

    let refused = Site::new("[tasks.nightly]\ncron = '0 3 * * * root'").run(&["validate"]).exits(2);
    assert!(refused.stderr.contains("has 6 fields"), "{}", refused.stderr);
}

#[test]
fn a_time_that_the_clocks_skip_is_expected_only_where_the_scheduler_makes_it_up() {
    let row = |dialect| {
        json!({ "id": dialect, "cron": "30 2 * * *", "cron_dialect": dialect, "timezone": "Europe/Berlin",
                "last_success": "2027-03-27T01:30:05Z" })
    };
    let site = site_with_rows("", &json!([row("croner"), row("crontab")]));
    assert_eq!(site.reasons(&["--at", "2027-03-28 23:00"]), ["croner on_time", "crontab stale"]);
    assert_eq!(site.reasons(&["--at", "2027-03-29 13:00"]), ["croner stale", "crontab stale"]);
}

#[test]
fn a_list_of_due_times_needs_no_column_of_successes() {
    let site =
        Site::new("timezone = 'UTC'\n[jobs.rows]\nkind = 'staleness'\nsource = { kind = 'file', path = 'due.csv' }");
    site.write("due.csv", "id,due_at\nlater,2027-02-01T08:00:00Z\nmissed,2027-01-01T08:00:00Z\n");
    assert_eq!(sorted(site.reasons(&["--at", "2027-01-05 08:00"])), ["later not_due", "missed never_ran"]);

    site.write("due.csv", "id,interval\nhourly,1h\n");
    assert_eq!(site.reasons(&[]), ["hourly bad_item"]);
}

#[test]
fn a_row_that_is_enabled_again_is_awaited_from_then_also_after_a_restart() {
    let rows = |enabled: bool| {
        let last_success = minutes_ago(3 * 24 * 60);
        json!([{ "id": "hourly", "interval": "1h", "enabled": enabled, "last_success": last_success },
               { "id": "quick", "interval": "2s", "enabled": enabled, "last_success": last_success }])
    };
    let hook = Hook::new();
    let site = site_with_rows(&format!("schedule = '1s'\n{}", hook.sink("hook")), &rows(false));
    site.start().runs("rows", 2);

    site.write("rows.json", rows(true).to_string());
    let daemon = site.start();
    hook.wait_for(1);
    daemon.settles("rows");
    assert_eq!(hook.events(), ["quick opened"]);
}

#[test]
fn a_row_may_say_when_it_was_enabled_and_why_it_last_failed() {
    let row = json!({ "id": "a", "cron": "0 * * * *", "last_success": "2027-01-02T08:00:00Z",
                      "enabled_at": "2027-01-05T08:10:00Z", "last_error": "quota exceeded" });
    let site = site_with_rows("", &json!([row]));
    assert_eq!(site.reasons(&["--at", "2027-01-05 09:29"]), ["a not_due"]);

    let finding = &site.findings(&["--at", "2027-01-05 09:31"])[0];
    assert_eq!(finding["reason"], "stale");
    assert!(finding["summary"].as_str().unwrap().ends_with("; last error: quota exceeded"), "{finding}");
}

/// Returns a field whose values are between `first` and `last`.
fn random_field(rng: &mut Rng, first: u32, last: u32) -> String {
    let entry = |rng: &mut Rng| {
        let start = rng.u32(first..=last);
        let end = rng.u32(start..=last);
        let step = rng.u32(1..=last / 2 + 1);
        match rng.u8(..6) {
            0 => format!("*/{step}"),
            1 => format!("{start}-{end}"),
            2 => format!("{start}-{end}/{step}"),
            _ => start.to_string(),
        }
    };
    match rng.u8(..5) {
        0 => "*".to_owned(),
        1 => format!("{},{}", entry(rng), entry(rng)),
        _ => entry(rng),
    }
}

/// Half of the expressions are due daily and in the small hours, so that they meet the clock change.
fn random_expression(rng: &mut Rng) -> String {
    let minute = random_field(rng, 0, 59);
    if rng.bool() {
        let hour = if rng.u8(..4) == 0 { "23".to_owned() } else { random_field(rng, 0, 3) };
        return format!("{minute} {hour} * * *");
    }

    let hour = random_field(rng, 0, 23);
    let day = if rng.u8(..10) == 0 { "L".to_owned() } else { random_field(rng, 1, 28) };
    let month = if rng.bool() { "*".to_owned() } else { random_field(rng, 1, 12) };
    let weekday = match rng.u8(..8) {
        0 => rng.choice(["MON-FRI", "sun", "Tue,SAT", "5L", "1#2"]).unwrap().to_owned(),
        _ => random_field(rng, 0, 7),
    };
    format!("{minute} {hour} {day} {month} {weekday}")
}

#[test]
#[ignore = "needs cronsim, from PyPI"]
fn five_fields_give_the_slots_that_cronsim_gives() {
    const EXPRESSIONS: usize = 100;
    const SLOTS: usize = 12;
    let mut rng = Rng::with_seed(14);
    let mut differences = Vec::new();
    let hook = Hook::new();
    let sink = hook.sink("hook");

    for (zone, change) in CLOCK_CHANGES {
        for minutes_before in [1500, 130, 20, -20] {
            let start = (change.parse::<DateTime<Utc>>().unwrap() - TimeDelta::minutes(minutes_before)).to_rfc3339();
            let expressions: Vec<String> = (0..EXPRESSIONS).map(|_| random_expression(&mut rng)).collect();

            let site = Site::new("");
            let cases: Value = expressions.iter().map(|cron| json!([cron, zone, start, SLOTS])).collect();
            site.write("cases.json", cases.to_string());
            let mut cronsim = Command::new("python3");
            cronsim
                .arg(repository("tests/support/cronsim_slots.py"))
                .stdin(File::open(site.path("cases.json")).unwrap());
            let expected = Ran::of(&mut cronsim).exits(0).json();

            // An expression that never comes due is refused, and would keep the others from being listed.
            let due = expressions.iter().zip(list(&expected)).filter(|(_, slots)| list(slots).len() == SLOTS);
            let due: Vec<(&String, &Value)> = due.collect();
            assert!(due.len() > EXPRESSIONS * 9 / 10);
            let tasks =
                due.iter().enumerate().map(|(index, (cron, _))| format!("[tasks.t{index:03}]\ncron = '{cron}'\n"));
            site.configure(&format!("timezone = '{zone}'\n{sink}\n{}", tasks.collect::<String>()));

            let report =
                site.run(&["validate", "--json", "--at", &start, "--next", &SLOTS.to_string()]).exits(0).json();
            assert_eq!(list(&report["jobs"]).len(), due.len());
            for ((cron, expected), task) in due.into_iter().zip(list(&report["jobs"])) {
                if task["next"] != *expected {
                    differences.push(format!("`{cron}` in {zone} after {start}:\n  {}\n  {expected}", task["next"]));
                }
            }
        }
    }
    assert!(differences.is_empty(), "{} differences from cronsim:\n{}", differences.len(), differences.join("\n"));
}
