//! A client of the daemon's API. Every `path` here is below `/api/v1/`, and is already encoded.

use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Method, RequestBuilder, StatusCode};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};
use url::Url;

use super::{error::ErrorBody, receipt::Receipt, runs::Heartbeat};
use crate::{
    model::{setting::Secret, text::excerpt},
    transport::{address, http, reach::Reach},
};

/// An answer may take as long as a task's checks do, so a request has no timeout. The daemon's health is checked
/// this often instead.
const HEALTH_EVERY: Duration = Duration::from_secs(3);
const HEALTH_WITHIN: Duration = Duration::from_secs(5);
const RETRY_EVERY: Duration = Duration::from_millis(500);
/// A `begin` with a key is retried, so that a short absence of the daemon does not put off the work.
pub const RETRY_BEGIN_FOR: Duration = Duration::from_secs(3);
/// A confirmation is retried for long, because one that is recorded but not answered leaves the key to a person.
const RETRY_CONFIRMATION_FOR: Duration = Duration::from_secs(120);
/// How often a go-ahead is asked for, if it lapses each time before it is confirmed.
const MAX_GO_AHEADS: usize = 3;

pub const NO_BODY: Option<&()> = None;

/// The daemon's address, and the token to show it.
pub struct DaemonClient {
    base: Url,
    token: Option<Secret>,
}

/// What the daemon answered, which may be a refusal.
pub struct Reply {
    pub status: StatusCode,
    pub body: Value,
}

/// The body of a reply, read as the type that was expected.
pub struct Answer<T> {
    pub value: T,
    /// The body as it came, with any fields that `T` does not know. This is what `--json` prints.
    pub json: Value,
}

/// Why a request got no reply from the daemon.
#[derive(Debug, thiserror::Error)]
pub enum SendError {
    #[error("{0}")]
    NoHttpClient(String),
    #[error("cannot reach the daemon at {address}: {cause}")]
    Unreachable { address: String, cause: Cause },
    #[error("what answered is not a roundsman daemon")]
    UnexpectedBody,
    #[error("each go-ahead lapsed before it could be confirmed")]
    Unconfirmed,
}

/// What happened in place of a reply.
#[derive(Debug, thiserror::Error)]
pub enum Cause {
    #[error("{0}")]
    Transport(String),
    /// The daemon is there, but cannot record anything.
    #[error("{0}")]
    ServerError(String),
    #[error("something else answered, with HTTP {status}: {excerpt}")]
    OtherServer { status: StatusCode, excerpt: String },
    #[error("it does not answer")]
    Unhealthy,
}

impl From<reqwest::Error> for Cause {
    fn from(error: reqwest::Error) -> Cause {
        Cause::Transport(http::describe(error))
    }
}

