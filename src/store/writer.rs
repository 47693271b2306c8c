//! The one task that writes. What arrives while it commits goes into the next commit, together.

use std::{
    borrow::Cow,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use anyhow::anyhow;
use sqlx::{AnyConnection, AssertSqlSafe, Connection};
use tokio::sync::{mpsc, oneshot};

use super::{
    Counter, Result, Write,
    write::{Arg, Bulk, bind},
};
use crate::{model::Time, time};

/// Keeps a commit short, so that nothing waits long behind it.
const GROUP_ROWS: usize = 4000;
/// Rows a statement. Few sizes, so that prepared statements are reused.
const BATCHES: [usize; 3] = [64, 8, 1];
const RETRY_AFTER: Duration = Duration::from_millis(500);

#[derive(Debug, Clone)]
pub struct WriteFailure {
    pub since: Time,
    pub cause: String,
}

#[derive(Default)]
struct Pulse {
    failure: Option<WriteFailure>,
    attempt_began: Option<Instant>,
}

enum Order {
    Write(Write, oneshot::Sender<anyhow::Result<()>>),
    Close(oneshot::Sender<()>),
}

#[derive(Clone, Default)]
struct SharedPulse(Arc<Mutex<Pulse>>);

impl SharedPulse {
    fn lock(&self) -> MutexGuard<'_, Pulse> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) struct Writer {
    orders: mpsc::UnboundedSender<Order>,
    pulse: SharedPulse,
}

impl Writer {
    pub fn start(connection: AnyConnection) -> Writer {
        // Unbounded, but each sender waits for its answer before it sends again.
        let (orders, inbox) = mpsc::unbounded_channel();
        let pulse = SharedPulse::default();
        tokio::spawn(serve(connection, inbox, pulse.clone()));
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

async fn serve(mut connection: AnyConnection, mut inbox: mpsc::UnboundedReceiver<Order>, pulse: SharedPulse) {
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
        let together = commit_patiently(&mut connection, &writes, &pulse).await;
        for (write, done) in writes.chunks(1).zip(waiting) {
            // One bad write must not fail the others of its group.
            let outcome =
                if together.is_ok() { Ok(()) } else { commit_patiently(&mut connection, write, &pulse).await };
            let _ = done.send(outcome.map_err(|error| anyhow!("cannot write to the store: {error}")));
        }
    }
    let _ = connection.close().await;
    closing.map(|done| done.send(()));
}

fn sqlite_code(error: &sqlx::Error) -> Option<i32> {
    Some(error.as_database_error()?.code()?.parse::<i32>().ok()? & 0xff)
}

pub(super) fn is_busy(error: &sqlx::Error) -> bool {
    matches!(sqlite_code(error), Some(libsqlite3_sys::SQLITE_BUSY | libsqlite3_sys::SQLITE_LOCKED))
}

/// A fault of the write itself, which waiting cannot cure.
fn is_refusal(error: &sqlx::Error) -> bool {
    use libsqlite3_sys::{SQLITE_CONSTRAINT, SQLITE_ERROR, SQLITE_MISMATCH, SQLITE_RANGE, SQLITE_TOOBIG};
    matches!(
        sqlite_code(error),
        Some(SQLITE_ERROR | SQLITE_CONSTRAINT | SQLITE_MISMATCH | SQLITE_RANGE | SQLITE_TOOBIG)
    )
}

async fn commit_patiently(connection: &mut AnyConnection, writes: &[Write], pulse: &SharedPulse) -> Result<()> {
    while !writes.is_empty() {
        let began = time::now();
        pulse.lock().attempt_began = Some(Instant::now());
        let outcome = commit(connection, writes).await;
        if outcome.is_err() {
            // By hand: after a full disk SQLite has rolled back by itself, which sqlx would not notice.
            let _ = sqlx::raw_sql("ROLLBACK").execute(&mut *connection).await;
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
                cause: error.to_string(),
            });
            *pulse = Pulse { failure, attempt_began: None };
        }
        match outcome {
            Err(error) if !is_refusal(&error) => tokio::time::sleep(RETRY_AFTER).await,
            settled => return settled,
        }
    }
    Ok(())
}

async fn commit(connection: &mut AnyConnection, writes: &[Write]) -> Result<()> {
    sqlx::query("BEGIN IMMEDIATE").execute(&mut *connection).await?;
    let mut tables: Vec<(&Bulk, Vec<&[Arg]>)> = Vec::new();
    for (bulk, row) in writes.iter().flat_map(|write| &write.rows) {
        match tables.iter_mut().find(|(known, _)| std::ptr::eq(*known, *bulk)) {
            Some((_, rows)) => rows.push(row),
            None => tables.push((bulk, vec![row])),
        }
    }
    for (bulk, rows) in tables {
        let mut rest = &rows[..];
        while let Some(size) = BATCHES.into_iter().find(|&size| size <= rest.len()) {
            let sql: Arc<str> = bulk.sql(size, rest[0].len()).into();
            for batch in rest.chunks_exact(size) {
                batch
                    .iter()
                    .copied()
                    .flatten()
                    .fold(sqlx::query(AssertSqlSafe(sql.clone())), bind)
                    .execute(&mut *connection)
                    .await?;
            }
            rest = rest.chunks_exact(size).remainder();
        }
    }
    for (sql, args) in writes.iter().flat_map(|write| &write.statements) {
        let query = sqlx::query(AssertSqlSafe(&**sql)).persistent(matches!(sql, Cow::Borrowed(_)));
        args.iter().fold(query, bind).execute(&mut *connection).await?;
    }
    for (place, name) in Counter::NAMES.into_iter().enumerate() {
        if let Some(highest) = writes.iter().map(|write| write.counters[place]).max().filter(|&highest| highest > 0) {
            let raise = "INSERT INTO counters VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET value = $2 WHERE counters.value < $2";
            sqlx::query(raise).bind(name).bind(highest).execute(&mut *connection).await?;
        }
    }
    sqlx::query("COMMIT").execute(connection).await.map(drop)
}
