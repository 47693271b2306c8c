//! The log, which goes to standard error.

use std::io::IsTerminal;

use tracing::{Level, level_filters::LevelFilter};
use tracing_subscriber::{Layer, filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

/// Logs only our own messages, because at debug level libraries log URLs, and URLs hold secrets.
pub fn start(default_level: Level) {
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
