//! The threads on which reads block. They belong to a runtime of their own, so that a read that hangs takes no thread
//! from sinks, reloads or requests, and so that nothing waits for it at the exit.

use std::{sync::LazyLock, time::Duration};

use tokio::{
    runtime::{Builder, Runtime},
    sync::Semaphore,
    task::JoinError,
};
use tokio_util::task::AbortOnDropHandle;

/// The shares are what bounds the threads. This is only far above what they allow.
const MAX_THREADS: usize = 16_384;
const MAX_COMPUTATIONS: usize = 64;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread()
        .worker_threads(1)
        .max_blocking_threads(MAX_THREADS)
        .thread_keep_alive(Duration::from_secs(5))
        .thread_name("reader")
        .enable_all()
        .build()
        .expect("the budget leaves a thread and a few descriptors for the readers' runtime")
});

/// Starts work that may block for ever. The caller must bound how often it does so, as `Permit::run` does.
pub fn on_reader_thread<T, F>(work: F) -> impl Future<Output = T> + use<T, F>
where
    T: Send + 'static,
    F: FnOnce() -> T + Send + 'static,
{
    let task = RUNTIME.spawn_blocking(work);
    async { output_of(task.await) }
}

/// Runs a library's future that uses its runtime's blocking threads, as a database driver does to look up a name.
pub async fn on_reader_runtime<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> T {
    output_of(AbortOnDropHandle::new(RUNTIME.spawn(work)).await)
}

/// Runs a long computation on what has been read, off the async threads. It must do no I/O.
pub async fn compute<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    static COMPUTATIONS: Semaphore = Semaphore::const_new(MAX_COMPUTATIONS);

    let permit = COMPUTATIONS.acquire().await;
    on_reader_thread(move || {
        let _permit = permit;
        work()
    })
    .await
}

/// Awaits a future on a reader's thread.
pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    RUNTIME.handle().block_on(work)
}

/// The runtime never shuts down, so a task that is still awaited can fail only by a panic.
fn output_of<T>(joined: Result<T, JoinError>) -> T {
    joined.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}
