//! Keeps a turn's list of calls at one record for each, although a runtime spreads a call over several lines and
//! wraps some calls in others.

use super::{
    call::{Call, CallResult, Status, Tool},
    turn::Turn,
};

/// A turn that is longer loses its oldest calls.
pub const MOST_CALLS: usize = 5000;
/// A line can refer to one of this many latest calls.
const LOOK_BACK: usize = 200;

impl Turn {
    fn find_call(&self, is_wanted: impl Fn(&Call) -> bool) -> Option<usize> {
        let first = self.calls.len().saturating_sub(LOOK_BACK);
        self.calls[first..].iter().rposition(is_wanted).map(|index| first + index)
    }

    pub(super) fn add_call(&mut self, call: Call) {
        if self.calls.len() >= MOST_CALLS {
            self.calls.drain(..MOST_CALLS / 2);
            self.is_whole = false;
        }
        self.calls.push(call);
        self.note_schedule(self.calls.len() - 1);
    }

    /// Brings `Conversation::scheduled` up to date with a call that is new or has changed.
    fn note_schedule(&mut self, index: usize) {
        let call = &self.calls[index];
        if !call.schedules {
            return;
        }
        if !call.status.has_failed() {
            self.conversation.scheduled.get_or_insert_default().extend(&call.input);
        } else if !self.calls.iter().any(|call| call.schedules && !call.status.has_failed()) {
            self.conversation.scheduled = None;
        }
    }

    /// Records the result of the call with this id.
    pub(super) fn conclude_call(&mut self, id: &str, result: CallResult) {
        if let Some(index) = self.find_call(|call| call.id == id) {
            self.conclude_at(index, result);
        }
    }

    /// Records the end of the background work that has this handle.
    pub(super) fn finish_call(&mut self, handle: &str, result: CallResult) {
        if let Some(index) = self.find_call(|call| call.handle == handle) {
            self.conclude_at(index, result);
        }
    }

    fn conclude_at(&mut self, index: usize, result: CallResult) {
        if !self.calls[index].status.is_open() {
            return;
        }
        self.calls[index].conclude(result);
        self.note_schedule(index);
        if self.calls[index].tool == Tool::Script {
            self.end_script(index);
        }
    }

    /// Gives a poll's id to the call that it asks about, so that the poll's result concludes that call. A poll of work
    /// from an earlier turn is a call of its own.
    pub(super) fn poll(&mut self, poll: Call, handle: &str) {
        match self.find_call(|call| call.handle == handle) {
            Some(index) => self.calls[index].id = poll.id,
            None => self.add_call(poll),
        }
    }

    /// Notes that the calls of the wrapper with this id have records of their own.
    pub(super) fn unwrap_call(&mut self, id: &str) {
        let Some(index) = self.find_call(|call| call.id == id) else { return };
        let wrapper = &mut self.calls[index];
        // A script stays until its result, because it may yet fail between its calls.
        if wrapper.tool == Tool::Script && wrapper.status == Status::Unknown {
            wrapper.unrecorded_calls = 0;
        } else {
            self.calls.remove(index);
        }
    }

    /// Takes the record of a call that has ended. It repeats a call of the model's, or is one of a script's.
    pub(super) fn add_ended_call(&mut self, ended: Call) {
        if let Some(index) = self.find_call(|call| call.id == ended.id) {
            self.calls[index] = ended;
            return self.note_schedule(index);
        }

        // A slow command ends after its script has, so the script is known by its code, where quotes are escaped.
        let opening = ended.input.split(['\'', '"', '`', '\\', '\n']).next().unwrap_or_default();
        let awaits = |call: &Call| call.tool == Tool::Script && call.unrecorded_calls > 0;
        let by_code = self.find_call(|call| awaits(call) && call.input.contains(opening));
        if let Some(index) = by_code.or_else(|| self.find_call(|call| awaits(call) && call.output.is_empty())) {
            let script = &mut self.calls[index];
            script.unrecorded_calls -= 1;
            let has_returned = !script.output.is_empty();
            if script.unrecorded_calls == 0 && has_returned && !script.status.has_failed() {
                self.calls.remove(index);
            }
        }
        self.add_call(ended);
    }

    /// Keeps a script that has returned only if it tells something that the records of its calls do not.
    fn end_script(&mut self, index: usize) {
        let mut script = self.calls.remove(index);
        let has_call_failed = self.calls[index..].last().is_some_and(|call| call.status.has_failed());
        let has_failed_itself = script.status.has_failed() && !has_call_failed;
        if has_failed_itself && let Some(name) = missing_tool(&script) {
            script.name = name.to_owned();
        }
        if has_failed_itself || script.unrecorded_calls > 0 {
            self.calls.push(script);
        }
    }
}

/// Returns the tool that a script called and the runtime did not have, as when the tool's server is down.
fn missing_tool(script: &Call) -> Option<&str> {
    let error = &script.output;
    let before = |words: &str| error.split_once(words)?.0.rsplit([' ', '.', '\n']).next();
    let property = || Some(error.split_once("(reading '")?.1.split_once('\'')?.0);
    let name = before(" is not a function").or_else(|| before(" is not defined")).or_else(property)?;
    (!name.is_empty() && script.input.contains(&format!("{name}("))).then_some(name)
}
