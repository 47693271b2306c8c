//! Which sign-in links have been used. The store knows, so that a link works once across restarts and instances.

use super::{Fenced, Store, Write, write::args};
use crate::model::Time;

impl Store {
    /// Marks a link as used. Returns false if it had been used before.
    pub async fn use_sign_in_link(&self, nonce: &str, expires_at: Time) -> anyhow::Result<bool> {
        let mut write = Write::default();
        // As a guard, the insert refuses the write unless it adds a row.
        write
            .guards
            .push(("INSERT INTO used_sign_in_links VALUES ($1, $2) ON CONFLICT DO NOTHING", args![nonce, expires_at]));
        // A day late, so that a clock that is set back revives no link.
        let long_expired = expires_at - chrono::TimeDelta::days(1);
        write.statement("DELETE FROM used_sign_in_links WHERE expires_at < $1", args![long_expired]);
        match self.write(write).await {
            Ok(()) => Ok(true),
            Err(error) if error.is::<Fenced>() => Ok(false),
            Err(error) => Err(error),
        }
    }
}
