//! A job's `source`: a reader that lists the items to audit.

use std::sync::Arc;

use super::{
    context::ReadContext,
    error::{OpenClawError, ReadError},
    files,
    limits::{DEFAULT_TIMEOUT, Limits},
    openclaw::ItemKind,
    pattern::Pattern,
    permits::PlannedRead,
    reader::Reader,
};
use crate::{
    expr::{
        Expr, Record, Scope, column,
        value::{as_text, is_given, quote},
    },
    formats::{Rows, feed},
    model::{
        JobKind, Zone,
        setting::{Both, ByteSize, ValidationErrors},
    },
    time::{Span, TimeFormat},
    transport::isolation::{Permit, RunClock},
};
use schemars::JsonSchema;
use serde::Deserialize;

const DEFAULT_MAX_SIZE: ByteSize = ByteSize(256 << 20);
/// An MCP message is held in memory in several forms at once, and tools write for models, which read far less.
const DEFAULT_MCP_MAX_SIZE: ByteSize = ByteSize(16 << 20);

/// Where a job's items come from.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(from = "Both<Reader, SourceKeys>")]
pub struct Source {
    reader: Arc<Reader>,
    pub keys: SourceKeys,
}

#[derive(Clone, Deserialize, JsonSchema)]
pub struct SourceKeys {
    /// Picks the items from `result`, as in "result.json.data.tasks".
    rows: Option<Expr>,
    /// For the whole read. Default: "30s".
    timeout: Option<Span>,
    /// After decompression. Default: "256MiB", "50MiB" for a feed or each sitemap, and "16MiB" for `mcp`.
    max_size: Option<ByteSize>,
    /// The zone of times that name none. Default: the job's.
    pub timezone: Option<Zone>,
    /// How times such as 05/01/2027 are written.
    pub time_format: Option<TimeFormat>,
    /// A column in which any row can say why the rows are not to be trusted. That makes the source unreadable.
    error_column: Option<String>,
    /// Added to the message when the source cannot be read.
    hint: Option<String>,
}

/// A scan of transcripts whose turn has come.
pub struct TranscriptScan {
    pub pattern: Pattern,
    pub permit: Permit,
    pub limits: Limits,
}

/// Gives the column names that a job reads, which tell a table's header from its title.
type WantedColumns<'a> = dyn Fn() -> Arc<[String]> + Sync + 'a;

impl From<Both<Reader, SourceKeys>> for Source {
    fn from(Both { first: mut reader, second: keys }: Both<Reader, SourceKeys>) -> Self {
        if let Reader::Command(command) = &mut reader {
            command.line.keep_foreign_braces();
        }
        Source { reader: reader.into(), keys }
    }
}

impl Source {
    /// Validates the source for a job of the kind `job_kind`.
    pub fn check(&self, job_kind: JobKind, errors: &mut ValidationErrors) {
        self.check_job_kind(job_kind, errors);
        self.reader.check(&[], errors);
        if let Reader::File(file) = &*self.reader {
            file.check_format(errors);
        }
        if let Some(rows) = &self.keys.rows {
            rows.check("rows", &["result"], errors);
            errors.add_if(self.reader.reads_feed(), "rows", "a feed has no rows to pick; choose posts with `where`");
        }
        errors.add_if(self.keys.timeout.is_some_and(Span::is_zero), "timeout", "`timeout` must be above zero");
    }

    fn check_job_kind(&self, job_kind: JobKind, errors: &mut ValidationErrors) {
        let reads_transcripts = matches!(*self.reader, Reader::Transcripts(_));
        if job_kind.reads_transcripts() {
            let kind = job_kind.name();
            if !reads_transcripts {
                errors.add("kind", format!("a {kind} job reads a source of kind `transcripts`"));
            } else if self.keys.rows.is_some() {
                errors.add("rows", format!("transcripts have no rows to pick; choose {kind} with `where`"));
            }
            return;
        }

        match &*self.reader {
            Reader::Transcripts(_) => {
                errors.add("kind", "a `transcripts` source is for a promises job or a claims job")
            }
            Reader::Tcp(_) => errors.add("kind", ReadError::TcpNotListable.to_string()),
            Reader::OpenClaw(_) => {
                if ItemKind::for_job_kind(job_kind).is_none() {
                    errors.add("kind", OpenClawError::UnsupportedJobKind.to_string());
                }
            }
            Reader::Sql(_)
            | Reader::Http(_)
            | Reader::File(_)
            | Reader::Files(_)
            | Reader::Command(_)
            | Reader::Mcp(_)
            | Reader::Inline(_)
            | Reader::Systemd(_) => {}
        }
    }

    /// Whether the items are files, whose times and sizes stand for work done.
    pub fn lists_files(&self) -> bool {
        matches!(*self.reader, Reader::Files(_))
    }

    /// Whether the items are the rows of a database's query.
    pub fn is_sql(&self) -> bool {
        matches!(*self.reader, Reader::Sql(_))
    }

    /// Whether the items are written in the configuration, so that one that disappears was removed on purpose.
    pub fn is_inline(&self) -> bool {
        matches!(*self.reader, Reader::Inline(_))
    }

