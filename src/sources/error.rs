//! Why a read failed, and the wording of each cause.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
};

use thiserror::Error;

use super::tcp::TcpError;
use crate::{
    formats::FormatError,
    model::{UpgradeStep, Zone, setting::ByteSize},
    time::Span,
    transport::{
        ProcessError,
        isolation::{PermitError, is_shortage},
        tcp::ConnectError,
    },
};

/// Why a source or a probe gave no answer.
#[derive(Debug, Error)]
pub enum ReadError {
    #[error("no complete answer within `timeout` ({timeout})")]
    TimedOut { timeout: Span },
    #[error("{what} is larger than `max_size` ({max_size})")]
    TooLarge { what: String, max_size: ByteSize },
    /// The template or expression of a setting could not be evaluated.
    #[error("`{key}`: {cause}")]
    Setting { key: &'static str, cause: String },
    /// The payload is a message from `transport`, about a request, an address or a child process.
    #[error("{0}")]
    Transport(String),
    /// The payload is what a row's `error_column` holds, or the error that a test gives.
    #[error("{0}")]
    Stated(String),
    #[error("roundsman has too many open files to make the request")]
    NoSocket,

    #[error(transparent)]
    Permit(#[from] PermitError),
    #[error(transparent)]
    Process(#[from] ProcessError),
    #[error(transparent)]
    Format(#[from] FormatError),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Http(#[from] HttpError),
    #[error(transparent)]
    Tcp(#[from] TcpError),
    #[error(transparent)]
    Connect(#[from] ConnectError),
    #[error(transparent)]
    Sql(#[from] SqlError),
    #[error(transparent)]
    Command(#[from] CommandError),
    #[error(transparent)]
    OpenClaw(#[from] OpenClawError),
    #[error(transparent)]
    Mcp(#[from] McpError),

    #[error("{file}: {cause}")]
    InFile { file: String, cause: Box<ReadError> },
    #[error("page {page}: {cause}")]
    OnPage { page: usize, cause: Box<ReadError> },
    #[error("{cause}; hint: {hint}")]
    Hinted { cause: Box<ReadError>, hint: String },
    /// `stderr` is the end of what the server logged, if roundsman started it.
    #[error("MCP {step}: {cause}{}", with_stderr(.stderr.as_deref()))]
    InMcpStep { step: McpStep, cause: Box<ReadError>, stderr: Option<String> },

    #[error("it is no source of transcripts")]
    NotTranscripts,
    #[error("a `tcp` reader is a probe, and lists nothing")]
    TcpNotListable,
    #[error("transcripts are scanned, not listed")]
    TranscriptsNotListable,
    #[error("the request was made by another probe")]
    MismatchedRequest,
}

impl ReadError {
    pub(super) fn in_file(file: impl ToString, cause: impl Into<ReadError>) -> ReadError {
        ReadError::InFile { file: file.to_string(), cause: Box::new(cause.into()) }
    }

    /// Whether the read failed for want of our own descriptors or processes, and so says nothing about what it reads.
    pub(super) fn is_shortage(&self) -> bool {
        match self {
            ReadError::NoSocket | ReadError::Process(ProcessError::Shortage { .. }) => true,
            ReadError::File(FileError::Unreadable { cause, .. })
            | ReadError::Sql(SqlError::Driver(sqlx::Error::Io(cause))) => is_shortage(cause),
            ReadError::Connect(cause) => cause.is_shortage(),
            // SQLite does not say why it cannot open a file.
            ReadError::Sql(SqlError::CannotOpen { .. }) => {
                File::open("/dev/null").is_err_and(|cause| is_shortage(&cause))
            }
            ReadError::InFile { cause, .. } | ReadError::OnPage { cause, .. } => cause.is_shortage(),
            // A read that has come as far as its call is not made again.
            ReadError::InMcpStep { step, cause, .. } => *step != McpStep::Call && cause.is_shortage(),
            _ => false,
        }
    }

    pub(super) fn is_timeout(&self) -> bool {
        match self {
            ReadError::InMcpStep { cause, .. } => cause.is_timeout(),
            other => matches!(other, ReadError::TimedOut { .. }),
        }
    }

    /// Whether this is a database's error, and its message contains `words`.
    pub(super) fn database_says(&self, words: &str) -> bool {
        matches!(self, ReadError::Sql(SqlError::Driver(error)) if describe_driver_error(error).contains(words))
    }
}

impl From<sqlx::Error> for ReadError {
    fn from(error: sqlx::Error) -> Self {
        SqlError::Driver(error).into()
    }
}

#[derive(Debug, Error)]
pub enum FileError {
    #[error("{}", cannot_read(.path, .cause))]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{} does not exist", .0.display())]
    Missing(PathBuf),
    #[error("{} is not a regular file", .0.display())]
    NotAFile(PathBuf),
    #[error("{} was rewritten during every read; have its writer replace it by a rename", .0.display())]
    KeepsChanging(PathBuf),
    #[error("{} is not a folder", .0.display())]
    NotAFolder(PathBuf),
    #[error("there are more than the limit of 1,000,000 files")]
    TooManyFiles,

    #[error("a glob has *, ? and […], but not {{a,b}}; match more, and choose with `where`")]
    GlobWithAlternatives,
    #[error("`{glob}` is not a valid glob: {cause}")]
    InvalidGlob { glob: String, cause: &'static str },

    #[error("{} is not a log file", .0.display())]
    NotALog(PathBuf),
    #[error("the log is not quoted, because the job has no `log_dir` {}", UpgradeStep::QUOTED_FILES)]
    NoLogDir,
    #[error("the log is not quoted, because it is outside `log_dir` {}", UpgradeStep::QUOTED_FILES)]
    OutsideLogDir,
}

impl FileError {
    pub(super) fn unreadable(path: &Path, cause: io::Error) -> FileError {
        FileError::Unreadable { path: path.to_owned(), cause }
    }
}

/// Words an I/O error on a path.
pub fn cannot_read(path: &Path, error: &io::Error) -> String {
    format!("cannot read {}: {error}", path.display())
}

#[derive(Debug, Error)]
pub enum HttpError {
    #[error("`{0}` is not an HTTP method")]
    InvalidMethod(String),
    #[error("there is no `url`; add that column, or name it in `fields`")]
    NoUrl,
    #[error("{quoted} is more than one URL")]
    SeveralUrls { quoted: String },
    #[error("the URL {quoted} {problem}")]
    InvalidUrl { quoted: String, problem: String },
    #[error("the header `{name}`: {cause}")]
    HeaderTemplate { name: String, cause: String },
    #[error(
        "`headers` are not sent in the clear to a URL from data; use https://, or write \"{host}:{port}\" in `hosts` {}",
        UpgradeStep::PLAIN_HTTP
    )]
    HeadersInTheClear { host: String, port: u16 },

    #[error("a redirect's target is no URL: {0}")]
    InvalidRedirect(url::ParseError),
    #[error("the request's body is not sent on to {origin}")]
    BodyToOtherOrigin { origin: String },
    #[error("more than {limit} redirects")]
    TooManyRedirects { limit: usize },

    #[error("HTTP {status}{}", after_colon(.excerpt.as_deref()))]
    Status { status: u16, excerpt: Option<String> },
    #[error(
        "there are more pages; set next = \"result.next_link\" to read them, or next = \"none\" to audit only the first"
    )]
    UnreadPages,
    #[error("the answer is XML, and not JSON; for a feed or a sitemap, set format = \"feed\"")]
    XmlWithoutFormat,
    #[error("`next` gave {quoted}, which is not a URL")]
    NextIsNoUrl { quoted: String },
    #[error("after page {page}, `next` leads back to a page that was already read")]
    PageLoop { page: usize },
    #[error("there are more than the limit of {limit} pages")]
    TooManyPages { limit: usize },
}

impl HttpError {
    /// Whether the server turned the client away, whatever it asked for.
    pub(super) fn is_about_access(&self) -> bool {
        matches!(self, HttpError::Status { status: 401 | 403 | 429, .. })
    }
}

fn after_colon(text: Option<&str>) -> String {
    match text {
        Some(text) => format!(": {text}"),
        None => String::new(),
    }
}

#[derive(Debug, Error)]
pub enum SqlError {
    #[error("`url` names a {database} database, and `query` has no statement for one")]
    NoStatement { database: String },
    #[error("{}", describe_driver_error(.0))]
    Driver(sqlx::Error),
    #[error("cannot open {}: {}", .path.display(), describe_driver_error(.cause))]
    CannotOpen { path: PathBuf, cause: sqlx::Error },
    #[error("`url` must start with sqlite:, postgres:// or mysql://")]
    UnknownScheme,

    #[error("the query has more than one statement")]
    SeveralStatements,
    #[error("the query selects nothing; is all of it a comment?")]
    SelectsNothing,
    #[error("the query does more than read; only SELECT is allowed")]
    SqliteWrite,
    #[error("the query does more than read; only SELECT, WITH and SHOW are allowed")]
    MySqlWrite,
    #[error("two columns are named `{0}`; rename one with AS")]
    DuplicateColumn(String),

    #[error(transparent)]
    ParamNotJson(serde_json::Error),
    #[error("the query has {placeholders} placeholders and `params` has {params} values")]
    ParamCount { placeholders: usize, params: usize },
    /// MySQL does not say how many placeholders it found.
    #[error("the query does not have one ? for each of the {params} values in `params`")]
    MySqlParamCount { params: usize },
    #[error("a time in `params` is compared with a column of numbers; pass Unix seconds, as in `now | timestamp`")]
    TimeAgainstNumber,
    #[error(
        "the stored time '{stored}' names no zone, and may be in UTC or in {zone}; set the source's `timezone`, or pass \
         local time, as in `now | date('%F %T')`"
    )]
    SqliteLocalTime { stored: String, zone: Zone },
    #[error("the stored time '{0}' cannot be compared with a time parameter; set the source's `time_format`")]
    SqliteUnreadableTime(String),
}

fn describe_driver_error(error: &sqlx::Error) -> String {
    match error {
        sqlx::Error::Database(error) => error.message().to_owned(),
        sqlx::Error::Io(error) => format!("cannot reach the database: {error}"),
        // The driver's own message may quote the URL, with its password.
        sqlx::Error::Configuration(_) => {
            "`url` is not a valid database URL; percent-encode special characters in its password".into()
        }
        other => other.to_string(),
    }
}

/// Words an error from a database or its driver.
pub fn describe_sql_error(error: sqlx::Error) -> String {
    describe_driver_error(&error)
}

#[derive(Debug, Error)]
pub enum CommandError {
    #[error("the command failed with {outcome}")]
    Failed { outcome: String },
    #[error("systemctl failed with {outcome}")]
    SystemctlFailed { outcome: String },
    #[error("the output is not usable JSON or JSON Lines: {0}")]
    NotJson(FormatError),
}

/// How far a conversation with an MCP server has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
pub enum McpStep {
    #[strum(serialize = "handshake")]
    Handshake,
    #[strum(serialize = "tools/list")]
    Listing,
    #[strum(serialize = "tools/call")]
    Call,
}

#[derive(Debug, Error)]
pub enum McpError {
    #[error("`{key}`: {cause}")]
    Argument { key: String, cause: String },

    #[error("the server closed its output before it had answered")]
    Disconnected,
    #[error("the server ended with exit status {exit_code} before it had answered")]
    Exited { exit_code: i32 },
    #[error("the server sent '{start}', which is no JSON-RPC message")]
    NotAMessage { start: String },
    #[error("the server's stream of events cannot be read: {0}")]
    BadEventStream(String),
    #[error("the server's answer ended without a response to the request")]
    NoResponse,
    #[error("the server redirects to {target}; if that is the MCP server, write it as the `url`")]
    Redirected { target: String },

    #[error("the server speaks no revision of the protocol that roundsman knows; it offers '{offered}'")]
    UnknownRevision { offered: String },
    /// The payload is rmcp's own message.
    #[error("the server does not follow the protocol: {0}")]
    Protocol(String),
    #[error("the server answered with the error {code}: {message}")]
    Refused { code: i32, message: String },
    #[error("the server's answer has no {0}")]
    Lacks(&'static str),
    #[error("`nextCursor` leads back to a page that was already read")]
    PageLoop,

    #[error("the server has no tool `{tool}`{hint}")]
    NoSuchTool { tool: String, hint: String },
    #[error("the tool asks for input from a person or a model, which a check cannot give")]
    NeedsInput,
    #[error("the tool returned an error{}", after_colon(.text.as_deref()))]
    ToolFailed { text: Option<String> },
    #[error("the tool's text is not usable JSON; it starts with '{start}'")]
    NotJson { start: String },
}

fn with_stderr(stderr: Option<&str>) -> String {
    match stderr {
        Some(stderr) => format!("; its standard error ends with: {stderr}"),
        None => String::new(),
    }
}

const UNKNOWN_LAYOUT: &str = "this is not a layout of OpenClaw that this roundsman knows";

#[derive(Debug, Error)]
pub enum OpenClawError {
    #[error("an `openclaw` source is for a staleness, stuck or purpose job")]
    UnsupportedJobKind,
    /// The message quotes nothing from the file, because OpenClaw's settings hold secrets.
    #[error("{} is neither JSON nor JSON5", .0.display())]
    NotJson(PathBuf),
    #[error("OpenClaw's settings include {}, which does not exist", .0.display())]
    MissingInclude(PathBuf),
    #[error("{} has an `$include` that is neither a path nor a list of paths", .0.display())]
    BadInclude(PathBuf),
    #[error("the `$include` in {} is circular, or nested more deeply than OpenClaw allows", .0.display())]
    IncludesTooDeep(PathBuf),

    #[error("the table {table} has no column {column}: {UNKNOWN_LAYOUT}")]
    MissingColumn { table: &'static str, column: &'static str },
    #[error("it has no table cron_jobs: {UNKNOWN_LAYOUT}")]
    NoJobsTable,
    #[error("it has no run history in cron_run_logs or task_runs: {UNKNOWN_LAYOUT}")]
    NoRunHistory,
    #[error(
        "{} has no table cron_jobs in {database}, and there is no {}: {UNKNOWN_LAYOUT}",
        .folder.display(),
        .jobs_file.display()
    )]
    NoJobs { folder: PathBuf, database: &'static str, jobs_file: PathBuf },
    #[error("{} has no list `jobs` of version 1: {UNKNOWN_LAYOUT}", .0.display())]
    UnknownJobsFile(PathBuf),
    #[error("{} has no map `jobs`: {UNKNOWN_LAYOUT}", .0.display())]
    UnknownStateFile(PathBuf),
}

/// Lets `?` turn these errors into their messages, in functions that report errors as text.
impl From<ReadError> for String {
    fn from(error: ReadError) -> String {
        error.to_string()
    }
}

impl From<FileError> for String {
    fn from(error: FileError) -> String {
        error.to_string()
    }
}
