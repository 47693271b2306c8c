//! The `sql` reader's settings, and the choice of a database engine by its URL.

use std::sync::{Arc, OnceLock};

use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    mysql,
    params::Param,
    postgres,
    query::{Dialect, Query},
    server::{Connections, OpenConnection, Server, address_of},
    sqlite,
};
use crate::{
    expr::{Expr, Scope},
    formats::Rows,
    model::setting::{Secret, ValidationErrors, resolve_path},
    sources::{
        context::ReadContext,
        error::{ReadError, SqlError},
        limits::Limits,
    },
    transport::{
        CaFile,
        isolation::{Need, Permit},
    },
};

#[derive(Clone, Deserialize, JsonSchema)]
pub struct SqlReader {
    /// "sqlite:PATH", "postgres://…" or "mysql://…".
    url: Secret,
    query: Query,
    /// Expressions bound to $1, $2, … (each ? on MySQL).
    #[serde(default)]
    params: Vec<Expr>,
    /// With it, the server's certificate and name are verified.
    ca_file: Option<CaFile>,
    /// To this server or file, over all jobs. Default: 8.
    max_connections: Option<usize>,
    /// The server's address, once it has been worked out from the URL.
    #[serde(skip)]
    address: OnceLock<Arc<str>>,
}

enum Engine<'a> {
    Sqlite { path: &'a str },
    Postgres(Server<'a>),
    MySql(Server<'a>),
}

impl SqlReader {
    fn engine<'a>(&'a self) -> Result<Engine<'a>, SqlError> {
        let url = self.url.expose().trim();
        let server = Server { url, ca_file: self.ca_file.as_ref() };
        // SQLAlchemy's URLs name a driver too, as in `postgresql+psycopg2:`.
        let without_driver = |scheme: &'a str| scheme.split_once('+').map_or(scheme, |(database, _)| database);
        match url.split_once(':').map(|(scheme, rest)| (without_driver(scheme), rest)) {
            Some(("sqlite", rest)) => Ok(Engine::Sqlite { path: sqlite_path(rest) }),
            Some(("postgres" | "postgresql", _)) => Ok(Engine::Postgres(server)),
            Some(("mysql" | "mariadb", _)) => Ok(Engine::MySql(server)),
            _ => Err(SqlError::UnknownScheme),
        }
    }

    /// Returns the statement for the database that `url` names.
    fn statement(&self) -> Result<&str, SqlError> {
        let dialect = match self.engine()? {
            Engine::Sqlite { .. } => Dialect::Sqlite,
            Engine::Postgres(_) => Dialect::Postgres,
            Engine::MySql(_) => Dialect::MySql,
        };
        self.query.statement(dialect).ok_or_else(|| SqlError::NoStatement { database: dialect.to_string() })
    }

    pub fn check(&self, variables: &[&str], errors: &mut ValidationErrors) {
        if let Err(error) = self.address() {
            errors.add("url", error.to_string());
        }
        match self.statement() {
            Ok(statement) if looks_like_template(statement) => {
                errors.add("query", "a query is not a template; write $1 (? on MySQL) and pass the value in `params`");
            }
            Ok(statement) => errors.add_if(statement.trim().is_empty(), "query", "`query` is empty"),
            Err(error) => errors.add("url", error.to_string()),
        }
        errors.add_if(self.max_connections == Some(0), "max_connections", "`max_connections` must be at least 1");
        for param in &self.params {
            param.check("params", variables, errors);
        }
    }

    /// Returns where the database is. It fails if the URL is not valid.
    fn address(&self) -> Result<&Arc<str>, ReadError> {
        if let Some(address) = self.address.get() {
            return Ok(address);
        }
        let address = match self.engine()? {
            Engine::Sqlite { path } => path.into(),
            Engine::Postgres(server) => {
                let options = postgres::connect_options(server)?;
                address_of(options.get_host(), options.get_port(), options.get_socket())
            }
            Engine::MySql(server) => {
                let options = mysql::connect_options(server)?;
                address_of(options.get_host(), options.get_port(), options.get_socket())
            }
        };
        Ok(self.address.get_or_init(|| address))
    }

    pub fn need(&self, context: &ReadContext) -> Result<Need, ReadError> {
        let max_connections = self.max_connections;
        match self.engine()? {
            Engine::Sqlite { path } => {
                let path = resolve_path(&context.dir, path);
                Ok(Need::Files { name: path.clone(), start: path, max_readers: max_connections })
            }
            Engine::Postgres(_) | Engine::MySql(_) => {
                Ok(Need::Database { address: self.address()?.clone(), max_connections })
            }
        }
    }

    /// Evaluates the `params` expressions.
    pub fn params(&self, scope: &Scope) -> Result<Vec<Param>, ReadError> {
        let mut params = Vec::with_capacity(self.params.len());
        for expression in &self.params {
            let value = expression.eval(scope).map_err(|cause| ReadError::Setting { key: "params", cause })?;
            params.push(Param::from_value(value)?);
        }
        Ok(params)
    }

    /// Runs the query once, on a connection of its own.
    pub async fn list(&self, context: &ReadContext, permit: &Permit, limits: Limits) -> Result<Rows, ReadError> {
        let params = self.params(&context.scope)?;
        let connections = Connections::default();
        let rows = self.query(&params, context, &connections, permit, limits).await;
        connections.close().await;
        rows
    }

    /// Runs the query, on one of `connections` if it has an idle one.
    pub async fn query(
        &self,
        params: &[Param],
        context: &ReadContext,
        connections: &Connections,
        permit: &Permit,
        limits: Limits,
    ) -> Result<Rows, ReadError> {
        let sql = self.statement()?;
        let address = self.address()?;
        match self.engine()? {
            Engine::Sqlite { path } => {
                sqlite::query(resolve_path(&context.dir, path), sql, params, context.scope.times(), permit, limits)
                    .await
            }
            Engine::Postgres(server) => {
                let idle = connections.take(address, permit).await.and_then(OpenConnection::into_postgres);
                let (rows, connection) = postgres::query(server, sql, params, context.zone, idle, limits).await?;
                connections.put(address, OpenConnection::Postgres(connection));
                Ok(rows)
            }
            Engine::MySql(server) => {
                let idle = connections.take(address, permit).await.and_then(OpenConnection::into_mysql);
                let (rows, connection) = mysql::query(server, sql, params, context.zone, idle, limits).await?;
                connections.put(address, OpenConnection::MySql(connection));
                Ok(rows)
            }
        }
    }
}

/// Returns the path in what follows `sqlite:`. A `?mode=` is ignored, because the file is always opened read-only.
fn sqlite_path(after_scheme: &str) -> &str {
    let path = after_scheme.strip_prefix("//").unwrap_or(after_scheme);
    path.split_once("?mode=").map_or(path, |(path, _)| path)
}

/// Whether a query has something like `{{ item.id }}` in it.
fn looks_like_template(query: &str) -> bool {
    let starts_with_variable = |text: &str| ["item", "now", "run"].iter().any(|name| text.starts_with(name));
    query.split("{{").skip(1).map(str::trim_start).any(starts_with_variable)
}
