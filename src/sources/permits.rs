//! Limits how many reads use a scarce resource at once. Without this, 10,000 jobs that are due together would
//! run out of threads, processes or file descriptors. Waiting for a permit does not count against `timeout`.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::LazyLock,
    time::Duration,
};

use rustix::process::{Resource, getrlimit};
use tokio::sync::{Semaphore, SemaphorePermit};

/// How many requests to one host may be starting at once, over all jobs.
const MAX_STARTING_PER_HOST: usize = 32;
/// How long a request counts as starting. After this, it no longer holds up the next one.
const STARTING_TIME: Duration = Duration::from_millis(20);

pub static PROCESSES: Semaphore = Semaphore::const_new(256);
pub static QUERIES: Semaphore = Semaphore::const_new(128);
/// Half of the file descriptors may be sockets, so that servers that hang leave enough for the others.
pub static SOCKETS: LazyLock<Semaphore> = LazyLock::new(|| {
    let max_open_files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    Semaphore::new((max_open_files / 2).clamp(16, 32_768) as usize)
});
/// Hosts are spread over these semaphores by their hash.
static HOSTS: [Semaphore; 256] = [const { Semaphore::const_new(MAX_STARTING_PER_HOST) }; 256];

/// Permission to start a request to a host.
///
/// It staggers jobs that are due together, so that they reuse a quick host's connections instead of each
/// opening its own.
pub struct HostPermit(Option<SemaphorePermit<'static>>);

impl HostPermit {
    /// Waits for a permit. A request that has no host does not wait.
    pub async fn acquire(host: Option<&str>) -> HostPermit {
        let Some(host) = host else { return HostPermit(None) };
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(host);
        let semaphore = &HOSTS[hash as usize % HOSTS.len()];
        HostPermit(semaphore.acquire().await.ok())
    }

    /// Runs a request, and releases the permit when the request ends or `STARTING_TIME` has passed.
    pub async fn hold_while_starting<T>(self, request: impl Future<Output = T>) -> T {
        let mut request = std::pin::pin!(request);
        if self.0.is_some()
            && let Ok(answer) = tokio::time::timeout(STARTING_TIME, &mut request).await
        {
            return answer;
        }

        drop(self);
        request.await
    }
}
