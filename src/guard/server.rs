//! The server behind the guard, over either transport: its timeout, cancellation, and a new start when it is lost.

use std::{sync::Arc, time::Duration};

use futures_util::FutureExt;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{
    agent::{Agent, AgentLink},
    error::{INTERNAL_ERROR, ServerError},
    handshake::Handshake,
    message::{CANCELLED, INITIALIZE, Message},
    process::Process,
    process_group::ServerCommand,
    session::{Endpoint, Session},
};
use crate::{model::setting::ByteSize, time::Span};

/// How long the server may take to accept a notification or a response. Later messages wait meanwhile.
const ACCEPT_WITHIN: Duration = Duration::from_secs(10);
/// A script may close the guard's input and go on reading, so its requests get this long to be answered.
const ANSWER_AFTER_HANG_UP: Duration = Duration::from_secs(5);

pub struct ServerSettings {
    pub transport: Transport,
    /// How long a request may go without an answer or progress.
    pub timeout: Span,
    /// The limit on one message, in either direction.
    pub max_size: ByteSize,
}

pub enum Transport {
    Stdio(ServerCommand),
    Http(Arc<Endpoint>),
}

pub struct Server {
    settings: ServerSettings,
    link: Arc<AgentLink>,
    connection: Mutex<Option<Connection>>,
    /// Held while a connection is opened, so that there is only one.
    connecting: tokio::sync::Mutex<()>,
    handshake: Mutex<Handshake>,
}

impl Server {
    /// Makes a server that is started, or connected to, by its first request.
    pub fn new(settings: ServerSettings, link: Arc<AgentLink>) -> Server {
        Server {
            settings,
            link,
            connection: Mutex::default(),
            connecting: tokio::sync::Mutex::default(),
            handshake: Mutex::default(),
        }
    }

    /// Relays a request that is not guarded, and the agent's cancellation of it. A fault becomes an error response.
    pub async fn pass(&self, request: Message, agent: &Agent) -> Message {
        let patience = if request.is_subscription() { Duration::ZERO } else { ANSWER_AFTER_HANG_UP };
        let outcome = tokio::select! {
            biased;
            () = agent.cancelled() => Err(ServerError::Abandoned),
            outcome = self.request(&request) => outcome,
            () = agent.hung_up().then(|()| sleep(patience)) => Err(ServerError::Abandoned),
        };
        if let Some(cancellation) = agent.cancellation() {
            self.send(cancellation).await;
        }
        outcome.unwrap_or_else(|error| request.reply_error(INTERNAL_ERROR, &format!("roundsman: {error}")))
    }

    /// Sends a request once, and returns the server's response, which may be a JSON-RPC error.
    pub async fn request(&self, request: &Message) -> Result<Message, ServerError> {
        let outcome = self.exchange(request).await;
        match &outcome {
            Ok(response) if Handshake::is_changed_by(request) && response.raw(&["result"]).is_some() => {
                self.handshake.lock().note(request);
            }
            Ok(_) => {}
            Err(error) => tracing::warn!("{error}"),
        }
        outcome
    }

    async fn exchange(&self, request: &Message) -> Result<Message, ServerError> {
        let too_slow = ServerError::Timeout(self.settings.timeout);
        let connecting = timeout(self.settings.timeout.to_std(), self.connect(request));
        let connection = connecting.await.map_err(|_| ServerError::Handshake(too_slow.to_string()))??;

        tokio::select! {
            outcome = connection.request(request) => return outcome,
            () = self.wait_for_silence(request), if !request.is_subscription() => {}
        }
        // The protocol forbids cancelling the handshake.
        if !request.has_method(INITIALIZE) {
            let cancellation = Message::notification(CANCELLED, json!({ "reason": "timed out" }));
            self.send(&cancellation.with(&["params", "requestId"], &request.id())).await;
        }
        Err(too_slow)
    }

    /// Returns once the server has shown no sign of working on a request for the whole timeout.
    async fn wait_for_silence(&self, request: &Message) {
        let mut since = Instant::now();
        loop {
            sleep_until(since + self.settings.timeout.to_std()).await;
            match self.link.active_at(request) {
                Some(active_at) if active_at > since => since = active_at,
                _ => return,
            }
        }
    }

    /// Sends a notification or a response. It is dropped if the connection is lost, since it was meant for that one.
    pub async fn send(&self, message: &Message) {
        self.handshake.lock().note(message);
        let Some(connection) = self.live_connection() else { return };
        match timeout(ACCEPT_WITHIN, connection.send(message)).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => tracing::warn!("cannot pass on a message: {error}"),
            Err(_) => tracing::warn!("cannot pass on a message: the MCP server does not take it"),
        }
    }

    /// Stops the server's process, or ends the session.
    pub async fn close(&self) {
        let connection = self.connection.lock().take();
        match connection {
            Some(Connection::Stdio(process)) => process.close().await,
            Some(Connection::Http(session)) => session.close().await,
            None => {}
        }
    }

    fn live_connection(&self) -> Option<Connection> {
        self.connection.lock().clone().filter(|connection| !connection.is_lost())
    }

    /// Returns the connection for a request. A new one is first set up as the agent had set up the last.
    async fn connect(&self, request: &Message) -> Result<Connection, ServerError> {
        let _only_one = self.connecting.lock().await;
        if let Some(connection) = self.live_connection() {
            return Ok(connection);
        }

        // The new server would take the answers to the old one's requests for answers to its own.
        self.link.take_questions();
        let link = self.link.clone();
        let max_size = self.settings.max_size;
        let connection = match &self.settings.transport {
            Transport::Stdio(command) => Connection::Stdio(Arc::new(Process::start(command, max_size, link)?)),
            Transport::Http(endpoint) => Connection::Http(Arc::new(Session::new(endpoint.clone(), max_size, link))),
        };
        if !request.has_method(INITIALIZE) {
            let handshake = self.handshake.lock().clone();
            connection.repeat(handshake).await?;
        }
        *self.connection.lock() = Some(connection.clone());
        Ok(connection)
    }
}

/// One life of the server's process, or one HTTP session.
#[derive(Clone)]
enum Connection {
    Stdio(Arc<Process>),
    Http(Arc<Session>),
}

impl Connection {
    async fn request(&self, request: &Message) -> Result<Message, ServerError> {
        match self {
            Connection::Stdio(process) => process.request(request).await,
            Connection::Http(session) => session.request(request).await,
        }
    }

    async fn send(&self, message: &Message) -> Result<(), ServerError> {
        match self {
            Connection::Stdio(process) => process.send(message).await,
            Connection::Http(session) => session.send(message).await,
        }
    }

    fn is_lost(&self) -> bool {
        match self {
            Connection::Stdio(process) => process.is_lost(),
            Connection::Http(session) => session.is_lost(),
        }
    }

    /// Repeats the agent's handshake. A setting that the server now refuses does not stand in the way.
    async fn repeat(&self, handshake: Handshake) -> Result<(), ServerError> {
        // Whatever happened to the handshake, the request that waits for it has not run.
        let failed = |error: ServerError| ServerError::Handshake(error.to_string());
        for message in handshake.into_messages() {
            if message.id().is_none() {
                self.send(&message).await.map_err(failed)?;
                continue;
            }
            let response = self.request(&message.with_new_id()).await.map_err(failed)?;
            if let Some(refusal) = response.string(&["error", "message"])
                && message.has_method(INITIALIZE)
            {
                return Err(ServerError::Handshake(refusal));
            }
        }
        Ok(())
    }
}
