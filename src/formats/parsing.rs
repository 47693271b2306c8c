//! The settings that say how a file is parsed, and the choice of a parser.

use std::{borrow::Cow, path::Path};

use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    cells,
    contents::Contents,
    csv,
    encoding::{Decoded, Encoding, decode_file, decode_output, has_utf_16_zeros},
    error::FormatError,
    feed::{self, Feed},
    fence::without_fence,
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
    /// RSS, Atom, JSON Feed or a sitemap.
    Feed,
}

/// How a file is read. Each key is needed only where the file itself leaves doubt.
#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
pub struct Parsing {
    /// Default: by the file's extension.
    format: Option<Format>,
    /// Default: detected for CSV and TOML, and otherwise UTF-8.
    encoding: Option<Encoding>,
    /// CSV: the character between cells. Default: detected.
    delimiter: Option<csv::Delimiter>,
    /// CSV: the decimal mark. Default: detected.
    decimal: Option<cells::DecimalMark>,
    /// CSV: the line that names the columns, from 1. Default: detected.
    header_row: Option<u64>,
}

impl Decoded<'_> {
    /// Returns the text without a code fence around it, or the Ctrl-Z with which DOS programs end a file.
    fn body(&self) -> &str {
        without_fence(self.text.trim_end_matches('\x1a'))
    }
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
            "xml" | "rss" | "atom" => Ok(Format::Feed),
            "gz" if path.with_extension("").extension().is_some_and(|inner| inner.eq_ignore_ascii_case("xml")) => {
                Ok(Format::Feed)
            }
            "xls" | "xlsx" | "ods" => Err(FormatError::Workbook),
            _ => Err(FormatError::UnknownExtension),
        }
    }

    /// Parses a file. `wanted_columns` are the names that the job reads, which help to find a CSV file's header.
    pub fn parse(&self, format: Format, bytes: &[u8], wanted_columns: &[String]) -> Result<Contents, FormatError> {
        match format {
            Format::Json => {
                let text = self.checked_text(format, bytes)?;
                if text.body().trim().is_empty() {
                    return Err(FormatError::EmptyFile);
                }
                json::parse(text.body()).map_err(|cause| FormatError::UnusableJson(cause.into()))
            }
            Format::Jsonl => {
                let text = self.checked_text(format, bytes)?;
                if text.body().lines().next().is_some_and(|first| first.trim() == "[") {
                    return Err(FormatError::ListInsteadOfLines);
                }
                json::parse_lines(text.body(), text.is_misread).map(Contents::Rows)
            }
            Format::Csv => {
                let text = self.checked_text(format, bytes)?;
                csv::parse(text.body(), self.csv_options(), wanted_columns).map(Contents::Rows)
            }
            Format::Toml => toml::parse(self.checked_text(format, bytes)?.body()).map(Contents::Document),
            Format::Feed => {
                let posts = Feed::parse(bytes, None, feed::DEFAULT_MAX_SIZE)?.into_listed_posts()?;
                Ok(Contents::Rows(posts))
            }
        }
    }

    /// Decodes a file of one of the formats that are plain text.
    fn checked_text<'a>(&self, format: Format, bytes: &'a [u8]) -> Result<Decoded<'a>, FormatError> {
        if BINARY_SIGNATURES.iter().any(|signature| bytes.starts_with(signature)) {
            return Err(FormatError::NotText);
        }

        let decoded = self.decode(Some(format), bytes);
        // JSON Lines reports the lines that are not UTF-8, and reads the others.
        if (decoded.is_misread && format != Format::Jsonl) || has_utf_16_zeros(&decoded.text) {
            return Err(FormatError::NotUtf8);
        }
        Ok(decoded)
    }

    /// Returns a file's text, without parsing it.
    pub fn text<'a>(&self, path: &Path, bytes: &'a [u8]) -> Result<Cow<'a, str>, FormatError> {
        self.decode(self.format_of(path).ok(), bytes).checked()
    }

    fn decode<'a>(&self, format: Option<Format>, bytes: &'a [u8]) -> Decoded<'a> {
        match format {
            Some(Format::Csv | Format::Toml) => decode_file(bytes, self.encoding),
            Some(Format::Json | Format::Jsonl | Format::Feed) | None => decode_output(bytes, self.encoding),
        }
    }

    fn csv_options(&self) -> csv::Options {
        csv::Options { delimiter: self.delimiter, decimal: self.decimal, header_row: self.header_row }
    }
}
