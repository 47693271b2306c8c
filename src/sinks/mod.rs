//! Where alerts go. A sink renders a message, sends it and classifies the reply; the outbox alone
//! paces and retries.

mod command;
mod email;
mod feishu;
mod file;
mod log;
mod openclaw;
mod post;
mod splice;
mod webhook;
pub mod wording;

use std::{path::Path, sync::Arc, time::Duration};

use schemars::JsonSchema;
use serde::Deserialize;

pub use log::divert_log_to_stderr;
pub use post::ping;

use crate::{
    expr::{Scope, Value},
    model::{
        Alert, Event, Labels, Language, Level, Secrets, Time, Verdict,
        setting::{List, ValidationErrors},
        stamp,
        text::excerpt,
    },
    time::{Span, TimeReader, Window},
};

const DEFAULT_TIMEOUT: Span = Span::seconds(20);
/// The most alerts that one digest counts. Beyond it, memory matters more than a second message.
const DIGEST_ALERTS: usize = 20_000;
/// The variables of a `body` template.
const BODY_VARIABLES: &[&str] = &["alerts", "alert", "title", "text"];

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(tag = "kind")]
pub enum Channel {
    /// An HTTP POST.
    Webhook(webhook::Webhook),
    /// A Feishu or Lark custom bot.
    Feishu(feishu::Feishu),
    /// Mail, over SMTP.
    Email(email::Email),
    /// Standard output.
    Log(log::Log),
    /// Runs a program for each alert. Only jobs that name it reach it.
    Command(command::Command),
    /// Adds each alert to a file. Only jobs that name it reach it.
    File(file::File),
    /// Hands each alert to an OpenClaw agent. Only jobs that name it reach it.
    OpenClaw(openclaw::OpenClaw),
}

/// The keys of every sink.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SinkKeys {
    /// Default: all.
    levels: Option<List<Level>>,
    /// Only jobs with these labels.
    match_labels: Labels,
    /// Default: all; for a sink that acts, only a failure's `opened`.
    events: Option<List<Event>>,
    /// Outside these windows, alerts wait.
    pub hours: List<Window>,
    /// For one attempt. Default: "20s".
    timeout: Option<Span>,
    /// Only the instance started with this `--node` sends to it.
    pub node: Option<String>,
}

pub struct Sink {
    pub name: String,
    pub channel: Channel,
    pub keys: SinkKeys,
    pub language: Language,
    pub secrets: Arc<Secrets>,
    /// Where relative paths start.
    pub dir: Arc<Path>,
}

/// What one attempt carries. Rendering it again gives the same content.
#[derive(Debug, Clone, Default)]
pub struct Message {
    pub id: String,
    pub created_at: Time,
    /// Most urgent first, and in order within an incident.
    pub alerts: Vec<Alert>,
    /// The openings of incidents that began and ended outside the sink's `hours`.
    pub meanwhile: Vec<Alert>,
    /// The messages that first told this sink of these incidents.
    pub follows: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub enum SendError {
    Transient {
        cause: String,
        retry_after: Option<Duration>,
        /// The receiver is there, so the trouble may be with this one message.
        answered: bool,
    },
    /// A refusal that retrying cannot cure.
    Permanent(String),
    /// Some recipients have it, and the others refused it for good. Sending again would only repeat it.
    Partial(String),
}

impl SendError {
    fn unanswered(cause: String) -> Self {
        SendError::Transient { cause, retry_after: None, answered: false }
    }

    fn not_now(cause: String) -> Self {
        SendError::Transient { cause, retry_after: None, answered: true }
    }

