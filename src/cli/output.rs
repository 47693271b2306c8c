//! Data goes to standard output, and everything else to standard error.

use std::io::{IsTerminal, Write};

use chrono_tz::Tz;
use comfy_table::{Cell, Color, ContentArrangement, Table, presets};
use serde_json::{Value, json};
use unicode_width::UnicodeWidthStr;

use super::{CliError, Exit};
use crate::{model::text::one_line, time::show_time};

/// Laying out more rows than this takes longer than auditing them.
const LONGEST_WRAPPED: usize = 2000;
/// One long URL does not push every other row apart.
const WIDEST_COLUMN: usize = 60;

/// A reader that has gone, as after `| head`, is no error.
pub fn line(text: impl std::fmt::Display) {
    let _ = writeln!(std::io::stdout().lock(), "{text}");
}

pub fn remark(text: impl std::fmt::Display) {
    let _ = writeln!(std::io::stderr().lock(), "{text}");
}

pub fn json(value: &impl serde::Serialize) {
    let mut out = std::io::BufWriter::new(std::io::stdout().lock());
    let _ = serde_json::to_writer_pretty(&mut out, value).map(|()| writeln!(out));
}

fn colour(word: &str) -> Option<Color> {
    match word {
        _ if std::env::var_os("NO_COLOR").is_some() => None,
        "fail" | "failed" | "P1" | "P2" => Some(Color::Red),
        "unknown" | "P3" => Some(Color::Yellow),
        "pass" | "delivered" => Some(Color::Green),
        _ => None,
    }
}

/// On a terminal long cells wrap; elsewhere each row is one line.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
    let rows: Vec<[String; N]> = rows.into_iter().collect();
    if !std::io::stdout().is_terminal() || rows.len() > LONGEST_WRAPPED {
        return plain_table(&header.map(str::to_owned), &rows);
    }
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).set_content_arrangement(ContentArrangement::Dynamic);
    let cell = |text: String| colour(&text).into_iter().fold(Cell::new(one_line(&text)), Cell::fg);
    for row in rows {
        table.add_row(row.map(cell));
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    line(table.trim_fmt());
}

fn plain_table<const N: usize>(header: &[String; N], rows: &[[String; N]]) {
    let all = || [header].into_iter().chain(rows);
    let widths: [usize; N] = std::array::from_fn(|column| {
        all().map(|row| one_line(&row[column]).width()).max().unwrap_or_default().min(WIDEST_COLUMN)
    });
    let mut out = std::io::BufWriter::new(std::io::stdout().lock());
    for row in all() {
        let mut line = String::new();
        for (cell, width) in row.iter().map(|cell| one_line(cell)).zip(widths) {
            line.push_str(&cell);
            line.extend(std::iter::repeat_n(' ', width.saturating_sub(cell.width()) + 2));
        }
        let _ = writeln!(out, "{}", line.trim_end());
    }
}

/// A field of the daemon's JSON as a cell.
pub fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => "-".into(),
        other => other.to_string(),
    }
}

pub fn time(value: &Value, zone: Tz) -> String {
    value.as_str().and_then(|text| text.parse().ok()).map_or("-".into(), |time| show_time(time, zone))
}

pub fn zone(value: &Value) -> Tz {
    value.as_str().and_then(|name| name.parse().ok()).unwrap_or(chrono_tz::UTC)
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn shell_word(text: &str) -> String {
    let is_plain = text.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c));
    if is_plain { text.to_owned() } else { format!("'{}'", text.replace('\'', "'\\''")) }
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn explain(stop: CliError, as_json: bool) -> Exit {
    let (exit, message, problems) = match stop {
        CliError::Config(problems) => {
            remark(&problems);
            (Exit::Usage, format!("the configuration has {}", count(problems.len(), "problem")), Some(problems))
        }
        CliError::Usage(message) => (Exit::Usage, message, None),
        CliError::Refused(message) => (Exit::Failed, message, None),
        CliError::Unreachable(message) => (Exit::Unknown, message, None),
    };
    remark(format_args!("roundsman: {}", one_line(&message)));
    if as_json {
        json(&json!({ "error": message, "problems": problems.unwrap_or_default() }));
    }
    exit
}
