use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::{
    Connections, DEFAULT_TIMEOUT, Limits, ReadContext, Reader,
    command::{self, Finished},
    file::FileFacts,
    files::Pattern,
    http::{HttpReader, HttpRequest},
    permits::Start,
    sql::Param,
};
use crate::{
    expr::{Expr, Reads, Record, Scope, Value, value::sample},
    formats::Rows,
    model::{
        Details, UpgradeStep,
        setting::{Both, ByteSize, ValidationErrors},
        text::excerpt,
    },
    time::Span,
    transport::{Page, process::Program},
};

const DEFAULT_MAX_SIZE: ByteSize = ByteSize(16 << 20);
/// Answers above this take long enough to parse that they would hold up an async thread.
const QUICK_BYTES: usize = 16 << 10;

/// A look at one item.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(from = "Both<Reader, ProbeKeys>")]
pub struct Probe {
    reader: Reader,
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
    Nothing,
}

impl Request {
    /// The server whose `rate` and `concurrency` this counts against, if it is an HTTP request.
    pub fn host(&self) -> Option<&str> {
        if let RequestKind::Http(request) = &self.0 { Some(request.authority()) } else { None }
    }

    /// What was asked, for `details`.
    pub fn describe(&self) -> Details {
        match &self.0 {
            RequestKind::Http(request) => Details::new().with("url", request.shown()),
            RequestKind::Path(pattern) => Details::new().with("path", pattern.shown()),
            RequestKind::Sql(_) | RequestKind::Command(_) | RequestKind::Nothing => Details::new(),
        }
    }
}

/// What a probe saw.
#[derive(Clone)]
pub struct ProbeResult {
    /// What conditions know as `result`.
    pub result: Value,
    pub answer: Answer,
}

#[derive(Clone)]
pub enum Answer {
    Page(Arc<Page>),
    Exit(Arc<Finished>),
    File(Arc<FileFacts>),
    Rows(usize),
}

impl ProbeResult {
    pub fn of_page(page: Page) -> ProbeResult {
        let page = Arc::new(page);
        ProbeResult { result: Value::from_dyn_object(page.clone()), answer: Answer::Page(page) }
    }

    fn of_rows(rows: Rows) -> Result<ProbeResult, String> {
        if let Some(flaw) = rows.flaws.into_iter().next() {
            return Err(flaw);
        }
        Ok(ProbeResult { answer: Answer::Rows(rows.items.len()), result: Record::of([("rows", rows.items.into())]) })
    }

    /// Whether conditions on this may block or compute for long.
    pub fn is_heavy(&self) -> bool {
        match &self.answer {
            Answer::Page(page) => page.size() > QUICK_BYTES,
            Answer::Exit(finished) => finished.output.stdout.len() > QUICK_BYTES,
            Answer::File(_) => true,
            Answer::Rows(count) => *count > 500,
        }
    }

    /// Evaluates a condition on this answer, and notes the values that it read as far as they may be quoted.
    pub fn holds(&self, condition: &Expr, scope: &Scope, reads: &mut Reads) -> Result<bool, String> {
        let holds = condition.holds_noting(scope, reads);
        if !matches!(&self.answer, Answer::File(file) if !file.may_quote) {
            return holds;
        }
        let withheld =
            format!("not quoted, as the probe's `path` names no folder that holds it {}", UpgradeStep::QUOTED_FILES);
        let about_the_file = ["result.exists", "result.size", "result.modified", "result.sha256", "result.md5"];
        let read_contents = reads.withhold_all_but(&about_the_file, &withheld);
        // An error quotes the value that caused it.
        holds.map_err(|cause| {
            if read_contents { format!("it cannot be evaluated on a file that is {withheld}") } else { cause }
        })
    }

    /// Differs when what was probed has changed. Of a page's headers, only those that name its version count.
    pub fn digest(&self) -> String {
        let digest = Sha256::new();
        let digest = match &self.answer {
            Answer::Page(page) => {
                let version = (page.status, page.header("etag"), page.header("last-modified"));
                digest.chain_update(format!("{version:?}")).chain_update(page.bytes())
            }
            Answer::Exit(ran) => {
                digest.chain_update(ran.output.exit_code.to_be_bytes()).chain_update(&ran.output.stdout)
            }
            Answer::File(file) => digest.chain_update(file.version()),
            Answer::Rows(_) => digest.chain_update(self.result.to_string()),
        };
        hex::encode(digest.finalize())
    }

    pub fn is_missing_file(&self) -> bool {
        matches!(&self.answer, Answer::File(file) if !file.exists())
    }

    /// Adds the few facts that every finding about this answer shows.
    pub fn add_facts(&self, details: Details) -> Details {
        match &self.answer {
            Answer::Page(page) => details.with("status", page.status).with_some("final_url", page.redirected_to()),
            Answer::Exit(finished) => details.with("exit_code", finished.output.exit_code),
            Answer::File(file) => details.with("exists", file.exists()),
            Answer::Rows(count) => details.with("rows", count),
        }
    }

    /// The start of what the answer says, if it says anything.
    pub fn excerpt(&self, most: usize) -> Option<String> {
        let text = match &self.answer {
            Answer::Page(page) => excerpt(page.text().as_str()?, most),
            Answer::Exit(finished) => {
                let output = &finished.output;
                excerpt(
                    &String::from_utf8_lossy(if output.stdout.is_empty() { &output.stderr } else { &output.stdout }),
                    most,
                )
            }
            Answer::File(_) | Answer::Rows(_) => return None,
        };
        Some(text).filter(|text| !text.is_empty())
    }

