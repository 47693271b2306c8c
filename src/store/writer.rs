//! The one task that writes. The writes that arrive during a commit go into the next commit, together.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::anyhow;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::{
    commit::WriteConnection,
    error::{Result, WriteFailure, cannot_write, describe, is_fenced},
    write::Write,
};
use crate::{model::Time, time};

/// A group takes no more writes once it has this many rows, so that nothing waits long behind its commit.
const GROUP_ROWS: usize = 4000;
const RETRY_AFTER: Duration = Duration::from_millis(500);

type Reply = oneshot::Sender<anyhow::Result<()>>;

enum Request {
    Write(Write, Reply),
    Close(oneshot::Sender<()>),
}

/// The handle through which the writing task is used.
pub(super) struct Writer {
    requests: mpsc::UnboundedSender<Request>,
    health: Arc<Mutex<WriterHealth>>,
}

impl Writer {
    pub fn start(connection: WriteConnection) -> Writer {
        // The channel is unbounded, but each sender waits for its reply before it sends again.
        let (requests, inbox) = mpsc::unbounded_channel();
        let health = Arc::new(Mutex::new(WriterHealth::default()));

        let task = WriterTask { connection, health: health.clone() };
        tokio::spawn(task.serve(inbox));
        Writer { requests, health }
    }

    pub async fn write(&self, write: Write) -> anyhow::Result<()> {
        if write.is_empty() {
            return Ok(());
        }
        let (reply, outcome) = oneshot::channel();
        let _ = self.requests.send(Request::Write(write, reply));
        outcome.await.unwrap_or_else(|_| Err(anyhow!("the store is closed")))
    }

    /// Waits for the writes that were sent before, and closes the connection.
    pub async fn close(&self) {
        let (reply, closed) = oneshot::channel();
        let _ = self.requests.send(Request::Close(reply));
        let _ = closed.await;
    }

    pub fn failure(&self) -> Option<WriteFailure> {
        self.health.lock().failure.clone()
    }

    pub fn stuck_for(&self) -> Duration {
        self.health.lock().attempt_began.map_or(Duration::ZERO, |began| began.elapsed())
    }
}

#[derive(Default)]
struct WriterHealth {
    failure: Option<WriteFailure>,
    /// When the attempt in progress began, if there is one.
    attempt_began: Option<Instant>,
}

impl WriterHealth {
    /// Records how an attempt ended, and logs the start and the end of an outage.
    fn end_attempt(&mut self, outcome: &Result<()>, began: Time) {
        self.attempt_began = None;
        let earlier = self.failure.take();

        match outcome {
            // The store has answered, so a lost lease is no outage.
            Err(error) if is_fenced(error) => {}
            Err(error) => {
                if earlier.is_none() {
                    tracing::error!("cannot write to the store: {error}");
                }
                let since = earlier.map_or(began, |earlier| earlier.since);
                self.failure = Some(WriteFailure { since, cause: describe(error) });
            }
            Ok(()) => {
                if earlier.is_some() {
                    tracing::info!("the store can be written again");
                }
            }
        }
    }
}

/// The requests that are handled with one commit.
#[derive(Default)]
struct Group {
    writes: Vec<Write>,
    /// One for each write, in the same order.
    replies: Vec<Reply>,
    rows: usize,
    close: Option<oneshot::Sender<()>>,
}

impl Group {
    /// Starts a group with one request, and adds those that are already waiting until it is full.
    fn gather(first: Request, inbox: &mut mpsc::UnboundedReceiver<Request>) -> Group {
        let mut group = Group::default();
        group.add(first);
        while group.rows < GROUP_ROWS {
            let Ok(request) = inbox.try_recv() else { break };
            group.add(request);
        }
        group
    }

    fn add(&mut self, request: Request) {
        match request {
            Request::Write(write, reply) => {
                self.rows += write.size();
                self.writes.push(write);
                self.replies.push(reply);
            }
            Request::Close(reply) => self.close = Some(reply),
        }
    }
}

struct WriterTask {
    connection: WriteConnection,
    health: Arc<Mutex<WriterHealth>>,
}

impl WriterTask {
    async fn serve(mut self, mut inbox: mpsc::UnboundedReceiver<Request>) {
        let mut close = None;
        while close.is_none() {
            let Some(first) = inbox.recv().await else { break };
            let group = Group::gather(first, &mut inbox);
            self.commit_and_reply(&group.writes, group.replies).await;
            close = group.close;
        }

        self.connection.close().await;
        if let Some(reply) = close {
            let _ = reply.send(());
        }
    }

    async fn commit_and_reply(&mut self, writes: &[Write], replies: Vec<Reply>) {
        if writes.is_empty() {
            return;
        }

        let together = self.commit_with_retry(writes).await;
        for (write, reply) in writes.iter().zip(replies) {
            let outcome = match &together {
                Ok(()) => Ok(()),
                // One bad write must not fail the others of its group, so each is tried on its own.
                Err(_) => self.commit_with_retry(std::slice::from_ref(write)).await,
            };
            let _ = reply.send(outcome.map_err(cannot_write));
        }
    }

    /// Tries until the writes are stored, or fail in a way that waiting cannot cure.
    async fn commit_with_retry(&mut self, writes: &[Write]) -> Result<()> {
        loop {
            let began = time::now();
            self.health.lock().attempt_began = Some(Instant::now());
            let outcome = self.connection.commit(writes).await;
            self.health.lock().end_attempt(&outcome, began);

            match outcome {
                Err(error) if !self.connection.is_permanent(&error) => tokio::time::sleep(RETRY_AFTER).await,
                settled => return settled,
            }
        }
    }
}
