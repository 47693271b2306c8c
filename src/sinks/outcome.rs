//! How an attempt to send a message ends.

use std::{fmt::Display, time::Duration};

/// The receiver's answer, or why the attempt was no delivery.
pub type SendResult = Result<String, SendError>;

#[derive(Debug, PartialEq)]
pub enum SendError {
    /// A failure that a later attempt may not meet.
    Transient {
        cause: String,
        retry_after: Option<Duration>,
        /// The receiver is there, so the trouble may be with this one message.
        answered: bool,
    },
    /// A refusal that retrying cannot cure.
    Permanent(String),
    /// Some recipients have it, and the others refused it for good. Sending again would only repeat it.
    Partial(String),
}

impl SendError {
    /// The receiver could not be reached.
    pub(super) fn unanswered(cause: impl Display) -> Self {
        SendError::Transient { cause: cause.to_string(), retry_after: None, answered: false }
    }

    /// The receiver was reached, and may take the message later.
    pub(super) fn not_now(cause: impl Display) -> Self {
        SendError::Transient { cause: cause.to_string(), retry_after: None, answered: true }
    }

    pub(super) fn permanent(cause: impl Display) -> Self {
        SendError::Permanent(cause.to_string())
    }

    /// The template at `key` gives nothing usable for this message.
    pub(super) fn in_template(key: &str, cause: impl Display) -> Self {
        SendError::Permanent(format!("`{key}`: {cause}"))
    }

    pub fn cause(&self) -> &str {
        let (SendError::Transient { cause, .. } | SendError::Permanent(cause) | SendError::Partial(cause)) = self;
        cause
    }

    /// Returns the same failure with its cause reworded.
    pub(super) fn map_cause(mut self, reword: impl FnOnce(&str) -> String) -> Self {
        let (SendError::Transient { cause, .. } | SendError::Permanent(cause) | SendError::Partial(cause)) = &mut self;
        *cause = reword(cause);
        self
    }
}
