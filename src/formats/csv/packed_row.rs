//! Keeps a CSV row as its text, and converts a cell when it is read.
//!
//! A value takes 24 bytes, which is many times a short cell, and a job reads few of a wide table's columns.

use std::sync::Arc;

use crate::{
    expr::{Cells, Value, unreadable},
    formats::{
        cells::{NumberStyle, read_cell},
        error::CellError,
    },
};

/// Stands between two cells. It is no part of any UTF-8 text.
const SEPARATOR: u8 = 0xff;

/// How the cells of one column are read.
#[derive(Debug)]
pub(super) enum ColumnReading {
    Cell(NumberStyle),
    /// Another column has this name too.
    Duplicate(Arc<str>),
}

#[derive(Debug)]
pub(super) struct PackedRow {
    columns: Arc<[ColumnReading]>,
    bytes: Box<[u8]>,
}

impl PackedRow {
    /// Takes one cell for each column.
    pub fn new<'a>(columns: &Arc<[ColumnReading]>, cells: impl Iterator<Item = &'a str>) -> PackedRow {
        let cells: Vec<&[u8]> = cells.map(str::as_bytes).collect();
        PackedRow { columns: columns.clone(), bytes: cells.join(&SEPARATOR).into() }
    }
}

impl Cells for PackedRow {
    fn count(&self) -> usize {
        self.columns.len()
    }

    fn value(&self, index: usize) -> Value {
        match &self.columns[index] {
            ColumnReading::Duplicate(name) => unreadable(CellError::DuplicateColumn { name }.to_string()),
            ColumnReading::Cell(style) => {
                let cell = self.bytes.split(|&byte| byte == SEPARATOR).nth(index).unwrap_or_default();
                read_cell(&String::from_utf8_lossy(cell), *style)
            }
        }
    }
}
