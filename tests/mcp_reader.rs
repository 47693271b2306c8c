//! The `mcp` reader, against the official SDK's servers and against stand-ins that misbehave.

use std::fs;

use crate::{
    contracts::{exec, publishing, receipt},
    support::{
        http::Request,
        mcp_sdk::{NEWEST_REVISION, OLDEST_REVISION, SdkPublisher},
        *,
    },
};

const SCRIPT: &str = "kind = 'mcp', argv = ['./server.sh']";

/// A server of the oldest revision, with a child of its own. A test defines `on_call`, and may redefine the others.
const SERVER_START: &str = r#"
sleep 600 &
echo "$$ $!" >> pids
answer() { printf '{"jsonrpc":"2.0","id":%s,"result":%s}\n' "$id" "$1"; }
say() { answer "{\"content\":[{\"type\":\"text\",\"text\":\"$1\"}],\"isError\":${2:-false}}"; }
refuse() { printf '{"jsonrpc":"2.0","id":%s,"error":{"code":-32601,"message":"not here"}}\n' "$id"; }
on_discover() { refuse; }
on_list() { answer '{"tools":[{"name":"look","inputSchema":{"type":"object"}}]}'; }
"#;
const SERVER_LOOP: &str = r#"
while read -r line; do
    id=${line#*'"id":'}
    id=${id%%,*}
    case $line in
    *'"method":"server/discover"'*) on_discover ;;
    *'"method":"initialize"'*)
        answer '{"protocolVersion":"2024-11-05","capabilities":{},"serverInfo":{"name":"a","version":"1"}}' ;;
    *'"method":"tools/list"'*) on_list ;;
    *'"method":"tools/call"'*) printf '%s\n' "$line" >> calls; on_call ;;
    esac
done
"#;

fn write_server(site: &Site, behaviour: &str) {
    site.script("server.sh", &format!("{SERVER_START}{behaviour}{SERVER_LOOP}"));
}

fn with_server(config: &str, behaviour: &str) -> Site {
    let site = Site::new(config);
    write_server(&site, behaviour);
    site
}

fn expect_job(name: &str, probe: &str, expect: &str) -> String {
    format!("[jobs.{name}]\nkind = 'expect'\nprobe = {{ {probe} }}\nexpect = \"{expect}\"\n")
}

/// A job that judges each item of a source by the item alone.
fn listing_job(name: &str, source: &str, expect: &str) -> String {
    expect_job(name, "kind = 'inline', items = []", expect) + &format!("source = {{ {source} }}\n")
}

/// A job that any answer at all would pass, so that only the reader can keep it from passing.
fn lenient_job(server: &str, keys: &str) -> String {
    expect_job("a", &format!("{server}, tool = 'look'{keys}"), "result.is_error or true")
}

#[track_caller]
fn assert_unknown(site: &Site, words: &[&str]) {
    let findings = site.findings(&[]);
    assert_eq!(lines(&findings, &["verdict"]), ["unknown"], "{findings:?}");
    let shown = findings[0].to_string();
    for word in words {
        assert!(shown.contains(word), "no {word:?} in {shown}");
    }
}

#[track_caller]
fn assert_no_process_is_left(site: &Site) {
    let pids = site.read("pids");
    assert!(!pids.is_empty(), "the server never started");
    for pid in pids.split_whitespace() {
        // A process that was killed is a zombie until whoever adopted it waits for it.
        let has_ended = || fs::read_to_string(format!("/proc/{pid}/stat")).ok().is_none_or(|stat| stat.contains(") Z"));
        wait_until("the server's processes to end", has_ended);
    }
}

fn verdicts(site: &Site) -> Vec<String> {
    sorted(lines(&site.findings(&[]), &["subject", "verdict"]))
}

