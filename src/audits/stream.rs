//! The shape of a job kind that follows agents' transcripts and keeps its position in them.
//!
//! A run has three steps. It is opened under the job's lock, takes each new turn with the lock released, and is
//! judged under the lock again. This file also has what such kinds share: the position, ids and the scan's trouble.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use chrono::TimeDelta;
use sha2::{Digest, Sha256};

use super::{Context, Memory, Outcome, Past, emptiness, grouping, item::Item, memory::StreamPosition};
use crate::{
    agents::{
        claims::{History, Lexicon},
        review::Problem,
        transcripts::{Cursors, Delivery, Scanned, Turn},
    },
    model::{Finding, Time, say},
};

/// Where a transcript marks no end, a turn is over once nothing has followed its answer for this long.
pub(super) const TURN_SETTLES_AFTER: TimeDelta = TimeDelta::minutes(5);
/// How many bytes of a hash make a subject's id.
pub(super) const ID_BYTES: usize = 6;
/// How long a closed subject is remembered, so that a copy of its transcript does not bring it back.
const REMEMBER_CLOSED_FOR: TimeDelta = TimeDelta::days(7);

/// The rule of a kind that is fed the new turns of transcripts instead of rows.
pub trait StreamRule: Sync {
    /// Says whether the rule takes turns in parts or whole.
    fn delivery(&self) -> Delivery;

    /// Starts a run from what earlier runs remembered.
    fn open<'a>(&'a self, past: &dyn Past, context: &'a Context, lexicon: &'a Lexicon) -> Box<dyn StreamRun + 'a>;
}

/// One run of a [`StreamRule`]. It does no I/O.
pub trait StreamRun: Send {
    /// Returns the position from which the transcripts are to be read.
    fn start(&self) -> Arc<StreamPosition>;

    /// Returns the time before which an answer that nothing has followed counts as the end of its turn.
    fn settled_before(&self) -> Time;

    /// Takes the next turn. `changed_at` is when its transcript last changed, for a turn that has no times.
    fn take(&mut self, turn: &Turn, changed_at: Time);

    /// After the last turn, returns the turns whose answers are to be compared with the files on the disk.
    fn file_checks(&mut self) -> Vec<FileCheck> {
        Vec::new()
    }

    /// Takes the problems that one of those comparisons found, or why the files could not be read.
    fn take_file_check(&mut self, _check: &FileCheck, _found: Result<Vec<Problem>, String>) {}

    /// Ends the run. `past` may have changed since `open`. The outcome's `memory` holds the new position.
    fn judge(self: Box<Self>, scanned: Scanned, past: &dyn Past) -> Outcome;
}

/// A turn that is to be checked with its folder in view. The engine does that, because a rule reads no files.
pub struct FileCheck {
    pub turn: Turn,
    pub history: History,
    pub folder: PathBuf,
    pub(super) ended_at: Time,
}

impl StreamPosition {
    /// Returns where the job's last run stopped, or where its first one starts.
    pub(super) fn resume(past: &dyn Past, lookback: TimeDelta, now: Time) -> Arc<StreamPosition> {
        if let Memory::Reading(position) = past.job_memory() {
            return position.clone();
        }
        Arc::new(StreamPosition { horizon: now - lookback, began: now, ..StreamPosition::default() })
    }

    /// Returns the position after a scan. The horizon moves only when everything has been read, and then a day or more
    /// at a time, so that an idle run writes nothing.
    pub(super) fn advance(&self, cursors: Cursors, has_read_all: bool, lookback: TimeDelta, now: Time) -> Self {
        let oldest_needed = now - REMEMBER_CLOSED_FOR.max(lookback);
        let can_move = has_read_all && oldest_needed - self.horizon > TimeDelta::days(1);
        let horizon = if can_move { oldest_needed } else { self.horizon };
        StreamPosition { horizon, began: self.began, cursors, threads: BTreeMap::new() }
    }
}

/// Makes a subject's id from the text that identifies it.
pub(super) fn short_id(identity: &str) -> String {
    hex::encode(&Sha256::digest(identity)[..ID_BYTES])
}

/// Applies the job's `where` and `fields.owner`. Returns `None` for an item that `where` leaves out.
pub(super) fn selected_owner(item: &Item<'_>, default_owner: &str) -> Result<Option<String>, String> {
    let is_selected = item.is_selected().map_err(|cause| format!("`where`: {cause}"))?;
    let owner = item.text("owner")?.unwrap_or_else(|| default_owner.to_owned());
    Ok(is_selected.then(|| item.as_subject(owner)))
}

/// Ends a run in which one of the job's expressions failed. The position stays where it was, so that nothing is lost to
/// a mistake in the job.
pub(super) fn stay_put(mut scanned: Scanned, cause: String, context: &Context) -> Outcome {
    scanned.rows.add_flaw(cause);
    Outcome { trouble: grouping::flaws(&scanned.rows, context), ..Outcome::default() }
}

/// Returns the finding about the job as a whole, if the scan missed something or found no transcript.
pub(super) fn scan_trouble(scanned: &Scanned, context: &Context) -> Option<Finding> {
    if let Some(unreadable) = grouping::flaws(&scanned.rows, context) {
        return Some(unreadable);
    }
    if scanned.rows.unfinished {
        let job = &context.job;
        let summary = say!(
            context.language,
            "{job} ran out of time before the end of its transcripts, and goes on from there at its next run",
            "{job} 未能在时限内读完对话记录，下次运行将从中断处继续"
        );
        return Some(Finding::blind(Finding::NOT_REACHED, summary));
    }
    if scanned.transcripts == 0 && context.listing.forbids_empty() {
        return Some(emptiness::empty_source(context));
    }
    None
}
