//! Fetches `heartbeat_url` while all is well, so that an outside monitor notices when roundsman cannot raise an alarm.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use chrono::TimeDelta;

use super::background_task::BackgroundTask;
use crate::{
    config::Config,
    engine::Engine,
    model::Time,
    sinks,
    store::{SinkFault, SinkTrouble},
    time,
};

const INTERVAL: Duration = Duration::from_secs(60);
const FETCH_TIMEOUT: Duration = Duration::from_secs(20);
/// A sink that has been down for less than this is only being retried.
const SINK_STUCK_AFTER: TimeDelta = TimeDelta::seconds(30);

#[derive(Default)]
pub struct Heartbeat {
    last_sent: Option<Instant>,
    fetch: BackgroundTask,
}

impl Heartbeat {
    /// Fetches the URL once in each `INTERVAL`, unless alerts reach nobody. Call it only while audits make progress.
    pub fn send_if_due(&mut self, engine: &Arc<Engine>) {
        let config = engine.config();
        let Some(url) = config.settings.heartbeat_url().cloned() else { return };
        let is_due = self.last_sent.is_none_or(|last| last.elapsed() >= INTERVAL);
        if !is_due || delivery_has_stopped(engine, &config) {
            return;
        }

        self.last_sent = Some(Instant::now());
        self.fetch.start_if_idle(async move {
            let ping = sinks::ping(&url, config.settings.ca_file.as_ref());
            let cause = match tokio::time::timeout(FETCH_TIMEOUT, ping).await {
                Ok(Ok(_)) => return,
                Ok(Err(cause)) => cause.to_string(),
                Err(_) => "no answer".to_owned(),
            };
            tracing::warn!("cannot fetch `heartbeat_url`: {}", config.secrets.redact(&cause));
        });
    }
}

/// Tells whether a sink is stuck, and no other is open through which a person would hear of that.
fn delivery_has_stopped(engine: &Engine, config: &Config) -> bool {
    let now = time::now();
    let mut any_is_stuck = false;
    for sink in config.sinks.values().filter(|sink| config.is_open(sink, now)) {
        let trouble = engine.outbox.trouble(&sink.name);
        if trouble.is_some_and(|trouble| is_stuck(&trouble, now)) {
            any_is_stuck = true;
        } else if sink.reaches_people() {
            return false;
        }
    }
    any_is_stuck
}

fn is_stuck(trouble: &SinkTrouble, now: Time) -> bool {
    match trouble.fault {
        SinkFault::Refusing => true,
        SinkFault::Down => now - trouble.since >= SINK_STUCK_AFTER,
        SinkFault::Partial => false,
    }
}
