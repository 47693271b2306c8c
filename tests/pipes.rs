//! Standard output and standard error that nobody reads, a terminal without a width, and templates without an end.

use std::{
    fs::File,
    io::{PipeReader, PipeWriter, Read, Write},
    process::{Child, Stdio},
    sync::Arc,
};

use parking_lot::Mutex;
use rustix::{
    fs::{OFlags, fcntl_setfl},
    process::Signal,
};

use crate::support::{
    http::try_fetch,
    site::{READER, Ran, TASKS_JOB, signal},
    *,
};

/// Makes a pipe that has no room for another byte.
fn full_pipe() -> (PipeReader, PipeWriter) {
    let (reader, mut writer) = std::io::pipe().unwrap();
    fcntl_setfl(&writer, OFlags::NONBLOCK).unwrap();
    while writer.write(b"\n").is_ok() {}
    fcntl_setfl(&writer, OFlags::empty()).unwrap();
    (reader, writer)
}

/// Starts to read a pipe, and returns what has come so far.
fn drain(mut reader: PipeReader) -> Arc<Mutex<String>> {
    let text = Arc::new(Mutex::new(String::new()));
    let filled = text.clone();
    std::thread::spawn(move || {
        let mut buffer = [0; 1 << 16];
        while let Ok(length @ 1..) = reader.read(&mut buffer) {
            filled.lock().push_str(&String::from_utf8_lossy(&buffer[..length]));
        }
    });
    text
}

/// A daemon with streams of the test's choice. It is killed when dropped.
struct Piped<'a> {
    site: &'a Site,
    child: Child,
}

impl<'a> Piped<'a> {
    fn start(site: &'a Site, stdout: impl Into<Stdio>, stderr: impl Into<Stdio>) -> Piped<'a> {
        Piped { site, child: site.command(&["run"]).stdout(stdout).stderr(stderr).spawn().unwrap() }
    }

    fn page(&self, path: &str) -> String {
        let login = format!("Bearer {READER}");
        wait_for("a page", || try_fetch("GET", &self.site.url(path), &[("authorization", &login)], "").ok()).body
    }

    fn metric(&self, name: &str) -> f64 {
        self.page("/metrics").lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok()).unwrap()
    }

    fn stop(&mut self) {
        signal(&self.child, Signal::TERM);
        assert_eq!(wait_for("the exit", || self.child.try_wait().unwrap()).code(), Some(0));
    }
}

impl Drop for Piped<'_> {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[test]
fn with_standard_error_full_lines_are_dropped_and_counted_and_alerts_go_out() {
    let hook = Hook::new();
    let site = Site::new(&format!("{}{TASKS_JOB}", hook.sink("hook")));
    site.tasks(&["first"], &["second"]);
    let (reader, writer) = full_pipe();
    let mut daemon = Piped::start(&site, Stdio::null(), writer);
    hook.wait_for(1);

    // The rejected reload logs the name of each variable that is not set, which is more than the queue holds.
    let labels: String = (0..40).map(|number| format!("labels.l{number} = '${{{}}}'\n", "V".repeat(20_000))).collect();
    site.configure(&format!("{}{TASKS_JOB}{labels}", hook.sink("hook")));
    signal(&daemon.child, Signal::HUP);
    wait_until("lines to be dropped", || daemon.metric("roundsman_log_lines_dropped") > 0.0);
    site.tasks(&["first", "second"], &[]);
    wait_until("the next alert", || hook.alerts().iter().any(|alert| alert["subject"] == "second"));

    let log = drain(reader);
    wait_until("the count in the log", || log.lock().contains("log lines were dropped"));
    assert!(log.lock().contains("status page at"));
    daemon.stop();
}

#[test]
fn exit_does_not_wait_for_full_pipes() {
    let hook = Hook::new();
    let site = Site::new(&format!("{}{}timeout = '1s'\n{TASKS_JOB}", hook.sink("hook"), site::LOG_SINK));
    site.tasks(&["first"], &[]);
    let (_reader, writer) = full_pipe();
    let mut daemon = Piped::start(&site, writer.try_clone().unwrap(), writer);
    hook.wait_for(1);
    daemon.stop();
}

#[test]
fn the_last_lines_are_written_in_order_before_the_exit() {
    let site = Site::new(&format!("{}{TASKS_JOB}", site::LOG_SINK));
    site.tasks(&["first"], &[]);
    let ran = site.run(&["run", "--once"]).exits(1);
    assert!(ran.stderr.trim_end().ends_with("0 alerts unsent"), "{}", ran.stderr);

    site.configure("wrong = 1");
    let ran = site.run(&["run"]).exits(2);
    assert!(ran.stderr.contains("`wrong`") && ran.stderr.trim_end().ends_with("has 1 problem"), "{}", ran.stderr);
}

#[test]
fn the_log_sink_on_a_full_pipe_keeps_its_alert_and_prints_it_once() {
    const PENDING: &str = "roundsman_outbox_alerts{sink=\"log\",state=\"pending\"}";
    let hook = Hook::new();
    let site = Site::new(&format!("{}{}timeout = '1s'\n{TASKS_JOB}", hook.sink("hook"), site::LOG_SINK));
    site.tasks(&["first"], &[]);
    let (reader, writer) = full_pipe();
    let daemon = Piped::start(&site, writer, File::create(site.path("stderr.log")).unwrap());
    hook.wait_for(1);
    wait_until("an attempt to time out", || daemon.page("/api/v1/status").contains("no answer within"));
    assert!(daemon.metric(PENDING) >= 1.0);

    let printed = drain(reader);
    wait_until("the delivery", || daemon.metric(PENDING) == 0.0 && printed.lock().contains("incident 1 opened"));
    assert_eq!(printed.lock().matches("incident 1 opened").count(), 1);
}

