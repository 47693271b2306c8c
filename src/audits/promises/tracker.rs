//! One run of a `promises` job: new turns make promises and follow them up, and then every promise is judged.

use std::{collections::BTreeMap, sync::Arc};

use chrono::TimeDelta;

use super::{FollowUp, Progress, Promise, Promises};
use crate::{
    agents::{
        claims::Lexicon,
        promises::{FoundPromise, named_time},
        transcripts::{Conversation, Delivery, Scanned, Turn, Vocabulary},
    },
    audits::{
        Context, Memory, Outcome, Past,
        item::Item,
        memory::StreamPosition,
        stream::{self, ID_BYTES, StreamRule, StreamRun, TURN_SETTLES_AFTER},
    },
    expr::Record,
    model::Time,
};

/// The least time that a promise is given, however near the time that it names: "tonight" may be said at 23:59.
const MIN_TIME_ALLOWED: TimeDelta = TimeDelta::minutes(5);

/// A job's promises, while a run reads the new turns.
struct PromiseTracker<'a> {
    rule: &'a Promises,
    context: &'a Context,
    /// Where the previous run stopped reading.
    start: Arc<StreamPosition>,
    /// Every known promise, by id.
    promises: BTreeMap<String, Promise>,
    /// The ids of the open promises, by conversation.
    open_ids: BTreeMap<String, Vec<String>>,
    /// Why the job's `where` or `fields` could not be evaluated for a promise.
    expression_error: Option<String>,
}

impl StreamRule for Promises {
    fn delivery(&self) -> Delivery {
        Delivery::Parts
    }

    fn open<'a>(&'a self, past: &dyn Past, context: &'a Context, _: &'a Lexicon) -> Box<dyn StreamRun + 'a> {
        let start = StreamPosition::resume(past, self.lookback(), context.now);
        let mut tracker = PromiseTracker {
            rule: self,
            context,
            start,
            promises: BTreeMap::new(),
            open_ids: BTreeMap::new(),
            expression_error: None,
        };
        for (id, memory) in past.subjects() {
            if let Memory::Promise(promise) = memory {
                tracker.insert(id.to_owned(), Promise::clone(promise));
            }
        }
        Box::new(tracker)
    }
}

impl StreamRun for PromiseTracker<'_> {
    fn start(&self) -> Arc<StreamPosition> {
        self.start.clone()
    }

    fn settled_before(&self) -> Time {
        self.context.now - TURN_SETTLES_AFTER.min(self.rule.due_soon())
    }

    fn take(&mut self, turn: &Turn, changed_at: Time) {
        let active_at = turn.active_at.unwrap_or(changed_at);
        self.follow_up(turn, active_at);

        // A clock that runs ahead must not put the due time out of reach.
        let made_at = turn.answered_at.unwrap_or(changed_at).min(self.context.now);
        if made_at < self.start.horizon {
            return;
        }
        self.add_promises(turn, made_at);

        // Tool calls that came after the answer can follow up the promises in it. The request's topic is left out:
        // it names the work too, but only the calls show that any was done.
        if turn.is_sent && turn.called_at > turn.answered_at {
            let without_topic = Conversation { id: turn.conversation.id.clone(), ..Conversation::default() };
            self.follow_up(&Turn { conversation: without_topic, ..turn.clone() }, active_at);
        }
    }

    fn judge(self: Box<Self>, scanned: Scanned, past: &dyn Past) -> Outcome {
        let context = self.context;
        if let Some(cause) = self.expression_error {
            return stream::stay_put(scanned, cause, context);
        }

        let progress = if scanned.rows.unfinished { Progress::Behind } else { Progress::CaughtUp };
        let trouble = stream::scan_trouble(&scanned, context);
        let position = self.start.advance(scanned.cursors, trouble.is_none(), self.rule.lookback(), context.now);
        let horizon = position.horizon;
        let memory = Some(Memory::Reading(position.into()));
        let mut outcome = Outcome { trouble, is_complete: true, memory, ..Outcome::default() };

        for (id, mut promise) in self.promises {
            if let Memory::Promise(known) = past.memory(&id) {
                // It may have been marked as done while the transcripts were being read.
                promise.followed_up = known.followed_up.or(promise.followed_up);
            } else if promise.followed_up.is_none() {
                outcome.announcements.insert(id.clone(), promise.promised_finding(&id, context));
            }

            let closed_at = match promise.followed_up {
                Some((at, _)) => Some(at),
                None => past.is_dismissed(&id).then_some(promise.due),
            };
            let is_forgotten = closed_at.is_some_and(|at| at.max(promise.made_at) < horizon);
            if !is_forgotten {
                let finding = promise.finding(&id, progress, context);
                outcome.add(finding, Some(Memory::Promise(promise.into())));
            }
        }
        outcome
    }
}

