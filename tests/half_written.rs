//! A source that is damaged or half written raises no alert about its subjects, and ends no incident.

use std::{
    fs::File,
    io::Write,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use crate::support::*;

const ERROR_BODIES: [&str; 16] = [
    r#"{"error":{"code":401,"message":"token expired"}}"#,
    r#"{"error":{"message":"token expired"},"debug":{"host":"a"}}"#,
    r#"{"errors":["token expired"]}"#,
    r#"{"errors":[{"id":"e1","detail":"token expired"}]}"#,
    r#"{"ok":false,"error":"token expired"}"#,
    r#"{"message":"token expired"}"#,
    r#"{"errcode":42001,"errmsg":"token expired"}"#,
    r#"{"code":99991663,"msg":"token expired","data":{}}"#,
    r#"{"status":"error","message":"token expired"}"#,
    r#"{"name":"Unauthorized","message":"token expired","status":401}"#,
    r#"{"jsonrpc":"2.0","id":1,"error":{"code":-32000,"message":"token expired"}}"#,
    r#"{"meta":{"code":401,"error_message":"token expired"}}"#,
    r#"{"Response":{"Error":{"Code":"AuthFailure","Message":"token expired"}}}"#,
    r#"{"id":"unauthorized","message":"token expired"}"#,
    r#"{"errorMessages":["token expired"]}"#,
    r#"{"base_resp":{"ret":-1,"err_msg":"token expired"}}"#,
];

fn site_with(hook: &Hook, keys: &str, source: &str) -> Site {
    Site::new(&format!("{}[jobs.work]\n{keys}\nsource = {{ {source} }}", hook.sink("hook")))
}

fn run_once(site: &Site) {
    let ran = site.run(&["run", "--once"]);
    assert_ne!(ran.code, 2, "{}", ran.stderr);
}

#[track_caller]
fn assert_is_source_error(site: &Site) {
    let findings = site.findings(&[]);
    assert_eq!(lines(&findings, &["verdict", "reason"]), ["unknown source_error"], "{}", site.read("w.json"));
    assert!(findings[0]["summary"].as_str().unwrap().contains("token expired"), "{}", findings[0]);
}

#[test]
fn an_error_body_is_no_list() {
    let hook = Hook::new();
    let site = site_with(&hook, "kind = 'stuck'", "kind = 'file', path = 'w.json'");
    for body in ERROR_BODIES {
        site.write("w.json", body);
        assert_is_source_error(&site);
    }

    let api = Server::new(|_| Reply::new(200, ERROR_BODIES[0]));
    let http = format!("kind = 'http', url = '{}'", api.url("/"));
    for source in
        [&http, "kind = 'command', argv = ['cat', 'w.json']", "kind = 'file', path = 'w.json', format = 'jsonl'"]
    {
        for kind in ["stuck", "purpose", "content"] {
            let site = site_with(&hook, &format!("kind = '{kind}'"), source);
            site.write("w.json", ERROR_BODIES[0]);
            assert_is_source_error(&site);
        }
    }
}

#[test]
fn an_item_may_tell_of_an_error() {
    let site = site_with(&Hook::new(), "kind = 'stuck'", "kind = 'file', path = 'w.json'");
    for (body, subjects) in [
        (r#"{"id":"a","status":"error","error":"disk full"}"#, &["a"][..]),
        (r#"{"error":{"progress":5},"a":{"progress":5}}"#, &["error", "a"]),
        (r#"[{"id":"a","status":500,"message":"down"}]"#, &["a"]),
        (r#"{"errors":[]}"#, &[]),
    ] {
        site.write("w.json", body);
        assert_eq!(lines(&site.findings(&[]), &["subject"]), subjects, "{body}");
    }
}

#[test]
fn an_empty_list_beside_an_error_is_not_an_empty_source() {
    let source = |rows: &str| format!("kind = 'file', path = 'w.json', rows = '{rows}'");
    let site = site_with(&Hook::new(), "kind = 'stuck'", &source("result.json.data"));
    let failures = [
        r#""success":false,"message":"token expired""#,
        r#""success":0,"message":"token expired""#,
        r#""code":1,"msg":"token expired""#,
        r#""code":"UNAUTHENTICATED","message":"token expired""#,
        r#""status":"failed","message":"token expired""#,
        r#""code":-1,"msg":"查询不成功: token expired""#,
    ];
    for envelope in failures {
        site.write("w.json", format!(r#"{{{envelope},"total":0,"data":[]}}"#));
        assert_is_source_error(&site);
    }
    for envelope in [
        r#""success":true,"code":1,"message":"No records""#,
        r#""success":true,"error":null"#,
        r#""code":1,"msg":"查询成功""#,
        r#""code":200,"msg":"none""#,
    ] {
        site.write("w.json", format!(r#"{{{envelope},"total":0,"data":[]}}"#));
        assert_eq!(site.reasons(&[]), [""; 0], "{envelope}");
    }

    for (rows, body) in [
        ("result.json.Response.Tasks", r#"{"Response":{"Error":{"Message":"token expired"},"Tasks":[]}}"#),
        ("result.json.qrcodes", r#"{"code":401,"msg":"token expired","qrcodes":[]}"#),
    ] {
        let site = site_with(&Hook::new(), "kind = 'stuck'", &source(rows));
        site.write("w.json", body);
        assert_is_source_error(&site);
    }

    let site =
        site_with(&Hook::new(), "kind = 'stuck'", &source("result.json.data if result.json.code == 1 else none"));
    site.write("w.json", r#"{"code":1,"msg":"none","data":[]}"#);
    assert_eq!(site.reasons(&[]), [""; 0]);
}

#[test]
fn an_incident_outlasts_error_bodies_and_single_short_reads() {
    let hook = Hook::new();
    let site = site_with(&hook, "kind = 'stuck'", "kind = 'file', path = 'w.jsonl'");
    let whole = format!("{}\n", json!({ "id": "a", "started_at": minutes_ago(300) }));
    for contents in [&whole, ERROR_BODIES[0], ERROR_BODIES[0], &whole, "", &whole, "", &whole, ""] {
        site.write("w.jsonl", contents);
        run_once(&site);
    }
    assert!(!hook.events().contains(&"a dropped".to_owned()), "{:?}", hook.events());
    run_once(&site);
    let about_a: Vec<_> = hook.events().into_iter().filter(|event| event.starts_with("a ")).collect();
    assert_eq!(about_a, ["a opened", "a dropped"]);
}

#[test]
fn one_short_read_of_a_work_log_does_not_make_its_owner_idle() {
    let hook = Hook::new();
    let site = site_with(&hook, "kind = 'purpose'", "kind = 'file', path = 'w.csv'");
    let short = format!("owner,at\nwriter,{}\n", minutes_ago(60 * 24 * 30));
    let whole = format!("{short}writer,{}\n", minutes_ago(1));
    for contents in [&whole, &short, &whole, &short] {
        site.write("w.csv", contents);
        run_once(&site);
    }
    hook.expect(&[]);
    run_once(&site);
    hook.expect(&["writer opened"]);
}

#[test]
fn one_short_read_keeps_an_acknowledgement() {
    let hook = Hook::new();
    let site = site_with(
        &hook,
        "kind = 'staleness'\nschedule = '1s'\ninterval = '1h'",
        "kind = 'command', argv = ['./export']",
    );
    // The export is cut to its first line once for each time that `cut` is made.
    site.script("export", "if rm cut 2> /dev/null; then head -1 w.jsonl; else cat w.jsonl; fi");
    let row = |id: &str, minutes| format!("{}\n", json!({ "id": id, "last_success": minutes_ago(minutes) }));
    site.write("w.jsonl", row("first", 1) + &row("late", 300) + &row("last", 1));
    let daemon = site.start();
    let incident = daemon.incident("late");
    hook.expect(&["late opened"]);
    site.run(&["ack", &incident]).exits(0);

    site.write("cut", "");
    wait_until("the short read", || !site.path("cut").exists());
    daemon.settles("work");
    assert_eq!(daemon.incident("late"), incident);
    assert_eq!(daemon.status()["incidents"][0]["acked"], true);
    hook.expect(&["late opened"]);
}

#[test]
fn a_table_that_is_rewritten_in_place_raises_no_alert() {
    let hook = Hook::new();
    let site =
        site_with(&hook, "kind = 'staleness'\nschedule = '1s'\ninterval = '1h'", "kind = 'file', path = 'w.csv'");
    let recently = minutes_ago(1);
    let rows: String = (0..2000).map(|number| format!("task-{number},{recently}\n")).collect();
    let table = format!("id,last_success\n{rows}");
    site.write("w.csv", &table);
    let daemon = site.start();
    daemon.settles("work");

    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        let _stop = OnDrop(|| is_done.store(true, Ordering::Relaxed));
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                let mut file = File::create(site.path("w.csv")).unwrap();
                for chunk in table.as_bytes().chunks(4096) {
                    thread::sleep(Duration::from_millis(5));
                    file.write_all(chunk).unwrap();
                }
                thread::sleep(Duration::from_millis(120));
            }
        });
        daemon.runs("work", 6);
    });
    daemon.settles("work");
    // On a busy machine, roundsman may report that the job is behind its schedule.
    let about_tasks: Vec<_> = hook.alerts().into_iter().filter(|alert| alert["job"] == "work").collect();
    assert_eq!(lines(&about_tasks, &["subject", "event"]), [""; 0]);
}
