//! How the commands find the daemon and a token, and turn its refusals into their errors.

use std::{ops::Deref, time::Duration};

use reqwest::{Method, StatusCode};
use serde::{Serialize, de::DeserializeOwned};

use super::{common::Common, error::CliError, local_daemon, token::TokenError};
pub use crate::api::{Answer, NO_BODY, Reply, SendError, segment};
use crate::{
    api::{BeginRequest, DaemonClient, RETRY_BEGIN_FOR},
    config::Role,
    model::setting::Secret,
    transport::address,
};

/// The daemon's address, and the token to show it.
pub struct Client {
    daemon: DaemonClient,
    /// This is shown only if a token turns out to be needed.
    why_no_token: Option<TokenError>,
}

impl From<SendError> for CliError {
    fn from(error: SendError) -> CliError {
        CliError::Unreachable(error.to_string())
    }
}

impl Client {
    /// Makes a client with the admin token.
    pub fn of_admin(common: &Common) -> Result<Client, CliError> {
        Client::find(common, &[Role::Admin])
    }

    /// Makes a client with the admin token if it can be had, and otherwise the read token.
    pub fn of_reader(common: &Common) -> Result<Client, CliError> {
        Client::find(common, &[Role::Admin, Role::Reader])
    }

    /// Makes a client with the report token.
    pub fn of_reporter(common: &Common) -> Result<Client, CliError> {
        Client::find(common, &[Role::Reporter])
    }

    /// Makes a client with any token that can be had, for the routes that take them all.
    pub fn of_anyone(common: &Common) -> Result<Client, CliError> {
        Client::find(common, &Role::ALL)
    }

    /// Finds the daemon and a token: each in the environment, or else on this machine, for the first of `roles`.
    fn find(common: &Common, roles: &[Role]) -> Result<Client, CliError> {
        let given_token = variable("ROUNDSMAN_TOKEN").map(|token| Secret::new(token.trim().to_owned()));
        if let Some(url) = variable("ROUNDSMAN_URL") {
            // This machine's token is not for a daemon elsewhere.
            return Client::new(&url, given_token.ok_or(TokenError::NotGiven));
        }

        let daemon = local_daemon::find(common, roles)?;
        let token = match given_token {
            Some(token) => Ok(token),
            None => daemon.token,
        };
        Client::new(&daemon.url, token)
    }

    fn new(url: &str, token: Result<Secret, TokenError>) -> Result<Client, CliError> {
        let with_one_slash = format!("{}/", url.trim().trim_end_matches('/'));
        let base = address::parse_web_url(&with_one_slash)
            .map_err(|problem| CliError::Usage(format!("$ROUNDSMAN_URL {problem}")))?;
        Ok(match token {
            Ok(token) => Client { daemon: DaemonClient::new(base, Some(token)), why_no_token: None },
            Err(error) => Client { daemon: DaemonClient::new(base, None), why_no_token: Some(error) },
        })
    }

    /// Sends a GET and reads its answer. A refusal is an error.
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<Answer<T>, CliError> {
        self.call(Method::GET, path, NO_BODY).await
    }

    /// Sends a POST and reads its answer. A refusal is an error.
    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<Answer<T>, CliError> {
        self.call(Method::POST, path, Some(body)).await
    }

    /// Sends a request and reads its answer. A refusal is an error.
    pub async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<&impl Serialize>,
    ) -> Result<Answer<T>, CliError> {
        let reply = self.send(method, path, body, None).await?;
        Ok(self.require_success(reply)?.into_answer()?)
    }

    /// Turns a refusal into a usage error.
    pub fn require_success(&self, reply: Reply) -> Result<Reply, CliError> {
        if reply.status.is_success() { Ok(reply) } else { Err(CliError::Usage(self.why_refused(&reply))) }
    }

    /// Words a refusal. If it was for lack of a token, this says why we had none.
    pub fn why_refused(&self, refusal: &Reply) -> String {
        let error = refusal.error();
        match &self.why_no_token {
            Some(why_no_token) if refusal.status == StatusCode::UNAUTHORIZED => format!("{why_no_token}: {error}"),
            _ => error,
        }
    }

    /// Asks for a go-ahead for a run, and confirms it.
    pub async fn begin(&self, request: &BeginRequest<'_>) -> Result<Reply, SendError> {
        let retry_for = if request.key.is_some() { RETRY_BEGIN_FOR } else { Duration::ZERO };
        self.daemon.get_go_ahead("runs?confirm=true", request, retry_for).await
    }

    pub fn into_token(self) -> Option<Secret> {
        self.daemon.into_token()
    }

    /// Returns the connection alone, for code outside the command line.
    pub fn into_daemon(self) -> Result<DaemonClient, TokenError> {
        match self.why_no_token {
            Some(why_no_token) => Err(why_no_token),
            None => Ok(self.daemon),
        }
    }
}

impl Deref for Client {
    type Target = DaemonClient;

    fn deref(&self) -> &DaemonClient {
        &self.daemon
    }
}

/// Returns an environment variable, unless it is unset or blank.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}
