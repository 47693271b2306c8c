//! Timelines of a scheduler's outage, and of tasks that are kept after they leave the source.

use serde_json::json;

use crate::audits::fixture::Fixture;

const WATCHING_JOB: &str = "kind = 'staleness'
fields = { last_started = 'item.started', scheduler_heartbeat = 'item.beat | default(none)' }";

/// An hourly and a daily task, each with its last success and its last start.
fn tasks(hourly: [&str; 2], daily: [&str; 2]) -> String {
    json!([
        { "id": "hourly", "cron": "0 * * * *", "last_success": hourly[0], "started": hourly[1] },
        { "id": "daily", "cron": "0 2 * * *", "last_success": daily[0], "started": daily[1] },
    ])
    .to_string()
}

#[test]
fn an_outage_is_one_failure_and_its_tasks_get_time_to_catch_up() {
    let mut job = Fixture::new(WATCHING_JOB);
    let daily = ["2027-01-04 02:05", "2027-01-04 02:00"];
    let stopped = tasks(["2027-01-05 01:01", "2027-01-05 01:00"], daily);
    assert_eq!(job.reasons("2027-01-05 02:20", &stopped), ["hourly on_time", "daily on_time", "(scheduler) on_time"]);
    assert_eq!(
        job.reasons("2027-01-05 15:00", &stopped),
        ["hourly not_due", "daily not_due", "(scheduler) scheduler_stopped"]
    );

    // The scheduler comes back, and does not make up for the daily run.
    let back = tasks(["2027-01-05 16:01", "2027-01-05 16:00"], daily);
    assert_eq!(job.reasons("2027-01-05 16:02", &back), ["hourly on_time", "daily not_due", "(scheduler) on_time"]);
    assert_eq!(job.reasons("2027-01-05 17:01", &back)[1], "daily not_due");
    assert_eq!(job.reasons("2027-01-05 17:03", &back)[1], "daily stale");
}

#[test]
fn a_task_that_is_started_and_fails_is_not_blamed_on_the_scheduler() {
    let mut job = Fixture::new(WATCHING_JOB);
    // The failed run began before the interval from the end of the last success was over.
    let only_task =
        r#"[{"id": "a", "interval": "1h", "last_success": "2027-01-05 01:10", "started": "2027-01-05 02:00"}]"#;
    assert_eq!(job.reasons("2027-01-05 02:50", only_task), ["a stale", "(scheduler) on_time"]);
}

#[test]
fn a_task_that_is_skipped_while_others_run_fails_by_itself() {
    let mut job = Fixture::new(WATCHING_JOB);
    let skipped = tasks(["2027-01-05 15:01", "2027-01-05 15:00"], ["2027-01-04 02:05", "2027-01-04 02:00"]);
    assert_eq!(job.reasons("2027-01-05 15:10", &skipped), ["hourly on_time", "daily stale", "(scheduler) on_time"]);
}

#[test]
fn a_heartbeat_that_stops_is_told_before_any_task_is_overdue() {
    let mut job = Fixture::new(WATCHING_JOB);
    let rows = r#"[{"id": "a", "interval": "1d", "last_success": "2027-01-05 01:00", "started": null, "beat": "2027-01-05 02:00"}]"#;
    assert_eq!(job.reasons("2027-01-05 02:03", rows), ["a on_time", "(scheduler) on_time"]);
    assert_eq!(job.reasons("2027-01-05 02:04", rows), ["a on_time", "(scheduler) scheduler_stopped"]);
}

#[test]
fn an_outage_ends_only_when_the_scheduler_does_something() {
    let row = |started: &str, is_enabled: bool| {
        let last_success = "2027-01-05 01:01";
        json!([{ "id": "a", "interval": "1h", "last_success": last_success, "started": started, "enabled": is_enabled }])
            .to_string()
    };
    let mut job = Fixture::new(WATCHING_JOB);
    assert_eq!(job.reasons("2027-01-05 05:00", &row("2027-01-05 01:00", true))[1], "(scheduler) scheduler_stopped");
    for now in ["2027-01-05 05:01", "2027-01-05 05:02"] {
        assert_eq!(job.reasons(now, &row("2027-01-05 01:00", false)), ["(scheduler) not_due"]);
    }
    assert_eq!(job.reasons("2027-01-05 05:03", &row("2027-01-05 05:03", false)), ["(scheduler) on_time"]);
}

#[test]
fn a_heartbeat_that_cannot_be_read_is_unknown() {
    let rows = r#"[{"id": "a", "interval": "1d", "last_success": "2027-01-05 01:00", "started": "2027-01-05 01:00", "beat": "?"}]"#;
    assert_eq!(Fixture::new(WATCHING_JOB).reasons("2027-01-05 02:00", rows), ["a on_time", "(scheduler) bad_item"]);
}

#[test]
fn a_column_named_like_the_field_adds_no_scheduler() {
    let mut job = Fixture::new("kind = 'staleness'");
    let rows =
        r#"[{"id": "a", "interval": "1h", "last_success": "2027-01-05 01:00", "last_started": "2027-01-05 01:00"}]"#;
    assert_eq!(job.reasons("2027-01-05 04:00", rows), ["a stale"]);
}

/// The days are those that Airflow 3.3's own timetable gives.
#[test]
fn the_kubernetes_dialect_reads_steps_in_day_fields_as_kubernetes_and_airflow_do() {
    for (cron, next_day) in
        [("0 0 */2 * 1", "11-29"), ("0 0 * * 1/2", "11-30"), ("0 0 1 * */2", "11-28"), ("0 0 ? * 1", "11-30")]
    {
        let row = json!([{ "id": "a", "cron": cron, "last_success": "2026-11-27 00:01" }]).to_string();
        let outcome = Fixture::new("kind = 'staleness'\ncron_dialect = 'kubernetes'").run("2026-11-27 01:00", &row);
        assert_eq!(
            outcome.judged[0].finding.details.to_map()["expected_at"],
            format!("2026-{next_day}T00:00:00Z"),
            "{cron}"
        );
    }
}

#[test]
fn a_kept_task_is_judged_until_keep_ends_or_it_is_dismissed() {
    let row = r#"[{"id": "a", "interval": "1h", "last_success": "2027-01-05 01:00"}]"#;
    let vanished = || {
        let mut job = Fixture::new("kind = 'staleness'\nkeep = '1d'");
        assert_eq!(job.reasons("2027-01-05 01:10", row), ["a on_time"]);
        assert_eq!(job.reasons("2027-01-05 01:20", "[]"), ["a on_time"]);
        assert_eq!(job.reasons("2027-01-06 01:19", "[]"), ["a stale"]);
        job
    };

    let mut job = vanished();
    assert_eq!(job.reasons("2027-01-06 01:21", "[]"), ["- empty_source"]);

    let mut job = vanished();
    job.dismissed.push("a".into());
    assert_eq!(job.reasons("2027-01-06 01:19", "[]"), ["- empty_source"]);
}
