//! Every secret of the configuration is hidden everywhere, however it comes back.

use std::sync::Arc;

use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::support::*;

const TOKEN: &str = "Zq7xK2mVb9TtR4wLp0Ye";
const OTHER_TOKEN: &str = "Hn3+Jd8&Cs5/Ua1Gf6Xo";

/// Asserts that nothing which the daemon has sent, shown, logged or stored holds one of the texts.
#[track_caller]
fn assert_nowhere(texts: &[&str], site: &Site, daemon: &Daemon, hook: &Hook) {
    daemon.drains();
    let mut places = vec![("the alerts", json!(hook.alerts()).to_string())];
    for page in ["/", "/incidents/1", "/jobs/posts", "/metrics", "/api/v1/status", "/api/v1/history"] {
        places.push((page, daemon.page(page).body));
    }
    for file in ["stderr.log", "stdout.log", "state/roundsman.db", "state/roundsman.db-wal"] {
        places.push((file, site.read(file)));
    }
    let checked = site.run(&["check", "--verbose"]);
    places.push(("check", checked.stdout + &checked.stderr));

    for (place, content) in places {
        for text in texts {
            assert!(!content.contains(text), "{text} is in {place}");
        }
    }
}

#[test]
fn one_jobs_password_is_hidden_in_what_another_job_or_a_task_prints() {
    let hook = Hook::new();
    let site = Site::new(&format!(
        "{}[tasks.backup]\n\
         [jobs.db]\nkind = 'stuck'\nenabled = false\n\
         source = {{ kind = 'sql', url = 'postgres://app:${{PW}}@{}:1/app', query = 'SELECT 1' }}\n\
         [jobs.posts]\nkind = 'stuck'\nunknown_runs = 1\nsource = {{ kind = 'command', argv = ['./list'] }}",
        hook.sink("hook"),
        own_address()
    ));
    let site = site.with_env("PW", "hunter2");
    site.script("list", "echo tried hunter2 >&2; exit 1");
    let daemon = site.start();
    hook.wait_for(1);
    site.run(&["exec", "backup", "--", "./list"]).exits(1);

    assert_eq!(hook.wait_for(2)[1]["details"]["output"], json!(["tried ***"]));
    assert!(site.findings(&["posts"])[0]["summary"].as_str().unwrap().ends_with("tried ***"));
    assert_nowhere(&["hunter2"], &site, &daemon, &hook);
}

#[test]
fn a_secret_in_an_inline_item_is_hidden() {
    let hook = Hook::new();
    let platform = Server::new(|request| Reply::new(404, format!("nothing at {}", request.path)));
    let site = Site::new(&format!(
        "{}[jobs.posts]\nkind = 'content'\nprobe = {{ kind = 'http', url = '{}' }}\n\
         source = {{ kind = 'inline', items = [{{ id = 'a', tok = '${{A}}', more = '${{B}}' }}] }}",
        hook.sink("hook"),
        platform.url("/?t={{ item.tok }}&m={{ item.more }}")
    ));
    let site = site.with_env("A", "plainwords").with_env("B", TOKEN);
    let daemon = site.start();
    assert_eq!(hook.wait_for(1)[0]["subject"], "a");
    assert_eq!(platform.requests()[0].path, format!("/?t=plainwords&m={TOKEN}"));
    assert_nowhere(&["plainwords", TOKEN], &site, &daemon, &hook);
}

#[test]
fn a_word_a_folder_or_a_host_from_a_variable_spoils_no_id_or_link() {
    let site = Site::new(
        "[jobs.ids]\nkind = 'staleness'\ninterval = '1h'\nsource = { kind = 'file', path = 'tasks.json' }\n\
         [jobs.other]\nkind = 'stuck'\nsource = { kind = 'command', argv = ['true', '${A}', '${B}', '${C}', '${D}', \
         '${E}/x', 'https://${F}/${A}?x=${A}', '${G}'] }",
    );
    let values = [
        "prod",
        "production",
        "/srv/a1b2c3/backups",
        "db7x2.example.test",
        "https://blog.test/posts",
        "gateway-k8s",
        "eu-west-1",
    ];
    let site = ["A", "B", "C", "D", "E", "F", "G"]
        .iter()
        .zip(values)
        .fold(site, |site, (name, value)| site.with_env(name, value));
    let ids = [
        "https://blog.test/posts/prod/1",
        "https://gateway-k8s/production",
        "/srv/a1b2c3/backups/db",
        "db7x2.example.test",
        "sync-eu-west-1",
    ];
    site.tasks(&ids, &[]);
    assert_eq!(sorted(lines(&site.findings(&["ids"]), &["subject"])), sorted(ids.map(String::from).into()));
}

