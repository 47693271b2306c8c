//! How an attempt to send a message ends.

use std::{collections::BTreeSet, fmt::Display, time::Duration};

/// The receiver's answer, or why the attempt was no delivery.
pub type SendResult = Result<String, SendError>;

#[derive(Debug, PartialEq)]
pub enum SendError {
    /// A failure that a later attempt may not meet.
    Transient { cause: String, retry_after: Option<Duration>, setback: Setback },
    /// A refusal that retrying cannot cure.
    Permanent(String),
    /// Some recipients have it, and the others refused it for good. Sending again would only repeat it.
    Partial(String),
}

/// The kinds of failure that may pass.
#[derive(Debug, PartialEq)]
pub enum Setback {
    /// The receiver could not be reached.
    Unanswered,
    /// The receiver is there, so the trouble may be with this one message.
    NotNow,
    /// It is not known whether this refusal may pass. It is retried a few times, and then taken as permanent.
    Unfamiliar,
    /// Some recipients have the message, and those in `owed` may take it later.
    Deferred {
        owed: BTreeSet<String>,
        /// Yet others refused it for good.
        has_refusal: bool,
    },
}

impl Setback {
    pub fn because(self, cause: impl Display) -> SendError {
        SendError::Transient { cause: cause.to_string(), retry_after: None, setback: self }
    }
}

impl SendError {
    /// The receiver could not be reached.
    pub(super) fn unanswered(cause: impl Display) -> Self {
        Setback::Unanswered.because(cause)
    }

    /// The receiver was reached, and may take the message later.
    pub(super) fn not_now(cause: impl Display) -> Self {
        Setback::NotNow.because(cause)
    }

    pub(super) fn permanent(cause: impl Display) -> Self {
        SendError::Permanent(cause.to_string())
    }

    /// Returns those who have yet to get the message, if the others have it.
    pub fn owed(&self) -> Option<&BTreeSet<String>> {
        match self {
            SendError::Transient { setback: Setback::Deferred { owed, .. }, .. } => Some(owed),
            SendError::Transient { .. } | SendError::Permanent(_) | SendError::Partial(_) => None,
        }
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
