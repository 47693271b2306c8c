//! What a probe saw, and how much of it findings may show.

use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::{
    command::CommandResult, error::ReadError, file_facts::FileFacts, limits::Limits, mcp::ToolReply, timed::Timed,
};
use crate::{
    expr::{Expr, Reads, Record, Scope, Value, value::sample},
    formats::Rows,
    model::{Details, UpgradeStep, text::excerpt},
    transport::{
        Page,
        isolation::{Permit, compute},
    },
};

/// A larger answer takes long enough to parse that it would hold up an async thread.
const MAX_LIGHT_BYTES: usize = 16 << 10;
const MAX_LIGHT_ROWS: usize = 500;

/// The fields of a file's `result` that do not reveal its contents.
const FILE_METADATA_FIELDS: [&str; 6] =
    ["result.elapsed_ms", "result.exists", "result.size", "result.modified", "result.sha256", "result.md5"];

#[derive(Clone)]
pub struct ProbeResult {
    /// The value that conditions know as `result`.
    pub result: Value,
    pub answer: Answer,
    /// How long the probe took.
    pub elapsed_ms: u64,
    /// A file is read only when a condition asks for its contents, so its read goes on until it has been judged.
    open_read: Option<OpenRead>,
}

#[derive(Clone)]
struct OpenRead {
    permit: Permit,
    limits: Limits,
}

#[derive(Clone)]
pub enum Answer {
    Page(Arc<Page>),
    Exit(Arc<CommandResult>),
    Tool(Arc<ToolReply>),
    File(Arc<FileFacts>),
    /// A file that a test describes. What is known of it is in `result`.
    GivenFile {
        exists: bool,
    },
    /// The number of rows. The rows themselves are in `result`.
    Rows(usize),
    /// A port took a connection. What is known of it is in `result`.
    Connection,
}

impl ProbeResult {
    pub(super) fn new(result: Value, answer: Answer) -> ProbeResult {
        ProbeResult { result, answer, elapsed_ms: 0, open_read: None }
    }

    pub fn of_page(page: impl Into<Arc<Page>>) -> ProbeResult {
        let page: Arc<Page> = page.into();
        ProbeResult::new(Value::from_dyn_object(page.clone()), Answer::Page(page))
    }

    pub(super) fn of_command(command: CommandResult) -> ProbeResult {
        let command = Arc::new(command);
        ProbeResult::new(Value::from_dyn_object(command.clone()), Answer::Exit(command))
    }

    pub(super) fn of_tool(reply: ToolReply) -> ProbeResult {
        ProbeResult::new(reply.to_result(), Answer::Tool(reply.into()))
    }

    pub(super) fn of_file(file: FileFacts, permit: Permit, limits: Limits) -> ProbeResult {
        let open_read = Some(OpenRead { permit, limits });
        let file = Arc::new(file);
        ProbeResult { open_read, ..ProbeResult::new(Value::from_dyn_object(file.clone()), Answer::File(file)) }
    }

    pub(super) fn of_rows(rows: Rows) -> Result<ProbeResult, ReadError> {
        let items = rows.into_complete_items()?;
        let answer = Answer::Rows(items.len());
        Ok(ProbeResult::new(Record::of([("rows", items.into())]), answer))
    }

    pub(super) fn of_connection(result: Value) -> ProbeResult {
        ProbeResult::new(result, Answer::Connection)
    }

    /// Gives `result` its `elapsed_ms`.
    pub fn taking(self, elapsed_ms: u64) -> ProbeResult {
        let result = Value::from_object(Timed { result: self.result, elapsed_ms });
        ProbeResult { result, elapsed_ms, ..self }
    }