#[test]
fn a_broken_server_gives_a_clear_error_and_leaves_no_process() {
    let faults = [
        ("echo 'no browser' >&2; echo 'giving up' >&2; exit 3", "exit status 3", "ends with: no browser / giving up"),
        ("on_call() { echo 'out of memory' >&2; kill -9 $$; }", "exit status 137", "out of memory"),
        ("on_call() { exit 0; }", "MCP tools/call: the server ended with exit status 0", ""),
        ("echo 'Listening...'; on_call() { say fine; }", "'Listening...', which is no JSON-RPC message", "handshake"),
        (r#"on_call() { echo '{"level":"info"}'; say fine; }"#, "no JSON-RPC message", "level"),
        ("on_call() { printf '{\"jsonrpc\":\"2.0\",\"id\":'; exit 0; }", "no JSON-RPC message", ""),
        ("on_call() { say \"$(printf %070000d 0)\"; }", "larger than `max_size` (64 KiB)", ""),
        ("on_call() { answer '{}'; }", "has no `content`", ""),
        ("on_call() { refuse; }", "the error -32601: not here", ""),
        (r#"on_call() { answer '{"resultType":"input_required","inputRequests":{"a":{}}}'; }"#, "asks for input", ""),
    ];
    for (behaviour, cause, detail) in faults {
        let site = with_server(&lenient_job(SCRIPT, ", max_size = '64KiB'"), behaviour);
        assert_unknown(&site, &[cause, detail]);
        assert_no_process_is_left(&site);
        assert!(site.read("calls").lines().count() <= site.read("pids").lines().count(), "{behaviour}");
    }
}

#[test]
fn a_server_that_hangs_and_ignores_sigterm_is_killed() {
    let behaviour =
        "trap '' TERM; echo 'waiting for the browser' >&2; on_call() { sleep 600 & echo $! >> pids; wait; }";
    let site = with_server(&lenient_job(SCRIPT, ", timeout = '2s'"), behaviour);
    assert_unknown(&site, &["no complete answer within `timeout` (2s)", "waiting for the browser"]);
    assert_no_process_is_left(&site);
}

#[test]
fn a_server_that_never_stops_writing_is_cut_off() {
    for flood in ["cat /dev/zero", r#"yes '{"jsonrpc":"2.0","method":"notifications/message"}'"#] {
        let site = with_server(&lenient_job(SCRIPT, ", max_size = '64KiB'"), &format!("on_call() {{ {flood}; }}"));
        assert_unknown(&site, &["larger than `max_size`"]);
        assert_no_process_is_left(&site);
    }
}

#[test]
fn the_jobs_own_timeout_leaves_no_process_either() {
    let site = with_server(&(lenient_job(SCRIPT, "") + "timeout = '2s'"), "on_call() { wait; }");
    assert_unknown(&site, &["`timeout`"]);
    assert_no_process_is_left(&site);
}

#[test]
fn the_habits_of_working_servers_are_no_faults() {
    let habits = [
        "on_call() { say fine; exit 0; }",
        "on_discover() { exit 1; }; on_call() { say fine; }",
        "on_discover() { answer '{}'; }; on_call() { say fine; }",
        "on_list() { refuse; }; on_call() { say fine; }",
        "on_call() { printf %0300000d 0 >&2; echo; say fine; }",
        r#"on_call() { echo '{"jsonrpc":"2.0","id":"p","method":"ping"}'; read -r pong; say fine; }"#,
        r#"on_call() { answer '{"content":[{"type":"hologram"},{"type":"text","text":"fine"}]}'; }"#,
        r#"on_call() { case $line in *'"requestState":"7"'*) say fine ;;
            *) answer '{"resultType":"input_required","requestState":"7"}' ;; esac; }"#,
    ];
    for habit in habits {
        let site = with_server(&expect_job("a", &format!("{SCRIPT}, tool = 'look'"), "result.text == 'fine'"), habit);
        assert_eq!(verdicts(&site), ["a pass"], "{habit}");
        assert_no_process_is_left(&site);
    }
}

#[test]
fn a_server_that_breaks_at_the_newest_handshake_is_found_out_once() {
    let items = "source = { kind = 'inline', items = ['x', 'y'] }\nconcurrency = 1";
    let job = lenient_job(SCRIPT, ", arguments = { id = '{{ item.id }}' }") + items;
    let site = with_server(&job, "on_discover() { echo once >> crashes; exit 1; }; on_call() { say fine; }");
    assert_eq!(verdicts(&site), ["x pass", "y pass"]);
    assert_eq!(site.read("crashes"), "once\n");
}