    pub fn cause(&self) -> &str {
        let (SendError::Transient { cause, .. } | SendError::Permanent(cause) | SendError::Partial(cause)) = self;
        cause
    }
}

/// The receiver's answer, or why it is no delivery.
pub type Sent = Result<String, SendError>;

/// How a sink takes its alerts.
#[derive(Debug, Clone, Copy, Default)]
pub struct BatchPolicy {
    pub most_alerts: usize,
    /// The least time between two messages.
    pub gap: Duration,
    /// A person reads it, so alerts that come close together are worth waiting for.
    pub gathers: bool,
}

impl Channel {
    pub fn name(&self) -> &'static str {
        match self {
            Channel::Webhook(_) => "webhook",
            Channel::Feishu(_) => "feishu",
            Channel::Email(_) => "email",
            Channel::Log(_) => "log",
            Channel::Command(_) => "command",
            Channel::File(_) => "file",
            Channel::OpenClaw(_) => "openclaw",
        }
    }

    pub fn check(&self, conflicts: &mut ValidationErrors) {
        match self {
            Channel::Webhook(channel) => channel.check(conflicts),
            Channel::Feishu(channel) => channel.check(conflicts),
            Channel::Email(channel) => channel.check(conflicts),
            Channel::Command(channel) => channel.check(conflicts),
            Channel::File(channel) => channel.check(conflicts),
            Channel::OpenClaw(channel) => channel.check(conflicts),
            Channel::Log(_) => {}
        }
    }
}

impl SinkKeys {
    pub fn check(&self, conflicts: &mut ValidationErrors) {
        conflicts.add_if(self.timeout.is_some_and(Span::is_zero), "timeout", "`timeout` must be above zero");
        conflicts.add_if(
            self.events.as_ref().is_some_and(|events| events.is_empty()),
            "events",
            "`events` is empty, so this sink would get nothing",
        );
    }
}

impl Sink {
    /// Whether it changes something, rather than telling someone.
    pub fn acts(&self) -> bool {
        matches!(self.channel, Channel::Command(_) | Channel::File(_) | Channel::OpenClaw(_))
    }

    /// Whether a person can be expected to notice what it gets.
    pub fn reaches_people(&self) -> bool {
        !self.acts() && !matches!(self.channel, Channel::Log(_)) && self.wants(Event::Opened, Verdict::Fail)
    }

    /// Whether it takes the alerts of a job that names no sinks.
    pub fn volunteers(&self, level: Level, labels: &Labels) -> bool {
        let labelled = self.keys.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value));
        !self.acts() && labelled && self.keys.levels.as_ref().is_none_or(|levels| levels.contains(&level))
    }

    pub fn wants(&self, event: Event, verdict: Verdict) -> bool {
        match &self.keys.events {
            Some(events) => events.contains(&event),
            None if event.is_opt_in() => false,
            None => !self.acts() || (event, verdict) == (Event::Opened, Verdict::Fail),
        }
    }

    /// An incident may begin for a sink with another event, and that is its opening all the same.
    pub fn wants_first(&self, event: Event, verdict: Verdict) -> bool {
        self.wants(event, verdict)
            || (self.keys.events.is_some() && !event.is_end() && self.wants(Event::Opened, verdict))
    }

    pub fn batch_policy(&self) -> BatchPolicy {
        let digest = |gap| BatchPolicy { most_alerts: DIGEST_ALERTS, gap, gathers: true };
        match &self.channel {
            Channel::Webhook(webhook) => webhook.batch_policy(),
            Channel::Feishu(_) => digest(feishu::GAP),
            Channel::Email(_) => digest(Duration::from_secs(1)),
            Channel::Log(_) => BatchPolicy { most_alerts: 1000, ..BatchPolicy::default() },
            Channel::Command(_) | Channel::File(_) | Channel::OpenClaw(_) => {
                BatchPolicy { most_alerts: 1, ..BatchPolicy::default() }
            }
        }
    }

    /// Leaves in the message only the leading alerts that fit one request, and at least one.
    pub fn trim(&self, message: &mut Message) {
        if let Channel::Webhook(webhook) = &self.channel {
            webhook.trim(message, self.language);
        }
    }

    /// `node` is the name of the instance that sends.
    pub async fn send_from(&self, node: &str, message: &Message) -> Sent {
        match self.keys.node.as_deref().filter(|own| *own != node) {
            Some(own) => Err(SendError::unanswered(format!("it is pinned to the node {own}, which is not running"))),
            None => self.send(message).await,
        }
    }

    pub async fn send(&self, message: &Message) -> Sent {
        let timeout = self.keys.timeout.unwrap_or(DEFAULT_TIMEOUT);
        let attempt = async {
            match &self.channel {
                Channel::Webhook(channel) => channel.send(message, self.language).await,
                Channel::Feishu(channel) => channel.send(message, self.language).await,
                Channel::Email(channel) => channel.send(message, self.language).await,
                Channel::Log(channel) => channel.send(message, self.language).await,
                Channel::Command(channel) => channel.send(message, self).await,
                Channel::File(channel) => channel.send(message, self).await,
                Channel::OpenClaw(channel) => channel.send(message, self.language).await,
            }
        };
        let sent = tokio::time::timeout(timeout.to_std(), Box::pin(attempt)).await;
        let clean = |text: String| excerpt(&self.secrets.redact(&text), 400);
        match sent.unwrap_or_else(|_| Err(SendError::unanswered(format!("no answer within {timeout}")))) {
            Ok(answer) => Ok(clean(answer)),
            Err(SendError::Permanent(cause)) => Err(SendError::Permanent(clean(cause))),
            Err(SendError::Partial(cause)) => Err(SendError::Partial(clean(cause))),
            Err(SendError::Transient { cause, retry_after, answered }) => {
                Err(SendError::Transient { cause: clean(cause), retry_after, answered })
            }
        }
    }
}

