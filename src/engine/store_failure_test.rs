//! The state in memory follows the store, even when the store refuses a commit and cannot be read either.

use std::{sync::Arc, time::Duration};

use sqlx::{Connection, SqliteConnection};

use super::Engine;
use crate::{
    config::{self, Needs, Profile},
    model::{Finding, Verdict},
};

const CONFIG: &str = r#"
store = "sqlite:store.db"

[sinks.oncall]
kind = "log"

[jobs.backups]
kind     = "staleness"
interval = "1d"
source   = { kind = "inline", items = [] }
"#;

struct Fixture {
    engine: Arc<Engine>,
    profile: Arc<Profile>,
    /// A second connection to the store, with which a test breaks it.
    database: SqliteConnection,
    _folder: tempfile::TempDir,
}

impl Fixture {
    /// An engine whose store has one open incident, about the subject `db`.
    async fn with_open_incident() -> Fixture {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("roundsman.toml");
        std::fs::write(&path, CONFIG).unwrap();
        let config = config::load(&path, Needs::Everything).unwrap_or_else(|problems| panic!("{problems}"));
        let profile = config.profile("backups").unwrap().clone();
        let url = format!("sqlite:{}", config.store.display());
        let engine = Engine::open(config, "node".into()).await.unwrap();
        let database = SqliteConnection::connect(&url).await.unwrap();

        let fixture = Fixture { engine, profile, database, _folder: folder };
        fixture.observe(Verdict::Fail, "stale").await.commit(&fixture.profile, None).await.unwrap();
        fixture
    }

    /// A transaction that has taken in a finding about `db`, and is not committed yet.
    async fn observe(&self, verdict: Verdict, reason: &'static str) -> super::JobTransaction<'_> {
        let finding = Finding::new("db", verdict, reason, String::new());
        let mut transaction = self.engine.begin(&self.profile.name).await;
        transaction.apply(&self.profile, 1, |job_state, context| Some(job_state.observe(finding, None, context)));
        transaction
    }

    async fn open_reason(&self) -> Option<String> {
        self.engine.begin(&self.profile.name).await.job_state().open_reason("db").map(str::to_owned)
    }

    async fn execute(&mut self, sql: &'static str) {
        sqlx::query(sql).execute(&mut self.database).await.unwrap();
    }

    /// Each stored incident as its id, and how it ended.
    async fn incidents(&mut self) -> Vec<(i64, Option<String>)> {
        sqlx::query_as("SELECT id, ended_as FROM incidents ORDER BY id").fetch_all(&mut self.database).await.unwrap()
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_open_incident_outlives_a_refused_commit_and_a_failed_read() {
    let mut fixture = Fixture::with_open_incident().await;

    fixture.execute("ALTER TABLE subjects RENAME TO subjects_away").await;
    let refused = fixture.observe(Verdict::Pass, "fresh").await.commit(&fixture.profile, None).await;
    assert!(refused.is_err());
    let while_unreadable = tokio::time::timeout(Duration::from_millis(200), fixture.open_reason()).await;
    assert!(while_unreadable.is_err(), "no transaction may begin on a state that the store does not have");

    fixture.execute("ALTER TABLE subjects_away RENAME TO subjects").await;
    assert_eq!(fixture.open_reason().await.as_deref(), Some("stale"));
    fixture.observe(Verdict::Pass, "fresh").await.commit(&fixture.profile, None).await.unwrap();
    assert_eq!(fixture.incidents().await, [(1, Some("resolved".into()))]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dropped_transaction_leaves_no_trace() {
    let mut fixture = Fixture::with_open_incident().await;

    drop(fixture.observe(Verdict::Pass, "fresh").await);

    assert_eq!(fixture.open_reason().await.as_deref(), Some("stale"));
    assert_eq!(fixture.incidents().await, [(1, None)]);
}
