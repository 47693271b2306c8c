//! What the recent turns of a conversation achieved.

use serde::{Deserialize, Serialize};

use super::Lexicon;
use crate::agents::transcripts::{Status, Turn};

/// What the turns before this one achieved. It holds none of the transcript's text. The default is `unknown`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct History {
    is_known: bool,
}

impl History {
    /// The history of a conversation's first turn.
    pub fn at_start() -> History {
        History { is_known: true }
    }

    /// The history of a turn before which anything may have happened.
    pub fn unknown() -> History {
        History::default()
    }

    /// Adds a turn that has ended.
    pub fn record(&mut self, turn: &Turn, _lexicon: &Lexicon) {
        self.is_known &= turn.is_whole;
    }
}

/// What a later turn must do to put a problem right. It holds none of the transcript's text.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Remedy {}

impl Remedy {
    pub fn is_met_by(&self, turn: &Turn, _lexicon: &Lexicon) -> bool {
        turn.calls.iter().any(|call| call.status == Status::Succeeded)
    }
}
