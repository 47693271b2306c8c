//! What a CSV cell means.

use schemars::JsonSchema;
use serde::Deserialize;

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
    fn decimal_and_grouping(self) -> (char, char) {
        if self == DecimalMark::Point { ('.', ',') } else { (',', '.') }
    }

    /// The cell with a decimal point and no grouping, if it is a number written with this mark.
    fn normalize(self, cell: &str) -> Option<String> {
        let (decimal, grouping) = self.decimal_and_grouping();
        let unsigned = cell.strip_prefix('-').unwrap_or(cell);
        let (whole, fraction) =
            unsigned.split_once(decimal).map_or((unsigned, None), |(whole, fraction)| (whole, Some(fraction)));
        let digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
        let is_grouping = |c: char| c == grouping || matches!(c, '\u{a0}' | '\u{202f}' | '\'' | '’');
        let mut groups = whole.split(is_grouping);
        let first = groups.next().filter(|first| digits(first))?;
        let grouped = first.len() < whole.len();
        // An IPv4 address is not a number of billions.
        let is_address = grouping == '.' && fraction.is_none() && whole.parse::<std::net::Ipv4Addr>().is_ok();
        let groups_fit = first.len() <= 3
            && !first.starts_with('0')
            && !is_address
            && groups.all(|group| group.len() == 3 && digits(group));
        (fraction.is_none_or(digits) && (!grouped || groups_fit))
            .then(|| cell.replace(is_grouping, "").replace(decimal, "."))
    }

    /// The mark that this cell shows the file to use, if it can be read in only one way.
    pub fn shown_by(cell: &str) -> Option<DecimalMark> {
        match readings(cell)? {
            (Some(_), None) => Some(DecimalMark::Point),
            (None, Some(_)) => Some(DecimalMark::Comma),
            _ => None,
        }
    }
}

/// The cell read with each mark; `None` if it is plainly no number.
fn readings(cell: &str) -> Option<(Option<String>, Option<String>)> {
    let numeric =
        cell.starts_with(|c: char| c.is_ascii_digit() || c == '-') && cell.ends_with(|c: char| c.is_ascii_digit());
    (numeric && !cell.contains(':')).then(|| (DecimalMark::Point.normalize(cell), DecimalMark::Comma.normalize(cell)))
}

/// Null if empty; a number if it is one and stays as written; else text. `mark` is the file's, if
/// known; without it `1,234` cannot be read, and `1.234` only where `point_by_default`.
pub fn read_cell(cell: &str, mark: Option<DecimalMark>, point_by_default: bool) -> Value {
    // Spreadsheets export ="007" to keep the zeros.
    if let Some(text) = cell.strip_prefix("=\"").and_then(|rest| rest.strip_suffix('"')) {
        return text.into();
    }
    if matches!(cell, "" | "NULL" | "null" | "\\N") {
        return Value::from(());
    }
    if is_rounded_id(cell) {
        return unreadable(format!(
            "the cell '{cell}' is a long number that a spreadsheet has rounded; export that column as text"
        ));
    }
    let number = match (readings(cell), mark) {
        (Some((Some(point), Some(comma))), None) if point != comma && !(point_by_default && cell.contains('.')) => {
            return unreadable(format!(
                "the cell '{cell}' could be {point} or {comma}; set the source's `decimal` to \".\" or \",\""
            ));
        }
        (Some((point, comma)), Some(DecimalMark::Comma)) => comma.or(point),
        (Some((point, comma)), _) => point.or(comma),
        (None, _) => None,
    };
    let Some(number) = number else { return cell.into() };
    if number.bytes().filter(u8::is_ascii_digit).count() > MAX_DIGITS {
        return number.into();
    }
    let whole = number.parse::<i64>().ok().filter(|whole| whole.to_string() == number).map(Value::from);
    let fraction = || {
        number
            .parse::<f64>()
            .ok()
            .filter(|fraction| number.contains('.') && fraction.to_string() == number)
            .map(Value::from)
    };
    whole.or_else(fraction).unwrap_or_else(|| number.into())
}

/// `1.23457E+18`
fn is_rounded_id(cell: &str) -> bool {
    let parts = cell
        .split_once("E+")
        .filter(|(digits, _)| digits.len() <= 7 && digits.replace(',', ".").parse::<f64>().is_ok());
    parts.and_then(|(_, exponent)| exponent.parse::<u8>().ok()).is_some_and(|exponent| exponent >= 9)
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
            assert_eq!(read_cell(cell, None, true), value(json), "{cell}");
        }
        check("[0-9a-f.:-]{1,20}", |cell| {
            if cell.matches('.').count() < 2 {
                assert_eq!(as_text(&read_cell(&cell, Some(DecimalMark::Point), true)), Ok(cell));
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
                assert_eq!(as_number(&read_cell(&cell, DecimalMark::shown_by(&cell), false)), expected, "{cell}");
            }
        });
    }

    #[test]
    fn doubt_is_an_error_that_names_the_key() {
        assert!(why_unreadable(&read_cell("1,234", None, true)).unwrap().contains("`decimal`"));
        assert!(why_unreadable(&read_cell("1.234", None, false)).unwrap().contains("`decimal`"));
        assert!(why_unreadable(&read_cell("1.23457E+18", None, true)).unwrap().contains("rounded"));
        assert_eq!(read_cell("1.234", Some(DecimalMark::Comma), false), value("1234"));
        assert_eq!(read_cell("192.168.100.200", Some(DecimalMark::Comma), false), value("\"192.168.100.200\""));
    }
}
