//! The settings that say how a file is parsed, and the choice of a parser.

use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    cells,
    contents::Contents,
    csv,
    encoding::{Encoding, decode_file},
    error::FormatError,
    json, toml,
};

/// The first bytes of a zip archive (`.xlsx`, `.ods`), an OLE file (`.xls`) and a gzip file.
const BINARY_SIGNATURES: [&[u8]; 3] = [b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b"];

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

impl Parsing {
    /// Returns the configured format, or else the one that the file's extension implies.
    pub fn format_of(&self, path: &Path) -> Result<Format, FormatError> {
        if let Some(format) = self.format {
            return Ok(format);
        }

        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        match extension.as_str() {
            "json" => Ok(Format::Json),
            "jsonl" | "ndjson" => Ok(Format::Jsonl),
            "csv" | "tsv" => Ok(Format::Csv),
            "toml" => Ok(Format::Toml),
            "xls" | "xlsx" | "ods" => Err(FormatError::Workbook),
            _ => Err(FormatError::UnknownExtension),
        }
    }

    /// Parses a file. `wanted_columns` are the names that the job reads, which help to find a CSV file's header.
    pub fn parse(&self, format: Format, bytes: &[u8], wanted_columns: &[String]) -> Result<Contents, FormatError> {
        if BINARY_SIGNATURES.iter().any(|signature| bytes.starts_with(signature)) {
            return Err(FormatError::NotText);
        }

        let decoded = decode_file(bytes, self.encoding);
        let input = decoded.as_input();
        let text = input.text;

        match format {
            Format::Jsonl if text.lines().next().is_some_and(|first| first.trim() == "[") => {
                Err(FormatError::ListInsteadOfLines)
            }
            Format::Jsonl => json::parse_lines(input).map(Contents::Rows),
            Format::Csv => csv::parse(input, self.csv_options(), wanted_columns).map(Contents::Rows),
            Format::Json | Format::Toml if input.damaged => Err(FormatError::InvalidBytes),
            Format::Json if text.trim().is_empty() => Err(FormatError::EmptyFile),
            Format::Json => json::parse(text).map_err(|cause| FormatError::UnusableJson(cause.into())),
            Format::Toml => toml::parse(text).map(Contents::Document),
        }
    }

    fn csv_options(&self) -> csv::Options {
        csv::Options { delimiter: self.delimiter, decimal: self.decimal, header_row: self.header_row }
    }
}