#[test]
fn ids_that_differ_only_in_their_secret_stay_two_subjects_through_a_rotation() {
    let subjects = |first: &str, second: &str| {
        let site = Site::new(&format!(
            "{}labels = {{}}\n[tasks.t.after]\nexpect = 'true'\nprobe = {{ kind = 'command', argv = ['true', '${{A}}', '${{B}}'] }}",
            site::TASKS_JOB
        ));
        let site = site.with_env("A", first).with_env("B", second);
        site.tasks(&[format!("sync-{first}")], &[&format!("sync-{second}")]);
        site.reasons(&["cron"])
    };
    let before = subjects(TOKEN, OTHER_TOKEN);
    assert!(before.iter().all(|line| line.starts_with("sync-*** #")), "{before:?}");
    assert_eq!(before.len(), 2);
    assert_eq!(subjects("r0tat3d-F1rst-9x", "r0tat3d-S3cond-7y"), before);
}

#[test]
fn an_echo_is_hidden_in_every_encoding_and_when_it_is_cut() {
    const SECRET: &str = "Zq7>?~/\"<x& K2é+mVb9???TtR4";
    let percent = |text: &str| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string();
    let in_json = SECRET.replace('"', "\\\"").replace('/', "\\/").replace('<', "\\u003c").replace('é', "\\u00E9");
    let mut echoes = vec![
        percent(SECRET),
        percent(&percent(SECRET)),
        percent(SECRET).replace("%2F", "/").replace("%3E", "%3e").replace("%20", "+"),
        SECRET.replace('&', "&amp;").replace('<', "&lt;").replace('"', "&#34;").replace('é', "&eacute;"),
        percent(&STANDARD.encode(SECRET)),
        in_json,
        SECRET[..12].to_owned(),
        SECRET[SECRET.len() - 12..].to_owned(),
    ];
    for user in ["", "a:", "ab:", "abc:"] {
        echoes.push(STANDARD.encode(format!("{user}{SECRET}")));
        echoes.push(URL_SAFE_NO_PAD.encode(format!("{user}{SECRET}x")));
    }

    let site = Site::new(
        "[jobs.echo]\nkind = 'stuck'\nsource = { kind = 'command', argv = ['./echo'], env = { A = '${A}' } }",
    );
    let site = site.with_env("A", SECRET);
    site.script("echo", "cat echoed >&2; exit 1");
    let summary = |printed: &str| {
        site.write("echoed", printed);
        site.findings(&[])[0]["summary"].as_str().unwrap().to_owned()
    };
    for echo in echoes {
        let summary = summary(&format!("saw ({echo}) here"));
        assert!(summary.ends_with("saw (***) here"), "{echo} gave {summary}");
    }
    // One of these lengths puts the limit of a quoted line inside the secret.
    for padding in (150..330).step_by(10) {
        let summary = summary(&format!("{} {SECRET}", "x".repeat(padding)));
        assert!(!summary.contains("Zq7>"), "{summary}");
    }
}

