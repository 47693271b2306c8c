//! Bytes into text, and text into values.

mod cells;
mod csv;
mod encoding;
pub mod html;
pub mod json;
mod rows;
mod totals;

use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;

pub use encoding::{Encoding, decode_file, decode_page};
pub use rows::Rows;

use crate::expr::Value;

const DAMAGED: &str = "has bytes that are not valid in its encoding; set the source's `encoding`, such as \"gb18030\" or \"windows-1252\"";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Json,
    Jsonl,
    Csv,
    Toml,
}

/// How a file is read. Each key is needed only where the file itself leaves doubt.
#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
pub struct Parsing {
    /// Default: by the file's extension.
    format: Option<Format>,
    /// Default: UTF-8, UTF-16 or GB18030, as detected.
    pub encoding: Option<Encoding>,
    /// CSV: the character between cells. Default: detected.
    delimiter: Option<csv::Delimiter>,
    /// CSV: the decimal mark. Default: detected.
    decimal: Option<cells::DecimalMark>,
    /// CSV: the line that names the columns, from 1. Default: detected.
    header_row: Option<u64>,
}

pub enum Contents {
    Document(Value),
    Rows(Rows),
}

impl Contents {
    pub fn into_rows(self) -> Result<Rows, String> {
        match self {
            Contents::Document(document) => Rows::in_document(document),
            Contents::Rows(rows) => Ok(rows),
        }
    }

    /// As one value, which has no way to say that a row is missing from it.
    pub fn into_value(self) -> Result<Value, String> {
        match self {
            Contents::Document(document) => Ok(document),
            Contents::Rows(rows) => rows.flaws.into_iter().next().map_or(Ok(rows.items.into()), Err),
        }
    }
}

impl Parsing {
    pub fn format_of(&self, path: &Path) -> Result<Format, String> {
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        match (self.format, extension.as_str()) {
            (Some(format), _) => Ok(format),
            (_, "json") => Ok(Format::Json),
            (_, "jsonl" | "ndjson") => Ok(Format::Jsonl),
            (_, "csv" | "tsv") => Ok(Format::Csv),
            (_, "toml") => Ok(Format::Toml),
            (_, "xls" | "xlsx" | "ods") => Err("workbooks are not read; save the sheet as CSV".into()),
            _ => Err("the file's extension does not tell its format; set `format` to json, jsonl, csv or toml".into()),
        }
    }

    /// `columns` are the names that the job reads.
    pub fn parse(&self, format: Format, bytes: &[u8], columns: &[String]) -> Result<Contents, String> {
        if bytes.starts_with(b"PK\x03\x04") || bytes.starts_with(b"\xd0\xcf\x11\xe0") || bytes.starts_with(b"\x1f\x8b")
        {
            return Err("this is a workbook or a compressed file, not text".into());
        }
        let decoded = decode_file(bytes, self.encoding);
        // DOS programs end a file with Ctrl-Z.
        let text = decoded.text.trim_end_matches('\x1a');
        match format {
            Format::Jsonl if text.lines().next().is_some_and(|first| first.trim() == "[") => {
                Err("this is one JSON list, not JSON Lines; set format = \"json\"".into())
            }
            Format::Jsonl => json::lines(text, decoded.damaged).map(Contents::Rows),
            Format::Csv => csv::read(text, decoded.damaged, self, columns).map(Contents::Rows),
            Format::Json | Format::Toml if decoded.damaged => Err(format!("the file {DAMAGED}")),
            Format::Json if text.trim().is_empty() => Err("the file is empty".into()),
            Format::Json => json::contents(text).map_err(|cause| format!("not usable JSON: {cause}")),
            Format::Toml => read_toml(text).map(Contents::Document),
        }
    }
}

fn read_toml(text: &str) -> Result<Value, String> {
    fn convert(value: toml::Value) -> serde_json::Value {
        match value {
            toml::Value::String(text) => text.into(),
            toml::Value::Integer(number) => number.into(),
            toml::Value::Float(number) => number.into(),
            toml::Value::Boolean(flag) => flag.into(),
            toml::Value::Datetime(time) => time.to_string().into(),
            toml::Value::Array(items) => items.into_iter().map(convert).collect(),
            toml::Value::Table(table) => table.into_iter().map(|(key, value)| (key, convert(value))).collect(),
        }
    }
    let table: toml::Table = text.parse().map_err(|error: toml::de::Error| {
        let line =
            text[..error.span().map_or(0, |span| text.floor_char_boundary(span.start))].matches('\n').count() + 1;
        format!("not valid TOML: line {line}: {}", error.message())
    })?;
    crate::expr::parse_json(&convert(table.into()).to_string())
}
