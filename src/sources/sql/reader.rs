//! The `sql` reader's settings, and the choice of a database engine by its URL.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    mysql,
    params::Param,
    postgres,
    server::{Connections, Server},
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
    transport::CaFile,
};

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
    Postgres(Server<'a>),
    MySql(Server<'a>),
}

impl SqlReader {
    fn engine(&self) -> Result<Engine<'_>, SqlError> {
        let url = self.url.expose().trim();
        let server = Server { url, ca_file: self.ca_file.as_ref() };
        match url.split_once(':') {
            Some(("sqlite", rest)) => Ok(Engine::Sqlite { path: sqlite_path(rest) }),
            Some(("postgres" | "postgresql", _)) => Ok(Engine::Postgres(server)),
            Some(("mysql" | "mariadb", _)) => Ok(Engine::MySql(server)),
            _ => Err(SqlError::UnknownScheme),
        }
    }

    pub fn check(&self, variables: &[&str], errors: &mut ValidationErrors) {
        if let Err(error) = self.check_url() {
            errors.add("url", error.to_string());
        }
        if looks_like_template(&self.query) {
            errors.add("query", "a query is not a template; write $1 (? on MySQL) and pass the value in `params`");
        }
        errors.add_if(self.query.trim().is_empty(), "query", "`query` is empty");
        for param in &self.params {
            param.check("params", variables, errors);
        }
    }

    fn check_url(&self) -> Result<(), ReadError> {
        match self.engine()? {
            Engine::Sqlite { .. } => {}
            Engine::Postgres(server) => drop(postgres::connect_options(server)?),
            Engine::MySql(server) => drop(mysql::connect_options(server)?),
        }
        Ok(())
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
    pub async fn list(&self, context: &ReadContext, limits: Limits) -> Result<Rows, ReadError> {
        let params = self.params(&context.scope)?;
        let connections = Connections::default();
        let rows = self.query(&params, context, &connections, limits).await;
        connections.close().await;
        rows
    }

    /// Runs the query, on one of `connections` if it has an idle one.
    pub async fn query(
        &self,
        params: &[Param],
        context: &ReadContext,
        connections: &Connections,
        limits: Limits,
    ) -> Result<Rows, ReadError> {
        let sql = &self.query;
        match self.engine()? {
            Engine::Sqlite { path } => sqlite::query(&resolve_path(&context.dir, path), sql, params, limits).await,
            Engine::Postgres(server) => {
                postgres::query(server, sql, params, context.zone, &connections.postgres, limits).await
            }
            Engine::MySql(server) => mysql::query(server, sql, params, context.zone, &connections.mysql, limits).await,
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