#[test]
fn an_error_proves_nothing_unless_the_condition_asks_about_it() {
    let probe = format!("{SCRIPT}, tool = 'look'");
    let content_job = |name: &str, rules: &str| {
        let source = format!("source = {{ kind = 'inline', items = [{{ id = '{name}' }}] }}");
        format!("[jobs.{name}]\nkind = 'content'\n{source}\nprobe = {{ {probe} }}\n{rules}\n")
    };
    let jobs = [
        expect_job("a", &probe, "'banned' not in result.text"),
        expect_job("b", &probe, "'post' in result.json.titles"),
        expect_job("c", &probe, "not result.is_error"),
        expect_job("d", &probe, "result.is_error and 'not found' in result.text"),
        content_job("e", "gone_when = \"'title' not in result.text\""),
        content_job("f", "live_when = \"'deleted' not in result.text\""),
        content_job("g", "gone_when = \"result.is_error and 'not found' in result.text\""),
        content_job("h", "gone_when = \"result.is_error and 'deleted' in result.text\"\nlive_when = 'true'"),
    ];
    let site = with_server(&jobs.concat(), "on_call() { say 'note not found' true; }");
    let expected = ["a unknown", "b unknown", "c fail", "d pass", "e unknown", "f unknown", "g fail", "h unknown"];
    assert_eq!(verdicts(&site), expected);

    site.configure(&(listing_job("a", &probe, "true") + "allow_empty = true"));
    assert_unknown(&site, &["the tool returned an error: note not found"]);
    site.configure(&expect_job("a", &format!("{SCRIPT}, tool = 'lokk'"), "result.is_error"));
    assert_unknown(&site, &["no tool `lokk`", "did you mean `look`"]);
}

