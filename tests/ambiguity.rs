//! Data that can be read in two ways is read the right way, or is `unknown` with the line that settles it.

use crate::support::{site::LOG_SINK, *};

#[test]
fn progress_between_0_and_1_is_unknown_where_its_two_readings_differ() {
    let site = Site::new("");
    let finding = |progress: Value, minutes: i64, fields: &str| {
        site.configure(&format!(
            "[jobs.work]\nkind = 'stuck'\nsource = {{ kind = 'file', path = 'work.json' }}\n{fields}"
        ));
        site.write(
            "work.json",
            json!([{ "id": "w", "progress": progress, "started_at": minutes_ago(minutes) }]).to_string(),
        );
        site.findings(&[]).remove(0)
    };
    for (progress, minutes, fields, expected) in [
        (json!(0.9), 180, "", "unknown bad_item"),
        (json!("0,9"), 180, "", "unknown bad_item"),
        (json!(1.0), 180, "", "unknown bad_item"),
        (json!(0.9), 180, "fields.progress = 'item.progress'", "unknown bad_item"),
        (json!(0.9), 180, "fields.progress = 'item.progress * 100'", "pass moving"),
        (json!(0.9), 180, "fields.progress = \"item.progress ~ '%'\"", "fail slow"),
        (json!(0.009), 180, "fields.progress = 'item.progress * 100'", "fail slow"),
        (json!(0.9), 60, "", "pass moving"),
        (json!(0.3), 180, "", "fail slow"),
        (json!(0.9), 180, "max_runtime = '2h'", "fail overrun"),
        (json!("0.9%"), 180, "", "fail slow"),
        (json!("9/1000"), 180, "", "fail slow"),
        (json!(1), 180, "", "fail slow"),
    ] {
        assert_eq!(
            lines(&[finding(progress.clone(), minutes, fields)], &["verdict", "reason"]),
            [expected],
            "{progress} {fields}"
        );
    }
    let summary = finding(json!(0.9), 180, "")["summary"].clone();
    assert!(summary.as_str().unwrap().contains("fields.progress = \"item.progress * 100\""), "{summary}");
}

#[test]
fn a_task_that_reports_a_fraction_is_not_called_slow() {
    let site = Site::new(&format!("{LOG_SINK}[tasks.import]\nslow_after = '1s'"));
    let daemon = site.start();
    site.run(&["report", "import", "--progress", "0.9"]).exits(0);
    wait_until("the limit to pass", || daemon.entry("jobs", "tasks.import")["unknown"] == 1);
    site.run(&["report", "import", "--progress", "0.95"]).exits(0);
    daemon.drains();
    assert_eq!(site.read("stdout.log").matches("report it with a % sign").count(), 1);
    assert_eq!(daemon.status()["incidents"], json!([]));
    site.run(&["report", "import", "--progress", "0.9%"]).exits(0);
    daemon.incident("import");
}

#[test]
fn a_totals_row_is_passed_over_and_an_item_of_that_name_is_not() {
    let site = Site::new("[jobs.cron]\nkind = 'staleness'\nsource = { kind = 'file', path = 'tasks.csv' }");
    let time = minutes_ago(1);
    let subjects = |foot: &str| {
        site.write(
            "tasks.csv",
            format!("id,last_success,interval,size\na,{time},3600,1.25\nb,{time},7200,\"1,000.5\"\n{foot}"),
        );
        lines(&site.findings(&[]), &["subject"]).join(" ")
    };
    for foot in [
        "Total,,10800,\"1,001.75\"\n",
        "TOTAL:,2,,\n",
        "合计,,,¥1001.75\n",
        "合 计,—,—,共 2 项\n",
        ",Grand Total,99999,\n",
        "小计,,10800,\n总计,,10800,\n\n",
        "Total (2 rows)",
        "Total 2 tasks,,5400,\n",
        "共计2条,,10800,96%\n制表人：张三\nExported 2027-01-05,,,\n",
    ] {
        assert_eq!(subjects(foot), "a b", "{foot}");
    }
    assert_eq!(subjects(&format!("total,{time},10800,2\n")), "a b total");
    assert_eq!(subjects(&format!("合计,{},3600,7\n", now().timestamp())), "a b 合计");
    // It has never run, and has an interval of its own.
    assert_eq!([subjects("total,,3600,\n"), subjects("total,,24h,\n")], ["a b total"; 2]);
    assert_eq!(subjects(&format!("total,,10800,\nc,{time},60,\n")), "a b total c");
}
