//! Fetches `heartbeat_url`, so that someone else notices when we cannot say that we are in trouble.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use chrono::TimeDelta;

use super::Chore;
use crate::{
    config::Config,
    engine::Engine,
    sinks,
    store::{SinkFault, SinkTrouble},
    time,
};

const EVERY: Duration = Duration::from_secs(60);
/// A sink that fails for less than this is only being retried.
const SINK_PATIENCE: TimeDelta = TimeDelta::seconds(30);

#[derive(Default)]
pub struct Heartbeat {
    last: Option<Instant>,
    fetching: Chore,
}

/// A sink is in trouble, and no other is left through which a person would hear of that.
fn delivery_has_stopped(engine: &Engine, config: &Config) -> bool {
    let now = time::now();
    let is_stuck = |trouble: SinkTrouble| match trouble.ailment {
        SinkFault::Refusing => true,
        SinkFault::Down => now - trouble.since >= SINK_PATIENCE,
        SinkFault::Partial => false,
    };
    let open = config.sinks.values().filter(|sink| config.is_open(sink, now));
    let (stuck, working): (Vec<_>, Vec<_>) =
        open.partition(|sink| engine.outbox.trouble(&sink.name).is_some_and(is_stuck));
    !stuck.is_empty() && !working.iter().any(|sink| sink.reaches_people())
}

impl Heartbeat {
    /// Call while audits make progress.
    pub fn heartbeat(&mut self, engine: &Arc<Engine>) {
        let config = engine.config();
        let Some(url) = config.settings.heartbeat_url().cloned() else { return };
        if self.last.is_some_and(|last| last.elapsed() < EVERY) || delivery_has_stopped(engine, &config) {
            return;
        }
        self.last = Some(Instant::now());
        self.fetching.start(async move {
            let fetched = tokio::time::timeout(EVERY / 3, sinks::ping(&url, config.settings.ca_file.as_ref())).await;
            if let Err(cause) = fetched.unwrap_or_else(|_| Err("no answer".into())) {
                tracing::warn!("cannot fetch `heartbeat_url`: {}", config.secrets.redact(&cause));
            }
        });
    }
}
