//! The sink that posts alerts to any URL, as JSON or through a template.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use reqwest::{Method, header::HeaderMap};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    message::{BatchPolicy, Message},
    outcome::{SendError, SendResult},
    payload::{self, TEMPLATE_VARIABLES},
    post::{self, hmac_base64},
};
use crate::{
    expr::{
        BodyType, Expr, InBody, Scope, Template, Value,
        value::{as_flag, as_number, is_given},
    },
    model::{
        Language, UpgradeStep, Zone,
        setting::{ByteSize, Secret, ValidationErrors},
    },
    time::{self, Span, TimeReader},
    transport::{CaFile, Page, http},
};

/// A request with several alerts stays under this many bytes.
const MAX_BODY: usize = 20_000;
/// The default `batch`. It is more alerts than the default body ever fits in `MAX_BODY`.
const MOST_ALERTS: usize = 100;

#[derive(Deserialize, JsonSchema)]
pub struct Webhook {
    url: Secret,
    /// "whsec_…": sign as Standard Webhooks.
    secret: Option<Secret>,
    #[serde(default)]
    headers: BTreeMap<String, Secret>,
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
        post::check_url(&self.url, errors);
        if self.secret.as_ref().is_some_and(|secret| signing_key(secret).is_none()) {
            let message =
                "`secret` must be whsec_ and then Base64; make one with: echo whsec_$(openssl rand -base64 32)";
            errors.add("secret", message);
        }
        http::check_headers(&self.headers, Secret::expose, errors);

        if let Some(body) = &self.body {
            body.check("body", TEMPLATE_VARIABLES, errors);
        }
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

    pub(super) fn batch_policy(&self) -> BatchPolicy {
        let gap = self.min_gap.map_or(Duration::ZERO, Span::to_std);
        let usual = if self.digest.is_some() { BatchPolicy::digest(gap) } else { BatchPolicy::immediate(MOST_ALERTS) };
        BatchPolicy { max_alerts: self.batch.unwrap_or(usual.max_alerts), gap, ..usual }
    }

    /// Leaves in the message only the leading alerts that fit one request, and at least one.
    pub(super) fn trim(&self, message: &mut Message, language: Language) {
        // A digest counts the alerts that it has no room to list.
        if self.digest.is_some() || message.alerts.len() <= 1 || self.fits(message, language) {
            return;
        }

        // A binary search for the count. The alerts that a trial leaves out wait in `set_aside`.
        let mut fitting = 1;
        let mut too_many = message.alerts.len();
        while too_many - fitting > 1 {
            let count = fitting.midpoint(too_many);
            let mut set_aside = message.alerts.split_off(count);
            if self.fits(message, language) {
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
    fn fits(&self, message: &Message, language: Language) -> bool {
        self.render(message, language).is_ok_and(|body| body.len() < MAX_BODY)
    }

    pub(super) async fn send(&self, message: &Message, language: Language) -> SendResult {
        let body = self.render(message, language)?;
        let headers = self.headers(message, &body)?;
        let reply = post::exchange(Method::POST, &self.url, self.ca_file.as_ref(), headers, body).await?;
        self.classify(&Arc::new(reply))
    }

    fn render(&self, message: &Message, language: Language) -> Result<String, SendError> {
        let Some(body) = &self.body else { return Ok(payload::to_json(message)) };
        let text_limit = self.digest.map_or(usize::MAX, |size| size.0 as usize);
        let scope = payload::template_scope(message, language, text_limit);
        body.render(&scope).map_err(|cause| SendError::in_template("body", cause))
    }

    fn headers(&self, message: &Message, body: &str) -> Result<HeaderMap, SendError> {
        let mut headers = HeaderMap::new();
        let mut set = |name: &str, value: &str| -> Result<(), SendError> {
            let (name, value) = http::header(name, value).map_err(SendError::permanent)?;
            headers.insert(name, value);
            Ok(())
        };

        set("content-type", BodyType::of(body).content_type())?;
        set("webhook-id", &message.id)?;

        // Each attempt is signed anew, because receivers refuse a timestamp that is minutes old.
        let timestamp = time::now().timestamp();
        set("webhook-timestamp", &timestamp.to_string())?;
        if let Some(key) = self.secret.as_ref().and_then(signing_key) {
            set("webhook-signature", &signature(&key, &message.id, timestamp, body))?;
        }

        // The user's headers go last, so that they replace ours.
        for (name, value) in &self.headers {
            set(name, value.expose())?;
        }
        Ok(headers)
    }

    /// Decides whether a reply is a delivery, and if not, whether to try again.
    fn classify(&self, reply: &Arc<Page>) -> SendResult {
        let result = Value::from_dyn_object(reply.clone());
        let scope = Scope::new(time::now(), TimeReader::in_zone(Zone::UTC)).with("result", result);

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

/// Decodes a secret of the form `whsec_BASE64`.
fn signing_key(secret: &Secret) -> Option<Vec<u8>> {
    let encoded = secret.expose().trim().strip_prefix("whsec_")?.trim_end_matches('=');
    STANDARD_NO_PAD.decode(encoded).ok().filter(|key| !key.is_empty())
}

/// Signs a request as Standard Webhooks does.
fn signature(key: &[u8], id: &str, timestamp: i64, body: &str) -> String {
    format!("v1,{}", hmac_base64(key, &format!("{id}.{timestamp}.{body}")))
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
        model::{Event, Level},
        sinks::samples::{alert, message},
        testing::{check, settings},
    };

    /// The vector published with the Standard Webhooks libraries.
    #[test]
    fn signs_as_the_standard_says() {
        let key = signing_key(&Secret::new("whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw".into())).unwrap();
        let signed = signature(&key, "msg_p5jXN8AQM9LWM0D4loKWxJek", 1_614_265_330, r#"{"test": 2432232314}"#);
        assert_eq!(signed, "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=");
    }

    #[test]
    fn a_request_is_as_full_as_its_limit_allows() {
        let webhook: Webhook = settings("url = 'http://hook.test'");
        check((1..40u32, 1..1500usize), |(count, length)| {
            let all = message((0..count).map(|n| alert(n, Event::Opened, Level::P2, &"x".repeat(length))));
            let mut trimmed = all.clone();
            webhook.trim(&mut trimmed, Language::En);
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
