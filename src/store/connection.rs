//! A connection to either database, which takes the queries of sqlx's `Any` driver.
//!
//! `Any` cannot open the connections itself. On PostgreSQL, it always sends the start-up parameter `extra_float_digits`,
//! which PgBouncer refuses. On SQLite, it hides the handle that `sqlite_bulk` needs.

use futures_util::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, future::BoxFuture, stream, stream::BoxStream};
use sqlx::{
    Any, Connection, Either, Execute, Executor, PgConnection, SqlStr, SqliteConnection,
    any::{AnyQueryResult, AnyRow, AnyStatement, AnyTypeInfo},
    postgres::PgArguments,
    sqlite::SqliteArguments,
};

use super::error::Result;

/// The rows of a query, and the outcome of each of its statements.
pub type Answers<'a> = BoxStream<'a, Result<Either<AnyQueryResult, AnyRow>>>;

#[derive(Debug)]
pub enum StoreConnection {
    Sqlite(SqliteConnection),
    Postgres(Box<PgConnection>),
}

impl StoreConnection {
    pub async fn close(self) -> Result<()> {
        match self {
            StoreConnection::Sqlite(connection) => connection.close().await,
            StoreConnection::Postgres(connection) => connection.close().await,
        }
    }
}

/// Defines a function that runs a query of the `Any` driver on one database's own connection. A generic function would
/// need a bound for each type that `Any` can hold.
macro_rules! fetch_from {
    ($visibility:vis $name:ident, $connection:ty, $arguments:ty) => {
        $visibility fn $name<'e, 'q>(connection: &'e mut $connection, mut query: impl Execute<'q, Any>) -> Answers<'e> {
            let is_persistent = query.persistent();
            let any_arguments = query.take_arguments();
            let arguments = any_arguments.and_then(|any| any.map(|any| any.convert_into::<$arguments>()).transpose());

            let answers = match arguments {
                Ok(Some(arguments)) => {
                    connection.fetch_many(sqlx::query_with(query.sql(), arguments).persistent(is_persistent))
                }
                Ok(None) => connection.fetch_many(sqlx::raw_sql(query.sql())),
                Err(error) => return stream::iter([Err(sqlx::Error::Encode(error))]).boxed(),
            };
            let converted = answers.map(|answer| match answer? {
                Either::Left(outcome) => Ok(Either::Left(outcome.into())),
                Either::Right(row) => Ok(Either::Right(AnyRow::try_from(&row)?)),
            });
            converted.boxed()
        }
    };
}
fetch_from!(pub fetch_from_postgres, PgConnection, PgArguments);
fetch_from!(fetch_from_sqlite, SqliteConnection, SqliteArguments);

/// Returns the first row. The whole answer is read, because PostgreSQL commits a statement only at its end.
pub fn first_row(answers: Answers<'_>) -> BoxFuture<'_, Result<Option<AnyRow>>> {
    let rows = answers.try_filter_map(async |answer| Ok(answer.right()));
    rows.try_collect::<Vec<_>>().map_ok(|rows| rows.into_iter().next()).boxed()
}

/// Answers the methods of `Executor` that the store never calls.
pub fn unsupported<'e, T>() -> BoxFuture<'e, Result<T>> {
    async { Err(sqlx::Error::InvalidArgument("the store neither prepares nor describes statements".into())) }.boxed()
}

impl<'c> Executor<'c> for &'c mut StoreConnection {
    type Database = Any;

    fn fetch_many<'e, 'q: 'e, E>(self, query: E) -> Answers<'e>
    where
        'c: 'e,
        E: 'q + Execute<'q, Any>,
    {
        match self {
            StoreConnection::Sqlite(connection) => fetch_from_sqlite(connection, query),
            StoreConnection::Postgres(connection) => fetch_from_postgres(connection, query),
        }
    }

    fn fetch_optional<'e, 'q: 'e, E>(self, query: E) -> BoxFuture<'e, Result<Option<AnyRow>>>
    where
        'c: 'e,
        E: 'q + Execute<'q, Any>,
    {
        first_row(self.fetch_many(query))
    }

    fn prepare_with<'e>(self, _: SqlStr, _: &'e [AnyTypeInfo]) -> BoxFuture<'e, Result<AnyStatement>>
    where
        'c: 'e,
    {
        unsupported()
    }

    fn describe<'e>(self, _: SqlStr) -> BoxFuture<'e, Result<sqlx::Describe<Any>>>
    where
        'c: 'e,
    {
        unsupported()
    }
}
