//! The `query` setting: one statement, or one for each database whose SQL differs.

use schemars::JsonSchema;
use serde::{
    Deserialize, Deserializer,
    de::{self, MapAccess, Visitor, value::MapAccessDeserializer},
};

/// One statement, or a table of them by database. It is never a template; use `params`.
#[derive(Clone, JsonSchema)]
#[schemars(untagged)]
pub(super) enum Query {
    Same(String),
    ByDatabase(Box<Statements>),
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Statements {
    sqlite: Option<String>,
    postgres: Option<String>,
    /// Also for MariaDB.
    mysql: Option<String>,
    /// For a database that has no statement of its own.
    default: Option<String>,
}

#[derive(Debug, Clone, Copy, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(super) enum Dialect {
    Sqlite,
    Postgres,
    MySql,
}

impl Query {
    pub fn statement(&self, dialect: Dialect) -> Option<&str> {
        let statements = match self {
            Query::Same(statement) => return Some(statement),
            Query::ByDatabase(statements) => statements,
        };
        let own = match dialect {
            Dialect::Sqlite => &statements.sqlite,
            Dialect::Postgres => &statements.postgres,
            Dialect::MySql => &statements.mysql,
        };
        own.as_deref().or(statements.default.as_deref())
    }
}

/// An untagged enum would hide what is wrong inside the table, so the form is chosen by the value's type.
impl<'de> Deserialize<'de> for Query {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct QueryVisitor;

        impl<'de> Visitor<'de> for QueryVisitor {
            type Value = Query;

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("text")
            }

            fn visit_str<E: de::Error>(self, statement: &str) -> Result<Query, E> {
                Ok(Query::Same(statement.to_owned()))
            }

            fn visit_map<M: MapAccess<'de>>(self, table: M) -> Result<Query, M::Error> {
                Box::deserialize(MapAccessDeserializer::new(table)).map(Query::ByDatabase)
            }
        }

        deserializer.deserialize_any(QueryVisitor)
    }
}
