//! A server on standard input and output.

use std::fs;

use rustix::process::Signal;

use super::{ask, assert_error, end};
use crate::support::{
    Site, json, lines, list,
    mcp::{McpClient, McpServer, guard_command, note},
    site::{LOG_SINK, REPORTER, signal},
    wait_until,
};

/// Each method is a way to behave. It has a child, and neither of them heeds SIGTERM.
const SERVER: &str = r#"
trap '' TERM
sleep 600 >/dev/null &
echo $$ $! >> ../pids
env > ../environment
answer() { printf '{"jsonrpc":"2.0","id":%s,"result":%s}\n' "$id" "$1"; }
while read -r line; do
    printf '%s\n' "$line" >> ../received
    id=$(printf '%s' "$line" | sed -n 's/^{"jsonrpc":"2.0","id":\([^,]*\),"method".*/\1/p')
    case $line in
        *'"echo"'*) answer "$line" ;;
        *'"ignore"'*) ;;
        *'"freeze"'*) exec sleep 600 ;;
        *'"exit"'*) exit 7 ;;
        *'"junk"'*) echo 'Traceback: oops' ;;
        *'"chatty"'*) echo 'starting up'; answer '{}' ;;
        *'"huge"'*) answer "\"$(head -c 3000 /dev/zero | tr '\0' x)\"" ;;
        *'"endless"'*) head -c 100000000 /dev/zero; echo ;;
        *'"question"'*) asker=$id; echo '{"jsonrpc":"2.0","id":"q","method":"roots/list"}' ;;
        *'"id":"q"'*) id=$asker; answer "$line" ;;
        *) [ -z "$id" ] || answer '{}' ;;
    esac
done
"#;

fn site() -> Site {
    let site = Site::new(LOG_SINK);
    site.script("server", SERVER);
    site
}

fn start(site: &Site, options: &[&str]) -> McpClient {
    McpClient::spawn(&mut guard_command(site, &[options, &["--", "../server"]].concat()))
}

fn received_methods(site: &Site) -> Vec<String> {
    let messages: Vec<_> = site.read("received").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    lines(&messages, &["method"])
}

fn wait_to_receive(site: &Site, text: &str) {
    wait_until(text, || fs::read_to_string(site.path("received")).is_ok_and(|received| received.contains(text)));
}

/// A process that is dead and not yet reaped has no command line.
#[track_caller]
fn assert_no_process_is_left(site: &Site) {
    for pid in site.read("pids").split_whitespace() {
        wait_until("the server's end", || !fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| !line.is_empty()));
    }
}

