//! Follows one transcript from where the last scan stopped, and has its entries put together into turns.

use super::{
    cursor::Cursor,
    formats,
    json::Record,
    parts::Parts,
    scan_state::{Delivery, Scan},
    turn::{Conversation, Entry, Turn},
    whole_turns::WholeTurns,
};
use crate::model::Time;

/// Puts entries together into a turn, and decides when it is handed over. There is one for each `Delivery`.
pub(super) trait Assembler {
    /// Takes an entry of the line at `position`.
    fn take(&mut self, reading: &mut Reading<'_, '_>, entry: Entry, at: Option<Time>, position: u64);

    /// Hands over what is new in the turn.
    fn hand_over(&mut self, reading: &mut Reading<'_, '_>);

    /// Sets the cursor for the next scan. Returns `false` if something is left for that scan to read again.
    /// `is_closed` says that the transcript will get no more lines.
    fn finish(&mut self, reading: &mut Reading<'_, '_>, is_closed: bool) -> bool;
}

/// Where the reading of one transcript stands.
pub(super) struct Reading<'a, 'b> {
    pub scan: &'a mut Scan<'b>,
    pub cursor: Cursor,
    pub turn: Turn,
    /// Stands in for lines that have no time.
    changed_at: Time,
}

impl Reading<'_, '_> {
    /// Gives the turn to the scan's callback, if there is anything in it.
    pub fn deliver(&mut self) {
        if !self.turn.answer.is_empty() || !self.turn.calls.is_empty() || self.turn.is_damaged {
            (self.scan.each)(&self.turn, self.changed_at);
        }
    }

    /// Whether nothing has happened for so long that the turn counts as ended.
    pub fn has_stood(&self) -> bool {
        self.turn.active_at.unwrap_or(self.changed_at) <= self.scan.settled_before
    }
}

pub(super) struct Follower<'a, 'b> {
    reading: Reading<'a, 'b>,
    assembler: Box<dyn Assembler>,
    /// The owner and conversation come from where the transcript is kept, not from its lines.
    is_placed: bool,
}

impl<'a, 'b> Follower<'a, 'b> {
    /// Makes a follower that expects the lines from `cursor.start()` on.
    pub fn new(scan: &'a mut Scan<'b>, mut cursor: Cursor, is_placed: bool, changed_at: Time) -> Self {
        let assembler: Box<dyn Assembler> = match scan.delivery {
            Delivery::Parts => Box::new(Parts::default()),
            Delivery::WholeTurns => Box::new(WholeTurns::resuming(&cursor)),
        };
        cursor.next = cursor.start();
        let turn = Turn { conversation: cursor.conversation.clone(), cwd: cursor.cwd.take(), ..Turn::default() };
        Follower { reading: Reading { scan, cursor, turn, changed_at }, assembler, is_placed }
    }

    pub fn is_out_of_time(&mut self) -> bool {
        self.reading.scan.is_out_of_time()
    }

    pub fn skip_to(&mut self, next: u64) {
        self.reading.cursor.next = next;
    }

    /// Takes the line that starts where the last one ended, and ends at `next`.
    pub fn take(&mut self, record: &Record, next: u64) {
        let reading = &mut self.reading;
        let position = std::mem::replace(&mut reading.cursor.next, next);
        let line = formats::read(record, &reading.scan.times);
        reading.cursor.count(line.kind, !line.entries.is_empty());
        if !self.is_placed {
            if let Some(id) = line.conversation.filter(|id| *id != reading.turn.conversation.id) {
                self.assembler.hand_over(reading);
                reading.turn = Turn { conversation: Conversation { id, ..Conversation::default() }, ..Turn::default() };
                reading.cursor.turn_start = None;
            }
            if line.owner.is_some() && line.owner != reading.turn.conversation.owner {
                self.assembler.hand_over(reading);
                reading.turn.conversation.owner = line.owner;
            }
        }
        for entry in line.entries {
            self.assembler.take(reading, entry, line.at, position);
        }
        if line.cwd.is_some() {
            reading.turn.cwd = line.cwd;
        }
    }

    /// Returns the cursor, and whether it is at the end of what was read.
    pub fn finish(mut self, is_closed: bool) -> (Cursor, bool) {
        let is_at_end = self.assembler.finish(&mut self.reading, is_closed);
        let Reading { cursor, turn, .. } = self.reading;
        (Cursor { conversation: turn.conversation, cwd: turn.cwd, ..cursor }, is_at_end)
    }
}