#[test]
fn a_kept_row_is_stored_without_its_secret_and_probed_with_the_present_one() {
    let hook = Hook::new();
    let accepted = Arc::new(Mutex::new(TOKEN));
    let platform = Server::new({
        let accepted = accepted.clone();
        move |request| {
            let url = url::Url::parse(&format!("http://platform.test{}", request.path)).unwrap();
            let is_let_in = url.query_pairs().any(|(_, value)| value == *accepted.lock());
            Reply::new(if is_let_in { 200 } else { 404 }, "a post")
        }
    });
    let config = |env: &str| {
        format!(
            "{}[jobs.posts]\nkind = 'content'\nschedule = '1s'\nallow_empty = true\nunknown_runs = 1\n\
             source = {{ kind = 'command', argv = ['cat', 'posts.json'], env = {{ {env} }} }}",
            hook.sink("hook")
        )
    };
    let site = Site::new(&config("A = '${file:token}'"));
    site.write("token", TOKEN);
    site.write("posts.json", json!([{ "id": "p1", "url": platform.url(&format!("/p1?t={TOKEN}")) }]).to_string());
    let daemon = site.start();
    platform.wait_for(1);
    site.write("posts.json", "[]");
    daemon.settles("posts");
    daemon.stop();

    site.write("token", OTHER_TOKEN);
    *accepted.lock() = OTHER_TOKEN;
    let probes_before = platform.requests().len();
    let daemon = site.start();
    platform.wait_for(probes_before + 1);
    daemon.settles("posts");
    hook.expect(&[]);
    assert_nowhere(&[TOKEN, OTHER_TOKEN, "Ua1Gf6Xo"], &site, &daemon, &hook);

    site.configure(&config(""));
    daemon.reload();
    let alert = &hook.wait_for(1)[0];
    assert_eq!(alert["verdict"], "unknown", "{alert}");
    assert!(alert.to_string().contains("a secret that the configuration no longer has"), "{alert}");
}

#[test]
fn a_secret_in_a_note_or_in_a_line_of_the_log_is_hidden() {
    let hook = Hook::new();
    let config = format!("{}headers.X-Own = '${{A}}'\n{}", hook.sink("hook"), site::TASKS_JOB);
    let site = Site::new(&config).with_env("A", TOKEN);
    site.tasks(&["backup"], &[]);
    let daemon = site.start();
    site.run(&["ack", &daemon.incident("backup"), "--note", &format!("tried {TOKEN}")]).exits(0);
    assert_nowhere(&[TOKEN], &site, &daemon, &hook);

    site.configure(&format!("{config}{TOKEN} = 'pasted by mistake'"));
    daemon.reload();
    assert!(site.read("stderr.log").contains("`***`"));
    hook.wait_for(2);
    assert_nowhere(&[TOKEN], &site, &daemon, &hook);
}

#[test]
fn a_password_reaches_its_server_as_it_was_given() {
    let api = Server::new(|_| Reply::json(200, json!([])));
    let url = api.url("/").replace("://", "://audit:${PW}@");
    // None of these holds a host or a port, so a parser that took one for syntax would connect to nothing.
    for (given, meant) in [("a b:%zz", "a b:%zz"), ("p%40ss", "p@ss"), ("100%", "100%")] {
        let site = Site::new(&format!("[jobs.api]\nkind = 'stuck'\nsource = {{ kind = 'http', url = '{url}' }}"));
        site.with_env("PW", given).run(&["check"]).exits(0);
        let login = format!("Basic {}", STANDARD.encode(format!("audit:{meant}")));
        assert_eq!(api.requests().last().unwrap().header("authorization"), login);
    }
}

#[test]
fn a_secret_in_a_runs_params_reaches_its_check_and_nothing_else() {
    let hook = Hook::new();
    let platform = Server::new(|request| Reply::new(if request.path.ends_with(TOKEN) { 200 } else { 404 }, "a post"));
    let site = Site::new(&format!(
        "{}headers.X-Own = '${{A}}'\n[tasks.publish]\nonce = true\n\
         after = {{ expect = 'result.status == 200', probe = {{ kind = 'http', url = '{}' }} }}",
        hook.sink("hook"),
        platform.url("/?t={{ run.params.t }}")
    ));
    let site = site.with_env("A", TOKEN);
    let daemon = site.start();
    let param = format!("t={TOKEN}");
    for _attempt_and_replay in 0..2 {
        site.run(&["exec", "publish", "--key", "k", "--param", &param, "--", "sh", "-c", "echo ran >> log"]).exits(0);
    }
    assert_eq!(site.read("log"), "ran\n");
    assert!(!daemon.page("/api/v1/runs").body.contains(TOKEN));
    assert_nowhere(&[TOKEN], &site, &daemon, &hook);
    hook.expect(&[]);
}
