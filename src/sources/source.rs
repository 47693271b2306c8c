use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::Instant;

use super::{Connections, DEFAULT_TIMEOUT, Limits, Pattern, ReadContext, Reader, openclaw};
use crate::{
    expr::{Expr, Record},
    formats::Rows,
    model::setting::{Both, ByteSize, ValidationErrors},
    time::{Span, TimeFormat, Zone},
};

const DEFAULT_MAX_SIZE: ByteSize = ByteSize(256 << 20);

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
    /// After decompression. Default: "256MiB".
    max_size: Option<ByteSize>,
    /// The zone of times that name none. Default: the job's.
    pub timezone: Option<Zone>,
    /// How times such as 05/01/2027 are written.
    pub time_format: Option<TimeFormat>,
    /// The same as the job's `allow_empty`.
    pub allow_empty: Option<bool>,
    /// The same as the job's `min_size`.
    pub min_size: Option<ByteSize>,
}

impl From<Both<Reader, SourceKeys>> for Source {
    fn from(Both { first: mut reader, second: keys }: Both<Reader, SourceKeys>) -> Self {
        if let Reader::Command(command) = &mut reader {
            command.keep_foreign_braces();
        }
        Source { reader: reader.into(), keys }
    }
}

impl Source {
    /// `kind` is the job's.
    pub fn check(&self, kind: &str, conflicts: &mut ValidationErrors) {
        match (&*self.reader, kind) {
            (Reader::Transcripts(_), "promises") => conflicts.add_if(
                self.keys.rows.is_some(),
                "rows",
                "transcripts have no rows to pick; choose promises with `where`",
            ),
            (Reader::Transcripts(_), _) => conflicts.add("kind", "a `transcripts` source is for a promises job"),
            (_, "promises") => conflicts.add("kind", "a promises job reads a source of kind `transcripts`"),
            (Reader::OpenClaw(_), _) if !openclaw::KINDS.contains(&kind) => {
                conflicts.add("kind", "an `openclaw` source is for a staleness, stuck or purpose job")
            }
            _ => {}
        }
        self.reader.check(&[], conflicts);
        if let Reader::File(file) = &*self.reader {
            file.check_format(conflicts);
        }
        if let Some(rows) = &self.keys.rows {
            rows.check("rows", &["result"], conflicts);
        }
        conflicts.add_if(self.keys.timeout.is_some_and(Span::is_zero), "timeout", "`timeout` must be above zero");
    }

    /// The items are files, whose times and sizes stand for work done.
    pub fn lists_files(&self) -> bool {
        matches!(*self.reader, Reader::Files(_))
    }

    /// The items are written in the configuration, so one that leaves was removed on purpose.
    pub fn is_inline(&self) -> bool {
        matches!(*self.reader, Reader::Inline(_))
    }

    fn limits(&self) -> Limits {
        Limits::starting_now(
            self.keys.timeout.unwrap_or(DEFAULT_TIMEOUT),
            self.keys.max_size.unwrap_or(DEFAULT_MAX_SIZE),
        )
    }

    /// Where a `transcripts` source's files are, and the limits of a scan that must end by `deadline`.
    pub fn transcripts(&self, setting: &ReadContext, deadline: Instant) -> Result<(Pattern, Limits), String> {
        let Reader::Transcripts(reader) = &*self.reader else { return Err("it is no source of transcripts".into()) };
        let limits = self.limits();
        let deadline = if self.keys.timeout.is_some() { deadline.min(limits.deadline) } else { deadline };
        Ok((reader.pattern(setting)?, Limits { deadline, ..limits }))
    }

    /// `kind` is the job's. `columns` gives the names that it reads, which tell a table's header from its title.
    pub async fn read(
        &self,
        kind: &str,
        setting: &ReadContext,
        columns: &(dyn Fn() -> Arc<[String]> + Sync),
    ) -> Result<Rows, String> {
        let _turn = self.reader.turn().await;
        let limits = self.limits();
        let rows = limits.enforce(self.read_within(kind, setting, columns, limits)).await?;
        rows.check_count().map(|()| rows)
    }

    async fn read_within(
        &self,
        kind: &str,
        setting: &ReadContext,
        columns: &(dyn Fn() -> Arc<[String]> + Sync),
        limits: Limits,
    ) -> Result<Rows, String> {
        let pick = self.keys.rows.as_ref();
        // Boxed, or every run's future would be as large as the largest reader's.
        let listed = match &*self.reader {
            Reader::Http(reader) => return Box::pin(reader.list(setting, pick, limits)).await,
            Reader::File(reader) => return Box::pin(reader.list(setting, pick, &columns(), limits)).await,
            Reader::Command(line) => return Box::pin(super::command::list(line, setting, pick, limits)).await,
            Reader::Sql(reader) => {
                let connections = Connections::default();
                let rows = Box::pin(reader.query(&reader.params(&setting.scope)?, setting, &connections, limits)).await;
                Box::pin(connections.close()).await;
                rows?
            }
            Reader::Files(reader) => Box::pin(reader.pattern(setting)?.list(limits)).await?,
            Reader::Systemd(reader) => Box::pin(reader.list(setting, limits)).await?,
            Reader::OpenClaw(reader) => Box::pin(reader.list(kind, self.keys.timezone, limits)).await?,
            Reader::Transcripts(_) => return Err("transcripts are scanned, not listed".into()),
            Reader::Inline(reader) => reader.list(),
        };
        let Some(pick) = pick else { return Ok(listed) };
        let picked = Rows::picked(pick, &setting.scope, Record::of([("rows", listed.items.into())]))?;
        Ok(Rows { items: picked.items, tabular: false, folders: picked.folders, ..listed })
    }
}
