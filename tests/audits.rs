//! The kinds, end to end, on an application's own tables.

use std::fs;

use crate::support::{
    site::{LOG_SINK, TASKS_JOB},
    *,
};

/// A post is live, gone or hidden, as its id says.
pub fn platform() -> Server {
    Server::new(|request| match request.path.as_str() {
        "/posts/gone" => Reply::new(404, ""),
        path => Reply::json(200, json!({ "deleted": false, "hidden": path == "/posts/hidden" })),
    })
}

pub fn application_tables() -> String {
    let [minute, hours, day] = [1, 180, 1500].map(|minutes| minutes_ago(minutes).replace('T', " ").replace('Z', ""));
    format!(
        "CREATE TABLE posts (post_id VARCHAR(20), title TEXT, published_at TIMESTAMP NULL);
         INSERT INTO posts VALUES ('live', '新品', '{hours}'), ('gone', 'b', '{hours}'), ('hidden', 'c', '{hours}'), ('old', 'd', '{day}');
         CREATE TABLE cron_tasks (name TEXT, enabled BOOLEAN, interval_minutes INTEGER, last_run TIMESTAMP NULL);
         INSERT INTO cron_tasks VALUES ('backup', TRUE, 60, '{hours}'), ('sync', TRUE, 60, '{minute}'), ('off', FALSE, 60, '{day}');
         CREATE TABLE work (id INTEGER, owner TEXT, progress NUMERIC(5, 2), started_at TIMESTAMP NULL, finished_at TIMESTAMP NULL);
         INSERT INTO work VALUES (1, 'coder', 12.5, '{hours}', NULL), (2, 'coder', 100, '{hours}', '{minute}'), (3, 'writer', 100, '{day}', '{day}');"
    )
}

/// Audits `application_tables`, lets `execute` mend one thing, and checks every alert.
pub fn audit_application(site: &Site, url: &str, mut execute: impl FnMut(&str)) {
    let (hook, platform) = (Hook::new(), platform());
    let source = |query: &str| format!("source = {{ kind = 'sql', url = '{url}', query = '{query}' }}");
    site.configure(&format!(
        "{}[defaults]\nschedule = '1s'\nlabels = {{ team = 'content' }}\n\
         [jobs.posts]\nkind = 'content'\n{}\npublished_within = '24h'\nprobe = {{ kind = 'http', url = '{}' }}\n\
         gone_when = 'result.json.deleted'\nhidden_when = 'result.json.hidden'\n\
         [jobs.cron]\nkind = 'staleness'\n{}\nwhere = 'item.enabled'\n\
         fields = {{ id = 'item.name', last_success = 'item.last_run', interval = \"item.interval_minutes ~ 'm'\" }}\n\
         [jobs.running]\nkind = 'stuck'\n{}\n\
         [jobs.output]\nkind = 'purpose'\n{}\nfields = {{ at = 'item.finished_at' }}\n",
        hook.sink("hook"),
        source("SELECT post_id AS id, title, published_at FROM posts"),
        platform.url("/posts/{{ item.id }}"),
        source("SELECT * FROM cron_tasks"),
        source("SELECT * FROM work WHERE finished_at IS NULL"),
        source("SELECT * FROM work"),
    ));
    let daemon = site.start();
    let opened = sorted(lines(&hook.wait_for(5), &["job", "subject", "level", "reason"]));
    assert_eq!(
        opened,
        [
            "cron backup P3 stale",
            "output writer P3 zero_output",
            "posts gone P2 gone",
            "posts hidden P2 hidden",
            "running 1 P3 slow"
        ]
    );
    execute(&format!(
        "UPDATE cron_tasks SET last_run = '{}' WHERE name = 'backup'",
        minutes_ago(0).replace('T', " ").replace('Z', "")
    ));
    hook.wait_for(6);
    execute("DELETE FROM cron_tasks WHERE name = 'sync'");
    hook.wait_for(7);
    execute("DELETE FROM work WHERE id = 1");
    hook.wait_for(8);
    daemon.settles("running");
    assert_eq!(hook.events()[5..], ["backup resolved", "sync dropped", "1 dropped"]);
    assert!(platform.requests().iter().all(|request| request.path != "/posts/old"));
}

