//! The promise: each alert reaches each of its sinks at least once, in order, or stays visible.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::support::{feishu::Feishu, site::TASKS_JOB, *};

const NONE: &[&str] = &[];

#[test]
pub fn an_alert_and_its_recovery_survive_a_dead_receiver_and_kill_9() {
    let hook = Hook::new();
    let site = Site::new(&format!("{}{TASKS_JOB}", hook.sink("hook")));
    site.tasks(&["told"], &["backup"]);
    let daemon = site.start();
    hook.expect(&["told opened"]);
    daemon.drains();

    hook.server.stop();
    site.tasks(&["told", "backup"], &[]);
    wait_until("a failed attempt", || daemon.entry("sinks", "hook")["last_error"].is_string());
    drop(daemon);
    site.tasks(&["told"], &["backup"]);
    let daemon = site.start();
    wait_until("both to be queued", || daemon.entry("sinks", "hook")["pending"] == 2);
    hook.server.start();
    daemon.settles("cron");
    assert_eq!(hook.events(), ["told opened", "backup opened", "backup resolved"]);
    wait_until("the error to clear", || daemon.entry("sinks", "hook")["last_error"].is_null());
}

#[test]
pub fn a_crash_between_sending_and_recording_repeats_the_very_same_message() {
    let attempts = AtomicUsize::new(0);
    let receiver =
        Server::new(
            move |_| if attempts.fetch_add(1, Ordering::SeqCst) == 0 { Reply::hang() } else { Reply::new(200, "") },
        );
    let site = Site::new(&format!("[sinks.hook]\nkind = 'webhook'\nurl = '{}'\n{TASKS_JOB}", receiver.url("/")));
    site.tasks(&["a", "b"], &[]);
    let daemon = site.start();
    receiver.wait_for(1);
    drop(daemon);
    site.tasks(&["a", "b", "c"], &[]);
    let _daemon = site.start();
    let requests = receiver.wait_for(3);
    assert_eq!(
        (requests[0].header("webhook-id"), &requests[0].body),
        (requests[1].header("webhook-id"), &requests[1].body)
    );
    assert_eq!(lines(list(&requests[2].json()["data"]["alerts"]), &["subject"]), ["c"]);
}

#[test]
pub fn a_restart_or_an_idle_reload_sends_nothing() {
    let hook = Hook::new();
    let site = Site::new(&format!("{}{TASKS_JOB}remind = '1h'", hook.sink("hook")));
    site.tasks(&(0..20).map(|n| format!("task{n}")).collect::<Vec<_>>(), &[]);
    let daemon = site.start();
    hook.wait_for(20);
    daemon.drains();
    drop(daemon);
    let daemon = site.start();
    daemon.reload();
    daemon.settles("cron");
    assert_eq!(
        (hook.alerts().len(), hook.server.requests().len(), list(&daemon.status()["incidents"]).len()),
        (20, 1, 20)
    );
}

#[test]
pub fn two_thousand_failures_are_one_feishu_message_and_every_webhook_alert() {
    let (hook, feishu) = (Hook::new(), Feishu::new());
    let site = Site::new(&format!("{}{}{}", hook.sink("hook"), feishu.sink(), TASKS_JOB.replace("'1s'", "'1h'")));
    site.tasks(&(0..2000).map(|n| format!("任务{n}")).collect::<Vec<_>>(), &[]);
    let daemon = site.start();
    hook.wait_for(2000);
    daemon.drains();
    let mut subjects = sorted(hook.events());
    subjects.dedup();
    assert_eq!((subjects.len(), hook.alerts().len()), (2000, 2000));
    assert!(hook.server.requests().iter().all(|request| request.body.len() < 20_000));
    let cards = feishu.wait_for(1);
    assert_eq!((cards.len(), feishu.server.requests().len()), (1, 1));
    assert!(cards[0]["card"]["header"]["title"]["content"].as_str().unwrap().contains("2000 open at P3"));
}

#[test]
pub fn a_backlog_leaves_merged_and_most_urgent_first() {
    let hook = Hook::new();
    let urgent =
        "[jobs.urgent]\nkind = 'stuck'\nlevel = 'P1'\nschedule = '1s'\nsource = { kind = 'file', path = 'work.json' }";
    let site = Site::new(&format!("{}{TASKS_JOB}{urgent}", hook.sink("hook")));
    let once = || site.run(&["run", "--once"]).exits(1);
    hook.answer_with(503);
    site.write("work.json", "[]");
    site.tasks(&["first"], &[]);
    once();
    site.tasks(&["first", "second"], &[]);
    once();
    site.write("work.json", json!([{ "id": "fire", "started_at": minutes_ago(500) }]).to_string());
    once();
    hook.answer_with(200);
    once();
    assert_eq!(hook.events(), ["first opened", "fire opened", "second opened"]);
    assert_eq!(
        hook.server.requests().iter().map(|request| request.status).collect::<Vec<_>>(),
        [503, 503, 503, 200, 200]
    );
}

