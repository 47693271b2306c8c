//! Sharing a PostgreSQL store: who is alive, and who holds which lease.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::{Mutex, MutexGuard};
use sqlx::any::AnyConnectOptions;

use super::{
    Result, WriteFailure, from_json,
    lease::{Grant, Grants, Lease, Term},
    pool::Pool,
    postgres, to_json,
};
use crate::time;

/// An instance that has not been heard from for this long has lost its leases.
const LIFE: Duration = Duration::from_secs(8);
/// It stops relying on them this much sooner.
const MARGIN: Duration = Duration::from_secs(1);
const BLIND_AFTER: Duration = Duration::from_secs(5);
const ANSWER_WITHIN: Duration = Duration::from_secs(4);

/// What an instance tells the others about itself.
#[derive(Debug, Clone, PartialEq)]
pub struct Member {
    pub id: String,
    pub address: String,
    pub digest: String,
    pub pinned: Vec<String>,
}

pub struct Cluster {
    pub id: Arc<str>,
    pub(super) pool: Pool,
    /// Its own connection, so that a busy instance is not taken for a dead one.
    pulse: Pool,
    state: Mutex<State>,
}

struct State {
    term: Arc<Term>,
    grants: Grants,
    failure: Option<WriteFailure>,
    /// Since when it has been trying to read, and what went wrong last.
    unread: Option<(Instant, String)>,
}

