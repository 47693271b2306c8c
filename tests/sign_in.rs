//! Signing in and reading: directly, behind nginx, and from Prometheus.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader},
    net::TcpStream,
    os::fd::FromRawFd,
    process::{Command, Stdio},
};

use rustix::process::Signal;

use crate::support::{
    http::{fetch, try_fetch},
    pages::{FORM, cookies_of, form_key_in},
    servers::{Proxy, Spawned},
    site::{LOG_SINK, READER, REPORTER, Ran, TASKS_JOB},
    *,
};

fn failing_site() -> Site {
    let site = Site::new(&format!("{LOG_SINK}{TASKS_JOB}"));
    site.tasks(&["backup"], &[]);
    site
}

#[test]
pub fn a_link_signs_in_once_even_across_a_restart() {
    let site = failing_site();
    let daemon = site.start();
    daemon.incident("backup");
    let [link, other] = [(); 2].map(|()| site.link());
    assert_eq!(fetch("GET", &format!("{link}0"), &[], "").status, 401);
    let cookie = cookies_of(&fetch("GET", &link, &[], ""));
    assert!(fetch("GET", &site.url("/incidents/1"), &[("cookie", &cookie)], "").body.contains("value=\"ack\""));

    daemon.stop();
    let _daemon = site.start();
    let again = fetch("GET", &link, &[], "");
    assert!(again.status == 401 && again.body.contains("has been used") && !again.headers.contains_key("set-cookie"));
    assert_eq!(fetch("GET", &other, &[], "").status, 303);
    assert!(!(site.read("stdout.log") + &site.read("stderr.log")).contains("link="));
}

#[test]
#[ignore = "needs libfaketime"]
fn a_link_expires() {
    let site = failing_site().with_movable_clock();
    let _daemon = site.start();
    let link = site.link();
    site.set_clock(now() + chrono::TimeDelta::minutes(6));
    assert_eq!(fetch("GET", &link, &[], "").status, 401);
}

/// The two ends of a new terminal: the user's, and the program's.
fn terminal() -> (File, File) {
    let (mut user, mut program) = (0, 0);
    // SAFETY: the call fills in two descriptors, which nothing else owns.
    unsafe {
        assert_eq!(libc::openpty(&mut user, &mut program, std::ptr::null_mut(), std::ptr::null(), std::ptr::null()), 0);
        (File::from_raw_fd(user), File::from_raw_fd(program))
    }
}

#[test]
fn on_a_terminal_run_prints_a_link_that_shows_the_status_page() {
    let site = failing_site();
    let (user, program) = terminal();
    let mut daemon = site.command(&["run"]).stdout(program).stderr(Stdio::null()).spawn().unwrap();
    let _stops_it = OnDrop(|| drop((daemon.kill(), daemon.wait())));
    let link = BufReader::new(&user).lines().map(Result::unwrap).find(|line| line.starts_with("http")).unwrap();
    let signed_in = fetch("GET", link.trim(), &[], "");
    assert_eq!(signed_in.headers["location"], "/");
    assert!(fetch("GET", &site.url("/"), &[("cookie", &cookies_of(&signed_in))], "").body.contains("cron"));
}

#[test]
fn the_read_token_signs_in_to_look_and_not_to_act() {
    let site = failing_site();
    let daemon = site.start();
    daemon.incident("backup");
    let cookie = cookies_of(&fetch("POST", &site.url("/login"), &[FORM], &format!("token={READER}")));
    let page = fetch("GET", &site.url("/incidents/1"), &[("cookie", &cookie)], "").body;
    assert!(page.contains("backup") && !page.contains("value=\"ack\""));
    let form_key = form_key_in(&page);
    let act = |verb: &str| {
        fetch("POST", &site.url("/act"), &[FORM, ("cookie", &cookie)], &format!("verb={verb}&id=1&form_key={form_key}"))
    };
    assert_eq!([act("ack").status, act("logout").status], [403, 303]);
    assert_eq!(daemon.status()["incidents"][0]["acked"], false);
}

