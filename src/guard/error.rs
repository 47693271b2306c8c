//! Defines and words what can go wrong with a message, or with the server behind the guard.

use std::{io, process::ExitStatus, sync::Arc};

use reqwest::StatusCode;
use thiserror::Error;

use crate::{model::setting::ByteSize, time::Span};

/// JSON-RPC's error codes.
pub const PARSE_ERROR: i64 = -32700;
pub const INVALID_REQUEST: i64 = -32600;
pub const INVALID_PARAMS: i64 = -32602;
pub const INTERNAL_ERROR: i64 = -32603;

/// Why a message is not relayed.
#[derive(Debug, Error)]
pub enum MessageError {
    #[error("the message is not UTF-8")]
    NotUtf8,
    #[error("the message is not JSON: {0}")]
    NotJson(serde_json::Error),
    #[error("the message is not a JSON-RPC request, notification or response")]
    NotJsonRpc,
    #[error("the message is larger than --max-size ({0})")]
    TooLarge(ByteSize),
    #[error("the key `{0}` is repeated or misspelled, so the server might read the message differently")]
    AmbiguousKey(String),
    #[error("a tool call must have an id, and the tool's name in `params.name`")]
    IncompleteCall,
    #[error("another request with this id has not been answered yet")]
    IdInUse,
}

impl MessageError {
    pub fn code(&self) -> i64 {
        match self {
            MessageError::NotUtf8 | MessageError::NotJson(_) => PARSE_ERROR,
            MessageError::IncompleteCall => INVALID_PARAMS,
            MessageError::NotJsonRpc
            | MessageError::TooLarge(_)
            | MessageError::AmbiguousKey(_)
            | MessageError::IdInUse => INVALID_REQUEST,
        }
    }
}

/// Why a request got no response from the server. No message has a header's value or a whole URL, which may be secret.
#[derive(Debug, Clone, Error)]
pub enum ServerError {
    #[error("cannot start `{program}` for the MCP server: {cause}")]
    Spawn { program: String, cause: Arc<io::Error> },
    #[error("cannot reach the MCP server at {origin}: {cause}")]
    Unreachable { origin: String, cause: String },
    #[error("the MCP server ended before it read the request ({0}); the next request starts it again")]
    EndedBefore(Ending),
    #[error(
        "the MCP server no longer knows the session, as after a restart, and did not run the request; \
         the next request opens a new session"
    )]
    SessionExpired,
    #[error("cannot open a new session with the MCP server: {0}")]
    Handshake(String),
    #[error("the MCP server redirects to {0}; give that address to --url")]
    Redirected(String),
    #[error("the MCP server answered HTTP {status}{}{quote}", advice(*.status))]
    Status { status: StatusCode, quote: String },
    #[error("the MCP server ended before it answered ({0}); the next request starts it again")]
    Ended(Ending),
    #[error("the connection to the MCP server broke before it answered: {0}")]
    Broken(String),
    #[error("the MCP server's reply ended without an answer to the request")]
    NoAnswer,
    #[error("the MCP server sent no answer and no progress for {0} (--timeout)")]
    Timeout(Span),
    #[error("the MCP server sent something that is not a JSON-RPC message, and no answer: '{0}'")]
    Junk(String),
    #[error("the MCP server sent a message larger than --max-size ({0})")]
    TooLarge(ByteSize),
    #[error("the agent hung up before the MCP server answered")]
    Abandoned,
}

impl ServerError {
    /// Returns false only if it is certain that the server has not acted on the request.
    pub fn may_have_run(&self) -> bool {
        match self {
            ServerError::Spawn { .. }
            | ServerError::Unreachable { .. }
            | ServerError::EndedBefore(_)
            | ServerError::SessionExpired
            | ServerError::Handshake(_)
            | ServerError::Redirected(_) => false,
            // A proxy gives other statuses, such as 408 and 502, also after it has passed the request on.
            ServerError::Status { status, .. } => !matches!(status.as_u16(), 400..=407 | 411..=415 | 429 | 431),
            ServerError::Ended(_)
            | ServerError::Broken(_)
            | ServerError::NoAnswer
            | ServerError::Timeout(_)
            | ServerError::Junk(_)
            | ServerError::TooLarge(_)
            | ServerError::Abandoned => true,
        }
    }
}

fn advice(status: StatusCode) -> &'static str {
    match status.as_u16() {
        401 | 403 => " (check --header and --header-env)",
        404 | 405 => " (--url must be a Streamable HTTP endpoint, which often ends in /mcp)",
        _ => "",
    }
}

/// How the server's process ended.
#[derive(Debug, Clone, Copy, Error)]
pub enum Ending {
    #[error("{0}")]
    Exited(ExitStatus),
    #[error("it had closed its input or output, and was stopped")]
    Stopped,
}