impl PromiseTracker<'_> {
    fn insert(&mut self, id: String, promise: Promise) {
        if promise.followed_up.is_none() {
            self.open_ids.entry(promise.conversation.clone()).or_default().push(id.clone());
        }
        self.promises.insert(id, promise);
    }

    /// Adds the new promises in a turn's answer.
    fn add_promises(&mut self, turn: &Turn, made_at: Time) {
        for spoken in self.rule.scanner.scan(&turn.answer) {
            let id = promise_id(&spoken, turn);
            if self.promises.contains_key(&id) || self.is_repeat(&spoken, turn) {
                continue;
            }
            let promise = self.new_promise(spoken, turn, made_at);
            match self.select(promise) {
                Ok(Some(promise)) => self.insert(id, promise),
                Ok(None) => {}
                Err(cause) => self.expression_error = Some(cause),
            }
        }
    }

    /// Closes the promises that a turn's tool calls are about.
    fn follow_up(&mut self, turn: &Turn, at: Time) {
        if turn.calls.is_empty() {
            return;
        }
        let by = if turn.calls.iter().any(|call| call.schedules) { FollowUp::Schedule } else { FollowUp::Work };
        self.follow_up_by_id(&turn.request, at, by);
        self.follow_up_by_topic(turn, at, by);
    }

    /// Closes the promises whose alert is quoted in a request. An agent that is handed our alert about a promise
    /// works on it in a new conversation.
    fn follow_up_by_id(&mut self, request: &str, at: Time, by: FollowUp) {
        for after_command in request.split("promises done ").skip(1) {
            let Some(id) = after_command.get(..2 * ID_BYTES) else { continue };
            if let Some(promise) = self.promises.get_mut(id) {
                promise.followed_up.get_or_insert((at, by));
            }
        }
    }

    /// Closes the open promises of the turn's own conversation that its calls are about.
    fn follow_up_by_topic(&mut self, turn: &Turn, at: Time, by: FollowUp) {
        let conversation = &turn.conversation;
        let Some(open_ids) = self.open_ids.get_mut(&conversation.id) else { return };
        let words = Vocabulary::of(&conversation.topic, turn.calls.iter().map(|call| call.input.as_str()));

        // "Go on" names nothing, and so is about what was promised last.
        let is_nudged = conversation.is_nudge || conversation.has_answered;
        let open_promises = open_ids.iter().filter_map(|id| self.promises.get(id));
        let last_made_at = open_promises.map(|promise| promise.made_at).filter(|&made_at| made_at <= at).max();

        for id in open_ids.iter() {
            let Some(promise) = self.promises.get_mut(id) else { continue };
            let is_about_it = promise.topic.is_among(&words) || (is_nudged && Some(promise.made_at) == last_made_at);
            if is_about_it && has_calls_after(turn, at, promise) {
                promise.followed_up.get_or_insert((at, by));
            }
        }
        open_ids.retain(|id| self.promises.get(id).is_some_and(|promise| promise.followed_up.is_none()));
    }

    /// Returns whether the agent, asked for news, has only restated a promise that is still open.
    fn is_repeat(&self, spoken: &FoundPromise, turn: &Turn) -> bool {
        if !turn.conversation.is_nudge {
            return false;
        }
        let Some(open_ids) = self.open_ids.get(&turn.conversation.id) else { return false };
        let mut open_promises = open_ids.iter().filter_map(|id| self.promises.get(id));
        open_promises.any(|promise| spoken.topic.is_within(&Vocabulary::of(&promise.topic, [])))
    }

    fn new_promise(&self, spoken: FoundPromise, turn: &Turn, made_at: Time) -> Promise {
        let context = self.context;
        let conversation = &turn.conversation;

        let named = named_time(&spoken.timing, made_at, context.zone);
        // "From now on I'll remind you" needs something to carry it out, as a promise for a named time does.
        let is_habit = spoken.is_standing && named.is_none() && !spoken.is_urgent && !spoken.is_to_tell;
        let (priority, due) = match named {
            Some(named) if !spoken.is_urgent => (2, named.max(made_at + MIN_TIME_ALLOWED)),
            _ if spoken.is_at_once => (1, made_at + self.rule.due_soon()),
            _ => (2, made_at + self.rule.due_later()),
        };
        let is_scheduled = conversation.scheduled.as_ref().is_some_and(|scheduled| {
            spoken.is_to_tell || spoken.topic.is_empty() || spoken.topic.is_among(&Vocabulary::of(scheduled, []))
        });

        let closed_by = is_scheduled.then_some(FollowUp::Schedule).or(is_habit.then_some(FollowUp::Habit));

        Promise {
            text: context.redactor.redact(&spoken.text).into_owned(),
            action: context.redactor.redact(&spoken.action).into_owned(),
            owner: conversation.owner.clone().unwrap_or_else(|| context.job.to_string()),
            conversation: conversation.id.clone(),
            priority,
            made_at,
            due,
            // "On it" names no topic, and so is about what was asked.
            topic: if spoken.topic.is_empty() { conversation.topic.clone() } else { spoken.topic },
            followed_up: closed_by.map(|by| (made_at, by)),
        }
    }

    /// Applies the job's `where` and `fields`. Returns `None` for a promise that `where` leaves out.
    fn select(&self, promise: Promise) -> Result<Option<Promise>, String> {
        let row = Record::of([
            ("text", promise.text.as_str().into()),
            ("action", promise.action.as_str().into()),
            ("owner", promise.owner.as_str().into()),
            ("conversation", promise.conversation.as_str().into()),
            ("priority", promise.priority.into()),
        ]);
        let item = Item { row, context: self.context, tabular: false };
        let owner = stream::selected_owner(&item, &promise.owner)?;
        Ok(owner.map(|owner| Promise { owner, ..promise }))
    }
}

/// Returns whether the turn made a tool call after the promise. `at` stands in for calls that have no time.
fn has_calls_after(turn: &Turn, at: Time, promise: &Promise) -> bool {
    let is_own_turn = turn.answered_at == Some(promise.made_at);
    if is_own_turn { turn.called_at > turn.answered_at } else { turn.called_at.unwrap_or(at) >= promise.made_at }
}

/// Returns an id that is the same in every copy of a transcript: rotated, archived, forked or moved into a database.
fn promise_id(spoken: &FoundPromise, turn: &Turn) -> String {
    let when = match turn.answered_at {
        Some(at) => at.timestamp_millis().to_string(),
        None => format!("{} {:?}", turn.conversation.id, turn.conversation.topic),
    };
    let owner = turn.conversation.owner.as_deref().unwrap_or_default();
    stream::short_id(&format!("{when}\n{owner}\n{}", spoken.text))
}
