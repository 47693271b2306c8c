use super::{Counter, Records, Result, Write, from_json, to_json, write::args};
use crate::{incidents::Silence, model::Time};

impl Records {
    /// Those that are active or still to come.
    pub async fn silences(&self, now: Time) -> Result<Vec<Silence>> {
        let query =
            sqlx::query_scalar("SELECT body FROM silences WHERE ends_at > $1 ORDER BY id").bind(now.timestamp_millis());
        query.fetch_all(&self.pool).await?.iter().map(|body: &String| from_json(body)).collect()
    }
}

impl Write {
    pub fn silence(&mut self, id: i64, silence: &Silence) {
        self.statement(
            "INSERT INTO silences VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
            args![id, silence.until, to_json(silence)],
        );
        self.count(Counter::Silence, id);
    }

    pub fn unsilence(&mut self, id: i64) {
        self.statement("DELETE FROM silences WHERE id = $1", args![id]);
    }
}
