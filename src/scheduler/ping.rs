//! Fetches a dead man's switch once, and tells from the answer whether the heartbeat was received.

use std::{sync::LazyLock, time::Duration};

use regex::Regex;
use reqwest::StatusCode;

use crate::{
    model::setting::{ByteSize, Secret},
    transport::{CaFile, address, http, reach::Reach},
};

const TIMEOUT: Duration = Duration::from_secs(20);
const MAX_ANSWER: ByteSize = ByteSize(1 << 20);

/// Healthchecks answers a ping that it ignores with status 200 and a remark, as in `OK (not found)`.
static OK_WITH_REMARK: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^OK \([a-z ]{1,40}\)$").expect("the pattern is valid"));
static PASSWORD_FIELD: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(?i)<input[^>]*type\s*=\s*["']?password"#).expect("the pattern is valid"));

/// Why a heartbeat was not received. No message quotes the body at large, which may repeat the secret URL.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum PingError {
    #[error("{0}")]
    Unanswered(String),
    #[error("it answers HTTP {0}")]
    Busy(u16),
    #[error("it answers HTTP {0}")]
    Rejected(u16),
    #[error("it answers with a redirect (HTTP {0}), which is not followed")]
    Redirected(u16),
    #[error("it answers `{0}`")]
    Ignored(String),
    #[error("it answers `\"ok\": false`")]
    NotOk,
    #[error("it answers with a sign-in page")]
    SignInPage,
}

impl PingError {
    /// Tells whether the monitor has turned the heartbeat down, so that waiting is unlikely to help.
    pub fn is_refusal(&self) -> bool {
        !matches!(self, PingError::Unanswered(_) | PingError::Busy(_))
    }
}

pub async fn ping(url: &Secret, ca_file: Option<&CaFile>) -> Result<(), PingError> {
    match tokio::time::timeout(TIMEOUT, fetch(url, ca_file)).await {
        Ok(outcome) => outcome,
        Err(_) => Err(PingError::Unanswered(format!("no answer within {}s", TIMEOUT.as_secs()))),
    }
}

async fn fetch(url: &Secret, ca_file: Option<&CaFile>) -> Result<(), PingError> {
    let url = address::parse_web_url(url.expose()).map_err(|error| PingError::Unanswered(error.to_string()))?;
    let client = http::client_for(&url, ca_file, Reach::Anywhere).map_err(PingError::Unanswered)?;
    let mut response = client.get(url).send().await.map_err(|error| PingError::Unanswered(http::describe(error)))?;

    // The status has been given; a body that is cut short or endless does not take it back.
    let body = http::read_body(&mut response, MAX_ANSWER).await.unwrap_or_default();
    judge_answer(response.status(), String::from_utf8_lossy(&body).trim())
}

/// Any monitor may be at the URL, so a success is believed unless its body is known to mean otherwise.
fn judge_answer(status: StatusCode, body: &str) -> Result<(), PingError> {
    match status.as_u16() {
        200..300 => {}
        code @ 300..400 => return Err(PingError::Redirected(code)),
        code @ (408 | 425 | 429 | 500..) => return Err(PingError::Busy(code)),
        code => return Err(PingError::Rejected(code)),
    }

    if OK_WITH_REMARK.is_match(body) {
        return Err(PingError::Ignored(body.to_owned()));
    }
    // Uptime Kuma says this of a monitor that it does not have, or that is paused.
    if serde_json::from_str::<serde_json::Value>(body).is_ok_and(|answer| answer["ok"] == false) {
        return Err(PingError::NotOk);
    }
    if PASSWORD_FIELD.is_match(body) {
        return Err(PingError::SignInPage);
    }
    Ok(())
}
