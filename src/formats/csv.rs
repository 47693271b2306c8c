//! CSV as people save it: finds the delimiter and the header, then reads the rows below.

use std::{cmp::Reverse, str::FromStr};

use csv::StringRecord;

use super::{
    DAMAGED, Parsing, Rows,
    cells::{DecimalMark, read_cell},
    totals,
};
use crate::{
    expr::{Record, Value, same_name, unreadable},
    model::{setting::text_setting, text::excerpt},
};

const DELIMITERS: [u8; 4] = *b",;\t|";
/// How many rows are looked at to find the layout.
const SAMPLE_ROWS: usize = 60;

#[derive(Debug, Clone, Copy)]
pub struct Delimiter(u8);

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

fn records(text: &str, delimiter: u8) -> impl Iterator<Item = StringRecord> {
    let mut builder = csv::ReaderBuilder::new();
    let reader = builder.delimiter(delimiter).has_headers(false).flexible(true).from_reader(text.as_bytes());
    reader.into_records().map_while(Result::ok).filter(|record| cells(record).any(|cell| !cell.is_empty()))
}

fn cells(record: &StringRecord) -> impl DoubleEndedIterator<Item = &str> {
    record.iter().map(|cell| {
        let cell = cell.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}'));
        // After `, ` the parser does not see a quote as one.
        cell.strip_prefix('"')
            .and_then(|rest| rest.strip_suffix('"'))
            .filter(|inner| !inner.contains('"'))
            .unwrap_or(cell)
    })
}

/// The number of cells up to the last that has anything in it.
fn width(record: &StringRecord) -> usize {
    record.len() - cells(record).rev().take_while(|cell| cell.is_empty()).count()
}

/// The line on which a record starts. The parser's own count leaves out the blank lines before it.
fn line_of(record: &StringRecord, text: &str) -> u64 {
    let Some(position) = record.position() else { return 0 };
    let blank = text.bytes().skip(position.byte() as usize).take_while(|byte| matches!(byte, b'\r' | b'\n'));
    position.line() + blank.filter(|&byte| byte == b'\n').count() as u64
}

struct Layout {
    delimiter: u8,
    /// Among the rows that are not blank.
    header: usize,
    /// Greater is likelier: known names in the header, rows of its width, then that width.
    fit: (usize, usize, usize),
}

impl Layout {
    fn with(delimiter: u8, text: &str, header_row: Option<u64>, wanted: &[String]) -> Option<Layout> {
        let sample: Vec<_> =
            records(text, delimiter).take(SAMPLE_ROWS + header_row.unwrap_or_default() as usize).collect();
        let known =
            |row: &StringRecord| cells(row).filter(|cell| wanted.iter().any(|name| same_name(cell, name))).count();
        let mut widths: Vec<usize> = sample.iter().map(width).collect();
        widths.sort_unstable();
        let usual_width = *widths.get(widths.len() * 3 / 4)?;
        let could_be_header = |row: &StringRecord| {
            width(row) >= usual_width
                && !cells(row)
                    .any(|cell| cell.starts_with(|c: char| c.is_ascii_digit()) && !cell.contains(char::is_alphabetic))
        };
        let header = match header_row {
            Some(line) => sample.iter().position(|row| line_of(row, text) >= line)?,
            None => {
                let rank = |(place, row): &(usize, &StringRecord)| {
                    (known(row) > 1, could_be_header(row), known(row).min(1), Reverse(*place))
                };
                sample
                    .iter()
                    .enumerate()
                    .max_by_key(rank)
                    .filter(|(_, row)| known(row) > 0 || could_be_header(row))
                    .map_or(0, |(place, _)| place)
            }
        };
        let columns = sample[header].len();
        let alike = sample[header..].iter().filter(|row| columns > 1 && row.len() == columns).count();
        Some(Layout { delimiter, header, fit: (known(&sample[header]), alike, columns) })
    }
}