impl Message {
    /// A message that is not kept in the store.
    pub fn of(alert: Alert) -> Message {
        Message { id: alert.id.clone(), created_at: alert.at, alerts: vec![alert], ..Message::default() }
    }

    /// The webhook's default body.
    fn to_json(&self) -> String {
        let mut data = serde_json::json!({ "alerts": self.alerts });
        if !self.meanwhile.is_empty() {
            data["meanwhile"] = wording::meanwhile_json(&self.meanwhile);
        }
        serde_json::json!({ "type": "roundsman.alerts", "timestamp": stamp(self.created_at), "data": data }).to_string()
    }

    /// What a sink's templates see. `text` is cut to `text_limit` bytes.
    fn scope(&self, language: Language, text_limit: usize) -> Scope {
        let zone = self.alerts.first().map_or(chrono_tz::UTC, |alert| alert.timezone);
        let alerts = Value::from(minijinja::value::Serde(&self.alerts));
        let words = wording::Wording::new(self, language);
        Scope::new(self.created_at, TimeReader::in_zone(zone))
            .with("alert", alerts.get_item_by_index(0).unwrap_or_default())
            .with("alerts", alerts)
            .with("title", wording::defuse(&words.title()).into())
            .with("text", words.body(text_limit, wording::defuse).into())
    }
}

#[cfg(test)]
pub mod samples {
    use super::*;
    use crate::{model::Details, testing::at};

    pub fn alert(incident: u32, event: Event, level: Level, subject: &str) -> Alert {
        Alert {
            id: format!("a{incident}"),
            incident: incident.to_string(),
            event,
            level,
            job: "cron".into(),
            kind: "staleness".into(),
            subject: Some(subject.into()),
            verdict: if event == Event::Resolved { Verdict::Pass } else { Verdict::Fail },
            reason: "stale".into(),
            summary: format!("{subject} is late"),
            details: Details::new(),
            labels: Labels::new(),
            since: at("2027-01-05 08:00"),
            at: at("2027-01-05 09:30"),
            url: None,
            description: None,
            runbook: None,
            timezone: chrono_tz::Asia::Shanghai,
        }
    }

    pub fn message(alerts: impl IntoIterator<Item = Alert>) -> Message {
        Message { id: "m1".into(), alerts: alerts.into_iter().collect(), ..Message::default() }
    }
}
