//! Hands each call and each answer over once, as soon as it is read. See `Delivery::Parts`.

use super::{
    call::Tool,
    follower::{Assembler, Reading},
    turn::{Entry, Speech},
};
use crate::model::Time;

/// A long turn is handed over in parts of this many calls.
const CALLS_A_PART: usize = 500;

#[derive(Default)]
pub(super) struct Parts {
    /// The position at which the turn's answer began.
    answer_start: u64,
    /// The answer is known to be the turn's last word.
    is_answer_final: bool,
}

impl Assembler for Parts {
    fn take(&mut self, reading: &mut Reading<'_, '_>, entry: Entry, at: Option<Time>, position: u64) {
        let turn = &reading.turn;
        if turn.is_ended_by(&entry) || (turn.calls.len() >= CALLS_A_PART && turn.answer.is_empty()) {
            self.hand_over(reading);
        }
        if let Entry::Said(_, speech) = entry {
            if reading.turn.answer.is_empty() || matches!(speech, Speech::Replaces | Speech::StandsAlone) {
                self.answer_start = position;
            }
            self.is_answer_final = speech == Speech::StandsAlone;
        }
        reading.turn.take(entry, at);
    }

    /// Gives the calls and the answer so far to the scan's callback, and forgets them.
    fn hand_over(&mut self, reading: &mut Reading<'_, '_>) {
        // The words of a message are in the answer. As a call they would count a second time, as work.
        reading.turn.calls.retain(|call| call.tool != Tool::Message);
        reading.deliver();
        let turn = &mut reading.turn;
        turn.conversation.has_answered |= !turn.answer.is_empty();
        turn.answer.clear();
        turn.calls.clear();
    }

    /// Words that a call may yet follow are read again next time, until they have stood for a while.
    fn finish(&mut self, reading: &mut Reading<'_, '_>, is_closed: bool) -> bool {
        let is_settled = is_closed || self.is_answer_final || reading.has_stood();
        let waits = !reading.turn.answer.is_empty() && (reading.scan.is_cut_short || !is_settled);
        if waits {
            reading.cursor.next = self.answer_start;
            reading.turn.answer.clear();
        }
        self.hand_over(reading);
        !waits
    }
}
