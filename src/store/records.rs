//! The reading half of the store. Its queries are in the files of their tables.

use super::{dialect::Dialect, error::Result, pool::Pool, postgres, sqlite};
use crate::{config::Config, model::setting::Secret};

/// Reads the store. `check` uses it on its own, without a daemon.
pub struct Records {
    pub(super) pool: Pool,
    pub(super) dialect: Dialect,
}

impl Records {
    /// Opens the store for reading, without creating or changing anything. Returns `None` if there is no store yet.
    pub async fn open_read_only(config: &Config) -> Result<Option<Records>> {
        if let Some(url) = &config.postgres {
            return Records::inspect_postgres(url).await;
        }

        let pool = sqlite::inspection_pool(&config.store)?;
        // If it is unclear whether the file exists, the first query reports why.
        let exists = config.store.try_exists().unwrap_or(true);
        Ok(exists.then_some(Records { pool, dialect: Dialect::Sqlite }))
    }

    async fn inspect_postgres(url: &Secret) -> Result<Option<Records>> {
        let options = postgres::options(url)?;

        postgres::require_own_sessions(&options).await?;
        // This uses a single connection, because a pool would keep trying, and then not say why it failed.
        let mut connection = postgres::connect(&options).await?;
        let sql = "SELECT to_regclass('subjects') IS NOT NULL";
        let exists: bool = sqlx::query_scalar(sql).fetch_one(&mut connection).await?;
        if !exists {
            return Ok(None);
        }

        let pool = postgres::pool(options, 1, postgres::READ_TIMEOUT);
        Ok(Some(Records { pool, dialect: Dialect::Postgres }))
    }
}
