//! Parses JSON and JSON Lines.

use serde::de::IgnoredAny;

use super::{
    contents::Contents,
    error::{FormatError, LineError},
    fence::without_fence,
    rows::Rows,
};
use crate::expr::{JsonReader, Value};

/// Parses one JSON document, or JSON Lines if the first line is a whole object and more follows.
pub(super) fn parse(text: &str) -> Result<Contents, FormatError> {
    let parsed = JsonReader::for_text_of(text.len()).read(text);
    match parsed {
        Ok(document) => Ok(Contents::Document(document)),
        Err(_) if looks_like_lines(text) => parse_lines(text, false).map(Contents::Rows),
        Err(error) => Err(error.into()),
    }
}

fn looks_like_lines(text: &str) -> bool {
    let Some(first) = text.lines().map(str::trim).find(|line| !line.is_empty()) else { return false };
    let is_whole_object = first.starts_with('{') && serde_json::from_str::<IgnoredAny>(first).is_ok();
    is_whole_object && first.len() < text.trim().len()
}

/// Parses JSON into its value, or JSON Lines into a list.
pub fn document_or_lines(text: &str) -> Result<Value, FormatError> {
    parse(without_fence(text))?.into_value()
}

/// Returns the items in a program's or a server's output. Blank output has none.
pub fn rows(text: &str) -> Result<Rows, FormatError> {
    if text.trim().is_empty() {
        return Ok(Rows::default());
    }
    parse(without_fence(text))?.into_rows()
}

/// Parses JSON Lines. A broken line becomes a flaw, and the other lines are still read.
///
/// `is_misread` says that some bytes were not UTF-8. Otherwise U+FFFD is an ordinary character.
pub(super) fn parse_lines(text: &str, is_misread: bool) -> Result<Rows, FormatError> {
    let mut reader = JsonReader::for_text_of(text.len());
    let mut rows = Rows::default();

    let line_break = if text.contains('\n') { '\n' } else { '\r' };
    let mut lines = text.split(line_break).zip(1..).peekable();
    while let Some((text, line)) = lines.next() {
        // Files that were concatenated keep their byte order marks.
        let text = text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        if text.is_empty() {
            continue;
        }

        match reader.read(text) {
            _ if is_misread && text.contains(char::REPLACEMENT_CHARACTER) => {
                rows.add_flaw(LineError::NotUtf8 { line }.to_string());
            }
            Err(error) if reader.is_exhausted() => return Err(error.into()),
            // The last line has no line break yet, so it is still being written.
            Err(error) if error.is_eof() && lines.peek().is_none() => rows.unfinished = true,
            Err(cause) => rows.add_flaw(LineError::NotJson { line, cause }.to_string()),
            Ok(item) => rows.push(item)?,
        }
    }
    Ok(rows)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{formats::decode_output, testing::check};

    #[test]
    fn a_broken_line_is_reported_and_the_rest_are_read() {
        let rows = parse_lines("{\"id\":1}\r\n\r\n{\"id\":\n{\"id\":3}\n", false).unwrap();
        assert_eq!((rows.items.len(), rows.flaw_count, rows.unfinished), (2, 1, false));
        assert!(rows.flaws[0].starts_with("line 3 is not JSON"));
    }

    #[test]
    fn a_file_cut_anywhere_gives_its_whole_lines_and_no_complaint() {
        let whole =
            "{\"id\":\"备份\",\"n\":-1.5e3,\"ok\":true}\n{\"id\":\"b\\u00e9\",\"x\":[null,{\"y\":false}]}\n".repeat(3);
        check(0..=whole.len(), |cut| {
            let decoded = decode_output(&whole.as_bytes()[..cut], None);
            let rows = parse_lines(&decoded.text, decoded.is_misread).unwrap();
            let complete = whole.match_indices('\n').filter(|&(end, _)| end <= cut).count();
            assert_eq!((rows.items.len(), rows.flaws), (complete, vec![]), "cut at {cut}");
        });
    }
}
