//! Connections for reading. Over a network, a query that gets no answer must end, and take its
//! connection with it: given back, that would keep its place in the pool for ever.

use std::time::Duration;

use futures_util::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, future::BoxFuture, stream::BoxStream};
use sqlx::{
    Any, AnyConnection, AnyPool, Either, Execute, Executor, SqlStr,
    any::{AnyQueryResult, AnyRow, AnyStatement, AnyTypeInfo},
    pool::PoolConnection,
};

use super::{Result, postgres::within};

#[derive(Debug, Clone)]
pub struct Pool {
    pub connections: AnyPool,
    /// `None` for a local file.
    pub patience: Option<Duration>,
}

/// Goes back to its pool only if it has answered.
struct Unproven(Option<PoolConnection<Any>>);

impl Drop for Unproven {
    fn drop(&mut self) {
        drop(self.0.take().map(PoolConnection::detach));
    }
}

impl Pool {
    async fn ask<T>(self, patience: Duration, query: impl AsyncFnOnce(&mut AnyConnection) -> Result<T>) -> Result<T> {
        let asking = async {
            let mut kept = Unproven(None);
            let answer = query(kept.0.insert(self.connections.acquire().await?)).await;
            kept.0.take_if(|_| answer.is_ok());
            answer
        };
        within(patience, asking).await
    }
}

impl<'p> Executor<'p> for &'p Pool {
    type Database = Any;

    fn fetch_many<'e, 'q: 'e, E>(self, query: E) -> BoxStream<'e, Result<Either<AnyQueryResult, AnyRow>>>
    where
        'p: 'e,
        E: 'q + Execute<'q, Any>,
    {
        let Some(patience) = self.patience else { return self.connections.fetch_many(query) };
        let all =
            self.clone().ask(patience, async |connection| connection.fetch_many(query).try_collect::<Vec<_>>().await);
        all.map_ok(|rows| futures_util::stream::iter(rows).map(Ok)).try_flatten_stream().boxed()
    }

    fn fetch_optional<'e, 'q: 'e, E>(self, query: E) -> BoxFuture<'e, Result<Option<AnyRow>>>
    where
        'p: 'e,
        E: 'q + Execute<'q, Any>,
    {
        if self.patience.is_none() {
            return self.connections.fetch_optional(query);
        }
        // To its end, since a statement is committed only then.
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
