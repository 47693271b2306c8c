//! The sink that posts alerts to any URL, as JSON or through a template.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use reqwest::{Method, header::HeaderMap};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    channel::SendContext,
    mentions::{EVERYONE, Mentions},
    message::{BatchPolicy, Message},
    outcome::{SendError, SendResult},
    payload::{self, TEMPLATE_VARIABLES},
    post,
    signing::{Draft, Signing},
    wording::{Wording, defuse, defuse_mentions},
};
use crate::{
    expr::{
        BodyType, Expr, InBody, InText, InUrl, Scope, Template, Value,
        value::{as_flag, as_number, is_given},
    },
    model::{
        UpgradeStep, Zone,
        setting::{ByteSize, Secret, ValidationErrors},
        text::one_line,
    },
    people::{Service, Team},
    time::{self, Span, TimeReader},
    transport::{CaFile, Page, address::parse_web_url, http},
};

/// What a webhook's templates see besides `TEMPLATE_VARIABLES`.
const OWN_VARIABLES: &[&str] = &["lines", "links", "open_level", "mentions", "mention_all", "keyword", "chat"];
/// A request with several alerts stays under this many bytes.
const MAX_BODY: usize = 20_000;
/// The default `batch`. It is more alerts than the default body ever fits in `MAX_BODY`.
const MOST_ALERTS: usize = 100;

#[derive(Deserialize, JsonSchema)]
pub struct Webhook {
    /// A template, like `body`.
    url: Template<InUrl>,
    /// "dingtalk", "ntfy", "slack", "telegram" or "wecom". It supplies the keys that the sink leaves out.
    preset: Option<String>,
    /// What requests are signed with. Without a preset, "whsec_…".
    secret: Option<Secret>,
    /// How `secret` is used. Default: "standard".
    #[serde(default)]
    signing: Signing,
    /// For a bot with a keyword rule; it goes into every message.
    keyword: Option<String>,
    /// For Telegram: the id of the chat.
    chat: Option<String>,
    /// Whom to mention at each level: "all", "@NAME", or the service's ids.
    #[serde(default)]
    mention: Mentions,
    /// Templates, like `body`. One that gives nothing is left out.
    #[serde(default)]
    headers: BTreeMap<String, Template<InText>>,
    /// A template over `alerts`, `alert` (the first), `title` and `text`.
    body: Option<Template<InBody>>,
    /// What must also hold of a 2xx answer, as in "result.json.code == 0".
    /// Default: it has no `errcode` but 0, and no `ok` or `success` that is false.
    ok_when: Option<Expr>,
    /// Which failures may pass. Default: 408, 425, 429, 5xx, and an unmet `ok_when`.
    retry_when: Option<Expr>,
    /// The most alerts in one request.
    batch: Option<usize>,
    /// Send one summary of all that is waiting, with `text` cut to this size. Needs `body`.
    digest: Option<ByteSize>,
    /// The least time between two requests.
    min_gap: Option<Span>,
    ca_file: Option<CaFile>,
}

impl Webhook {
    pub(super) fn check(&self, errors: &mut ValidationErrors) {
        let variables = [TEMPLATE_VARIABLES, OWN_VARIABLES].concat();
        self.url.check("url", &variables, errors);
        self.check_url(errors);
        if let Some(secret) = &self.secret {
            self.signing.check(secret, errors);
        }
        http::check_headers(&self.headers, Template::fixed_start, errors);
        for (name, value) in &self.headers {
            value.check(&format!("headers.{name}"), &variables, errors);
        }

        if let Some(body) = &self.body {
            body.check("body", &variables, errors);
        }
        self.check_keys_for_templates(errors);
        for (key, condition) in [("ok_when", &self.ok_when), ("retry_when", &self.retry_when)] {
            if let Some(condition) = condition {
                condition.check(key, &["result"], errors);
            }
        }

        errors.add_if(self.batch == Some(0), "batch", "`batch` must be at least 1");
        if let Some(ByteSize(size)) = self.digest {
            errors.add_if(self.body.is_none(), "digest", "`digest` needs a `body` that uses `title` and `text`");
            errors.add_if(size < 300, "digest", "`digest` must be at least 300 bytes");
        }
    }

    /// Alerts hold audited data, which must not choose the server that gets them and the sink's secrets.
    fn check_url(&self, errors: &mut ValidationErrors) {
        let start = self.url.fixed_start();
        let has_whole_host = start.split_once("://").is_some_and(|(_, rest)| rest.contains(['/', '?']));
        if self.url.constant().is_none() && !has_whole_host {
            errors.add("url", "`url` may have `{{ }}` only after its host");
        } else if let Err(cause) = parse_web_url(start) {
            errors.add("url", format!("`url` {cause}"));
        }
    }

