//! Read-only queries on other people's databases.

mod mysql;
mod postgres;
pub mod sqlite;

use std::time::Duration;

use futures_util::{TryStreamExt, stream::BoxStream};
use minijinja::value::ValueKind;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use sqlx::{Column, Connection, MySqlConnection, PgConnection, Row};

use super::{Limits, ReadContext};
use crate::{
    expr::{Columns, Expr, Record, Scope, Value, unreadable},
    formats::Rows,
    model::setting::{Secret, ValidationErrors},
    transport::CaFile,
};

/// The server's own limit comes just after ours, so that the message is always ours.
const SERVER_LIMIT_MARGIN: Duration = Duration::from_millis(100);

#[derive(Clone, Deserialize, JsonSchema)]
pub struct SqlReader {
    /// "sqlite:PATH", "postgres://…" or "mysql://…".
    url: Secret,
    /// One statement. It is never a template; use `params`.
    query: String,
    /// Expressions bound to $1, $2, … (each ? on MySQL).
    #[serde(default)]
    params: Vec<Expr>,
    /// With it, the server's certificate and name are verified.
    ca_file: Option<CaFile>,
}

enum Engine<'a> {
    Sqlite { path: &'a str },
    Postgres,
    MySql,
}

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
    fn bind<'q, DB>(&self, query: Query<'q, DB>) -> Query<'q, DB>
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

    fn text(&self) -> Option<String> {
        match self {
            Param::Null => None,
            Param::Flag(flag) => Some(flag.to_string()),
            Param::Integer(number) => Some(number.to_string()),
            Param::Float(bits) => Some(f64::from_bits(*bits).to_string()),
            Param::Text(text) => Some(text.clone()),
        }
    }
}

type Query<'q, DB> = sqlx::query::Query<'q, DB, <DB as sqlx::Database>::Arguments>;

/// The server connections of one run, so that a thousand probes do not log in a thousand times.
#[derive(Default)]
pub struct Connections {
    postgres: Idle<PgConnection>,
    mysql: Idle<MySqlConnection>,
}

struct Idle<C>(Mutex<Vec<C>>);

impl<C> Default for Idle<C> {
    fn default() -> Self {
        Idle(Mutex::default())
    }
}

impl<C: Connection> Idle<C> {
    fn take(&self) -> Option<C> {
        self.0.lock().pop()
    }

    fn put(&self, connection: C) {
        self.0.lock().push(connection);
    }

    async fn close(&self) {
        while let Some(connection) = self.take() {
            let _ = tokio::time::timeout(Duration::from_secs(1), connection.close()).await;
        }
    }
}

impl Connections {
    /// Says goodbye, which keeps the server's log free of aborted connections.
    pub async fn close(&self) {
        self.postgres.close().await;
        self.mysql.close().await;
    }
}

impl SqlReader {
    fn engine(&self) -> Result<Engine<'_>, String> {
        match self.url.expose().trim().split_once(':') {
            Some(("sqlite", rest)) => {
                let path = rest.strip_prefix("//").unwrap_or(rest);
                Ok(Engine::Sqlite { path: path.split_once("?mode=").map_or(path, |(path, _)| path) })
            }
            Some(("postgres" | "postgresql", _)) => Ok(Engine::Postgres),
            Some(("mysql" | "mariadb", _)) => Ok(Engine::MySql),
            _ => Err("`url` must start with sqlite:, postgres:// or mysql://".into()),
        }
    }

    pub(super) fn check(&self, variables: &[&str], conflicts: &mut ValidationErrors) {
        let usable = self.engine().and_then(|engine| match engine {
            Engine::Sqlite { .. } => Ok(()),
            Engine::Postgres => postgres::options(self).map(drop),
            Engine::MySql => mysql::options(self).map(drop),
        });
        if let Err(wrong) = usable {
            conflicts.add("url", wrong);
        }
        let templated = self
            .query
            .split("{{")
            .skip(1)
            .any(|rest| ["item", "now", "run"].iter().any(|name| rest.trim_start().starts_with(name)));
        conflicts.add_if(
            templated,
            "query",
            "a query is not a template; write $1 (? on MySQL) and pass the value in `params`",
        );
        conflicts.add_if(self.query.trim().is_empty(), "query", "`query` is empty");
        self.params.iter().for_each(|param| param.check("params", variables, conflicts));
    }

    pub(super) fn params(&self, scope: &Scope) -> Result<Vec<Param>, String> {
        let param = |expr: &Expr| {
            let value = expr.eval(scope).map_err(|cause| format!("`params`: {cause}"))?;
            Ok(match (value.kind(), value.as_i64()) {
                (ValueKind::None, _) => Param::Null,
                (ValueKind::Bool, _) => Param::Flag(value.is_true()),
                (ValueKind::Number, Some(number)) => Param::Integer(number),
                (ValueKind::Number, None) if !value.is_integer() => {
                    Param::Float(f64::try_from(value).unwrap_or_default().to_bits())
                }
                (ValueKind::Number | ValueKind::String, _) => Param::Text(value.to_string()),
                _ => Param::Text(serde_json::to_string(&value).map_err(|error| error.to_string())?),
            })
        };
        self.params.iter().map(param).collect()
    }

    pub(super) async fn query(
        &self,
        params: &[Param],
        setting: &ReadContext,
        connections: &Connections,
        limits: Limits,
    ) -> Result<Rows, String> {
        match self.engine()? {
            Engine::Sqlite { path } => {
                sqlite::query(&crate::model::setting::resolve_path(&setting.dir, path), &self.query, params, limits)
                    .await
            }
            Engine::Postgres => postgres::query(self, params, setting.zone, &connections.postgres, limits).await,
            Engine::MySql => mysql::query(self, params, setting.zone, &connections.mysql, limits).await,
        }
    }
}

