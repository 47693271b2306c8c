//! What the status pages show after on-call has acted, and when there is much to show.

use crate::{
    contracts::{IS_LISTED, exec, publishing, receipt},
    support::{
        http::fetch,
        pages::{Admin, assert_says, cookies_of, text_of},
        site::{LOG_SINK, TASKS_JOB},
        *,
    },
};

fn failing(subjects: &[&str]) -> Site {
    let site = Site::new(&format!("{LOG_SINK}{TASKS_JOB}"));
    site.tasks(subjects, &[]);
    site
}

#[test]
fn a_task_that_has_never_reported_is_waiting_and_not_passing() {
    let site = Site::new(&format!("{LOG_SINK}[tasks.backup]\ninterval = '1d'\n"));
    let daemon = site.start();
    for path in ["/", "/jobs/tasks.backup"] {
        let page = daemon.page(path).body;
        assert_says(&text_of(&page), &["waiting for its first report"]);
        assert!(!page.contains("chip pass") && !page.contains("banner pass"), "{path}");
    }
    site.run(&["report", "backup", "--ok"]).exits(0);
    assert!(!daemon.page("/").body.contains("waiting for its first report"));
}

#[test]
pub fn a_second_tap_changes_nothing_and_the_page_shows_what_was_done() {
    let site = failing(&["two\r\nlines", "retired"]);
    let daemon = site.start();
    let (silenced, dismissed) = (daemon.incident("two\r\nlines"), daemon.incident("retired"));
    let admin = Admin::sign_in(&site);
    let path = format!("/incidents/{silenced}");
    assert_says(&admin.get(&path).body, &["value=\"two%0D%0Alines\"", "Silence this subject for"]);
    assert_says(&admin.read("/jobs/cron?q=retired"), &["Silence the whole job for", "Silence this subject for"]);

    for _ in 0..2 {
        let fields = [("job", "cron"), ("subject", "two%0D%0Alines"), ("duration", "1h"), ("back", &path)];
        let answer = admin.press("silence", &fields);
        assert_eq!(answer.status, 303);
        let cookies = format!("{}; {}", admin.cookie, cookies_of(&answer));
        let page = text_of(&fetch("GET", &site.url(&path), &[("cookie", &cookies)], "").body);
        assert_says(&page, &["Silenced.", "silenced until", "End"]);
        assert_eq!(admin.press("dismiss", &[("id", &dismissed), ("by", "sun"), ("note", "moved")]).status, 303);
    }
    assert_eq!(lines(list(&daemon.status()["silences"]), &["subject"]), ["two\r\nlines"]);
    assert_says(&admin.read("/"), &["silenced until", "End"]);

    daemon.settles("cron");
    for path in [format!("/incidents/{dismissed}"), "/jobs/cron".into()] {
        let page = admin.read(&path);
        assert_says(&page, &["Dismissed as intended by sun: moved"]);
        assert!(!page.contains("no longer audited"), "{page}");
    }
}

#[test]
fn the_incident_of_a_run_links_to_its_decision_and_then_shows_it() {
    let site = publishing(&Hook::new(), "once = true", IS_LISTED);
    let daemon = site.start();
    exec(&site, "a", "exit 1").exits(3);
    let (run, admin) = (receipt(&site, &["run"]), Admin::sign_in(&site));
    let path = format!("/incidents/{}", daemon.incident("a"));
    let before = admin.get(&path).body;
    assert_says(&before, &[&format!("/runs/{run}\"><strong>Decide")]);
    assert!(!before.contains("roundsman decide"));

    for _ in 0..2 {
        assert_eq!(admin.press("complete", &[("id", &run), ("by", "sun"), ("note", "it is there")]).status, 303);
    }
    let after = admin.read(&path);
    assert_says(&after, &["Decided by sun", "it is there"]);
    assert!(!after.contains("must decide") && !after.contains("waits"), "{after}");
}

#[test]
pub fn a_copy_of_the_cookie_is_dead_after_sign_out_also_across_a_restart() {
    let site = failing(&["backup"]);
    let daemon = site.start();
    let (leaving, staying) = (Admin::sign_in(&site), Admin::sign_in(&site));
    assert_eq!(leaving.press("logout", &[]).status, 303);
    assert_eq!(leaving.get("/").status, 401);

    daemon.stop();
    let daemon = site.start();
    assert_eq!((leaving.get("/").status, staying.get("/").status), (401, 200));
    let refused = leaving.press("ack", &[("id", &daemon.incident("backup")), ("back", "/incidents/1")]);
    assert_says(&refused.body, &["nothing was done", "name=\"back\" value=\"&#x2f;incidents&#x2f;1\""]);
    assert_eq!(daemon.status()["incidents"][0]["acked"], false);
}

