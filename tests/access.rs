//! Who may read and change what, and what the pages show.

use std::{
    io::{Read, Write},
    net::TcpStream,
    process::Command,
};

use crate::support::{
    http::fetch,
    pages::{FORM, form_key_in},
    site::{ADMIN, LOG_SINK, READER, REPORTER, Ran, TASKS_JOB},
    *,
};

fn site_with(subject: &str) -> Site {
    let site = Site::new(&format!("{LOG_SINK}{TASKS_JOB}"));
    site.tasks(&[subject], &[]);
    site
}

fn assert_untouched(daemon: &Daemon<'_>) {
    let status = daemon.status();
    assert_eq!((&status["incidents"][0]["acked"], &status["silences"]), (&json!(false), &json!([])));
}

#[test]
pub fn only_the_admin_token_changes_anything() {
    let site = site_with("backup");
    let daemon = site.start();
    daemon.incident("backup");
    for token in [REPORTER, READER] {
        let bearer = format!("Bearer {token}");
        for path in ["incidents/1/ack", "incidents/1/dismiss", "silences"] {
            let url = site.url(&format!("/api/v1/{path}"));
            assert_eq!(fetch("POST", &url, &[("authorization", &bearer)], r#"{"for": "1h"}"#).status, 403);
        }
    }
    assert_untouched(&daemon);
    assert_eq!(daemon.api("POST", "incidents/1/ack", "{").status, 400);
    assert_eq!(daemon.api("POST", "incidents/1/ack", "").json()["acked"], true);
}

#[test]
fn a_client_finds_the_daemon_by_its_environment_alone() {
    let site = site_with("backup");
    let daemon = site.start();
    daemon.incident("backup");
    let ack = |token: &str| {
        Ran::of(
            site.command(&["ack", "1"])
                .env_remove("ROUNDSMAN_CONFIG")
                .env("ROUNDSMAN_URL", site.url("/"))
                .env("ROUNDSMAN_TOKEN", token),
        )
    };
    assert!(ack(REPORTER).exits(2).stderr.contains("admin token"));
    assert_untouched(&daemon);
    ack(ADMIN).exits(0);
}

#[test]
fn a_form_from_another_site_changes_nothing() {
    let site = site_with("backup");
    let daemon = site.start();
    daemon.incident("backup");
    let login = |token: &str, origin: &str| {
        fetch(
            "POST",
            &site.url("/login"),
            &[FORM, ("origin", origin)],
            &format!("token={token}&back=//evil.example.com"),
        )
    };
    assert_eq!([login(REPORTER, &site.url("")).status, login(ADMIN, "https://evil.example.com").status], [401, 403]);
    let signed_in = login(ADMIN, &site.url(""));
    let set_cookie = signed_in.headers["set-cookie"].to_str().unwrap();
    assert!(set_cookie.contains("HttpOnly") && !set_cookie.contains(ADMIN) && signed_in.headers["location"] == "/");
    let cookie = ("cookie", set_cookie.split(';').next().unwrap());
    let page = fetch("GET", &site.url("/incidents/1"), &[cookie], "").body;
    let form = format!("verb=ack&id=1&form_key={}", form_key_in(&page));

    let act = |headers: &[(&str, &str)], form: &str| {
        fetch("POST", &site.url("/act"), &[headers, &[FORM]].concat(), form).status
    };
    assert_eq!(act(&[cookie, ("origin", "https://evil.example.com")], &form), 403);
    assert_eq!(act(&[cookie, ("sec-fetch-site", "same-site")], &form), 403);
    assert_eq!(act(&[cookie], "verb=ack&id=1"), 403);
    assert_eq!(act(&[("cookie", &cookie.1.replacen("=1", "=2", 1))], &form), 403);
    assert_eq!(fetch("POST", &site.url("/api/v1/incidents/1/ack"), &[cookie], "").status, 401);
    assert_untouched(&daemon);
    assert_eq!(act(&[cookie, ("origin", &site.url(""))], &form), 303);
    assert_eq!(daemon.status()["incidents"][0]["acked"], true);
}

#[test]
fn oversized_and_slow_requests_are_refused() {
    let site = site_with("backup");
    let daemon = site.start();
    let exchange = |request: String| {
        let mut stream = TcpStream::connect(site.address).unwrap();
        stream.set_read_timeout(Some(std::time::Duration::from_secs(60))).unwrap();
        let _ = stream.write_all(request.as_bytes());
        move || {
            let mut answer = Vec::new();
            let ended = stream
                .read_to_end(&mut answer)
                .map_or_else(|error| error.kind() == std::io::ErrorKind::ConnectionReset, |_| true);
            assert!(ended, "the connection was left open");
            String::from_utf8_lossy(&answer).split(' ').nth(1).unwrap_or("closed").to_owned()
        }
    };
    let post = "POST /api/v1/silences HTTP/1.1\r\nhost: localhost\r\n";
    let requests = [
        format!("{post}content-length: 999999999\r\n\r\n"),
        format!("{post}content-length: 9\r\n\r\n{{"),
        post.to_owned(),
        format!("{post}x: {}", "y".repeat(40_000)),
    ];
    let answers = requests.map(exchange);
    assert_eq!(daemon.page("/healthz").status, 200);
    let [oversized, slow_body, slow_head, long_head] = answers.map(|mut answer| answer());
    assert_eq!([oversized, slow_body, slow_head], ["413", "408", "closed"]);
    assert!(["431", "closed"].contains(&&*long_head));
}

#[test]
pub fn markup_in_a_subject_stays_text() {
    let subject = "\"><script>alert(1)</script>\u{1b}[2J";
    let site = site_with(subject);
    let daemon = site.start();
    daemon.incident(subject);
    for path in ["/", "/jobs/cron", "/incidents/1", "/history", "/jobs/cron?q=%22%3E%3Cscript%3E", "/jobs/%3Cscript%3E"]
    {
        let page = daemon.page(path);
        assert!(page.body.contains("&lt;script&gt;") && !page.body.contains("<script"), "{path}");
        assert!(page.headers["content-security-policy"].to_str().unwrap().starts_with("default-src 'none'"));
    }
    daemon.drains();
    let printed =
        [&["status"][..], &["history"], &["check"], &["check", "-v"]].map(|command| site.run(command).stdout).concat()
            + &site.read("stdout.log");
    assert!(!printed.contains('\u{1b}'));
}

#[test]
pub fn subjects_are_searched_and_paged_in_either_language() {
    let site = Site::new(&format!("language = 'zh'\n{LOG_SINK}{TASKS_JOB}"));
    let fresh: Vec<String> = (0..120).map(|n| format!("task-{n:03}")).collect();
    site.tasks(&["zz_100%"], &fresh.iter().map(String::as_str).collect::<Vec<_>>());
    let daemon = site.start();
    daemon.incident("zz_100%");
    let subjects = |query: &str| -> Vec<String> {
        daemon
            .page(&format!("/jobs/cron?{query}"))
            .body
            .split("<summary>\n        <strong>")
            .skip(1)
            .map(|row| row.split('<').next().unwrap().to_owned())
            .collect()
    };
    assert_eq!((subjects("").len(), &subjects("")[0], subjects("page=3").len()), (50, &"zz_100%".to_owned(), 21));
    assert_eq!((subjects("q=TASK-11").len(), subjects("q=%25").len(), subjects("verdict=fail").len()), (10, 1, 1));
    assert!(daemon.page("/").body.contains("1 个事件未解决"));
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_metrics() {
    let site = Site::new(&format!("{LOG_SINK}{}", TASKS_JOB.replace("jobs.cron", r#"jobs.'备份 "a" \b'"#)));
    site.tasks(&["backup"], &["sync"]);
    let daemon = site.start();
    daemon.incident("backup");
    let metrics = wait_for("a finished run", || {
        Some(daemon.page("/metrics").body).filter(|metrics| metrics.contains("verdict=\"pass\"} 1"))
    });
    site.write("metrics", &metrics);
    Ran::of(
        Command::new("promtool").args(["check", "metrics"]).stdin(std::fs::File::open(site.path("metrics")).unwrap()),
    )
    .exits(0);
    for series in [
        "open_incidents{level=\"P3\"} 1",
        "outbox_alerts{sink=\"log\",state=\"parked\"} 0",
        "outbox_oldest_age_seconds{",
        "schedule_lag_seconds{",
        "reload_success 1",
    ] {
        assert!(metrics.contains(&format!("roundsman_{series}")), "{series}");
    }
    assert!(!metrics.contains("backup"));
}
