//! Joins rmcp's client to whatever carries its messages.
//!
//! Both transports use this one type, so rmcp's generic code is compiled once. rmcp's own transports pass over what is
//! no message and have no limit on a whole read, so a broken server would only ever be reported as a timeout.

use std::{
    future::ready,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use rmcp::{
    RoleClient,
    model::{ClientJsonRpcMessage, CustomResult, ServerJsonRpcMessage, ServerResult},
    transport::Transport,
};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::{
    expr::quote_long_numbers,
    model::text::excerpt,
    sources::{
        error::{McpError, ReadError},
        limits::Limits,
    },
    transport::isolation::compute,
};

/// A larger message takes long enough to parse that it would hold up an async thread.
const MAX_LIGHT_BYTES: usize = 16 << 10;
pub(super) const QUOTED_CHARS: usize = 200;

/// The client's end of the link.
pub(super) struct ClientEnd {
    outgoing: UnboundedSender<Value>,
    incoming: UnboundedReceiver<ServerJsonRpcMessage>,
}

/// The transport's end of the link. Dropping it tells the client that the server is gone.
pub(super) struct ServerEnd {
    pub outbox: Outbox,
    pub inbox: Inbox,
}

/// The messages that the client has for the server.
pub(super) struct Outbox(UnboundedReceiver<Value>);

/// Takes the server's messages to the client. `SizeLimit` bounds how much can wait in it.
pub(super) struct Inbox(UnboundedSender<ServerJsonRpcMessage>);

pub(super) fn pair() -> (ClientEnd, ServerEnd) {
    let (outgoing, outbox) = unbounded_channel();
    let (inbox, incoming) = unbounded_channel();
    (ClientEnd { outgoing, incoming }, ServerEnd { outbox: Outbox(outbox), inbox: Inbox(inbox) })
}

impl Transport<RoleClient> for ClientEnd {
    type Error = serde_json::Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = Result<(), Self::Error>> + Send + 'static {
        let outcome = serde_json::to_value(message).map(|message| {
            // If the transport has ended, `receive` says so.
            let _ = self.outgoing.send(message);
        });
        ready(outcome)
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        self.incoming.recv().await
    }

    async fn close(&mut self) -> Result<(), Self::Error> {
        Ok(())
    }
}

impl Outbox {
    /// Waits for the next message. Once the client has ended it waits for ever, because the client reports its own end.
    pub async fn next(&mut self) -> Value {
        match self.0.recv().await {
            Some(message) => message,
            None => std::future::pending().await,
        }
    }
}

impl Inbox {
    /// Passes on a message from `parse`. Notifications are dropped, because a read has no use for them.
    pub fn deliver(&self, mut message: Value) -> Result<(), McpError> {
        if message.get("method").is_some() && message.get("id").is_none() {
            return Ok(());
        }

        let result = &message["result"];
        let is_handshake = result.get("protocolVersion").is_some() || result.get("supportedVersions").is_some();
        let typed = if result.is_object() && !is_handshake {
            // The result stays as the server wrote it, with any kind of content that rmcp does not know.
            Deserialize::deserialize(&message["id"]).map(|id| {
                ServerJsonRpcMessage::response(ServerResult::CustomResult(CustomResult(message["result"].take())), id)
            })
        } else {
            serde_json::from_value(message.clone())
        };

        let typed = typed.map_err(|_| not_a_message(message.to_string().as_bytes()))?;
        // The client may have had its answer already.
        let _ = self.0.send(typed);
        Ok(())
    }
}

/// Parses one JSON-RPC message. A number with more digits than a float keeps becomes text, as in every source.
pub(super) async fn parse(bytes: Vec<u8>) -> Result<Value, McpError> {
    let is_light = bytes.len() <= MAX_LIGHT_BYTES;
    let work = move || try_parse(&bytes).ok_or_else(|| not_a_message(&bytes));
    if is_light { work() } else { compute(work).await }
}

fn try_parse(bytes: &[u8]) -> Option<Value> {
    let text = str::from_utf8(bytes).ok()?.trim_start_matches('\u{feff}');
    let mut message: Value = serde_json::from_str(text).ok()?;
    if let Some(exact) = quote_long_numbers(text) {
        message = serde_json::from_str(&exact).ok()?;
    }

    // A response with both a result and an error could be taken either way, and the error is the safe one.
    if !message["error"].is_null() {
        message.as_object_mut()?.remove("result");
    }
    let has_body = ["method", "result", "error"].iter().any(|key| !message[key].is_null());
    (message["jsonrpc"] == "2.0" && has_body).then_some(message)
}

fn not_a_message(bytes: &[u8]) -> McpError {
    McpError::NotAMessage { start: excerpt(&String::from_utf8_lossy(bytes), QUOTED_CHARS) }
}

/// Counts all that a server sends in one conversation against `max_size`.
#[derive(Clone)]
pub(super) struct SizeLimit {
    received: Arc<AtomicU64>,
    limits: Limits,
}

impl SizeLimit {
    pub fn new(limits: Limits) -> SizeLimit {
        SizeLimit { received: Arc::default(), limits }
    }

    pub fn remaining(&self) -> u64 {
        self.limits.max_size.0.saturating_sub(self.received.load(Ordering::Relaxed))
    }

    pub fn count(&self, bytes: usize) -> Result<(), ReadError> {
        if bytes as u64 > self.remaining() {
            return Err(self.limits.too_large("what the server sent"));
        }
        self.received.fetch_add(bytes as u64, Ordering::Relaxed);
        Ok(())
    }
}
