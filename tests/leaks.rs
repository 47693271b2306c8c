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

#[test]
fn a_log_is_quoted_only_from_inside_log_dir() {
    let site = Site::new("");
    for file in ["logs/own.log", "private/notes"] {
        site.write(file, format!("last line of {file}"));
        let an_hour_ago = now() - chrono::TimeDelta::hours(1);
        File::options().write(true).open(site.path(file)).unwrap().set_modified(an_hour_ago.into()).unwrap();
    }
    std::os::unix::fs::symlink("../private/notes", site.path("logs/link.log")).unwrap();
    let logs = ["logs/own.log", "logs/link.log", "logs/../private/notes", "private/notes"];
    site.write(
        "tasks.json",
        logs.map(|log| json!({ "id": log, "log": site.path(log) })).iter().cloned().collect::<Value>().to_string(),
    );
    let quoted = |keys: &str| {
        site.configure(&format!(
            "[jobs.work]\nkind = 'stuck'\nsource = {{ kind = 'file', path = 'tasks.json' }}\n{keys}"
        ));
        let findings = site.findings(&[]);
        assert_eq!(lines(&findings, &["reason"]), ["silent"; 4]);
        let tail = |finding: &Value| finding["details"]["snapshot"]["log_tail"][0].as_str().unwrap().to_owned();
        findings.iter().map(tail).collect::<Vec<_>>()
    };
    assert_eq!(
        quoted(""),
        ["(the log is not quoted, because the job has no `log_dir` (CHANGELOG.md: Quoted files))"; 4]
    );
    let outside = "(the log is not quoted, because it is outside `log_dir` (CHANGELOG.md: Quoted files))";
    assert_eq!(quoted("log_dir = 'logs'"), ["last line of logs/own.log", outside, outside, outside]);
}

#[test]
fn a_probe_judges_any_file_that_data_names_and_quotes_only_those_in_its_folder() {
    let site = Site::new("");
    site.write("reports/own.json", r#"{"state": "draft"}"#);
    site.write("private/notes.json", json!({ "state": SECRET }).to_string());
    std::os::unix::fs::symlink("../private/notes.json", site.path("reports/link.json")).unwrap();
    let finding = |rule: &str, path: &str, id: &str| {
        site.write("receipts.json", json!([id]).to_string());
        site.configure(&format!(
            "[jobs.reports]\n{rule}\nsource = {{ kind = 'file', path = 'receipts.json' }}\nprobe = {{ kind = 'file', path = '{path}' }}"
        ));
        site.findings(&[]).remove(0)
    };
    for (rule, reason) in [
        ("kind = 'expect'\nexpect = \"'done' in result.text\"", "unmet"),
        ("kind = 'expect'\nexpect = 'result.json.state > 5'", "bad_condition"),
        ("kind = 'expect'\nexpect = \"result['json']['state'] == 'done'\"", "unmet"),
        ("kind = 'content'\ngone_when = \"result.json.state != 'done'\"", "gone"),
    ] {
        assert!(finding(rule, "reports/{{ item.id }}", "own.json").to_string().contains("draft"), "{rule}");
        for (path, id) in [("reports/{{ item.id }}", "link.json"), ("{{ item.id }}", "private/notes.json")] {
            let found = finding(rule, path, id);
            assert!(found["reason"] == reason && !found.to_string().contains(SECRET), "{found}");
            assert!(found["summary"].as_str().unwrap().contains("not quoted"), "{found}");
        }
    }
}

#[test]
fn data_chooses_no_private_address_that_the_operator_has_not_named() {
    let admin = Server::new(|_| Reply::new(200, "the admin console"));
    let target = admin.url("/admin");
    let blog = Server::new(move |_| Reply::redirect(&target));
    let host = |server: &Server| url::Url::parse(&server.url("")).unwrap().host_str().unwrap().to_owned();
    let from_file = "source = { kind = 'file', path = 'posts.json' }";
    let is_fetched = |url: &str, top: &str, keys: &str| {
        let site = Site::new("");
        site.write("roundsman.toml", format!("{top}\n[jobs.posts]\nkind = 'content'\n{keys}"));
        site.write("posts.json", json!([{ "id": "post", "url": url, "path": "/admin" }]).to_string());
        let before = admin.requests().len();
        let finding = site.findings(&[]).remove(0);
        let is_fetched = admin.requests().len() > before;
        assert_eq!(finding["verdict"], if is_fetched { "pass" } else { "unknown" }, "{finding}");
        assert!(is_fetched || finding["summary"].as_str().unwrap().contains("`allow_private`"), "{finding}");
        is_fetched
    };
    let direct = admin.url("/admin");
    assert!(!is_fetched(&direct, "", from_file));
    assert!(!is_fetched(&blog.url("/"), &format!("allow_private = '{}'", host(&blog)), from_file));
    // A sink's address, and another server of the job, allow nothing.
    let sink = format!("[sinks.hook]\nkind = 'webhook'\nurl = '{direct}'");
    assert!(!is_fetched(
        &direct,
        &sink,
        &format!("{from_file}\nfields.url = \"item.url or 'http://{}:1'\"", host(&admin))
    ));

    assert!(is_fetched(&direct, &format!("allow_private = ['{}']", host(&admin)), from_file));
    assert!(is_fetched(&blog.url("/"), "allow_private = ['127.0.0.0/8']", from_file));
    for keys in [
        format!("source = {{ kind = 'inline', items = ['{direct}'] }}"),
        format!("{from_file}\nprobe = {{ kind = 'http', hosts = ['{}'] }}", host(&admin)),
        format!("{from_file}\nprobe = {{ kind = 'http', url = '{}' }}", blog.url("/{{ item.id }}")),
        format!("{from_file}\nfields.url = \"'{}' ~ item.path\"", admin.url("")),
    ] {
        assert!(is_fetched(&direct, "", &keys), "{keys}");
    }
}

#[test]
fn a_name_that_resolves_to_a_private_address_is_not_fetched() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let site = Site::new("");
    site.write("roundsman.toml", "[jobs.posts]\nkind = 'content'\nsource = { kind = 'file', path = 'posts.json' }");
    site.write(
        "posts.json",
        json!([format!("http://localhost:{}/", listener.local_addr().unwrap().port())]).to_string(),
    );
    let finding = site.findings(&[]).remove(0);
    assert!(
        finding["verdict"] == "unknown" && finding["summary"].as_str().unwrap().contains("`allow_private`"),
        "{finding}"
    );
    assert!(listener.accept().is_err());
}
