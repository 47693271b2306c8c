//! Tells the totals at the foot of a table from a last item that only has such a name.

use super::cells::{DecimalMark, read_cell};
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
/// Of a currency sign or a unit around a number: `¥1,200`, `共 3 项`, `12 tasks`.
const LONGEST_AFFIXES: usize = 8;

fn is_blank(cell: &str) -> bool {
    cell.chars().all(|letter| matches!(letter, '-' | '—' | '–' | '/'))
}

/// Whether a row starts with a label such as `Total`, `TOTAL:`, `Total (3 rows)` or `合 计`.
pub fn has_label<'a>(mut cells: impl Iterator<Item = &'a str>) -> bool {
    let Some(first) = cells.find(|cell| !is_blank(cell)) else { return false };
    // A count may follow, as in `Total 2 tasks` and `共计2条`. `total2` is an id.
    let end = first.find(|letter: char| ":：(（".contains(letter) || letter.is_ascii_digit()).unwrap_or(first.len());
    let (label, rest) = first.split_at(end);
    if label.ends_with(|letter: char| letter.is_ascii_alphabetic())
        && rest.starts_with(|letter: char| letter.is_ascii_digit())
    {
        return false;
    }
    LABELS.contains(&label.replace(char::is_whitespace, "").to_lowercase().as_str())
}

fn number_in(cell: &str, mark: Option<DecimalMark>) -> Option<f64> {
    // `24h` is an item's own interval.
    if cell.contains(char::is_alphabetic) && cell.parse::<Span>().is_ok() {
        return None;
    }
    let digits = cell.trim_matches(|letter: char| !letter.is_ascii_digit() && !matches!(letter, '-' | '/'));
    let is_mostly_number = cell.chars().count() - digits.chars().count() <= LONGEST_AFFIXES;
    as_number(&read_cell(digits, mark.or(Some(DecimalMark::Point)), true)).ok().filter(|_| is_mostly_number)
}

/// What the rows above have in one column.
#[derive(Clone, Default)]
struct Column {
    filled: usize,
    sum: f64,
    range: Option<(f64, f64)>,
}

/// Whether a row with such a label holds nothing but totals of the rows above it.
pub fn is_totals(row: &[String], above: impl Iterator<Item = Vec<String>>, mark: Option<DecimalMark>) -> bool {
    let mut columns = vec![Column::default(); row.len()];
    let mut count = 0;
    for cells in above {
        count += 1;
        for (column, cell) in columns.iter_mut().zip(&cells).filter(|(_, cell)| !is_blank(cell)) {
            column.filled += 1;
            if let Some(number) = number_in(cell, mark) {
                let (least, most) = column.range.unwrap_or((number, number));
                column.range = Some((least.min(number), most.max(number)));
                column.sum += number;
            }
        }
    }
    let lacks_usual_data = row.iter().zip(&columns).any(|(cell, column)| is_blank(cell) && column.filled * 2 > count);
    // A spreadsheet shows its figures rounded.
    let is_close = |a: f64, b: f64| (a - b).abs() < 0.051;
    let has_true_sum = row.iter().zip(&columns).any(|(cell, column)| {
        column.filled > 1
            && column.sum != 0.0
            && number_in(cell, mark).is_some_and(|number| is_close(number, column.sum))
    });
    let is_total = |(cell, column): (&String, &Column)| {
        number_in(cell, mark).is_some_and(|number| {
            let is_sum_or_count = is_close(number, column.sum) || number == count as f64;
            let is_mean = column.range.is_some_and(|(least, most)| least < most)
                && is_close(number, column.sum / column.filled as f64);
            let is_like_an_item = column.range.is_some_and(|(least, most)| (least..=most).contains(&number));
            is_sum_or_count || (lacks_usual_data && (has_true_sum || is_mean || !is_like_an_item))
        })
    };
    row.iter().zip(&columns).filter(|(cell, _)| !is_blank(cell)).skip(1).all(is_total)
}
