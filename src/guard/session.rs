//! The Streamable HTTP transport: one session with the server or, since 2026-07-28, requests that need none.
//!
//! No POST is ever sent twice. A broken stream is resumed with GET, which makes the server do nothing again.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use reqwest::{
    Client, Method, RequestBuilder, Response, StatusCode,
    header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderValue, LOCATION},
};
use serde_json::json;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use url::Url;

use super::{
    agent::AgentLink,
    error::ServerError,
    events::{Events, Position},
    headers::ToolHeaders,
    message::{CANCELLED, INITIALIZE, INITIALIZED, Message, quote, read_messages},
};
use crate::{
    model::{Certainty, Secrets, setting::ByteSize},
    transport::{http, mcp_headers::encode},
};

const SESSION_ID: &str = "mcp-session-id";
const PROTOCOL_VERSION: &str = "mcp-protocol-version";
const LIST_TOOLS: &str = "tools/list";
/// The error code for headers that do not agree with the body.
const HEADER_MISMATCH: i64 = -32020;

/// How many attempts in a row to resume a stream may fail.
const MAX_RESUME_FAILURES: usize = 3;
const MAX_TOOL_PAGES: usize = 100;
/// Requests wait this long for the GET stream to open, because a server drops what it has no stream for.
const LISTEN_WITHIN: Duration = Duration::from_millis(500);
const DELETE_WITHIN: Duration = Duration::from_secs(2);
/// A shorter word of a header or a query is a scheme or a setting, and no login.
const SHORTEST_LOGIN: usize = 8;

/// Where the server is, and how it is asked.
pub struct Endpoint {
    client: Client,
    url: Url,
    headers: HeaderMap,
    /// What the guard signs in with. A server's refusal may repeat it, and neither the agent nor the daemon knows it.
    logins: Secrets,
}

impl Endpoint {
    pub fn new(client: Client, url: Url, headers: HeaderMap) -> Endpoint {
        let in_headers = headers.values().map(|value| String::from_utf8_lossy(value.as_bytes()));
        let in_url = url.query_pairs().map(|(_, value)| value).chain(url.password().map(Into::into));

        let mut logins = Secrets::default();
        for value in in_headers.chain(in_url) {
            for word in value.split([' ', ';']).filter(|word| word.len() >= SHORTEST_LOGIN) {
                logins.add("login", word, Certainty::Certain);
            }
        }
        Endpoint { client, url, headers, logins }
    }
}

pub struct Session {
    endpoint: Arc<Endpoint>,
    max_size: ByteSize,
    link: Arc<AgentLink>,
    state: Mutex<State>,
    tool_headers: Mutex<ToolHeaders>,
    /// Cancelled once the session has expired or is closed.
    lost: CancellationToken,
}

#[derive(Clone)]
enum State {
    New,
    /// The agent has sent `initialize`. The id and the revision come with the answer, and a server may give no id.
    Handshake {
        id: Option<HeaderValue>,
        revision: Option<String>,
    },
    /// Each request names its revision. This is the last one's.
    PerRequest {
        revision: String,
    },
}

impl Session {
    pub fn new(endpoint: Arc<Endpoint>, max_size: ByteSize, link: Arc<AgentLink>) -> Session {
        let state = Mutex::new(State::New);
        Session { endpoint, max_size, link, state, tool_headers: Mutex::default(), lost: CancellationToken::new() }
    }

    pub fn is_lost(&self) -> bool {
        self.lost.is_cancelled()
    }

    pub async fn request(&self, request: &Message) -> Result<Message, ServerError> {
        if request.has_method(INITIALIZE) {
            return self.initialize(request).await;
        }
        match request.revision() {
            Some(revision) => self.request_alone(request, revision).await,
            None => self.exchange(request, &self.state()).await,
        }
    }

    /// Sends a notification or a response.
    pub async fn send(self: &Arc<Self>, message: &Message) -> Result<(), ServerError> {
        let state = self.state();
        // Without a session, closing the request's stream has cancelled it.
        if message.has_method(CANCELLED) && matches!(state, State::PerRequest { .. }) {
            return Ok(());
        }

        let response = self.post(message, &state).await?;
        if !response.status().is_success() {
            let refusal = self.read_refusal(response, &state).await?;
            return Err(ServerError::Status { status: refusal.status, quote: refusal.quote });
        }
        if message.has_method(INITIALIZED) {
            let tried = Arc::new(Notify::new());
            let listening = listen(Arc::downgrade(self), tried.clone());
            tokio::spawn(self.lost.clone().run_until_cancelled_owned(listening));
            let _ = timeout(LISTEN_WITHIN, tried.notified()).await;
        }
        Ok(())
    }

    /// Tells the server that the session is over. A server need not allow that, so its answer does not matter.
    pub async fn close(&self) {
        let state = self.state();
        let is_open = state.has_id() && !self.is_lost();
        self.lost.cancel();
        if is_open {
            let _ = timeout(DELETE_WITHIN, self.build(Method::DELETE, &state).send()).await;
        }
    }

    fn state(&self) -> State {
        self.state.lock().clone()
    }