#[test]
fn a_client_reads_with_the_read_token_and_is_told_what_the_report_token_lacks() {
    let site = Site::new("");
    site.configure(&format!("{LOG_SINK}[server]\nlisten = '{}'\nreport_token = '{REPORTER}'", site.address));
    let _daemon = site.start();
    fs::remove_file(site.path("state/admin-token")).unwrap();
    for command in ["status", "history", "runs", "promises"] {
        site.run(&[command]).exits(0);
    }
    site.run(&["open"]).exits(2);
    let refusal = Ran::of(site.command(&["runs"]).env("ROUNDSMAN_TOKEN", REPORTER)).exits(2).stderr;
    assert!(refusal.contains("read token") && refusal.contains("CHANGELOG.md: Listing runs"), "{refusal}");
}

#[test]
#[ignore = "needs nginx"]
fn behind_a_bare_proxy_pass_nothing_is_read_without_signing_in() {
    let site = failing_site();
    let proxy = Proxy::nginx("/audit/", &site.url("/"));
    let public_url = format!("public_url = '{}'", site.url(""));
    let behind_proxy =
        site.read("roundsman.toml").replace(&public_url, &format!("public_url = '{}'", proxy.url("/audit")));
    site.write("roundsman.toml", behind_proxy);
    let daemon = site.start();
    daemon.incident("backup");
    for path in ["/", "/jobs/cron", "/incidents/1", "/history", "/api/v1/status", "/metrics"] {
        let answer = fetch("GET", &proxy.url(&format!("/audit{path}")), &[], "");
        assert!(answer.status == 401 && !answer.body.contains("backup"), "{path}");
    }
    assert_eq!(fetch("GET", &proxy.url("/audit/healthz"), &[], "").status, 200);

    let link = url::Url::parse(&site.link()).unwrap();
    let signed_in = fetch("GET", link.as_str(), &[], "");
    let overview = link.join(signed_in.headers["location"].to_str().unwrap()).unwrap();
    assert_eq!(overview.as_str(), proxy.url("/audit/"));
    assert!(fetch("GET", overview.as_str(), &[("cookie", &cookies_of(&signed_in))], "").body.contains("backup"));
}

#[test]
#[ignore = "needs Prometheus"]
fn prometheus_scrapes_with_the_read_token_and_not_without() {
    let site = Site::new("");
    site.configure(&format!("{LOG_SINK}{TASKS_JOB}[server]\nlisten = '{}'", site.address));
    site.tasks(&["backup"], &[]);
    let _daemon = site.start();
    let targets = json!([{ "targets": [site.address.to_string()] }]);
    let config = json!({
        "global": { "scrape_interval": "1s" },
        "scrape_configs": [
            { "job_name": "anonymous", "static_configs": targets },
            { "job_name": "reader", "static_configs": targets, "authorization": { "credentials_file": site.path("state/read-token") } },
        ],
    });
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("config"), config.to_string()).unwrap();
    let address = format!("{}:19090", own_address());
    let mut command = Command::new("prometheus");
    command.args(["--config.file=config", "--storage.tsdb.path=data", &format!("--web.listen-address={address}")]);
    command.current_dir(dir.path());
    let _prometheus = Spawned::new(&mut command, dir, Signal::KILL);
    wait_until("Prometheus", || TcpStream::connect(&address).is_ok());

    let samples = |query: &str| {
        let answer = try_fetch("GET", &format!("http://{address}/api/v1/query?query={query}"), &[], "").ok()?;
        let answer: Value = serde_json::from_str(&answer.body).ok()?;
        let sample = |series: &Value| format!("{} {}", series["metric"]["job"], series["value"][1]).replace('"', "");
        Some(sorted(answer["data"]["result"].as_array()?.iter().map(sample).collect()))
    };
    assert_eq!(wait_for("both scrapes", || samples("up").filter(|up| up.len() == 2)), ["anonymous 0", "reader 1"]);
    wait_until("the incident", || samples("roundsman_open_incidents>0").is_some_and(|open| open == ["reader 1"]));
}
