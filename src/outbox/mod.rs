//! Takes queued alerts to their sinks: holds, batching, pacing and retries. One worker a sink.

mod plan;
mod retry;
mod worker;

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
};

use futures_util::future::join_all;
use tokio::sync::{Notify, watch};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub use retry::backoff;

use crate::{
    config::Config,
    store::{SinkTrouble, Store, Write},
    time,
};

/// The configuration in force, which a reload replaces.
pub type LiveConfig = watch::Receiver<Arc<Config>>;

pub struct Outbox {
    store: Arc<Store>,
    config: LiveConfig,
    lines: Mutex<HashMap<String, Arc<Line>>>,
    stranded: watch::Sender<Vec<String>>,
    workers: TaskTracker,
    closing: CancellationToken,
}

/// What a sink's worker shares with the rest.
#[derive(Default)]
struct Line {
    news: Notify,
    /// Try parked alerts again, and do not wait out a backoff.
    fresh_start: AtomicBool,
    has_worker: AtomicBool,
    trouble: Mutex<Option<SinkTrouble>>,
}

impl Line {
    fn trouble(&self) -> MutexGuard<'_, Option<SinkTrouble>> {
        self.trouble.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Outbox {
    pub async fn open(store: Arc<Store>, config: LiveConfig) -> anyhow::Result<Outbox> {
        let troubles = store.sink_troubles().await?.into_iter();
        let lines = troubles
            .map(|(sink, trouble)| (sink, Line { trouble: Some(trouble).into(), ..Line::default() }.into()))
            .collect();
        Ok(Outbox {
            store,
            config,
            lines: Mutex::new(lines),
            stranded: Default::default(),
            workers: TaskTracker::new(),
            closing: CancellationToken::new(),
        })
    }

    fn line(&self, sink: &str) -> Arc<Line> {
        self.lines.lock().unwrap_or_else(PoisonError::into_inner).entry(sink.to_owned()).or_default().clone()
    }

    fn worker(&self, sink: &str) -> worker::Worker {
        worker::Worker::new(sink, self.store.clone(), self.config.clone(), self.line(sink), self.closing.clone())
    }

    /// Gives every sink a worker, and a fresh start: its settings may just have been mended.
    pub fn start(&self) {
        let config = self.config.borrow().clone();
        for sink in config.sinks.keys() {
            self.resend(sink);
            if !self.line(sink).has_worker.swap(true, Ordering::SeqCst) {
                self.workers.spawn(self.worker(sink).run());
            }
        }
    }

    /// There are new alerts for this sink.
    pub fn wake(&self, sink: &str) {
        self.line(sink).news.notify_one();
    }

    pub fn resend(&self, sink: &str) {
        self.line(sink).fresh_start.store(true, Ordering::SeqCst);
        self.wake(sink);
    }

    /// Gives up all that is waiting for a sink.
    pub async fn discard(&self, sink: &str) -> anyhow::Result<()> {
        let mut write = Write::default();
        write.discard(sink, time::now());
        write.sink_trouble(sink, None);
        self.store.write(write).await?;
        *self.line(sink).trouble() = None;
        self.count_stranded().await;
        self.resend(sink);
        Ok(())
    }

    pub fn trouble(&self, sink: &str) -> Option<SinkTrouble> {
        self.line(sink).trouble().clone()
    }

    /// For `run --once`: tries once what waits for these sinks, parked alerts too.
    pub async fn flush(&self, sinks: impl Iterator<Item = &String>) {
        self.closing.cancel();
        join_all(sinks.inspect(|sink| self.resend(sink)).map(|sink| self.worker(sink).run())).await;
    }

    /// The sinks that have left the configuration with alerts undelivered, as last counted.
    pub fn stranded(&self) -> Vec<String> {
        self.stranded.borrow().clone()
    }

    pub async fn count_stranded(&self) {
        if let Ok(backlogs) = self.store.backlogs().await {
            let config = self.config.borrow().clone();
            self.stranded.send_replace(backlogs.into_keys().filter(|sink| !config.sinks.contains_key(sink)).collect());
        }
    }

    /// Lets each worker try once more what is waiting, and waits for them.
    pub async fn close(&self) {
        self.closing.cancel();
        self.workers.close();
        self.workers.wait().await;
    }
}
