//! Detects a CSV file's delimiter and header row.

use std::cmp::Reverse;

use csv::StringRecord;

use super::{
    options::Options,
    records::{cells, line_of, records, width},
};
use crate::expr::same_name;

/// The delimiters that are tried. Of two that fit equally well, the earlier is chosen.
pub const DELIMITERS: [u8; 4] = *b",;\t|";
/// How many records are sampled to detect the layout.
const SAMPLE_RECORDS: usize = 60;

pub struct Layout {
    pub delimiter: u8,
    /// The header's index among the records that are not blank.
    header_index: usize,
    fit: Fit,
}

/// How well a layout explains a file. Greater is better, and the fields count in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Fit {
    wanted_names_in_header: usize,
    records_as_long_as_header: usize,
    header_length: usize,
}

/// How likely a record is to be the header. Greater is likelier, and the fields count in this order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct HeaderRank {
    has_several_wanted_names: bool,
    looks_like_header: bool,
    has_wanted_name: bool,
    index: Reverse<usize>,
}

impl Layout {
    /// Returns the layout that fits best, or `None` if the file has no record that could be its header.
    pub fn detect(text: &str, options: Options, wanted_columns: &[String]) -> Option<Layout> {
        let layout_with = |delimiter| Layout::with_delimiter(delimiter, text, options.header_row, wanted_columns);

        let configured = options.delimiter.map(|delimiter| delimiter.0);
        match configured.or_else(|| announced_delimiter(text)) {
            Some(delimiter) => layout_with(delimiter),
            None => DELIMITERS.into_iter().filter_map(layout_with).min_by_key(|layout| Reverse(layout.fit)),
        }
    }

    fn with_delimiter(delimiter: u8, text: &str, header_row: Option<u64>, wanted_columns: &[String]) -> Option<Layout> {
        let sample_size = SAMPLE_RECORDS + header_row.unwrap_or(0) as usize;
        let sample: Vec<_> = records(text, delimiter).take(sample_size).collect();

        let header_index = match header_row {
            Some(line) => sample.iter().position(|record| line_of(record, text) >= line)?,
            None => likeliest_header(&sample, wanted_columns)?,
        };
        let header = &sample[header_index];

        // With the wrong delimiter every record has one cell, so that likeness counts for nothing.
        let is_as_long = |record: &&StringRecord| header.len() > 1 && record.len() == header.len();
        let fit = Fit {
            wanted_names_in_header: count_wanted_names(header, wanted_columns),
            records_as_long_as_header: sample[header_index..].iter().filter(is_as_long).count(),
            header_length: header.len(),
        };
        Some(Layout { delimiter, header_index, fit })
    }

    pub fn has_wanted_column(&self) -> bool {
        self.fit.wanted_names_in_header > 0
    }

    pub fn header(&self, text: &str) -> Option<StringRecord> {
        records(text, self.delimiter).nth(self.header_index)
    }

    /// Returns the records below the header.
    pub fn body(&self, text: &str) -> impl Iterator<Item = StringRecord> {
        records(text, self.delimiter).skip(self.header_index + 1)
    }
}

/// Reads the `sep=;` line that Excel accepts at the top of a file.
fn announced_delimiter(text: &str) -> Option<u8> {
    text.trim_start_matches('"').strip_prefix("sep=")?.bytes().next()
}

fn count_wanted_names(record: &StringRecord, wanted_columns: &[String]) -> usize {
    cells(record).filter(|cell| wanted_columns.iter().any(|name| same_name(cell, name))).count()
}

/// Returns the header's index in the sample, which is 0 if no record stands out. An empty sample has no header.
fn likeliest_header(sample: &[StringRecord], wanted_columns: &[String]) -> Option<usize> {
    let mut widths: Vec<usize> = sample.iter().map(width).collect();
    widths.sort_unstable();
    let usual_width = *widths.get(widths.len() * 3 / 4)?;

    let ranks = sample.iter().enumerate().map(|(index, record)| {
        let wanted_names = count_wanted_names(record, wanted_columns);
        HeaderRank {
            has_several_wanted_names: wanted_names > 1,
            looks_like_header: width(record) >= usual_width && !cells(record).any(is_number_or_date),
            has_wanted_name: wanted_names > 0,
            index: Reverse(index),
        }
    });
    let best = ranks.max()?;

    let stands_out = best.has_wanted_name || best.looks_like_header;
    Some(if stands_out { best.index.0 } else { 0 })
}

fn is_number_or_date(cell: &str) -> bool {
    cell.starts_with(|c: char| c.is_ascii_digit()) && !cell.contains(char::is_alphabetic)
}
