use reqwest::{Method, header::HeaderMap};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::{BODY_VARIABLES, Message, SendError, Sent, post, wording::Wording};
use crate::{
    expr::{InText, Template},
    model::{
        Language,
        setting::{Secret, ValidationErrors},
        text::clip_bytes,
    },
    transport::{CaFile, address::parse_web_url, http},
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
    pub(super) fn check(&self, conflicts: &mut ValidationErrors) {
        post::check_url(&self.url, conflicts);
        let is_usable = !self.token.expose().trim().is_empty() && http::header("token", self.token.expose()).is_ok();
        conflicts.add_if(!is_usable, "token", "`token` must be the gateway's `hooks.token`, on one line");
        for (key, template) in [("agent", &self.agent), ("message", &self.message)] {
            template.iter().for_each(|template| template.check(key, BODY_VARIABLES, conflicts));
        }
    }

    /// Never /hooks/wake: the gateway trusts its text, and alerts quote transcripts and pages.
    fn endpoint(&self) -> Result<Secret, String> {
        let mut url = parse_web_url(self.url.expose())?;
        match url.path().trim_end_matches('/').to_owned() {
            root if root.is_empty() => url.set_path("/hooks/agent"),
            whole if whole.ends_with("/agent") => url.set_path(&whole),
            hooks => url.set_path(&format!("{hooks}/agent")),
        }
        Ok(Secret::new(url.into()))
    }

    pub(super) async fn send(&self, message: &Message, language: Language) -> Sent {
        let Some(alert) = message.alerts.first() else { return Ok("nothing to send".into()) };
        let (scope, words) = (message.scope(language, LONGEST_MESSAGE), Wording::new(message, language));
        let render = |key: &str, template: &Option<Template<InText>>| {
            let text = template.as_ref().map(|template| template.render(&scope)).transpose();
            text.map_err(|cause| SendError::Permanent(format!("`{key}`: {cause}")))
        };
        let text = render("message", &self.message)?
            .unwrap_or_else(|| format!("{}\n{}", words.title(), words.body(LONGEST_MESSAGE, str::to_owned)));
        let mut body =
            json!({ "message": clip_bytes(&text, LONGEST_MESSAGE), "name": "roundsman", "idempotencyKey": alert.id });
        render("agent", &self.agent)?.into_iter().for_each(|agent| body["agentId"] = agent.trim().into());
        self.deliver.into_iter().for_each(|deliver| body["deliver"] = deliver.into());

        let bearer = format!("Bearer {}", self.token.expose().trim());
        let headers =
            [("authorization", &*bearer), ("idempotency-key", &alert.id), ("content-type", "application/json")];
        let headers: Result<HeaderMap, _> =
            headers.into_iter().map(|(name, value)| http::header(name, value)).collect();
        let (url, headers) = self.endpoint().and_then(|url| Ok((url, headers?))).map_err(SendError::Permanent)?;
        let reply = post::exchange(Method::POST, &url, self.ca_file.as_ref(), headers, body.to_string()).await?;
        // A wrong path can answer 200 with the gateway's own web page.
        let answer = serde_json::from_str::<serde_json::Value>(reply.text().as_str().unwrap_or_default());
        match reply.is_success() && answer.is_ok_and(|answer| answer["ok"] == true) {
            true => Ok(post::describe(&reply)),
            false => Err(post::failure(&reply, post::is_busy(&reply) || reply.status == 409)),
        }
    }
}
