//! Carries one conversation over Streamable HTTP, and ends the session that it opened.
//!
//! A request that the server may have acted on is never sent again, whatever becomes of the session or the stream.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, future::join_all, stream::BoxStream};
use hyper::body::Bytes;
use reqwest::{
    Method, RequestBuilder, Response, StatusCode,
    header::{ACCEPT, HeaderMap, HeaderValue, LOCATION},
};
use serde_json::Value;
use sse_stream::SseStream;

use super::{
    conversation::{Conversation, Said},
    link::{self, QUOTED_CHARS, ServerEnd, SizeLimit},
};
use crate::{
    model::text::excerpt,
    sources::{
        error::{HttpError, McpError, ReadError},
        http::{Endpoint, send},
        limits::Limits,
    },
    transport::{address, http, mcp_headers::routing_headers},
};

const SESSION_HEADER: &str = "mcp-session-id";
const REVISION_HEADER: &str = "mcp-protocol-version";
const EVENT_STREAM: &str = "text/event-stream";
const MAX_REDIRECTS: usize = 3;
/// How long to wait before resuming a stream, unless the server has said how long.
const RESUME_PAUSE: Duration = Duration::from_secs(1);
const SHORTEST_RESUME_PAUSE: Duration = Duration::from_millis(50);
/// How long the server has to confirm the end of a session.
const ENDING_TIME: Duration = Duration::from_secs(2);

pub(super) async fn converse(
    mut conversation: Conversation<'_>,
    endpoint: Endpoint,
    limits: Limits,
) -> Result<Said, ReadError> {
    let mut session = Session {
        endpoint,
        size_limit: SizeLimit::new(limits),
        headers: HeaderMap::new(),
        open_ids: Vec::new(),
        tool: conversation.call.map(|call| call.tool.clone()),
        input_schema: None,
    };
    let (client_end, server_end) = link::pair();
    let outcome = limits.enforce(conversation.hold(client_end, session.carry(server_end))).await;
    session.end().await;
    outcome.map_err(|cause| conversation.failure(cause, None))
}

struct Session {
    endpoint: Endpoint,
    size_limit: SizeLimit,
    /// The session's id and its revision, once `initialize` has settled them.
    headers: HeaderMap,
    /// The sessions to end. Some servers open one even for a request that they refuse.
    open_ids: Vec<HeaderValue>,
    /// The tool that will be called, and its schema once it has been listed.
    tool: Option<String>,
    input_schema: Option<Value>,
}

impl Session {
    /// Sends the client's messages one at a time until there is a fault, and returns that.
    async fn carry(&mut self, mut link: ServerEnd) -> ReadError {
        loop {
            let message = link.outbox.next().await;
            if let Err(fault) = self.exchange(&message, &mut link).await {
                return fault;
            }
        }
    }

    /// Posts a message and, if it is a request, gives its response to the client.
    async fn exchange(&mut self, message: &Value, link: &mut ServerEnd) -> Result<(), ReadError> {
        let answer = self.post(message).await?;
        let is_success = answer.status().is_success();
        let is_request = message.get("method").is_some() && message.get("id").is_some();
        if is_success && !is_request {
            return Ok(());
        }

        let mut response = if !is_success {
            self.read_refusal(answer, is_request).await?
        } else if http::content_type(answer.headers()).starts_with(EVENT_STREAM) {
            self.read_events(answer, link).await?
        } else {
            self.read_single(answer).await?
        };

        if response["result"].is_null() {
            // A server that refuses a request before reading it makes up an id, or gives none.
            response["id"] = message["id"].clone();
        }
        if response.get("method").is_some() || response["id"] != message["id"] {
            return Err(McpError::NoResponse.into());
        }
        self.learn_from(&message["method"], &response["result"]);
        Ok(link.inbox.deliver(response)?)
    }

    /// Notes what later requests must repeat in their headers.
    fn learn_from(&mut self, method: &Value, result: &Value) {
        if method == "initialize"
            && let Some(revision) = result["protocolVersion"].as_str()
            && let Ok(revision) = HeaderValue::from_str(revision)
        {
            self.headers.insert(REVISION_HEADER, revision);
        }
        if method == "tools/list"
            && let Some(wanted) = &self.tool
            && let Some(tool) = result["tools"].as_array().into_iter().flatten().find(|tool| tool["name"] == *wanted)
        {
            self.input_schema = Some(tool["inputSchema"].clone());
        }
    }

    fn request(&self, method: Method) -> RequestBuilder {
        let Endpoint { client, url, headers } = &self.endpoint;
        client.request(method, url.clone()).headers(headers.clone()).headers(self.headers.clone())
    }

