//! Gives a tick a second, from tokio-cron-scheduler. Jobs are not registered with that library: it freezes a zone's
//! offset, ANDs the day of the month with the weekday, and drops firings under load.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use tokio::{sync::Notify, time::timeout};
use tokio_cron_scheduler::{Job, JobScheduler, JobSchedulerError};
use uuid::Uuid;

const EVERY_SECOND: &str = "* * * * * *";
/// The library counts as stuck once it has not ticked, or not answered a call, for this long.
const WATCHDOG_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Ticks(Arc<Notify>);

impl Ticks {
    pub async fn start() -> anyhow::Result<Ticks> {
        let scheduler = JobScheduler::new().await.context("cannot start the scheduler")?;
        scheduler.start().await.context("cannot start the scheduler")?;

        let ticks = Arc::new(Notify::new());
        tokio::spawn(keep_ticking(scheduler, ticks.clone()));
        Ok(Ticks(ticks))
    }

    /// Waits for the next tick. Ticks that were missed count as one.
    pub async fn next(&mut self) {
        self.0.notified().await;
    }
}

/// Passes on the library's ticks. They stop when the wall clock steps back, so a watchdog on the monotonic clock
/// registers the tick anew.
async fn keep_ticking(scheduler: JobScheduler, ticks: Arc<Notify>) {
    let fired = Arc::new(Notify::new());
    loop {
        let registered = timeout(WATCHDOG_TIMEOUT, register(&scheduler, fired.clone())).await;
        while timeout(WATCHDOG_TIMEOUT, fired.notified()).await.is_ok() {
            ticks.notify_one();
        }

        tracing::warn!("the scheduler's tick went silent; registering it again");
        ticks.notify_one();
        if let Ok(Ok(id)) = registered {
            let _ = timeout(WATCHDOG_TIMEOUT, scheduler.remove(&id)).await;
        }
    }
}

async fn register(scheduler: &JobScheduler, fired: Arc<Notify>) -> Result<Uuid, JobSchedulerError> {
    let job = Job::new(EVERY_SECOND, move |_, _| fired.notify_one())?;
    scheduler.add(job).await
}
