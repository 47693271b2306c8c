//! `roundsman mcp guard`: relays MCP between an agent and its server, and hands each tool call to the gate.
//!
//! ```text
//! agent ─► relay ─► gate (tool calls only) ─► server ─► process (stdio) or session (Streamable HTTP)
//! ```

mod agent;
mod error;
mod events;
mod gate;
mod handshake;
mod headers;
mod lines;
mod message;
mod process;
mod process_group;
mod relay;
mod server;
mod session;

pub use gate::Gate;
pub use process_group::ServerCommand;
pub use relay::relay;
pub use server::{ServerSettings, Transport};
pub use session::Endpoint;