    async fn post(&mut self, message: &Value) -> Result<Response, ReadError> {
        let mut headers = routing_headers(message, self.input_schema.as_ref());
        headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));

        for _ in 0..=MAX_REDIRECTS {
            let answer = send(self.request(Method::POST).headers(headers.clone()).json(message)).await?;
            if let Some(id) = answer.headers().get(SESSION_HEADER) {
                self.note_session(id, message);
            }
            if !answer.status().is_redirection() {
                return Ok(answer);
            }
            self.follow_redirect(&answer, message)?;
        }
        Err(HttpError::TooManyRedirects { limit: MAX_REDIRECTS }.into())
    }

    fn note_session(&mut self, id: &HeaderValue, message: &Value) {
        if message["method"] == "initialize" {
            self.headers.insert(SESSION_HEADER, id.clone());
        }
        if !self.open_ids.contains(id) {
            self.open_ids.push(id.clone());
        }
    }

    /// Follows a server that only corrects the path, as from /mcp to /mcp/. The headers never go to another origin.
    fn follow_redirect(&mut self, answer: &Response, message: &Value) -> Result<(), ReadError> {
        let Some(location) = answer.headers().get(LOCATION) else {
            return Err(HttpError::Status { status: answer.status().as_u16(), excerpt: None }.into());
        };
        let url = &mut self.endpoint.url;
        let target = url.join(&String::from_utf8_lossy(location.as_bytes())).map_err(HttpError::InvalidRedirect)?;

        let keeps_method = matches!(answer.status(), StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT);
        if !keeps_method || target.origin() != url.origin() || message["method"] == "tools/call" {
            return Err(McpError::Redirected { target: address::show(&target) }.into());
        }
        *url = target;
        Ok(())
    }

    /// Returns the JSON-RPC error in an answer whose status is not a success. Anything else there is a fault.
    async fn read_refusal(&self, answer: Response, is_request: bool) -> Result<Value, ReadError> {
        let status = answer.status().as_u16();
        let body = self.read_body(answer).await?;
        let start = excerpt(&String::from_utf8_lossy(&body), QUOTED_CHARS);
        let fault = HttpError::Status { status, excerpt: Some(start).filter(|start| !start.is_empty()) };

        match link::parse(body).await {
            Ok(response) if is_request && response["error"].is_object() && !fault.is_about_access() => Ok(response),
            Ok(_) | Err(_) => Err(fault.into()),
        }
    }

    async fn read_single(&self, answer: Response) -> Result<Value, ReadError> {
        let body = self.read_body(answer).await?;
        if body.is_empty() {
            return Err(McpError::NoResponse.into());
        }
        Ok(link::parse(body).await?)
    }

    async fn read_body(&self, answer: Response) -> Result<Vec<u8>, ReadError> {
        let mut chunks = self.chunks(answer)?;
        let mut body = Vec::new();
        while let Some(chunk) = chunks.try_next().await? {
            body.extend_from_slice(&chunk);
        }
        Ok(body)
    }

    /// Returns the body of an answer as a stream that fails once it passes `max_size`.
    fn chunks(&self, answer: Response) -> Result<BoxStream<'static, Result<Bytes, ReadError>>, ReadError> {
        http::check_decoded(answer.headers()).map_err(ReadError::Transport)?;
        let size_limit = self.size_limit.clone();
        let chunks = answer.bytes_stream().map(move |chunk| {
            let chunk = chunk.map_err(|error| ReadError::Transport(http::describe(error)))?;
            size_limit.count(chunk.len())?;
            Ok(chunk)
        });
        Ok(chunks.boxed())
    }

    /// Reads events until the response comes. A stream that ends early is resumed, if the server gave its events ids.
    async fn read_events(&mut self, answer: Response, link: &mut ServerEnd) -> Result<Value, ReadError> {
        let mut events = SseStream::from_bytes_stream(self.chunks(answer)?).boxed();
        let mut last_id = None;
        let mut pause = RESUME_PAUSE;
        loop {
            let event = match events.next().await.map(|event| event.map_err(stream_fault)) {
                Some(Ok(event)) => event,
                None | Some(Err(ReadError::Transport(_))) => {
                    let last_id = last_id.clone().ok_or(McpError::NoResponse)?;
                    tokio::time::sleep(pause).await;
                    let resumed = self.resume(last_id).await?;
                    events = SseStream::from_bytes_stream(self.chunks(resumed)?).boxed();
                    continue;
                }
                Some(Err(fault)) => return Err(fault),
            };

            last_id = event.id.or(last_id);
            if let Some(milliseconds) = event.retry {
                pause = Duration::from_millis(milliseconds).max(SHORTEST_RESUME_PAUSE);
            }
            let is_message = matches!(event.event.as_deref(), None | Some("" | "message"));
            let Some(data) = event.data.filter(|data| is_message && !data.trim().is_empty()) else { continue };

            let message = link::parse(data.into_bytes()).await?;
            if message.get("method").is_none() {
                return Ok(message);
            }
            // The server may wait for the answer to its own request, such as a ping, before it goes on.
            if message.get("id").is_some() {
                link.inbox.deliver(message)?;
                let reply = link.outbox.next().await;
                self.post(&reply).await?;
            }
        }
    }

    async fn resume(&self, last_id: String) -> Result<Response, ReadError> {
        let request = self.request(Method::GET).header(ACCEPT, EVENT_STREAM).header("last-event-id", last_id);
        let answer = send(request).await?;
        if answer.status().is_success() { Ok(answer) } else { Err(McpError::NoResponse.into()) }
    }

    /// Returns the work of ending the open sessions. A server that refuses, or does not answer, is left to expire them.
    fn end(&mut self) -> impl Future<Output = ()> + use<> {
        let mut requests = Vec::new();
        for id in std::mem::take(&mut self.open_ids) {
            self.headers.insert(SESSION_HEADER, id);
            requests.push(self.request(Method::DELETE).timeout(ENDING_TIME).send());
        }
        async move {
            join_all(requests).await;
        }
    }
}

impl Drop for Session {
    /// Ends the sessions of a read that was given up, as at the job's own `timeout`.
    fn drop(&mut self) {
        if !self.open_ids.is_empty()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(self.end());
        }
    }
}

fn stream_fault(error: sse_stream::Error) -> ReadError {
    let cause = match error {
        sse_stream::Error::Body(cause) => match cause.downcast::<ReadError>() {
            Ok(fault) => return *fault,
            Err(other) => other.to_string(),
        },
        other => other.to_string(),
    };
    McpError::BadEventStream(cause).into()
}
