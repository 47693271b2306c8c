//! Readers. The same ones serve as a job's `source`, which lists items, and as its `probe`, which
//! looks at one of them.

mod command;
mod file;
pub mod files;
mod http;
mod inline;
pub mod log;
pub mod openclaw;
mod permits;
mod probe;
mod source;
pub mod sql;
mod systemd;
mod transcripts;

use std::{path::Path, sync::Arc};

use chrono_tz::Tz;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::Instant;

pub use file::FileFacts;
pub use files::{Pattern, is_dated};
pub use probe::{Answer, Probe, ProbeResult, Request};
pub use source::Source;
pub use sql::Connections;

use crate::{
    expr::Scope,
    model::setting::{ByteSize, ValidationErrors},
    time::Span,
    transport::{CommandLine, reach::PrivateHosts},
};

const DEFAULT_TIMEOUT: Span = Span::seconds(30);

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(tag = "kind")]
enum Reader {
    /// A read-only query on SQLite, PostgreSQL, MySQL or MariaDB.
    Sql(sql::SqlReader),
    /// An HTTP request.
    Http(http::HttpReader),
    /// The contents of a file, or of each file that a glob matches.
    File(file::FileReader),
    /// The names, sizes and times of the files that a glob matches.
    Files(files::FilesReader),
    /// A program's output.
    Command(CommandLine),
    /// Items written in the configuration.
    Inline(inline::InlineReader),
    /// systemd timers, and how their services last ran.
    Systemd(systemd::SystemdReader),
    /// An OpenClaw installation's jobs and runs, for staleness, stuck and purpose.
    OpenClaw(openclaw::OpenClawReader),
    /// Agents' transcripts, for promises.
    Transcripts(transcripts::TranscriptsReader),
}

impl Reader {
    fn check(&self, variables: &[&str], conflicts: &mut ValidationErrors) {
        match self {
            Reader::Sql(reader) => reader.check(variables, conflicts),
            Reader::Http(reader) => reader.check(variables, conflicts),
            Reader::File(reader) => reader.check(variables, conflicts),
            Reader::Files(reader) => reader.check(variables, conflicts),
            Reader::Command(reader) => reader.check(variables, conflicts),
            Reader::Systemd(reader) => reader.check(conflicts),
            Reader::Transcripts(reader) => reader.check(conflicts),
            Reader::Inline(_) | Reader::OpenClaw(_) => {}
        }
    }

    async fn turn(&self) -> Option<tokio::sync::SemaphorePermit<'static>> {
        let turns = match self {
            Reader::Http(_) => &permits::SOCKETS,
            Reader::Command(_) | Reader::Systemd(_) => &permits::PROCESSES,
            Reader::Sql(_) | Reader::OpenClaw(_) => &permits::QUERIES,
            Reader::File(_) | Reader::Files(_) | Reader::Inline(_) | Reader::Transcripts(_) => return None,
        };
        turns.acquire().await.ok()
    }
}

/// What a read needs to know about its run.
#[derive(Clone)]
pub struct ReadContext {
    pub scope: Scope,
    /// Where relative paths start.
    pub dir: Arc<Path>,
    /// The zone of times that name none.
    pub zone: Tz,
    pub private_hosts: Arc<PrivateHosts>,
}

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub timeout: Span,
    pub deadline: Instant,
    pub max_size: ByteSize,
}

impl Limits {
    pub fn starting_now(timeout: Span, max_size: ByteSize) -> Self {
        Limits { timeout, deadline: Instant::now() + timeout.to_std(), max_size }
    }

    pub fn too_slow(&self) -> String {
        format!("no complete answer within `timeout` ({})", self.timeout)
    }

    pub fn too_large(&self, what: impl std::fmt::Display) -> String {
        format!("{what} is larger than `max_size` ({})", self.max_size)
    }

    /// For blocking work, which goes on after its future is dropped unless it asks.
    pub fn check_time(&self) -> Result<(), String> {
        if Instant::now() < self.deadline { Ok(()) } else { Err(self.too_slow()) }
    }

    pub async fn enforce<T>(&self, read: impl Future<Output = Result<T, String>>) -> Result<T, String> {
        tokio::time::timeout_at(self.deadline, read).await.unwrap_or_else(|_| Err(self.too_slow()))
    }
}
