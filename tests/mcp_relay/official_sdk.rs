//! The official Python client tours a server on the official SDK, once directly and once through the guard.

use std::{net::TcpStream, process::Command};

use rustix::process::Signal;

use crate::support::{
    Site, Value, json, list, own_address, repository,
    servers::Spawned,
    site::{LOG_SINK, REPORTER, Ran},
    wait_until,
};

const GUARD: &str = env!("CARGO_BIN_EXE_roundsman");
const SERVER: &str = "tests/support/mcp_tour_server.py";
const OLDEST: &str = "2024-11-05";
const NEWEST: &str = "2026-07-28";
/// The last revision with sessions, in which the server can elicit, and can end a stream before its answer.
const LAST_WITH_SESSIONS: &str = "2025-11-25";

fn assert_same_tours(revisions: &[&str], direct: Value, guarded: Value) {
    let site = Site::new(LOG_SINK);
    let _daemon = site.start();
    let mut client = Command::new("python3");
    client.arg(repository("tests/support/mcp_tour_client.py"));
    client.arg(json!(revisions).to_string()).arg(json!([direct, guarded]).to_string());
    client.env("ROUNDSMAN_URL", site.url("")).env("ROUNDSMAN_TOKEN", REPORTER);
    let tours = Ran::of(&mut client).exits(0).json();

    assert_eq!(list(&tours).len(), revisions.len());
    for (&revision, pair) in revisions.iter().zip(list(&tours)) {
        let guarded = &pair[1];
        for (topic, direct) in pair[0].as_object().unwrap() {
            assert_eq!(&guarded[topic], direct, "{revision}: {topic}");
        }

        // Two tours that had failed in the same way would be equal too.
        let text = |topic: &str| &guarded[topic]["content"][0]["text"];
        assert_eq!(guarded["revision"], revision);
        assert_eq!(guarded["note"]["structuredContent"]["title"], " 早茶\n");
        assert_eq!(guarded["notes://latest"]["contents"][0]["text"], "最新");
        assert_eq!(guarded["prompt 起草"]["messages"][0]["content"]["text"], "Write about tea.");
        assert_eq!(guarded["refuse"], json!({ "code": 4711, "message": "not today", "data": { "retry": false } }));
        assert_eq!(list(&guarded["progress"]).len(), 3);
        assert_eq!(guarded["logs"][0]["data"], "nearly done");
        assert_eq!(text("interrupt"), "resumed");
        assert_eq!(text("cancellation"), "the tool was cancelled");
        assert_eq!(text("ask"), "scripted file:///drafts");
        if revision != OLDEST {
            assert_eq!(text("confirm"), "agreed: True");
        }
    }
}

#[test]
#[ignore = "needs PyPI's mcp"]
fn the_client_sees_the_same_of_a_stdio_server() {
    let server = repository(SERVER);
    let guarded = json!([GUARD, "mcp", "guard", "--", "python3", server]);
    assert_same_tours(&[OLDEST, NEWEST], json!(["python3", server]), guarded);
}

#[test]
#[ignore = "needs PyPI's mcp"]
fn the_client_sees_the_same_of_an_http_server() {
    let address = (own_address(), 18_062);
    let mut server = Command::new("python3");
    server.arg(repository(SERVER)).args([address.0.to_string(), address.1.to_string()]);
    let _server = Spawned::new(&mut server, tempfile::tempdir().unwrap(), Signal::KILL);
    wait_until("the server to listen", || TcpStream::connect(address).is_ok());

    let url = format!("http://{}:{}/mcp", address.0, address.1);
    assert_same_tours(&[OLDEST, LAST_WITH_SESSIONS, NEWEST], json!(url), json!([GUARD, "mcp", "guard", "--url", url]));
}
