//! Makes HTTP requests and runs child processes, for both sources and sinks.

pub mod address;
mod buffer;
mod command_line;
mod error;
pub mod http;
pub mod isolation;
mod lookup;
pub mod mcp_headers;
mod page;
pub mod process;
pub mod reach;
pub mod tcp;
pub mod trust;

pub use command_line::CommandLine;
pub use error::ProcessError;
pub use page::Page;
pub use trust::{CaFile, explain_certificate_error};

/// Runs the blocking work of sinks, reloads and requests off the async threads. Readers must not use it, because
/// their work can hang; they have `isolation`.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(outcome) => outcome,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The work was cancelled because the runtime is shutting down, which will drop this task too.
        Err(_) => std::future::pending().await,
    }
}