#[test]
fn the_tools_of_every_page_are_listed() {
    let jobs =
        listing_job("items", SCRIPT, "item.title == 1") + &expect_job("names", SCRIPT, "result.tools == ['x', 'y']");
    let pages = |end: &str| {
        format!(
            r#"on_list() {{ case $line in *'"cursor":"2"'*) answer '{{"tools":[{{"name":"y","title":"2"}}]{end}}}' ;;
                *) answer '{{"tools":[{{"name":"x","title":"1"}}],"nextCursor":"2"}}' ;; esac; }}"#
        )
    };
    let site = with_server(&jobs, &pages(""));
    assert_eq!(verdicts(&site), ["names pass", "x pass", "y fail"]);

    let site = with_server(&expect_job("a", SCRIPT, "'x' in result.tools"), &pages(r#","nextCursor":"2""#));
    assert_unknown(&site, &["leads back to a page"]);
}

#[test]
fn arguments_are_templates_whose_types_follow_the_tools_schema() {
    let config = r#"
        [jobs.a]
        kind = 'expect'
        source = { kind = 'inline', items = [{ id = 7, title = '"}, {{ 1 }} 汉', tags = ['x', 'y'] }] }
        expect = "result.json.id == '123456789012345678901234567890'"
        [jobs.a.probe]
        kind = 'mcp'
        argv = ['./server.sh']
        tool = 'look'
        [jobs.a.probe.arguments]
        id = '{{ item.id }}'
        limit = '{{ item.id }}'
        tags = '{{ item.tags }}'
        filter = { sizes = ['{{ item.id }}', 2], title = '{{ item.title }}', exact = true }
        supplied = '${SUPPLIED}'
    "#;
    let schema = json!({
        "properties": {
            "id": {"type": ["string", "integer"]},
            "limit": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
            "tags": {"type": "array"},
            "filter": {"$ref": "#/$defs/filter"},
            "supplied": {"$ref": "#/properties/supplied"},
        },
        "$defs": {"filter": {"properties": {"sizes": {"items": {"type": "number"}}}}},
    });
    let behaviour = format!(
        r#"on_list() {{ answer '{{"tools":[{{"name":"look","inputSchema":{schema}}}]}}'; }}
        on_call() {{ answer '{{"content":[],"structuredContent":{{"id":123456789012345678901234567890}}}}'; }}"#
    );
    let site = with_server(config, &behaviour).with_env("SUPPLIED", "{{ item.id }}");
    assert_eq!(verdicts(&site), ["7 pass"]);

    let call: Value = serde_json::from_str(&site.read("calls")).unwrap();
    let filter = json!({"sizes": [7, 2], "title": "\"}, {{ 1 }} 汉", "exact": true});
    let arguments = json!({"id": "7", "limit": 7, "tags": ["x", "y"], "filter": filter, "supplied": "{{ item.id }}"});
    assert_eq!(call["params"]["arguments"], arguments);
}

#[test]
fn secrets_reach_the_server_and_no_finding() {
    let keys = ", env = { API_TOKEN = '${FIRST}' }, arguments = { as = '${SECOND}' }";
    let behaviour = "on_call() { echo \"bad $API_TOKEN ${line#*arguments}\" >&2; exit 1; }";
    let site = with_server(&lenient_job(SCRIPT, keys), behaviour);
    let site = site.with_env("FIRST", "Zq81xkw0Pa77").with_env("SECOND", "Wonderland_Rabbit");
    let ran = site.run(&["check", "--verbose"]);
    let shown = ran.stdout + &ran.stderr;
    assert!(site.read("calls").contains("Wonderland_Rabbit"));
    assert!(shown.contains("bad ***") && !shown.contains("Zq81") && !shown.contains("Wonderland"), "{shown}");
}

#[test]
fn mistakes_in_the_settings_are_named() {
    let mistakes = [
        ("tool = 'a'", "by its `url` or by the `argv`"),
        ("url = 'http://mcp.example/', argv = ['a']", "but not both"),
        ("url = 'mcp.example'", "does not start with http"),
        ("url = 'http://mcp.example/', env = { A = 'b' }", "`env` is for"),
        ("argv = ['a'], headers = { A = 'b' }", "`headers` are for"),
        ("argv = ['npx server']", "there is no shell"),
        ("argv = ['a'], arguments = { b = 1 }", "need a `tool`"),
        ("argv = ['a'], tool = '{{ now }}'", "cannot come from data"),
        ("argv = ['a'], tool = 'a', arguments = { b = { c = ['{{ itme.id }}'] } }", "itme"),
    ];
    for (keys, message) in mistakes {
        let site = Site::new(&expect_job("a", &format!("kind = 'mcp', {keys}"), "true"));
        let stderr = site.run(&["check"]).exits(2).stderr;
        assert!(stderr.contains(message), "{keys}: {stderr}");
    }
}

#[test]
fn an_after_check_proves_only_what_has_changed() {
    let check = format!(
        "[[tasks.publish.after]]\nprobe = {{ {SCRIPT}, tool = 'look' }}\nexpect = \"'hello' in result.text\"\n"
    );
    let site = publishing(&Hook::new(), "", &check);
    write_server(&site, "on_call() { if [ -e down ]; then say busy true; else say \"$(cat posts)\"; fi; }");
    let _daemon = site.start();
    let outcome = |key: &str, work: &str| {
        exec(&site, key, work).exits(0);
        receipt(&site, &["state", "verified"])
    };

    assert_eq!(outcome("first", "printf hello > posts"), "completed true");
    assert_eq!(outcome("idle", "true"), "completed false");
    assert_eq!(outcome("second", "printf ' hello' >> posts"), "completed true");
    // The error before the work hides that the post was there already.
    site.write("down", "");
    assert_eq!(outcome("hidden", "rm down"), "completed false");
}

/// A server with sessions. `on_call` gets the call's id, and also answers the resumption of a stream.
fn http_server(on_call: impl Fn(&Request, Value) -> Reply + Send + Sync + 'static) -> Server {
    Server::new(move |request| {
        if request.path == "/old" {
            return Reply::new(307, "").with("location", "/mcp");
        }
        match request.method.as_str() {
            "DELETE" => return Reply::new(200, ""),
            "GET" => return on_call(request, Value::Null),
            _ => {}
        }
        let message = request.json();
        let id = message["id"].clone();
        let result = match message["method"].as_str() {
            Some("server/discover") => return Reply::new(400, "no session").with("mcp-session-id", "stray"),
            Some("initialize") => {
                let identity = json!({"name": "a", "version": "1"});
                json!({"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": identity})
            }
            Some("tools/list") => json!({"tools": [{"name": "look"}]}),
            Some("tools/call") => return on_call(request, id),
            _ => return Reply::new(202, ""),
        };
        Reply::json(200, json!({"jsonrpc": "2.0", "id": id, "result": result})).with("mcp-session-id", "s1")
    })
}

fn fine(id: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "result": {"content": [{"type": "text", "text": "fine"}]}})
}

