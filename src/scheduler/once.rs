//! A single pass over all jobs, for `run --once`.

use std::sync::Arc;

use super::{
    runs::Runs,
    self_watch::{self, Symptoms},
    timetable::DueRun,
};
use crate::{
    engine::{Engine, Slot},
    model::Tally,
    store::LeaseKey,
    time,
};

/// Runs every job once, and then tries once each alert that is waiting. Returns the verdicts of all the runs.
pub async fn once(engine: Arc<Engine>) -> Tally {
    let config = engine.config();
    let now = time::now();

    let mut due = Vec::new();
    for job in config.jobs.values() {
        if engine.holds_lease(LeaseKey::Job(&job.profile.name)) {
            let next = job.schedule.next(now, now, job.profile.zone);
            due.push(DueRun { job: job.clone(), slot: Slot { due: now, next, is_retry: false } });
        }
    }
    let mut runs = Runs::new(engine.clone());
    runs.launch(due);
    let tally = runs.finish().await;

    // The subjects that a run did not list may have reminders due too.
    for job in engine.due(time::now(), |_| false).send_due {
        engine.send_due(&job).await;
    }
    engine.outbox.flush(config.sinks.keys()).await;

    // A sink that has just failed raises an alert of its own, which goes out through the sinks that work.
    engine.watch_self(|job_state| self_watch::judge(&engine, &Symptoms::default(), job_state)).await;
    let working_sinks = config.sinks.keys().filter(|sink| engine.outbox.trouble(sink).is_none());
    engine.outbox.flush(working_sinks).await;
    tally
}
