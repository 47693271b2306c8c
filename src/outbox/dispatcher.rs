//! Starts, wakes and stops the sinks' workers, and knows how each sink is doing.

use std::{
    collections::HashMap,
    sync::{Arc, atomic::Ordering},
};

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    shared::{LiveConfig, SinkHandle, WorkerContext},
    worker::Worker,
};
use crate::{
    store::{self, LeaseKey, SinkTrouble, Store, Write},
    time,
};

pub struct Outbox {
    context: WorkerContext,
    handles: Mutex<HashMap<String, Arc<SinkHandle>>>,
    stranded: Mutex<Vec<String>>,
    workers: TaskTracker,
}

impl Outbox {
    /// Reads the sinks' stored troubles. Nothing is sent before `start` or `flush`.
    pub async fn open(store: Arc<Store>, config: LiveConfig, node: &str) -> anyhow::Result<Outbox> {
        let mut handles = HashMap::new();
        for (sink, trouble) in store.sink_troubles().await? {
            let handle = SinkHandle { trouble: Mutex::new(Some(trouble)), ..SinkHandle::default() };
            handles.insert(sink, Arc::new(handle));
        }

        Ok(Outbox {
            context: WorkerContext { store, config, node: node.into(), closing: CancellationToken::new() },
            handles: Mutex::new(handles),
            stranded: Mutex::default(),
            workers: TaskTracker::new(),
        })
    }

    fn handle(&self, sink: &str) -> Arc<SinkHandle> {
        self.handles.lock().entry(sink.to_owned()).or_default().clone()
    }

    fn new_worker(&self, sink: &str) -> Worker {
        Worker::new(sink, self.handle(sink), self.context.clone())
    }

    /// Gives each sink a worker if it has none. Every sink also resends, since its settings may just have been mended.
    pub fn start(&self) {
        let config = self.context.config();
        for sink in config.sinks.keys() {
            self.resend(sink);
            let had_worker = self.handle(sink).has_worker.swap(true, Ordering::SeqCst);
            if !had_worker {
                self.workers.spawn(self.new_worker(sink).run());
            }
        }
    }

    /// Tells a sink's worker that there are new alerts.
    pub fn wake(&self, sink: &str) {
        self.handle(sink).wake.notify_one();
    }

    /// Has a sink's worker try all that is waiting at once, parked alerts too.
    pub fn resend(&self, sink: &str) {
        self.handle(sink).resend_requested.store(true, Ordering::SeqCst);
        self.wake(sink);
    }

    /// Gives up all that is waiting for a sink.
    pub async fn discard(&self, sink: &str) -> anyhow::Result<()> {
        let mut write = Write::default();
        write.discard(sink, time::now());
        write.sink_trouble(sink, None);
        self.context.store.write(write).await?;

        *self.handle(sink).trouble.lock() = None;
        self.count_stranded().await;
        // This makes the worker forget the retries of the discarded messages.
        self.resend(sink);
        Ok(())
    }

    pub fn trouble(&self, sink: &str) -> Option<SinkTrouble> {
        self.handle(sink).trouble.lock().clone()
    }

    /// Says why the outbox is not turning, if one of its workers is not. A receiver that is down is no such reason.
    pub fn stall(&self) -> Option<String> {
        if self.context.closing.is_cancelled() {
            return None;
        }

        let now = Instant::now();
        let config = self.context.config();
        config.sinks.keys().find_map(|sink| {
            let stall = self.handle(sink).health.lock().stall(now)?;
            Some(format!("nothing is being sent to the sink {sink}: {stall}"))
        })
    }

    /// Makes one attempt at all that waits for these sinks, parked alerts too. `run --once` uses this.
    pub async fn flush(&self, sinks: impl Iterator<Item = &String>) {
        self.context.closing.cancel();

        let mut last_rounds = Vec::new();
        for sink in sinks {
            self.resend(sink);
            last_rounds.push(self.new_worker(sink).run());
        }
        join_all(last_rounds).await;
    }

    /// Lists the sinks that have left the configuration with alerts undelivered, as last counted.
    pub fn stranded(&self) -> Vec<String> {
        self.stranded.lock().clone()
    }

    /// Updates the list of stranded sinks. If the store cannot be read, the list stays as it is.
    pub async fn count_stranded(&self) {
        if let Ok(backlogs) = self.context.store.sinks_with_backlog().await {
            self.set_stranded(backlogs.keys());
        }
    }

    fn set_stranded<'a>(&self, sinks_with_backlog: impl Iterator<Item = &'a String>) {
        let config = self.context.config();
        let stranded = sinks_with_backlog.filter(|sink| !config.sinks.contains_key(*sink)).cloned().collect();
        *self.stranded.lock() = stranded;
    }

    /// Learns of the alerts that other instances have queued, and of how their sinks are doing.
    pub async fn sync(&self) -> store::Result<()> {
        let store = &self.context.store;
        let backlogs = store.sinks_with_backlog().await?;
        let mut stored_troubles = store.sink_troubles().await?;
        self.set_stranded(backlogs.keys());

        let config = self.context.config();
        for sink in config.sinks.keys() {
            let has_work = match backlogs.get(sink) {
                Some(has_pending) => *has_pending,
                // Another instance may have discarded the backlog, and then the worker must clear the trouble.
                None => self.trouble(sink).is_some(),
            };

            let is_ours = store.lease(LeaseKey::Sink(sink)).is_some();
            if !is_ours {
                *self.handle(sink).trouble.lock() = stored_troubles.remove(sink);
            } else if has_work {
                self.wake(sink);
            }
        }
        Ok(())
    }

    /// Lets each worker try once more what is waiting, and waits for them all to end.
    pub async fn close(&self) {
        self.context.closing.cancel();
        self.workers.close();
        self.workers.wait().await;
    }
}
