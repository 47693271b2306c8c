//! The values that are bound to a query's placeholders.

use chrono::DateTime;
use minijinja::value::ValueKind;

use crate::{expr::Value, model::Time, sources::error::SqlError};

type Query<'q, DB> = sqlx::query::Query<'q, DB, <DB as sqlx::Database>::Arguments>;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Param {
    Null,
    Flag(bool),
    Integer(i64),
    /// A float's bits, which can be compared and hashed.
    Float(u64),
    Text(String),
}

impl Param {
    /// Converts an expression's value. A list or a map becomes JSON text.
    pub(super) fn from_value(value: Value) -> Result<Param, SqlError> {
        let param = match value.kind() {
            ValueKind::None => Param::Null,
            ValueKind::Bool => Param::Flag(value.is_true()),
            ValueKind::Number => Param::from_number(value),
            ValueKind::String => Param::Text(value.to_string()),
            _ => Param::Text(serde_json::to_string(&value).map_err(SqlError::ParamNotJson)?),
        };
        Ok(param)
    }

    fn from_number(number: Value) -> Param {
        if let Some(integer) = number.as_i64() {
            return Param::Integer(integer);
        }
        if number.is_integer() {
            // It is too large for 64 bits, and a float would lose digits of it.
            return Param::Text(number.to_string());
        }
        Param::Float(f64::try_from(number).unwrap_or_default().to_bits())
    }

    /// Returns the instant, if the value is a time with its zone, as `now` and `run.started_at` are.
    pub(super) fn instant(&self) -> Option<Time> {
        let Param::Text(text) = self else { return None };
        DateTime::parse_from_rfc3339(text).ok().map(|time| time.to_utc())
    }

    pub(super) fn bind<'q, DB>(&self, query: Query<'q, DB>) -> Query<'q, DB>
    where
        DB: sqlx::Database,
        for<'t> i64: sqlx::Encode<'t, DB> + sqlx::Type<DB>,
        for<'t> f64: sqlx::Encode<'t, DB> + sqlx::Type<DB>,
        for<'t> Option<String>: sqlx::Encode<'t, DB> + sqlx::Type<DB>,
    {
        match self {
            Param::Flag(flag) => query.bind(i64::from(*flag)),
            Param::Integer(number) => query.bind(*number),
            Param::Float(bits) => query.bind(f64::from_bits(*bits)),
            Param::Null | Param::Text(_) => query.bind(self.text()),
        }
    }

    /// Returns the value as text, or `None` for SQL's NULL.
    pub(super) fn text(&self) -> Option<String> {
        match self {
            Param::Null => None,
            Param::Flag(flag) => Some(flag.to_string()),
            Param::Integer(number) => Some(number.to_string()),
            Param::Float(bits) => Some(f64::from_bits(*bits).to_string()),
            Param::Text(text) => Some(text.clone()),
        }
    }
}

pub(super) fn check_param_count(placeholders: usize, params: &[Param]) -> Result<(), SqlError> {
    if placeholders != params.len() {
        return Err(SqlError::ParamCount { placeholders, params: params.len() });
    }
    Ok(())
}
