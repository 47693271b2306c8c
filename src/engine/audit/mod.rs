//! Produces a job's findings: gathers its inputs, applies its rule and makes its probes. It records nothing.

mod blocking;
mod failure;
mod given;
mod logs;
mod observer;
mod run;
mod stream;

pub(super) use blocking::{MAX_QUICK_ROWS, off_async_if};
pub(super) use given::run_on;
pub use given::{ANY_SUBJECT, Evidence, MissingAnswer};
pub use observer::Observer;
pub use run::{Coverage, run};
pub(super) use run::{context, node_absent};
