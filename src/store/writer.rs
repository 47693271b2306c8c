//! The one task that writes. What arrives while it commits goes into the next commit, together.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::anyhow;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{mpsc, oneshot};

use super::{
    Result, Write,
    commit::{Link, is_fenced},
};
use crate::{model::Time, time};

/// Keeps a commit short, so that nothing waits long behind it.
const GROUP_ROWS: usize = 4000;
const RETRY_AFTER: Duration = Duration::from_millis(500);

#[derive(Debug, Clone)]
pub struct WriteFailure {
    pub since: Time,
    pub cause: String,
}

#[derive(Debug, thiserror::Error)]
#[error("another instance has taken over, so nothing was recorded")]
pub struct Fenced;

#[derive(Default)]
struct WriterHealth {
    failure: Option<WriteFailure>,
    attempt_began: Option<Instant>,
}

enum Order {
    Write(Write, oneshot::Sender<anyhow::Result<()>>),
    Close(oneshot::Sender<()>),
}

#[derive(Clone, Default)]
struct SharedWriterHealth(Arc<Mutex<WriterHealth>>);

impl SharedWriterHealth {
    fn lock(&self) -> MutexGuard<'_, WriterHealth> {
        self.0.lock()
    }
}

pub(super) struct Writer {
    orders: mpsc::UnboundedSender<Order>,
    pulse: SharedWriterHealth,
}

impl Writer {
    pub fn start(link: Link) -> Writer {
        // Unbounded, but each sender waits for its answer before it sends again.
        let (orders, inbox) = mpsc::unbounded_channel();
        let pulse = SharedWriterHealth::default();
        tokio::spawn(serve(link, inbox, pulse.clone()));
        Writer { orders, pulse }
    }

    pub async fn write(&self, write: Write) -> anyhow::Result<()> {
        if write.is_empty() {
            return Ok(());
        }
        let (done, outcome) = oneshot::channel();
        let _ = self.orders.send(Order::Write(write, done));
        outcome.await.unwrap_or_else(|_| Err(anyhow!("the store is closed")))
    }

    pub async fn close(&self) {
        let (done, closed) = oneshot::channel();
        let _ = self.orders.send(Order::Close(done));
        let _ = closed.await;
    }

    pub fn failure(&self) -> Option<WriteFailure> {
        self.pulse.lock().failure.clone()
    }

    pub fn stuck_for(&self) -> Duration {
        self.pulse.lock().attempt_began.map_or(Duration::ZERO, |began| began.elapsed())
    }
}

async fn serve(mut link: Link, mut inbox: mpsc::UnboundedReceiver<Order>, pulse: SharedWriterHealth) {
    let mut closing = None;
    while closing.is_none() {
        let Some(first) = inbox.recv().await else { break };
        let (mut writes, mut waiting, mut size) = (Vec::new(), Vec::new(), 0);
        let mut next = Some(first);
        while let Some(order) = next {
            match order {
                Order::Write(write, done) => {
                    size += write.size();
                    writes.push(write);
                    waiting.push(done);
                }
                Order::Close(done) => closing = Some(done),
            }
            next = (size < GROUP_ROWS).then(|| inbox.try_recv().ok()).flatten();
        }
        let together = commit_patiently(&mut link, &writes, &pulse).await;
        for (write, done) in writes.chunks(1).zip(waiting) {
            // One bad write must not fail the others of its group.
            let outcome = if together.is_ok() { Ok(()) } else { commit_patiently(&mut link, write, &pulse).await };
            let explain =
                |error| if is_fenced(&error) { Fenced.into() } else { anyhow!("cannot write to the store: {error}") };
            let _ = done.send(outcome.map_err(explain));
        }
    }
    link.close().await;
    closing.map(|done| done.send(()));
}

async fn commit_patiently(link: &mut Link, writes: &[Write], pulse: &SharedWriterHealth) -> Result<()> {
    while !writes.is_empty() {
        let began = time::now();
        pulse.lock().attempt_began = Some(Instant::now());
        let outcome = link.commit(writes).await;
        if outcome.as_ref().is_err_and(is_fenced) {
            *pulse.lock() = WriterHealth::default();
            return outcome;
        }
        {
            let mut pulse = pulse.lock();
            let earlier = pulse.failure.take();
            match (&outcome, &earlier) {
                (Err(error), None) => tracing::error!("cannot write to the store: {error}"),
                (Ok(()), Some(_)) => tracing::info!("the store can be written again"),
                _ => {}
            }
            let failure = outcome.as_ref().err().map(|error| WriteFailure {
                since: earlier.map_or(began, |earlier| earlier.since),
                cause: super::postgres::describe(error),
            });
            *pulse = WriterHealth { failure, attempt_began: None };
        }
        match outcome {
            Err(error) if !link.has_refused(&error) => tokio::time::sleep(RETRY_AFTER).await,
            settled => return settled,
        }
    }
    Ok(())
}
