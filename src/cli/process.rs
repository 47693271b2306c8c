//! Sets up the process: logging, limits, the allocator and the runtime.

use std::{io::IsTerminal, time::Duration};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing::{Level, level_filters::LevelFilter};
use tracing_subscriber::{Layer, filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use super::{CliError, Done};

const WANTED_OPEN_FILES: u64 = 65_536;

/// Sets up the process, and runs a command on a new async runtime.
pub fn run_async(is_daemon: bool, command: impl Future<Output = Done>) -> Done {
    start_logging(if is_daemon { Level::INFO } else { Level::WARN });
    raise_file_limit();
    tune_allocator();
    let runtime = build_runtime().map_err(|error| CliError::Usage(format!("cannot start: {error}")))?;

    let done = runtime.block_on(command);
    // Dropping the tasks kills the commands that they run. The timeout is for a thread that hangs on a dead mount.
    runtime.shutdown_timeout(Duration::from_millis(500));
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

/// Logs only our own messages, because at debug level libraries log URLs, and URLs hold secrets.
fn start_logging(default_level: Level) {
    let level = level_in_variable("ROUNDSMAN_LOG").or_else(|| level_in_variable("RUST_LOG"));
    let only_ours = Targets::new().with_target("roundsman", level.unwrap_or(default_level.into()));

    let is_terminal = std::io::stderr().is_terminal();
    let layer = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .with_ansi(is_terminal)
        .log_internal_errors(false);
    // systemd's journal adds its own timestamps.
    let is_journal = std::env::var_os("JOURNAL_STREAM").is_some() && !is_terminal;
    let layer = if is_journal { layer.without_time().boxed() } else { layer.boxed() };

    // The filter is a layer of its own. With `with_filter`, a thread's next message is dropped after a library has
    // asked whether a level is enabled.
    let _ = tracing_subscriber::registry().with(layer).with(only_ours).try_init();
}

/// Reads a level from an environment variable whose value is like `debug` or `roundsman=debug`.
fn level_in_variable(name: &str) -> Option<LevelFilter> {
    let value = std::env::var(name).ok()?;
    let level = value.rsplit('=').next()?;
    level.parse().ok()
}

/// Raises the soft limit on open files, as far as the hard limit allows.
fn raise_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    let wanted = limit.maximum.map_or(WANTED_OPEN_FILES, |hard_limit| hard_limit.min(WANTED_OPEN_FILES));
    if limit.current.is_some_and(|current| current < wanted) {
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..limit });
    }
}

/// Keeps memory use low. By default glibc gives each thread its own heap, and keeps ever larger freed blocks in it.
fn tune_allocator() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: no other thread has started yet.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 2);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 8 << 20);
    }
}
