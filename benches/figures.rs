//! Measures the figures in docs/figures.md: `cargo bench`, or `cargo bench -- NAME` for one group.

#[allow(dead_code, unused_imports)]
#[path = "../tests/support/mod.rs"]
mod support;

use std::{
    process::Stdio,
    time::{Duration, Instant},
};

use support::{
    feishu::Feishu,
    site::{LOG_SINK, REPORTER, Ran, TASKS_JOB},
    *,
};

const REPEATS: usize = 3;

fn main() {
    let groups: [(&str, fn()); 9] = [
        ("idle", idle),
        ("jobs", jobs),
        ("storm", storm),
        ("rows", rows),
        ("pages", pages),
        ("status", status),
        ("pings", pings),
        ("deadline", deadline),
        ("exec", exec),
    ];
    let wanted: Vec<String> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    for (name, measure) in
        groups.into_iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|wanted| wanted == name))
    {
        println!("{name}:");
        measure();
    }
}

fn percentile<T: Ord + Copy>(values: &mut [T], percent: usize) -> T {
    values.sort_unstable();
    values[((values.len() * percent).div_ceil(100)).saturating_sub(1)]
}

/// The median wall time of a command, and its highest peak of resident memory, from GNU time.
fn cost(site: &Site, args: &[&str], code: i32, prepare: impl Fn()) -> String {
    let (mut times, mut peak) = (Vec::new(), 0);
    for _ in 0..REPEATS {
        prepare();
        let mut command = std::process::Command::new("/usr/bin/time");
        command
            .args([
                "--quiet",
                "--format=%M",
                "--output=peak",
                env!("CARGO_BIN_EXE_roundsman"),
                "--config=roundsman.toml",
            ])
            .args(args);
        let began = Instant::now();
        let status = command
            .current_dir(site.path(""))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .status()
            .expect("GNU time is not installed");
        times.push(began.elapsed());
        assert_eq!(status.code(), Some(code));
        peak = peak.max(site.read("peak").trim().parse::<u64>().unwrap() / 1024);
    }
    format!("{:.2} s, {peak} MiB", percentile(&mut times, 50).as_secs_f64())
}

fn idle() {
    let site = Site::new("").with_env("ROUNDSMAN_CONFIG", "config/roundsman.toml").with_env("ROUNDSMAN_PORT", 28_787);
    site.run(&["init"]).exits(0);
    let daemon = site.start();
    std::thread::sleep(Duration::from_secs(15));
    println!(
        "  the starter jobs, after 15 s: {} MiB resident, {} MiB at the peak",
        daemon.memory_mib("VmRSS"),
        daemon.memory_mib("VmHWM")
    );
}

fn jobs() {
    const JOBS: usize = 10_000;
    let jobs: String =
        (0..JOBS).map(|n| TASKS_JOB.replace("cron", &format!("job{n}")).replace("'1s'", "'10s'")).collect();
    let site = Site::new(&format!("{LOG_SINK}{jobs}"));
    site.tasks(&[] as &[&str], &["a"]);
    let daemon = site.start();
    for round in 1..=REPEATS {
        // Between two rounds, so that asking does not disturb one.
        std::thread::sleep(Duration::from_secs(if round == 1 { 6 } else { 10 }));
        let recorded = site
            .sqlite("state/roundsman.db")
            .count(&format!("SELECT COUNT(*) FROM jobs WHERE runs = {round} AND pass = 1"));
        let mut lags: Vec<u64> =
            list(&daemon.status()["jobs"]).iter().map(|job| job["lag_ms"].as_u64().unwrap()).collect();
        let [median, p99, worst] = [50, 99, 100].map(|percent| percentile(&mut lags, percent));
        println!(
            "  round {round}: {recorded} of {JOBS} ran; started late by {median} ms (median), {p99} ms (p99), {worst} ms (worst)"
        );
    }
    println!("  {} MiB at the peak", daemon.memory_mib("VmHWM"));
}

fn storm() {
    let (hook, feishu) = (Hook::new(), Feishu::new());
    let site = Site::new(&format!("{}{}{}", hook.sink("hook"), feishu.sink(), TASKS_JOB.replace("'1s'", "'1h'")));
    site.tasks(&(0..2000).map(|n| format!("task{n}")).collect::<Vec<_>>(), &[]);
    let (began, daemon) = (Instant::now(), site.start());
    feishu.wait_for(1);
    daemon.drains();
    let requests = hook.server.requests();
    let took = (requests[requests.len() - 1].at - began).as_secs_f64();
    println!(
        "  2,000 failures: {} Feishu message; {} webhook alerts in {} requests, {took:.2} s after the start",
        feishu.server.requests().len(),
        hook.alerts().len(),
        requests.len()
    );
}

/// A staleness job over a table of tasks, of which `stale` are.
fn task_table(rows: usize, stale: usize) -> Site {
    let site = Site::new(&format!(
        "{LOG_SINK}[jobs.cron]\nkind = 'staleness'\nschedule = '1h'\nsource = {{ kind = 'sql', url = 'sqlite:app.db', query = 'SELECT * FROM tasks' }}\n\
        where = 'item.enabled'\nfields = {{ last_success = 'item.last_run', interval = \"item.minutes ~ 'm'\" }}"
    ));
    site.sqlite("app.db").execute(&format!(
        "CREATE TABLE tasks AS WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {rows}) \
         SELECT 'task-' || i AS name, 1 AS enabled, 60 AS minutes, datetime('now', iif(i <= {stale}, '-1 day', '-1 minute')) AS last_run FROM n"
    ));
    site
}