    /// Checks the keys that do nothing unless a template reads them.
    fn check_keys_for_templates(&self, errors: &mut ValidationErrors) {
        let keys = [
            ("keyword", self.keyword.is_some(), "keyword"),
            ("chat", self.chat.is_some(), "chat"),
            ("mention", !self.mention.is_empty(), "mentions"),
        ];
        for (key, is_set, variable) in keys {
            if is_set && !self.reads(variable) {
                errors.add(key, format!("`{key}` would do nothing, because neither the preset nor `body` uses it"));
            }
        }
        errors.add_if(self.reads("chat") && self.chat.is_none(), "chat", "`chat` is missing");
        let lacks_everyone = self.mention.has_everyone() && self.reads("mentions") && !self.reads("mention_all");
        errors.add_if(lacks_everyone, "mention", "this service cannot mention everyone");
    }

    pub(super) fn has_preset(&self) -> bool {
        self.preset.is_some()
    }

    /// Tells whether one of the templates reads a variable.
    fn reads(&self, variable: &str) -> bool {
        self.url.reads(variable)
            || self.body.as_ref().is_some_and(|body| body.reads(variable))
            || self.headers.values().any(|value| value.reads(variable))
    }

    pub(super) fn check_people(&self, sink: &str, team: &Team, errors: &mut ValidationErrors) {
        if let Some(service) = self.service() {
            self.mention.check(sink, service, team, errors);
        }
    }

    /// Returns which of a person's ids the templates get, if they mention anyone.
    pub(super) fn service(&self) -> Option<Service<'_>> {
        self.reads("mentions").then(|| Service::Webhook(self.preset.as_deref().unwrap_or("webhook").trim()))
    }

    pub(super) fn batch_policy(&self) -> BatchPolicy {
        let gap = self.min_gap.map_or(Duration::ZERO, Span::to_std);
        let usual = if self.digest.is_some() { BatchPolicy::digest(gap) } else { BatchPolicy::immediate(MOST_ALERTS) };
        BatchPolicy { max_alerts: self.batch.unwrap_or(usual.max_alerts), gap, ..usual }
    }

    /// Leaves in the message only the leading alerts that fit one request, and at least one.
    pub(super) fn trim(&self, message: &mut Message, context: SendContext<'_>) {
        // A digest counts the alerts that it has no room to list.
        if self.digest.is_some() || message.alerts.len() <= 1 || self.fits(message, context) {
            return;
        }

        // A binary search for the count. The alerts that a trial leaves out wait in `set_aside`.
        let mut fitting = 1;
        let mut too_many = message.alerts.len();
        while too_many - fitting > 1 {
            let count = fitting.midpoint(too_many);
            let mut set_aside = message.alerts.split_off(count);
            if self.fits(message, context) {
                fitting = count;
            } else {
                too_many = count;
            }
            message.alerts.append(&mut set_aside);
        }
        message.alerts.truncate(fitting);
    }

    /// Tells whether the message makes a small enough request. One that cannot be rendered does not, so the alert
    /// at fault ends up alone and is parked alone.
    fn fits(&self, message: &Message, context: SendContext<'_>) -> bool {
        self.draft(message, context).is_ok_and(|draft| draft.body.len() < MAX_BODY)
    }

    pub(super) async fn send(&self, message: &Message, context: SendContext<'_>) -> SendResult {
        let mut draft = self.draft(message, context)?;
        // The user's headers go last, so that they replace ours.
        let configured_headers = std::mem::take(&mut draft.headers);
        draft.headers = vec![
            ("content-type", BodyType::of(&draft.body).content_type().to_owned()),
            ("webhook-id", message.id.clone()),
            ("webhook-timestamp", draft.at.timestamp().to_string()),
        ];
        if let Some(secret) = &self.secret {
            self.signing.sign(secret, &mut draft);
        }

        let mut headers = HeaderMap::new();
        for (name, value) in draft.headers.iter().chain(&configured_headers) {
            let (name, value) = http::header(name, value).map_err(SendError::permanent)?;
            headers.insert(name, value);
        }
        let url = Secret::new(draft.url.into());
        let reply = post::exchange(Method::POST, &url, self.ca_file.as_ref(), headers, draft.body).await?;
        self.classify(&Arc::new(reply))
    }

    /// Fills in the URL, the configured headers and the body.
    fn draft<'a>(&'a self, message: &'a Message, context: SendContext<'_>) -> Result<Draft<'a>, SendError> {
        let has_templates = self.body.is_some()
            || self.url.constant().is_none()
            || self.headers.values().any(|value| value.constant().is_none());
        // Wording a message costs more than the default body does.
        let scope = if has_templates { self.scope(message, context) } else { empty_scope() };

        let body = match &self.body {
            Some(body) => body.render(&scope).map_err(|cause| SendError::in_template("body", cause))?,
            None => payload::to_json(message),
        };
        let url = self.url.render(&scope).map_err(|cause| SendError::in_template("url", cause))?;
        let url = parse_web_url(&url).map_err(|cause| SendError::in_template("url", cause))?;

        let mut headers = Vec::new();
        for (name, template) in &self.headers {
            let value = template.render(&scope).map_err(|cause| SendError::in_template("headers", cause))?;
            if template.constant().is_some() || !value.trim().is_empty() {
                headers.push((name.as_str(), one_line(&value).into_owned()));
            }
        }
        Ok(Draft { message_id: &message.id, at: time::now(), url, headers, body })
    }

    fn scope(&self, message: &Message, context: SendContext<'_>) -> Scope {
        let room = self.digest.map_or(usize::MAX, |size| size.0 as usize);
        let wording = Wording::new(message, context.language);
        let escape = if self.has_preset() { defuse_mentions } else { defuse };
        let mut mentions = match self.service() {
            Some(service) => self.mention.of(&wording, service, context.team),
            None => Vec::new(),
        };
        let mention_all = mentions.extract_if(.., |mention| mention.id == EVERYONE).count() > 0;

        payload::scope_with(message, &wording, room, escape)
            .with("lines", wording.lines(room, escape).join("\n").into())
            .with("links", minijinja::value::Serde(wording.links()).into())
            .with("open_level", minijinja::value::Serde(wording.open_levels().next()).into())
            .with("mentions", minijinja::value::Serde(mentions).into())
            .with("mention_all", mention_all.into())
            .with("keyword", self.keyword.as_deref().unwrap_or_default().into())
            .with("chat", self.chat.as_deref().unwrap_or_default().trim().into())
    }

    /// Decides whether a reply is a delivery, and if not, whether to try again.
    fn classify(&self, reply: &Arc<Page>) -> SendResult {
        let result = Value::from_dyn_object(reply.clone());
        let scope = empty_scope().with("result", result);

        let is_accepted = match &self.ok_when {
            Some(condition) => matches!(condition.holds(&scope), Ok(true)),
            None => !reports_error(reply),
        };
        if reply.is_success() && is_accepted {
            return Ok(post::describe(reply));
        }

        // Unless `retry_when` says otherwise, an error inside a 2xx answer is retried.
        let retry_when = self.retry_when.as_ref().and_then(|condition| condition.holds(&scope).ok());
        let should_retry = post::is_busy(reply) || retry_when.unwrap_or(reply.is_success());
        let failure = if should_retry { post::transient_failure(reply) } else { post::permanent_failure(reply) };

        let error_was_guessed = reply.is_success() && self.ok_when.is_none();
        if error_was_guessed {
            let step = UpgradeStep::WEBHOOK_ERRORS;
            return Err(failure.map_cause(|cause| format!("{cause}; if that is no error, set `ok_when` {step}")));
        }
        Err(failure)
    }
}

