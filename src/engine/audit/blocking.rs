//! Keeps long computations from holding up other async tasks.

/// Work on more rows than this takes long enough to hold up an async thread.
pub const MAX_QUICK_ROWS: usize = 200;

/// Does the work on this thread. If it is heavy, the thread's other tasks are first handed to another thread.
pub fn off_async_if<T>(is_heavy: bool, work: impl FnOnce() -> T) -> T {
    if is_heavy { tokio::task::block_in_place(work) } else { work() }
}