/// `wanted` are the column names that the job reads.
pub(super) fn read(text: &str, damaged: bool, parsing: &Parsing, wanted: &[String]) -> Result<Rows, String> {
    let announced = text.trim_start_matches('"').strip_prefix("sep=").and_then(|rest| rest.bytes().next());
    let given = parsing.delimiter.map(|delimiter| delimiter.0).or(announced);
    let candidates = given.map_or(DELIMITERS.to_vec(), |delimiter| vec![delimiter]);
    let layouts =
        candidates.into_iter().rev().filter_map(|delimiter| Layout::with(delimiter, text, parsing.header_row, wanted));
    let layout = layouts.max_by_key(|layout| layout.fit).ok_or("the file has no header row")?;
    let below_header = || records(text, layout.delimiter).skip(layout.header);

    let header = below_header().next().unwrap_or_default();
    let names: Vec<&str> = cells(&header).take(width(&header)).collect();
    if damaged && names.iter().any(|name| name.contains('\u{fffd}')) {
        return Err(format!("the header {DAMAGED}"));
    }
    let twice: Vec<bool> =
        names.iter().map(|name| names.iter().filter(|other| same_name(name, other)).count() > 1).collect();
    let columns = Record::columns(names.iter().copied());
    let mark = parsing.decimal.or_else(|| decimal_mark(below_header().skip(1)));

    let is_totals = |record: &StringRecord| {
        let padded = |record: &StringRecord| {
            cells(record).chain(std::iter::repeat("")).take(header.len()).map(str::to_owned).collect::<Vec<_>>()
        };
        let rows = below_header().skip(1).take_while(|row| row.position() != record.position());
        let items = rows.filter(|row| !totals::has_label(cells(row)) && !cells(row).eq(cells(&header)));
        totals::is_totals(&padded(record), items.map(|row| padded(&row)), mark)
    };

    let mut is_past_totals = false;
    let mut rows = Rows::table(Vec::new());
    let mut records = below_header().skip(1).peekable();
    while let Some(record) = records.next() {
        let line = || line_of(&record, text);
        let is_comment = record[0].starts_with('#') && record.len() != header.len();
        let is_last = records.peek().is_none();
        if is_comment || cells(&record).eq(cells(&header)) {
            continue;
        }
        // A subtotal may stand above the total, and remarks below it.
        let is_remark =
            |record: &StringRecord| header.len() > 1 && cells(record).filter(|cell| !cell.is_empty()).count() == 1;
        let is_at_foot =
            |next: Option<&StringRecord>| next.is_none_or(|next| is_remark(next) || totals::has_label(cells(next)));
        is_past_totals = (is_past_totals && is_remark(&record))
            || (totals::has_label(cells(&record)) && is_at_foot(records.peek()) && is_totals(&record));
        if is_past_totals {
            continue;
        }
        if is_last && record.iter().any(|cell| cell.contains('\n')) && text.matches('"').count() % 2 == 1 {
            return Err(format!("a quote on line {} is never closed", line()));
        }
        if is_last && record.len() < names.len() && !text.ends_with(['\n', '\r']) {
            // No line break yet: its writer is still at it.
            rows.unfinished = true;
        } else if width(&record) > header.len() {
            let (found, named) = (width(&record), header.len());
            rows.add_flaw(format!("line {} has {found} cells and the header {named}; quote the cell that holds the delimiter, or set `header_row`", line()));
        } else if damaged && record.iter().any(|cell| cell.contains('\u{fffd}')) {
            rows.add_flaw(format!("line {} {DAMAGED}", line()));
        } else {
            let padded = cells(&record).chain(std::iter::repeat(""));
            let value = |((cell, name), twice): ((&str, &&str), &bool)| match twice {
                true => unreadable(format!("two columns are named `{name}`")),
                false => read_cell(cell, mark, layout.delimiter == b','),
            };
            rows.push(Record::row(&columns, padded.zip(&names).zip(&twice).map(value).collect::<Vec<Value>>()))?;
        }
    }
    // An error message that was saved in place of the export must not read as an empty table.
    if rows.items.is_empty() && !wanted.is_empty() && layout.fit.0 == 0 {
        return Err(format!(
            "there is no header with a column that the job reads; the file has '{}'",
            excerpt(&names.join(","), 80)
        ));
    }
    Ok(rows)
}