#[test]
fn retry_after_is_heeded() {
    let attempts = AtomicUsize::new(0);
    let receiver = Server::new(move |_| {
        Reply::new(if attempts.fetch_add(1, Ordering::SeqCst) == 0 { 429 } else { 200 }, "").with("retry-after", "3")
    });
    let site = Site::new(&format!("[sinks.hook]\nkind = 'webhook'\nurl = '{}'\n{TASKS_JOB}", receiver.url("/")));
    site.tasks(&["a"], &[]);
    let _daemon = site.start();
    let requests = receiver.wait_for(2);
    assert!((requests[1].at - requests[0].at).as_secs() >= 3);
}

#[test]
pub fn a_refusal_is_parked_reported_through_the_others_and_sent_on_resend() {
    let (picky, other) = (Hook::new(), Hook::new());
    let site = Site::new(&format!("{}{}{TASKS_JOB}", picky.sink("picky"), other.sink("other")));
    picky.answer_with(403);
    site.tasks(&["a"], &[]);
    let daemon = site.start();
    other.expect(&["a opened", "sink/picky opened"]);
    assert_eq!(lines(&other.alerts()[1..], &["job", "level", "reason"]), ["roundsman P2 sink_refused"]);
    site.tasks(NONE, &["a"]);
    other.wait_for(3);
    daemon.runs("cron", 2);
    // The recovery waits behind the parked alert, which is not tried again by itself.
    assert_eq!(
        (lines(&[daemon.entry("sinks", "picky")], &["pending", "parked", "last_error"]), picky.server.requests().len()),
        (vec!["1 1 HTTP 403".to_owned()], 1)
    );

    picky.answer_with(200);
    assert!(site.run(&["resend"]).exits(0).stdout.contains("2 alerts"));
    picky.expect(&["a opened", "a resolved"]);
    other.expect(&["a opened", "sink/picky opened", "a resolved", "sink/picky resolved"]);
}

#[test]
pub fn the_alerts_of_a_removed_sink_stay_visible_until_they_are_discarded() {
    let (dead, other) = (Hook::new(), Hook::new());
    dead.server.stop();
    let site = Site::new(&format!("{}{}{TASKS_JOB}", dead.sink("dead"), other.sink("other")));
    site.tasks(&["a"], &[]);
    site.run(&["run", "--once"]).exits(1);
    site.configure(&format!("startup_grace = '1s'\n{}{TASKS_JOB}", other.sink("other")));
    let daemon = site.start();
    assert_eq!(daemon.entry("sinks", "dead")["parked"], 1);
    other.expect(&["a opened", "sink/dead opened"]);
    site.run(&["resend", "dead"]).exits(2);
    site.run(&["resend", "dead", "--discard"]).exits(0);
    assert!(daemon.entry("sinks", "dead").is_null());
}

#[test]
fn a_webhook_is_signed_and_awkward_text_round_trips() {
    let (subject, token) = ("a \"quote\", a \\, a\nline and 中文 {{ 7*7 }}", "pa$word\"{{ x }}");
    let (plain, custom) = (Hook::new(), Server::new(|_| Reply::json(200, json!({ "errcode": 0 }))));
    let body = r#"{"key": "${KEY}", "first": "About {{ alert.subject }}", "all": {{ alerts | map(attribute="subject") | list }}}"#;
    let site = Site::new(&format!(
        "{}secret = 'whsec_c2lnbmluZy1rZXktZm9yLXRoZS10ZXN0cw=='\nheaders = {{ X-Team = '${{KEY}}' }}\n\
         [sinks.custom]\nkind = 'webhook'\nurl = '{}'\nbody = '{body}'\nok_when = 'result.json.errcode == 0'\n{TASKS_JOB}",
        plain.sink("plain"),
        custom.url("/"),
    ));
    let site = site.with_env("KEY", token);
    site.tasks(&[subject], &[]);
    assert_eq!(site.run(&["run", "--once", "--json"]).exits(1).json()["unsent"], 0);
    let request = &plain.server.requests()[0];
    let signed = format!("{}.{}.{}", request.header("webhook-id"), request.header("webhook-timestamp"), request.body);
    assert_eq!(
        request.header("webhook-signature"),
        format!("v1,{}", hmac_base64(b"signing-key-for-the-tests", &signed))
    );
    assert_eq!(
        (&plain.alerts()[0]["subject"], request.header("x-team"), request.method.as_str()),
        (&json!(subject), token, "POST")
    );
    assert_eq!(
        custom.requests()[0].json(),
        json!({ "key": token, "first": format!("About {subject}"), "all": [subject] })
    );
}

