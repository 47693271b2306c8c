//! Readers of databases, files, web servers and programs. The same readers serve as a job's `source`,
//! which lists items, and as its `probe`, which looks at one item.

mod command;
mod context;
mod error;
mod feed_files;
mod file;
mod file_facts;
pub mod files;
mod filesystem;
mod given;
mod http;
mod inline;
mod limits;
pub mod log;
mod mcp;
pub mod openclaw;
mod pattern;
mod permits;
mod probe;
mod probe_result;
mod reader;
mod source;
pub mod sql;
mod steady_read;
mod systemd;
mod tcp;
mod timed;
mod transcripts;

pub use context::ReadContext;
pub use error::ReadError;
pub use file_facts::FileFacts;
pub use files::is_dated;
pub use given::{GivenAnswer, given_rows};
pub use http::Purpose;
pub use limits::Limits;
pub use pattern::Pattern;
pub use permits::read_path;
pub use probe::{Probe, Request};
pub use probe_result::{Answer, ProbeResult};
pub use source::{Source, TranscriptScan};
pub use sql::Connections;
