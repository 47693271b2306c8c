//! The one task that writes. The writes that arrive during a commit go into the next commit, together.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::anyhow;
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinHandle,
    time::{timeout, timeout_at},
};

use super::{
    commit::WriteConnection,
    error::{Result, WriteFailure, cannot_write, describe, is_fenced},
    loss::LossFlag,
    probe,
    write::Write,
};
use crate::{model::Time, time};

/// A group takes no more writes once it has this many rows, so that nothing waits long behind its commit.
const GROUP_ROWS: usize = 4000;
/// How long unhurried writes wait for others. Jobs that are due together then share a few commits, each of which has to
/// sync the disk.
const LINGER: Duration = Duration::from_millis(25);
const RETRY_AFTER: Duration = Duration::from_millis(500);
/// An idle writer looks this often at whether the store is still in its place.
const CHECK_PLACE_EVERY: Duration = Duration::from_millis(500);
/// After this long without a commit, the writer makes a trial one. With the alarm's own wait, a store that is locked
/// or full is then reported within a minute.
const TRIAL_AFTER_IDLE: Duration = Duration::from_secs(10);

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
    pub fn start(connection: WriteConnection, loss: LossFlag) -> Writer {
        // The channel is unbounded, but each sender waits for its reply before it sends again.
        let (requests, inbox) = mpsc::unbounded_channel();
        let health = Arc::new(Mutex::new(WriterHealth::default()));

        let task = WriterTask { connection, loss, health: health.clone(), last_commit: Instant::now() };
        let serving = tokio::spawn(task.serve(inbox));
        tokio::spawn(report_panic(serving, health.clone()));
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

/// Turns a panic of the writing task into an outage, since no write can succeed after it.
async fn report_panic(serving: JoinHandle<()>, health: Arc<Mutex<WriterHealth>>) {
    if serving.await.is_err_and(|error| error.is_panic()) {
        let cause = "the task that writes has crashed; restart roundsman".to_owned();
        health.lock().failure = Some(WriteFailure { since: time::now(), cause });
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
    is_urgent: bool,
    close: Option<oneshot::Sender<()>>,
}

impl Group {
    /// Starts a group with one request, and adds those that are already waiting until it is full. While all of its writes
    /// are unhurried, it waits a moment for more.
    async fn gather(first: Request, inbox: &mut mpsc::UnboundedReceiver<Request>) -> Group {
        let linger_until = tokio::time::Instant::now() + LINGER;
        let mut group = Group::default();
        group.add(first);
        while group.rows < GROUP_ROWS {
            let next = if group.is_urgent {
                inbox.try_recv().ok()
            } else {
                timeout_at(linger_until, inbox.recv()).await.ok().flatten()
            };
            let Some(request) = next else { break };
            group.add(request);
        }
        group
    }

    fn add(&mut self, request: Request) {
        self.is_urgent |= !matches!(&request, Request::Write(write, _) if write.is_unhurried);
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
    loss: LossFlag,
    last_commit: Instant,
    health: Arc<Mutex<WriterHealth>>,
}

impl WriterTask {
    async fn serve(mut self, mut inbox: mpsc::UnboundedReceiver<Request>) {
        let mut close = None;
        while close.is_none() {
            let first = match timeout(CHECK_PLACE_EVERY, inbox.recv()).await {
                Ok(Some(request)) => request,
                Ok(None) => break,
                Err(_) => {
                    self.check_while_idle().await;
                    continue;
                }
            };
            let group = Group::gather(first, &mut inbox).await;
            self.commit_and_reply(&group.writes, group.replies).await;
            close = group.close;
        }

        self.connection.close(&self.loss).await;
        if let Some(reply) = close {
            let _ = reply.send(());
        }
    }

    async fn check_while_idle(&mut self) {
        let has_failed = self.health.lock().failure.is_some();
        let is_trial_due = has_failed || self.last_commit.elapsed() >= TRIAL_AFTER_IDLE;
        if self.is_in_place().await && is_trial_due {
            // The outcome goes into the writer's health, which is all that a trial is for.
            let _ = self.attempt(&[probe::trial_write()]).await;
        }
    }

    async fn is_in_place(&mut self) -> bool {
        // A look at the files can hang with their mount, just as a commit can.
        self.health.lock().attempt_began = Some(Instant::now());
        let is_in_place = self.connection.is_in_place(&self.loss).await;
        self.health.lock().attempt_began = None;
        is_in_place
    }

    async fn wait_until_in_place(&mut self) {
        while !self.is_in_place().await {
            tokio::time::sleep(CHECK_PLACE_EVERY).await;
        }
    }

    async fn attempt(&mut self, writes: &[Write]) -> Result<()> {
        let began = time::now();
        self.health.lock().attempt_began = Some(Instant::now());
        let outcome = self.connection.commit(writes, &self.loss).await;
        self.health.lock().end_attempt(&outcome, began);
        self.last_commit = Instant::now();
        outcome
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
            self.wait_until_in_place().await;
            let outcome = self.attempt(writes).await;
            // A commit into a file that has just been removed must not be acknowledged.
            self.wait_until_in_place().await;

            match outcome {
                Err(error) if !self.connection.is_permanent(&error) => tokio::time::sleep(RETRY_AFTER).await,
                settled => return settled,
            }
        }
    }
}
