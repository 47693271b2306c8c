//! The CSV settings that override what would be detected.

use std::str::FromStr;

use crate::{formats::cells::DecimalMark, model::setting::text_setting};

#[derive(Clone, Copy, Default)]
pub struct Options {
    pub delimiter: Option<Delimiter>,
    pub decimal: Option<DecimalMark>,
    /// The header's line, counted from 1.
    pub header_row: Option<u64>,
}

#[derive(Debug, Clone, Copy)]
pub struct Delimiter(pub(super) u8);

text_setting!(Delimiter, "one character, such as \";\", or \"tab\"");

impl FromStr for Delimiter {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.as_bytes() {
            b"tab" | b"\\t" => Ok(Delimiter(b'\t')),
            &[byte] if byte != b'"' => Ok(Delimiter(byte)),
            _ => Err(format!("`{text}` is not a delimiter; give one character, such as \";\"")),
        }
    }
}
