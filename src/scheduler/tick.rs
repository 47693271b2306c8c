//! A tick a second, from tokio-cron-scheduler. Jobs are not registered with it: it freezes a zone's
//! offset, ANDs the day of the month with the weekday, and drops firings under load.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use tokio::sync::Notify;
use tokio_cron_scheduler::{Job, JobScheduler};

const SILENCE: Duration = Duration::from_secs(3);

pub struct Ticks(Arc<Notify>);

impl Ticks {
    pub async fn start() -> anyhow::Result<Ticks> {
        let scheduler = JobScheduler::new().await.context("cannot start the scheduler")?;
        scheduler.start().await.context("cannot start the scheduler")?;
        let ticks = Arc::new(Notify::new());
        tokio::spawn(keep_ticking(scheduler, ticks.clone()));
        Ok(Ticks(ticks))
    }

    pub async fn next(&mut self) {
        self.0.notified().await;
    }
}

/// The tick goes silent when the clock steps back, so a watchdog on the monotonic clock registers it anew.
async fn keep_ticking(scheduler: JobScheduler, ticks: Arc<Notify>) {
    let fired = Arc::new(Notify::new());
    loop {
        let fire = fired.clone();
        let register = async { scheduler.add(Job::new("* * * * * *", move |_, _| fire.notify_one())?).await };
        let registered = tokio::time::timeout(SILENCE, register).await;
        while tokio::time::timeout(SILENCE, fired.notified()).await.is_ok() {
            ticks.notify_one();
        }
        tracing::warn!("the scheduler's tick went silent; registering it again");
        ticks.notify_one();
        if let Ok(Ok(id)) = registered {
            let _ = tokio::time::timeout(SILENCE, scheduler.remove(&id)).await;
        }
    }
}
