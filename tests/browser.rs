//! The status page in a real browser, through WebDriver.

use std::process::Command;

use crate::contracts::{IS_LISTED, POST, exec, publishing, receipt};
use crate::support::{
    http::{fetch, try_fetch},
    servers::{Proxy, Spawned, is_root},
    site::{ADMIN, LOG_SINK, READER, TASKS_JOB},
    *,
};

struct Browser {
    session: String,
    _driver: Spawned,
}

impl Browser {
    fn open() -> Browser {
        let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let home = tempfile::tempdir().unwrap();
        let mut args = [
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--no-proxy-server",
        ]
        .map(String::from)
        .to_vec();
        args.extend([
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*".into(),
            format!("--user-data-dir={}/profile", home.path().display()),
        ]);
        args.extend(is_root().then(|| "--no-sandbox".into()));
        let driver = Spawned::new(
            Command::new("chromedriver").arg(format!("--port={port}")).env("HOME", home.path()),
            home,
            rustix::process::Signal::KILL,
        );
        let url = format!("http://127.0.0.1:{port}");
        wait_until("chromedriver", || try_fetch("GET", &format!("{url}/status"), &[], "").is_ok());
        let wanted = json!({ "capabilities": { "alwaysMatch": { "goog:chromeOptions": { "args": args } } } });
        let session = fetch("POST", &format!("{url}/session"), &[], &wanted.to_string()).json();
        Browser {
            session: format!(
                "{url}/session/{}",
                session["value"]["sessionId"].as_str().unwrap_or_else(|| panic!("{session}"))
            ),
            _driver: driver,
        }
    }

    fn post(&self, path: &str, body: Value) -> Value {
        fetch("POST", &format!("{}/{path}", self.session), &[], &body.to_string()).json()["value"].clone()
    }

    fn eval(&self, expression: &str) -> Value {
        self.post("execute/sync", json!({ "script": format!("return {expression}"), "args": [] }))
    }

    #[track_caller]
    fn on(&self, selector: &str, action: &str, body: Value) {
        let find = || {
            self.post("element", json!({ "using": "css selector", "value": selector }))["element-6066-11e4-a52e-4f735466cecf"].as_str().map(str::to_owned)
        };
        assert_eq!(self.post(&format!("element/{}/{action}", wait_for(selector, find)), body), Value::Null);
    }

    #[track_caller]
    fn shows(&self, words: &str) {
        wait_until(words, || self.eval("document.body.innerText").as_str().is_some_and(|text| text.contains(words)));
    }

    fn emulate(&self, command: &str, params: Value) {
        self.post("goog/cdp/execute", json!({ "cmd": format!("Emulation.{command}"), "params": params }));
    }
}

#[test]
#[ignore = "needs Chromium and ChromeDriver"]
fn on_call_signs_in_acknowledges_and_silences_on_a_phone() {
    let subject = format!("<script>document.title='owned'</script>{}", "x".repeat(200));
    let site = Site::new(&format!("{LOG_SINK}{TASKS_JOB}"));
    site.tasks(&[&subject], &["sync"]);
    let (daemon, browser) = (site.start(), Browser::open());
    daemon.settles("cron");
    browser.emulate(
        "setDeviceMetricsOverride",
        json!({ "width": 375, "height": 700, "deviceScaleFactor": 1, "mobile": true }),
    );
    browser.post("url", json!({ "url": site.url("/history") }));
    browser.on("[name=token]", "value", json!({ "text": format!("{READER}\n") }));
    browser.shows("Sign out");
    for path in ["/history", "/jobs/cron", "/incidents/1", "/"] {
        browser.post("url", json!({ "url": site.url(path) }));
        browser.shows("<script>document.title='owned'</script>");
        let facts = "[document.documentElement.scrollWidth, document.scripts.length, performance.getEntriesByType('resource').length, document.querySelectorAll('[value=ack]').length]";
        assert_eq!(browser.eval(facts), json!([375, 0, 0, 0]), "{path}");
    }
    browser.shows("1 incident is open");
    assert!(browser.eval("document.querySelectorAll('.timeline .fail').length").as_u64() >= Some(2));
    let background = |scheme: &str| {
        browser
            .emulate("setEmulatedMedia", json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] }));
        browser.eval("getComputedStyle(document.body).backgroundColor")
    };
    assert_ne!(background("dark"), background("light"));

    browser.on(".incident .summary", "click", json!({}));
    browser.shows("log: opened (P3)");
    browser.on(".controls a", "click", json!({}));
    browser.on("[name=token]", "value", json!({ "text": format!("{ADMIN}\n") }));
    browser.on("[name=note]", "value", json!({ "text": "我来处理" }));
    browser.on("[value=ack]", "click", json!({}));
    browser.shows("我来处理");
    assert_eq!(daemon.status()["incidents"][0]["acked"], true);
    browser.on("[value=silence]", "click", json!({}));
    wait_until("the silence", || daemon.status()["silences"][0]["subject"] == *subject);
}

#[test]
#[ignore = "needs Chromium, ChromeDriver and nginx"]
fn one_click_on_a_link_shows_the_status_page_through_a_proxy() {
    let site = Site::new("");
    let proxy = Proxy::nginx("/audit/", &site.url("/"));
    let server = format!("[server]\nlisten = '{}'\npublic_url = '{}'", site.address, proxy.url("/audit/"));
    site.configure(&format!("{LOG_SINK}{TASKS_JOB}{server}"));
    site.tasks(&["backup"], &[]);
    let daemon = site.start();
    daemon.incident("backup");
    let browser = Browser::open();
    browser.post("url", json!({ "url": site.link() }));
    browser.shows("1 incident is open");
    assert_eq!(browser.eval("location.href"), proxy.url("/audit/"));
    browser.on(".incident .summary", "click", json!({}));
    browser.shows("Who was told");
    browser.on("[value=ack]", "click", json!({}));
    browser.shows("acknowledged");
    assert_eq!(browser.eval("location.href"), proxy.url("/audit/incidents/1"));
}

#[test]
#[ignore = "needs Chromium and ChromeDriver"]
fn enter_chooses_no_verb_and_a_retry_that_could_repeat_work_asks_once_more() {
    let site = publishing(&Hook::new(), "once = true", IS_LISTED);
    let daemon = site.start();
    exec(&site, "a", "exit 1").exits(3);
    let run = receipt(&site, &["run"]);
    let browser = Browser::open();
    browser.post("url", json!({ "url": site.link() }));
    for path in [format!("/incidents/{}", daemon.incident("a")), format!("/runs/{run}")] {
        browser.post("url", json!({ "url": site.url(&path) }));
        // Had Enter sent the form, the rest would be typed into another page, or nowhere.
        browser.on("[name=note]", "value", json!({ "text": "not\n" }));
        browser.on("[name=note]", "value", json!({ "text": " posted" }));
        assert_eq!(browser.eval("document.querySelector('[name=note]').value"), "not posted");
    }
    browser.on("[value=retry]", "click", json!({}));
    browser.shows("Do this work again?");
    assert_eq!(daemon.status()["incidents"][0]["acked"], false);
    exec(&site, "a", POST).exits(1);
    assert_eq!(site.read("posts"), "");

    browser.on("[value=retry]", "click", json!({}));
    browser.shows("may be tried again: not posted");
    exec(&site, "a", POST).exits(0);
}
