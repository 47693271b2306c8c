//! Takes queued alerts to their sinks, with one worker for each sink: hours, batching, pacing and retries.

mod dispatcher;
mod health;
mod plan;
mod retry;
mod shared;
mod worker;

pub use dispatcher::Outbox;
pub use retry::backoff;