fn server_time_limit(limits: Limits) -> Duration {
    limits.deadline.saturating_duration_since(tokio::time::Instant::now()) + SERVER_LIMIT_MARGIN
}

fn check_param_count(wanted: usize, params: &[Param]) -> Result<(), String> {
    if wanted == params.len() {
        Ok(())
    } else {
        Err(format!("the query has {wanted} placeholders and `params` has {} values", params.len()))
    }
}

pub fn describe(error: sqlx::Error) -> String {
    match error {
        sqlx::Error::Database(error) => error.message().to_owned(),
        sqlx::Error::Io(error) => format!("cannot reach the database: {error}"),
        // Its text may quote the URL.
        sqlx::Error::Configuration(_) => {
            "`url` is not a valid database URL; percent-encode special characters in its password".into()
        }
        other => other.to_string(),
    }
}

/// A number as the server spelled it; text if a float would lose digits of it.
fn number(text: &str) -> Value {
    let text = if text.contains('.') && !text.contains(['e', 'E']) {
        text.trim_end_matches('0').trim_end_matches('.')
    } else {
        text
    };
    let whole = text.parse::<i64>().map(Value::from).or_else(|_| text.parse::<u64>().map(Value::from)).ok();
    let fraction = || {
        text.parse::<f64>().ok().filter(|number| number.is_finite() && text.contains(['.', 'e', 'E'])).map(Value::from)
    };
    whole.or_else(fraction).unwrap_or_else(|| text.into())
}

/// Text if the bytes are text, else hexadecimal, as ids and hashes are usually written.
fn binary(bytes: &[u8]) -> Value {
    let text = str::from_utf8(bytes).ok().filter(|text| !text.contains(|c: char| c.is_control() && !c.is_whitespace()));
    text.map_or_else(|| hex::encode(bytes).into(), Value::from)
}

/// Gathers rows within the limits. `cell` gives a value and its size in bytes.
async fn collect<R: Row>(
    mut stream: BoxStream<'_, Result<R, sqlx::Error>>,
    limits: Limits,
    cell: impl Fn(&R, usize) -> Result<(Value, usize), sqlx::Error>,
) -> Result<Rows, String> {
    let (mut rows, mut size) = (Rows::table(Vec::new()), 0);
    let mut shape: Option<(Columns, Vec<bool>)> = None;
    while let Some(row) = stream.try_next().await.map_err(describe)? {
        let (columns, twice) = shape.get_or_insert_with(|| {
            let columns = Record::columns(row.columns().iter().map(Column::name));
            let twice = columns.iter().map(|name| columns.iter().filter(|other| *other == name).count() > 1).collect();
            (columns, twice)
        });
        let mut values = Vec::with_capacity(columns.len());
        for (index, twice) in twice.iter().enumerate() {
            let (value, bytes) = cell(&row, index).map_err(describe)?;
            size += bytes.max(size_of::<Value>()) as u64;
            values.push(if *twice {
                unreadable(format!("two columns are named `{}`; rename one with AS", columns[index]))
            } else {
                value
            });
        }
        if size > limits.max_size.0 {
            return Err(limits.too_large("the result"));
        }
        rows.push(Record::row(columns, values))?;
        tokio::task::coop::consume_budget().await;
    }
    Ok(rows)
}
