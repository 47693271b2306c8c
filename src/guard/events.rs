//! Reads the messages in a stream of server-sent events, and keeps the place from which it can be resumed.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use futures_util::{StreamExt, stream::BoxStream};
use reqwest::Response;
use sse_stream::{Sse, SseStream};

use super::{
    error::ServerError,
    message::{Message, read_messages},
};
use crate::{model::setting::ByteSize, transport::http};

/// What an event may have beside its data.
const FRAMING_BYTES: u64 = 4096;
const DEFAULT_RETRY: Duration = Duration::from_secs(1);
const SHORTEST_RETRY: Duration = Duration::from_millis(50);

/// Where a stream has got to.
#[derive(Default)]
pub struct Position {
    pub last_event_id: Option<String>,
    retry: Option<Duration>,
}

impl Position {
    /// Returns how long to wait before connecting again.
    pub fn delay(&self) -> Duration {
        self.retry.unwrap_or(DEFAULT_RETRY).max(SHORTEST_RETRY)
    }
}

pub struct Events {
    stream: BoxStream<'static, Result<Sse, sse_stream::Error>>,
    /// The bytes since the last event. The parser keeps them, and has no limit of its own.
    unparsed: Arc<AtomicU64>,
    max_size: ByteSize,
}

impl Events {
    pub fn are_in(response: &Response) -> bool {
        http::content_type(response.headers()).starts_with("text/event-stream")
    }

    pub fn new(response: Response, max_size: ByteSize) -> Events {
        let unparsed = Arc::new(AtomicU64::new(0));
        let counter = unparsed.clone();
        let chunks = response.bytes_stream().map(move |chunk| {
            let chunk = chunk.map_err(|error| io::Error::other(http::describe(error)))?;
            let counted = if is_keep_alive(&chunk) { 0 } else { chunk.len() as u64 };
            // The new chunk is not judged yet, because it may hold many small events.
            if counter.fetch_add(counted, Ordering::Relaxed) > max_size.0.saturating_add(FRAMING_BYTES) {
                return Err(io::Error::from(io::ErrorKind::FileTooLarge));
            }
            Ok(chunk)
        });
        Events { stream: SseStream::from_bytes_stream(chunks).boxed(), unparsed, max_size }
    }

    /// Returns the messages of the next event that has any. The end of the stream is `NoAnswer`.
    pub async fn next(&mut self, position: &mut Position) -> Result<Vec<Message>, ServerError> {
        loop {
            let event = self.stream.next().await.ok_or(ServerError::NoAnswer)?;
            let event = event.map_err(|error| self.explain(error))?;
            self.unparsed.store(0, Ordering::Relaxed);
            if let Some(id) = event.id {
                position.last_event_id = Some(id).filter(|id| !id.is_empty());
            }
            if let Some(milliseconds) = event.retry {
                position.retry = Some(Duration::from_millis(milliseconds));
            }

            let is_message = event.event.is_none_or(|name| name.is_empty() || name == "message");
            let Some(data) = event.data.filter(|data| is_message && !data.trim().is_empty()) else { continue };
            if data.len() as u64 > self.max_size.0 {
                return Err(ServerError::TooLarge(self.max_size));
            }
            return read_messages(data.into_bytes());
        }
    }

    /// Reads the stream to its end in the background, which lets its connection serve another request.
    pub fn finish(self) {
        tokio::spawn(tokio::time::timeout(DEFAULT_RETRY, self.stream.take_while(is_event).count()));
    }

    fn explain(&self, error: sse_stream::Error) -> ServerError {
        let sse_stream::Error::Body(cause) = error else {
            return ServerError::Junk(format!("a malformed event: {error}"));
        };
        match cause.downcast_ref::<io::Error>().map(io::Error::kind) {
            Some(io::ErrorKind::FileTooLarge) => ServerError::TooLarge(self.max_size),
            _ => ServerError::Broken(cause.to_string()),
        }
    }
}

fn is_event(item: &Result<Sse, sse_stream::Error>) -> std::future::Ready<bool> {
    std::future::ready(item.is_ok())
}

/// Tells whether a chunk is one comment and a blank line. A quiet stream has many, and the parser keeps none.
fn is_keep_alive(chunk: &[u8]) -> bool {
    let is_one_comment = chunk.starts_with(b":") && !chunk.trim_ascii_end().contains(&b'\n');
    is_one_comment && (chunk.ends_with(b"\n\n") || chunk.ends_with(b"\r\n\r\n"))
}
