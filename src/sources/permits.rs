//! Runs a read when its turn has come. Its `timeout` starts only then.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    path::PathBuf,
    time::Duration,
};

use tokio::sync::Semaphore;

use super::{error::ReadError, limits::Limits};
use crate::{
    model::setting::ByteSize,
    time::Span,
    transport::isolation::{Need, Permit, RunClock, Stagger},
};

/// How many requests to one host may be starting at once, over all jobs.
const MAX_STARTING_PER_HOST: usize = 32;
/// How long a request counts as starting. After this, it no longer holds up the next one.
const STARTING_TIME: Duration = Duration::from_millis(20);

/// A read for which this process had no descriptor or no process is tried again after this long.
const SHORTAGE_PAUSE: Duration = Duration::from_millis(500);
/// A shortage that outlasts this many pauses is reported, because the job is blind for as long as it lasts.
const MAX_SHORTAGE_PAUSES: usize = 120;

/// Hosts are spread over these semaphores by their hash.
static HOSTS: [Semaphore; 256] = [const { Semaphore::const_new(MAX_STARTING_PER_HOST) }; 256];

/// One read, before it has started.
pub(super) struct PlannedRead {
    pub need: Need,
    pub timeout: Span,
    pub max_size: ByteSize,
    /// How long after its deadline the read may still take to clean up.
    pub closing_time: Duration,
}

impl PlannedRead {
    /// Waits for a permit, and then runs `read` until its deadline.
    pub async fn run<T, F>(&self, read: impl Fn(Permit, Limits) -> F) -> Result<T, ReadError>
    where
        F: Future<Output = Result<T, ReadError>>,
    {
        let mut pauses = 0;
        loop {
            match self.run_once(&read).await {
                Err(error) if error.is_shortage() && pauses < MAX_SHORTAGE_PAUSES => pauses += 1,
                outcome => return outcome,
            }
            Box::pin(RunClock::excuse(tokio::time::sleep(SHORTAGE_PAUSE))).await;
        }
    }

    async fn run_once<T, F>(&self, read: &impl Fn(Permit, Limits) -> F) -> Result<T, ReadError>
    where
        F: Future<Output = Result<T, ReadError>>,
    {
        let permit = Permit::acquire(&self.need, self.timeout.to_std()).await?;
        let stagger = match &self.need {
            Need::Host(host) => Some(Stagger::wait(turns_of_host(host), STARTING_TIME).await),
            _ => None,
        };
        let limits = Limits::starting_now(self.timeout, self.max_size);

        // The future is boxed, so that the reads that wait for a permit do not each keep room for it.
        let with_closing = Limits { deadline: limits.deadline + self.closing_time, ..limits };
        let reading = Box::pin(with_closing.enforce(read(permit.clone(), limits)));
        let outcome = match stagger {
            Some(mut stagger) => stagger.hold_during(reading).await,
            None => reading.await,
        };

        if !outcome.as_ref().is_err_and(ReadError::is_timeout) {
            permit.note_answer();
        }
        outcome
    }
}

/// Runs blocking work on one path, such as reading a log, in its turn and within `timeout`.
pub async fn read_path<T: Send + 'static>(
    path: PathBuf,
    timeout: Span,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, ReadError> {
    let permit = Permit::acquire(&Need::path(path), timeout.to_std()).await?;
    let output = tokio::time::timeout(timeout.to_std(), permit.run(work)).await;
    let output = output.map_err(|_elapsed| ReadError::TimedOut { timeout })?;
    permit.note_answer();
    Ok(output)
}

/// Requests to one host are staggered, so that they reuse a quick host's connections instead of each opening its own.
fn turns_of_host(host: &str) -> &'static Semaphore {
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(host);
    &HOSTS[hash as usize % HOSTS.len()]
}
