//! Races and `kill -9`: work that is not idempotent runs at most once.

use std::{io::Write, net::TcpStream, process::Stdio};

use crate::{
    contracts::{IS_LISTED, POST, begin, exec, post, publishing, receipt, told},
    support::{http::fetch, site::REPORTER, *},
};

const OPENING: &str = r#"{"task": "publish", "key": "a"}"#;

/// A check that says when it has started, and ends when it is let go.
fn gate(stage: &str) -> String {
    let script = format!("touch at-{stage}; for i in $(seq 900); do test -e past-{stage} && break; sleep 0.1; done");
    format!(
        "[[tasks.publish.{stage}]]\nname = 'gate'\nprobe = {{ kind = 'command', argv = ['sh', '-c', '{script}'] }}\nexpect = 'result.exit_code == 0'\n"
    )
}

#[test]
pub fn fifty_clients_on_one_key_get_one_go_ahead() {
    let site = publishing(&Hook::new(), "once = true", &(gate("before") + IS_LISTED));
    site.write("past-before", "");
    let _daemon = site.start();
    let start = std::sync::Barrier::new(50);
    let mut statuses: Vec<u16> = std::thread::scope(|scope| {
        let race = || (start.wait(), post(&site, "runs", OPENING).status).1;
        (0..50)
            .map(|_| scope.spawn(race))
            .collect::<Vec<_>>()
            .into_iter()
            .map(|client| client.join().unwrap())
            .collect()
    });
    statuses.sort();
    assert_eq!(statuses, [&[201][..], &[409; 49]].concat());
}

#[test]
pub fn a_repeated_request_gets_the_same_answer_after_a_restart() {
    let site = publishing(&Hook::new(), "once = true", IS_LISTED);
    let ask = |request| {
        let headers = [("authorization", &*format!("Bearer {REPORTER}")), ("idempotency-key", request)];
        let answer = fetch("POST", &site.url("/api/v1/runs"), &headers, OPENING);
        (answer.status, answer.json()["run"].clone())
    };
    let daemon = site.start();
    let first = ask("one");
    drop(daemon);
    let _daemon = site.start();
    assert_eq!((first.0, ask("two").0, ask("one")), (201, 409, first.clone()));
}

#[test]
fn killing_the_daemon_or_the_client_at_any_step_never_repeats_the_work() {
    let steps = ["before", "work", "posted", "after"];
    let cases = steps.into_iter().flat_map(|step| [(step, true), (step, false)]);
    std::thread::scope(|scope| {
        cases.for_each(|(step, daemon_dies)| drop(scope.spawn(move || kill_at(step, daemon_dies))))
    });
}

fn kill_at(step: &str, daemon_dies: bool) {
    let site =
        publishing(&Hook::new(), "once = true\nmax_runtime = '15s'", &(gate("before") + &gate("after") + IS_LISTED));
    let pause = |at| format!("touch at-{at}; for i in $(seq 900); do test -e past-{at} && break; sleep 0.1; done");
    let work = format!("{}; {POST}; {}", pause("work"), pause("posted"));
    for other in ["before", "work", "posted", "after"].into_iter().filter(|other| *other != step) {
        site.write(&format!("past-{other}"), "");
    }
    let mut daemon = site.start();
    let mut client = site
        .command(&["exec", "publish", "--key", "a", "--", "sh", "-c", &work])
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    wait_until(step, || site.path(&format!("at-{step}")).exists());
    if daemon_dies {
        drop(daemon);
        daemon = site.start();
    } else {
        client.kill().unwrap();
    }
    site.write(&format!("past-{step}"), "");
    client.wait().unwrap();
    let latest = || daemon.api("GET", "runs", "").json()["runs"][0].clone();
    wait_until("the run to end", || {
        exec(&site, "a", &work);
        ["completed", "needs_human"].contains(&latest()["state"].as_str().unwrap())
    });
    let (posts, run) = (site.read("posts"), latest());
    // Only a client that died holding a go-ahead can leave the work undone.
    let is_undone = posts.is_empty() && !daemon_dies && run["reason"] == "outcome_unknown" && run["ok"] == false;
    assert!(is_undone || (posts == "a\n" && run["verified"] == true), "{step}, {daemon_dies}: {posts:?} {run}");
}

