//! What audited work and audited data must not get into an alert, the store or the pages.

use crate::support::{http::fetch, site::REPORTER, *};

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
