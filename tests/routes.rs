//! Every route, asked with no token and with each token.

use std::collections::BTreeSet;

use regex::Regex;

use crate::support::{
    http::fetch,
    site::{ADMIN, LOG_SINK, READER, REPORTER, TASKS_JOB},
    *,
};

/// The status for: no token, a wrong one, the report token, the read token, the admin token.
/// Bodies are empty, so where a route lets its caller in, it may still answer 400.
const ANSWERS: [(&str, [u16; 5]); 45] = [
    ("GET /healthz", [200, 200, 200, 200, 200]),
    ("ANY /ping/{*path}", [404, 404, 404, 404, 404]),
    ("GET /login", [200, 200, 200, 200, 200]),
    ("POST /login", [401, 401, 401, 401, 401]),
    ("POST /act", [403, 403, 403, 403, 403]),
    ("GET /act", [200, 200, 200, 200, 200]),
    ("GET /ack/{link}", [403, 403, 403, 403, 403]),
    ("POST /ack/{link}", [403, 403, 403, 403, 403]),
    ("GET /", [401, 401, 403, 200, 200]),
    ("GET /metrics", [401, 401, 403, 200, 200]),
    ("GET /jobs/{name}", [401, 401, 403, 200, 200]),
    ("GET /incidents/{id}", [401, 401, 403, 200, 200]),
    ("GET /history", [401, 401, 403, 200, 200]),
    ("GET /runs/{id}", [401, 401, 403, 200, 200]),
    ("GET /runs/{id}/evidence/{step}", [401, 401, 403, 200, 200]),
    ("GET /api/v1/status", [401, 401, 403, 200, 200]),
    ("GET /api/v1/history", [401, 401, 403, 200, 200]),
    ("GET /api/v1/incidents/{id}", [401, 401, 403, 200, 200]),
    ("GET /api/v1/silences", [401, 401, 403, 200, 200]),
    ("GET /api/v1/summary", [401, 401, 403, 200, 200]),
    ("GET /api/v1/promises", [401, 401, 403, 200, 200]),
    ("GET /api/v1/runs", [401, 401, 403, 200, 200]),
    ("GET /api/v1/runs/{id}", [401, 401, 200, 200, 200]),
    ("GET /api/v1/runs/{id}/evidence/{step}", [401, 401, 200, 200, 200]),
    ("POST /api/v1/runs", [401, 401, 400, 403, 400]),
    ("POST /api/v1/runs/{id}/report", [401, 401, 200, 403, 200]),
    ("POST /api/v1/runs/{id}/command", [401, 401, 400, 403, 400]),
    ("POST /api/v1/runs/{id}/evidence", [401, 401, 400, 403, 400]),
    ("POST /api/v1/runs/{id}/finish", [401, 401, 200, 403, 200]),
    ("POST /api/v1/tasks/{name}/report", [401, 401, 200, 403, 200]),
    ("GET /api/v1/guarded-tool", [401, 401, 400, 403, 400]),
    ("POST /api/v1/tool-calls", [401, 401, 400, 403, 400]),
    ("POST /api/v1/tool-calls/{id}/end", [401, 401, 400, 403, 400]),
    ("POST /api/v1/tool-calls/{id}/wait", [401, 401, 404, 403, 404]),
    ("POST /api/v1/reviews", [401, 401, 400, 403, 400]),
    ("POST /api/v1/reviews/incomplete", [401, 401, 400, 403, 400]),
    ("POST /api/v1/incidents/{id}/ack", [401, 401, 403, 403, 200]),
    ("POST /api/v1/incidents/{id}/dismiss", [401, 401, 403, 403, 200]),
    ("POST /api/v1/dismissals", [401, 401, 403, 403, 400]),
    ("POST /api/v1/silences", [401, 401, 403, 403, 400]),
    ("DELETE /api/v1/silences/{id}", [401, 401, 403, 403, 404]),
    ("POST /api/v1/promises/{id}/done", [401, 401, 403, 403, 404]),
    ("POST /api/v1/resend", [401, 401, 403, 403, 200]),
    ("POST /api/v1/runs/{id}/decide", [401, 401, 403, 403, 400]),
    ("POST /api/v1/sign-in-links", [401, 401, 403, 403, 201]),
];
const TOKENS: [Option<&str>; 5] = [None, Some("wrong-token"), Some(REPORTER), Some(READER), Some(ADMIN)];
/// Of a subject, a param and an evidence file. No refusal may show it.
const PRIVATE: &str = "confidential";

