//! A real browser, driven through WebDriver.

use std::process::Command;

use serde_json::{Value, json};

use super::{
    http::{fetch, try_fetch},
    servers::{Spawned, is_root},
    wait_for, wait_until,
};

pub const PHONE_WIDTH: u32 = 390;

pub struct Browser {
    session: String,
    _driver: Spawned,
}

impl Browser {
    pub fn open() -> Browser {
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

    pub fn post(&self, path: &str, body: Value) -> Value {
        fetch("POST", &format!("{}/{path}", self.session), &[], &body.to_string()).json()["value"].clone()
    }

    pub fn eval(&self, expression: &str) -> Value {
        self.post("execute/sync", json!({ "script": format!("return {expression}"), "args": [] }))
    }

    #[track_caller]
    pub fn on(&self, selector: &str, action: &str, body: Value) {
        let find = || {
            self.post("element", json!({ "using": "css selector", "value": selector }))["element-6066-11e4-a52e-4f735466cecf"].as_str().map(str::to_owned)
        };
        assert_eq!(self.post(&format!("element/{}/{action}", wait_for(selector, find)), body), Value::Null);
    }

    #[track_caller]
    pub fn shows(&self, words: &str) {
        wait_until(words, || self.eval("document.body.innerText").as_str().is_some_and(|text| text.contains(words)));
    }

    pub fn emulate(&self, command: &str, params: Value) {
        self.post("goog/cdp/execute", json!({ "cmd": format!("Emulation.{command}"), "params": params }));
    }

    pub fn go(&self, url: &str) {
        self.post("url", json!({ "url": url }));
    }

    #[track_caller]
    pub fn tap(&self, selector: &str) {
        self.on(selector, "click", json!({}));
    }

    pub fn be_a_phone(&self) {
        let screen = json!({ "width": PHONE_WIDTH, "height": 844, "deviceScaleFactor": 1, "mobile": true });
        self.emulate("setDeviceMetricsOverride", screen);
    }
}
