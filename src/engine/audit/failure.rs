//! Why a run got nothing from its source.

use crate::{sources::ReadError, time::Span};

#[derive(Debug, thiserror::Error)]
pub(super) enum SourceFailure {
    #[error(transparent)]
    Unreadable(#[from] ReadError),
    #[error("{0}")]
    UnreadableTranscripts(String),
    #[error("no complete answer within the job's `timeout` ({0})")]
    TimedOut(Span),
}
