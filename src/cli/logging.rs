//! The log, which goes to standard error.

mod queue;

use std::io::{self, IsTerminal, Write};

use tracing::{Level, level_filters::LevelFilter};
use tracing_subscriber::{Layer, filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

pub use self::queue::flush;
use crate::model::{credentials, log};

/// Logs only our own messages, because at debug level libraries log URLs, and URLs hold secrets.
///
/// A daemon never waits for standard error. Another command does, so that its messages stay in order with its output.
pub fn start(is_daemon: bool) {
    let default_level = if is_daemon { Level::INFO } else { Level::WARN };
    let level = level_in_variable("ROUNDSMAN_LOG").or_else(|| level_in_variable("RUST_LOG"));
    let only_ours = Targets::new().with_target("roundsman", level.unwrap_or(default_level.into()));

    let is_terminal = io::stderr().is_terminal();
    let layer = tracing_subscriber::fmt::layer()
        .with_writer(|| RedactingWriter)
        .with_target(false)
        .with_ansi(is_terminal)
        .log_internal_errors(false);
    // systemd's journal adds its own timestamps.
    let is_journal = std::env::var_os("JOURNAL_STREAM").is_some() && !is_terminal;
    let layer = if is_journal { layer.without_time().boxed() } else { layer.boxed() };

    // The filter is a layer of its own. With `with_filter`, a thread's next message is dropped after a library has
    // asked whether a level is enabled.
    let _ = tracing_subscriber::registry().with(layer).with(only_ours).try_init();

    if is_daemon {
        queue::start();
    }
    // The standard hook would wait for standard error, and show the secrets in a panic's message.
    std::panic::set_hook(Box::new(|panic| {
        let backtrace = std::backtrace::Backtrace::capture();
        let has_backtrace = backtrace.status() == std::backtrace::BacktraceStatus::Captured;
        write(&if has_backtrace {
            format!("roundsman {panic}\n{backtrace}\n")
        } else {
            format!("roundsman {panic}\n")
        });
    }));
}

/// Writes whole lines to standard error, without the configuration's secrets.
pub fn write(lines: &str) {
    queue::write(&log::without_secrets(lines));
}

/// Takes each event of the log, which the formatter hands over in one piece.
struct RedactingWriter;

impl Write for RedactingWriter {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(event);
        // The known secrets go first: one that is masked in part would no longer be found.
        queue::write(&credentials::hide(&log::without_secrets(&text)));
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Reads a level from an environment variable whose value is like `debug` or `roundsman=debug`.
fn level_in_variable(name: &str) -> Option<LevelFilter> {
    let value = std::env::var(name).ok()?;
    let level = value.rsplit('=').next()?;
    level.parse().ok()
}
