//! The stored read position of each transcript.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{formats::LineKind, turn::Conversation};
use crate::model::Time;

/// The cursors of a job, keyed by `FILE` or by `DATABASE#SESSION`.
pub type Cursors = BTreeMap<String, Cursor>;

/// How far a transcript has been read. Stored, so fields are only added.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cursor {
    /// The next byte of a file, or the next `seq` of a database.
    pub(super) next: u64,
    /// A fingerprint of what came just before `next`. It differs once the transcript has been replaced.
    pub(super) mark: u64,
    /// Where the last turn began, if the next scan is to read it again so as to have it whole.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) turn_start: Option<u64>,
    /// That turn is the transcript's first, or none has begun yet.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_at_first_turn: bool,
    /// A file's inode, size and time of change, if nothing in it is waiting to be read.
    pub(super) read_whole: Option<(u64, u64, Time)>,
    /// At least one line was in a known format.
    pub(super) is_known: bool,
    pub(super) has_foreign_lines: bool,
    /// Messages in a format that is not known, since the last in one that is.
    pub(super) foreign_messages: u32,
    pub(super) conversation: Conversation,
    /// The agent's folder, which some formats name only in their first line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) cwd: Option<String>,
}

impl Cursor {
    /// Returns the position from which the next scan reads.
    pub(super) fn start(&self) -> u64 {
        self.turn_start.unwrap_or(self.next)
    }

    /// Notes what a line shows about the transcript's format.
    pub(super) fn count(&mut self, kind: LineKind, has_entries: bool) {
        self.is_known |= kind == LineKind::Known;
        self.has_foreign_lines |= kind != LineKind::Known;
        match kind {
            LineKind::Known if has_entries => self.foreign_messages = 0,
            LineKind::ForeignMessage => self.foreign_messages += 1,
            LineKind::Known | LineKind::Foreign => {}
        }
    }

    /// Whether the transcript is in an unknown format, or has changed to one.
    pub(super) fn is_foreign(&self) -> bool {
        (self.has_foreign_lines && !self.is_known) || self.foreign_messages >= 2
    }
}
