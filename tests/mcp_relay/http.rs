//! A server on Streamable HTTP.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering},
};

use super::{ask, assert_error, end};
use crate::support::{
    Reply, Server, Site, Value,
    http::Request,
    json,
    mcp::{McpClient, guard_command},
    site::LOG_SINK,
    tls, wait_until,
};

fn start(site: &Site, server: &Server, options: &[&str]) -> McpClient {
    McpClient::spawn(&mut guard_command(site, &[&["--url", &server.url("/mcp")], options].concat()))
}

/// The JSON-RPC method of a POST, and otherwise the HTTP method.
fn method(request: &Request) -> String {
    if request.method == "POST" {
        request.json()["method"].as_str().unwrap().to_owned()
    } else {
        request.method.clone()
    }
}

/// Each request's method, with the values of these headers.
fn log(server: &Server, headers: &[&str]) -> Vec<String> {
    let describe = |request: &Request| {
        let values: Vec<&str> = headers.iter().map(|name| request.header(name)).collect();
        format!("{} {}", method(request), values.join(" ")).trim_end().to_owned()
    };
    server.requests().iter().map(describe).collect()
}

fn result(request: &Request, result: Value) -> Reply {
    Reply::json(200, json!({ "jsonrpc": "2.0", "id": request.json()["id"], "result": result }))
}

fn events(reply: Reply) -> Reply {
    reply.with("content-type", "text/event-stream")
}

/// Answers as a server does that knows only this session, and has no GET stream.
fn in_session(request: &Request, session: &str) -> Reply {
    match method(request).as_str() {
        "initialize" => result(request, json!({ "protocolVersion": "2025-03-26" })).with("mcp-session-id", session),
        _ if request.header("mcp-session-id") != session => Reply::new(404, "no such session"),
        "GET" => Reply::new(405, ""),
        "DELETE" | "notifications/initialized" => Reply::new(202, ""),
        _ => result(request, json!({})),
    }
}

#[test]
fn an_expired_session_fails_one_request_which_is_not_repeated_and_the_next_gets_a_new_one() {
    let life = Arc::new(AtomicU32::new(1));
    let session = life.clone();
    let server = Server::new(move |request| in_session(request, &format!("s{}", session.load(Ordering::SeqCst))));
    let site = Site::new(LOG_SINK);
    let mut agent = start(&site, &server, &[]);
    agent.initialize().unwrap();
    server.wait_for(3);
    assert_eq!(ask(&mut agent, "first")["result"], json!({}));

    server.stop();
    assert_error(&ask(&mut agent, "unsent"), "cannot reach the MCP server at http://127.");
    life.store(2, Ordering::SeqCst);
    server.start();
    assert_error(&ask(&mut agent, "second"), "did not run the request");
    assert_eq!(ask(&mut agent, "third")["result"], json!({}));
    end(agent);

    let mut requests = log(&server, &["mcp-session-id", "mcp-protocol-version"]);
    requests.retain(|request| !request.starts_with("GET"));
    let expected = [
        "initialize",
        "notifications/initialized s1 2025-03-26",
        "first s1 2025-03-26",
        "second s1 2025-03-26",
        "initialize",
        "notifications/initialized s2 2025-03-26",
        "third s2 2025-03-26",
        "DELETE s2 2025-03-26",
    ];
    assert_eq!(requests, expected);
}

#[test]
fn the_get_stream_is_relayed_and_resumed() {
    let server = Server::new(|request| match (method(request).as_str(), request.header("last-event-id")) {
        ("GET", "") => {
            events(Reply::new(200, "id: 1\nretry: 1\ndata: {\"jsonrpc\":\"2.0\",\ndata: \"method\":\"a\"}\n\n"))
        }
        ("GET", "1") => events(Reply::new(200, ": alive\n\nid: 2\ndata: {\"jsonrpc\":\"2.0\",\"method\":\"b\"}\n\n")),
        ("GET", _) => events(Reply::hang()),
        _ => in_session(request, "s"),
    });
    let site = Site::new(LOG_SINK);
    let mut agent = start(&site, &server, &[]);
    agent.initialize().unwrap();
    for method in ["a", "b"] {
        assert_eq!(agent.next_matching(|_| true), Some(json!({ "jsonrpc": "2.0", "method": method })));
    }
    end(agent);
}

#[test]
fn a_broken_answer_is_resumed_with_get_and_never_posted_again() {
    let server = Server::new(|request| match (method(request).as_str(), request.header("last-event-id")) {
        (name @ ("kept" | "lost"), _) => events(Reply::new(200, format!("id: {name}\nretry: 1\ndata:\n\n"))),
        ("GET", "kept") => events(Reply::new(200, "data: {\"jsonrpc\":\"2.0\",\"id\":2,\"result\":7}\n\n")),
        ("GET", "lost") => Reply::new(404, "no such session"),
        _ => in_session(request, "s"),
    });
    let site = Site::new(LOG_SINK);
    let mut agent = start(&site, &server, &[]);
    agent.initialize().unwrap();
    assert_eq!(ask(&mut agent, "kept")["result"], 7);
    assert_error(&ask(&mut agent, "lost"), "ended without an answer");
    end(agent);

    let mut requests = log(&server, &["last-event-id"]);
    requests.retain(|request| request != "GET");
    assert_eq!(requests[2..], ["kept", "GET kept", "lost", "GET lost", "DELETE"]);
}

