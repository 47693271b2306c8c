//! A write as data, so that it can be merged with others and tried again.

use std::borrow::Cow;

use sqlx::{Any, any::AnyArguments, query::Query};

use super::Counter;
use crate::model::Time;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Arg {
    Number(Option<i64>),
    Text(Option<String>),
}

macro_rules! arg_from {
    ($($type:ty => $variant:ident($convert:expr),)*) => {$(
        impl From<$type> for Arg {
            fn from(value: $type) -> Arg {
                Some(value).into()
            }
        }
        impl From<Option<$type>> for Arg {
            fn from(value: Option<$type>) -> Arg {
                Arg::$variant(value.map($convert))
            }
        }
    )*};
}

arg_from! {
    i64 => Number(std::convert::identity),
    u64 => Number(u64::cast_signed),
    bool => Number(i64::from),
    Time => Number(|time| time.timestamp_millis()),
    String => Text(std::convert::identity),
    &str => Text(str::to_owned),
}

macro_rules! args {
    ($($value:expr),* $(,)?) => { vec![$($crate::store::write::Arg::from($value)),*] };
}
pub(super) use args;

pub(super) fn bind<'q>(query: Query<'q, Any, AnyArguments>, arg: &Arg) -> Query<'q, Any, AnyArguments> {
    match arg {
        Arg::Number(number) => query.bind(*number),
        // PostgreSQL's text cannot hold it.
        Arg::Text(Some(text)) if text.contains('\0') => query.bind(Some(text.replace('\0', " "))),
        Arg::Text(text) => query.bind(text.as_deref()),
    }
}

/// A statement that takes any number of rows between its two parts.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Bulk {
    pub before: &'static str,
    pub after: &'static str,
    /// How many of a row's first values are its key.
    pub key: usize,
}

impl Bulk {
    pub fn sql(&self, rows: usize, width: usize, is_postgres: bool) -> String {
        format!("{} VALUES {} {}", self.before, placeholders(rows, width, is_postgres), self.after)
    }
}

pub(super) fn placeholders(rows: usize, width: usize, is_postgres: bool) -> String {
    // SQLite takes $1, $2, … too, but looks each up in a list, which takes the square of their number.
    let mark = |place: usize| if is_postgres { format!("${}", place + 1) } else { "?".into() };
    let row = |row: usize| format!("({})", (row * width..(row + 1) * width).map(mark).collect::<Vec<_>>().join(","));
    (0..rows).map(row).collect::<Vec<_>>().join(",")
}

/// Stored whole or not at all. Its rows go in first, then its statements, in order.
#[derive(Debug, Default)]
pub struct Write {
    /// Each must find one row, or nothing is written.
    pub(super) guards: Vec<(&'static str, Vec<Arg>)>,
    pub(super) rows: Vec<(&'static Bulk, Vec<Arg>)>,
    pub(super) statements: Vec<(Cow<'static, str>, Vec<Arg>)>,
    pub(super) counters: [i64; 3],
}

impl Write {
    pub fn is_empty(&self) -> bool {
        self.size() == 0
    }

    pub(super) fn size(&self) -> usize {
        self.rows.len() + self.statements.len()
    }

    pub(super) fn row(&mut self, bulk: &'static Bulk, args: Vec<Arg>) {
        self.rows.push((bulk, args));
    }

    pub(super) fn statement(&mut self, sql: impl Into<Cow<'static, str>>, args: Vec<Arg>) {
        self.statements.push((sql.into(), args));
    }

    /// Notes that an id is in use, so that it is not given out again after a restart.
    pub(super) fn count(&mut self, counter: Counter, id: i64) {
        self.counters[counter as usize] = self.counters[counter as usize].max(id);
    }
}
