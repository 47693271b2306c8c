//! Records which sign-in links have been used, so that a link works only once, across restarts and instances.

use chrono::TimeDelta;

use super::{
    error::Fenced,
    handle::Store,
    write::{Write, args},
};
use crate::model::Time;

impl Store {
    /// Marks a link as used. Returns false if it had been used before.
    pub async fn use_sign_in_link(&self, nonce: &str, expires_at: Time) -> anyhow::Result<bool> {
        let mut write = Write::default();
        // As a guard, the insert fails the write unless it adds a row. So of two requests with one link, one fails.
        write.guard("INSERT INTO used_sign_in_links VALUES ($1, $2) ON CONFLICT DO NOTHING", args![nonce, expires_at]);

        // Expired links are forgotten a day late, so that a clock that is set back revives none.
        let long_expired = expires_at - TimeDelta::days(1);
        write.statement("DELETE FROM used_sign_in_links WHERE expires_at < $1", args![long_expired]);

        match self.write(write).await {
            Ok(()) => Ok(true),
            Err(error) if error.is::<Fenced>() => Ok(false),
            Err(error) => Err(error),
        }
    }
}
