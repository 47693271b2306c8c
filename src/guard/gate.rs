//! Decides what becomes of each tool call.

use super::{agent::Agent, message::Message, server::Server};

pub struct Gate;

impl Gate {
    /// Returns the response to a `tools/call` request.
    pub async fn call(&self, request: Message, server: &Server, agent: &Agent) -> Message {
        server.pass(request, agent).await
    }
}
