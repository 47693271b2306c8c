//! Clients that race for the keys of a `once` task. At most one of them may get the go-ahead for a key.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread::{scope, sleep},
    time::Duration,
};

use serde_json::json;

use super::client;
use crate::support::{Site, site::REPORTER};

/// How many finished races lie between a key's own race and the one more attempt that it gets later.
const LATE_ATTEMPT_AFTER: usize = 100;

/// What came of all the attempts at one key.
pub struct Race {
    pub key: String,
    pub go_aheads: usize,
    /// The daemon has acknowledged the run's failure, so it owes an alert.
    pub is_failure_recorded: bool,
}

/// What came of one attempt.
#[derive(PartialEq)]
enum Attempt {
    NoGoAhead,
    FailureRecorded,
    FailureUnanswered,
}

impl Race {
    fn note(&mut self, attempt: Attempt) {
        self.go_aheads += usize::from(attempt != Attempt::NoGoAhead);
        self.is_failure_recorded |= attempt == Attempt::FailureRecorded;
    }
}

/// Races for one new key after another, with two clients for each instance.
pub fn race_until(sites: &[Site], is_over: &AtomicBool) -> Vec<Race> {
    let mut races: Vec<Race> = Vec::new();
    while !is_over.load(Ordering::Relaxed) {
        sleep(Duration::from_millis(40));
        let key = format!("k{}", races.len());
        let attempts: Vec<Attempt> = scope(|scope| {
            let clients: Vec<_> = sites.iter().chain(sites).map(|site| scope.spawn(|| attempt(site, &key))).collect();
            clients.into_iter().map(|client| client.join().unwrap()).collect()
        });

        let mut race = Race { key, go_aheads: 0, is_failure_recorded: false };
        for attempt in attempts {
            race.note(attempt);
        }
        races.push(race);

        // A store that forgets a key shows only to a client that asks for it after the fault.
        if let Some(earlier) = races.len().checked_sub(LATE_ATTEMPT_AFTER) {
            let attempt = attempt(&sites[0], &races[earlier].key);
            races[earlier].note(attempt);
        }
    }
    races
}

/// Asks for the key and, given the go-ahead, reports that the work failed.
fn attempt(site: &Site, key: &str) -> Attempt {
    let begun = client::post(site, "runs", REPORTER, json!({ "task": "publish", "key": key }));
    let Some(begun) = begun.filter(|answer| answer.status == 201) else { return Attempt::NoGoAhead };

    let finish = format!("runs/{}/finish", begun.body["run"].as_str().unwrap());
    match client::post(site, &finish, REPORTER, json!({ "ok": false })) {
        Some(answer) if answer.status == 200 => Attempt::FailureRecorded,
        _ => Attempt::FailureUnanswered,
    }
}
