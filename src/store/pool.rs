//! A connection pool whose queries time out.
//!
//! Over a network, a query that gets no answer must end, and its connection must be closed. If that connection
//! were given back, it would keep its place in the pool for ever.

use std::{io, time::Duration};

use futures_util::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, future::BoxFuture, stream};
use sqlx::{
    Any, AnyPool, Execute, Executor, PgPool, Postgres, SqlStr,
    any::{AnyRow, AnyStatement, AnyTypeInfo},
    pool::PoolConnection,
};

use super::{
    connection::{Answers, fetch_from_postgres, first_row, unsupported},
    error::{NO_ANSWER, Result},
    loss::LossFlag,
};

/// Fails database work that takes longer than `limit`.
pub async fn with_timeout<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    match tokio::time::timeout(limit, work).await {
        Ok(outcome) => outcome,
        Err(_) => Err(io::Error::new(io::ErrorKind::TimedOut, NO_ANSWER).into()),
    }
}

#[derive(Debug, Clone)]
pub struct Pool {
    pub connections: Connections,
    /// While this is set, every query fails: its answer would come from a store that is not ours.
    loss: LossFlag,
}

#[derive(Debug, Clone)]
pub enum Connections {
    /// A query of a local file has no time limit.
    Sqlite(AnyPool),
    Postgres {
        pool: PgPool,
        timeout: Duration,
    },
}

impl Connections {
    pub async fn close(&self) {
        match self {
            Connections::Sqlite(pool) => pool.close().await,
            Connections::Postgres { pool, .. } => pool.close().await,
        }
    }

    pub fn is_closed(&self) -> bool {
        match self {
            Connections::Sqlite(pool) => pool.is_closed(),
            Connections::Postgres { pool, .. } => pool.is_closed(),
        }
    }
}

/// Closes a pooled connection when dropped, unless `return_to_pool` was called.
struct CloseOnDrop(Option<PoolConnection<Postgres>>);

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
    pub fn new(connections: Connections) -> Pool {
        Pool { connections, loss: LossFlag::default() }
    }

    /// Returns a pool of the same connections, whose queries fail while `loss` is set.
    pub fn stopped_by(&self, loss: &LossFlag) -> Pool {
        Pool { connections: self.connections.clone(), loss: loss.clone() }
    }
}

impl<'p> Executor<'p> for &'p Pool {
    type Database = Any;

    fn fetch_many<'e, 'q: 'e, E>(self, query: E) -> Answers<'e>
    where
        'p: 'e,
        E: 'q + Execute<'q, Any>,
    {
        if let Err(error) = self.loss.check() {
            return stream::iter([Err(error)]).boxed();
        }
        let (pool, timeout) = match &self.connections {
            Connections::Sqlite(pool) => return pool.fetch_many(query),
            Connections::Postgres { pool, timeout } => (pool, *timeout),
        };

        // The connection goes back to the pool only if the query succeeds in time.
        let acquire_and_run = async move {
            let mut guard = CloseOnDrop(None);
            let connection = guard.0.insert(pool.acquire().await?);
            let answers: Vec<_> = fetch_from_postgres(connection, query).try_collect().await?;
            guard.return_to_pool();
            Ok(answers)
        };
        with_timeout(timeout, acquire_and_run).map_ok(|all| stream::iter(all).map(Ok)).try_flatten_stream().boxed()
    }

    fn fetch_optional<'e, 'q: 'e, E>(self, query: E) -> BoxFuture<'e, Result<Option<AnyRow>>>
    where
        'p: 'e,
        E: 'q + Execute<'q, Any>,
    {
        match (&self.connections, self.loss.check()) {
            (_, Err(error)) => async { Err(error) }.boxed(),
            (Connections::Sqlite(pool), Ok(())) => pool.fetch_optional(query),
            (Connections::Postgres { .. }, Ok(())) => first_row(self.fetch_many(query)),
        }
    }

    fn prepare_with<'e>(self, _: SqlStr, _: &'e [AnyTypeInfo]) -> BoxFuture<'e, Result<AnyStatement>>
    where
        'p: 'e,
    {
        unsupported()
    }

    fn describe<'e>(self, _: SqlStr) -> BoxFuture<'e, Result<sqlx::Describe<Any>>>
    where
        'p: 'e,
    {
        unsupported()
    }
}
