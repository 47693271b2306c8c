//! Distinguishes the totals at the foot of a table from a last item that happens to be named "Total".

use super::cells::{DecimalMark, NumberStyle, read_cell};
use crate::{expr::value::as_number, time::Span};

const LABELS: [&str; 17] = [
    "total",
    "totals",
    "grandtotal",
    "subtotal",
    "sum",
    "summe",
    "gesamt",
    "合计",
    "总计",
    "小计",
    "共计",
    "汇总",
    "总和",
    "合計",
    "總計",
    "小計",
    "総計",
];
/// The most characters that a currency sign or a unit may add to a number: `¥1,200`, `共 3 项`, `12 tasks`.
const MAX_AFFIX_CHARS: usize = 8;
/// A spreadsheet shows its figures rounded, so a total may be off by this much.
const ROUNDING_TOLERANCE: f64 = 0.051;

/// Whether a cell is empty, or holds only a placeholder such as a dash.
fn is_blank(cell: &str) -> bool {
    cell.chars().all(|c| matches!(c, '-' | '—' | '–' | '/'))
}

fn is_close(a: f64, b: f64) -> bool {
    (a - b).abs() < ROUNDING_TOLERANCE
}

/// Whether a row starts with a label such as `Total`, `TOTAL:`, `Total (3 rows)` or `合 计`.
pub fn has_label<'a>(mut cells: impl Iterator<Item = &'a str>) -> bool {
    let Some(first) = cells.find(|cell| !is_blank(cell)) else { return false };

    // A count may follow the label, as in `Total 2 tasks` and `共计2条`. But `total2` is an id.
    let end = first.find(|c: char| ":：(（".contains(c) || c.is_ascii_digit()).unwrap_or(first.len());
    let (label, rest) = first.split_at(end);
    let is_id = label.ends_with(|c: char| c.is_ascii_alphabetic()) && rest.starts_with(|c: char| c.is_ascii_digit());
    if is_id {
        return false;
    }

    let label = label.replace(char::is_whitespace, "").to_lowercase();
    LABELS.contains(&label.as_str())
}

/// Returns the number in a cell, without any currency sign or unit around it.
fn number_in(cell: &str, mark: Option<DecimalMark>) -> Option<f64> {
    // A duration such as `24h` is an item's own interval, never a total.
    if cell.contains(char::is_alphabetic) && cell.parse::<Span>().is_ok() {
        return None;
    }

    let digits = cell.trim_matches(|c: char| !c.is_ascii_digit() && !matches!(c, '-' | '/'));
    if cell.chars().count() - digits.chars().count() > MAX_AFFIX_CHARS {
        return None;
    }

    let style = NumberStyle::Known(mark.unwrap_or(DecimalMark::Point));
    as_number(&read_cell(digits, style)).ok()
}

/// A summary of one column of the item rows.
#[derive(Clone, Default)]
struct Column {
    filled_cells: usize,
    sum: f64,
    /// The least and the greatest number, if the column has any.
    range: Option<(f64, f64)>,
}

impl Column {
    fn add(&mut self, cell: &str, mark: Option<DecimalMark>) {
        if is_blank(cell) {
            return;
        }
        self.filled_cells += 1;

        if let Some(number) = number_in(cell, mark) {
            let (least, greatest) = self.range.unwrap_or((number, number));
            self.range = Some((least.min(number), greatest.max(number)));
            self.sum += number;
        }
    }

    /// Whether `number` is the column's sum, and the column has enough in it to rule out a coincidence.
    fn clearly_sums_to(&self, number: f64) -> bool {
        self.filled_cells > 1 && self.sum != 0.0 && is_close(number, self.sum)
    }

    /// Whether the column's numbers differ from each other, and `number` is their mean.
    fn has_mean(&self, number: f64) -> bool {
        let varies = self.range.is_some_and(|(least, greatest)| least < greatest);
        varies && is_close(number, self.sum / self.filled_cells as f64)
    }

    fn spans(&self, number: f64) -> bool {
        self.range.is_some_and(|(least, greatest)| (least..=greatest).contains(&number))
    }
}

/// Whether a row for which [`has_label`] holds has nothing but totals of the `items` above it.
pub fn is_totals(row: &[String], items: impl Iterator<Item = Vec<String>>, mark: Option<DecimalMark>) -> bool {
    let mut columns = vec![Column::default(); row.len()];
    let mut item_count = 0;
    for item in items {
        item_count += 1;
        for (column, cell) in columns.iter_mut().zip(&item) {
            column.add(cell, mark);
        }
    }

    let cells = || row.iter().zip(&columns);
    let lacks_usual_data = cells().any(|(cell, column)| is_blank(cell) && column.filled_cells * 2 > item_count);
    let has_clear_sum =
        cells().any(|(cell, column)| number_in(cell, mark).is_some_and(|number| column.clearly_sums_to(number)));

    let mut cells_after_label = cells().filter(|(cell, _)| !is_blank(cell)).skip(1);
    cells_after_label.all(|(cell, column)| {
        let Some(number) = number_in(cell, mark) else { return false };
        if is_close(number, column.sum) || number == item_count as f64 {
            return true;
        }
        // Weaker evidence counts only if the row leaves out something that most items have.
        lacks_usual_data && (has_clear_sum || column.has_mean(number) || !column.spans(number))
    })
}
