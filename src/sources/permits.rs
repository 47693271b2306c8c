//! Taking turns at what is scarce. Without this, 10,000 jobs due together would run out of threads,
//! processes or file descriptors. The wait does not count against a reader's `timeout`.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::LazyLock,
    time::Duration,
};

use rustix::process::{Resource, getrlimit};
use tokio::sync::{Semaphore, SemaphorePermit};

/// How many requests to one host may be starting at once, over all jobs.
const STARTING: usize = 32;
/// After this, a request that is still out no longer holds up the next.
const START: Duration = Duration::from_millis(20);

pub static PROCESSES: Semaphore = Semaphore::const_new(256);
pub static QUERIES: Semaphore = Semaphore::const_new(128);
/// So many that targets which hang leave enough for the rest.
pub static SOCKETS: LazyLock<Semaphore> = LazyLock::new(|| {
    let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    Semaphore::new((files / 2).clamp(16, 32_768) as usize)
});

/// Lets jobs that are due together share a quick host's connections, instead of each opening its own.
pub struct Start(Option<SemaphorePermit<'static>>);

impl Start {
    pub async fn at(host: Option<&str>) -> Start {
        static HOSTS: [Semaphore; 256] = [const { Semaphore::const_new(STARTING) }; 256];
        let Some(host) = host else { return Start(None) };
        let place = BuildHasherDefault::<DefaultHasher>::default().hash_one(host) as usize % HOSTS.len();
        Start(HOSTS[place].acquire().await.ok())
    }

    pub async fn of<T>(self, request: impl Future<Output = T>) -> T {
        let mut request = std::pin::pin!(request);
        if self.0.is_some()
            && let Ok(answer) = tokio::time::timeout(START, &mut request).await
        {
            return answer;
        }
        drop(self);
        request.await
    }
}