fn events(text: String) -> Reply {
    Reply::new(200, text).with("content-type", "text/event-stream")
}

#[track_caller]
fn assert_one_call_and_no_session_left(server: &Server) {
    let requests = server.requests();
    assert_eq!(requests.iter().filter(|request| request.body.contains("tools/call")).count(), 1);
    let endings = requests.iter().filter(|request| request.method == "DELETE");
    let ended: Vec<&str> = endings.map(|request| request.header("mcp-session-id")).collect();
    assert_eq!(ended, ["stray", "s1"]);
}

#[test]
fn a_broken_http_server_gives_a_clear_error_and_its_tool_is_called_once() {
    type Fault = fn(Value) -> Reply;
    let faults: [(Fault, &str); 11] = [
        (|_| Reply::hang(), "MCP tools/call: no complete answer within `timeout`"),
        (|_| Reply::endless(), "larger than `max_size`"),
        (|_| Reply::endless().with("content-type", "text/event-stream"), "larger than `max_size`"),
        (|_| Reply::new(200, "<h1>Sign in</h1>"), "'<h1>Sign in</h1>', which is no JSON-RPC message"),
        (|id| events(format!("data: oops\n\ndata: {}\n\n", fine(id))), "'oops', which is no JSON-RPC message"),
        (|_| events(": still here\n\n".into()), "without a response"),
        (|_| Reply::new(202, ""), "without a response"),
        (|_| Reply::json(200, fine(json!("another"))), "without a response"),
        (|_| Reply::new(404, "session expired"), "HTTP 404: session expired"),
        (|id| Reply::json(500, fine(id)), "HTTP 500"),
        (|_| Reply::new(307, "").with("location", "/elsewhere"), "redirects to"),
    ];
    for (number, (fault, cause)) in faults.into_iter().enumerate() {
        let server = http_server(move |_, id| fault(id));
        let timeout = if number == 0 { "3s" } else { "30s" };
        let keys = format!(", max_size = '64KiB', timeout = '{timeout}'");
        // A source is read once, where a job tries a probe that gave no answer a second time.
        let source = format!("kind = 'mcp', url = '{}', tool = 'look'{keys}", server.url("/mcp"));
        let site = Site::new(&listing_job("a", &source, "true"));
        assert_unknown(&site, &[cause]);
        assert_one_call_and_no_session_left(&server);
    }
}

