//! What is said to a server in one read: the handshake, the listing of its tools, and the call of one.

use std::{collections::HashSet, pin::pin, time::Duration};

use rmcp::{
    Peer, RoleClient, ServiceError,
    model::{
        ClientCapabilities, ClientConfig, ClientRequest, CustomRequest, ErrorData, Implementation, ProtocolVersion,
        ServerResult,
    },
    service::{ClientInitializeError, ClientLifecycleMode, serve_client_with_lifecycle},
};
use serde_json::{Value, json};

use super::{
    arguments::fit_to_schema,
    link::{ClientEnd, QUOTED_CHARS},
};
use crate::{
    model::text::{excerpt, suggest},
    sources::error::{McpError, McpStep, ReadError},
};

/// How long to wait before asking again for a result that the server is still working on.
const NOT_READY_PAUSE: Duration = Duration::from_millis(250);

/// A call with its templates filled in.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct ToolCall {
    pub tool: String,
    pub arguments: Value,
}

/// How a conversation is opened.
#[derive(Clone, Copy, Default)]
pub(super) enum Opening {
    /// Try the newest revision, which has no `initialize`, and fall back to the earlier ones.
    #[default]
    Newest,
    /// Start with `initialize`, for a server that breaks at anything else.
    Initialize,
}

impl Opening {
    pub fn other(self) -> Opening {
        match self {
            Opening::Newest => Opening::Initialize,
            Opening::Initialize => Opening::Newest,
        }
    }
}

/// What the server said, as it wrote it.
pub(in crate::sources) enum Said {
    Tools(Vec<Value>),
    /// A server that refuses to list its tools may still answer a call.
    Result {
        result: Value,
        tools: Result<Vec<Value>, McpError>,
    },
}

pub(super) struct Conversation<'a> {
    opening: Opening,
    /// With no call, the tools are only listed.
    pub call: Option<&'a ToolCall>,
    step: McpStep,
}

impl<'a> Conversation<'a> {
    pub fn new(opening: Opening, call: Option<&'a ToolCall>) -> Self {
        Conversation { opening, call, step: McpStep::Handshake }
    }

    /// Adds to an error how far the conversation had come, and the end of the server's standard error.
    pub fn failure(&self, cause: ReadError, stderr: Option<String>) -> ReadError {
        ReadError::InMcpStep { step: self.step, cause: Box::new(cause), stderr }
    }

    /// Holds the conversation while `transport` carries its messages. The transport ends only at a fault.
    pub async fn hold(
        &mut self,
        link: ClientEnd,
        transport: impl Future<Output = ReadError>,
    ) -> Result<Said, ReadError> {
        let mut talking = pin!(self.talk(link));
        let fault = tokio::select! {
            biased;
            fault = transport => fault,
            outcome = &mut talking => return Ok(outcome?),
        };

        // A server may exit right after its last answer, which the client then still has to take from the link.
        match talking.await {
            Err(McpError::Disconnected) => Err(fault),
            outcome => Ok(outcome?),
        }
    }

    async fn talk(&mut self, link: ClientEnd) -> Result<Said, McpError> {
        let identity = Implementation::new("roundsman", env!("CARGO_PKG_VERSION"));
        let config = ClientConfig::new(ClientCapabilities::default(), identity)
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE);
        let mode = match self.opening {
            Opening::Newest => {
                ClientLifecycleMode::Auto { preferred_versions: vec![ProtocolVersion::LATEST], legacy_version: None }
            }
            Opening::Initialize => ClientLifecycleMode::Initialize,
        };
        let client = Box::pin(serve_client_with_lifecycle(config, link, mode)).await.map_err(handshake_error)?;

        self.step = McpStep::Listing;
        let tools = list_tools(client.peer()).await;
        let Some(call) = self.call else { return tools.map(Said::Tools) };
        if matches!(tools, Err(McpError::Disconnected)) {
            return Err(McpError::Disconnected);
        }

        self.step = McpStep::Call;
        let listed = tools.iter().flatten().find(|tool| tool["name"] == call.tool);
        let outcome = call_tool(client.peer(), call, listed).await;

