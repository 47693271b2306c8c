//! What audited work and audited data must not get into an alert, the store or the pages.

use std::fs::File;

use crate::support::{
    http::fetch,
    site::{REPORTER, Ran},
    *,
};

const SECRET: &str = "hunter2";

/// All that the daemon has sent, shown, logged or stored.
fn everything(site: &Site, daemon: &Daemon, hook: &Hook) -> String {
    daemon.drains();
    let sent = hook.server.requests().into_iter().map(|request| request.body);
    let shown = ["/", "/incidents/1", "/jobs/tasks.backup", "/api/v1/history"].map(|path| daemon.page(path).body);
    let kept = ["stderr.log", "state/roundsman.db", "state/roundsman.db-wal"].map(|file| site.read(file));
    sent.chain(shown).chain(kept).collect()
}

#[test]
fn credentials_that_the_configuration_does_not_know_are_hidden() {
    let hook = Hook::new();
    let api = Server::new(|_| Reply::json(200, json!({ "state": "down", "db": { "password": SECRET } })));
    let job = format!(
        "[jobs.api]\nkind = 'expect'\nprobe = {{ kind = 'http', url = '{}' }}\nexpect = \"result.json.db.password == ''\"",
        api.url("/")
    );
    let site = Site::new(&format!("{}[tasks.backup]\n[tasks.sync]\n[tasks.review]\n{job}", hook.sink("hook")));
    let daemon = site.start();
    hook.wait_for(1);
    let printed =
        ["no route to postgres://app:«@db/shop", "Authorization: Bearer «", "AWS_SECRET_ACCESS_KEY=« is refused"];
    let output = printed.join("\n").replace('«', SECRET);
    site.run(&["exec", "backup", "--", "sh", "-c", "echo \"$0\" >&2; exit 1", &output]).exits(1);
    fetch("POST", &site.url(&format!("/ping/{REPORTER}/sync/fail")), &[], &output);
    let begun = site.run(&["begin", "review"]).exits(0).json();
    site.run(&["evidence", begun["run"].as_str().unwrap(), "login", "--", "true", "--password", SECRET]).exits(0);

    let hidden = json!(printed.map(|line| line.replace('«', "***")));
    let alerts = hook.wait_for(3);
    assert_eq!([&alerts[1]["details"]["output"], &alerts[2]["details"]["output"]], [&hidden, &hidden]);
    assert!(!everything(&site, &daemon, &hook).contains(SECRET));
}

#[test]
fn standard_output_is_quoted_only_where_it_goes_with_standard_error() {
    let hook = Hook::new();
    let site = Site::new(&format!("{}[tasks.backup]\n[tasks.piped]\n[tasks.logged]", hook.sink("hook")));
    let daemon = site.start();
    let dump =
        |task: &str, rest: &str| site.command(&["exec", task, "--", "sh", "-c", &format!("echo {SECRET}; {rest}")]);
    Ran::of(dump("backup", "echo lost the server >&2; exit 1").stdout(File::create(site.path("dump")).unwrap()))
        .exits(1);
    let piped = Ran::of(&mut dump("piped", "exit 1")).exits(1);
    assert_eq!([site.read("dump").trim(), piped.stdout.trim()], [SECRET, SECRET]);
    let alerts = hook.wait_for(2);
    assert_eq!(alerts[0]["details"]["output"], json!(["lost the server"]));
    assert!(alerts[1]["summary"].as_str().unwrap().contains("CHANGELOG.md: Standard output is data"));
    assert!(!everything(&site, &daemon, &hook).contains(SECRET));

    let log = File::create(site.path("log")).unwrap();
    Ran::of(dump("logged", "echo full >&2; exit 1").stdout(log.try_clone().unwrap()).stderr(log)).exits(1);
    assert_eq!(hook.wait_for(3)[2]["details"]["output"], json!([SECRET, "full"]));
}

#[test]
fn data_on_standard_output_is_a_sign_of_life() {
    let hook = Hook::new();
    let site = Site::new(&format!("{}[tasks.backup]\nsilent_after = '5s'", hook.sink("hook")));
    let daemon = site.start();
    site.run(&["exec", "backup", "--", "sh", "-c", "for row in $(seq 40); do echo $row; sleep 0.2; done"]).exits(0);
    daemon.drains();
    hook.expect(&[]);
}
