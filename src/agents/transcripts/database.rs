//! Transcripts that are rows of an OpenClaw agent's database.

use std::{collections::HashMap, io::Read, path::Path};

use futures_util::TryStreamExt;
use sqlx::{AssertSqlSafe, Row};

use super::{
    cursor::{Cursor, Cursors},
    follower::Follower,
    json::{self, Record},
    lines,
    scan_state::Scan,
    turn::Conversation,
};
use crate::{
    model::Time,
    sources::{
        Limits,
        sql::{
            describe,
            sqlite::{ReadOnlyDatabase, Snapshot},
        },
    },
    time::from_millis,
};

/// A read holds back its owner's checkpoints, so each is short.
const PAGE: usize = 2000;
/// OpenClaw compresses events of up to 4 MiB.
const LARGEST_EVENT: u64 = 8 << 20;

pub struct AgentDatabase {
    database: ReadOnlyDatabase,
    page_query: String,
}

pub struct Session {
    pub id: String,
    last_seq: i64,
    pub changed_at: Time,
}

pub fn is_database(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "sqlite" || extension == "db")
}

pub fn cursors_of_database(cursors: &Cursors, path: &Path) -> Cursors {
    let prefix = format!("{}#", path.display());
    let own = cursors.range(prefix.clone()..).take_while(|(name, _)| name.starts_with(&prefix));
    own.map(|(name, cursor)| (name.clone(), cursor.clone())).collect()
}

fn event(row: &sqlx::sqlite::SqliteRow) -> Option<Record> {
    let cell = |index| row.try_get_unchecked::<Option<&[u8]>, _>(index).ok().flatten();
    let mut text = cell(1).unwrap_or_default().to_vec();
    if let Some(frame) = cell(2).filter(|_| text.is_empty()) {
        ruzstd::decoding::StreamingDecoder::new(frame).ok()?.take(LARGEST_EVENT).read_to_end(&mut text).ok()?;
    }
    Some(json::read(&lines::shortened(text)))
}

impl AgentDatabase {
    /// Opens the database. Returns `None` if it has no transcripts, as when it only holds an agent's other state.
    pub async fn open(path: &Path, limits: Limits) -> Result<Option<AgentDatabase>, String> {
        let mut database = ReadOnlyDatabase::open(path, 16, limits).await?;
        let Some(columns) = database.columns("transcript_events").await? else {
            let has_sessions = database.has_table_like(&["session", "transcript"]).await?;
            return if has_sessions {
                Err("it keeps sessions in a layout that this roundsman does not know".into())
            } else {
                Ok(None)
            };
        };
        let has = |name: &str| columns.iter().any(|column| column == name);
        if !["session_id", "seq", "event_json", "created_at"].into_iter().all(has) {
            return Err("its table transcript_events has a layout that this roundsman does not know".into());
        }
        let compressed = if has("event_zstd") { "event_zstd" } else { "NULL" };
        let page_query = format!(
            "SELECT seq, event_json, {compressed} FROM transcript_events WHERE session_id = ? AND seq >= ? ORDER BY seq LIMIT {PAGE}"
        );
        Ok(Some(AgentDatabase { database, page_query }))
    }

    /// Lists the sessions, the least recently active first.
    pub async fn sessions(&mut self) -> Result<Vec<Session>, String> {
        let sql = "SELECT s.session_id, s.last, CAST(e.created_at AS INTEGER) \
                   FROM (SELECT session_id, MAX(seq) AS last FROM transcript_events GROUP BY session_id) s \
                   JOIN transcript_events e ON e.session_id = s.session_id AND e.seq = s.last ORDER BY 3";
        let rows: Vec<(String, i64, i64)> =
            sqlx::query_as(sql).fetch_all(&mut self.database.connection).await.map_err(describe)?;
        Ok(rows.into_iter().map(|(id, last_seq, at)| Session { id, last_seq, changed_at: from_millis(at) }).collect())
    }

    /// Maps each session to the key of its chat. A chat keeps its key when its session is reset.
    async fn session_keys(&mut self) -> HashMap<String, String> {
        let query = sqlx::query_as("SELECT session_id, session_key FROM session_windows WHERE session_key IS NOT NULL");
        query.fetch_all(&mut self.database.connection).await.unwrap_or_default().into_iter().collect()
    }

    /// Returns the time of the event before `next`, which changes if the session is replaced.
    async fn mark(&mut self, session: &str, next: u64) -> Result<u64, String> {
        let sql = "SELECT CAST(created_at AS INTEGER) FROM transcript_events WHERE session_id = ? AND seq = ?";
        let query = sqlx::query_scalar(sql).bind(session).bind(next.cast_signed() - 1);
        let created: Option<i64> = query.fetch_optional(&mut self.database.connection).await.map_err(describe)?;
        Ok(created.unwrap_or_default().cast_unsigned())
    }

    /// Gives each event, with the `seq` after its own, while `each` asks for more.
    pub async fn events(
        &mut self,
        session: &str,
        mut next: u64,
        mut each: impl FnMut(&Record, u64) -> bool,
    ) -> Result<(), String> {
        loop {
            let query = sqlx::query(AssertSqlSafe(self.page_query.as_str())).bind(session).bind(next.cast_signed());
            let mut rows = query.fetch(&mut self.database.connection);
            let mut count = 0;
            while let Some(row) = rows.try_next().await.map_err(describe)? {
                let seq: i64 = row.try_get(0).map_err(describe)?;
                next = seq.cast_unsigned() + 1;
                count += 1;
                if !each(&event(&row).unwrap_or(Record::LOST), next) {
                    return Ok(());
                }
            }
            if count < PAGE {
                return Ok(());
            }
        }
    }
}

impl Scan<'_> {
    /// Reads what is new in each session, and returns the new cursors, or `None` if this is no database of transcripts.
    pub(super) async fn read_database(
        &mut self,
        path: &Path,
        owner: Option<&str>,
        earlier: &Cursors,
    ) -> Result<Option<Cursors>, String> {
        let Some(mut agent) = AgentDatabase::open(path, self.limits).await? else { return Ok(None) };
        let keys = agent.session_keys().await;
        let horizon = self.horizon;

        let mut cursors = Cursors::new();
        for session in agent.sessions().await?.into_iter().filter(|session| session.changed_at >= horizon) {
            let name = format!("{}#{}", path.display(), session.id);
            let mut cursor = earlier.get(&name).cloned().unwrap_or_default();
            if cursor.next == 0 || agent.mark(&session.id, cursor.next).await? != cursor.mark {
                let conversation = Conversation::of_agent(owner, keys.get(&session.id).unwrap_or(&session.id));
                cursor = Cursor { conversation, ..Cursor::default() };
            }
            if cursor.next.cast_signed() <= session.last_seq && !self.is_out_of_time() {
                let start = cursor.start();
                let mut follower = Follower::new(self, cursor, true, session.changed_at);
                let take = |record: &Record, next| {
                    follower.take(record, next);
                    !follower.is_out_of_time()
                };
                agent.events(&session.id, start, take).await?;
                cursor = follower.finish(false).0;
                cursor.mark = agent.mark(&session.id, cursor.next).await?;
            }
            cursors.insert(name, cursor);
        }

        // A database that changed during the read is read again next time. What was found is known by its id.
        if agent.database.close().await? != Snapshot::Consistent {
            return Ok(Some(cursors_of_database(earlier, path)));
        }
        Ok(Some(cursors))
    }
}
