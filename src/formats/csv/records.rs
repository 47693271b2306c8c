//! Splits CSV text into records, and records into trimmed cells.

use csv::StringRecord;

/// Returns the records that are not blank.
pub fn records(text: &str, delimiter: u8) -> impl Iterator<Item = StringRecord> {
    let reader =
        csv::ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(text.as_bytes());
    reader.into_records().map_while(Result::ok).filter(|record| cells(record).any(|cell| !cell.is_empty()))
}

pub fn cells(record: &StringRecord) -> impl DoubleEndedIterator<Item = &str> {
    record.iter().map(trim_cell)
}

fn trim_cell(cell: &str) -> &str {
    let cell = cell.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}'));

    // The parser leaves the quotes on a cell that follows a delimiter and a space.
    match cell.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(inner) if !inner.contains('"') => inner,
        _ => cell,
    }
}

/// Counts a record's cells, without the empty ones at its end.
pub fn width(record: &StringRecord) -> usize {
    let trailing_empty = cells(record).rev().take_while(|cell| cell.is_empty()).count();
    record.len() - trailing_empty
}

/// Returns the line on which a record starts. The parser's own count leaves out the blank lines before it.
pub fn line_of(record: &StringRecord, text: &str) -> u64 {
    let Some(position) = record.position() else { return 0 };
    let line_breaks = text.bytes().skip(position.byte() as usize).take_while(|byte| matches!(byte, b'\r' | b'\n'));
    let blank_lines = line_breaks.filter(|&byte| byte == b'\n').count();
    position.line() + blank_lines as u64
}
