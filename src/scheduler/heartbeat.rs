//! Fetches `heartbeat_url` while all is well, so that an outside monitor notices when roundsman cannot raise an alarm.
//! It also keeps track of whether that monitor receives the heartbeat, because otherwise nobody is watching.

use std::{
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use chrono::TimeDelta;
use parking_lot::Mutex;

use super::{
    background_task::BackgroundTask,
    ping::{PingError, ping},
};
use crate::{
    config::Config,
    model::{Time, setting::Secret},
    time,
};

const INTERVAL: Duration = Duration::from_secs(60);
/// The first failures are retried this soon, so that one lost fetch does not set off the monitor.
const RETRY_AFTER: Duration = Duration::from_secs(10);
/// Nobody is told of fewer failures in a row than this.
const FAILURES_TO_REPORT: u32 = 3;
/// A monitor that cannot be reached may only be restarting, so it is given this long.
const UNREACHABLE_AFTER: TimeDelta = TimeDelta::minutes(5);

/// Whether the monitor receives the heartbeat.
#[derive(Clone, Default)]
pub enum Reception {
    /// Nothing has been fetched since the start, or too few fetches have failed to tell.
    #[default]
    Unsettled,
    Received,
    NotReceived {
        since: Time,
        cause: PingError,
    },
}

/// The fetches that have failed since the last success.
struct Failures {
    since: Time,
    count: u32,
    /// How many of the latest were refusals.
    refusals: u32,
}

/// What has come of the fetches of one URL.
#[derive(Default)]
struct Fetches {
    failures: Option<Failures>,
    reception: Reception,
}

impl Fetches {
    fn note_failure(&mut self, cause: PingError, now: Time) {
        let failures = self.failures.get_or_insert(Failures { since: now, count: 0, refusals: 0 });
        failures.count += 1;
        failures.refusals = if cause.is_refusal() { failures.refusals + 1 } else { 0 };

        let has_lasted = failures.count >= FAILURES_TO_REPORT && now - failures.since >= UNREACHABLE_AFTER;
        if has_lasted || failures.refusals >= FAILURES_TO_REPORT {
            self.reception = Reception::NotReceived { since: failures.since, cause };
        }
    }

    fn pause(&self) -> Duration {
        let is_in_doubt = self.failures.as_ref().is_some_and(|failures| failures.count < FAILURES_TO_REPORT);
        if is_in_doubt { RETRY_AFTER } else { INTERVAL }
    }
}

#[derive(Default)]
pub struct Heartbeat {
    last_sent: Option<Instant>,
    /// The configuration with which the last heartbeat was sent.
    last_config: Weak<Config>,
    last_url: Option<Secret>,
    fetches: Arc<Mutex<Fetches>>,
    fetch: BackgroundTask,
}

impl Heartbeat {
    pub fn reception(&self) -> Reception {
        self.fetches.lock().reception.clone()
    }

    /// Fetches the URL once in each `INTERVAL`. Call it only while the daemon is doing its job.
    pub fn send_if_due(&mut self, config: Arc<Config>) {
        if self.last_url.as_ref() != config.settings.heartbeat_url() {
            // What came of another URL says nothing about this one.
            *self = Heartbeat { last_url: config.settings.heartbeat_url().cloned(), ..Heartbeat::default() };
        }
        let Some(url) = self.last_url.clone() else { return };
        if !self.fetch.is_idle() || !self.is_due(&config) {
            return;
        }

        self.last_sent = Some(Instant::now());
        self.last_config = Arc::downgrade(&config);
        let fetches = self.fetches.clone();
        self.fetch.start_if_idle(async move {
            match ping(&url, config.settings.ca_file.as_ref()).await {
                Ok(()) => *fetches.lock() = Fetches { failures: None, reception: Reception::Received },
                Err(cause) => {
                    tracing::warn!("cannot fetch `heartbeat_url`: {}", config.secrets.redact(&cause.to_string()));
                    fetches.lock().note_failure(cause, time::now());
                }
            }
        });
    }

    fn is_due(&self, config: &Arc<Config>) -> bool {
        let fetches = self.fetches.lock();
        // Whoever reloads may just have mended the monitor or `ca_file`, and should not wait to hear of it.
        let was_reloaded = self.last_config.as_ptr() != Arc::as_ptr(config);
        let may_be_mended = was_reloaded && fetches.failures.is_some();
        may_be_mended || self.last_sent.is_none_or(|last| last.elapsed() >= fetches.pause())
    }
}
