//! Sets up the process: logging, limits, the allocator and the runtime.

use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::{CliError, Done, logging};

const WANTED_OPEN_FILES: u64 = 65_536;

/// Sets up the process, and runs a command on a new async runtime.
pub fn run_async(is_daemon: bool, command: impl Future<Output = Done>) -> Done {
    logging::start(is_daemon);
    raise_file_limit();
    tune_allocator();
    let runtime = build_runtime().map_err(|error| CliError::Usage(format!("cannot start: {error}")))?;

    let done = runtime.block_on(command);
    // Dropping the tasks kills the commands that they run. The timeout is for a thread that hangs on a dead mount.
    runtime.shutdown_timeout(Duration::from_millis(500));
    logging::flush();
    done
}

fn build_runtime() -> std::io::Result<tokio::runtime::Runtime> {
    // Few threads are enough, because the work is mostly waiting, and each thread costs memory.
    let workers = std::thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, 4));
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(workers)
        .max_blocking_threads(128)
        .thread_keep_alive(Duration::from_secs(5))
        .enable_all()
        .build()
}

/// Raises the soft limit on open files, as far as the hard limit allows.
fn raise_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    let wanted = limit.maximum.map_or(WANTED_OPEN_FILES, |hard_limit| hard_limit.min(WANTED_OPEN_FILES));
    if limit.current.is_some_and(|current| current < wanted) {
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..limit });
    }
}

/// Keeps memory use low. By default glibc gives each thread its own heap, whose free room no other thread can use, and
/// keeps ever larger freed blocks in it. A single heap would be smaller still, but large runs would fight over its lock.
fn tune_allocator() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: no other thread has started yet.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 2);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 8 << 20);
    }
}
