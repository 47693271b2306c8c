//! Why data could not be parsed, and the wording of each cause.

use thiserror::Error;

use crate::model::{UpgradeStep, setting::ByteSize};

const NOT_UTF_8: &str = "is not UTF-8; set `encoding`, such as \"gb18030\", \"windows-1252\" or \"utf-16le\"";

/// A problem that makes a whole file, page or output unusable.
#[derive(Debug, Error)]
pub enum FormatError {
    #[error("workbooks are not read; save the sheet as CSV")]
    Workbook,
    #[error("the file's extension does not tell its format; set `format` to json, jsonl, csv, toml or feed")]
    UnknownExtension,
    #[error("this is a workbook or a compressed file, not text")]
    NotText,
    #[error("the file is empty")]
    EmptyFile,
    #[error("the text {NOT_UTF_8} {}", UpgradeStep::ENCODINGS)]
    NotUtf8,
    #[error("it holds an error instead of items: {quoted} {}", UpgradeStep::ERROR_BODIES)]
    ErrorBody { quoted: String },

    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error("not usable JSON: {0}")]
    UnusableJson(Box<FormatError>),
    #[error("this is one JSON list, not JSON Lines; set format = \"json\"")]
    ListInsteadOfLines,
    #[error("not valid TOML: line {line}: {message}")]
    Toml { line: usize, message: String },

    #[error(transparent)]
    Feed(#[from] FeedError),

    #[error("the file has no header row")]
    NoHeader,
    #[error("there is no header with a column that the job reads; the file has '{header}'")]
    NoWantedColumn { header: String },
    #[error("a quote on line {line} is never closed")]
    UnclosedQuote { line: u64 },

    #[error("the page nests elements more than {limit} deep")]
    NestedTooDeeply { limit: usize },
    #[error("the page has too many elements to parse")]
    TooManyElements,
    #[error("`{selector}` is not a CSS selector")]
    InvalidSelector { selector: String },
    #[error("`{selector}` selects too much text")]
    SelectionTooLarge { selector: String },

    #[error("expected a list of items, not {found}")]
    NotAList { found: String },
    #[error("there are more than the limit of 1,000,000 items")]
    TooManyItems,
    /// The source's `rows` expression failed, or gave something other than items.
    #[error("`rows`: {0}")]
    RowsExpression(Box<FormatError>),
    /// A row was unreadable where all rows are needed. The payload is an entry of `Rows::flaws`.
    #[error("{0}")]
    UnreadableRow(String),
    /// The payload is a message from the expression engine.
    #[error("{0}")]
    Expression(String),
}

#[derive(Debug, Error)]
pub enum FeedError {
    #[error("this is not a feed or a sitemap")]
    NotXml,
    #[error("this is not a feed or a sitemap; it starts with <{name}>")]
    OtherRoot { name: String },
    #[error("not valid XML: {0}")]
    Xml(quick_xml::Error),
    #[error("the XML is cut short")]
    CutShort,
    #[error("the XML declares entities, which could expand without limit and are not read")]
    DeclaresEntities,
    #[error("not a usable feed: {0}")]
    Unparsable(feed_rs::parser::ParseFeedError),
    #[error("post {number} has neither a link nor an id")]
    Nameless { number: usize },
    #[error("the gzip data is damaged: {0}")]
    Gzip(std::io::Error),
    #[error("after decompression, it is larger than `max_size` ({max_size})")]
    TooLarge { max_size: ByteSize },
    #[error("a sitemap index lists another index or itself; only one level is followed")]
    NestedIndex,
    #[error("the index lists the sitemap {url}, and no such file is in or below the index's folder")]
    NoLocalSitemap { url: String },
}

/// A problem with one line. The other lines are still read.
#[derive(Debug, Error)]
pub(super) enum LineError {
    #[error("line {line} {NOT_UTF_8} {}", UpgradeStep::ENCODINGS)]
    NotUtf8 { line: u64 },
    #[error("line {line} is not JSON: {}", without_line_number(.cause))]
    NotJson { line: u64, cause: serde_json::Error },
    #[error(
        "line {line} has {cells} cells and the header {header_cells}; quote the cell that holds the delimiter, or set `header_row`"
    )]
    TooManyCells { line: u64, cells: usize, header_cells: usize },
}

/// The JSON parser is given one line at a time, so its own line number is always 1.
fn without_line_number(error: &serde_json::Error) -> String {
    error.to_string().replace(" at line 1 ", " at ")
}

/// A problem with one CSV cell. It is reported only if an expression reads that cell.
#[derive(Debug, Error)]
pub(super) enum CellError<'a> {
    #[error("the cell '{cell}' is a long number that a spreadsheet has rounded; export that column as text")]
    RoundedId { cell: &'a str },
    #[error("the cell '{cell}' could be {with_point} or {with_comma}; set the source's `decimal` to \".\" or \",\"")]
    AmbiguousNumber { cell: &'a str, with_point: &'a str, with_comma: &'a str },
    #[error("two columns are named `{name}`")]
    DuplicateColumn { name: &'a str },
}
