//! The `mcp` reader, which lists the tools of an MCP server or calls one of them.
//!
//! `conversation` decides what is said, with rmcp as the client. `stdio` and `http` carry its messages over a `link`.
//! They run inside the read's own future, so a read that is given up takes its process or its requests with it.

mod arguments;
mod conversation;
mod http;
mod link;
mod reader;
mod reply;
mod stdio;

pub(super) use conversation::Said;
pub use reader::{McpReader, McpRequest};
pub use reply::ToolReply;