    /// Returns the items, if they are written in the configuration.
    pub fn inline_items(&self, scope: &Scope) -> Option<Result<Rows, ReadError>> {
        let Reader::Inline(reader) = &*self.reader else { return None };
        Some(self.pick(reader.list(), scope))
    }

    pub fn timeout(&self) -> Span {
        self.keys.timeout.unwrap_or(DEFAULT_TIMEOUT)
    }

    fn max_size(&self) -> ByteSize {
        let default = match &*self.reader {
            Reader::Mcp(_) => DEFAULT_MCP_MAX_SIZE,
            reader if reader.reads_feed() => feed::DEFAULT_MAX_SIZE,
            _ => DEFAULT_MAX_SIZE,
        };
        self.keys.max_size.unwrap_or(default)
    }

    /// Waits for the turn of a `transcripts` source. Its scan may use the time that is left on `clock`.
    pub async fn transcripts(&self, context: &ReadContext, clock: &RunClock) -> Result<TranscriptScan, ReadError> {
        let Reader::Transcripts(reader) = &*self.reader else { return Err(ReadError::NotTranscripts) };
        let pattern = reader.pattern(context)?;
        let permit = Permit::acquire(&pattern.need(), self.timeout().to_std()).await?;

        // The default timeout does not apply to a scan. Only a configured one shortens it.
        let mut limits = Limits::starting_now(self.timeout(), self.max_size());
        let run_ends_at = tokio::time::Instant::now() + clock.remaining();
        limits.deadline = if self.keys.timeout.is_some() { run_ends_at.min(limits.deadline) } else { run_ends_at };
        Ok(TranscriptScan { pattern, permit, limits })
    }

    /// Lists the items for a job of the kind `job_kind`.
    pub async fn read(
        &self,
        job_kind: JobKind,
        context: &ReadContext,
        wanted_columns: &WantedColumns<'_>,
    ) -> Result<Rows, ReadError> {
        let read = PlannedRead {
            need: self.reader.need(context)?,
            timeout: self.timeout(),
            max_size: self.max_size(),
            closing_time: self.reader.closing_time(),
        };
        let listed = read.run(|permit, limits| self.list(job_kind, context, wanted_columns, permit, limits)).await;
        let rows = listed.map_err(|cause| match &self.keys.hint {
            Some(hint) => ReadError::Hinted { cause: cause.into(), hint: hint.clone() },
            None => cause,
        })?;
        self.check_rows(&rows)?;
        Ok(rows)
    }

    /// Fails if there are too many rows, or if one of them has an error in the `error_column`.
    pub fn check_rows(&self, rows: &Rows) -> Result<(), ReadError> {
        rows.check_count()?;
        let Some(name) = &self.keys.error_column else { return Ok(()) };
        match rows.items.iter().filter_map(|row| column(row, name)).find(is_given) {
            Some(error) => Err(ReadError::Stated(as_text(&error).unwrap_or_else(|_| quote(&error)))),
            None => Ok(()),
        }
    }

    async fn list(
        &self,
        job_kind: JobKind,
        context: &ReadContext,
        wanted_columns: &WantedColumns<'_>,
        permit: Permit,
        limits: Limits,
    ) -> Result<Rows, ReadError> {
        let picker = self.keys.rows.as_ref();

        // Each reader's future is boxed, or every run's future would be as large as the largest of them.
        let listed = match &*self.reader {
            // These readers have a `result` of their own, and apply the `rows` expression to it themselves.
            Reader::Http(reader) => return Box::pin(reader.list(context, picker, limits)).await,
            Reader::File(reader) => {
                return Box::pin(reader.list(context, picker, &wanted_columns(), &permit, limits)).await;
            }
            Reader::Command(reader) => return Box::pin(reader.list(context, picker, &permit, limits)).await,
            Reader::Mcp(reader) => return Box::pin(reader.list(context, picker, &permit, limits)).await,

            Reader::Sql(reader) => Box::pin(reader.list(context, &permit, limits)).await?,
            Reader::Files(reader) => Box::pin(files::list(reader.pattern(context)?, &permit, limits)).await?,
            Reader::Systemd(reader) => Box::pin(reader.list(context, &permit, limits)).await?,
            Reader::OpenClaw(reader) => Box::pin(reader.list(job_kind, self.keys.timezone, &permit, limits)).await?,
            Reader::Inline(reader) => reader.list(),
            Reader::Transcripts(_) => return Err(ReadError::TranscriptsNotListable),
            Reader::Tcp(_) => return Err(ReadError::TcpNotListable),
        };

        self.pick(listed, &context.scope)
    }

    /// Applies the `rows` expression to the rows of a reader that has no `result` of its own.
    fn pick(&self, listed: Rows, scope: &Scope) -> Result<Rows, ReadError> {
        let Some(picker) = &self.keys.rows else { return Ok(listed) };
        let result = Record::of([("rows", listed.items.into())]);
        let picked = Rows::picked(picker, scope, result)?;
        Ok(Rows { items: picked.items, tabular: false, folders: picked.folders, ..listed })
    }
}
