//! Reads the records below a CSV file's header as rows, without comments, repeated headers and totals.

use std::sync::Arc;

use csv::StringRecord;

use super::{
    decimal_marks::DecimalMarks,
    layout::Layout,
    options::Options,
    packed_row::{ColumnReading, PackedRow},
    records::{cells, line_of, width},
};
use crate::{
    expr::{Columns, Record, Value, same_name},
    formats::{
        error::{FormatError, LineError},
        rows::Rows,
        totals,
    },
    model::text::excerpt,
};

/// Parses a CSV file. `wanted_columns` are the names that the job reads, which help to find the header.
pub(in crate::formats) fn parse(text: &str, options: Options, wanted_columns: &[String]) -> Result<Rows, FormatError> {
    let layout = Layout::detect(text, options, wanted_columns).ok_or(FormatError::NoHeader)?;
    let table = Table::new(text, layout, options)?;
    let rows = table.read_rows()?;

    // An error message that was saved in place of the export must not read as an empty table.
    if rows.items.is_empty() && !wanted_columns.is_empty() && !table.layout.has_wanted_column() {
        return Err(FormatError::NoWantedColumn { header: excerpt(&table.columns.join(","), 80) });
    }
    Ok(rows)
}

struct Table<'a> {
    text: &'a str,
    layout: Layout,
    header: StringRecord,
    /// The names in the header, without the empty cells at its end.
    columns: Columns,
    readings: Arc<[ColumnReading]>,
    decimal_marks: DecimalMarks,
}

impl<'a> Table<'a> {
    fn new(text: &'a str, layout: Layout, options: Options) -> Result<Self, FormatError> {
        let header = layout.header(text).ok_or(FormatError::NoHeader)?;
        let columns = Record::columns(cells(&header).take(width(&header)));

        let count_named = |name: &str| columns.iter().filter(|other| same_name(name, other)).count();
        let decimal_marks = match options.decimal {
            Some(mark) => DecimalMarks::configured(mark, columns.len()),
            None => DecimalMarks::detect(layout.body(text), columns.len(), layout.delimiter),
        };
        let reading_of = |(name, style): (&Arc<str>, &_)| {
            if count_named(name) > 1 { ColumnReading::Duplicate(name.clone()) } else { ColumnReading::Cell(*style) }
        };
        let readings = columns.iter().zip(&decimal_marks.by_column).map(reading_of).collect();
        Ok(Table { text, layout, header, columns, readings, decimal_marks })
    }

    fn read_rows(&self) -> Result<Rows, FormatError> {
        let mut rows = Rows::empty_table();
        let mut is_in_footer = false;

        let mut records = self.layout.body(self.text).peekable();
        while let Some(record) = records.next() {
            if self.is_comment(&record) || self.repeats_header(&record) {
                continue;
            }

            let next = records.peek();
            let continues_footer = is_in_footer && self.is_remark(&record);
            is_in_footer = continues_footer || self.is_totals_at_foot(&record, next);
            if is_in_footer {
                continue;
            }

            let is_last = next.is_none();
            if is_last && self.has_unclosed_quote(&record) {
                return Err(FormatError::UnclosedQuote { line: self.line_of(&record) });
            }
            if is_last && self.is_still_being_written(&record) {
                rows.unfinished = true;
                continue;
            }

            match self.read_row(&record) {
                Ok(row) => rows.push(row)?,
                Err(error) => rows.add_flaw(error.to_string()),
            }
        }
        Ok(rows)
    }

    fn read_row(&self, record: &StringRecord) -> Result<Value, LineError> {
        if width(record) > self.header.len() {
            let line = self.line_of(record);
            return Err(LineError::TooManyCells { line, cells: width(record), header_cells: self.header.len() });
        }

        let cells = PackedRow::new(&self.readings, padded_cells(record, self.columns.len()));
        Ok(Record::of_cells(&self.columns, Arc::new(cells)))
    }

    fn line_of(&self, record: &StringRecord) -> u64 {
        line_of(record, self.text)
    }

    fn is_comment(&self, record: &StringRecord) -> bool {
        record[0].starts_with('#') && record.len() != self.header.len()
    }

    fn repeats_header(&self, record: &StringRecord) -> bool {
        cells(record).eq(cells(&self.header))
    }

    /// Whether a record is a single filled cell in a table of several columns.
    fn is_remark(&self, record: &StringRecord) -> bool {
        self.header.len() > 1 && cells(record).filter(|cell| !cell.is_empty()).count() == 1
    }

    /// Whether a record holds the totals of the items above it, and no item follows it.
    fn is_totals_at_foot(&self, record: &StringRecord, next: Option<&StringRecord>) -> bool {
        if !totals::has_label(cells(record)) {
            return false;
        }
        // The total may follow a subtotal, and remarks may follow the total.
        let is_at_foot = next.is_none_or(|next| self.is_remark(next) || totals::has_label(cells(next)));
        if !is_at_foot {
            return false;
        }

        let owned_cells = |record: &StringRecord| -> Vec<String> {
            padded_cells(record, self.header.len()).map(str::to_owned).collect()
        };
        let above = self.layout.body(self.text).take_while(|other| other.position() != record.position());
        let items = above.filter(|other| !totals::has_label(cells(other)) && !self.repeats_header(other));
        totals::is_totals(&owned_cells(record), items.map(|item| owned_cells(&item)), self.decimal_marks.of_file)
    }

    /// Whether a quote that is never closed has drawn the rest of the file into the last record.
    fn has_unclosed_quote(&self, last: &StringRecord) -> bool {
        last.as_slice().contains('\n') && self.text.matches('"').count() % 2 == 1
    }

    /// Whether the last record lacks both some of its cells and its line break.
    fn is_still_being_written(&self, last: &StringRecord) -> bool {
        last.len() < self.columns.len() && !self.text.ends_with(['\n', '\r'])
    }
}

/// Returns exactly `count` cells, with empty ones where the record is too short.
fn padded_cells(record: &StringRecord, count: usize) -> impl Iterator<Item = &str> {
    cells(record).chain(std::iter::repeat("")).take(count)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::{formats::csv::layout::DELIMITERS, testing::check};

    fn table(text: &str, wanted: &[&str]) -> (serde_json::Value, Vec<String>) {
        let wanted: Vec<String> = wanted.iter().map(|name| name.to_string()).collect();
        let rows = parse(text, Options::default(), &wanted).unwrap();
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
        let unclosed = parse("id,n\n\"a,1\nb,2\n", Options::default(), &[]);
        assert_eq!(unclosed.unwrap_err().to_string(), "a quote on line 2 is never closed");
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
            for row in &rows {
                writer.write_record(row).unwrap();
            }
            let text = String::from_utf8(writer.into_inner().unwrap()).unwrap();
            let expected = rows.iter().map(|row| json!({"id": row[0], "title_": row[1], "note_": row[2]})).collect();
            assert_eq!(table(&text, &["id", "title_"]), (expected, vec![]), "{text:?}");
        });
    }
}
