//! Where alerts go. A sink renders a message, sends it and classifies the reply; the outbox alone
//! paces and retries.

mod channel;
mod command;
mod email;
mod feishu;
mod feishu_reply;
mod file;
mod log;
mod mail_recipients;
mod mentions;
mod message;
mod named_locks;
mod openclaw;
mod outcome;
mod payload;
mod post;
#[cfg(test)]
pub mod samples;
mod signing;
mod sink;
mod smtp;
mod splice;
mod webhook;
pub mod wording;

pub use channel::Channel;
pub use log::divert_log_to_stderr;
pub use message::Message;
pub use outcome::{SendError, Setback};
pub use sink::{Sink, SinkKeys};