#[test]
fn only_an_answer_that_says_so_is_a_delivery() {
    let elsewhere = Hook::new();
    let target = elsewhere.server.url("/");
    let receiver = Server::new(move |request| match request.path.as_str() {
        "/moved" => Reply::new(307, "").with("location", &target),
        "/silent" => Reply::hang(),
        "/wall" => Reply::new(200, "<h1>Sign in</h1>"),
        path => Reply::json(200, json!({ "errcode": i32::from(path != "/fine") })),
    });
    let sink = |name: &str| {
        format!(
            "[sinks.{name}]\nkind = 'webhook'\nurl = '{}/{name}'\nok_when = 'result.json.errcode == 0'\ntimeout = '2s'\n",
            receiver.url("")
        )
    };
    let site = Site::new(&["error", "fine", "moved", "silent", "wall"].map(sink).concat());
    let results = site.run(&["test-sink", "--json"]).exits(1).json();
    assert_eq!(
        lines(list(&results["sinks"]), &["name", "delivered"]),
        ["error false", "fine true", "moved false", "silent false", "wall false"]
    );
    assert!(elsewhere.server.requests().is_empty());
    site.run(&["test-sink", "fine"]).exits(0);
}

#[test]
fn no_secret_reaches_a_log_an_alert_or_the_store() {
    let echo = Server::new(|request| {
        let [login, tenant, own] = ["authorization", "x-tenant", "x-own"].map(|name| request.header(name));
        Reply::new(403, format!("no access to {} for {login} {tenant} {own}", request.path))
    });
    let (dead, hook) = (Hook::new(), Hook::new());
    dead.server.stop();
    let site = Site::new(&format!(
        "{}[sinks.refusing]\nkind = 'webhook'\nurl = '{}'\nheaders = {{ Authorization = 'Bearer s3cr3t-header', X-Tenant = 's3cr3t-of-a-tenant', X-Own = '${{OWN}}' }}\n[sinks.dead]\nkind = 'feishu'\nurl = '{}'\n\
         [defaults]\nunknown_runs = 1\nschedule = '1s'\n\
         [jobs.source]\nkind = 'stuck'\nsource = {{ kind = 'http', url = '{}' }}\n\
         [jobs.probe]\nkind = 'content'\nsource = {{ kind = 'inline', items = ['{}'] }}\n\
         [jobs.database]\nkind = 'stuck'\nsource = {{ kind = 'sql', url = 'postgres://me:s3cr3t-password@{}:1/app', query = 'SELECT 1' }}",
        hook.sink("hook"),
        echo.url("/hook/s3cr3t-in-path"),
        dead.server.url("/open-apis/bot/v2/hook/s3cr3t-bot-token"),
        echo.url("/list?k=${KEY}"),
        echo.url("/post?k=${file:key}"),
        own_address(),
    ));
    let site = site.with_env("KEY", "s3cr3t-variable").with_env("OWN", "s3cr3t-own").with_env("RUST_LOG", "trace");
    site.write("key", "s3cr3t-file\n");
    let daemon = site.start();
    wait_until("the refusal to be reported", || hook.wait_for(3).iter().any(|alert| alert["reason"] == "sink_refused"));
    let mut shown = ["/", "/jobs/probe", "/incidents/1", "/metrics"].map(|page| daemon.page(page).body).concat();
    for command in [&["status"][..], &["history", "--json"], &["check", "--verbose"], &["validate"], &["test-sink"]] {
        let ran = site.run(command);
        shown += &(ran.stdout + &ran.stderr);
    }
    drop(daemon);
    shown += &["stderr.log", "stdout.log", "state/roundsman.db", "state/roundsman.db-wal"]
        .map(|file| site.read(file))
        .concat();
    shown += &json!(hook.alerts()).to_string();
    assert!(
        shown.contains("no access to") && echo.requests().iter().any(|request| request.path == "/post?k=s3cr3t-file")
    );
    assert_eq!(
        shown
            .find("s3cr3t")
            .map(|place| &shown[shown.floor_char_boundary(place - 80)..shown.ceil_char_boundary(place + 30)]),
        None
    );
}

