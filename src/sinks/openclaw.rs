//! The sink that hands each alert to an OpenClaw agent.

use reqwest::{Method, header::HeaderMap};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::{
    message::Message,
    outcome::{SendError, SendResult},
    payload::{self, TEMPLATE_VARIABLES},
    post,
    wording::Wording,
};
use crate::{
    expr::{InText, Template},
    model::{
        Alert, Language,
        setting::{Secret, ValidationErrors},
        text::clip_bytes,
    },
    transport::{CaFile, Page, address::parse_web_url, http},
};

/// The gateway takes 256 KiB a request, and JSON can spell one byte with six.
const LONGEST_MESSAGE: usize = 32 << 10;

#[derive(Deserialize, JsonSchema)]
pub struct OpenClaw {
    /// The gateway, such as "http://127.0.0.1:18789", or its whole /hooks/agent address.
    url: Secret,
    /// Its `hooks.token`.
    token: Secret,
    /// A template over `alert`. Default: the gateway's default agent.
    agent: Option<Template<InText>>,
    /// A template for what the agent is told. Default: the alert, with the job's `runbook`.
    message: Option<Template<InText>>,
    /// Whether the agent's reply goes to its chat. Default: the gateway's.
    deliver: Option<bool>,
    ca_file: Option<CaFile>,
}

impl OpenClaw {
    pub(super) fn check(&self, errors: &mut ValidationErrors) {
        post::check_url(&self.url, errors);

        let token = self.token.expose();
        if token.trim().is_empty() || http::header("token", token).is_err() {
            errors.add("token", "`token` must be the gateway's `hooks.token`, on one line");
        }

        for (key, template) in [("agent", &self.agent), ("message", &self.message)] {
            if let Some(template) = template {
                template.check(key, TEMPLATE_VARIABLES, errors);
            }
        }
    }

    pub(super) async fn send(&self, message: &Message, language: Language) -> SendResult {
        let Some(alert) = message.alerts.first() else { return Ok("nothing to send".into()) };
        let body = self.body(message, alert, language)?;
        let url = self.endpoint()?;
        let headers = self.headers(alert)?;

        let reply = post::exchange(Method::POST, &url, self.ca_file.as_ref(), headers, body).await?;
        if is_accepted(&reply) {
            Ok(post::describe(&reply))
        } else if post::is_busy(&reply) || reply.status == 409 {
            Err(post::transient_failure(&reply))
        } else {
            Err(post::permanent_failure(&reply))
        }
    }

    fn body(&self, message: &Message, alert: &Alert, language: Language) -> Result<String, SendError> {
        let scope = payload::template_scope(message, language, LONGEST_MESSAGE);
        let text = match &self.message {
            Some(template) => template.render(&scope).map_err(|cause| SendError::in_template("message", cause))?,
            None => {
                let wording = Wording::new(message, language);
                format!("{}\n{}", wording.title(), wording.body(LONGEST_MESSAGE, str::to_owned))
            }
        };

        let mut body =
            json!({ "message": clip_bytes(&text, LONGEST_MESSAGE), "name": "roundsman", "idempotencyKey": alert.id });
        if let Some(template) = &self.agent {
            let agent = template.render(&scope).map_err(|cause| SendError::in_template("agent", cause))?;
            body["agentId"] = agent.trim().into();
        }
        if let Some(deliver) = self.deliver {
            body["deliver"] = deliver.into();
        }
        Ok(body.to_string())
    }

    /// Returns the gateway's /hooks/agent. It is never /hooks/wake: the gateway trusts that text, and alerts quote
    /// transcripts and pages.
    fn endpoint(&self) -> Result<Secret, SendError> {
        let mut url = parse_web_url(self.url.expose()).map_err(SendError::permanent)?;
        let given = url.path().trim_end_matches('/');
        let path = if given.is_empty() {
            "/hooks/agent".to_owned()
        } else if given.ends_with("/agent") {
            given.to_owned()
        } else {
            format!("{given}/agent")
        };
        url.set_path(&path);
        Ok(Secret::new(url.into()))
    }

    fn headers(&self, alert: &Alert) -> Result<HeaderMap, SendError> {
        let bearer = format!("Bearer {}", self.token.expose().trim());
        let headers =
            [("authorization", &*bearer), ("idempotency-key", &alert.id), ("content-type", "application/json")];
        headers.into_iter().map(|(name, value)| http::header(name, value).map_err(SendError::permanent)).collect()
    }
}

/// Tells whether the gateway took the message. The status is not enough, because a wrong path can answer 200 with
/// the gateway's own web page.
fn is_accepted(reply: &Page) -> bool {
    let answer = serde_json::from_str::<serde_json::Value>(reply.text().as_str().unwrap_or_default());
    reply.is_success() && answer.is_ok_and(|answer| answer["ok"] == true)
}
