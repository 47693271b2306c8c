//! A write as data, so that it can be merged with others and tried again.

use std::borrow::Cow;

use sqlx::{Any, any::AnyArguments, query::Query};

use super::{
    counter::{Counter, PerCounter},
    dialect::Dialect,
};
use crate::model::Time;

/// The value of one placeholder. `None` is SQL's `NULL`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Arg {
    Number(Option<i64>),
    Text(Option<String>),
}

/// Implements `From<T>` and `From<Option<T>>` for `Arg`, given the variant that holds a `T` and how to convert it.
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

/// Builds a `Vec<Arg>` from values of mixed types.
macro_rules! args {
    ($($value:expr),* $(,)?) => { vec![$($crate::store::write::Arg::from($value)),*] };
}
pub(super) use args;

/// Binds values to a query's next placeholders.
pub(super) fn bind_all<'q>(mut query: Query<'q, Any, AnyArguments>, args: &[Arg]) -> Query<'q, Any, AnyArguments> {
    for arg in args {
        query = match arg {
            Arg::Number(number) => query.bind(*number),
            // PostgreSQL's text type cannot hold a NUL character.
            Arg::Text(Some(text)) if text.contains('\0') => query.bind(Some(text.replace('\0', " "))),
            Arg::Text(text) => query.bind(text.as_deref()),
        };
    }
    query
}

/// A statement that takes any number of rows, as `{before} VALUES (…), (…) {after}`.
/// Each is a `static`, because rows are grouped by the address of their statement.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Bulk {
    pub before: &'static str,
    pub after: &'static str,
    /// How many of a row's leading values make up its key.
    pub key_columns: usize,
}

impl Bulk {
    pub fn sql(&self, rows: usize, columns: usize, dialect: Dialect) -> String {
        format!("{} VALUES {} {}", self.before, placeholders(rows, columns, dialect), self.after)
    }
}

/// Returns the placeholders of a `VALUES` list, such as `($1,$2),($3,$4)`.
pub(super) fn placeholders(rows: usize, columns: usize, dialect: Dialect) -> String {
    let tuple_of_row = |row: usize| {
        let numbers = row * columns + 1..=(row + 1) * columns;
        let cells: Vec<String> = numbers.map(|number| format!("${number}")).collect();
        format!("({})", cells.join(","))
    };
    let tuples = match dialect {
        Dialect::Postgres => (0..rows).map(tuple_of_row).collect(),
        // SQLite takes $1, $2, … too, but looks each up in a list, which takes quadratic time.
        Dialect::Sqlite => vec![format!("({})", vec!["?"; columns].join(",")); rows],
    };
    tuples.join(",")
}

#[derive(Debug)]
pub(super) struct Statement {
    pub sql: Cow<'static, str>,
    pub args: Vec<Arg>,
}

/// One row for a bulk statement.
#[derive(Debug)]
pub(super) struct BulkRow {
    pub bulk: &'static Bulk,
    pub values: Vec<Arg>,
}

/// A set of changes that is stored whole or not at all. Its guards are checked first. Then its rows go in, and then
/// its statements run, in order.
#[derive(Debug, Default)]
pub struct Write {
    pub(super) guards: Vec<Statement>,
    pub(super) rows: Vec<BulkRow>,
    pub(super) statements: Vec<Statement>,
    /// The highest id of each counter that this write uses, or 0.
    pub(super) highest_ids: PerCounter<i64>,
    /// Nobody is waiting for the write, so it may wait a moment for others to share its commit.
    pub is_unhurried: bool,
}

impl Write {
    /// Tells whether the write has no rows and no statements. Guards do not count.
    pub fn is_empty(&self) -> bool {
        self.size() == 0
    }

    pub(super) fn size(&self) -> usize {
        self.rows.len() + self.statements.len()
    }

    /// Adds a statement that must match exactly one row. If it does not, nothing is written, and the write fails
    /// with `Fenced`.
    pub(super) fn guard(&mut self, sql: &'static str, args: Vec<Arg>) {
        self.guards.push(Statement { sql: sql.into(), args });
    }

    pub(super) fn row(&mut self, bulk: &'static Bulk, values: Vec<Arg>) {
        self.rows.push(BulkRow { bulk, values });
    }

    pub(super) fn statement(&mut self, sql: impl Into<Cow<'static, str>>, args: Vec<Arg>) {
        self.statements.push(Statement { sql: sql.into(), args });
    }

    /// Notes that an id is in use, so that it is not given out again after a restart.
    pub(super) fn use_id(&mut self, counter: Counter, id: i64) {
        let highest = &mut self.highest_ids[counter as usize];
        *highest = id.max(*highest);
    }
}