#[test]
fn an_error_inside_http_200_is_no_delivery() {
    for (answer, keys, is_delivered) in [
        (r#"{"errcode": 93000, "errmsg": "invalid webhook url"}"#, "", false),
        (r#"{"errcode": "310000"}"#, "", false),
        (r#"{"ok": false, "error": "channel_not_found"}"#, "", false),
        (r#"{"success": false}"#, "", false),
        (r#"{"errcode": 0, "errmsg": "ok"}"#, "", true),
        (r#"{"ok": true}"#, "", true),
        (r#"{"code": 200, "data": {"ok": false}}"#, "", true),
        ("[false]", "", true),
        ("ok", "", true),
        (r#"{"errcode": 200}"#, "ok_when = 'result.json.errcode == 200'", true),
    ] {
        let receiver = Server::new(move |_| Reply::new(200, answer));
        let site =
            Site::new(&format!("[sinks.chat]\nkind = 'webhook'\nurl = '{}'\n{keys}\n{TASKS_JOB}", receiver.url("/")));
        site.tasks(&["a"], &[]);
        assert_eq!(site.run(&["run", "--once", "--json"]).json()["unsent"] == 0, is_delivered, "{answer}");
        let tried = site.run(&["test-sink"]);
        assert_eq!([tried.code == 0, !tried.stdout.contains("`ok_when`")], [is_delivered; 2], "{}", tried.stdout);
    }
}

#[test]
fn a_body_is_sent_as_the_type_for_which_it_was_escaped() {
    let types = [
        ("title={{ title }}", "application/x-www-form-urlencoded"),
        ("msg[title]={{ title }}&app-id=7", "application/x-www-form-urlencoded"),
        (r#"{"title": {{ title }}}"#, "application/json"),
        ("[{{ title }}]", "application/json"),
        ("{{ alert | tojson }}", "application/json"),
        ("{{ title }}", "text/plain; charset=utf-8"),
        ("level={{ alert.level }} and {{ title }}", "text/plain; charset=utf-8"),
    ];
    for (body, content_type) in types {
        let hook = Hook::new();
        let site = Site::new(&format!("{}body = '{body}'", hook.sink("hook")));
        site.run(&["test-sink", "--subject", "a&b=c"]).exits(0);

        let request = &hook.server.requests()[0];
        assert_eq!(request.header("content-type"), content_type, "{body}");
        assert_eq!(request.body.contains("a%26b%3Dc"), content_type.ends_with("urlencoded"), "{}", request.body);
    }
}

/// Opening a file on which another process holds a lease hangs, as on a dead mount.
#[test]
#[ignore = "needs Python"]
fn a_file_that_hangs_takes_one_thread_and_holds_up_no_other_sink() {
    let sink = |name| format!("[sinks.{name}]\nkind = 'file'\npath = './{name}.jsonl'\n");
    let job = format!("{TASKS_JOB}sinks = ['stuck', 'well']\n");
    let site = Site::new(&format!("{}timeout = '50ms'\n{}{job}", sink("stuck"), sink("well")));
    site.write("stuck.jsonl", "");
    let script = "import fcntl, signal, sys; signal.signal(signal.SIGIO, signal.SIG_IGN); file = open('stuck.jsonl'); \
                  fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK); open('held', 'w'); sys.stdin.read()";
    let mut python = std::process::Command::new("/usr/bin/python3");
    let python = python.args(["-c", script]).current_dir(site.path("")).stdin(std::process::Stdio::piped());
    let mut holder = python.spawn().unwrap();
    wait_until("the lease", || site.path("held").exists());

    site.tasks(&[] as &[&str], &["fresh"]);
    let daemon = site.start();
    let threads = || std::fs::read_dir(format!("/proc/{}/task", daemon.id())).unwrap().count();
    let threads_before = threads();
    site.tasks(&(0..40).map(|n| format!("s{n}")).collect::<Vec<_>>(), &["fresh"]);
    wait_until("many attempts", || site.read("stderr.log").matches("sink stuck: not delivered").count() >= 40);
    wait_until("the other sink", || site.read("well.jsonl").lines().count() == 40);
    assert!(threads() < threads_before + 20);

    holder.wait().unwrap();
    daemon.drains();
    assert_eq!(site.read("stuck.jsonl").lines().count(), 40);
}
