//! The limits on the time and the size of one read.

use std::fmt::Display;

use tokio::time::Instant;

use super::error::ReadError;
use crate::{model::setting::ByteSize, time::Span};

pub(super) const DEFAULT_TIMEOUT: Span = Span::seconds(30);

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub timeout: Span,
    pub deadline: Instant,
    pub max_size: ByteSize,
}

impl Limits {
    pub fn starting_now(timeout: Span, max_size: ByteSize) -> Self {
        Limits { timeout, deadline: Instant::now() + timeout.to_std(), max_size }
    }

    fn timed_out(&self) -> ReadError {
        ReadError::TimedOut { timeout: self.timeout }
    }

    pub(super) fn too_large(&self, what: impl Display) -> ReadError {
        ReadError::TooLarge { what: what.to_string(), max_size: self.max_size }
    }

    /// Fails once the deadline has passed. Blocking work must call this, because dropping its future does not stop it.
    pub fn check_time(&self) -> Result<(), ReadError> {
        if Instant::now() < self.deadline { Ok(()) } else { Err(self.timed_out()) }
    }

    /// Runs `read`, and drops it at the deadline.
    pub(super) async fn enforce<T>(&self, read: impl Future<Output = Result<T, ReadError>>) -> Result<T, ReadError> {
        match tokio::time::timeout_at(self.deadline, read).await {
            Ok(outcome) => outcome,
            Err(_elapsed) => Err(self.timed_out()),
        }
    }
}
