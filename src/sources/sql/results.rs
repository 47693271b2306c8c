//! Converts a query's result to rows, within the size limit.

use futures_util::{TryStreamExt, stream::BoxStream};
use sqlx::{Column, Row};

use crate::{
    expr::{Columns, Record, Value, unreadable},
    formats::Rows,
    sources::{
        error::{ReadError, SqlError},
        limits::Limits,
    },
};

/// One decoded cell of a result.
pub struct Cell {
    pub value: Value,
    /// The length of its text or bytes, which counts against `max_size`.
    pub size: usize,
}

impl Cell {
    pub fn null() -> Cell {
        Cell::scalar(())
    }

    /// Makes a cell that has no text or bytes of its own.
    pub fn scalar(value: impl Into<Value>) -> Cell {
        Cell { value: value.into(), size: 0 }
    }
}

/// Converts a number as the server spelled it. It stays text if 64 bits would lose digits of it, or it is not finite.
pub fn number(text: &str) -> Value {
    let is_plain_decimal = text.contains('.') && !text.contains(['e', 'E']);
    let text = if is_plain_decimal { text.trim_end_matches('0').trim_end_matches('.') } else { text };

    if let Ok(whole) = text.parse::<i64>() {
        return whole.into();
    }
    if let Ok(whole) = text.parse::<u64>() {
        return whole.into();
    }
    if text.contains(['.', 'e', 'E'])
        && let Ok(fraction) = text.parse::<f64>()
        && fraction.is_finite()
        && (!is_plain_decimal || fraction.to_string().trim_start_matches('0') == text.trim_start_matches('0'))
    {
        return fraction.into();
    }
    text.into()
}

/// Converts bytes to text if they are text, and otherwise to hexadecimal, as ids and hashes are usually written.
pub fn binary(bytes: &[u8]) -> Value {
    let is_unprintable = |c: char| c.is_control() && !c.is_whitespace();
    match str::from_utf8(bytes) {
        Ok(text) if !text.contains(is_unprintable) => text.into(),
        _ => hex::encode(bytes).into(),
    }
}

/// The columns of a result.
struct Header {
    columns: Columns,
    /// For each column, whether another column has the same name.
    is_duplicate: Vec<bool>,
}

impl Header {
    fn of(row: &impl Row) -> Header {
        let columns = Record::columns(row.columns().iter().map(Column::name));
        let count_named = |name| columns.iter().filter(|other| *other == name).count();
        let is_duplicate = columns.iter().map(|name| count_named(name) > 1).collect();
        Header { columns, is_duplicate }
    }
}

/// Collects the rows of a result. `decode_cell` converts the cell at an index of a row.
pub async fn collect_rows<R: Row>(
    mut stream: BoxStream<'_, sqlx::Result<R>>,
    limits: Limits,
    decode_cell: impl Fn(&R, usize) -> sqlx::Result<Cell>,
) -> Result<Rows, ReadError> {
    let mut rows = Rows::empty_table();
    let mut total_size = 0;
    let mut header = None;

    while let Some(row) = stream.try_next().await? {
        let header = header.get_or_insert_with(|| Header::of(&row));

        let mut values = Vec::with_capacity(header.columns.len());
        for (index, name) in header.columns.iter().enumerate() {
            let cell = decode_cell(&row, index)?;
            total_size += cell.size.max(size_of::<Value>()) as u64;
            if header.is_duplicate[index] {
                values.push(unreadable(SqlError::DuplicateColumn(name.to_string()).to_string()));
            } else {
                values.push(cell.value);
            }
        }

        if total_size > limits.max_size.0 {
            return Err(limits.too_large("the result"));
        }
        rows.push(Record::row(&header.columns, values))?;

        // Rows that are already buffered arrive without a wait, so the loop must yield by itself.
        tokio::task::coop::consume_budget().await;
    }
    Ok(rows)
}
