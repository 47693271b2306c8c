//! Where alerts go. A sink renders a message, sends it and classifies the reply; the outbox alone
//! paces and retries.

mod channel;
mod command;
mod email;
mod feishu;
mod file;
mod log;
mod message;
mod openclaw;
mod outcome;
mod payload;
mod post;
#[cfg(test)]
pub mod samples;
mod sink;
mod splice;
mod webhook;
pub mod wording;

pub use channel::Channel;
pub use log::divert_log_to_stderr;
pub use message::Message;
pub use outcome::SendError;
pub use post::ping;
pub use sink::{Sink, SinkKeys};
