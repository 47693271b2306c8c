//! Takes queued alerts to their sinks: holds, batching, pacing and retries. One worker a sink.

mod plan;
mod retry;
mod worker;

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use futures_util::future::join_all;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, watch};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub use retry::backoff;

use crate::{
    config::Config,
    store::{self, LeaseKey, SinkTrouble, Store, Write},
    time,
};

/// The configuration in force, which a reload replaces.
pub type LiveConfig = watch::Receiver<Arc<Config>>;

pub struct Outbox {
    store: Arc<Store>,
    config: LiveConfig,
    node: Arc<str>,
    lines: Mutex<HashMap<String, Arc<SinkHandle>>>,
    stranded: watch::Sender<Vec<String>>,
    workers: TaskTracker,
    closing: CancellationToken,
}

/// What a sink's worker shares with the rest.
#[derive(Default)]
struct SinkHandle {
    news: Notify,
    /// Try parked alerts again, and do not wait out a backoff.
    fresh_start: AtomicBool,
    has_worker: AtomicBool,
    trouble: Mutex<Option<SinkTrouble>>,
}

impl SinkHandle {
    fn trouble(&self) -> MutexGuard<'_, Option<SinkTrouble>> {
        self.trouble.lock()
    }
}

impl Outbox {
    pub async fn open(store: Arc<Store>, config: LiveConfig, node: &str) -> anyhow::Result<Outbox> {
        let troubles = store.sink_troubles().await?.into_iter();
        let lines = troubles
            .map(|(sink, trouble)| (sink, SinkHandle { trouble: Some(trouble).into(), ..SinkHandle::default() }.into()))
            .collect();
        Ok(Outbox {
            store,
            config,
            node: node.into(),
            lines: Mutex::new(lines),
            stranded: Default::default(),
            workers: TaskTracker::new(),
            closing: CancellationToken::new(),
        })
    }

    fn line(&self, sink: &str) -> Arc<SinkHandle> {
        self.lines.lock().entry(sink.to_owned()).or_default().clone()
    }

    fn worker(&self, sink: &str) -> worker::Worker {
        worker::Worker::new(sink, self)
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
        self.store.backlogs().await.iter().for_each(|backlogs| self.note_stranded(backlogs.keys()));
    }

    fn note_stranded<'a>(&self, backed_up: impl Iterator<Item = &'a String>) {
        let config = self.config.borrow().clone();
        self.stranded.send_replace(backed_up.filter(|sink| !config.sinks.contains_key(*sink)).cloned().collect());
    }

    /// Learns of the alerts that other instances have queued, and of how their sinks are doing.
    pub async fn sync(&self) -> store::Result<()> {
        let (backlogs, mut troubles) = (self.store.backlogs().await?, self.store.sink_troubles().await?);
        self.note_stranded(backlogs.keys());
        let config = self.config.borrow().clone();
        for sink in config.sinks.keys() {
            let has_news =
                backlogs.get(sink).map_or_else(|| self.trouble(sink).is_some(), |backlog| backlog.pending > 0);
            match self.store.lease(LeaseKey::Sink(sink)) {
                Some(_) if has_news => self.wake(sink),
                Some(_) => {}
                None => *self.line(sink).trouble() = troubles.remove(sink),
            }
        }
        Ok(())
    }

    /// Lets each worker try once more what is waiting, and waits for them.
    pub async fn close(&self) {
        self.closing.cancel();
        self.workers.close();
        self.workers.wait().await;
    }
}
