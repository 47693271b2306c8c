//! What an HTTP source or probe sends, and to whom.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use crate::support::{site::LOG_SINK, *};

fn content(items: &[String], keys: &str) -> Site {
    let site = Site::new(&format!(
        "{LOG_SINK}[jobs.posts]\nkind = 'content'\nsource = {{ kind = 'file', path = 'posts.json' }}\n{keys}"
    ));
    site.write(
        "posts.json",
        json!(items.iter().enumerate().map(|(id, url)| json!({ "id": id, "url": url })).collect::<Vec<_>>())
            .to_string(),
    );
    site
}

#[test]
fn headers_go_only_to_listed_hosts_and_never_follow_a_redirect_away() {
    let stranger = Server::new(|_| Reply::new(200, "hello"));
    let away = stranger.url("/landed");
    let ours = Server::new(move |request| match request.path.as_str() {
        "/away?token=abc" => Reply::redirect(&away),
        "/within" => Reply::redirect("/final"),
        _ => Reply::new(200, "hello"),
    });
    let probe = format!(
        "probe = {{ kind = 'http', headers = {{ X-Api-Key = 'key' }}, hosts = ['{}'] }}",
        ours.url("").replace("http://", "")
    );
    let site = content(
        &[ours.url("/within"), ours.url("/away?token=abc"), stranger.url("/direct"), "file:///etc/hostname".into()],
        &probe,
    );
    assert_eq!(site.reasons(&[]), ["0 live", "1 live", "2 live", "3 bad_item"]);
    assert!(ours.requests().len() == 3 && ours.requests().iter().all(|request| request.header("x-api-key") == "key"));
    assert!(
        stranger.requests().len() == 2
            && stranger
                .requests()
                .iter()
                .all(|request| request.header("x-api-key").is_empty() && request.header("referer").is_empty())
    );
}

#[test]
fn a_dropped_answer_is_tried_once_more_and_loopback_skips_the_proxy() {
    let (attempts, proxy) = (AtomicUsize::new(0), Hook::new());
    let flaky = Server::new(move |request| {
        if request.path == "/never" || attempts.fetch_add(1, Ordering::SeqCst) == 0 {
            Reply::hang()
        } else {
            Reply::new(200, "")
        }
    });
    let site = content(&[flaky.url("/second"), flaky.url("/never")], "probe = { kind = 'http', timeout = '2s' }")
        .with_env("HTTP_PROXY", proxy.server.url(""));
    assert_eq!(site.reasons(&[]), ["0 live", "1 unreachable"]);
    assert_eq!((flaky.requests().len(), proxy.server.requests().len()), (4, 0));
}

#[test]
fn the_rate_spaces_requests_and_identical_ones_are_made_once() {
    let server = Server::new(|_| Reply::new(200, ""));
    let urls: Vec<String> = (0..12).map(|n| server.url(&format!("/{}", n % 4))).collect();
    let began = std::time::Instant::now();
    assert_eq!(content(&urls, "rate = 2").findings(&[]).len(), 12);
    assert!(server.requests().len() == 4 && began.elapsed().as_millis() >= 1490);
}

#[test]
fn subjects_that_a_run_does_not_reach_go_first_next_time() {
    let server = Server::new(|_| Reply::new(200, ""));
    let site = content(
        &(0..3).map(|n| server.url(&format!("/{n}"))).collect::<Vec<_>>(),
        "rate = 0.01\ntimeout = '1500ms'\nunknown_runs = 9",
    );
    for _ in 0..4 {
        site.run(&["run", "--once"]).exits(3);
    }
    assert_eq!(
        server.requests().iter().map(|request| request.path.as_str()).collect::<Vec<_>>(),
        ["/0", "/1", "/2", "/0"]
    );
}

#[test]
fn a_post_that_its_platform_stops_listing_is_still_probed() {
    static DELETED: AtomicBool = AtomicBool::new(false);
    let platform = Server::new(|request| match (request.path.as_str(), DELETED.load(Ordering::SeqCst)) {
        ("/list", false) => {
            Reply::json(200, json!({ "posts": [{ "id": 7, "title": "Launch" }], "next": "/list?page=2" }))
        }
        ("/list", true) => Reply::json(200, json!({ "posts": [], "next": "/list?page=2" })),
        ("/list?page=2", _) => Reply::json(200, json!({ "posts": [{ "id": 8 }], "next": null })),
        (path, deleted) => Reply::new(if deleted && path == "/posts/7" { 404 } else { 200 }, ""),
    });
    let hook = Hook::new();
    let site = Site::new(&format!(
        "{}[jobs.posts]\nkind = 'content'\nsource = {{ kind = 'http', url = '{}', rows = 'result.json.posts', next = 'result.json.next' }}\nprobe = {{ kind = 'http', url = '{}' }}",
        hook.sink("hook"),
        platform.url("/list"),
        platform.url("/posts/{{ item.id }}"),
    ));
    assert_eq!(site.run(&["run", "--once", "--json"]).exits(0).json()["pass"], 2);
    DELETED.store(true, Ordering::SeqCst);
    site.run(&["run", "--once"]).exits(1);
    assert_eq!(hook.alerts()[0]["summary"], "\"Launch\" (7) was published and is now gone: HTTP 404");
}