    /// Runs `judge` off the async threads. It fails if a file's contents do not come within the probe's `timeout`.
    pub async fn judge_off_async<T: Send + 'static>(
        mut self,
        judge: impl FnOnce(ProbeResult) -> T + Send + 'static,
    ) -> Result<T, ReadError> {
        let Some(OpenRead { permit, limits }) = self.open_read.take() else {
            return Ok(compute(move || judge(self)).await);
        };
        let judged = limits.enforce(async { Ok(permit.run(move || judge(self)).await) }).await?;
        permit.note_answer();
        Ok(judged)
    }

    /// Whether conditions on this answer may block, or compute for long.
    pub fn is_heavy(&self) -> bool {
        match &self.answer {
            Answer::Page(page) => page.size() > MAX_LIGHT_BYTES,
            Answer::Exit(command) => command.output.stdout.len() > MAX_LIGHT_BYTES,
            Answer::Tool(_) | Answer::File(_) => true,
            Answer::Rows(count) => *count > MAX_LIGHT_ROWS,
            Answer::Connection | Answer::GivenFile { .. } => false,
        }
    }

    fn may_quote(&self) -> bool {
        match &self.answer {
            Answer::File(file) => file.may_quote,
            Answer::Page(_)
            | Answer::Exit(_)
            | Answer::Tool(_)
            | Answer::Rows(_)
            | Answer::Connection
            | Answer::GivenFile { .. } => true,
        }
    }

    /// Evaluates a condition on this answer, and notes in `reads` the values that it read and that may be quoted.
    pub fn holds(&self, condition: &Expr, scope: &Scope, reads: &mut Reads) -> Result<bool, String> {
        let outcome = condition.holds_recording(scope, reads);
        if self.may_quote() {
            return outcome;
        }

        let withheld =
            format!("not quoted, as the probe's `path` names no folder that holds it {}", UpgradeStep::QUOTED_FILES);
        let has_read_contents = reads.withhold_all_but(&FILE_METADATA_FIELDS, &withheld);

        // An error quotes the value that caused it, so the error is withheld too.
        if outcome.is_err() && has_read_contents {
            return Err(format!("it cannot be evaluated on a file that is {withheld}"));
        }
        outcome
    }

    /// Returns a hash that changes when the probed thing does. Of a page's headers, only those that name its
    /// version count.
    pub fn digest(&self) -> String {
        let mut hasher = Sha256::new();
        match &self.answer {
            Answer::Page(page) => {
                let version = (page.status, page.header("etag"), page.header("last-modified"));
                hasher.update(format!("{version:?}"));
                hasher.update(page.bytes());
            }
            Answer::Exit(command) => {
                hasher.update(command.output.exit_code.to_be_bytes());
                hasher.update(&command.output.stdout);
            }
            Answer::Tool(reply) => {
                hasher.update([u8::from(reply.is_error)]);
                hasher.update(&reply.text);
                if let Some(json) = reply.json() {
                    hasher.update(json.to_string());
                }
            }
            Answer::File(file) => hasher.update(file.version()),
            Answer::Rows(_) | Answer::GivenFile { .. } => hasher.update(self.result.to_string()),
            // A name may lead to another of its addresses each time, which is no change.
            Answer::Connection => hasher.update(self.field("cert_expires_at").to_string()),
        }
        hex::encode(hasher.finalize())
    }

    pub fn is_missing_file(&self) -> bool {
        match &self.answer {
            Answer::File(file) => !file.exists(),
            Answer::GivenFile { exists } => !exists,
            _ => false,
        }
    }

    /// Returns the tool's reply, if it is an error.
    pub fn tool_error(&self) -> Option<&ToolReply> {
        match &self.answer {
            Answer::Tool(reply) if reply.is_error => Some(reply),
            _ => None,
        }
    }

    /// Adds the few facts that every finding about this answer shows.
    pub fn add_facts(&self, details: Details) -> Details {
        match &self.answer {
            Answer::Page(page) => details.with("status", page.status).with_some("final_url", page.redirected_to()),
            Answer::Exit(command) => details.with("exit_code", command.output.exit_code),
            Answer::Tool(reply) => details.with("is_error", reply.is_error),
            Answer::File(file) => details.with("exists", file.exists()),
            Answer::GivenFile { exists } => details.with("exists", exists),
            Answer::Rows(count) => details.with("rows", count),
            Answer::Connection => details.with_some("cert_expires_at", self.field("cert_expires_at").as_str()),
        }
    }

    /// Returns the start of a page's or a tool's text or of a command's output, if there is any.
    pub fn excerpt(&self, max_length: usize) -> Option<String> {
        let text = match &self.answer {
            Answer::Page(page) => excerpt(page.text().as_str()?, max_length),
            Answer::Exit(command) => {
                let output = &command.output;
                let printed = if output.stdout.is_empty() { &output.stderr } else { &output.stdout };
                excerpt(&String::from_utf8_lossy(printed), max_length)
            }
            Answer::Tool(reply) => excerpt(&reply.text, max_length),
            Answer::File(_) | Answer::Rows(_) | Answer::Connection | Answer::GivenFile { .. } => return None,
        };
        if text.is_empty() { None } else { Some(text) }
    }

    /// Describes the answer for `check --verbose`.
    pub fn verbose_details(&self) -> Details {
        let elapsed = Details::new().with("elapsed_ms", self.elapsed_ms);
        let facts = self.add_facts(elapsed.clone());
        match &self.answer {
            Answer::Page(page) => {
                let facts = facts.with("size", page.size()).with_some("content_type", page.header("content-type"));
                let body_field = if page.json().is_ok() { "json" } else { "text" };
                self.add_samples(facts, &[body_field])
            }
            Answer::Exit(_) => self.add_samples(facts, &["stdout", "stderr"]),
            Answer::Tool(reply) => {
                let body_field = if reply.json().is_some() { "json" } else { "text" };
                self.add_samples(facts, &[body_field, "tools"])
            }
            Answer::File(_) | Answer::GivenFile { .. } => self.add_samples(facts, &["size", "modified"]),
            // The sample takes the place of the count, which has the same key.
            Answer::Rows(_) => self.add_samples(elapsed, &["rows"]),
            Answer::Connection if self.field("cert_valid").is_undefined() => self.add_samples(facts, &["address"]),
            Answer::Connection => {
                self.add_samples(facts, &["address", "cert_valid", "cert_error", "cert_names", "cert_issuer"])
            }
        }
    }

    /// Adds a sample of each of these fields of `result`.
    fn add_samples(&self, mut details: Details, fields: &[&'static str]) -> Details {
        for &field in fields {
            details = details.with(field, sample(&self.field(field)));
        }
        details
    }

    fn field(&self, name: &str) -> Value {
        self.result.get_attr(name).unwrap_or(Value::UNDEFINED)
    }
}
