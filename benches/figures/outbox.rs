//! What it costs to deliver a backlog.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use crate::{
    measure::cpu,
    support::{site::TASKS_JOB, *},
};

/// The receiver takes this long, so that the backlog lasts, as it does with a real one.
const ANSWER_AFTER: Duration = Duration::from_millis(100);

pub fn backlog() {
    let small = cpu_per_alert(3_000);
    let large = cpu_per_alert(30_000);
    println!("  CPU for each alert: {} µs of 3,000, and {} µs of 30,000", small.as_micros(), large.as_micros());
    println!("  that is {:.2} times as much", large.div_duration_f64(small));
}

/// Measures the daemon's CPU time from the reload that lets a backlog go until its last alert has arrived.
fn cpu_per_alert(count: usize) -> Duration {
    let arrived = Arc::new(AtomicUsize::new(0));
    let counter = arrived.clone();
    let receiver = Server::new(move |request| {
        std::thread::sleep(ANSWER_AFTER);
        counter.fetch_add(list(&request.json()["data"]["alerts"]).len(), Ordering::SeqCst);
        Reply::new(204, "")
    });

    let job = TASKS_JOB.replace("'1s'", "'1d'");
    let sink = format!("[sinks.hook]\nkind = 'webhook'\nurl = '{}'\n", receiver.url("/"));
    let site = Site::new(&format!("{sink}{job}"));
    site.tasks(&(0..count).map(|n| format!("task{n}")).collect::<Vec<_>>(), &[]);
    receiver.stop();
    let daemon = site.start();
    wait_until("the backlog", || daemon.entry("sinks", "hook")["pending"] == count);

    let before = cpu(daemon.id());
    receiver.start();
    daemon.reload();
    for tenth in 1..=10 {
        wait_until("more alerts", || arrived.load(Ordering::SeqCst) >= count * tenth / 10);
    }
    (cpu(daemon.id()) - before) / count as u32
}