#[test]
fn messages_pass_byte_for_byte_and_in_order() {
    let site = site();
    let odd =
        r#"{"jsonrpc":"2.0","id":"a","method":"echo", "new":[1e999,1.10,123456789012345678901234567890,"\ud83d"]}"#;
    let input = [
        r#"{"jsonrpc":"2.0","id":1,"method":"initialize"}"#,
        r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#,
        odd,
        r#"{"jsonrpc":"2.0","method":"notifications/new"}"#,
    ];
    site.write("input", input.join("\n"));
    let mut guard = guard_command(&site, &["--", "../server"]);
    let output = guard.stdin(fs::File::open(site.path("input")).unwrap()).output().unwrap();

    let first = r#"{"jsonrpc":"2.0","id":1,"result":{}}"#;
    let second = format!(r#"{{"jsonrpc":"2.0","id":"a","result":{odd}}}"#);
    assert_eq!(String::from_utf8(output.stdout).unwrap(), format!("{first}\n{second}\n"));
    assert_eq!(site.read("received"), input.join("\n") + "\n");
    assert_no_process_is_left(&site);
}

#[test]
fn a_batch_is_answered_as_one_and_no_call_slips_past_the_gate() {
    // No daemon runs, so the gate lets no call through.
    let site = site();
    let mut agent = start(&site, &["--max-size", "1KiB"]);
    let call = json!({ "jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": { "name": "post" } });
    agent.send_line(&json!([{ "jsonrpc": "2.0", "id": 1, "method": "ping" }, call, 3]).to_string());
    let batch = agent.next_matching(|_| true).unwrap();
    assert_eq!(list(&batch).len(), 3, "{batch}");

    let too_large = format!(r#"{{"jsonrpc":"2.0","id":4,"method":"ping","params":"{}"}}"#, "x".repeat(2000));
    for (line, words) in [
        (r#"{"jsonrpc":"2.0","method":"tools/call","params":{"name":"post"}}"#, "must have an id"),
        (r#"{"jsonrpc":"2.0","id":3,"method":"tools/call","method":"ping"}"#, "`method` is repeated"),
        ("hello", "not JSON"),
        (&too_large, "larger than --max-size (1 KiB)"),
    ] {
        agent.send_line(line);
        assert_error(&agent.next_matching(|_| true).unwrap(), words);
    }
    end(agent);
    assert_eq!(received_methods(&site), ["ping"]);
}

#[test]
fn a_server_that_hangs_times_out_and_hears_of_it() {
    let site = site();
    let mut agent = start(&site, &["--timeout", "0.2s"]);
    assert_error(&ask(&mut agent, "ignore"), "no answer and no progress");
    wait_to_receive(&site, r#""requestId":1"#);
    end(agent);
    assert_no_process_is_left(&site);
}

#[test]
fn a_cancellation_reaches_the_server_and_gets_no_response() {
    let site = site();
    let mut agent = start(&site, &[]);
    let id = agent.request("ignore", json!({}));
    wait_to_receive(&site, "ignore");
    agent.notify("notifications/cancelled", json!({ "requestId": id, "reason": "bored" }));
    wait_to_receive(&site, "bored");
    end(agent);
}

#[test]
fn a_server_that_exits_is_started_again_and_set_up_as_before() {
    let site = site();
    let mut agent = start(&site, &[]);
    agent.initialize().unwrap();
    ask(&mut agent, "resources/subscribe");
    assert_error(&ask(&mut agent, "exit"), "ended before it answered (exit status: 7)");
    assert_no_process_is_left(&site);

    assert_eq!(ask(&mut agent, "ping")["result"], json!({}));
    end(agent);
    let set_up = ["initialize", "notifications/initialized", "resources/subscribe"];
    assert_eq!(received_methods(&site), [&set_up[..], &["exit"], &set_up, &["ping"]].concat());
}

#[test]
fn a_program_that_cannot_start_is_named() {
    let mut agent = McpClient::spawn(&mut guard_command(&site(), &["--", "/no/such/server"]));
    assert_error(&ask(&mut agent, "initialize"), "cannot start `/no/such/server`");
    end(agent);
}

#[test]
fn junk_never_reaches_the_agent_and_is_quoted_if_no_answer_follows() {
    let site = site();
    let mut agent = start(&site, &[]);
    assert_eq!(ask(&mut agent, "chatty")["result"], json!({}));
    assert_error(&ask(&mut agent, "junk"), "not a JSON-RPC message, and no answer: 'Traceback: oops'");
    end(agent);
    assert!(site.read("guard.log").contains("starting up"));
    assert_no_process_is_left(&site);
}

#[test]
fn an_answer_past_the_limit_fails_only_its_own_request_and_is_not_kept() {
    let site = site();
    let mut agent = start(&site, &["--max-size", "2KiB"]);
    let bystander = agent.request("question", json!({}));
    assert_error(&ask(&mut agent, "huge"), "larger than --max-size (2 KiB)");
    agent.next_matching(|message| message["method"] == "roots/list").unwrap();
    agent.send_line(r#"{"jsonrpc":"2.0","id":"q","result":{"roots":[]}}"#);
    assert_eq!(agent.response(bystander)["result"]["result"], json!({ "roots": [] }));

    let before = agent.peak_memory_kib();
    assert_error(&ask(&mut agent, "endless"), "larger than --max-size");
    assert_eq!(ask(&mut agent, "ping")["result"], json!({}));
    assert!(agent.peak_memory_kib() < before + 20_000);
    end(agent);
}

#[test]
fn a_question_that_the_agent_leaves_behind_is_refused_for_it() {
    let site = site();
    let mut agent = start(&site, &[]);
    agent.request("question", json!({}));
    agent.next_matching(|message| message["method"] == "roots/list").unwrap();
    agent.hang_up();
    wait_to_receive(&site, "the agent has hung up");
}

#[test]
fn no_process_outlives_the_guard_however_it_ends() {
    std::thread::scope(|scope| {
        for ending in [Some(Signal::KILL), Some(Signal::TERM), None] {
            scope.spawn(move || {
                let site = site();
                let mut agent = start(&site, &[]);
                ask(&mut agent, "ping");
                agent.notify("freeze", json!({}));
                wait_to_receive(&site, "freeze");
                match ending {
                    Some(ending) => signal(&agent.child, ending),
                    None => agent.hang_up(),
                }
                assert_eq!(agent.wait_for_exit(), (ending != Some(Signal::KILL)).then_some(0));
                assert_no_process_is_left(&site);
            });
        }
    });
}

#[test]
fn a_guarded_call_is_finished_and_reported_before_its_server_is_stopped() {
    let server = McpServer::start();
    let site = Site::new(&format!(
        "{LOG_SINK}[tasks.publish]\ntool = 'publish_content'\nkey = '{{{{ run.params.title }}}}'\n"
    ));
    let daemon = site.start();
    let command = server.stdio_command(&site);
    let args: Vec<&str> = ["--"].into_iter().chain(command.iter().map(String::as_str)).collect();
    let mut agent = McpClient::connect(&mut guard_command(&site, &args));
    server.hold();
    agent.start_call("publish_content", note("a"));
    wait_until("the call", || server.publish_calls() == ["a"]);

    // This is how an agent ends its servers.
    agent.hang_up();
    signal(&agent.child, Signal::TERM);
    server.release();
    assert_eq!(agent.wait_for_exit(), Some(0));
    assert_eq!(lines(list(&daemon.api("GET", "runs", "").json()["runs"]), &["key", "state"]), ["a completed"]);
}

#[test]
fn the_token_is_kept_from_the_server_under_any_name() {
    let site = site().with_env("REPORT_TOKEN", REPORTER).with_env("API_KEY", "for the server");
    let mut agent = start(&site, &[]);
    ask(&mut agent, "ping");
    let environment = site.read("environment");
    assert!(environment.contains("API_KEY=for the server") && !environment.contains(REPORTER), "{environment}");
}
