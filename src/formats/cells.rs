//! Converts a CSV cell to a value: null, a number or text.

use std::net::Ipv4Addr;

use schemars::JsonSchema;
use serde::Deserialize;

use super::error::CellError;
use crate::expr::{Value, unreadable};

/// A spreadsheet keeps this many digits, so longer numbers are ids.
const MAX_DIGITS: usize = 15;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum DecimalMark {
    #[serde(rename = ".")]
    Point,
    #[serde(rename = ",")]
    Comma,
}

impl DecimalMark {
    fn symbol(self) -> char {
        match self {
            DecimalMark::Point => '.',
            DecimalMark::Comma => ',',
        }
    }

    /// Whether `c` can separate thousands in a number that has this decimal mark.
    fn is_group_separator(self, c: char) -> bool {
        let other_mark = match self {
            DecimalMark::Point => ',',
            DecimalMark::Comma => '.',
        };
        c == other_mark || matches!(c, '\u{a0}' | '\u{202f}' | '\'' | '’')
    }

    /// Rewrites the cell with a decimal point and no grouping, if it is a number written with this mark.
    fn normalize(self, cell: &str) -> Option<String> {
        let unsigned = cell.strip_prefix('-').unwrap_or(cell);
        let is_number = match unsigned.split_once(self.symbol()) {
            Some((whole, fraction)) => self.is_whole_number(whole) && is_digits(fraction),
            None => {
                // An IPv4 address is not a number of billions.
                let is_address = self == DecimalMark::Comma && unsigned.parse::<Ipv4Addr>().is_ok();
                !is_address && self.is_whole_number(unsigned)
            }
        };
        if !is_number {
            return None;
        }

        let ungrouped = cell.replace(|c| self.is_group_separator(c), "");
        Some(ungrouped.replace(self.symbol(), "."))
    }

    /// Whether the text is digits, either plain or grouped in thousands.
    fn is_whole_number(self, text: &str) -> bool {
        let mut groups = text.split(|c| self.is_group_separator(c));
        let Some(first) = groups.next().filter(|first| is_digits(first)) else { return false };
        if first.len() == text.len() {
            return true;
        }
        first.len() <= 3 && !first.starts_with('0') && groups.all(|group| group.len() == 3 && is_digits(group))
    }

    /// Returns the mark that this cell proves its file to use, if the cell is a number with only one of them.
    pub fn shown_by(cell: &str) -> Option<DecimalMark> {
        let readings = Readings::of(cell);
        match (readings.with_point, readings.with_comma) {
            (Some(_), None) => Some(DecimalMark::Point),
            (None, Some(_)) => Some(DecimalMark::Comma),
            (Some(_), Some(_)) | (None, None) => None,
        }
    }
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// What is known about a file's decimal mark.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NumberStyle {
    Known(DecimalMark),
    /// Commas separate the cells, so `1.234` is taken for a fraction. `1,234` is ambiguous.
    ProbablyPoint,
    /// Both `1.234` and `1,234` are ambiguous.
    Unknown,
}

/// The normalized number that a cell is with each decimal mark, where it is one.
#[derive(Default)]
struct Readings {
    with_point: Option<String>,
    with_comma: Option<String>,
}

impl Readings {
    fn of(cell: &str) -> Readings {
        let could_be_number = cell.starts_with(|c: char| c.is_ascii_digit() || c == '-')
            && cell.ends_with(|c: char| c.is_ascii_digit())
            && !cell.contains(':');
        if !could_be_number {
            return Readings::default();
        }
        Readings { with_point: DecimalMark::Point.normalize(cell), with_comma: DecimalMark::Comma.normalize(cell) }
    }
}

