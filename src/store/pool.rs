//! A connection pool whose queries time out.
//!
//! Over a network, a query that gets no answer must end, and its connection must be closed. If that connection
//! were given back, it would keep its place in the pool for ever.

use std::{io, time::Duration};

use futures_util::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, future::BoxFuture, stream::BoxStream};
use sqlx::{
    Any, AnyConnection, AnyPool, Either, Execute, Executor, SqlStr,
    any::{AnyQueryResult, AnyRow, AnyStatement, AnyTypeInfo},
    pool::PoolConnection,
};

use super::error::{NO_ANSWER, Result};

/// Fails database work that takes longer than `limit`.
pub async fn with_timeout<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    match tokio::time::timeout(limit, work).await {
        Ok(outcome) => outcome,
        Err(_) => Err(io::Error::new(io::ErrorKind::TimedOut, NO_ANSWER).into()),
    }
}

#[derive(Debug, Clone)]
pub struct Pool {
    pub connections: AnyPool,
    /// How long a query may take. A local file has no limit.
    pub timeout: Option<Duration>,
}

/// Closes a pooled connection when dropped, unless `return_to_pool` was called.
struct CloseOnDrop(Option<PoolConnection<Any>>);

impl CloseOnDrop {
    fn return_to_pool(&mut self) {
        self.0 = None;
    }
}

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        if let Some(connection) = self.0.take() {
            drop(connection.detach());
        }
    }
}

impl Pool {
    /// Runs a query on a connection that goes back to the pool only if the query succeeds in time.
    async fn run<T>(self, timeout: Duration, query: impl AsyncFnOnce(&mut AnyConnection) -> Result<T>) -> Result<T> {
        let acquire_and_run = async {
            let mut guard = CloseOnDrop(None);
            let connection = guard.0.insert(self.connections.acquire().await?);
            let answer = query(connection).await?;
            guard.return_to_pool();
            Ok(answer)
        };
        with_timeout(timeout, acquire_and_run).await
    }
}

impl<'p> Executor<'p> for &'p Pool {
    type Database = Any;

    fn fetch_many<'e, 'q: 'e, E>(self, query: E) -> BoxStream<'e, Result<Either<AnyQueryResult, AnyRow>>>
    where
        'p: 'e,
        E: 'q + Execute<'q, Any>,
    {
        let Some(timeout) = self.timeout else { return self.connections.fetch_many(query) };

        let all_rows =
            self.clone().run(timeout, async |connection| connection.fetch_many(query).try_collect::<Vec<_>>().await);
        all_rows.map_ok(|rows| futures_util::stream::iter(rows).map(Ok)).try_flatten_stream().boxed()
    }

    fn fetch_optional<'e, 'q: 'e, E>(self, query: E) -> BoxFuture<'e, Result<Option<AnyRow>>>
    where
        'p: 'e,
        E: 'q + Execute<'q, Any>,
    {
        if self.timeout.is_none() {
            return self.connections.fetch_optional(query);
        }

        // The whole answer is read, and not only its first row, because the statement is committed only at its end.
        let rows = self.fetch_many(query).try_filter_map(async |row| Ok(row.right()));
        rows.try_collect::<Vec<_>>().map_ok(|rows| rows.into_iter().next()).boxed()
    }

    fn prepare_with<'e>(self, sql: SqlStr, parameters: &'e [AnyTypeInfo]) -> BoxFuture<'e, Result<AnyStatement>>
    where
        'p: 'e,
    {
        self.connections.prepare_with(sql, parameters)
    }

    fn describe<'e>(self, sql: SqlStr) -> BoxFuture<'e, Result<sqlx::Describe<Any>>>
    where
        'p: 'e,
    {
        self.connections.describe(sql)
    }
}
