//! The kinds of reader, and what sources and probes do alike with each kind.

use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::SemaphorePermit;

use super::{file, files, http, inline, openclaw, permits, sql, systemd, transcripts};
use crate::{model::setting::ValidationErrors, transport::CommandLine};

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
    /// Validates the reader's settings. `variables` are the names that its templates and expressions may use.
    pub fn check(&self, variables: &[&str], errors: &mut ValidationErrors) {
        match self {
            Reader::Sql(reader) => reader.check(variables, errors),
            Reader::Http(reader) => reader.check(variables, errors),
            Reader::File(reader) => reader.check(variables, errors),
            Reader::Files(reader) => reader.check(variables, errors),
            Reader::Command(reader) => reader.check(variables, errors),
            Reader::Systemd(reader) => reader.check(errors),
            Reader::Transcripts(reader) => reader.check(errors),
            Reader::Inline(_) | Reader::OpenClaw(_) => {}
        }
    }

    /// Waits for a share of the scarce resource that this kind of reader uses, if it uses one.
    pub async fn acquire_permit(&self) -> Option<SemaphorePermit<'static>> {
        let semaphore = match self {
            Reader::Http(_) => &permits::SOCKETS,
            Reader::Command(_) | Reader::Systemd(_) => &permits::PROCESSES,
            Reader::Sql(_) | Reader::OpenClaw(_) => &permits::QUERIES,
            Reader::File(_) | Reader::Files(_) | Reader::Inline(_) | Reader::Transcripts(_) => return None,
        };
        semaphore.acquire().await.ok()
    }
}
