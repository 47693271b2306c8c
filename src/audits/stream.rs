//! The shape of a job kind that follows agents' transcripts and keeps its position in them.
//!
//! A run has three steps. It is opened under the job's lock, takes each new turn with the lock released, and is
//! judged under the lock again.

use std::sync::Arc;

use super::{Context, Outcome, Past, memory::StreamPosition};
use crate::{
    agents::transcripts::{Scanned, Turn},
    model::Time,
};

/// The rule of a kind that is fed the new turns of transcripts instead of rows.
pub trait StreamRule: Sync {
    /// Starts a run from what earlier runs remembered.
    fn open<'a>(&'a self, past: &dyn Past, context: &'a Context) -> Box<dyn StreamRun + 'a>;
}

/// One run of a [`StreamRule`]. It does no I/O.
pub trait StreamRun: Send {
    /// Returns the position from which the transcripts are to be read.
    fn start(&self) -> Arc<StreamPosition>;

    /// Returns the time before which an answer that nothing has followed counts as the end of its turn.
    fn settled_before(&self) -> Time;

    /// Takes the next turn. `changed_at` is when its transcript last changed, for a turn that has no times.
    fn take(&mut self, turn: &Turn, changed_at: Time);

    /// Ends the run. `past` may have changed since `open`. The outcome's `memory` holds the new position.
    fn judge(self: Box<Self>, scanned: Scanned, past: &dyn Past) -> Outcome;
}
