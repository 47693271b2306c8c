//! A job's promises, as turns add to them and follow them up.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::Promises;
use crate::{
    agents::{
        promises::{Spoken, named_time},
        transcripts::{Conversation, Topic, Turn, Vocabulary},
    },
    audits::{Context, item::Item},
    expr::Record,
    model::{Details, Time, stamp},
};

/// "Tonight", said at five to midnight, does not mean five minutes.
const LEAST_TIME: TimeDelta = TimeDelta::minutes(5);

const ID_BYTES: usize = 6;

/// Stored, so fields are only added.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Promise {
    pub text: String,
    pub action: String,
    pub owner: String,
    pub conversation: String,
    pub priority: u8,
    pub made_at: Time,
    pub due: Time,
    topic: Topic,
    pub followed_up: Option<(Time, FollowUp)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FollowUp {
    Work,
    Schedule,
    Person,
}

impl Promise {
    pub fn details(&self, id: &str) -> Details {
        Details::new()
            .with("id", id)
            .with("text", &self.text)
            .with("action", &self.action)
            .with("owner", &self.owner)
            .with("priority", self.priority)
            .with_time("due", self.due)
            .with_time("made_at", self.made_at)
            .with("conversation", &self.conversation)
            .with_some("followed_up_at", self.followed_up.map(|(at, _)| stamp(at)))
            .with_some("followed_up_by", self.followed_up.map(|(_, by)| by))
    }
}

pub struct PromiseTracker<'a> {
    pub(super) rule: &'a Promises,
    pub(super) context: &'a Context,
    /// Nothing that was said before it is recorded.
    pub horizon: Time,
    pub(super) began: Time,
    pub(super) promises: BTreeMap<String, Promise>,
    /// The ids of the open ones, by conversation.
    pub(super) open: BTreeMap<String, Vec<String>>,
    /// `where` or `fields` could not be evaluated.
    pub(super) fault: Option<String>,
}

