//! A job's or a task's `probe`: a reader that looks at one item.

use std::time::Instant;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    context::ReadContext,
    error::ReadError,
    files,
    http::{HttpReader, HttpRequest, Purpose},
    limits::{DEFAULT_TIMEOUT, Limits},
    mcp::McpRequest,
    pattern::Pattern,
    permits::PlannedRead,
    probe_result::ProbeResult,
    reader::Reader,
    sql::{Connections, Param},
    tcp::TcpRequest,
    timed::ELAPSED_FIELD,
};
use crate::{
    expr::{Expr, same_name},
    model::{
        Details,
        setting::{Both, ByteSize, ValidationErrors},
        text::suggest,
    },
    time::Span,
    transport::{
        isolation::{Need, Permit},
        process::Program,
    },
};

const DEFAULT_MAX_SIZE: ByteSize = ByteSize(16 << 20);

/// A look at one item.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(from = "Both<Reader, ProbeKeys>")]
pub struct Probe {
    pub(super) reader: Reader,
    keys: ProbeKeys,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
struct ProbeKeys {
    /// For the whole answer. Default: "30s".
    timeout: Option<Span>,
    /// After decompression. Default: "16MiB".
    max_size: Option<ByteSize>,
}

impl From<Both<Reader, ProbeKeys>> for Probe {
    fn from(both: Both<Reader, ProbeKeys>) -> Self {
        Probe { reader: both.first, keys: both.second }
    }
}

/// What a probe will ask, with its templates filled in. Equal requests get equal answers.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Request(RequestKind);

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
enum RequestKind {
    Http(HttpRequest),
    Sql(Vec<Param>),
    Path(Pattern),
    Command(Box<Program>),
    Mcp(Box<McpRequest>),
    Tcp(Box<TcpRequest>),
    /// The reader has no templates, so it asks the same for every item.
    Constant,
}

impl Request {
    /// Says what the answer is needed for, if that is less than `Purpose::DATA`. Only HTTP makes use of it.
    pub fn with_purpose(mut self, purpose: Purpose) -> Request {
        if let RequestKind::Http(request) = &mut self.0 {
            request.purpose = purpose;
        }
        self
    }

    /// Returns the server whose `rate` and `concurrency` this request counts against, if it goes to one.
    pub fn host(&self) -> Option<&str> {
        match &self.0 {
            RequestKind::Http(request) => Some(request.authority()),
            RequestKind::Mcp(request) => request.host(),
            RequestKind::Tcp(request) => Some(&request.server),
            RequestKind::Sql(_) | RequestKind::Path(_) | RequestKind::Command(_) | RequestKind::Constant => None,
        }
    }

    pub(super) fn url(&self) -> Option<&url::Url> {
        if let RequestKind::Http(request) = &self.0 { Some(&request.url) } else { None }
    }

    /// Describes what was asked, for a finding's `details`.
    pub fn describe(&self) -> Details {
        match &self.0 {
            RequestKind::Http(request) => Details::new().with("url", request.display_url()),
            RequestKind::Mcp(request) => request.describe(),
            RequestKind::Tcp(request) => request.describe(),
            RequestKind::Path(pattern) => Details::new().with("path", pattern.shown()),
            RequestKind::Sql(_) | RequestKind::Command(_) | RequestKind::Constant => Details::new(),
        }
    }
}

impl Probe {
    /// Returns the default probe, which is a GET of the item's own URL.
    pub fn of_item_url() -> Probe {
        Probe { reader: Reader::Http(HttpReader::default()), keys: ProbeKeys::default() }
    }

    /// Validates the probe. `variables` are the names that its templates and expressions may use.
    pub fn check(&self, variables: &[&str], errors: &mut ValidationErrors) {
        self.reader.check(variables, errors);
        match &self.reader {
            Reader::OpenClaw(_) | Reader::Transcripts(_) => {
                errors.add("kind", "this kind can be a `source`, but not a probe");
            }
            Reader::Http(http) => {
                errors.add_if(http.is_paged(), "next", "`next` is for a source; a probe makes one request");
                errors.add_if(http.reads_feed(), "format", "`format` is for a source");
            }
            Reader::Tcp(_) => {}
            Reader::Sql(_)
            | Reader::File(_)
            | Reader::Files(_)
            | Reader::Command(_)
            | Reader::Mcp(_)
            | Reader::Inline(_)
            | Reader::Systemd(_) => {}
        }
        errors.add_if(self.keys.timeout.is_some_and(Span::is_zero), "timeout", "`timeout` must be above zero");
    }

    /// Adds a warning, at `key`, for each field of `result` that the condition reads and that this probe never gives.
    pub fn warn_of_unknown_fields(&self, key: &str, condition: &Expr, warnings: &mut ValidationErrors) {
        let fields = || self.reader.result_fields().iter().copied().chain([ELAPSED_FIELD]);
        for name in condition.fields_of("result") {
            if !fields().any(|field| field == name || (self.ignores_case() && same_name(field, name))) {
                let hint = suggest(name, fields());
                warnings.add(key, format!("`{key}` reads `result.{name}`, which this probe never has{hint}"));
            }
        }
    }

    /// Whether the probe's `result` is a row, whose columns are found however they are spelled.
    fn ignores_case(&self) -> bool {
        !matches!(self.reader, Reader::Http(_) | Reader::File(_) | Reader::Command(_))
    }