fn rows() {
    for rows in [100_000, 1_000_000] {
        let site = task_table(rows, rows / 100);
        let forget = || drop(std::fs::remove_dir_all(site.path("state")));
        println!("  {rows} rows, check --json: {}", cost(&site, &["check", "--json"], 1, forget));
        println!("  {rows} rows, check: {}", cost(&site, &["check"], 1, forget));
        println!("  {rows} rows, run --once into a new store: {}", cost(&site, &["run", "--once"], 1, forget));
        println!("  {rows} rows, run --once again: {}", cost(&site, &["run", "--once"], 1, || {}));
    }
}

fn pages() {
    let paragraph = "<section style=\"margin:0 8px;line-height:1.75em\"><p><span style=\"font-size:15px\">巡检任务每天核实已发布的文章是否还在。</span></p></section>";
    let markup = format!("<div id=js_article>{}</div>", paragraph.repeat((1 << 20) / paragraph.len()));
    let page = axum::body::Bytes::from(format!("<script>{}</script>{markup}", "var a = 1;".repeat((2 << 20) / 10)));
    let servers: Vec<Server> =
        std::iter::repeat_n(page, 20).map(|page| Server::new(move |_| Reply::new(200, page.clone()))).collect();
    for hosts in [1, 20] {
        let site = Site::new(
            "[jobs.posts]\nkind = 'content'\npreset = 'wechat'\nrate = 0\nconcurrency = 8\nsource = { kind = 'file', path = 'posts.json' }",
        );
        site.write(
            "posts.json",
            (0..200).map(|n| servers[n % hosts].url(&format!("/s/{n}"))).collect::<Value>().to_string(),
        );
        println!("  200 pages of 3 MiB on {hosts} hosts: {}", cost(&site, &["check"], 0, || {}));
    }
}

fn status() {
    let site = task_table(100_000, 1000);
    let daemon = site.start();
    wait_until("the run", || daemon.entry("jobs", "cron")["fail"] == 1000);
    daemon.drains();
    let report = |name: &str, ask: &dyn Fn()| {
        let timed = |_| {
            let began = Instant::now();
            ask();
            began.elapsed().as_millis()
        };
        let mut times: Vec<u128> = (0..20).map(timed).collect();
        println!(
            "  {name}: {} ms (median), {} ms (worst of 20)",
            percentile(&mut times, 50),
            percentile(&mut times, 100)
        );
    };
    for path in [
        "/",
        "/jobs/cron",
        "/jobs/cron?page=2000",
        "/jobs/cron?q=nothing-matches",
        "/incidents/1000",
        "/history",
        "/metrics",
        "/api/v1/status",
    ] {
        report(path, &|| assert_eq!(daemon.page(path).status, 200));
    }
    report("roundsman status", &|| drop(site.run(&["status"]).exits(1)));
}

fn pings() {
    let tasks: String = (0..1000).map(|n| format!("[tasks.t{n}]\ninterval = '1h'\n")).collect();
    let site = Site::new(&format!("{LOG_SINK}{tasks}"));
    let script =
        format!("request = function() return wrk.format(nil, '/ping/{REPORTER}/t' .. math.random(0, 999)) end");
    site.write("pings.lua", script);
    let daemon = site.start();
    for _ in 0..REPEATS {
        let mut wrk = std::process::Command::new("wrk");
        wrk.args(["-t1", "-c128", "-d5s", "--latency", "-s"]).arg(site.path("pings.lua")).arg(site.url("/"));
        let report = Ran::of(&mut wrk).exits(0).stdout;
        assert!(!report.contains("Non-2xx") && !report.contains("Socket errors"), "{report}");
        let figure = |label| report.lines().find_map(|line| line.trim().strip_prefix(label)).unwrap().trim();
        println!("  {} a second, p99 {}", figure("Requests/sec:"), figure("99%"));
    }
    println!("  {} MiB at the peak", daemon.memory_mib("VmHWM"));
}

fn deadline() {
    let (hook, interval) = (Hook::new(), Duration::from_secs(1));
    let site = Site::new(&format!("{}[tasks.beat]\ninterval = '1s'\nfactor = 1\ngrace = '0s'", hook.sink("hook")));
    let daemon = site.start();
    let sent = Instant::now();
    daemon.page(&format!("/ping/{REPORTER}/beat"));
    let late = hook.server.wait_for(1)[0].at - sent - interval;
    println!("  the alert arrived {} ms after the deadline", late.as_millis());
}

fn exec() {
    let site = Site::new(&format!("{LOG_SINK}[tasks.work]\ninterval = '1h'"));
    let _daemon = site.start();
    let time = |_| {
        let began = Instant::now();
        site.run(&["exec", "work", "--", "true"]).exits(0);
        began.elapsed()
    };
    let mut times: Vec<Duration> = (0..100).map(time).collect();
    let [median, p99] = [50, 99].map(|percent| percentile(&mut times, percent).as_millis());
    println!("  around `true`: {median} ms (median), {p99} ms (p99)");
    for size in ["1M", "4G"] {
        println!(
            "  {size} of output: {}",
            cost(&site, &["exec", "work", "--", "head", "-c", size, "/dev/zero"], 0, || ())
        );
    }
}
