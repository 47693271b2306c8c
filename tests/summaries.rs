//! Daily totals, a task's slots, and summaries.

use chrono::{DateTime, TimeDelta, Utc};

use crate::{
    store::{old_dumps, with_old_sqlite},
    support::{
        http::fetch,
        pages::{assert_says, text_of},
        servers::Database,
        site::{LOG_SINK, REPORTER, TASKS_JOB},
        *,
    },
};

pub const NIGHTLY: &str = "[tasks.backup]\ncron = '0 2 * * *'\ngrace = '1h'\nremind = 'never'\n";
/// What the task does on the nights from March 1: `.` is on time, `-` nothing, `L` late and `F` a failure.
const NIGHTS: &str = "....--...L.....F.-...";

fn march(day: usize, hour: i64, minute: i64) -> DateTime<Utc> {
    let first: DateTime<Utc> = "2027-03-01T00:00:00Z".parse().unwrap();
    first + TimeDelta::days(day as i64 - 1) + TimeDelta::minutes(hour * 60 + minute)
}

fn summary_of(site: &Site, job: &str, args: &[&str]) -> Value {
    let summary = site.run(&[&["summary", "--json"], args].concat()).exits(0).json();
    list(&summary["jobs"]).iter().find(|entry| entry["name"] == job).unwrap().clone()
}

/// Starts the daemon of a site that has `NIGHTLY` and a movable clock, and lives through `NIGHTS`.
pub fn live_through_the_nights(site: &Site) -> Daemon<'_> {
    site.set_clock(march(1, 1, 0));
    let daemon = site.start();
    let ping = |ending: &str| {
        let answer = fetch("POST", &site.url(&format!("/ping/{REPORTER}/backup{ending}")), &[], "");
        assert_eq!(answer.status, 200);
    };

    for (day, night) in (1..).zip(NIGHTS.chars()) {
        if night != '-' {
            site.set_clock(march(day, 2, 0));
            ping("/start");
            let minutes = if night == 'L' { 90 } else { 10 + day as i64 };
            site.set_clock(march(day, 2, minutes));
            ping(if night == 'F' { "/fail" } else { "" });
        }
        site.set_clock(march(day, 12, 0));
        wait_until("the slot's mark", || summary_of(site, "tasks.backup", &["--period", "30d"])["slots"]["all"] == day);
    }
    daemon
}

