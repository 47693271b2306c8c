use std::{collections::BTreeMap, sync::Arc, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use hmac::{Hmac, KeyInit, Mac};
use reqwest::{Method, header::HeaderMap};
use schemars::JsonSchema;
use serde::Deserialize;
use sha2::Sha256;

use super::{BODY_VARIABLES, BatchPolicy, DIGEST_ALERTS, Message, SendError, Sent, post};
use crate::{
    expr::{
        Expr, InBody, Scope, Template, Value,
        value::{as_flag, as_number, is_given},
    },
    model::{
        Language, UpgradeStep,
        setting::{ByteSize, Secret, ValidationErrors},
    },
    time::{self, Span, TimeReader},
    transport::{CaFile, Page, http},
};

const MAX_BODY: usize = 20_000;
/// More than ever fit in `MAX_BODY` by default.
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

pub fn hmac_base64(key: &[u8], text: &str) -> String {
    let mut mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
    mac.update(text.as_bytes());
    STANDARD.encode(mac.finalize().into_bytes())
}

fn signing_key(secret: &Secret) -> Option<Vec<u8>> {
    let encoded = secret.expose().trim().strip_prefix("whsec_")?.trim_end_matches('=');
    base64::engine::general_purpose::STANDARD_NO_PAD.decode(encoded).ok().filter(|key| !key.is_empty())
}

fn signature(key: &[u8], id: &str, timestamp: i64, body: &str) -> String {
    format!("v1,{}", hmac_base64(key, &format!("{id}.{timestamp}.{body}")))
}

/// Whether a 2xx answer says that the message was refused, in the way of WeCom, DingTalk, Slack or Telegram.
fn reports_error(reply: &Page) -> bool {
    let Ok(answer) = reply.json() else { return false };
    let field = |name| answer.get_attr(name).ok().filter(is_given);
    let has_error_code = field("errcode").is_some_and(|code| as_number(&code) != Ok(0.0));
    has_error_code || ["ok", "success"].into_iter().filter_map(field).any(|flag| as_flag(&flag) == Ok(false))
}

impl Webhook {
    pub(super) fn check(&self, conflicts: &mut ValidationErrors) {
        post::check_url(&self.url, conflicts);
        let unusable = self.secret.as_ref().is_some_and(|secret| signing_key(secret).is_none());
        conflicts.add_if(
            unusable,
            "secret",
            "`secret` must be whsec_ and then Base64; make one with: echo whsec_$(openssl rand -base64 32)",
        );
        http::check_headers(&self.headers, Secret::expose, conflicts);
        self.body.iter().for_each(|body| body.check("body", BODY_VARIABLES, conflicts));
        self.ok_when.iter().for_each(|condition| condition.check("ok_when", &["result"], conflicts));
        self.retry_when.iter().for_each(|condition| condition.check("retry_when", &["result"], conflicts));
        conflicts.add_if(self.batch == Some(0), "batch", "`batch` must be at least 1");
        conflicts.add_if(
            self.digest.is_some() && self.body.is_none(),
            "digest",
            "`digest` needs a `body` that uses `title` and `text`",
        );
        conflicts.add_if(self.digest.is_some_and(|size| size.0 < 300), "digest", "`digest` must be at least 300 bytes");
    }

    pub(super) fn batch_policy(&self) -> BatchPolicy {
        let gathers = self.digest.is_some();
        let most_alerts = self.batch.unwrap_or(if gathers { DIGEST_ALERTS } else { MOST_ALERTS });
        BatchPolicy { most_alerts, gap: self.min_gap.map_or(Duration::ZERO, Span::to_std), gathers }
    }

    fn render(&self, message: &Message, language: Language) -> Result<String, String> {
        match &self.body {
            Some(body) => body.render(&message.scope(language, self.digest.map_or(usize::MAX, |size| size.0 as usize))),
            None => Ok(message.to_json()),
        }
    }

    pub(super) fn trim(&self, message: &mut Message, language: Language) {
        let mut spare = Vec::new();
        let (mut fits, mut too_many) = (1, message.alerts.len() + 1);
        while self.digest.is_none() && too_many - fits > 1 {
            let middle = if spare.is_empty() && fits == 1 { too_many - 1 } else { fits.midpoint(too_many) };
            message.alerts.append(&mut spare);
            spare = message.alerts.split_off(middle);
            // One that cannot be rendered ends up alone, and is parked alone.
            match self.render(message, language) {
                Ok(body) if body.len() < MAX_BODY => fits = middle,
                _ => too_many = middle,
            }
        }
        if self.digest.is_none() {
            message.alerts.append(&mut spare);
            message.alerts.truncate(fits);
        }
    }

    fn headers(&self, message: &Message, body: &str) -> Result<HeaderMap, String> {
        // Signed at each attempt: receivers refuse a timestamp that is minutes old.
        let timestamp = time::now().timestamp();
        let mut headers = vec![
            ("content-type", "application/json".to_owned()),
            ("webhook-id", message.id.clone()),
            ("webhook-timestamp", timestamp.to_string()),
        ];
        if !body.trim_start().starts_with(['{', '[']) {
            headers[0].1 = "text/plain; charset=utf-8".into();
        }
        headers.extend(
            self.secret
                .as_ref()
                .and_then(signing_key)
                .map(|key| ("webhook-signature", signature(&key, &message.id, timestamp, body))),
        );
        let own = self.headers.iter().map(|(name, value)| (name.as_str(), value.expose().to_owned()));
        headers.into_iter().chain(own).try_fold(HeaderMap::new(), |mut all, (name, value)| {
            let (name, value) = http::header(name, &value)?;
            all.insert(name, value);
            Ok(all)
        })
    }

    pub(super) async fn send(&self, message: &Message, language: Language) -> Sent {
        let body = self.render(message, language).map_err(|cause| SendError::Permanent(format!("`body`: {cause}")))?;
        let headers = self.headers(message, &body).map_err(SendError::Permanent)?;
        let reply = &Arc::new(post::exchange(Method::POST, &self.url, self.ca_file.as_ref(), headers, body).await?);
        let result = Value::from_dyn_object(reply.clone());
        let scope = Scope::new(time::now(), TimeReader::in_zone(chrono_tz::UTC)).with("result", result);
        let holds = |condition: &Option<Expr>| condition.as_ref().map(|condition| condition.holds(&scope));
        let is_accepted = holds(&self.ok_when).map_or_else(|| !reports_error(reply), |ok| ok == Ok(true));
        if reply.is_success() && is_accepted {
            return Ok(post::describe(reply));
        }
        let may_pass =
            post::is_busy(reply) || holds(&self.retry_when).and_then(Result::ok).unwrap_or(reply.is_success());
        let mut failure = post::failure(reply, may_pass);
        if reply.is_success() && self.ok_when.is_none() {
            let (SendError::Transient { cause, .. } | SendError::Permanent(cause)) = &mut failure else {
                return Err(failure);
            };
            *cause += &format!("; if that is no error, set `ok_when` {}", UpgradeStep::WEBHOOK_ERRORS);
        }
        Err(failure)
    }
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
            assert!(trimmed.to_json().len() < MAX_BODY && trimmed.alerts == all.alerts[..kept]);
            assert!(kept == all.alerts.len() || message(all.alerts[..=kept].to_vec()).to_json().len() >= MAX_BODY);
        });
    }
}