#[test]
pub fn four_kinds_read_sqlite_tables() {
    let site = Site::new("");
    let mut database = site.sqlite("app.db");
    database.execute(&application_tables());
    audit_application(&site, "sqlite:app.db", |sql| database.execute(sql));
}

#[test]
fn an_alert_has_the_documented_shape() {
    let hook = Hook::new();
    let site = Site::new(&format!("{}{TASKS_JOB}labels = {{ team = 'ops' }}", hook.sink("hook")));
    site.tasks(&["backup"], &[]);
    site.run(&["run", "--once"]).exits(1);
    let body = hook.server.requests()[0].json();
    assert!(body["type"] == "roundsman.alerts" && body["timestamp"].as_str().unwrap().ends_with('Z'));
    let alert = &body["data"]["alerts"][0];
    let keys = ["incident", "event", "level", "job", "kind", "subject", "verdict", "reason", "labels", "url"];
    assert_eq!(
        lines(std::slice::from_ref(alert), &keys),
        [format!(r#"1 opened P3 cron staleness backup fail stale {{"team":"ops"}} {}"#, site.url("/incidents/1"))]
    );
    assert_eq!(alert["summary"], "backup has not succeeded for 3h 20m (expected every 1h)");
    assert!(alert["id"].is_string() && alert["since"].is_string() && alert["details"]["deadline"].is_string());
}

#[test]
pub fn a_broken_source_or_row_resolves_nothing_and_is_reported_once() {
    let hook = Hook::new();
    let site = Site::new(&format!("{}{TASKS_JOB}", hook.sink("hook")));
    let once = |code| drop(site.run(&["run", "--once"]).exits(code));
    site.tasks(&["backup"], &["sync"]);
    once(1);
    site.write("tasks.json", "[{\"id\": \"backup\", ");
    once(3);
    assert_eq!(hook.events(), ["backup opened"]);
    site.write("tasks.json", "[]");
    once(3);
    fs::remove_file(site.path("tasks.json")).unwrap();
    once(3);
    // A row with no id may be the subject that seems to have left.
    site.write(
        "tasks.json",
        json!([{ "last_success": minutes_ago(1) }, { "id": "sync", "last_success": minutes_ago(1) }]).to_string(),
    );
    once(3);
    assert_eq!(
        lines(&hook.alerts()[1..], &["subject", "event", "verdict", "reason"]),
        ["- opened unknown empty_source"]
    );
    site.tasks(&["backup"], &["sync"]);
    once(1);
    assert_eq!(hook.events(), ["backup opened", "- opened", "- resolved"]);
}

#[test]
fn check_judges_at_any_time_and_writes_nothing() {
    let hook = Hook::new();
    let site = Site::new(&format!("{}{TASKS_JOB}", hook.sink("hook")));
    site.write("tasks.json", r#"[{"id": "backup", "last_success": "2027-01-05T08:00:00Z"}]"#);
    site.run(&["check", "--at", "2027-01-05 09:30"]).exits(0);
    let expected = json!({"job": "cron", "subject": "backup", "verdict": "fail", "reason": "stale", "level": "P3",
        "summary": "backup has not succeeded for 1h 31m (expected every 1h)",
        "details": {"last_success": "2027-01-05T08:00:00Z", "deadline": "2027-01-05T09:30:00Z"}});
    assert_eq!(
        site.run(&["check", "--json", "--at", "2027-01-05 09:31"]).exits(1).json(),
        json!({ "findings": [expected] })
    );
    site.run(&["check", "--at", "2027-01-05 07:00"]).exits(3);
    assert!(site.run(&["check", "corn"]).exits(2).stderr.contains("did you mean `cron`"));
    assert!(!site.path("state").exists() && hook.alerts().is_empty());
}

#[test]
fn a_deadline_is_counted_from_first_sight_across_restarts() {
    let site = Site::new(&format!("{LOG_SINK}{}", TASKS_JOB.replace("'1h'", "'24h'")));
    site.write("tasks.json", r#"[{"id": "report", "next_run": "tomorrow"}]"#);
    site.run(&["run", "--once"]).exits(0);
    site.run(&["run", "--once"]).exits(0);
    let files = || {
        sorted(
            fs::read_dir(site.path("state"))
                .unwrap()
                .map(|entry| entry.unwrap().file_name().into_string().unwrap())
                .collect(),
        )
    };
    let before = files();
    assert_eq!(site.reasons(&["--at", &minutes_ago(-35 * 60)]), ["report not_due"]);
    assert_eq!(site.reasons(&["--at", &minutes_ago(-36 * 60 - 1)]), ["report never_ran"]);
    assert_eq!(files(), before);
}

#[test]
fn output_is_judged_from_the_files_themselves() {
    let jobs = "[jobs.reports]\nkind = 'purpose'\nsource = { kind = 'files', path = 'out/*/*.md' }\nfields = { owner = 'item.dir' }\n\
                subjects = ['empty', 'good', 'missing', 'old']\n\
                [jobs.backups]\nkind = 'staleness'\ninterval = '12h'\nsource = { kind = 'files', path = 'out/**/*.md' }";
    let site = Site::new(jobs);
    for (name, text, minutes) in
        [("good/a.md", "text", 5), ("empty/a.md", "", 5), ("empty/b.md", "text", 2000), ("old/a.md", "text", 1500)]
    {
        site.write(&format!("out/{name}"), text);
        fs::File::open(site.path(&format!("out/{name}")))
            .unwrap()
            .set_modified((now() - chrono::TimeDelta::minutes(minutes)).into())
            .unwrap();
    }
    assert_eq!(
        sorted(site.reasons(&["reports"])),
        ["empty zero_output", "good productive", "missing zero_output", "old zero_output"]
    );
    assert_eq!(site.reasons(&["backups"]), ["empty stale", "good on_time", "old stale"]);
    fs::remove_dir_all(site.path("out")).unwrap();
    assert_eq!(site.reasons(&[]), ["- source_error", "- source_error"]);
}

#[test]
fn a_running_marker_is_stuck_and_does_not_excuse_staleness() {
    let source = "source = { kind = 'file', path = 'tasks.json' }";
    let site = Site::new(&format!(
        "[jobs.a]\nkind = 'staleness'\ninterval = '1h'\n{source}\n[jobs.b]\nkind = 'stuck'\nlog_dir = '.'\n{source}"
    ));
    let log: String = (1..=30).map(|line| format!("line {line} \x1b[31m\n")).collect();
    site.write("job.log", log);
    site.write(
        "tasks.json",
        json!([{ "id": "t", "last_success": minutes_ago(240), "started_at": minutes_ago(180), "log": "job.log" }])
            .to_string(),
    );
    let findings = site.findings(&[]);
    assert_eq!(lines(&findings, &["reason"]), ["stale", "slow"]);
    let tail = list(&findings[1]["details"]["snapshot"]["log_tail"]);
    assert_eq!((tail.len(), &tail[0]), (20, &json!("line 11 [31m")));

    // Data chooses the path, so it must not be able to put our own files into an alert.
    site.write(
        "tasks.json",
        json!([{ "id": "t", "started_at": minutes_ago(180), "log": "roundsman.toml" }]).to_string(),
    );
    assert!(site.findings(&["b"])[0]["details"]["snapshot"]["log_tail"].to_string().contains("is not a log file"));
}

#[test]
fn claims_are_checked_against_the_database_and_the_file() {
    let receipts =
        "source = { kind = 'file', path = 'receipts.jsonl' }\nwhere = 'item.ok'\nfields = { id = 'item.operation_id' }";
    let site = Site::new(&format!(
        "[jobs.orders]\nkind = 'expect'\n{receipts}\nexpect = \"result.rows | length == 1 and result.rows[0].status == 'completed'\"\n\
         probe = {{ kind = 'sql', url = 'sqlite:shop.db', query = 'SELECT status FROM orders WHERE id = $1', params = ['item.entity_id'] }}\n\
         [jobs.files]\nkind = 'expect'\n{receipts}\nprobe = {{ kind = 'file', path = 'out/{{{{ item.entity_id }}}}' }}\n\
         expect = \"result.md5 == '900150983cd24fb0d6963f7d28e17f72'\"\nmessage = 'wrong hash for {{{{ item.entity_id }}}}'"
    ));
    site.sqlite("shop.db").execute(
        "CREATE TABLE orders (id INTEGER, status TEXT); INSERT INTO orders VALUES (1, 'completed'), (2, 'pending')",
    );
    let receipt = |(id, entity): (&str, Value)| {
        json!({ "operation_id": id, "entity_id": entity, "ok": id != "failed" }).to_string() + "\n"
    };
    site.write(
        "receipts.jsonl",
        [
            ("a", json!(1)),
            ("b", json!("2")),
            ("c", json!("1 OR 1=1")),
            ("d", json!("../shop.db")),
            ("failed", json!(9)),
        ]
        .map(receipt)
        .concat(),
    );
    site.write("out/1", "abc");
    site.write("out/2", "abd");
    let orders = site.findings(&["orders"]);
    assert_eq!(lines(&orders, &["subject", "reason"]), ["a confirmed", "b unmet", "c unmet", "d unmet"]);
    assert!(orders[1]["summary"].as_str().unwrap().contains("status was 'pending'"));
    assert_eq!(orders[1]["details"]["values"]["result.rows[0].status"], "pending");
    let files = site.findings(&["files"]);
    assert_eq!(lines(&files, &["subject", "reason"]), ["a confirmed", "b unmet", "c unmet", "d bad_item"]);
    assert_eq!(files[1]["summary"], "wrong hash for 2");
}

#[test]
fn an_error_in_place_of_an_answer_confirms_nothing() {
    let wall = Server::new(|_| Reply::new(401, "<h1>Sign in</h1>"));
    let job = |name: &str, probe: &str, expect: &str| {
        format!("[jobs.{name}]\nkind = 'expect'\nprobe = {{ {probe} }}\nexpect = \"{expect}\"\n")
    };
    let (cat, page) =
        ("kind = 'command', argv = ['cat', 'app.log']", format!("kind = 'http', url = '{}'", wall.url("/")));
    let jobs = [
        job("a", cat, "'ERROR' not in result.stdout"),
        job("b", cat, "result.exit_code == 0"),
        job("c", &page, "not result.select('.error')"),
        job("d", &page, "result.status == 401"),
        "[jobs.e]\nkind = 'stuck'\nsource = { kind = 'file', path = 'export.csv' }".into(),
    ];
    let site = Site::new(&jobs.concat());
    site.write("export.csv", "ERROR: permission denied for table tasks\n");
    assert_eq!(site.reasons(&[]), ["a unreachable", "b unmet", "c unreachable", "d confirmed", "- source_error"]);
}

#[test]
fn a_captcha_neither_confirms_nor_refutes() {
    let server = Server::new(|request| match request.path.as_str() {
        "/gone" => Reply::new(200, "<title>Page not found</title>"),
        "/login" => Reply::new(200, "<h1>Sign in</h1><div class=g-recaptcha></div>"),
        _ => Reply::new(200, "<title>Just a moment...</title>"),
    });
    for (path, expect, reason) in [
        ("/", "'Error' not in result.text", "unreachable"),
        ("/", "result.status == 200 and not result.select('.error')", "unreachable"),
        ("/", "'In stock' in result.body", "unreachable"),
        ("/gone", "'In stock' in result.body", "unmet"),
        ("/login", "'Sign in' in result.text", "confirmed"),
        ("/login", "result.status == 200", "confirmed"),
    ] {
        let probe = format!("probe = {{ kind = 'http', url = '{}' }}", server.url(path));
        let site = Site::new(&format!("[jobs.a]\nkind = 'expect'\n{probe}\nexpect = \"{expect}\""));
        assert_eq!(site.reasons(&[]), [format!("a {reason}")], "{path} {expect}");
    }
}

#[test]
fn the_starter_checks_work_once_they_are_filled_in() {
    let api = Server::new(|request| match (request.path.as_str(), request.header("authorization")) {
        ("/health", _) => Reply::new(200, "ok"),
        (_, "Bearer good-api-token") => {
            Reply::json(200, json!({ "expires_at": minutes_ago(-30 * 1440), "account_id": "personal" }))
        }
        _ => Reply::new(401, "who?"),
    });
    let site = Site::new(&format!("include = [{:?}]", repository("jobs/expect.toml")));
    site.sqlite("shop.db").execute(&format!(
        "CREATE TABLE signups (email, created_at); INSERT INTO signups VALUES ('t@example.com', '{}')",
        minutes_ago(5)
    ));
    let shop = format!("sqlite:{}", site.path("shop.db").display());
    let site = site.with_env("API_URL", api.url("")).with_env("SHOP_DB", shop).with_env("API_TOKEN", "good-api-token");
    assert_eq!(
        site.reasons(&["account", "health", "signups", "token"]),
        ["account unmet", "health confirmed", "signups unmet", "token confirmed"]
    );
    let site = site.with_env("API_TOKEN", "revoked-api-token");
    assert_eq!(site.reasons(&["account", "token"]), ["account bad_condition", "token unmet"]);
    api.stop();
    assert_eq!(
        lines(&site.findings(&["health", "token"]), &["verdict", "reason"]),
        ["fail unreachable", "unknown unreachable"]
    );
}

#[test]
fn systemd_timers_need_no_fields() {
    let site =
        Site::new("[jobs.timers]\nkind = 'staleness'\nsource = { kind = 'systemd', units = ['backup', 'report*'] }");
    let timer = |name| {
        format!(
            "Id={name}.timer\nLoadState=loaded\nActiveState=active\nActiveEnterTimestamp=Fri 2027-01-01 00:00:00 UTC\nUnit={name}.service\n\
                 TimersCalendar={{ OnCalendar=*-*-* 02:30:00 Asia/Shanghai ; next_elapse=Tue 2027-01-05 18:30:00 UTC }}\nAccuracyUSec=1min\n\n"
        )
    };
    let service = |name, result| {
        format!(
            "Id={name}.service\nActiveState=inactive\nResult={result}\nExecMainExitTimestamp=Mon 2027-01-04 18:31:00 UTC\n\n"
        )
    };
    site.write("timers", timer("backup") + &timer("report"));
    site.write("services", service("backup", "success") + &service("report", "exit-code"));
    site.script("bin/systemctl", "[ \"$TZ\" = UTC ] || exit 1\ncase \"$*\" in *' -- backup.timer report*.timer') cat timers;; *.service) cat services;; esac");
    let path = format!("{}:/usr/bin:/bin", site.path("bin").display());
    let site = site.with_env("PATH", path);
    assert_eq!(site.reasons(&["--at", "2027-01-05 08:00"]), ["backup.timer on_time", "report.timer never_ran"]);
    assert_eq!(site.reasons(&["--at", "2027-01-06 06:32"])[0], "backup.timer stale");
}

#[test]
fn verbose_shows_the_items_and_what_each_probe_saw() {
    let platform = platform();
    let site = Site::new(&format!(
        "[jobs.posts]\nkind = 'content'\nsource = {{ kind = 'inline', items = [{{ slug = 'live' }}] }}\nfields = {{ id = 'item.slug' }}\n\
         probe = {{ kind = 'http', url = '{}' }}\ngone_when = 'result.json.removed'",
        platform.url("/posts/{{ item.id }}")
    ));
    let shown = site.run(&["check", "--verbose"]).exits(3).stdout;
    for part in [
        r#"item 1: {"slug":"live"}"#,
        r#"fields.id: "live""#,
        "`result.json.removed` is missing",
        r#"result.json: {"deleted":false,"hidden":false}"#,
        "/posts/live",
    ] {
        assert!(shown.contains(part), "{part} is not in:\n{shown}");
    }
}
