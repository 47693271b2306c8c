//! The kinds of reader, and what sources and probes do alike with each kind.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    command, context::ReadContext, error::ReadError, file, file_facts::FileFacts, files, http, inline, mcp, openclaw,
    sql, systemd, tcp, transcripts,
};
use crate::{model::setting::ValidationErrors, transport::isolation::Need};

/// Enough for an MCP server that ignores the end of its input and SIGTERM, or for a slow end of a session.
const MCP_CLOSING_TIME: Duration = Duration::from_secs(5);

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(tag = "kind")]
pub(super) enum Reader {
    /// A read-only query on SQLite, PostgreSQL, MySQL or MariaDB.
    Sql(sql::SqlReader),
    /// An HTTP request.
    Http(http::HttpReader),
    /// The contents of a file, or of each file that a glob matches.
    File(file::FileReader),
    /// The names, sizes and times of the files that a glob matches.
    Files(files::FilesReader),
    /// A program's output.
    Command(command::CommandReader),
    /// The tools of an MCP server, or the result of calling one.
    Mcp(Box<mcp::McpReader>),
    /// A connection to a port, and the server's certificate. It is only a probe.
    Tcp(tcp::TcpReader),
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
    /// Validates the reader's settings. `variables` are the names that its templates and expressions may use.
    pub fn check(&self, variables: &[&str], errors: &mut ValidationErrors) {
        match self {
            Reader::Sql(reader) => reader.check(variables, errors),
            Reader::Http(reader) => reader.check(variables, errors),
            Reader::File(reader) => reader.check(variables, errors),
            Reader::Files(reader) => reader.check(variables, errors),
            Reader::Command(reader) => reader.line.check(variables, errors),
            Reader::Mcp(reader) => reader.check(variables, errors),
            Reader::Tcp(reader) => reader.check(variables, errors),
            Reader::Systemd(reader) => reader.check(errors),
            Reader::Transcripts(reader) => reader.check(errors),
            Reader::Inline(_) | Reader::OpenClaw(_) => {}
        }
    }

    /// Returns the resource that a read has to take its turn on.
    pub fn need(&self, context: &ReadContext) -> Result<Need, ReadError> {
        let need = match self {
            Reader::Sql(reader) => reader.need(context)?,
            Reader::Http(reader) => Need::Host(reader.request(context, None)?.authority().into()),
            Reader::File(reader) => reader.pattern(context)?.need(),
            Reader::Files(reader) => reader.pattern(context)?.need(),
            Reader::Command(reader) => reader.program(context)?.need(),
            Reader::Mcp(reader) => reader.request(context)?.need(),
            Reader::Tcp(reader) => reader.request(context)?.need(),
            Reader::Systemd(reader) => reader.need(context),
            Reader::OpenClaw(reader) => reader.need(),
            Reader::Transcripts(reader) => reader.pattern(context)?.need(),
            Reader::Inline(_) => Need::Nothing,
        };
        Ok(need)
    }

    pub fn reads_feed(&self) -> bool {
        match self {
            Reader::Http(reader) => reader.reads_feed(),
            Reader::File(reader) => reader.reads_feed(),
            _ => false,
        }
    }

    /// Returns the fields of the `result` that this reader gives as a probe, apart from `elapsed_ms`.
    pub fn result_fields(&self) -> &'static [&'static str] {
        match self {
            Reader::Http(_) => &["status", "url", "headers", "body", "text", "json", "next_link", "select"],
            Reader::File(_) => FileFacts::FIELDS,
            Reader::Command(_) => command::CommandResult::FIELDS,
            Reader::Mcp(_) => &["is_error", "text", "json", "tools"],
            Reader::Tcp(reader) => reader.result_fields(),
            Reader::Sql(_)
            | Reader::Files(_)
            | Reader::Inline(_)
            | Reader::Systemd(_)
            | Reader::OpenClaw(_)
            | Reader::Transcripts(_) => &["rows"],
        }
    }

    /// Returns how long after its deadline a read may take to clean up. Most reads are simply dropped at the deadline.
    pub fn closing_time(&self) -> Duration {
        if matches!(self, Reader::Mcp(_)) { MCP_CLOSING_TIME } else { Duration::ZERO }
    }
}