impl PromiseTracker<'_> {
    /// `changed_at` stands in for a turn that has no times.
    pub fn take(&mut self, turn: &Turn, changed_at: Time) {
        self.follow_up(turn, turn.active_at.unwrap_or(changed_at));
        // A clock that runs ahead must not put the due time out of reach.
        let made_at = turn.answered_at.unwrap_or(changed_at).min(self.context.now);
        if made_at < self.horizon {
            return;
        }
        for spoken in self.rule.scanner.scan(&turn.answer) {
            let id = id_of(&spoken, turn);
            if self.promises.contains_key(&id) || self.is_repeat(&spoken, turn) {
                continue;
            }
            match self.select(self.promise(spoken, turn, made_at)) {
                Ok(promise) => promise.into_iter().for_each(|promise| self.insert(id.clone(), promise)),
                Err(cause) => self.fault = Some(cause),
            }
        }
        if turn.is_sent && turn.called_at > turn.answered_at {
            // Its request names the work too, but only its calls show that any was done.
            let setting = Conversation { id: turn.setting.id.clone(), ..Conversation::default() };
            self.follow_up(&Turn { setting, ..turn.clone() }, turn.active_at.unwrap_or(changed_at));
        }
    }

    pub(super) fn insert(&mut self, id: String, promise: Promise) {
        if promise.followed_up.is_none() {
            self.open.entry(promise.conversation.clone()).or_default().push(id.clone());
        }
        self.promises.insert(id, promise);
    }

    fn follow_up(&mut self, turn: &Turn, at: Time) {
        if turn.calls.is_empty() {
            return;
        }
        let by = if turn.calls.iter().any(|call| call.schedules) { FollowUp::Schedule } else { FollowUp::Work };
        // An agent that is handed our alert about a promise works on it in a new conversation.
        let handed = turn.request.split("promises done ").skip(1).filter_map(|rest| rest.get(..2 * ID_BYTES));
        for id in handed {
            self.promises.get_mut(id).into_iter().for_each(|promise| _ = promise.followed_up.get_or_insert((at, by)));
        }
        let Some(open) = self.open.get_mut(&turn.setting.id) else { return };
        let words = Vocabulary::of(&turn.setting.topic, turn.calls.iter().map(|call| call.input.as_str()));
        // "Go on" names nothing, and so is about what was promised last.
        let is_nudged = turn.setting.is_nudge || turn.setting.has_answered;
        let latest = open.iter().filter_map(|id| Some(self.promises.get(id)?.made_at)).filter(|&made| made <= at).max();
        open.retain(|id| {
            let Some(promise) = self.promises.get_mut(id) else { return false };
            // A turn's own calls do not follow up the words that came after them.
            let is_later = match turn.answered_at == Some(promise.made_at) {
                true => turn.called_at > turn.answered_at,
                false => turn.called_at.unwrap_or(at) >= promise.made_at,
            };
            let is_about_it = promise.topic.is_among(&words) || (is_nudged && Some(promise.made_at) == latest);
            promise.followed_up = promise.followed_up.or((is_later && is_about_it).then_some((at, by)));
            promise.followed_up.is_none()
        });
    }

    /// Asked for news, it has only said again what it still owes.
    fn is_repeat(&self, spoken: &Spoken, turn: &Turn) -> bool {
        let mut open = self.open.get(&turn.setting.id).into_iter().flatten().filter_map(|id| self.promises.get(id));
        turn.setting.is_nudge && open.any(|promise| spoken.topic.is_within(&Vocabulary::of(&promise.topic, [])))
    }

    fn promise(&self, spoken: Spoken, turn: &Turn, made_at: Time) -> Promise {
        let (context, (soon, later)) = (self.context, self.rule.allowances());
        let named = [&spoken.action, &spoken.text].into_iter().find_map(|text| named_time(text, made_at, context.zone));
        let (priority, due) = match named.filter(|_| !spoken.is_urgent) {
            Some(named) => (2, named.max(made_at + LEAST_TIME)),
            None if spoken.is_at_once => (1, made_at + soon),
            None => (2, made_at + later),
        };
        let is_scheduled = turn.setting.scheduled.as_ref().is_some_and(|scheduled| {
            spoken.is_to_tell || spoken.topic.is_empty() || spoken.topic.is_among(&Vocabulary::of(scheduled, []))
        });
        Promise {
            text: context.secrets.redact(&spoken.text).into_owned(),
            action: context.secrets.redact(&spoken.action).into_owned(),
            owner: turn.setting.owner.clone().unwrap_or_else(|| context.job.to_string()),
            conversation: turn.setting.id.clone(),
            priority,
            made_at,
            due,
            // "On it" is about what was asked.
            topic: if spoken.topic.is_empty() { turn.setting.topic.clone() } else { spoken.topic },
            followed_up: is_scheduled.then_some((made_at, FollowUp::Schedule)),
        }
    }

    /// Applies the job's `where` and `fields`.
    fn select(&self, promise: Promise) -> Result<Option<Promise>, String> {
        let row = Record::of([
            ("text", promise.text.as_str().into()),
            ("action", promise.action.as_str().into()),
            ("owner", promise.owner.as_str().into()),
            ("conversation", promise.conversation.as_str().into()),
            ("priority", promise.priority.into()),
        ]);
        let item = Item { row, context: self.context, tabular: false };
        let is_wanted = self.context.listing.selects(&item).map_err(|cause| format!("`where`: {cause}"))?;
        let owner = item.text("owner")?.unwrap_or(promise.owner);
        Ok(is_wanted.then_some(Promise { owner, ..promise }))
    }
}

/// The same in a transcript's copies: rotated, archived, forked or moved into a database.
fn id_of(spoken: &Spoken, turn: &Turn) -> String {
    let when = match turn.answered_at {
        Some(at) => at.timestamp_millis().to_string(),
        None => format!("{} {:?}", turn.setting.id, turn.setting.topic),
    };
    let owner = turn.setting.owner.as_deref().unwrap_or_default();
    hex::encode(&Sha256::digest(format!("{when}\n{owner}\n{}", spoken.text))[..ID_BYTES])
}