#[test]
pub fn a_lease_runs_out_only_while_the_daemon_is_up() {
    let hook = Hook::new();
    let site = publishing(&hook, "once = true\nlease = '4s'", IS_LISTED);
    let daemon = site.start();
    let run = begin(&site, "a");
    let lapsed = now() + chrono::TimeDelta::seconds(5);
    drop(daemon);
    wait_until("the lease's length to pass", || now() > lapsed);
    let daemon = site.start();
    assert_eq!(post(&site, &format!("runs/{run}/report"), "{}").status, 200);
    assert_eq!(told(&hook, &daemon, 1), ["opened P2 outcome_unknown"]);
    exec(&site, "a", POST).exits(1);
    assert_eq!((site.read("posts"), receipt(&site, &["ok", "reason"])), (String::new(), "false needs_human".into()));
}

/// Checks that the key `a` is still to be had, that its work then runs once, and that nobody hears of any of it.
#[track_caller]
fn runs_once_in_silence(site: &Site, hook: &Hook, daemon: &Daemon) {
    assert_eq!(site.read("posts"), "");
    exec(site, "a", POST).exits(0);
    assert_eq!(receipt(site, &["attempt", "state"]), "1 completed");
    exec(site, "a", POST).exits(0);
    assert_eq!(site.read("posts"), "a\n");
    daemon.drains();
    assert!(hook.events().iter().all(|event| event.starts_with("store ")), "{:?}", hook.events());
}

#[test]
#[ignore = "needs libfaketime"]
fn an_exec_that_gave_up_on_a_locked_store_leaves_its_key_free() {
    let hook = Hook::new();
    let site = publishing(&hook, "once = true", IS_LISTED).with_movable_clock();
    let daemon = site.start();
    site.with_store_locked(|| {
        std::thread::scope(|scope| {
            let client = scope.spawn(|| exec(&site, "a", POST));
            wait_until("a failed write", || site.read("stderr.log").contains("cannot write to the store"));
            site.set_clock(now() + chrono::TimeDelta::seconds(35));
            assert!(client.join().unwrap().exits(3).stderr.contains("not started"));
        });
    });
    wait_until("health", || daemon.page("/healthz").status == 200);
    runs_once_in_silence(&site, &hook, &daemon);
}

#[test]
pub fn a_go_ahead_that_is_lost_on_its_way_leaves_its_key_free_even_across_a_restart() {
    let hook = Hook::new();
    let site = publishing(&hook, "once = true", IS_LISTED);
    let daemon = site.start();
    let lost = post(&site, "runs?confirm=true", OPENING);
    assert_eq!(lost.status, 201);
    drop(daemon);

    let daemon = site.start();
    runs_once_in_silence(&site, &hook, &daemon);
    let late_confirmation = format!("runs/{}/report", lost.json()["run"].as_str().unwrap());
    assert_eq!(post(&site, &late_confirmation, "{}").status, 409);
}

/// Sends a `begin` whose `before` check is held, and hangs up.
fn begin_and_hang_up(site: &Site) {
    let mut client = TcpStream::connect(site.address).unwrap();
    let head = format!("POST /api/v1/runs HTTP/1.1\r\nhost: {}\r\nauthorization: Bearer {REPORTER}", site.address);
    write!(client, "{head}\r\nidempotency-key: one\r\ncontent-length: {}\r\n\r\n{OPENING}", OPENING.len()).unwrap();
    wait_until("the check", || site.path("at-before").exists());

    // The daemon closes its side once it has dropped the request.
    client.shutdown(std::net::Shutdown::Write).unwrap();
    assert_eq!(std::io::read_to_string(client).unwrap(), "");
}

#[test]
pub fn a_client_that_hangs_up_during_the_checks_leaves_its_key_free() {
    let hook = Hook::new();
    let site = publishing(&hook, "once = true", &(gate("before") + IS_LISTED));
    let daemon = site.start();
    begin_and_hang_up(&site);
    site.write("past-before", "");
    wait_until("the run to end", || daemon.api("GET", "runs", "").json()["runs"][0]["reason"] == "interrupted");
    runs_once_in_silence(&site, &hook, &daemon);
}

#[test]
fn a_go_ahead_that_reached_a_repeat_of_the_request_is_not_taken_back() {
    let site = publishing(&Hook::new(), "once = true", &(gate("before") + IS_LISTED));
    let _daemon = site.start();
    begin_and_hang_up(&site);
    site.write("past-before", "");
    let headers = [("authorization", &*format!("Bearer {REPORTER}")), ("idempotency-key", "one")];
    let repeat = fetch("POST", &site.url("/api/v1/runs"), &headers, OPENING);
    assert_eq!(repeat.status, 201);

    exec(&site, "a", POST).exits(1);
    assert_eq!(receipt(&site, &["reason", "run"]), format!("locked {}", repeat.json()["run"].as_str().unwrap()));
}