#[test]
#[ignore = "needs libfaketime"]
fn the_page_and_the_summary_agree_with_a_scripted_month() {
    let site = Site::new(&format!("{LOG_SINK}{NIGHTLY}")).with_movable_clock();
    live_through_the_nights(&site).stop();
    let daemon = site.start();
    let html = daemon.page("/jobs/tasks.backup").body;
    let page = text_of(&html);

    for days in [7, 30, 90] {
        let nights = &NIGHTS[NIGHTS.len().saturating_sub(days)..];
        let count = |night: char| nights.matches(night).count();
        let (on_time, all) = (count('.'), nights.len());
        let summary = summary_of(&site, "tasks.backup", &["--period", &format!("{days}d")]);
        assert_eq!(
            summary["slots"],
            json!({ "all": all, "on_time": on_time, "late": count('L'), "missed": count('-'), "failed": count('F'), "unknown": 0 })
        );
        let share = on_time as f64 / all as f64;
        assert!((summary["share"].as_f64().unwrap() - share).abs() < 1e-9);
        assert_says(&page, &[&format!("Last {days} days {:.1}% {on_time} of {all} on time", share * 100.0)]);
    }

    let mark = regex::Regex::new(r#"<li class="(\w+)" title="2027-03-"#).unwrap();
    let marks = mark.captures_iter(&html).map(|found| match &found[1] {
        "on_time" => '.',
        "missed" => '-',
        "late" => 'L',
        "failed" => 'F',
        _ => '?',
    });
    assert_eq!(marks.collect::<String>(), NIGHTS);
    assert_says(&page, &["the longest was 1h 30m", "2027-03-21 02:00"]);
    let printed = site.run(&["summary", "--period", "30d"]).exits(0).stdout;
    assert_says(&printed, &["tasks.backup: 76.2% on time (16 of 21, 1 late, 3 missed, 1 failed)"]);
}

#[test]
#[ignore = "needs libfaketime"]
fn incidents_are_counted_with_their_length_and_the_time_to_acknowledge_whatever_retention_says() {
    let site = Site::new(&format!("retention = '2d'\n{LOG_SINK}[tasks.sync]\n")).with_movable_clock();
    site.set_clock(march(1, 0, 0));
    let daemon = site.start();
    // The second incident lasts over midnight.
    for (day, hour, ack_minutes, hours) in [(1, 8, 10, 1), (2, 23, 30, 3)] {
        site.set_clock(march(day, hour, 0));
        site.run(&["report", "sync", "--fail"]).exits(0);
        let incident = daemon.incident("sync");
        site.set_clock(march(day, hour, ack_minutes));
        site.run(&["ack", &incident]).exits(0);
        site.set_clock(march(day, hour + hours, 0));
        site.run(&["report", "sync", "--ok"]).exits(0);
    }
    daemon.stop();

    site.set_clock(march(20, 0, 0));
    let daemon = site.start();
    wait_until("retention", || daemon.api("GET", "incidents/1", "").status == 404);
    let in_minutes = |args: &[&str]| {
        let summary = summary_of(&site, "tasks.sync", args);
        let minutes = |key: &str| (summary[key].as_f64().unwrap_or(0.0) / 60.0).round() as i64;
        (summary["incidents"].as_i64().unwrap(), minutes("incident_seconds"), minutes("mean_ack_seconds"))
    };
    assert_eq!(in_minutes(&["--period", "30d"]), (2, 240, 20));
    assert_eq!(in_minutes(&["--period", "1d", "--until", "2027-03-03"]), (0, 120, 0));
}

#[test]
#[ignore = "needs libfaketime"]
fn a_night_on_which_roundsman_was_down_is_unknown() {
    let site = Site::new(&format!("{LOG_SINK}{NIGHTLY}")).with_movable_clock();
    site.set_clock(march(1, 1, 0));
    let daemon = site.start();
    site.set_clock(march(1, 2, 5));
    site.run(&["report", "backup", "--ok"]).exits(0);
    daemon.stop();

    site.set_clock(march(3, 12, 0));
    let _daemon = site.start();
    site.set_clock(march(3, 12, 5));
    let slots = || summary_of(&site, "tasks.backup", &[])["slots"].take();
    wait_until("the marks", || slots()["all"] == 3);
    assert_eq!(lines(&[slots()], &["on_time", "unknown", "missed"]), ["1 2 0"]);
}

#[test]
pub fn time_that_was_not_measured_is_unknown_and_the_worst_job_comes_first() {
    let well = TASKS_JOB.replace("cron", "alpha").replace("tasks.json", "well.json");
    let site = Site::new(&format!("{LOG_SINK}{well}{TASKS_JOB}labels = {{ team = 'ops' }}\n"));
    site.write("well.json", json!([{ "id": "sync", "last_success": minutes_ago(1) }]).to_string());
    site.tasks(&["backup"], &[]);
    let _daemon = site.start();
    wait_until("some time to be measured", || summary_of(&site, "alpha", &[])["passed_seconds"].as_i64() >= Some(6));

    let summary = site.run(&["summary", "--json"]).exits(0).json();
    assert_eq!(lines(list(&summary["jobs"]), &["name", "incidents"]), ["cron 1", "alpha 0"]);
    assert_eq!(summary["jobs"][0]["passed_seconds"], 0);
    assert!(summary["jobs"][1]["unknown_seconds"].as_i64() > Some(5 * 86_400));
    assert!(summary["jobs"][1]["share_from"].is_string());
    assert_eq!(lines(list(&summary["open"]), &["job", "level"]), ["cron P3"]);

    let earlier = site.run(&["summary", "--until", &minutes_ago(2 * 24 * 60)[..10]]).exits(0).stdout;
    assert_says(&earlier, &["0 of 2 had trouble, 2 not known to be well"]);

    let labelled = site.run(&["summary", "--label", "team=ops"]).exits(0).stdout;
    assert!(labelled.contains("Still open") && !labelled.contains("alpha"), "{labelled}");
    assert_says(&site.run(&["summary", "--period", "36h"]).exits(2).stderr, &["whole days"]);
}

#[test]
#[ignore = "needs libfaketime"]
fn a_share_of_time_counts_from_the_first_verdict_and_an_outage_lowers_it() {
    let site = Site::new(&format!("{LOG_SINK}[tasks.sync]\n")).with_movable_clock();
    site.set_clock(march(1, 12, 0));
    let daemon = site.start();
    wait_for_samples(&site);
    assert!(summary_of(&site, "tasks.sync", &[])["share"].as_f64() > Some(0.99));
    daemon.stop();

    site.set_clock(march(1, 13, 0));
    let daemon = site.start();
    let summary = summary_of(&site, "tasks.sync", &[]);
    let expected = summary["passed_seconds"].as_f64().unwrap() / 3600.0;
    assert!((summary["share"].as_f64().unwrap() - expected).abs() < 0.005, "{summary}");
    assert!(!text_of(&daemon.page("/jobs/tasks.sync").body).contains("100%"));
}

#[test]
fn the_days_for_which_an_old_store_has_no_data_are_unknown() {
    let site = with_old_sqlite(Site::new(""), &Hook::new(), &old_dumps("sqlite")[1]);
    let daemon = site.start();
    let last_week = ["--until", &minutes_ago(2 * 24 * 60)[..10]];
    let summary = summary_of(&site, "cron", &last_week);
    assert_eq!(lines(&[summary], &["share", "passed_seconds", "unknown_seconds"]), ["- 0 604800"]);
    assert!(daemon.page("/jobs/cron").body.matches("<i class=\"no_data\"").count() >= 88);
}

const WEEKLY: &str = "[summaries.weekly]\nschedule = '0 9 * * 1'\nsinks = ['hook']\n[tasks.sync]\n";

/// Lists the summaries that a hook has had, each as its first and last day.
fn sent(hook: &Hook, count: usize) -> Vec<String> {
    let details: Vec<Value> = hook.wait_for(count).iter().map(|alert| alert["details"].clone()).collect();
    lines(&details, &["first_day", "last_day"])
}

/// Waits until the daemon has looked for due summaries again, which it does whenever it samples the verdicts.
fn wait_for_samples(site: &Site) {
    site.run(&["report", "sync", "--ok"]).exits(0);
    let passed = || summary_of(site, "tasks.sync", &["--period", "1d"])["passed_seconds"].as_i64().unwrap();
    let before = passed();
    wait_until("two samples", || passed() >= before + 9);
}

#[test]
#[ignore = "needs libfaketime"]
fn a_summary_is_sent_once_for_each_slot_also_across_a_restart() {
    let (hook, other) = (Hook::new(), Hook::new());
    let site = Site::new(&format!("{}{}{WEEKLY}", hook.sink("hook"), other.sink("other"))).with_movable_clock();
    site.set_clock(march(7, 12, 0));
    let daemon = site.start();
    wait_for_samples(&site);
    assert!(hook.alerts().is_empty());

    site.set_clock(march(8, 9, 0));
    assert_eq!(sent(&hook, 1), ["2027-03-01 2027-03-07"]);
    daemon.drains();
    drop(daemon);
    let daemon = site.start();
    wait_for_samples(&site);
    drop(daemon);

    // Of the slots that pass during an outage, the last is made up for.
    site.set_clock(march(23, 12, 0));
    let _daemon = site.start();
    assert_eq!(sent(&hook, 2), ["2027-03-01 2027-03-07", "2027-03-15 2027-03-21"]);
    assert!(other.alerts().is_empty());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn two_instances_send_each_summary_once() {
    let (database, hook) = (Database::postgres(), Hook::new());
    let config = format!("{}{}", hook.sink("hook"), WEEKLY.replace("0 9 * * 1", "15s"));
    let sites = ["a", "b"].map(|node| Site::on(&database.url, &config).with_env("ROUNDSMAN_NODE", node));
    let _daemons = sites.each_ref().map(Site::start);

    let mut alerts = hook.wait_for(3);
    // A message that was under way when its sink moved to the other instance may be repeated, with the same id.
    alerts.dedup_by_key(|alert| alert["id"].to_string());
    let times: Vec<DateTime<Utc>> = lines(&alerts, &["at"]).iter().map(|at| at.parse().unwrap()).collect();
    // Each instance looks every 5 s, so a second copy would come within that.
    assert!(times.is_sorted_by(|earlier, later| *later - *earlier > TimeDelta::seconds(7)), "{times:?}");
}
