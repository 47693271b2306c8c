//! What all sinks have in common: which alerts they take, and the timeout and redaction around an attempt.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    path::Path,
    sync::Arc,
};

use futures_util::FutureExt;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    channel::{Channel, Effect, SendContext},
    message::{BatchPolicy, Message},
    outcome::{SendError, SendResult},
};
use crate::{
    model::{
        Event, Labels, Language, Level, Secrets, Verdict,
        setting::{List, ValidationErrors},
        text::excerpt,
    },
    people::Team,
    time::{Span, Window},
};

const DEFAULT_TIMEOUT: Span = Span::seconds(20);
/// How many characters are kept of a receiver's answer, or of the cause of a failure.
const MAX_ANSWER_CHARS: usize = 400;

/// The keys of every sink.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SinkKeys {
    /// Default: all.
    levels: Option<List<Level>>,
    /// Only jobs with these labels.
    match_labels: Labels,
    /// Default: those of incidents, with `acked` only where people read; for a sink that acts, only a failure's `opened`.
    events: Option<List<Event>>,
    /// Adds to `events`, or to its default.
    also_events: List<Event>,
    /// Outside these windows, alerts wait.
    pub hours: List<Window>,
    /// For one attempt. Default: "20s".
    timeout: Option<Span>,
    /// Only the instance started with this `--node` sends to it.
    pub node: Option<String>,
}

impl SinkKeys {
    pub fn check(&self, errors: &mut ValidationErrors) {
        errors.add_if(self.timeout.is_some_and(Span::is_zero), "timeout", "`timeout` must be above zero");
        if self.events.as_ref().is_some_and(|events| events.is_empty()) {
            errors.add("events", "`events` is empty, so this sink would get nothing");
        }
    }
}

pub struct Sink {
    pub name: String,
    pub channel: Channel,
    pub keys: SinkKeys,
    pub language: Language,
    /// The redactor of the whole configuration, for what receivers answer.
    pub secrets: Arc<Secrets>,
    pub team: Arc<Team>,
    /// Where relative paths start.
    pub dir: Arc<Path>,
}

impl Sink {
    /// Tells whether the sink changes something, rather than telling someone.
    pub fn acts(&self) -> bool {
        self.channel.effect() == Effect::Acts
    }

    /// Tells whether the sink is meant to get a person's attention.
    pub fn notifies(&self) -> bool {
        self.channel.effect() == Effect::Notifies
    }

    /// Tells whether a person can be expected to notice a failure that the sink gets.
    pub fn reaches_people(&self) -> bool {
        self.notifies() && self.wants(Event::Opened, Verdict::Fail)
    }

    /// Tells whether the sink takes the alerts of a job that names no sinks.
    pub fn takes_by_default(&self, level: Level, labels: &Labels) -> bool {
        let matches_labels = self.keys.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value));
        let matches_level = self.keys.levels.as_ref().is_none_or(|levels| levels.contains(&level));
        !self.acts() && matches_labels && matches_level
    }

    /// Tells whether the sink takes this event.
    pub fn wants(&self, event: Event, verdict: Verdict) -> bool {
        if self.keys.also_events.contains(&event) {
            return true;
        }
        match &self.keys.events {
            Some(events) => events.contains(&event),
            None if self.acts() => event == Event::Opened && verdict == Verdict::Fail,
            None if event == Event::Acked => self.channel.is_read_by_people(),
            None => !event.is_opt_in(),
        }
    }

    /// Tells whether the sink takes this event as the first that it hears of an incident. Whichever event that is,
    /// it is the opening as far as the sink can tell, so a sink that lists `opened` takes it.
    pub fn wants_first(&self, event: Event, verdict: Verdict) -> bool {
        let lists_opened = self.keys.events.as_ref().is_some_and(|events| events.contains(&Event::Opened));
        self.wants(event, verdict) || (lists_opened && !event.is_end())
    }

    pub fn batch_policy(&self) -> BatchPolicy {
        self.channel.batch_policy()
    }

    /// Leaves in the message only the leading alerts that fit one request, and at least one.
    pub fn trim(&self, message: &mut Message) {
        let has_panicked = catch_unwind(AssertUnwindSafe(|| self.channel.trim(message, self.context()))).is_err();
        if has_panicked {
            // Alerts then go one at a time, so that the one at fault is parked alone.
            message.alerts.truncate(1);
        }
    }

    fn context(&self) -> SendContext<'_> {
        let timeout = self.timeout().to_std();
        SendContext { sink: &self.name, language: self.language, team: &self.team, dir: &self.dir, timeout }
    }

    /// Returns the time that one attempt may take.
    pub fn timeout(&self) -> Span {
        self.keys.timeout.unwrap_or(DEFAULT_TIMEOUT)
    }

    /// Makes one attempt from the instance named `node`, unless the sink is pinned to another.
    pub async fn send_from(&self, node: &str, message: &Message) -> SendResult {
        if let Some(pinned_to) = &self.keys.node
            && pinned_to != node
        {
            return Err(SendError::unanswered(format!("it is pinned to the node {pinned_to}, which is not running")));
        }
        self.send(message).await
    }

    /// Makes one attempt. The answer, or the cause of the failure, comes back short and without secrets.
    pub async fn send(&self, message: &Message) -> SendResult {
        let timeout = self.timeout();
        let attempt = Box::pin(self.channel.send(message, self.context()));
        let result = match tokio::time::timeout(timeout.to_std(), AssertUnwindSafe(attempt).catch_unwind()).await {
            Ok(Ok(result)) => result,
            // The message is parked, so that the sink goes on with the others.
            Ok(Err(_panic)) => Err(SendError::permanent("an internal error in roundsman; its log has the details")),
            Err(_) => Err(SendError::unanswered(format!("no answer within {timeout}"))),
        };

        let sanitize = |text: &str| excerpt(&self.secrets.redact(text), MAX_ANSWER_CHARS);
        match result {
            Ok(answer) => Ok(sanitize(&answer)),
            Err(error) => Err(error.map_cause(sanitize)),
        }
    }
}