/// Each route of the router, as `METHOD PATH`.
fn routes_in_the_source() -> BTreeSet<String> {
    let files = glob::glob(repository("src/**/*.rs").to_str().unwrap()).unwrap().flatten();
    let source: String = files.map(|path| std::fs::read_to_string(path).unwrap()).collect();
    let ways_to_add_a_route = Regex::new(r"Router::new\(|router\s*\.(route|nest|merge)\w*\(|\.route\(\s*\x22").unwrap();
    assert_eq!(ways_to_add_a_route.find_iter(&source).count(), 2, "routes are added only from the list in routes.rs");
    let row = Regex::new(r#"\(\s*Access::\w+,\s*"(/[^"]*)",\s*(\w+)\([\w:]+\),?\s*\)"#).unwrap();
    let list = source.split("let routes = [").nth(1).unwrap().split("];").next().unwrap();
    assert_eq!(row.find_iter(list).count(), list.matches("Access::").count(), "each row has one method");
    row.captures_iter(list).map(|found| format!("{} {}", found[2].to_uppercase(), &found[1])).collect()
}

/// Asks every route as every caller, and returns the rows that differ from `ANSWERS`.
fn differences(server_keys: &str) -> Vec<(&'static str, [u16; 5])> {
    let site = Site::new(&format!("{LOG_SINK}{TASKS_JOB}[tasks.cron]"));
    site.append("roundsman.toml", format!("\n{server_keys}"));
    site.tasks(&[PRIVATE], &[]);
    let daemon = site.start();
    let incident = daemon.incident(PRIVATE);
    let begun = site.run(&["begin", "cron", "--param", &format!("note={PRIVATE}")]).exits(0).json();
    let run = begun["run"].as_str().unwrap();
    site.write("shot", PRIVATE);
    site.run(&["evidence", run, "shot", "--file", "shot"]).exits(0);

    let status = |route: &str, token: Option<&str>| {
        let (method, pattern) = route.split_once(' ').unwrap();
        let id = if pattern.contains("/runs/") { run } else { &incident };
        let path = pattern.replace("{id}", id).replace("{name}", "cron").replace("{step}", "shot");
        let bearer = token.map(|token| format!("Bearer {token}"));
        let mut headers = vec![("content-type", "application/x-www-form-urlencoded"), ("host", "localhost")];
        headers.extend(bearer.as_deref().map(|bearer| ("authorization", bearer)));
        let answer = fetch(&method.replace("ANY", "GET"), &site.url(&path), &headers, "");
        let is_trusted =
            answer.status < 300 && (pattern.contains("/runs/") || [Some(READER), Some(ADMIN)].contains(&token));
        assert!(is_trusted || !answer.body.contains(PRIVATE), "{route} shows {token:?} too much");
        answer.status
    };
    let answers = ANSWERS.map(|(route, _)| (route, TOKENS.map(|token| status(route, token))));
    answers.into_iter().filter(|row| !ANSWERS.contains(row)).collect()
}

#[test]
fn every_route_answers_each_caller_as_the_table_says() {
    assert_eq!(routes_in_the_source(), ANSWERS.map(|(route, _)| route.to_owned()).into());
    assert_eq!(differences(""), []);
}

#[test]
fn public_status_opens_the_overview_and_the_metrics_and_nothing_else() {
    assert_eq!(differences("public_status = true"), [("GET /", [200; 5]), ("GET /metrics", [200; 5])]);
}
