//! Follows one transcript from where the last scan stopped, and hands over each turn as it ends.

use serde_json::Value;

use super::{
    cursor::Cursor,
    formats,
    scan_state::Scan,
    turn::{Conversation, Entry, Speech, Turn},
};
use crate::model::Time;

/// A long turn is handed over in parts.
const CALLS_A_PART: usize = 500;

pub(super) struct Follower<'a, 'b> {
    scan: &'a mut Scan<'b>,
    cursor: Cursor,
    turn: Turn,
    /// The position at which the turn's answer began.
    answer_start: u64,
    /// The answer is known to be the turn's last word.
    is_answer_final: bool,
    /// The owner and conversation come from where the transcript is kept, not from its lines.
    is_placed: bool,
    /// Stands in for lines that have no time.
    changed_at: Time,
}

impl<'a, 'b> Follower<'a, 'b> {
    pub fn new(scan: &'a mut Scan<'b>, cursor: Cursor, is_placed: bool, changed_at: Time) -> Self {
        let turn = Turn { conversation: cursor.conversation.clone(), ..Turn::default() };
        Follower { scan, answer_start: cursor.next, is_answer_final: false, cursor, turn, is_placed, changed_at }
    }

    pub fn is_out_of_time(&mut self) -> bool {
        self.scan.is_out_of_time()
    }

    pub fn skip_to(&mut self, next: u64) {
        self.cursor.next = next;
    }

    /// Takes the line that starts where the last one ended, and ends at `next`.
    pub fn take(&mut self, record: Option<Value>, next: u64) {
        let start = std::mem::replace(&mut self.cursor.next, next);
        let Some(line) = record.as_ref().and_then(|record| formats::read(record, &self.scan.times)) else {
            if record.as_ref().is_some_and(formats::looks_like_a_message) {
                self.cursor.foreign_messages += 1;
            }
            self.cursor.has_foreign_lines = true;
            return;
        };
        self.cursor.is_known = true;
        if !self.is_placed {
            if let Some(id) = line.conversation.filter(|id| *id != self.turn.conversation.id) {
                self.hand_over();
                self.turn = Turn { conversation: Conversation { id, ..Conversation::default() }, ..Turn::default() };
            }
            if line.owner.is_some() && line.owner != self.turn.conversation.owner {
                self.hand_over();
                self.turn.conversation.owner = line.owner;
            }
        }
        for entry in line.entries {
            self.cursor.foreign_messages = 0;
            if self.turn.is_ended_by(&entry) || (self.turn.calls.len() >= CALLS_A_PART && self.turn.answer.is_empty()) {
                self.hand_over();
            }
            if let Entry::Said(_, speech) = entry {
                if self.turn.answer.is_empty() || matches!(speech, Speech::Replaces | Speech::StandsAlone) {
                    self.answer_start = start;
                }
                self.is_answer_final = speech == Speech::StandsAlone;
            }
            self.turn.take(entry, line.at);
        }
    }

    /// Gives the calls and the answer so far to the scan's callback, and forgets them.
    fn hand_over(&mut self) {
        if !self.turn.answer.is_empty() || !self.turn.calls.is_empty() {
            (self.scan.each)(&self.turn, self.changed_at);
        }
        self.turn.conversation.has_answered |= !self.turn.answer.is_empty();
        self.turn.answer.clear();
        self.turn.calls.clear();
    }

    /// Words that a call may yet follow are read again next time, until they have stood for a while.
    /// Returns the cursor, and whether it is at the end of what was read.
    pub fn finish(mut self, is_closed: bool) -> (Cursor, bool) {
        let has_stood = self.turn.active_at.unwrap_or(self.changed_at) <= self.scan.settled_before;
        let is_settled = is_closed || self.is_answer_final || has_stood;
        let waits = !self.turn.answer.is_empty() && (self.scan.is_cut_short || !is_settled);
        if waits {
            self.cursor.next = self.answer_start;
            self.turn.answer.clear();
        }
        self.hand_over();
        (Cursor { conversation: self.turn.conversation, ..self.cursor }, !waits)
    }
}