    async fn initialize(&self, request: &Message) -> Result<Message, ServerError> {
        let reply = self.post(request, &State::New).await?;
        let id = reply.headers().get(SESSION_ID).filter(|_| reply.status().is_success()).cloned();
        let state = State::Handshake { id: id.clone(), revision: None };
        *self.state.lock() = state.clone();

        let response = self.read_response(request, reply, &state).await?;
        *self.state.lock() = State::Handshake { id, revision: response.string(&["result", "protocolVersion"]) };
        Ok(response)
    }

    /// Sends a request that names its own revision, and so belongs to no session.
    async fn request_alone(&self, request: &Message, revision: String) -> Result<Message, ServerError> {
        let state = State::PerRequest { revision };
        if !self.state().has_id() {
            *self.state.lock() = state.clone();
        }
        if self.tool_headers.lock().lacks_tool_of(request) {
            self.learn_tools(request, &state).await;
        }

        let response = self.exchange(request, &state).await?;
        if request.has_method(LIST_TOOLS) {
            self.tool_headers.lock().learn(&response);
        } else if response.get(&["error", "code"]) == Some(HEADER_MISMATCH.into()) {
            // The schemas have changed, so the next call reads them again.
            *self.tool_headers.lock() = ToolHeaders::default();
        }
        Ok(response)
    }

    /// Lists the tools, for an agent that calls one from its cache. If that fails, the call will show why.
    async fn learn_tools(&self, call: &Message, state: &State) {
        let mut meta = call.get(&["params", "_meta"]).unwrap_or_else(|| json!({}));
        if let Some(meta) = meta.as_object_mut() {
            meta.remove("progressToken");
        }

        let mut list = Message::notification(LIST_TOOLS, json!({ "_meta": meta }));
        for _ in 0..MAX_TOOL_PAGES {
            let Ok(page) = self.exchange(&list.with_new_id(), state).await else { return };
            self.tool_headers.lock().learn(&page);
            let Some(cursor) = page.string(&["result", "nextCursor"]) else { break };
            list = list.with(&["params", "cursor"], &cursor);
        }
        self.tool_headers.lock().note_unlisted(call);
    }

    async fn exchange(&self, request: &Message, state: &State) -> Result<Message, ServerError> {
        let reply = self.post(request, state).await?;
        self.read_response(request, reply, state).await
    }

    fn build(&self, method: Method, state: &State) -> RequestBuilder {
        let mut headers = self.endpoint.headers.clone();
        headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        if method == Method::POST {
            headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        }
        if let State::Handshake { id: Some(id), .. } = state {
            headers.insert(SESSION_ID, id.clone());
        }
        if let State::Handshake { revision: Some(revision), .. } | State::PerRequest { revision } = state {
            headers.insert(PROTOCOL_VERSION, encode(revision));
        }
        self.endpoint.client.request(method, self.endpoint.url.clone()).headers(headers)
    }

    async fn post(&self, message: &Message, state: &State) -> Result<Response, ServerError> {
        let mut post = self.build(Method::POST, state).body(message.text().to_owned());
        if matches!(state, State::PerRequest { .. }) {
            post = post.headers(self.tool_headers.lock().of(message));
        }
        post.send().await.map_err(|error| {
            if error.is_connect() {
                let origin = self.endpoint.url.origin().ascii_serialization();
                ServerError::Unreachable { origin, cause: http::describe(error) }
            } else {
                ServerError::Broken(http::describe(error))
            }
        })
    }

    /// Opens a stream with GET: the one that `position` is in, or else the server's own.
    async fn get(&self, position: &Position, state: &State) -> Result<Events, ServerError> {
        let mut get = self.build(Method::GET, state);
        if let Some(id) = &position.last_event_id {
            get = get.header("last-event-id", id);
        }
        let reply = get.send().await.map_err(|error| ServerError::Broken(http::describe(error)))?;
        if !reply.status().is_success() || !Events::are_in(&reply) {
            return Err(ServerError::Status { status: reply.status(), quote: String::new() });
        }
        Ok(Events::new(reply, self.max_size))
    }

    async fn read_response(&self, request: &Message, reply: Response, state: &State) -> Result<Message, ServerError> {
        let messages = if !reply.status().is_success() {
            let Refusal { status, quote, error } = self.read_refusal(reply, state).await?;
            vec![error.ok_or(ServerError::Status { status, quote })?]
        } else if Events::are_in(&reply) {
            return self.follow(request, Events::new(reply, self.max_size), state).await;
        } else {
            let body = self.read_body(reply).await?;
            if body.trim_ascii().is_empty() { Vec::new() } else { read_messages(body)? }
        };
        self.route(request, messages).await.ok_or(ServerError::NoAnswer)
    }