/// Converts a cell to null if it is empty, to a number if it is one, and otherwise to text.
pub fn read_cell(cell: &str, style: NumberStyle) -> Value {
    // Spreadsheets export ="007" to keep the zeros.
    if let Some(text) = cell.strip_prefix("=\"").and_then(|rest| rest.strip_suffix('"')) {
        return text.into();
    }
    if matches!(cell, "" | "NULL" | "null" | "\\N") {
        return Value::from(());
    }
    if is_rounded_id(cell) {
        return unreadable(CellError::RoundedId { cell }.to_string());
    }

    let Readings { with_point, with_comma } = Readings::of(cell);
    let is_mark_settled = match style {
        NumberStyle::Known(_) => true,
        NumberStyle::ProbablyPoint => cell.contains('.'),
        NumberStyle::Unknown => false,
    };
    if !is_mark_settled
        && let (Some(with_point), Some(with_comma)) = (&with_point, &with_comma)
        && with_point != with_comma
    {
        return unreadable(CellError::AmbiguousNumber { cell, with_point, with_comma }.to_string());
    }

    let prefers_comma = style == NumberStyle::Known(DecimalMark::Comma);
    let number = if prefers_comma { with_comma.or(with_point) } else { with_point.or(with_comma) };
    match number {
        Some(number) => number_or_text(number),
        None => cell.into(),
    }
}

/// Converts a normalized number. It stays text if it would not print the same again, as with `007` and `1.10`.
fn number_or_text(number: String) -> Value {
    if number.bytes().filter(u8::is_ascii_digit).count() > MAX_DIGITS {
        return number.into();
    }
    if let Ok(whole) = number.parse::<i64>()
        && whole.to_string() == number
    {
        return whole.into();
    }
    if number.contains('.')
        && let Ok(fraction) = number.parse::<f64>()
        && fraction.to_string() == number
    {
        return fraction.into();
    }
    number.into()
}

/// Whether the cell is a long id that a spreadsheet has rounded, such as `1.23457E+18`.
fn is_rounded_id(cell: &str) -> bool {
    let Some((mantissa, exponent)) = cell.split_once("E+") else { return false };
    let is_short_number = mantissa.len() <= 7 && mantissa.replace(',', ".").parse::<f64>().is_ok();
    is_short_number && exponent.parse::<u8>().is_ok_and(|exponent| exponent >= 9)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        expr::value::{as_number, as_text, why_unreadable},
        testing::{check, value},
    };

    #[test]
    fn numbers_stay_as_written() {
        for (cell, json) in [
            ("42", "42"),
            ("-1.5", "-1.5"),
            ("007", "\"007\""),
            ("1234567890123456789", "\"1234567890123456789\""),
            ("1.10", "\"1.10\""),
            ("", "null"),
        ] {
            assert_eq!(read_cell(cell, NumberStyle::ProbablyPoint), value(json), "{cell}");
        }
        check("[0-9a-f.:-]{1,20}", |cell| {
            if cell.matches('.').count() < 2 {
                assert_eq!(as_text(&read_cell(&cell, NumberStyle::Known(DecimalMark::Point))), Ok(cell));
            }
        });
    }

    #[test]
    fn either_mark_gives_the_same_number() {
        check((1..1000u32, 0..1000u32, 1..100u32), |(thousands, units, cents)| {
            let expected = Ok(f64::from((thousands * 1000 + units) * 100 + cents) / 100.0);
            for cell in [
                format!("{thousands},{units:03}.{cents:02}"),
                format!("{thousands}.{units:03},{cents:02}"),
                format!("{thousands}{units:03},{cents:02}"),
            ] {
                let style = DecimalMark::shown_by(&cell).map_or(NumberStyle::Unknown, NumberStyle::Known);
                assert_eq!(as_number(&read_cell(&cell, style)), expected, "{cell}");
            }
        });
    }

    #[test]
    fn doubt_is_an_error_that_names_the_key() {
        assert!(why_unreadable(&read_cell("1,234", NumberStyle::ProbablyPoint)).unwrap().contains("`decimal`"));
        assert!(why_unreadable(&read_cell("1.234", NumberStyle::Unknown)).unwrap().contains("`decimal`"));
        assert!(why_unreadable(&read_cell("1.23457E+18", NumberStyle::ProbablyPoint)).unwrap().contains("rounded"));
        assert_eq!(read_cell("1.234", NumberStyle::Known(DecimalMark::Comma)), value("1234"));
        assert_eq!(read_cell("192.168.100.200", NumberStyle::Known(DecimalMark::Comma)), value("\"192.168.100.200\""));
    }
}