/// Encodes text as one segment of a path.
pub fn segment(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

impl Reply {
    /// Reads the body as a `T`, if it is one.
    pub fn parse<T: DeserializeOwned>(&self) -> Option<T> {
        T::deserialize(&self.body).ok()
    }

    /// Reads the body as a `T`, and keeps its JSON too.
    pub fn into_answer<T: DeserializeOwned>(self) -> Result<Answer<T>, SendError> {
        let value = self.parse().ok_or(SendError::UnexpectedBody)?;
        Ok(Answer { value, json: self.body })
    }

    /// Returns the daemon's words for a refusal.
    pub fn error(&self) -> String {
        self.parse::<ErrorBody>().map_or_else(|| "-".into(), |body| body.error)
    }
}

impl DaemonClient {
    /// Makes a client of the daemon at `base`, which ends with a slash.
    pub fn new(base: Url, token: Option<Secret>) -> DaemonClient {
        DaemonClient { base, token }
    }

    pub fn into_token(self) -> Option<Secret> {
        self.token
    }

    /// Puts the daemon's address before a URL that is only a path.
    pub fn absolute(&self, url: &str) -> String {
        match url.strip_prefix('/') {
            Some(path) => format!("{}{path}", self.base),
            None => url.to_owned(),
        }
    }

    /// Asks for a go-ahead, and confirms one that has a key or a contract. The daemon takes back a go-ahead that is
    /// not confirmed, so an answer that is lost on its way leaves no key taken.
    pub async fn get_go_ahead(
        &self,
        path: &str,
        request: &impl Serialize,
        retry_for: Duration,
    ) -> Result<Reply, SendError> {
        for _ in 0..MAX_GO_AHEADS {
            let request_key = uuid::Uuid::new_v4().to_string();
            let reply = self.post_with_retry(path, request, Some(&request_key), retry_for).await?;
            let is_go_ahead = reply.status == StatusCode::CREATED;
            let Some(receipt) = reply.parse::<Receipt>().filter(|receipt| is_go_ahead && receipt.contract) else {
                return Ok(reply);
            };

            let path = format!("runs/{}/report", receipt.run);
            let confirmed =
                self.post_with_retry(&path, &Heartbeat { text: None }, None, RETRY_CONFIRMATION_FOR).await?;
            if confirmed.status == StatusCode::OK {
                return Ok(reply);
            }
        }
        Err(SendError::Unconfirmed)
    }

    /// Sends a POST that is safe to repeat, and tries again until the daemon has been away for `retry_for`.
    pub async fn post_with_retry(
        &self,
        path: &str,
        body: &impl Serialize,
        request_key: Option<&str>,
        retry_for: Duration,
    ) -> Result<Reply, SendError> {
        self.send_with_retry(Method::POST, path, Some(body), request_key, retry_for).await
    }

    /// Sends a request that is safe to repeat, and tries again until the daemon has been away for `retry_for`.
    pub async fn send_with_retry(
        &self,
        method: Method,
        path: &str,
        body: Option<&impl Serialize>,
        request_key: Option<&str>,
        retry_for: Duration,
    ) -> Result<Reply, SendError> {
        let mut first_failure = None;
        loop {
            let error = match self.send(method.clone(), path, body, request_key).await {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };

            let away_since = *first_failure.get_or_insert_with(Instant::now);
            if away_since.elapsed() >= retry_for {
                return Err(error);
            }
            sleep(RETRY_EVERY).await;
        }
    }

    /// Sends one request. An error means that the daemon cannot be reached, or cannot record anything.
    pub async fn send(
        &self,
        method: Method,
        path: &str,
        body: Option<&impl Serialize>,
        request_key: Option<&str>,
    ) -> Result<Reply, SendError> {
        let http_client = http::client_for(&self.base, None, Reach::Anywhere).map_err(SendError::NoHttpClient)?;
        let mut request = http_client.request(method, format!("{}api/v1/{path}", self.base));
        if let Some(token) = &self.token {
            request = request.bearer_auth(token.expose());
        }
        if let Some(body) = body {
            request = request.json(body);
        }
        if let Some(key) = request_key {
            request = request.header("idempotency-key", key);
        }

        let outcome = tokio::select! {
            outcome = exchange(request) => outcome,
            () = self.wait_until_unhealthy(&http_client) => Err(Cause::Unhealthy),
        };
        outcome.map_err(|cause| SendError::Unreachable { address: address::show(&self.base), cause })
    }

    async fn wait_until_unhealthy(&self, http_client: &reqwest::Client) {
        loop {
            sleep(HEALTH_EVERY).await;
            let probe = http_client.get(format!("{}healthz", self.base)).send();
            let is_healthy =
                matches!(timeout(HEALTH_WITHIN, probe).await, Ok(Ok(reply)) if reply.status().is_success());
            if !is_healthy {
                return;
            }
        }
    }
}

/// Sends a request, and checks that the answer looks like the daemon's: an object, with `error` if it refuses.
async fn exchange(request: RequestBuilder) -> Result<Reply, Cause> {
    let response = request.send().await?;
    let status = response.status();
    let bytes = response.bytes().await?;
    let other_server = || Cause::OtherServer { status, excerpt: excerpt(&String::from_utf8_lossy(&bytes), 80) };

    let Ok(body @ Value::Object(_)) = serde_json::from_slice(&bytes) else { return Err(other_server()) };
    if !status.is_success() {
        let refusal = ErrorBody::deserialize(&body).map_err(|_| other_server())?;
        if status.is_server_error() {
            return Err(Cause::ServerError(refusal.error));
        }
    }
    Ok(Reply { status, body })
}