impl Cluster {
    pub(super) fn new(pool: Pool, options: AnyConnectOptions) -> Cluster {
        let state = State { term: Term::until(Instant::now()), grants: Grants::default(), failure: None, unread: None };
        let id = uuid::Uuid::new_v4().simple().to_string().into();
        Cluster { id, pool, pulse: postgres::pool(options, 1, ANSWER_WITHIN), state: state.into() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Whoever last had this node's address is dead, since we have it now, and need not be waited for.
    pub async fn remove_previous_at(&self, address: &str) -> Result<()> {
        let sql = "DELETE FROM instances WHERE seat = $1 OR expires_at < roundsman_now() - 3600000";
        sqlx::query(sql).bind(address).execute(&self.pulse).await.map(drop)
    }

    /// Says that this instance is alive, unless it cannot read the store and so cannot do its work.
    pub async fn heartbeat(&self, me: &Member) -> Result<()> {
        let sql = "INSERT INTO instances VALUES ($1, $2, $3, $4, roundsman_now() + $5) ON CONFLICT (id) DO UPDATE SET \
                   digest = $3, pinned = $4, expires_at = excluded.expires_at";
        let (began, query) = (Instant::now(), sqlx::query(sql).bind(&me.id).bind(&me.address).bind(&me.digest));
        let unread = self.state().unread.clone().filter(|(since, _)| since.elapsed() > BLIND_AFTER);
        let renewed = match unread {
            Some((_, cause)) => Err(sqlx::Error::InvalidArgument(cause)),
            None => query.bind(to_json(&me.pinned)).bind(LIFE.as_millis() as i64).execute(&self.pulse).await.map(drop),
        };
        let mut state = self.state();
        let since = state.failure.take().map(|earlier| earlier.since);
        match &renewed {
            Ok(()) if state.term.extend(began + LIFE - MARGIN) => {}
            Ok(()) => state.term = Term::until(began + LIFE - MARGIN),
            Err(error) => {
                let cause = postgres::describe(error);
                if since.is_none() && !self.pulse.connections.is_closed() {
                    tracing::error!("cannot write to the store: {cause}");
                }
                state.failure = Some(WriteFailure { since: since.unwrap_or_else(time::now), cause });
            }
        }
        renewed
    }

    /// Times the reads on which this instance's work depends.
    pub async fn while_reading(&self, reads: impl Future<Output = Result<()>>) {
        let since =
            self.state().unread.get_or_insert_with(|| (Instant::now(), "the database does not answer".into())).0;
        let outcome = postgres::within(LIFE, reads).await;
        self.state().unread = outcome.err().map(|error| (since, postgres::describe(&error)));
    }

    pub(super) async fn leave(&self) {
        self.state().grants = Grants::default();
        // First, or a last beat could bring us back.
        self.pulse.connections.close().await;
        let _ = sqlx::query("DELETE FROM instances WHERE id = $1").bind(&*self.id).execute(&self.pool).await;
    }

    pub(super) fn failure(&self) -> Option<WriteFailure> {
        self.state().failure.clone()
    }

    /// How long this instance has been in unbroken contact with the store.
    pub fn steady_for(&self) -> Duration {
        self.state().term.age()
    }

    pub(super) fn lease(&self, name: &str) -> Option<Lease> {
        Some(Lease(self.state().grants.held.get(name).cloned())).filter(|lease| lease.0.is_some() && lease.is_current())
    }

    /// The next `hold` gains it anew, if it is still ours.
    pub fn doubt(&self, lease: &Lease) {
        lease.0.iter().for_each(|grant| drop(self.state().grants.held.remove(&grant.name)));
    }

    pub async fn members(&self) -> Result<Vec<Member>> {
        let query = sqlx::query_as("SELECT id, seat, digest, pinned FROM live_instances ORDER BY seat, id");
        let member = |(id, address, digest, pinned): (_, _, _, String)| {
            Ok(Member { id, address, digest, pinned: from_json(&pinned)? })
        };
        query.fetch_all(&self.pool).await?.into_iter().map(member).collect()
    }

    /// How many leases each instance has.
    pub async fn loads(&self) -> Result<HashMap<String, i64>> {
        let query = sqlx::query_as("SELECT owner, COUNT(*) FROM leases GROUP BY owner");
        Ok(query.fetch_all(&self.pool).await?.into_iter().collect())
    }

    /// Takes those of the wanted leases that no live instance has, and gives back the others. The
    /// ones that it returns are new to us, and may be used once they are passed to `accept`.
    pub async fn hold(&self, wanted: &HashSet<&str>) -> Result<Vec<Lease>> {
        let term = self.state().term.clone();
        let sql = "SELECT name, epoch FROM leases WHERE owner = $1";
        let mut ours: HashMap<String, i64> =
            sqlx::query_as(sql).bind(&*self.id).fetch_all(&self.pool).await?.into_iter().collect();
        let mut lacking: Vec<&str> = wanted.iter().copied().filter(|name| !ours.contains_key(*name)).collect();
        if !lacking.is_empty() {
            // In one order, or two instances could deadlock. A lease in use is not even locked.
            lacking.sort_unstable();
            let take = "INSERT INTO leases SELECT name, $1, nextval('epochs') FROM json_array_elements_text($2::json) AS wanted (name) \
                        WHERE name NOT IN (SELECT name FROM leases WHERE owner IN (SELECT id FROM live_instances)) \
                        ON CONFLICT (name) DO UPDATE SET owner = $1, epoch = excluded.epoch \
                        WHERE leases.owner NOT IN (SELECT id FROM live_instances) RETURNING name, epoch";
            ours.extend(
                sqlx::query_as::<_, (String, i64)>(take)
                    .bind(&*self.id)
                    .bind(to_json(&lacking))
                    .fetch_all(&self.pool)
                    .await?,
            );
        }
        let (gained, idle) = {
            let Grants { held, retiring } = &mut self.state().grants;
            held.retain(|name, grant| ours.get(name) == Some(&grant.epoch) && grant.term.is_current());
            retiring.extend(held.extract_if(|name, _| !wanted.contains(name.as_str())));
            retiring.retain(|_, grant| Arc::strong_count(grant) > 1);
            let unused = ours.into_iter().filter(|(name, _)| !held.contains_key(name) && !retiring.contains_key(name));
            unused.partition::<Vec<_>, _>(|(name, _)| wanted.contains(name.as_str()))
        };
        if !idle.is_empty() {
            let give_back =
                "DELETE FROM leases WHERE owner = $1 AND name IN (SELECT json_array_elements_text($2::json))";
            let names: Vec<String> = idle.into_iter().map(|(name, _)| name).collect();
            sqlx::query(give_back).bind(&*self.id).bind(to_json(&names)).execute(&self.pool).await?;
        }
        let grant =
            |(name, epoch)| Lease(Some(Grant { name, owner: self.id.clone(), epoch, term: term.clone() }.into()));
        Ok(gained.into_iter().filter(|_| term.is_current()).map(grant).collect())
    }

    /// Returns their names.
    pub fn accept(&self, gained: Vec<Lease>) -> Vec<String> {
        let grants = gained.into_iter().filter_map(|lease| lease.0);
        let held = &mut self.state().grants.held;
        grants.map(|grant| (grant.name.clone(), held.insert(grant.name.clone(), grant)).0).collect()
    }

    pub async fn renew_run(&self, run: &str, lease_ms: i64) -> Result<()> {
        let sql = "INSERT INTO run_leases VALUES ($1, $2, roundsman_now() + $3) \
                   ON CONFLICT (run) DO UPDATE SET instance = $2, expires_at = excluded.expires_at";
        sqlx::query(sql).bind(run).bind(&*self.id).bind(lease_ms).execute(&self.pool).await.map(drop)
    }

    /// The milliseconds that a run's lease has left, and the instance that last renewed it if that is alive.
    pub async fn run_lease(&self, run: &str) -> Result<(i64, Option<String>)> {
        let sql = "SELECT r.expires_at - roundsman_now(), i.id FROM run_leases r \
                   LEFT JOIN live_instances i ON i.id = r.instance WHERE run = $1";
        Ok(sqlx::query_as(sql).bind(run).fetch_optional(&self.pool).await?.unwrap_or((i64::MIN, None)))
    }
}
