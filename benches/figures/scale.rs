//! 100,000 URLs a minute, beside pings and a job whose targets hang.

use std::{
    fs,
    sync::atomic::{AtomicBool, Ordering},
    thread::sleep,
    time::{Duration, Instant},
};

use crate::{
    measure::{cpu, percentile},
    nginx::{Nginx, PORT, content_job},
    support::{site::REPORTER, *},
};

const URLS: usize = 100_000;
const PING_EVERY: Duration = Duration::from_millis(10);

pub fn three_minutes() {
    run(3);
}

pub fn soak() {
    run(20);
}

/// On a fixed timetable, and timed from it, so that a stall counts for every ping that it holds up.
fn ping_until(site: &Site, is_over: &AtomicBool) -> Vec<Duration> {
    let (mut due, mut pings) = (Instant::now(), Vec::new());
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    while !is_over.load(Ordering::Relaxed) {
        let ping = client.get(site.url(&format!("/ping/{REPORTER}/t{}", pings.len() % 10)));
        pings.push(RUNTIME.spawn(async move {
            assert_eq!(ping.send().await.unwrap().status(), 200);
            due.elapsed()
        }));
        due += PING_EVERY;
        sleep(due.saturating_duration_since(Instant::now()));
    }
    pings.into_iter().map(|ping| RUNTIME.block_on(ping).unwrap()).collect()
}

fn run(minutes: u64) {
    let (nginx, hook, hanging) = (Nginx::start(), Hook::new(), Server::new(|_| Reply::hang()));
    let tasks: String = (0..10).map(|n| format!("[tasks.t{n}]\ninterval = '1h'\n")).collect();
    let troubled = content_job("troubled", "1m") + "concurrency = 100\nprobe = { kind = 'http', timeout = '20s' }\n";
    let site = Site::new(&format!("{}{tasks}{}{troubled}", hook.sink("hook"), content_job("posts", "1m")));
    site.write("posts.json", (0..URLS).map(|post| nginx.url(PORT, post)).collect::<Value>().to_string());
    let url = |post| if post % 10 == 0 { hanging.url(&format!("/{post}")) } else { nginx.url(PORT, post) };
    site.write("troubled.json", (0..1000).map(url).collect::<Value>().to_string());

    let (daemon, began, is_over) = (site.start(), Instant::now(), AtomicBool::new(false));
    let mut pings = std::thread::scope(|scope| {
        let pinger = scope.spawn(|| ping_until(&site, &is_over));
        for minute in 1..=minutes {
            // Just before the next round.
            sleep(Duration::from_secs(minute * 60 - 2).saturating_sub(began.elapsed()));
            let size = |name| fs::metadata(site.path(name)).map_or(0.0, |file| file.len() as f64 / f64::from(1 << 20));
            let (posts, took) = (
                daemon.entry("jobs", "posts"),
                site.sqlite("state/roundsman.db")
                    .count("SELECT took FROM runs WHERE job = 'posts' ORDER BY started_at DESC"),
            );
            println!(
                "  minute {minute}: {} passed in {took} ms, started {} ms late; {} MiB resident, {} at the peak; store {:.1} MiB, its log {:.1}",
                posts["pass"],
                posts["lag_ms"],
                daemon.memory_mib("VmRSS"),
                daemon.memory_mib("VmHWM"),
                size("state/roundsman.db"),
                size("state/roundsman.db-wal"),
            );
        }
        is_over.store(true, Ordering::Relaxed);
        pinger.join().unwrap()
    });
    let [median, p99, worst] = [50, 99, 100].map(|percent| percentile(&mut pings, percent).as_secs_f64() * 1000.0);
    println!("  {} pings: {median:.1} ms (median), {p99:.1} ms (p99), {worst:.0} ms (worst)", pings.len());
    println!(
        "  {} of {} probes reached the server; {:.0}% of one core; alerts: {:?}",
        nginx.answers(),
        (URLS as u64 + 900) * minutes,
        100.0 * cpu(daemon.id()).as_secs_f64() / began.elapsed().as_secs_f64(),
        lines(&hook.alerts(), &["job", "event", "reason"])
    );
}