    /// The answer as `check --verbose` shows it.
    pub fn in_full(&self) -> Details {
        let names: &[&str] = match &self.answer {
            Answer::Page(page) if page.json().is_ok() => &["json"],
            Answer::Page(_) => &["text"],
            Answer::Exit(_) => &["stdout", "stderr"],
            Answer::File(_) => &["size", "modified"],
            Answer::Rows(_) => {
                return Details::new().with("rows", sample(&self.result.get_attr("rows").unwrap_or_default()));
            }
        };
        let mut details = self.add_facts(Details::new());
        if let Answer::Page(page) = &self.answer {
            details = details.with("size", page.size()).with_some("content_type", page.header("content-type"));
        }
        names
            .iter()
            .fold(details, |details, name| details.with(name, sample(&self.result.get_attr(name).unwrap_or_default())))
    }
}

impl Probe {
    /// A GET of the item's own URL.
    pub fn of_item_url() -> Probe {
        Probe { reader: Reader::Http(HttpReader::of_item_url()), keys: ProbeKeys::default() }
    }

    pub fn check(&self, variables: &[&str], conflicts: &mut ValidationErrors) {
        self.reader.check(variables, conflicts);
        let only_lists = matches!(self.reader, Reader::OpenClaw(_) | Reader::Transcripts(_));
        conflicts.add_if(only_lists, "kind", "this kind can be a `source`, but not a probe");
        if let Reader::Http(http) = &self.reader {
            conflicts.add_if(http.is_paged(), "next", "`next` is for a source; a probe makes one request");
        }
        conflicts.add_if(self.keys.timeout.is_some_and(Span::is_zero), "timeout", "`timeout` must be above zero");
    }

    /// Whether the answer itself, without any condition, tells present from absent.
    pub fn speaks_for_itself(&self) -> bool {
        matches!(self.reader, Reader::Http(_) | Reader::Command(_) | Reader::File(_))
    }

    /// `own_url` is the item's URL, for a probe that names none.
    pub fn request(&self, setting: &ReadContext, own_url: Option<&str>) -> Result<Request, String> {
        Ok(Request(match &self.reader {
            Reader::Http(reader) => RequestKind::Http(reader.request(setting, own_url)?),
            Reader::Sql(reader) => RequestKind::Sql(reader.params(&setting.scope)?),
            Reader::File(reader) => RequestKind::Path(reader.pattern(setting)?),
            Reader::Files(reader) => RequestKind::Path(reader.pattern(setting)?),
            Reader::Command(reader) => RequestKind::Command(reader.program(&setting.scope, &setting.dir)?.into()),
            Reader::Inline(_) | Reader::Systemd(_) | Reader::OpenClaw(_) | Reader::Transcripts(_) => {
                RequestKind::Nothing
            }
        }))
    }

    pub async fn ask(
        &self,
        request: &Request,
        setting: &ReadContext,
        connections: &Connections,
    ) -> Result<ProbeResult, String> {
        let (_turn, start) = (self.reader.turn().await, Start::at(request.host()).await);
        let limits = Limits::starting_now(
            self.keys.timeout.unwrap_or(DEFAULT_TIMEOUT),
            self.keys.max_size.unwrap_or(DEFAULT_MAX_SIZE),
        );
        // Boxed, so that the probes that wait for their turn do not each keep room for this.
        start.of(Box::pin(limits.enforce(self.ask_within(request, setting, connections, limits)))).await
    }

    async fn ask_within(
        &self,
        request: &Request,
        setting: &ReadContext,
        connections: &Connections,
        limits: Limits,
    ) -> Result<ProbeResult, String> {
        match (&self.reader, &request.0) {
            (Reader::Http(reader), RequestKind::Http(request)) => {
                reader.fetch(request, &setting.private_hosts, limits.max_size).await.map(ProbeResult::of_page)
            }
            (Reader::Sql(reader), RequestKind::Sql(params)) => {
                ProbeResult::of_rows(Box::pin(reader.query(params, setting, connections, limits)).await?)
            }
            (Reader::File(reader), RequestKind::Path(pattern)) => {
                let file = Arc::new(Box::pin(reader.look(pattern.clone(), limits)).await?);
                Ok(ProbeResult { result: Value::from_dyn_object(file.clone()), answer: Answer::File(file) })
            }
            (Reader::Files(_), RequestKind::Path(pattern)) => {
                ProbeResult::of_rows(Box::pin(pattern.clone().list(limits)).await?)
            }
            (Reader::Command(_), RequestKind::Command(program)) => {
                let finished = Arc::new(Box::pin(command::run(program, limits)).await?);
                Ok(ProbeResult { result: Value::from_dyn_object(finished.clone()), answer: Answer::Exit(finished) })
            }
            (Reader::Systemd(reader), _) => ProbeResult::of_rows(Box::pin(reader.list(setting, limits)).await?),
            (Reader::Inline(reader), _) => ProbeResult::of_rows(reader.list()),
            _ => Err("the request was made by another probe".into()),
        }
    }
}
