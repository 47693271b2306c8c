//! The one verdict on whether the daemon can do its job. `/healthz`, the heartbeat and systemd's watchdog follow it.

use std::time::Duration;

use chrono::TimeDelta;

use super::runs::Runs;
use crate::{
    engine::{Engine, Loop, StoppedLoop},
    model::Time,
    store::{SinkFault, SinkTrouble},
    time,
};

/// A commit that takes this long is not going to end.
const COMMIT_HUNG_AFTER: Duration = Duration::from_secs(45);
/// A sink that has been down for less than this is only being retried.
const SINK_STUCK_AFTER: TimeDelta = TimeDelta::seconds(30);

/// Why the daemon cannot do its job.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Stall {
    #[error("the scheduler has stopped")]
    Scheduler,
    #[error(transparent)]
    Loop(StoppedLoop),
    #[error("job {0} does not end")]
    Run(String),
    #[error("a commit to the store does not end")]
    Commit,
    #[error("{0}")]
    Store(String),
    #[error("{0}")]
    Outbox(String),
    #[error("alerts reach nobody: the sink {0} is failing, and no other sink that reaches people is open")]
    Sinks(String),
}

impl Stall {
    /// Returns the gravest stall, if there is any. `store_alarm` is the cause of the open alarm about the store.
    pub(super) fn find(engine: &Engine, runs: &Runs, store_alarm: Option<String>) -> Option<Stall> {
        if engine.store.stuck_for() > COMMIT_HUNG_AFTER {
            return Some(Stall::Commit);
        }
        if let Some(cause) = store_alarm {
            return Some(Stall::Store(cause));
        }
        // Audits and alerts go on without reloads, so self-watch reports that loop as it does a rejected reload.
        if let Some(stopped) = engine.loops.stopped().into_iter().find(|stopped| stopped.which() != Loop::Reload) {
            return Some(Stall::Loop(stopped));
        }
        // While the store cannot be written, runs wait for it, and have not hung.
        if let Some(job) = runs.hung_job()
            && engine.store.failure().is_none()
        {
            return Some(Stall::Run(job.to_owned()));
        }
        if let Some(cause) = engine.outbox.stall() {
            return Some(Stall::Outbox(engine.config().secrets.redact(&cause).into_owned()));
        }
        sink_that_cuts_off_alerts(engine).map(Stall::Sinks)
    }

    /// Tells whether systemd should restart the daemon. A restart mends no disk and no receiver, and it would
    /// interrupt the alarm about the store.
    pub(super) fn is_cured_by_restart(&self) -> bool {
        match self {
            Stall::Scheduler | Stall::Loop(_) | Stall::Run(_) | Stall::Commit => true,
            Stall::Store(_) | Stall::Outbox(_) | Stall::Sinks(_) => false,
        }
    }

    /// Tells whether a report or an action would only wait for the store. During any other stall they are taken:
    /// `resend`, for one, is how a stall of the sinks ends.
    pub fn prevents_recording(&self) -> bool {
        match self {
            Stall::Commit | Stall::Store(_) => true,
            Stall::Scheduler | Stall::Loop(_) | Stall::Run(_) | Stall::Outbox(_) | Stall::Sinks(_) => false,
        }
    }
}

/// Returns a sink that is stuck, unless another is open through which a person would hear of that.
fn sink_that_cuts_off_alerts(engine: &Engine) -> Option<String> {
    let config = engine.config();
    let now = time::now();
    let mut stuck = None;
    // A sink that acts carries no alert to a person, so its failure cuts off none.
    for sink in config.sinks.values().filter(|sink| config.is_open(sink, now) && !sink.acts()) {
        let trouble = engine.outbox.trouble(&sink.name);
        if trouble.is_some_and(|trouble| is_stuck(&trouble, now)) {
            stuck = Some(sink.name.clone());
        } else if sink.reaches_people() {
            return None;
        }
    }
    stuck
}

fn is_stuck(trouble: &SinkTrouble, now: Time) -> bool {
    match trouble.fault {
        SinkFault::Refusing => true,
        SinkFault::Down => now - trouble.since >= SINK_STUCK_AFTER,
        SinkFault::Partial | SinkFault::Deferring => false,
    }
}
