//! The state that all handlers share.

use std::{sync::Arc, time::Duration};

use axum::extract::State;
use serde::de::DeserializeOwned;

use super::{error::ApiError, exchange::parse_body, sent_back::SentBackTurns, tokens::Tokens};
use crate::{
    config::Role,
    engine::{ActionError, Engine},
    scheduler::{Health, Stall},
    tasks::Tasks,
};

const CHECK_STALL_EVERY: Duration = Duration::from_millis(500);

/// The running daemon, as the handlers see it.
pub struct App {
    pub(super) engine: Arc<Engine>,
    pub(super) tasks: Arc<Tasks>,
    pub(super) health: Arc<Health>,
    pub(super) tokens: Tokens,
    pub(super) sent_back: SentBackTurns,
}

pub type AppState = State<Arc<App>>;

impl App {
    pub(super) fn new(engine: Arc<Engine>, tasks: Arc<Tasks>, health: Arc<Health>) -> anyhow::Result<App> {
        let tokens = Tokens::new(&engine.config())?;
        Ok(App { engine, tasks, health, tokens, sent_back: SentBackTurns::default() })
    }

    /// Runs an action to its end even if the client hangs up, because a transaction must not be dropped half way.
    pub(super) async fn run_detached<T: Send + 'static>(
        &self,
        action: impl Future<Output = Result<T, ActionError>> + Send + 'static,
    ) -> Result<T, ApiError> {
        self.refuse_if_stalled()?;
        let mut running = tokio::spawn(action);
        loop {
            // A stall that begins during the wait is answered too, because the action may then never end.
            match tokio::time::timeout(CHECK_STALL_EVERY, &mut running).await {
                Ok(joined) => return Ok(joined.map_err(|panic| ActionError::Store(panic.into()))??),
                Err(_) => self.refuse_if_stalled()?,
            }
        }
    }

    fn refuse_if_stalled(&self) -> Result<(), ApiError> {
        match self.health.verdict().filter(Stall::prevents_recording) {
            Some(stall) => Err(ApiError::unavailable(format!("the store cannot record anything now: {stall}"))),
            None => Ok(()),
        }
    }

    /// Returns the address at which people reach us, if the configuration gives one.
    pub(super) fn public_url(&self) -> Option<url::Url> {
        url::Url::parse(self.engine.config().server.public_base()?).ok()
    }

    /// Returns the role that a token has, if it is one of ours.
    pub(super) fn role_of_token(&self, token: &str) -> Option<Role> {
        self.tokens.role_of(token, &self.engine.config())
    }

    /// Returns a body as text, with the daemon's tokens masked so that they are never stored.
    pub(super) fn redact_tokens(&self, body: &[u8]) -> String {
        let text = String::from_utf8_lossy(body).into_owned();
        if text.is_empty() {
            return text;
        }
        self.tokens.redact(text, &self.engine.config())
    }

    /// Reads a JSON body that may quote a script's output, and so may hold a token.
    pub(super) fn parse_redacted_body<T: DeserializeOwned>(&self, body: &[u8]) -> Result<T, ApiError> {
        parse_body(self.redact_tokens(body).as_bytes())
    }
}