/// The mark that the file's numbers agree on, if any shows it.
fn decimal_mark(rows: impl Iterator<Item = StringRecord>) -> Option<DecimalMark> {
    let mut agreed = None;
    for row in rows {
        for shown in cells(&row).filter(|cell| cell.contains([',', '.'])).filter_map(DecimalMark::shown_by) {
            if *agreed.get_or_insert(shown) != shown {
                return None;
            }
        }
    }
    agreed
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::testing::check;

    fn table(text: &str, wanted: &[&str]) -> (serde_json::Value, Vec<String>) {
        let wanted: Vec<String> = wanted.iter().map(|name| name.to_string()).collect();
        let rows = read(text, false, &Parsing::default(), &wanted).unwrap();
        (serde_json::to_value(&rows.items).unwrap(), rows.flaws)
    }

    #[test]
    fn layouts_do_not_change_the_rows() {
        let expected = json!([{"name": "a", "share": 1.5, "note": "x, y"}, {"name": "b", "share": 2, "note": null}]);
        for text in [
            "name,share,note\na,1.5,\"x, y\"\nb,2,\n",
            "name;share;note\r\na;1,5;x, y\r\n;;\r\nb;2;\r\n",
            "name\tshare\tnote\ra\t1.5\tx, y\rb\t2\r",
            "sep=;\nname;share;note\na;1,5;x, y\nb;2;\n",
            "Tasks, by name\n\nExported,2027-01-05,\nname,share,note,\na, 1.5 ,\"x, y\",\n# paused\nname,share,note,\nb,2,,\n\n",
            "Weekly report;;\n;;\nname;share;note\na;1,5;x, y\nb;2;\n",
        ] {
            for wanted in [&[][..], &["name"], &["name", "share"]] {
                assert_eq!(table(text, wanted), (expected.clone(), vec![]), "{text:?} {wanted:?}");
            }
        }
    }

    #[test]
    fn a_row_that_does_not_fit_is_reported_with_its_line() {
        let (rows, flaws) = table("id,n\na,1\n\nb,1,5\nc,2\n", &["id"]);
        assert_eq!(rows, json!([{"id": "a", "n": 1}, {"id": "c", "n": 2}]));
        assert!(flaws[0].starts_with("line 4 has 3 cells"), "{flaws:?}");
        let unclosed = read("id,n\n\"a,1\nb,2\n", false, &Parsing::default(), &[]);
        assert_eq!(unclosed.unwrap_err(), "a quote on line 2 is never closed");
    }

    #[test]
    fn reads_back_any_table_of_text() {
        let row = prop::collection::vec("[a-z汉][a-z汉,;\t\"\n ]{0,6}[a-z]", 3);
        check((prop::collection::vec(row, 1..6), 0..3usize, any::<bool>()), |(rows, delimiter, titled)| {
            let mut writer =
                csv::WriterBuilder::new().delimiter(DELIMITERS[delimiter]).flexible(true).from_writer(Vec::new());
            if titled {
                writer.write_record(["Report"]).unwrap();
            }
            writer.write_record(["id", "title_", "note_"]).unwrap();
            rows.iter().for_each(|row| writer.write_record(row).unwrap());
            let text = String::from_utf8(writer.into_inner().unwrap()).unwrap();
            let expected = rows.iter().map(|row| json!({"id": row[0], "title_": row[1], "note_": row[2]})).collect();
            assert_eq!(table(&text, &["id", "title_"]), (expected, vec![]), "{text:?}");
        });
    }
}
