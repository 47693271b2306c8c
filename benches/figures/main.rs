//! Measures the figures in docs/figures.md: `cargo bench`, or `cargo bench -- NAME…` for some groups.

#[allow(dead_code, unused_imports)]
#[path = "../../tests/support/mod.rs"]
mod support;

mod agents;
mod audits;
mod faults;
mod growth;
mod guard;
mod measure;
mod nginx;
mod outbox;
mod peers;
mod scale;
mod tasks;

const GROUPS: &[(&str, fn())] = &[
    ("peers", peers::compare),
    ("peers-tls", peers::compare_over_tls),
    ("growth", growth::tenfold),
    ("scale", scale::three_minutes),
    ("idle", audits::idle),
    ("jobs", audits::jobs),
    ("storm", audits::storm),
    ("outbox", outbox::backlog),
    ("rows", audits::rows),
    ("csv", audits::wide_csv),
    ("sitemap", audits::sitemap),
    ("test", audits::simulated_week),
    ("pages", audits::pages),
    ("status", audits::status),
    ("pings", tasks::pings),
    ("deadline", tasks::deadline),
    ("exec", tasks::exec),
    ("guard", guard::overhead),
    ("failover", faults::failover),
    ("hook", agents::hook),
    ("transcripts", agents::transcripts),
    ("claims", agents::claims),
];
/// These take long, and run only by name.
const LONG_GROUPS: &[(&str, fn())] = &[
    ("soak", scale::soak),
    ("campaign-sqlite", faults::on_sqlite),
    ("campaign-postgres", faults::on_postgres),
    ("campaign-guard", guard::kills),
];

fn main() {
    let wanted: Vec<String> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let named = wanted.iter().map(|name| {
        GROUPS.iter().chain(LONG_GROUPS).find(|(group, _)| group == name).unwrap_or_else(|| panic!("no group `{name}`"))
    });
    for (name, measure) in if wanted.is_empty() { GROUPS.iter().collect() } else { named.collect::<Vec<_>>() } {
        println!("{name}:");
        measure();
    }
}
