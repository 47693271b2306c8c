//! Many jobs, large sources, and the pages over them.

use std::{
    io::Write,
    time::{Duration, Instant},
};

use crate::{
    measure::{REPEATS, cost, percentile},
    support::{
        feishu::Feishu,
        site::{LOG_SINK, TASKS_JOB},
        *,
    },
};

pub fn idle() {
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

pub fn jobs() {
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

pub fn storm() {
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

pub fn rows() {
    for rows in [100_000, 1_000_000] {
        let site = task_table(rows, rows / 100);
        let forget = || drop(std::fs::remove_dir_all(site.path("state")));
        println!("  {rows} rows, check --json: {}", cost(&site, &["check", "--json"], 1, forget));
        println!("  {rows} rows, check: {}", cost(&site, &["check"], 1, forget));
        println!("  {rows} rows, run --once into a new store: {}", cost(&site, &["run", "--once"], 1, forget));
        println!("  {rows} rows, run --once again: {}", cost(&site, &["run", "--once"], 1, || {}));
    }
}

pub fn wide_csv() {
    const COLUMNS: usize = 100;
    let header: String = (2..COLUMNS).map(|column| format!(",c{column}")).collect();
    let last_success = minutes_ago(1);
    for (name, largest) in [("numbers of one digit", 10), ("numbers of up to six digits", 1_000_000)] {
        let row = |n| {
            let cells: String = (2..COLUMNS).map(|_| format!(",{}", fastrand::u32(..largest))).collect();
            format!("task-{n},{last_success}{cells}\n")
        };
        let csv = format!("id,last_success{header}\n{}", (0..100_000).map(row).collect::<String>());
        let site = Site::new(&TASKS_JOB.replace("tasks.json", "tasks.csv"));
        site.write("tasks.csv", &csv);
        let size = csv.len() >> 20;
        println!("  100,000 rows of {COLUMNS} {name}, {size} MiB: {}", cost(&site, &["check", "--json"], 0, || {}));
    }
}

pub fn sitemap() {
    let entry = |n| {
        format!(
            "<url><loc>https://blog.example.com/posts/2027/a-title-of-the-usual-length-{n}/</loc>\
             <lastmod>2024-01-05T08:00:00+08:00</lastmod><changefreq>weekly</changefreq><priority>0.5</priority></url>\n"
        )
    };
    let xml = format!("<?xml version='1.0'?><urlset>{}</urlset>", (0..50_000).map(entry).collect::<String>());
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(xml.as_bytes()).unwrap();

    for (name, body) in [("plain", xml.into_bytes()), ("gzipped", encoder.finish().unwrap())] {
        let body = axum::body::Bytes::from(body);
        let server = Server::new(move |_| Reply::new(200, body.clone()));
        let source = format!("{{ kind = 'http', url = '{}', format = 'feed' }}", server.url("/sitemap"));
        let site =
            Site::new(&format!("[jobs.posts]\nkind = 'expect'\nsource = {source}\nexpect = 'item.published_at < now'"));
        println!("  50,000 URLs, {name}, each judged: {}", cost(&site, &["check", "--json"], 0, || {}));
    }
}

pub fn simulated_week() {
    let site = Site::new(&format!("{LOG_SINK}{}", TASKS_JOB.replace("'1s'", "'1m'")));
    site.write(
        "week.toml",
        "[[tests]]\nname = 'a week'\njob = 'cron'
        [[tests.steps]]\nat = '2027-01-04 00:00'
        items = [{ id = 'late', last_success = '2027-01-04 00:00' }, { id = 'monthly', interval = '30d', last_success = '2027-01-04 00:00' }]
        [[tests.steps]]\nafter = '7d'\nalerts = [{ event = 'opened' }, { event = 'reminder', times = 6 }]",
    );
    println!("  a week of a job that runs every minute: {}", cost(&site, &["test", "week.toml"], 0, || {}));
}

pub fn pages() {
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

/// Gives each of a site's jobs and tasks totals for all the days that are kept. Its daemon must have run, and stopped.
fn fill_daily_totals(site: &Site) {
    site.sqlite("state/roundsman.db").execute(
        "INSERT OR REPLACE INTO daily_totals WITH RECURSIVE ago (days) AS (SELECT 1 UNION ALL SELECT days + 1 FROM ago WHERE days < 400) \
         SELECT name, unixepoch() / 86400 - days, 86000000, 400000, name LIKE 'tasks.%', 0, 0, 0, 0, 1, 400000, 1, 60000, \
         (unixepoch() - days * 86400) * 1000 FROM jobs, ago",
    );
}

pub fn status() {
    const TASKS: usize = 200;
    let site = task_table(100_000, 1000);
    let hook = Hook::new();
    let tasks: String = (0..TASKS).map(|n| format!("[tasks.nightly{n}]\ncron = '0 2 * * *'\n")).collect();
    // `[server]` is the last table so far.
    site.append("roundsman.toml", format!("\nack_links = true\n{}{tasks}", hook.sink("hook")));
    let daemon = site.start();
    wait_until("the run", || daemon.entry("jobs", "cron")["fail"] == 1000);
    for n in 0..TASKS {
        site.run(&["report", &format!("nightly{n}"), "--ok"]).exits(0);
    }
    daemon.drains();
    daemon.stop();
    fill_daily_totals(&site);
    println!(
        "  {} days of totals in all",
        site.sqlite("state/roundsman.db").count("SELECT COUNT(*) FROM daily_totals")
    );

    let daemon = site.start();
    daemon.drains();
    let link = lines(&hook.wait_for(1)[..1], &["url"]).remove(0);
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
        "/jobs/tasks.nightly0",
        "/incidents/1000",
        &link[link.find("/ack/").unwrap()..],
        "/history",
        "/history?subject=nothing-matches",
        "/metrics",
        "/api/v1/status",
    ] {
        report(path, &|| assert_eq!(daemon.page(path).status, 200));
    }
    report("roundsman status", &|| drop(site.run(&["status"]).exits(1)));
    for period in ["30d", "400d"] {
        report(&format!("roundsman summary, {period}"), &|| drop(site.run(&["summary", "--period", period]).exits(0)));
    }
}
