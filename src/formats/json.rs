//! JSON and JSON Lines.

use super::{Contents, DAMAGED, Rows};
use crate::expr::{JsonReader, Value};

/// One document, or JSON Lines if the first line is a whole object and more follows.
pub(super) fn contents(text: &str) -> Result<Contents, String> {
    let error = match JsonReader::for_text_of(text.len()).read(text) {
        Ok(document) => return Ok(Contents::Document(document)),
        Err(error) => error.to_string(),
    };
    let first = text.lines().map(str::trim).find(|line| !line.is_empty()).unwrap_or_default();
    if first.starts_with('{')
        && serde_json::from_str::<serde::de::IgnoredAny>(first).is_ok()
        && first.len() < text.trim().len()
    {
        return lines(text, false).map(Contents::Rows);
    }
    Err(error)
}

pub fn document_or_lines(text: &str) -> Result<Value, String> {
    contents(text)?.into_value()
}

/// The items in a program's or a server's output; none if it is blank.
pub fn rows(text: &str) -> Result<Rows, String> {
    if text.trim().is_empty() { Ok(Rows::default()) } else { contents(text)?.into_rows() }
}

pub(super) fn lines(text: &str, damaged: bool) -> Result<Rows, String> {
    let (mut reader, mut rows) = (JsonReader::for_text_of(text.len()), Rows::default());
    let line_break = if text.contains('\n') { '\n' } else { '\r' };
    let mut lines = text.split(line_break).zip(1..).peekable();
    while let Some((line, number)) = lines.next() {
        // Files that were joined keep their byte order marks.
        let line = line.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        if line.is_empty() {
            continue;
        }
        match reader.read(line) {
            Err(error) if reader.is_exhausted() => return Err(error.to_string()),
            // No line break yet: its writer is still at it.
            Err(error) if error.is_eof() && lines.peek().is_none() => rows.unfinished = true,
            Err(error) => {
                let cause = error.to_string();
                rows.add_flaw(format!("line {number} is not JSON: {}", cause.replace(" at line 1 ", " at ")));
            }
            Ok(_) if damaged && line.contains('\u{fffd}') => rows.add_flaw(format!("line {number} {DAMAGED}")),
            Ok(item) => rows.push(item)?,
        }
    }
    Ok(rows)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{formats::decode_file, testing::check};

    #[test]
    fn a_broken_line_is_reported_and_the_rest_are_read() {
        let rows = lines("{\"id\":1}\r\n\r\n{\"id\":\n{\"id\":3}\n", false).unwrap();
        assert_eq!((rows.items.len(), rows.flaw_count, rows.unfinished), (2, 1, false));
        assert!(rows.flaws[0].starts_with("line 3 is not JSON"));
    }

    #[test]
    fn a_file_cut_anywhere_gives_its_whole_lines_and_no_complaint() {
        let whole =
            "{\"id\":\"备份\",\"n\":-1.5e3,\"ok\":true}\n{\"id\":\"b\\u00e9\",\"x\":[null,{\"y\":false}]}\n".repeat(3);
        check(0..=whole.len(), |cut| {
            let decoded = decode_file(&whole.as_bytes()[..cut], None);
            let rows = lines(&decoded.text, decoded.damaged).unwrap();
            let complete = whole.match_indices('\n').filter(|&(end, _)| end <= cut).count();
            assert_eq!((rows.items.len(), rows.flaws), (complete, vec![]), "cut at {cut}");
        });
    }
}
