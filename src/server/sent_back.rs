//! Counts how often the completion check has sent each agent turn back.

use std::collections::VecDeque;

use parking_lot::Mutex;

use crate::agents::review::session::{Next, Rounds};

const TURNS_REMEMBERED: usize = 10_000;

/// The turns that have been sent back, the latest last. The oldest is forgotten to make room.
#[derive(Default)]
pub struct SentBackTurns(Mutex<VecDeque<Rounds>>);

impl SentBackTurns {
    /// Counts one more failed check of a turn, and returns what should follow.
    pub fn count_failure(&self, turn_id: &str, max_rounds: u32) -> Next {
        let mut turns = self.0.lock();
        let index = turns.iter().rposition(|rounds| rounds.turn == turn_id);
        let mut rounds = match index {
            Some(index) => turns.remove(index).expect("the index was just found"),
            None => Rounds { turn: turn_id.to_owned(), failed: 0 },
        };
        let next = rounds.count_failure(max_rounds);

        if turns.len() == TURNS_REMEMBERED {
            turns.pop_front();
        }
        turns.push_back(rounds);
        next
    }
}
