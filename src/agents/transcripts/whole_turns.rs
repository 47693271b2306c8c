//! Hands each turn over whole, when it has ended. See `Delivery::WholeTurns`.
//!
//! A cursor holds none of a transcript's text. So a scan reads the last turn again from its request, and hands it
//! over only if lines have been added to it.

use super::{
    cursor::Cursor,
    follower::{Assembler, Reading},
    turn::{Entry, Speech},
};
use crate::model::Time;

/// A turn that has grown beyond this many bytes is not read again, so that every scan gets further than the last.
/// The rest of it is handed over as a turn that is not whole.
const LONGEST_READ_AGAIN: u64 = 32 << 20;

pub(super) struct WholeTurns {
    /// Earlier scans have handed over what comes before this position.
    new_from: u64,
    /// The position of the turn's latest line, if the turn has not been handed over with it.
    unsent_line: Option<u64>,
    /// The runtime has marked the turn's end. It is held until the next entry, because a hook may send it back.
    has_ended: bool,
    /// The turn ends on a reply in a format that marks no ends.
    is_answer_final: bool,
    /// No entry has come since the start of the transcript.
    is_at_start: bool,
}

impl WholeTurns {
    pub fn resuming(cursor: &Cursor) -> WholeTurns {
        WholeTurns {
            new_from: cursor.next,
            unsent_line: None,
            has_ended: false,
            is_answer_final: false,
            is_at_start: cursor.next == 0 || cursor.is_at_first_turn,
        }
    }
}

impl Assembler for WholeTurns {
    fn take(&mut self, reading: &mut Reading<'_, '_>, entry: Entry, at: Option<Time>, position: u64) {
        if entry == Entry::End {
            self.has_ended = true;
            return;
        }
        if entry != Entry::Unsaid && (self.has_ended || reading.turn.is_ended_by(&entry)) {
            self.hand_over(reading);
        }
        // A broken line or a late result after a turn's end counts only if more of the turn follows it.
        let is_afterword = matches!(entry, Entry::Damage | Entry::Ran(_) | Entry::Finished { .. });
        if is_afterword && self.has_ended {
            return reading.turn.take(entry, at);
        }
        self.has_ended = false;
        self.is_answer_final = matches!(entry, Entry::Said(_, Speech::StandsAlone));
        if position >= self.new_from {
            self.unsent_line = Some(position);
        }

        let is_request = matches!(entry, Entry::Request(_));
        reading.turn.take(entry, at);
        if is_request {
            reading.turn.position = position;
            reading.turn.is_first = self.is_at_start;
            reading.cursor.turn_start = Some(position);
        }
        self.is_at_start = false;
    }

    fn hand_over(&mut self, reading: &mut Reading<'_, '_>) {
        if self.unsent_line.take().is_some() {
            reading.deliver();
        }
        reading.turn.answer.clear();
    }

    fn finish(&mut self, reading: &mut Reading<'_, '_>, is_closed: bool) -> bool {
        let is_settled = is_closed || self.is_answer_final || reading.has_stood();
        if self.has_ended || (is_settled && !reading.scan.is_cut_short) {
            self.hand_over(reading);
        }

        let cursor = &mut reading.cursor;
        cursor.next = self.unsent_line.unwrap_or(cursor.next).max(self.new_from);
        cursor.turn_start = cursor.turn_start.filter(|start| cursor.next - start <= LONGEST_READ_AGAIN);
        cursor.is_at_first_turn = self.is_at_start || (reading.turn.is_first && cursor.turn_start.is_some());
        self.unsent_line.is_none()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::{
        super::{Delivery, Status, Turn, follower::Follower, json::Record, scan_state::Scan},
        *,
    };
    use crate::{
        model::{Zone, setting::ByteSize},
        sources::Limits,
        time::{Span, TimeReader},
    };

    /// Scans the first `length` records for each of the lengths, with the cursor stored in between.
    fn scan_in_steps(records: &[Record], lengths: &[usize]) -> Vec<Turn> {
        let mut turns = Vec::new();
        let mut cursor = Cursor::default();
        for &length in lengths {
            let mut scan = Scan {
                each: &mut |turn, _| turns.push(turn.clone()),
                delivery: Delivery::WholeTurns,
                horizon: Time::MIN_UTC,
                settled_before: Time::MIN_UTC,
                times: TimeReader::in_zone(Zone::UTC),
                limits: Limits::starting_now(Span::seconds(600), ByteSize(1 << 20)),
                is_cut_short: false,
            };
            let start = cursor.start() as usize;
            let mut follower = Follower::new(&mut scan, cursor, true, Time::default());
            for (position, record) in records[..length].iter().enumerate().skip(start) {
                follower.take(record, position as u64 + 1);
            }
            let stored = serde_json::to_string(&follower.finish(false).0).unwrap();
            assert!(!stored.contains("deploy.sh"));
            cursor = serde_json::from_str(&stored).unwrap();
        }
        turns
    }

    fn message(message: Value) -> Record {
        Record { value: json!({ "type": "message", "message": message }), is_damaged: false }
    }

    #[test]
    fn each_turn_comes_once_and_whole_wherever_scans_stop() {
        let request = || message(json!({ "role": "user", "content": "Again." }));
        let call = || {
            let call =
                json!({ "type": "toolCall", "id": "c", "name": "exec", "arguments": { "command": "deploy.sh" } });
            message(json!({ "role": "assistant", "content": [call] }))
        };
        let result =
            |code: i64| message(json!({ "role": "toolResult", "toolCallId": "c", "details": { "exitCode": code } }));
        let answer = |words: &str| message(json!({ "role": "assistant", "content": words, "stopReason": "stop" }));
        let records = [
            [request(), call(), result(1), answer("One."), Record::LOST],
            [request(), call(), Record::LOST, call(), answer("Two.")],
            [request(), answer("Three."), call(), result(0), answer("Four.")],
        ];
        let records = records.as_flattened();

        crate::testing::check(proptest::collection::vec(0..=records.len(), 0..12), |mut lengths| {
            lengths.push(records.len());
            lengths.sort_unstable();
            let turns = scan_in_steps(records, &lengths);
            let seen: Vec<_> = turns
                .iter()
                .map(|turn| {
                    let statuses: Vec<Status> = turn.calls.iter().map(|call| call.status).collect();
                    (turn.answer.as_str(), statuses, turn.is_first, turn.is_whole)
                })
                .collect();
            let expected = [
                ("One.", vec![Status::Failed(Some(1))], true, true),
                ("Two.", vec![Status::Unknown; 2], false, false),
                ("Three.", vec![], false, true),
                ("Four.", vec![Status::Succeeded], false, true),
            ];
            assert_eq!(seen, expected);
            let keys: Vec<String> = turns.iter().map(Turn::key).collect();
            assert!(keys[0] != keys[1] && keys[1] != keys[2] && keys[2] == keys[3]);
        });
    }
}
