//! A client of the daemon's API.

use std::{io::ErrorKind, time::Duration};

use reqwest::Method;
use serde_json::Value;
use url::Url;

use super::{Common, Stop};
use crate::{
    config::{ADMIN_TOKEN_FILE, Needs},
    model::{setting::Secret, text::excerpt},
    store::state_dir::read_token,
    transport::{
        address,
        http::{self, Chosen},
    },
};

const TIMEOUT: Duration = Duration::from_secs(40);

pub struct Client {
    base: Url,
    /// Or why there is none, to be said if one turns out to be needed.
    token: Result<Secret, String>,
}

impl Client {
    pub fn find(common: &Common) -> Result<Client, Stop> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.trim().is_empty());
        let given = variable("ROUNDSMAN_TOKEN").map(|token| Secret::new(token.trim().to_owned()));
        let (url, token) = match variable("ROUNDSMAN_URL") {
            // This machine's token is not for a daemon elsewhere.
            Some(url) => (url, given.ok_or_else(|| "set $ROUNDSMAN_TOKEN".to_owned())),
            None => {
                let config = common.load(Needs::Daemon)?;
                let generated = || {
                    read_token(config.state_dir(), ADMIN_TOKEN_FILE).map_err(|error| {
                        let fix = if error.kind() == ErrorKind::PermissionDenied { "use sudo, or set" } else { "set" };
                        format!(
                            "cannot read {} ({error}); {fix} $ROUNDSMAN_TOKEN",
                            config.state_dir().join(ADMIN_TOKEN_FILE).display()
                        )
                    })
                };
                let token = match (given, &config.server.admin_token, config.server.withholds_admin_token) {
                    (Some(token), ..) => Ok(token),
                    (_, Some(token), _) => Ok(token.clone()),
                    (_, _, true) => Err(
                        "`admin_token` comes from a variable or file that is not available here; set $ROUNDSMAN_TOKEN"
                            .into(),
                    ),
                    _ => generated(),
                };
                (config.server.listen.local_url(), token)
            }
        };
        let base = address::parse_web_url(&format!("{}/", url.trim().trim_end_matches('/')))
            .map_err(|wrong| Stop::Usage(format!("$ROUNDSMAN_URL {wrong}")))?;
        Ok(Client { base, token })
    }

    /// `path` is below `/api/v1/`, and is already encoded.
    pub async fn call(&self, method: Method, path: &str, body: Option<Value>) -> Result<Value, Stop> {
        let unreachable = |cause: String| {
            Stop::Unreachable(format!("cannot reach the daemon at {}: {cause}", address::show(&self.base)))
        };
        let url = self.base.join(&format!("api/v1/{path}")).map_err(|error| Stop::Usage(error.to_string()))?;
        let mut request =
            http::client_for(&url, None, Chosen::ByConfig).map_err(unreachable)?.request(method, url).timeout(TIMEOUT);
        if let Ok(token) = &self.token {
            request = request.bearer_auth(token.expose());
        }
        if let Some(body) = &body {
            request = request.json(body);
        }
        let response = request.send().await.map_err(|error| unreachable(http::describe(error)))?;
        let status = response.status();
        let bytes = response.bytes().await.map_err(|error| unreachable(http::describe(error)))?;
        let not_ours = || {
            unreachable(format!(
                "something else answered, with HTTP {status}: {}",
                excerpt(&String::from_utf8_lossy(&bytes), 80)
            ))
        };
        let answer: Value = serde_json::from_slice(&bytes).map_err(|_| not_ours())?;
        match (answer["error"].as_str(), &self.token) {
            _ if status.is_success() && answer.is_object() => Ok(answer),
            (Some(_), Err(why)) if status.as_u16() == 401 => {
                Err(Stop::Usage(format!("this takes the admin token: {why}")))
            }
            (Some(error), _) if status.is_client_error() => Err(Stop::Usage(error.to_owned())),
            (Some(error), _) => Err(Stop::Unreachable(error.to_owned())),
            (None, _) => Err(not_ours()),
        }
    }
}
