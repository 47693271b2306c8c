//! Hostile answers end as `unknown`, within bounded memory, while other jobs go on.

use std::io::Write;

use crate::support::{
    site::{LOG_SINK, TASKS_JOB},
    *,
};

/// A gigabyte of zeros in about a megabyte: one deflate block, repeated.
fn gzip_bomb() -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    let mut block = || {
        encoder.write_all(&vec![0; 1 << 20]).and_then(|()| encoder.flush()).unwrap();
        std::mem::take(encoder.get_mut())
    };
    [block(), block().repeat(1000)].concat()
}

#[test]
fn hostile_answers_are_unknown_and_delay_no_other_job() {
    let bomb = gzip_bomb();
    let server = Server::new(move |request| match request.path.as_str() {
        "/endless" => Reply::endless(),
        "/bomb" => Reply::new(200, bomb.clone()).with("content-encoding", "gzip"),
        "/loop" => Reply::redirect("/loop"),
        "/json" => Reply::new(200, "[".repeat(1 << 20)),
        "/html" => Reply::new(200, "<div>".repeat(1 << 20)),
        "/long" => Reply::new(200, format!("[{}0]", "0,".repeat(1_000_000))),
        _ => Reply::hang(),
    });
    let probe = |name: &str, condition: &str| {
        format!(
            "[jobs.{name}]\nkind = 'content'\nsource = {{ kind = 'inline', items = ['{}/{name}'] }}\ngone_when = \"{condition}\"\n",
            server.url("")
        )
    };
    let source = |name: &str, source: &str| format!("[jobs.{name}]\nkind = 'stuck'\nsource = {{ {source} }}\n");
    let jobs = [
        probe("endless", "false"),
        probe("bomb", "false"),
        probe("loop", "false"),
        probe("json", "result.json.deleted | default(false)"),
        probe("html", "'deleted' in result.text"),
        source("endless_source", &format!("kind = 'http', url = '{}'", server.url("/endless"))),
        source("long", &format!("kind = 'http', url = '{}'", server.url("/long"))),
        source("silent", &format!("kind = 'http', url = '{}', timeout = '1s'", server.url("/silent"))),
        source("chatty", "kind = 'command', argv = ['yes'], max_size = '8MiB'"),
        source("hung", "kind = 'command', argv = ['sh', '-c', 'sleep 600 & echo $! > pid; wait'], timeout = '2s'"),
        source("device", "kind = 'file', path = '/dev/zero', format = 'json'"),
    ];
    let waiting = source("waiting", &format!("kind = 'http', url = '{}', timeout = '10m'", server.url("/silent")));
    let site = Site::new(&format!("{LOG_SINK}{TASKS_JOB}{}{waiting}", jobs.concat()));
    site.tasks(&[] as &[&str], &["a"]);
    let daemon = site.start();
    wait_until("every answer to be unknown", || {
        list(&daemon.status()["jobs"]).iter().filter(|job| job["unknown"] == 1 && job["pass"] == 0).count()
            == jobs.len()
    });
    daemon.runs("cron", 2);
    assert!(daemon.entry("jobs", "waiting")["last_run"].is_null());
    assert!(daemon.memory_mib("VmHWM") < 512, "{} MiB", daemon.memory_mib("VmHWM"));
    for (job, cause) in [
        ("bomb", "max_size"),
        ("endless_source", "256 MiB"),
        ("loop", "10 redirects"),
        ("json", "recursion"),
        ("html", "512 deep"),
        ("long", "1,000,000"),
    ] {
        assert!(daemon.page(&format!("/jobs/{job}")).body.contains(cause), "{job}");
    }
    let state = || std::fs::read_to_string(format!("/proc/{}/stat", site.read("pid").trim())).unwrap_or_default();
    wait_until("the command's child to be killed", || !state().contains("(sleep) S"));
}
