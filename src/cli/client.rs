//! A client of the daemon's API.

use std::{io::ErrorKind, time::Duration};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Method;
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};
use url::Url;

use super::{CliError, Common, output};
use crate::{
    config::{self, Config, Needs, Role},
    model::{setting::Secret, text::excerpt},
    store::state_dir::read_token,
    transport::{address, http, reach::Reach},
};

/// An answer may take as long as a task's checks do, so it is the daemon's health that is timed.
const HEALTH_EVERY: Duration = Duration::from_secs(3);
const HEALTH_WITHIN: Duration = Duration::from_secs(5);
const RETRY_EVERY: Duration = Duration::from_millis(500);

pub struct Client {
    base: Url,
    /// Or why there is none, to be said if one turns out to be needed.
    token: Result<Secret, String>,
}

/// What the daemon said.
pub struct Reply {
    pub status: u16,
    pub body: Value,
}

pub fn segment(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

fn token_in(config: &Config, role: Role) -> Result<Secret, String> {
    if config.server.withheld.contains(&role) {
        let key = role.key();
        return Err(format!("`{key}` comes from a variable or file that is not available here; set $ROUNDSMAN_TOKEN"));
    }
    if let Some(token) = config.server.token(role) {
        return Ok(token.clone());
    }
    read_token(config.state_dir(), role.file_name()).map_err(|error| {
        let fix = if error.kind() == ErrorKind::PermissionDenied { "use sudo, or set" } else { "set" };
        let file = config.state_dir().join(role.file_name());
        format!("cannot read {} ({error}); {fix} $ROUNDSMAN_TOKEN", file.display())
    })
}

impl Client {
    pub fn of_admin(common: &Common) -> Result<Client, CliError> {
        Client::find(common, |config| token_in(config, Role::Admin))
    }

    /// With the admin token if it can be had, and otherwise the read token.
    pub fn of_reader(common: &Common) -> Result<Client, CliError> {
        Client::find(common, |config| token_in(config, Role::Admin).or_else(|_| token_in(config, Role::Reader)))
    }

    pub fn of_reporter(common: &Common) -> Result<Client, CliError> {
        Client::find(common, |config| token_in(config, Role::Reporter))
    }

    /// With any token that can be had, for the routes that take them all.
    pub fn of_anyone(common: &Common) -> Result<Client, CliError> {
        Client::find(common, |config| {
            let first_readable = Role::ALL.into_iter().find_map(|role| token_in(config, role).ok());
            first_readable.map_or_else(|| token_in(config, Role::Reporter), Ok)
        })
    }

    /// Puts the daemon's address before a URL that is only a path.
    pub fn absolute(&self, url: &str) -> String {
        match url.strip_prefix('/') {
            Some(path) => format!("{}{path}", self.base),
            None => url.to_owned(),
        }
    }

    fn find(common: &Common, token_of: impl Fn(&Config) -> Result<Secret, String>) -> Result<Client, CliError> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.trim().is_empty());
        let given = variable("ROUNDSMAN_TOKEN").map(|token| Secret::new(token.trim().to_owned()));
        let (url, token) = match variable("ROUNDSMAN_URL") {
            // This machine's token is not for a daemon elsewhere.
            Some(url) => (url, given.ok_or_else(|| "set $ROUNDSMAN_TOKEN".to_owned())),
            None => {
                let path = config::locate(common.config.clone()).map_err(CliError::Usage)?;
                let config = config::load(&path, Needs::Daemon).or_else(|problems| {
                    let Some(config) = config::salvage_daemon(&path) else { return Err(CliError::Config(problems)) };
                    problems.iter().for_each(|problem| output::remark(format_args!("roundsman: warning: {problem}")));
                    Ok(config)
                })?;
                (config.server.listen.local_url(), given.map_or_else(|| token_of(&config), Ok))
            }
        };
        let base = address::parse_web_url(&format!("{}/", url.trim().trim_end_matches('/')))
            .map_err(|wrong| CliError::Usage(format!("$ROUNDSMAN_URL {wrong}")))?;
        Ok(Client { base, token })
    }

    /// `path` is below `/api/v1/`, and is already encoded. A refusal is an error.
    pub async fn call(&self, method: Method, path: &str, body: Option<Value>) -> Result<Value, CliError> {
        let reply = self.send(method, path, body.as_ref(), None).await.map_err(CliError::Unreachable)?;
        self.accepted(reply)
    }

    pub fn accepted(&self, reply: Reply) -> Result<Value, CliError> {
        if (200..300).contains(&reply.status) { Ok(reply.body) } else { Err(CliError::Usage(self.why_refused(&reply))) }
    }

    pub fn why_refused(&self, refusal: &Reply) -> String {
        let error = output::text(&refusal.body["error"]);
        match (refusal.status, &self.token) {
            (401, Err(why_no_token)) => format!("{why_no_token}: {error}"),
            _ => error,
        }
    }

    /// For a POST that is safe to repeat: tries again until the daemon has been away for this long.
    pub async fn post_with_retry(
        &self,
        path: &str,
        body: &Value,
        request_key: Option<&str>,
        patience: Duration,
    ) -> Result<Reply, String> {
        let mut deadline = None;
        loop {
            match self.send(Method::POST, path, Some(body), request_key).await {
                Err(_)
                    if Instant::now() < *deadline.get_or_insert(Instant::now() + patience) && !patience.is_zero() =>
                {
                    sleep(RETRY_EVERY).await
                }
                outcome => return outcome,
            }
        }
    }

    /// An error means that the daemon cannot be reached, or cannot record anything.
    pub async fn send(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
        request_key: Option<&str>,
    ) -> Result<Reply, String> {
        let client = http::client_for(&self.base, None, Reach::Anywhere)?;
        let mut request = client.request(method, format!("{}api/v1/{path}", self.base));
        request = self.token.iter().fold(request, |request, token| request.bearer_auth(token.expose()));
        request = body.iter().fold(request, |request, body| request.json(body));
        request = request_key.iter().fold(request, |request, key| request.header("idempotency-key", *key));
        let exchange = async {
            let response = request.send().await.map_err(http::describe)?;
            let (status, bytes) = (response.status(), response.bytes().await.map_err(http::describe)?);
            match serde_json::from_slice::<Value>(&bytes)
                .ok()
                .filter(|body| body.is_object() && (status.is_success() || body["error"].is_string()))
            {
                Some(body) if status.is_server_error() => Err(body["error"].as_str().unwrap_or_default().to_owned()),
                Some(body) => Ok(Reply { status: status.as_u16(), body }),
                None => Err(format!(
                    "something else answered, with HTTP {status}: {}",
                    excerpt(&String::from_utf8_lossy(&bytes), 80)
                )),
            }
        };
        let until_unhealthy = async {
            let look = || timeout(HEALTH_WITHIN, client.get(format!("{}healthz", self.base)).send());
            sleep(HEALTH_EVERY).await;
            while look().await.is_ok_and(|answer| answer.is_ok_and(|answer| answer.status().is_success())) {
                sleep(HEALTH_EVERY).await;
            }
            Err("it does not answer".to_owned())
        };
        let outcome = tokio::select! { outcome = exchange => outcome, outcome = until_unhealthy => outcome };
        outcome.map_err(|cause| format!("cannot reach the daemon at {}: {cause}", address::show(&self.base)))
    }
}