    /// Reads a request's stream up to the response, and resumes the stream if it breaks and the server allows that.
    async fn follow(&self, request: &Message, mut events: Events, state: &State) -> Result<Message, ServerError> {
        let mut position = Position::default();
        loop {
            match events.next(&mut position).await {
                Ok(messages) => {
                    if let Some(response) = self.route(request, messages).await {
                        events.finish();
                        return Ok(response);
                    }
                }
                // The first error stands, because no refusal of a GET says that the request has not run.
                Err(error @ (ServerError::NoAnswer | ServerError::Broken(_))) => {
                    events = self.resume(&position, state).await.ok_or(error)?;
                }
                Err(error) => return Err(error),
            }
        }
    }

    async fn resume(&self, position: &Position, state: &State) -> Option<Events> {
        if position.last_event_id.is_none() || matches!(state, State::PerRequest { .. }) {
            return None;
        }
        for _ in 0..MAX_RESUME_FAILURES {
            sleep(position.delay()).await;
            match self.get(position, state).await {
                Ok(events) => return Some(events),
                Err(error) if is_final(&error) => break,
                Err(_) => {}
            }
        }
        None
    }

    /// Returns the response to `request` if it is among the messages, and passes the others to the agent.
    async fn route(&self, request: &Message, messages: Vec<Message>) -> Option<Message> {
        let id = request.id()?;
        let mut response = None;
        for message in messages {
            if message.is_response() && message.id() == Some(id) {
                response = Some(message);
            } else if message.is_response() && message.raw(&["result"]).is_none() {
                // A server that refuses a request before it has read the id gives none, or makes one up.
                response = Some(message.with_id(id));
            } else {
                self.link.deliver(message).await;
            }
        }
        response
    }

    async fn read_body(&self, mut reply: Response) -> Result<Vec<u8>, ServerError> {
        let mut body = Vec::new();
        while let Some(chunk) = reply.chunk().await.map_err(|error| ServerError::Broken(http::describe(error)))? {
            if (body.len() + chunk.len()) as u64 > self.max_size.0 {
                return Err(ServerError::TooLarge(self.max_size));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body)
    }

    /// Reads the reply to a POST that did not succeed. A redirect and an expired session are errors of their own.
    async fn read_refusal(&self, reply: Response, state: &State) -> Result<Refusal, ServerError> {
        let status = reply.status();
        if let Some(target) = self.redirect_target(&reply) {
            return Err(ServerError::Redirected(target));
        }

        let body = self.read_body(reply).await?;
        let body = self.endpoint.logins.hide_known(&String::from_utf8_lossy(&body)).into_owned().into_bytes();
        let text = quote(&body);
        // The protocol says 404, but many servers answer 400 with words of their own.
        let names_session = ["session", "not initialized"].iter().any(|words| text.to_lowercase().contains(words));
        if state.has_id() && (status == StatusCode::NOT_FOUND || (status == StatusCode::BAD_REQUEST && names_session)) {
            self.lost.cancel();
            return Err(ServerError::SessionExpired);
        }

        let error = Message::parse(body).ok().filter(|message| message.raw(&["error"]).is_some());
        Ok(Refusal { status, quote: if text.is_empty() { text } else { format!(": {text}") }, error })
    }

    /// Returns where a redirect leads, without its login and query. A 303 is left out, since it follows finished work.
    fn redirect_target(&self, reply: &Response) -> Option<String> {
        if !matches!(reply.status().as_u16(), 301 | 302 | 307 | 308) {
            return None;
        }
        let target = self.endpoint.url.join(reply.headers().get(LOCATION)?.to_str().ok()?).ok()?;
        Some(format!("{}{}", target.origin().ascii_serialization(), target.path()))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.lost.cancel();
    }
}

impl State {
    fn has_id(&self) -> bool {
        matches!(self, State::Handshake { id: Some(_), .. })
    }
}

struct Refusal {
    status: StatusCode,
    quote: String,
    /// The body, if it is a JSON-RPC error.
    error: Option<Message>,
}

/// Tells whether a GET would be refused again. With 409, the server has not noticed yet that the last stream broke.
fn is_final(error: &ServerError) -> bool {
    matches!(error, ServerError::Status { status, .. } if !matches!(status.as_u16(), 408 | 409 | 429 | 502..=504))
}

/// Keeps the GET stream open, on which the server sends what belongs to no request. `tried` is told of each attempt.
async fn listen(session: Weak<Session>, tried: Arc<Notify>) {
    let mut position = Position::default();
    let mut has_opened = false;
    while let Some(session) = session.upgrade() {
        let state = session.state();
        let opened = session.get(&position, &state).await;
        tried.notify_one();
        let link = session.link.clone();
        let lost = session.lost.clone();
        drop(session);

        match opened {
            Ok(mut events) => {
                has_opened = true;
                while let Ok(messages) = events.next(&mut position).await {
                    for message in messages {
                        link.deliver(message).await;
                    }
                }
            }
            // The server may have forgotten only the event, and not the session.
            Err(error) if is_final(&error) && position.last_event_id.is_some() => position.last_event_id = None,
            Err(error) if is_final(&error) => {
                // A server that had this stream has restarted. Knowing that now saves the next request from failing.
                if has_opened && state.has_id() {
                    lost.cancel();
                }
                return;
            }
            Err(_) => {}
        }
        sleep(position.delay()).await;
    }
}
