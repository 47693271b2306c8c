//! Prints for the commands. Data goes to standard output, and everything else to standard error.
//!
//! A failure to write is ignored, because a reader that has gone, as after `| head`, is no error.

use std::{
    fmt::Display,
    io::{BufWriter, IsTerminal, Write},
};

use comfy_table::{Cell, Color, ContentArrangement, Table, presets};
use unicode_width::UnicodeWidthStr;

use super::logging;
use crate::model::{Zone, text::one_line};

/// A longer table is not wrapped, because laying it out would take longer than auditing its rows.
const MAX_WRAPPED_ROWS: usize = 2000;
/// A column is padded to no more than this, so that one long URL does not push every other row apart.
const MAX_COLUMN_WIDTH: usize = 60;
const COLUMN_GAP: u16 = 2;
/// The width of a table on a terminal that does not know its own, such as a serial console.
const DEFAULT_WIDTH: u16 = 80;

/// Prints a line on standard output.
pub fn line(text: impl Display) {
    let _ = writeln!(std::io::stdout().lock(), "{text}");
}

/// Prints a line on standard error.
pub fn remark(text: impl Display) {
    logging::write(&format!("{text}\n"));
    logging::flush();
}

/// Prints one line on standard error, under the program's name so that it stands out from a command's own output.
pub fn warn(text: impl Display) {
    remark(format_args!("roundsman: {}", one_line(&text.to_string())));
}

/// Prints indented JSON on standard output.
pub fn json(value: &impl serde::Serialize) {
    let mut out = BufWriter::new(std::io::stdout().lock());
    if serde_json::to_writer_pretty(&mut out, value).is_ok() {
        let _ = writeln!(out);
    }
}

/// Prints a table. On a terminal long cells wrap; elsewhere each row is one line.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
    let rows: Vec<[String; N]> = rows.into_iter().collect();
    if std::io::stdout().is_terminal() && rows.len() <= MAX_WRAPPED_ROWS {
        wrapped_table(header, rows);
    } else {
        plain_table(&header.map(str::to_owned), &rows);
    }
}

fn wrapped_table<const N: usize>(header: [&str; N], rows: Vec<[String; N]>) {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).set_content_arrangement(ContentArrangement::Dynamic);
    if table.width().is_none_or(|columns| columns == 0) {
        table.set_width(DEFAULT_WIDTH);
    }
    for row in rows {
        table.add_row(row.map(|text| coloured_cell(&text)));
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, COLUMN_GAP));
    }
    line(table.trim_fmt());
}

fn coloured_cell(text: &str) -> Cell {
    let cell = Cell::new(one_line(text));
    if std::env::var_os("NO_COLOR").is_some() {
        return cell;
    }
    match text {
        "fail" | "failed" | "P1" | "P2" => cell.fg(Color::Red),
        "unknown" | "P3" => cell.fg(Color::Yellow),
        "pass" | "delivered" => cell.fg(Color::Green),
        _ => cell,
    }
}

fn plain_table<const N: usize>(header: &[String; N], rows: &[[String; N]]) {
    let all_rows = || std::iter::once(header).chain(rows);
    let mut widths = [0; N];
    for row in all_rows() {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = one_line(cell).width().clamp(*width, MAX_COLUMN_WIDTH);
        }
    }

    let mut out = BufWriter::new(std::io::stdout().lock());
    for row in all_rows() {
        let mut line = String::new();
        for (cell, width) in row.iter().zip(widths) {
            let cell = one_line(cell);
            let padding = width.saturating_sub(cell.width()) + usize::from(COLUMN_GAP);
            line.push_str(&cell);
            line.extend(std::iter::repeat_n(' ', padding));
        }
        let _ = writeln!(out, "{}", line.trim_end());
    }
}

/// Shows a value, or a dash if there is none.
pub fn or_dash(value: Option<impl Display>) -> String {
    match value {
        Some(value) => value.to_string(),
        None => "-".into(),
    }
}

/// Shows an RFC 3339 time in a zone, or a dash if there is none.
pub fn time<'a>(stamp: impl Into<Option<&'a String>>, zone: Zone) -> String {
    let time = stamp.into().and_then(|stamp| stamp.parse().ok());
    or_dash(time.map(|time| zone.show(time)))
}

/// Quotes text as one word for a shell, if it needs that.
pub fn shell_word(text: &str) -> String {
    let is_plain = text.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c));
    if is_plain { text.to_owned() } else { format!("'{}'", text.replace('\'', "'\\''")) }
}

/// Shows a number with its noun, in the plural if need be.
pub fn count(number: usize, noun: &str) -> String {
    let plural = if number == 1 { "" } else { "s" };
    format!("{number} {noun}{plural}")
}