fn empty_scope() -> Scope {
    Scope::new(time::now(), TimeReader::in_zone(Zone::UTC))
}

/// Tells whether a 2xx answer says that the message was refused, in the way of WeCom, DingTalk, Slack or Telegram.
fn reports_error(reply: &Page) -> bool {
    let Ok(answer) = reply.json() else { return false };
    let field = |name| answer.get_attr(name).ok().filter(is_given);
    let has_error_code = field("errcode").is_some_and(|code| as_number(&code) != Ok(0.0));
    let is_false = |name| field(name).is_some_and(|flag| as_flag(&flag) == Ok(false));
    has_error_code || is_false("ok") || is_false("success")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        model::{Event, Language, Level},
        sinks::samples::{alert, message},
        testing::{check, settings},
    };

    #[test]
    fn a_request_is_as_full_as_its_limit_allows() {
        let webhook: Webhook = settings("url = 'http://hook.test'");
        let team = Team::default();
        let context = SendContext {
            sink: "hook",
            language: Language::En,
            team: &team,
            dir: "".as_ref(),
            timeout: Duration::ZERO,
        };
        check((1..40u32, 1..1500usize), |(count, length)| {
            let all = message((0..count).map(|n| alert(n, Event::Opened, Level::P2, &"x".repeat(length))));
            let mut trimmed = all.clone();
            webhook.trim(&mut trimmed, context);
            let kept = trimmed.alerts.len();
            assert!(payload::to_json(&trimmed).len() < MAX_BODY);
            assert_eq!(trimmed.alerts, all.alerts[..kept]);
            if kept < all.alerts.len() {
                let one_more = message(all.alerts[..=kept].to_vec());
                assert!(payload::to_json(&one_more).len() >= MAX_BODY);
            }
        });
    }
}
