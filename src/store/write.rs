//! A write as data, so that it can be merged with others and tried again.

use std::borrow::Cow;

use sqlx::{Any, any::AnyArguments, query::Query};

use super::Counter;
use crate::model::Time;

#[derive(Debug, Clone)]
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
        Arg::Text(text) => query.bind(text.clone()),
    }
}

/// A statement that takes any number of rows between its two parts.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Bulk {
    pub before: &'static str,
    pub after: &'static str,
}

impl Bulk {
    pub fn sql(&self, rows: usize, width: usize) -> String {
        // Not $1, $2, …: SQLite looks each such name up in a list, which takes the square of their number.
        let row = format!("({})", vec!["?"; width].join(","));
        format!("{} VALUES {} {}", self.before, vec![row; rows].join(","), self.after)
    }
}

/// Stored whole or not at all. Its rows go in first, then its statements, in order.
#[derive(Debug, Default)]
pub struct Write {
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