        // A server may hide a tool and still answer it. But its error about a misspelt name must not reach a
        // condition, which could take that for a post that is gone.
        let was_refused = match &outcome {
            Ok(result) => result["isError"] == true,
            Err(error) => matches!(error, McpError::Refused { .. }),
        };
        if let Ok(tools) = &tools
            && listed.is_none()
            && was_refused
        {
            let names = tools.iter().filter_map(|tool| tool["name"].as_str());
            return Err(McpError::NoSuchTool { tool: call.tool.clone(), hint: suggest(&call.tool, names) });
        }
        Ok(Said::Result { result: outcome?, tools })
    }
}

/// Lists the tools of every page. `max_size` and `timeout` end a list that has no last page.
async fn list_tools(server: &Peer<RoleClient>) -> Result<Vec<Value>, McpError> {
    let mut tools = Vec::new();
    let mut names = HashSet::new();
    let mut cursors = HashSet::new();
    let mut params = json!({});
    loop {
        let mut page = request(server, "tools/list", params).await?;
        let Value::Array(listed) = page["tools"].take() else { return Err(McpError::Lacks("list of `tools`")) };
        for tool in listed {
            let name = tool["name"].as_str().ok_or(McpError::Lacks("`name` for one of the tools"))?;
            if names.insert(name.to_owned()) {
                tools.push(tool);
            }
        }

        let cursor = page["nextCursor"].take();
        if cursor.is_null() {
            return Ok(tools);
        }
        if !cursors.insert(cursor.clone()) {
            // An empty cursor is a valid one, but some servers send it on their last page.
            return if cursor == "" { Ok(tools) } else { Err(McpError::PageLoop) };
        }
        params = json!({"cursor": cursor});
    }
}

/// Calls the tool once. `listed` is its entry in the list of tools.
async fn call_tool(server: &Peer<RoleClient>, call: &ToolCall, listed: Option<&Value>) -> Result<Value, McpError> {
    let mut params = json!({"name": call.tool, "arguments": call.arguments});
    if let Some(tool) = listed {
        fit_to_schema(&mut params["arguments"], &tool["inputSchema"]);
    }

    loop {
        let mut result = request(server, "tools/call", params.clone()).await?;
        if result["resultType"] != "input_required" {
            let is_result = result["content"].is_array() || !result["structuredContent"].is_null();
            return if is_result { Ok(result) } else { Err(McpError::Lacks("`content`")) };
        }

        // With a state and no question, the server asks to be called again to continue the same call.
        let has_questions = result["inputRequests"].as_object().is_some_and(|questions| !questions.is_empty());
        if has_questions || !result["requestState"].is_string() {
            return Err(McpError::NeedsInput);
        }
        params["requestState"] = result["requestState"].take();
        tokio::time::sleep(NOT_READY_PAUSE).await;
    }
}

async fn request(server: &Peer<RoleClient>, method: &str, params: Value) -> Result<Value, McpError> {
    let request = ClientRequest::CustomRequest(CustomRequest::new(method, Some(params)));
    match server.send_request(request).await {
        Ok(ServerResult::CustomResult(result)) if result.0.is_object() => Ok(result.0),
        Ok(_) => Err(McpError::Lacks("result of the kind that was asked for")),
        Err(ServiceError::McpError(error)) => Err(refusal(&error)),
        Err(ServiceError::TransportClosed | ServiceError::TransportSend(_)) => Err(McpError::Disconnected),
        Err(other) => Err(McpError::Protocol(excerpt(&other.to_string(), QUOTED_CHARS))),
    }
}

fn handshake_error(error: ClientInitializeError) -> McpError {
    match error {
        ClientInitializeError::LegacyFallbackFailed { fallback, .. } => handshake_error(*fallback),
        ClientInitializeError::ConnectionClosed(_) => McpError::Disconnected,
        ClientInitializeError::JsonRpcError(error) => refusal(&error),
        ClientInitializeError::NoCompatibleProtocolVersion { server_supported, .. } => {
            let offered: Vec<&str> = server_supported.iter().map(ProtocolVersion::as_str).collect();
            McpError::UnknownRevision { offered: excerpt(&offered.join(", "), QUOTED_CHARS) }
        }
        other => McpError::Protocol(excerpt(&other.to_string(), QUOTED_CHARS)),
    }
}

fn refusal(error: &ErrorData) -> McpError {
    McpError::Refused { code: error.code.0, message: excerpt(&error.message, QUOTED_CHARS) }
}
