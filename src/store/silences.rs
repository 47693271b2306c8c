//! Reads and writes silences.

use super::{
    counter::Counter,
    encoding::{from_json, to_json},
    error::Result,
    records::Records,
    write::{Write, args},
};
use crate::{incidents::Silence, model::Time};

impl Records {
    /// Lists the silences that are active or still to come.
    pub async fn silences(&self, now: Time) -> Result<Vec<Silence>> {
        let sql = "SELECT body FROM silences WHERE ends_at > $1 ORDER BY id";
        let bodies: Vec<String> = sqlx::query_scalar(sql).bind(now.timestamp_millis()).fetch_all(&self.pool).await?;
        bodies.iter().map(|body| from_json(body)).collect()
    }
}

impl Write {
    pub fn silence(&mut self, id: i64, silence: &Silence) {
        let sql = "INSERT INTO silences VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
        self.statement(sql, args![id, silence.until, to_json(silence)]);
        self.use_id(Counter::Silence, id);
    }

    pub fn unsilence(&mut self, id: i64) {
        self.statement("DELETE FROM silences WHERE id = $1", args![id]);
    }
}