#[test]
fn a_stream_is_resumed_and_every_request_has_the_headers() {
    let server = http_server(|request, id| {
        let ping = json!({"jsonrpc": "2.0", "id": "p", "method": "ping"});
        match request.header("last-event-id").parse::<u64>() {
            Ok(call_id) => events(format!("data: {}\n\n", fine(call_id.into()))),
            Err(_) => events(format!("id: {id}\nretry: 10\ndata:\n\ndata: {ping}\n\n")),
        }
    });
    let headers = "headers = { Authorization = 'Bearer ${TOKEN}' }";
    let probe = format!("kind = 'mcp', url = '{}', tool = 'look', {headers}", server.url("/old"));
    let site = Site::new(&expect_job("a", &probe, "result.text == 'fine'")).with_env("TOKEN", "Zq81xkw0Pa77");
    assert_eq!(verdicts(&site), ["a pass"]);
    assert_one_call_and_no_session_left(&server);

    let requests = server.requests();
    assert!(requests.iter().all(|request| request.header("authorization") == "Bearer Zq81xkw0Pa77"));
    let pong = requests.iter().find(|request| request.body.contains(r#""id":"p""#)).unwrap();
    assert_eq!((pong.header("mcp-session-id"), pong.header("mcp-protocol-version")), ("s1", "2025-06-18"));
}

#[test]
fn a_wrong_token_is_named_as_such_and_not_shown() {
    let server = Server::new(|request| Reply::new(401, format!("unknown: {}", request.header("x-key"))));
    let keys = ", headers = { X-Key = '${KEY}' }";
    let site = Site::new(&lenient_job(&format!("kind = 'mcp', url = '{}'", server.url("/")), keys));
    assert_unknown(&site.with_env("KEY", "Zq81xkw0Pa77"), &["MCP handshake: HTTP 401: unknown: ***"]);
    assert!(server.requests().iter().all(|request| request.json()["method"] == "server/discover"));
}

#[test]
fn data_cannot_choose_a_private_server() {
    let server = http_server(|_, id| Reply::json(200, fine(id)));
    let job = lenient_job("kind = 'mcp', url = '{{ item.server }}'", "");
    let site = Site::new(&format!("allow_private = []\n{job}source = {{ kind = 'file', path = 'items.json' }}"));
    site.write("items.json", json!([{"id": "a", "server": server.url("/mcp")}]).to_string());
    assert_unknown(&site, &["is a private address"]);
    assert!(server.requests().is_empty());
}

/// Reads one account through a server of the official SDK, as a probe and as a source.
fn read_from_the_sdk(publisher: &SdkPublisher, server: &str, revision: &str) {
    let post = json!({"account": "brand", "title": "春天"});
    fs::write(publisher.path("posts.jsonl"), format!("{post}\n")).unwrap();
    let server = format!("kind = 'mcp', timeout = '80s', {server}");

    let signed_in = "'用户名: brand' in result.text and 'publish_content' in result.tools";
    let source = format!("{server}, tool = 'get_my_profile', rows = 'result.json.feeds'");
    let jobs = expect_job("signed_in", &format!("{server}, tool = 'check_login_status'"), signed_in)
        + &listing_job("notes", &source, "item.noteCard.displayTitle == '春天'");
    let site = Site::new(&jobs);
    assert_eq!(verdicts(&site), ["note1 pass", "signed_in pass"]);
    assert_eq!(lines(&publisher.calls("get_my_profile"), &["revision"]), [revision]);

    publisher.behave(json!({"account": null}));
    assert_eq!(sorted(lines(&site.findings(&[]), &["job", "verdict"])), ["notes unknown", "signed_in fail"]);
}

#[test]
#[ignore = "needs the Python MCP SDK"]
fn the_sdk_is_read_over_stdio() {
    for revision in [OLDEST_REVISION, NEWEST_REVISION] {
        let publisher = SdkPublisher::new(revision);
        read_from_the_sdk(&publisher, &format!("argv = {:?}", publisher.argv()), revision);
    }
}

#[test]
#[ignore = "needs the Python MCP SDK"]
fn the_sdk_is_read_over_http_and_its_sessions_are_ended() {
    let publisher = SdkPublisher::new(OLDEST_REVISION);
    let server = publisher.serve_http();
    read_from_the_sdk(&publisher, &format!("url = '{}'", server.url), OLDEST_REVISION);
    wait_until("four sessions to end", || server.log().matches("DELETE /mcp HTTP/1.1\" 200").count() >= 4);
}

#[test]
#[ignore = "needs the Python MCP SDK"]
fn the_sdk_is_read_over_https_on_the_newest_revision() {
    let publisher = SdkPublisher::new(NEWEST_REVISION);
    let server = publisher.serve_https();
    let url = format!("url = '{}'", server.url);
    read_from_the_sdk(&publisher, &format!("{url}, ca_file = {:?}", publisher.path("ca.pem")), NEWEST_REVISION);
    assert_unknown(&Site::new(&lenient_job(&format!("kind = 'mcp', {url}"), "")), &["certificate"]);

    // The SDK refuses a call whose header does not repeat this argument, and text that stands for a number.
    let call = "tool = 'search_feeds', arguments = { keyword = '春天 ', limit = '{{ 1 + 1 }}' }";
    let probe = format!("kind = 'mcp', {url}, ca_file = {:?}, {call}", publisher.path("ca.pem"));
    assert_eq!(verdicts(&Site::new(&expect_job("a", &probe, "result.json.limit == 2"))), ["a pass"]);
}
