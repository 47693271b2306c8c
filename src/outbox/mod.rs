//! Takes queued alerts to their sinks, with one worker for each sink: hours, batching, pacing and retries.

mod ack_links;
mod backoff;
mod dispatcher;
mod health;
mod plan;
mod retries;
mod shared;
mod trouble;
mod worker;

pub use ack_links::{LinkError, LinkSigner};
pub use backoff::backoff;
pub use dispatcher::Outbox;
pub use plan::plan;