    /// Whether the answer itself, without any condition, tells a present item from an absent one.
    pub fn needs_no_condition(&self) -> bool {
        match self.reader {
            Reader::Http(_) | Reader::Command(_) | Reader::File(_) => true,
            Reader::Sql(_)
            | Reader::Tcp(_)
            | Reader::Files(_)
            | Reader::Mcp(_)
            | Reader::Inline(_)
            | Reader::Systemd(_)
            | Reader::OpenClaw(_)
            | Reader::Transcripts(_) => false,
        }
    }

    /// Fills in the probe's templates. An HTTP probe that has no `url` uses `item_url`.
    pub fn request(&self, context: &ReadContext, item_url: Option<&str>) -> Result<Request, ReadError> {
        let kind = match &self.reader {
            Reader::Http(reader) => RequestKind::Http(reader.request(context, item_url)?),
            Reader::Sql(reader) => RequestKind::Sql(reader.params(&context.scope)?),
            Reader::File(reader) => RequestKind::Path(reader.pattern(context)?),
            Reader::Files(reader) => RequestKind::Path(reader.pattern(context)?),
            Reader::Command(reader) => RequestKind::Command(reader.program(context)?.into()),
            Reader::Mcp(reader) => RequestKind::Mcp(reader.request(context)?.into()),
            Reader::Tcp(reader) => RequestKind::Tcp(reader.request(context)?.into()),
            Reader::Inline(_) | Reader::Systemd(_) | Reader::OpenClaw(_) | Reader::Transcripts(_) => {
                RequestKind::Constant
            }
        };
        Ok(Request(kind))
    }

    /// Sends a request that this probe has made, and waits for the answer.
    pub async fn send(
        &self,
        request: &Request,
        context: &ReadContext,
        connections: &Connections,
    ) -> Result<ProbeResult, ReadError> {
        let need = match &request.0 {
            RequestKind::Http(request) => Need::Host(request.authority().into()),
            RequestKind::Path(pattern) => pattern.need(),
            RequestKind::Command(program) => program.need(),
            RequestKind::Mcp(request) => request.need(),
            RequestKind::Tcp(request) => request.need(),
            RequestKind::Sql(_) | RequestKind::Constant => self.reader.need(context)?,
        };
        let timeout = self.keys.timeout.unwrap_or(DEFAULT_TIMEOUT);
        let max_size = self.keys.max_size.unwrap_or(DEFAULT_MAX_SIZE);
        let read = PlannedRead { need, timeout, max_size, closing_time: self.reader.closing_time() };
        // The time starts with the permit, because waiting for a turn says nothing about what is probed.
        let timed = |permit, limits| async move {
            let started = Instant::now();
            let result = self.dispatch(request, context, connections, permit, limits).await?;
            Ok(result.taking(started.elapsed().as_millis() as u64))
        };
        read.run(timed).await
    }

    async fn dispatch(
        &self,
        Request(request): &Request,
        context: &ReadContext,
        connections: &Connections,
        permit: Permit,
        limits: Limits,
    ) -> Result<ProbeResult, ReadError> {
        match &self.reader {
            Reader::Http(reader) => {
                let RequestKind::Http(request) = request else { return Err(ReadError::MismatchedRequest) };
                let page = reader.fetch(request, &context.private_hosts, limits.max_size).await?;
                Ok(ProbeResult::of_page(page))
            }
            Reader::Sql(reader) => {
                let RequestKind::Sql(params) = request else { return Err(ReadError::MismatchedRequest) };
                let rows = Box::pin(reader.query(params, context, connections, &permit, limits)).await?;
                ProbeResult::of_rows(rows)
            }
            Reader::File(reader) => {
                let RequestKind::Path(pattern) = request else { return Err(ReadError::MismatchedRequest) };
                let file = Box::pin(reader.inspect(pattern.clone(), &permit, limits)).await?;
                Ok(ProbeResult::of_file(file, permit, limits))
            }
            Reader::Files(_) => {
                let RequestKind::Path(pattern) = request else { return Err(ReadError::MismatchedRequest) };
                let rows = Box::pin(files::list(pattern.clone(), &permit, limits)).await?;
                ProbeResult::of_rows(rows)
            }
            Reader::Command(reader) => {
                let RequestKind::Command(program) = request else { return Err(ReadError::MismatchedRequest) };
                let result = Box::pin(reader.run(Program::clone(program), &permit, limits)).await?;
                Ok(ProbeResult::of_command(result))
            }
            Reader::Mcp(reader) => {
                let RequestKind::Mcp(request) = request else { return Err(ReadError::MismatchedRequest) };
                let reply = Box::pin(reader.ask(request, context, &permit, limits)).await?;
                Ok(ProbeResult::of_tool(reply))
            }
            Reader::Tcp(reader) => {
                let RequestKind::Tcp(request) = request else { return Err(ReadError::MismatchedRequest) };
                Ok(ProbeResult::of_connection(Box::pin(reader.connect(request)).await?))
            }
            Reader::Systemd(reader) => {
                let rows = Box::pin(reader.list(context, &permit, limits)).await?;
                ProbeResult::of_rows(rows)
            }
            Reader::Inline(reader) => ProbeResult::of_rows(reader.list()),
            // `check` refuses these kinds as probes.
            Reader::OpenClaw(_) | Reader::Transcripts(_) => Err(ReadError::MismatchedRequest),
        }
    }
}
