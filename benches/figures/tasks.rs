//! Work that reports in.

use std::time::{Duration, Instant};

use crate::{
    measure::{REPEATS, cost, percentile},
    support::{
        site::{LOG_SINK, REPORTER, Ran},
        *,
    },
};

pub fn pings() {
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

pub fn deadline() {
    let (hook, interval) = (Hook::new(), Duration::from_secs(1));
    let site = Site::new(&format!("{}[tasks.beat]\ninterval = '1s'\nfactor = 1\ngrace = '0s'", hook.sink("hook")));
    let daemon = site.start();
    let sent = Instant::now();
    daemon.page(&format!("/ping/{REPORTER}/beat"));
    let late = hook.server.wait_for(1)[0].at - sent - interval;
    println!("  the alert arrived {} ms after the deadline", late.as_millis());
}

pub fn exec() {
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