#[test]
fn each_bad_reply_is_a_clear_error_after_one_post() {
    let server = Server::new(|request| match method(request).as_str() {
        "page" => Reply::new(200, "<html>Welcome</html>"),
        "junk event" => events(Reply::new(200, "data: oops\n\n")),
        "empty" => Reply::new(202, ""),
        "endless" => Reply::endless(),
        "endless event" => events(Reply::endless()),
        "gateway" => Reply::new(502, "Bad gateway"),
        "signed out" => Reply::new(401, ""),
        "moved" => Reply::new(307, "").with("location", "/mcp/?key=secret"),
        _ => Reply::json(400, json!({ "jsonrpc": "2.0", "id": null, "error": { "code": 9, "message": "no" } })),
    });
    let site = Site::new(LOG_SINK);
    let mut agent = start(&site, &server, &["--max-size", "1MiB"]);
    let cases = [
        ("page", "'<html>Welcome</html>'"),
        ("junk event", "'oops'"),
        ("empty", "without an answer"),
        ("endless", "larger than --max-size (1 MiB)"),
        ("endless event", "larger than --max-size (1 MiB)"),
        ("gateway", "HTTP 502 Bad Gateway: Bad gateway"),
        ("signed out", "check --header"),
        ("moved", "/mcp/; give that address to --url"),
    ];
    for (method, words) in cases {
        assert_error(&ask(&mut agent, method), words);
    }
    assert_eq!(ask(&mut agent, "refused")["error"], json!({ "code": 9, "message": "no" }));
    end(agent);
    assert_eq!(server.requests().len(), cases.len() + 1);
}

#[test]
fn a_server_that_hangs_times_out() {
    let server = Server::new(|_| events(Reply::hang()));
    let site = Site::new(LOG_SINK);
    let mut agent = start(&site, &server, &["--timeout", "0.2s"]);
    assert_error(&ask(&mut agent, "initialize"), "no answer and no progress");
    end(agent);
}

#[test]
fn the_newest_revision_gets_its_headers_even_for_a_tool_from_the_agents_cache() {
    let server = Server::new(|request| match method(request).as_str() {
        "tools/list" if request.json()["params"]["cursor"].is_null() => {
            result(request, json!({ "tools": [], "nextCursor": "2" }))
        }
        "tools/list" => {
            let place = json!({ "properties": { "zone": { "type": "integer", "x-mcp-header": "Zone" } } });
            result(request, json!({ "tools": [{ "name": "查", "inputSchema": { "properties": { "place": place } } }] }))
        }
        "subscriptions/listen" => events(Reply::hang()),
        _ => result(request, json!({ "content": [] })),
    });
    let site = Site::new(LOG_SINK);
    let _daemon = site.start();
    let mut agent = start(&site, &server, &[]);
    let meta = json!({ "io.modelcontextprotocol/protocolVersion": "2026-07-28" });
    for _ in 0..2 {
        let id = agent
            .request("tools/call", json!({ "name": "查", "arguments": { "place": { "zone": 8 } }, "_meta": meta }));
        assert_eq!(agent.response(id)["result"], json!({ "content": [] }));
    }
    let id = agent.request("subscriptions/listen", json!({ "_meta": meta }));
    wait_until("the subscription", || log(&server, &[]).contains(&"subscriptions/listen".into()));
    agent.notify("notifications/cancelled", json!({ "requestId": id }));
    end(agent);

    let list = "tools/list 2026-07-28 tools/list";
    let call = "tools/call 2026-07-28 tools/call =?base64?5p+l?= 8";
    let listen = "subscriptions/listen 2026-07-28 subscriptions/listen";
    let headers = ["mcp-protocol-version", "mcp-method", "mcp-name", "mcp-param-zone"];
    assert_eq!(log(&server, &headers), [list, list, call, call, listen]);
}

#[test]
fn headers_and_a_private_authority_are_used() {
    let server = Server::new(|request| result(request, json!({})));
    let site = Site::new(LOG_SINK).with_env("LOGIN", "Bearer hidden");
    let url = tls::in_front_of(&server, &site.path(""));
    let mut distrustful = McpClient::spawn(&mut guard_command(&site, &["--url", &url]));
    assert_error(&ask(&mut distrustful, "ping"), "cannot reach the MCP server");

    let options = ["--ca-file", "../ca.pem", "--header", "X-Team: a:b", "--header-env", "Authorization=LOGIN"];
    let mut agent = McpClient::spawn(&mut guard_command(&site, &[&["--url", &url], &options[..]].concat()));
    assert_eq!(ask(&mut agent, "ping")["result"], json!({}));
    assert_eq!(log(&server, &["x-team", "authorization"]), ["ping a:b Bearer hidden"]);
}

#[test]
fn a_wrong_command_line_is_explained_on_standard_error_without_its_secrets() {
    let site = Site::new(LOG_SINK);
    let url = site.url("/mcp");
    for (args, words) in [
        (&["--url", "example"][..], "--url does not start with http"),
        (&["--url", &url, "--header", "Bearer hidden"], "Name: value"),
        (&["--url", &url, "--header-env", "Authorization=hidden"], "`Authorization` is unset"),
        (&["--url", &url, "--ca-file", "missing.pem"], "cannot read missing.pem"),
        (&["--url", &url, "--timeout", "0s"], "more than zero"),
        (&["--url", &url, "--", "true"], "cannot be used with"),
        (&[], "required"),
    ] {
        let ran = site.run(&[&["--json", "mcp", "guard"], args].concat()).exits(2);
        assert!(ran.stderr.contains(words) && !ran.stderr.contains("hidden"), "{}", ran.stderr);
        assert_eq!(ran.stdout, "");
    }
}
