//! Works out which decimal mark each column of a CSV file uses.

use csv::StringRecord;

use super::records::cells;
use crate::formats::cells::{DecimalMark, NumberStyle};

/// The marks that some cells have shown.
#[derive(Clone, Copy, Default)]
struct Shown {
    point: bool,
    comma: bool,
}

impl Shown {
    fn add(&mut self, mark: DecimalMark) {
        match mark {
            DecimalMark::Point => self.point = true,
            DecimalMark::Comma => self.comma = true,
        }
    }

    fn agreed(self) -> Option<DecimalMark> {
        match (self.point, self.comma) {
            (true, false) => Some(DecimalMark::Point),
            (false, true) => Some(DecimalMark::Comma),
            (true, true) | (false, false) => None,
        }
    }
}

pub struct DecimalMarks {
    /// The mark that all of the file's numbers agree on, if any of them shows one.
    pub of_file: Option<DecimalMark>,
    pub by_column: Vec<NumberStyle>,
}

impl DecimalMarks {
    pub fn configured(mark: DecimalMark, column_count: usize) -> DecimalMarks {
        DecimalMarks { of_file: Some(mark), by_column: vec![NumberStyle::Known(mark); column_count] }
    }

    pub fn detect(records: impl Iterator<Item = StringRecord>, column_count: usize, delimiter: u8) -> DecimalMarks {
        let mut in_file = Shown::default();
        let mut in_columns = vec![Shown::default(); column_count];
        for record in records {
            for (cell, in_column) in cells(&record).zip(&mut in_columns) {
                if cell.contains([',', '.'])
                    && let Some(mark) = DecimalMark::shown_by(cell)
                {
                    in_column.add(mark);
                    in_file.add(mark);
                }
            }
        }

        let of_file = in_file.agreed();
        let style_of = |in_column: Shown| match in_column.agreed() {
            Some(mark) => NumberStyle::Known(mark),
            None => style_by_other_columns(of_file, delimiter),
        };
        DecimalMarks { of_file, by_column: in_columns.into_iter().map(style_of).collect() }
    }
}

/// In another column, `1,3` may be a list and `1.3` a version. So it settles this column's mark only if that is the
/// mark which goes with the delimiter: spreadsheets write semicolons where the comma is the decimal mark.
fn style_by_other_columns(shown: Option<DecimalMark>, delimiter: u8) -> NumberStyle {
    let usual = if delimiter == b';' { DecimalMark::Comma } else { DecimalMark::Point };
    match shown {
        Some(mark) if mark == usual => NumberStyle::Known(mark),
        None if delimiter == b',' => NumberStyle::ProbablyPoint,
        Some(_) | None => NumberStyle::Unknown,
    }
}
