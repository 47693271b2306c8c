//! Sets up the process: logging, limits, the allocator and the runtime.

use std::{io::IsTerminal, time::Duration};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing::{Level, level_filters::LevelFilter};
use tracing_subscriber::{Layer, filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use super::{CliError, Done};

const OPEN_FILES: u64 = 65_536;

pub fn run_async(is_daemon: bool, command: impl Future<Output = Done>) -> Done {
    start_logging(if is_daemon { Level::INFO } else { Level::WARN });
    raise_file_limit();
    tune_allocator();
    // The work is mostly waiting, and each thread costs memory.
    let workers = std::thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, 4));
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.worker_threads(workers).max_blocking_threads(128).thread_keep_alive(Duration::from_secs(5));
    let runtime = builder.enable_all().build().map_err(|error| CliError::Usage(format!("cannot start: {error}")))?;
    let done = runtime.block_on(command);
    // Dropping the tasks kills the commands that they run. A read from a dead mount is not waited for.
    runtime.shutdown_timeout(Duration::from_millis(500));
    done
}

/// Only our own messages: at debug level, libraries log URLs, and URLs hold secrets.
fn start_logging(default: Level) {
    let wanted = ["ROUNDSMAN_LOG", "RUST_LOG"]
        .iter()
        .find_map(|name| std::env::var(name).ok()?.rsplit('=').next()?.parse::<LevelFilter>().ok());
    let ours = Targets::new().with_target("roundsman", wanted.unwrap_or(default.into()));
    let layer = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .with_ansi(std::io::stderr().is_terminal())
        .log_internal_errors(false);
    // The journal has its own times.
    let layer = if std::env::var_os("JOURNAL_STREAM").is_some() && !std::io::stderr().is_terminal() {
        layer.without_time().boxed()
    } else {
        layer.boxed()
    };
    // Not `with_filter`: after a library has asked it about a level, that drops the thread's next message.
    let _ = tracing_subscriber::registry().with(layer).with(ours).try_init();
}

fn raise_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    let wanted = limit.maximum.map_or(OPEN_FILES, |most| most.min(OPEN_FILES));
    if limit.current.is_some_and(|current| current < wanted) {
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..limit });
    }
}

/// By default glibc gives each thread a heap of its own, and keeps ever larger freed blocks in them.
fn tune_allocator() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: no other thread has started yet.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 2);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 8 << 20);
    }
}
