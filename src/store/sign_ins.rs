//! What all instances must know to judge a link or a cookie, also after a restart: which sign-in links have been used,
//! which browsers have signed out, and the salt of the links in alerts.

use chrono::TimeDelta;

use super::{
    error::{Fenced, Result},
    handle::Store,
    records::Records,
    write::{Write, args},
};
use crate::{model::Time, time};

impl Records {
    pub async fn has_signed_out(&self, session: &str) -> Result<bool> {
        let query = sqlx::query("SELECT expires_at FROM ended_sessions WHERE session = $1").bind(session);
        Ok(query.fetch_optional(&self.pool).await?.is_some())
    }

    /// Returns the salt of the links in alerts, if such a link has ever been made.
    pub async fn link_salt(&self) -> Result<Option<String>> {
        sqlx::query_scalar("SELECT salt FROM salts WHERE purpose = 'ack_links'").fetch_optional(&self.pool).await
    }
}

impl Store {
    /// Returns the salt of the links in alerts, and makes it first if there is none.
    pub async fn link_salt_or_new(&self) -> anyhow::Result<String> {
        if let Some(salt) = self.link_salt().await? {
            return Ok(salt);
        }
        let mut write = Write::default();
        let salt = uuid::Uuid::new_v4().simple().to_string();
        write.statement("INSERT INTO salts VALUES ('ack_links', $1) ON CONFLICT DO NOTHING", args![salt]);
        self.write(write).await?;
        // Another instance may have been first.
        Ok(self.link_salt().await?.ok_or(sqlx::Error::RowNotFound)?)
    }

    pub async fn sign_out(&self, session: &str, expires_at: Time) -> anyhow::Result<()> {
        let mut write = Write::default();
        write
            .statement("INSERT INTO ended_sessions VALUES ($1, $2) ON CONFLICT DO NOTHING", args![session, expires_at]);
        write.statement("DELETE FROM ended_sessions WHERE expires_at < $1", args![time::now() - TimeDelta::days(1)]);
        self.write(write).await
    }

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