#[test]
fn a_hold_says_which_it_is() {
    let database = TASKS_JOB.replace("cron", "database");
    let site = Site::new(&format!("{LOG_SINK}{database}{TASKS_JOB}depends_on = 'database'\n"));
    site.tasks(&["backup"], &[]);
    let daemon = site.start();
    wait_until("both incidents", || list(&daemon.status()["incidents"]).len() == 2);
    assert_says(&text_of(&daemon.page("/").body), &["held until database recovers", "nobody told yet"]);
}

#[test]
pub fn one_jobs_many_incidents_bury_no_other_and_history_has_filters() {
    let other = TASKS_JOB.replace("cron", "payroll").replace("tasks.json", "other.json");
    let site = Site::new(&format!("{LOG_SINK}{TASKS_JOB}level = 'P1'\n{other}"));
    site.tasks(&Vec::from_iter((0..300).map(|n| format!("feed-{n}"))), &[]);
    site.write("other.json", json!([{ "id": "wages", "last_success": minutes_ago(200) }]).to_string());
    let daemon = site.start();
    daemon.incident("wages");
    daemon.incident("feed-0");

    let read = |path: &str| text_of(&daemon.page(path).body);
    assert_says(&read("/"), &["All 300 open incidents of cron", "wages has not"]);
    for filter in ["job=payroll", "subject=wage", "level=P3", "job=payroll&level=P3&open=true"] {
        let page = read(&format!("/history?{filter}"));
        assert!(page.contains("wages has not") && !page.contains("feed-"), "{filter}: {page}");
    }
    assert_says(&read("/history?job=payroll&level=P1"), &["No incidents"]);
}

#[test]
fn a_wrong_address_is_a_page_and_evidence_is_in_the_configurations_zone() {
    let site = Site::new(&format!("timezone = 'Asia/Shanghai'\nlanguage = 'zh'\n{LOG_SINK}{TASKS_JOB}"));
    site.write("tasks.json", json!([{ "id": "backup", "last_success": "2020-05-06T20:30:00Z" }]).to_string());
    let daemon = site.start();
    let page = text_of(&daemon.page(&format!("/incidents/{}", daemon.incident("backup"))).body);
    assert_says(&page, &["2020-05-07 04:30"]);
    assert!(!page.contains("20:30:00Z") && !page.contains("last_success") && !page.contains("stale"), "{page}");

    for path in ["/nowhere", "/jobs/nothing", "/incidents/99", "/incidents/x", "/runs/none"] {
        let answer = daemon.page(path);
        assert!(answer.status == 404 && answer.body.contains("返回首页"), "{path}: {}", answer.body);
    }
    assert!(daemon.api("GET", "nowhere", "").json()["error"].is_string());
}

#[test]
fn a_blindness_incident_gives_its_reasons_in_chinese_and_an_unmet_condition_has_no_empty_cause() {
    let unmet = "[jobs.rows]\nkind = 'expect'\nsource = { kind = 'file', path = 'rows.json' }\n\
                 probe = { kind = 'file', path = 'rows.json' }\nexpect = 'item.ok'\n";
    let site = Site::new(&format!("language = 'zh'\n{LOG_SINK}{TASKS_JOB}{unmet}"));
    site.write("tasks.json", json!([{ "id": "odd", "last_success": "some day" }]).to_string());
    site.write("rows.json", json!([{ "id": "a", "ok": false }]).to_string());
    let daemon = site.start();
    let incident_of = |job: &str| {
        wait_for("an incident", || list(&daemon.status()["incidents"]).iter().find(|open| open["job"] == job).cloned())
    };

    assert_eq!(incident_of("rows")["summary"], "a 不符合预期（预期 item.ok）");
    let page = text_of(&daemon.page(&format!("/incidents/{}", incident_of("cron")["id"].as_str().unwrap())).body);
    assert!(page.contains("原因") && !page.contains("bad_item"), "{page}");
}