#[test]
fn half_of_the_pages_is_no_list() {
    let api = Server::new(|request| match request.path.as_str() {
        "/linked" => Reply::json(200, json!(["a"])).with("link", "</last>; rel=\"last\", </more>; rel=\"next\""),
        "/more" => Reply::json(200, json!(["b"])),
        "/fails" => Reply::json(200, json!(["a"])).with("link", "</down>; rel=next"),
        "/loops" => Reply::json(200, json!(["a"])).with("link", "</loops>; rel=next"),
        _ => Reply::new(500, "oops"),
    });
    let job = |name: &str| {
        format!(
            "[jobs.{name}]\nkind = 'stuck'\nsource = {{ kind = 'http', url = '{}/{name}', next = 'result.next_link' }}\n",
            api.url("")
        )
    };
    let findings = Site::new(&["fails", "linked", "loops"].map(job).concat()).findings(&[]);
    assert_eq!(
        lines(&findings, &["job", "subject", "reason"]),
        ["fails - source_error", "linked a moving", "linked b moving", "loops - source_error"]
    );
    assert!(findings[0]["summary"].as_str().unwrap().contains("page 2: HTTP 500"));
}

#[test]
fn a_value_stays_one_argument_of_a_command() {
    let site = Site::new(
        "[jobs.posts]\nkind = 'content'\ngone_when = \"result.stdout == 'gone'\"\nprobe = { kind = 'command', argv = ['./ask', '{{ item.id }}'] }\n\
         source = { kind = 'command', argv = ['printf', '{\"id\": \"%s\"}\\n', '{{json .}}', 'a b; $(touch x)', 'gone', 'fails', '--force'] }",
    );
    site.script("ask", "[ $# = 1 ] && [ \"$1\" != fails ] && echo \"$1\"");
    assert_eq!(
        site.reasons(&[]),
        ["{{json .}} live", "a b; $(touch x) live", "gone gone", "fails unreachable", "--force bad_item"]
    );
    assert!(!site.path("x").exists());
}

#[test]
fn https_needs_a_certificate_that_is_trusted() {
    let (server, site) = (Server::new(|_| Reply::json(200, json!([{ "id": "a" }]))), Site::new(""));
    let url = tls::in_front_of(&server, &site.path(""));
    let configure = |trust: &str| {
        let http = format!("{{ kind = 'http', url = '{url}/a'{trust} }}");
        site.configure(&format!(
            "[sinks]\nhook = {{ kind = 'webhook', url = '{url}/hook'{trust} }}\n\
             [jobs.probe]\nkind = 'expect'\nprobe = {http}\nexpect = 'result.status == 200'\n\
             [jobs.source]\nkind = 'stuck'\nsource = {http}"
        ));
    };
    configure("");
    let findings = site.findings(&[]);
    assert_eq!(lines(&findings, &["verdict", "reason"]), ["unknown unreachable", "unknown source_error"]);
    assert!(findings.iter().all(|finding| finding["summary"].as_str().unwrap().contains("certificate")));
    assert!(site.run(&["test-sink"]).exits(1).stdout.contains("certificate"));
    assert!(server.requests().is_empty());

    configure(", ca_file = 'ca.pem'");
    assert_eq!(site.reasons(&[]), ["probe confirmed", "a moving"]);
    site.run(&["test-sink"]).exits(0);
    configure("");
    site.with_env("SSL_CERT_FILE", "ca.pem").run(&["test-sink"]).exits(0);
}

#[test]
fn a_text_item_is_its_own_id_in_a_body_a_folder_and_a_variable() {
    let server = Server::new(|request| Reply::new(200, format!("{} {}", request.method, request.body)));
    let job = |name: &str, probe: &str, expect: &str| {
        format!(
            "[jobs.{name}]\nkind = 'expect'\nsource = {{ kind = 'inline', items = ['a\"b'] }}\n\
             probe = {{ {probe} }}\nexpect = '''{expect} '''\n"
        )
    };
    let post = format!("kind = 'http', url = '{}', method = 'POST', body = '[{{{{ item.id }}}}]'", server.url("/"));
    let command =
        "kind = 'command', argv = ['sh', '-c', 'cat here; printenv ID'], cwd = 'inner', env = { ID = '{{ item.id }}' }";
    let site = Site::new(
        &(job("command", command, "result.stdout | trim == 'inner ' ~ item")
            + &job("http", &post, "result.body == 'POST ' ~ [item] | tojson")),
    );
    site.write("inner/here", "inner ");
    assert_eq!(lines(&site.findings(&[]), &["job", "reason"]), ["command confirmed", "http confirmed"]);
}

#[test]
fn a_body_is_sent_as_the_type_that_it_was_escaped_for() {
    let server = Server::new(|request| Reply::new(200, request.headers["content-type"].as_bytes().to_vec()));
    for (body, content_type) in [
        ("[{{ item.id }}]", "application/json"),
        ("id={{ item.id }}", "application/x-www-form-urlencoded"),
        ("[P1] {{ item.id }}", "text/plain; charset=utf-8"),
    ] {
        let keys =
            format!("probe = {{ kind = 'http', body = '{body}' }}\nlive_when = \"result.body == '{content_type}'\"");
        assert_eq!(content(&[server.url("/")], &keys).reasons(&[]), ["0 live"], "{body}");
    }
}