#[test]
fn the_log_sink_on_a_closed_pipe_has_not_delivered() {
    let site = Site::new(&format!("{}{TASKS_JOB}", site::LOG_SINK));
    site.tasks(&["first"], &[]);
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let ran = Ran::of(site.command(&["run", "--once"]).stdout(writer)).exits(1);
    assert!(ran.stderr.contains("1 alert unsent"), "{}", ran.stderr);
}

#[test]
#[ignore = "needs script, from util-linux"]
fn a_terminal_without_a_width_gets_80_columns() {
    let site = Site::new(TASKS_JOB);
    site.tasks(&["nightly-backup"], &[]);
    let check = format!("stty cols 0 rows 0; '{}' check", env!("CARGO_BIN_EXE_roundsman"));
    let mut script = std::process::Command::new("script");
    script.args(["-qc", &check, "/dev/null"]).env("ROUNDSMAN_CONFIG", site.path("roundsman.toml")).env("NO_COLOR", "1");
    let shown = Ran::of(script.stdin(Stdio::null())).stdout;
    assert!(shown.lines().any(|line| line.contains("nightly-backup") && line.len() > 60), "{shown}");
}

/// Returns all that `check` prints for a job whose command has this template as an argument.
fn check_template(template: &str) -> Ran {
    let job = format!(
        "[jobs.a]\nkind = 'expect'\nprobe = {{ kind = 'command', argv = ['true', '''{template} '''] }}\nexpect = 'true'"
    );
    Site::new(&job).run(&["check"])
}

#[test]
fn a_template_that_would_take_without_bound_is_refused_with_its_limit() {
    let carried = |start: &str, next: &str| {
        format!(
            "{{% set ns = namespace(a={start}) %}}{{% for i in range(100000) %}}{{% set ns.a = {next} %}}{{% endfor %}}{{{{ ns.a }}}}"
        )
    };
    let templates = [
        "{{ 'a' | indent(10**11) }}".into(),
        "{% filter indent(10**11) %}a{% endfilter %}".into(),
        "{{ '%99999999999d' | format(1) }}".into(),
        "{{ '%.2000000000f' | format(1.5) }}".into(),
        "{{ [1] | tojson(indent=10**11) }}".into(),
        "{{ [1] | batch(10**11, 0) }}".into(),
        "{{ [1] | slice(10**11) }}".into(),
        "{{ [1] | batch(100000, 'a' | indent(10**6, true)) }}".into(),
        "{{ range(10**11) | list }}".into(),
        "{% set a = 'a' | indent(10**6, true) %}{{ a | replace(' ', a) }}".into(),
        "{% set a = 'a' | indent(10**6, true) %}{{ range(100000) | join(a) }}".into(),
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}".into(),
        "{% for a in range(99999) %}{{ -1 in range(99999) }}{% endfor %}".into(),
        carried("'a'", "ns.a ~ ns.a"),
        carried("[1]", "ns.a + ns.a"),
        carried("1", "[ns.a, ns.a]"),
        carried("1", "[ns.a]"),
        format!("{{% set a = 1 %}}{}{{{{ a }}}}", "{% set a = {'x': a, 'y': a} %}".repeat(60)),
        format!("{{% with a = 1{} %}}{{{{ a }}}}{{% endwith %}}", ", a = [a, a]".repeat(60)),
        format!("{{{{ 1{} }}}}", " + 1".repeat(100_000)),
        format!("{{{{ {}1{} }}}}", "[".repeat(100_000), "]".repeat(100_000)),
        format!("{{{{ {}1{} }}}}", "(0 < ".repeat(40), " < 2)".repeat(40)),
        format!("{{% if 0 %}}{}{{% endif %}}", "{% elif 0 %}".repeat(100_000)),
    ];
    for template in templates {
        let ran = check_template(&template);
        let said = ran.stdout + &ran.stderr;
        assert!(ran.code > 0 && said.contains("limit"), "{template:.200} gave {}: {said:.500}", ran.code);
    }

    for template in ["{{ 'a' * 10**11 }}", "{{ [1] * 10**11 }}", "{% with a = [1] * 10**8 %}{{ a }}{% endwith %}"] {
        assert!(check_template(template).stdout.contains("cannot compute"), "{template}");
    }
    assert!(check_template(&carried("1", "ns")).stdout.contains("a namespace"));
    for template in [
        "{{ 1.5 | round(2000000000) }} {{ 15 | round(-2000000000) }}".into(),
        carried("[1]", "ns.a | reverse"),
        format!("{{% if 0 %}}{}{{% endif %}}", "{% elif 0 %}".repeat(498)),
        format!("{{{{ {}1{} }}}}", "(".repeat(290), ")".repeat(290)),
    ] {
        assert!(check_template(&template).code >= 0, "{template:.200} ended the process");
    }
}

#[test]
fn ordinary_templates_and_large_documents_are_within_the_limits() {
    check_template(
        "{% set ns = namespace(all=[]) %}{% for a in range(300) %}{% set ns.all = ns.all + [{'n': a}] %}{% endfor %}\
         {% with b = ns.all | map(attribute='n') | batch(7) %}{{ b | tojson(indent=2) | indent(4) }}{% endwith %}\
         {% filter upper %}a{% endfilter %}{% set c | trim %} c {% endset %}{{ c }}",
    )
    .exits(0);

    let site = Site::new(
        "[jobs.a]\nkind = 'stuck'\nsource = { kind = 'file', path = 'a.json', \
         rows = \"result.json | selectattr('n', '>', -1) | selectattr('n', '!=', -1) | selectattr('n', '<', 0) | list\" }",
    );
    site.write("a.json", (0..300_000).map(|n| json!({ "n": n })).collect::<Value>().to_string());
    site.run(&["check"]).exits(0);
}
