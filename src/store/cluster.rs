//! Shares a PostgreSQL store between instances: which of them are alive, and which holds each lease.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    counter::Counter,
    encoding::{from_json, to_json},
    error::{NO_ANSWER, Result, WriteFailure, describe},
    lease::{Grant, Grants, Lease, Term},
    pool::{Pool, with_timeout},
    postgres,
};
use crate::time;

/// An instance that has sent no heartbeat for this long counts as dead, and others may take its leases.
const INSTANCE_TTL: Duration = Duration::from_secs(8);
/// An instance stops using its leases this much sooner, so that it has stopped before another starts.
const SAFETY_MARGIN: Duration = Duration::from_secs(1);
/// An instance that has been unable to read for this long stops its heartbeats, so that others take over its work.
const MAX_READ_OUTAGE: Duration = Duration::from_secs(5);
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(4);

/// What an instance tells the others about itself.
#[derive(Debug, Clone, PartialEq)]
pub struct Member {
    pub id: String,
    /// Its node, and the address that it listens on.
    pub address: String,
    /// Instances with the same digest have the same jobs, rules and sinks, and share the work out.
    pub digest: String,
    /// The leases that are pinned to its node.
    pub pinned: Vec<String>,
}

impl Member {
    /// An instance that is leaving, or that runs only once, has its id as its digest, and so shares with nobody.
    pub fn takes_work(&self) -> bool {
        self.digest != self.id
    }
}

/// The `definitions` column. It names its digest, because it is not written again at every reload.
#[derive(Serialize, Deserialize)]
struct Definitions<T> {
    digest: String,
    tables: T,
}

#[derive(sqlx::FromRow)]
struct MemberRow {
    id: String,
    #[sqlx(rename = "seat")]
    address: String,
    digest: String,
    pinned: String,
}

/// This instance's membership of the cluster.
pub struct Cluster {
    /// This instance's id, which is new at each start.
    pub id: Arc<str>,
    pub(super) pool: Pool,
    /// Heartbeats have a connection of their own, so that a busy instance is not taken for a dead one.
    heartbeat_pool: Pool,
    state: Mutex<State>,
}

struct State {
    term: Arc<Term>,
    grants: Grants,
    heartbeat_failure: Option<WriteFailure>,
    /// This is set from the start of a read until one succeeds.
    pending_read: Option<PendingRead>,
}

struct PendingRead {
    since: Instant,
    last_error: String,
}

/// The leases that the store lists as ours, but under which no work is going on.
#[derive(Default)]
struct UnusedLeases {
    /// The epoch of each that is wanted, by name.
    wanted: Vec<(String, i64)>,
    unwanted: Vec<String>,
}

impl Cluster {
    pub(super) fn new(pool: Pool, options: postgres::Options) -> Cluster {
        let state = State {
            // The first term has already lapsed: no lease may be used before the first heartbeat.
            term: Term::until(Instant::now()),
            grants: Grants::default(),
            heartbeat_failure: None,
            pending_read: None,
        };
        Cluster {
            id: uuid::Uuid::new_v4().simple().to_string().into(),
            pool,
            heartbeat_pool: postgres::pool(options, 1, HEARTBEAT_TIMEOUT),
            state: Mutex::new(state),
        }
    }

    /// Removes the instance that last had our address, and any that expired over an hour ago.
    /// We could bind the address, so that instance is dead, and its leases need not be waited for.
    pub async fn remove_previous_at(&self, address: &str) -> Result<()> {
        let sql = "DELETE FROM instances WHERE seat = $1 OR expires_at < roundsman_now() - 3600000";
        sqlx::query(sql).bind(address).execute(&self.heartbeat_pool).await?;
        Ok(())
    }

    /// Says that this instance is alive, which renews all of its leases.
    pub async fn heartbeat(&self, me: &Member) -> Result<()> {
        // The term counts from before the request, so that a slow answer cannot make it outlast the stored row.
        let term_ends = Instant::now() + INSTANCE_TTL - SAFETY_MARGIN;
        let renewed = self.renew_instance(me).await;

        let mut state = self.state.lock();
        let failing_since = state.heartbeat_failure.take().map(|earlier| earlier.since);
        match &renewed {
            Ok(()) => {
                let is_unbroken = state.term.extend(term_ends);
                if !is_unbroken {
                    state.term = Term::until(term_ends);
                }
            }
            Err(error) => {
                let cause = describe(error);
                let has_left = self.heartbeat_pool.connections.is_closed();
                if failing_since.is_none() && !has_left {
                    tracing::error!("cannot write to the store: {cause}");
                }
                let since = failing_since.unwrap_or_else(time::now);
                state.heartbeat_failure = Some(WriteFailure { since, cause });
            }
        }
        renewed
    }

    async fn renew_instance(&self, me: &Member) -> Result<()> {
        // An instance that cannot read cannot do its work, and must not keep that work from the others.
        if let Some(cause) = self.read_outage() {
            return Err(sqlx::Error::InvalidArgument(cause));
        }

        let sql = "INSERT INTO instances VALUES ($1, $2, $3, $4, roundsman_now() + $5) ON CONFLICT (id) DO UPDATE SET \
                   digest = $3, pinned = $4, expires_at = excluded.expires_at";
        sqlx::query(sql)
            .bind(&me.id)
            .bind(&me.address)
            .bind(&me.digest)
            .bind(to_json(&me.pinned))
            .bind(INSTANCE_TTL.as_millis() as i64)
            .execute(&self.heartbeat_pool)
            .await?;
        Ok(())
    }

    /// Returns the latest error if reads have not succeeded for longer than `MAX_READ_OUTAGE`.
    fn read_outage(&self) -> Option<String> {
        let state = self.state.lock();
        let read = state.pending_read.as_ref()?;
        (read.since.elapsed() > MAX_READ_OUTAGE).then(|| read.last_error.clone())
    }

    /// Runs the reads on which this instance's work depends. While they keep failing or hanging, heartbeats stop.
    pub async fn while_reading(&self, reads: impl Future<Output = Result<()>>) {
        let since = self.begin_read();
        let outcome = with_timeout(INSTANCE_TTL, reads).await;
        self.state.lock().pending_read = match outcome {
            Ok(()) => None,
            Err(error) => Some(PendingRead { since, last_error: describe(&error) }),
        };
    }

    /// Marks a read as pending. Returns when the first read since the last success began.
    fn begin_read(&self) -> Instant {
        let mut state = self.state.lock();
        let first_read = || PendingRead { since: Instant::now(), last_error: NO_ANSWER.into() };
        state.pending_read.get_or_insert_with(first_read).since
    }

    /// Removes this instance from the cluster, so that others can take its leases at once.
    pub(super) async fn leave(&self) {
        self.state.lock().grants = Grants::default();
        // Heartbeats are stopped first, or a last one could insert the row again.
        self.heartbeat_pool.connections.close().await;
        let _ = sqlx::query("DELETE FROM instances WHERE id = $1").bind(&*self.id).execute(&self.pool).await;
    }

    pub(super) fn failure(&self) -> Option<WriteFailure> {
        self.state.lock().heartbeat_failure.clone()
    }

    /// Returns how long this instance has been in unbroken contact with the store.
    pub fn reachable_for(&self) -> Duration {
        self.state.lock().term.age()
    }

    /// Returns a lease if this instance holds it and it has not lapsed.
    pub(super) fn lease(&self, name: &str) -> Option<Lease> {
        let state = self.state.lock();
        let grant = state.grants.held.get(name)?;
        grant.term.is_current().then(|| Lease { grant: Some(grant.clone()) })
    }

    /// Stops using a lease. If the store still lists it as ours, the next `hold` returns it as newly gained.
    pub fn stop_using(&self, lease: &Lease) {
        if let Some(grant) = &lease.grant {
            self.state.lock().grants.held.remove(&grant.name);
        }
    }

    /// Lists the live instances.
    pub async fn members(&self) -> Result<Vec<Member>> {
        let sql = "SELECT id, seat, digest, pinned FROM live_instances ORDER BY seat, id";
        let rows: Vec<MemberRow> = sqlx::query_as(sql).fetch_all(&self.pool).await?;

        let mut members = Vec::with_capacity(rows.len());
        for MemberRow { id, address, digest, pinned } in rows {
            members.push(Member { id, address, digest, pinned: from_json(&pinned)? });
        }
        Ok(members)
    }

    /// Stores the details behind this instance's digest, from which the others can tell what differs.
    pub async fn publish_definitions<T: Serialize>(&self, me: &Member, tables: &T) -> Result<()> {
        let definitions = Definitions { digest: me.digest.clone(), tables };
        let sql = "UPDATE instances SET definitions = $2 WHERE id = $1 AND definitions IS DISTINCT FROM $2";
        sqlx::query(sql).bind(&me.id).bind(to_json(&definitions)).execute(&self.pool).await?;
        Ok(())
    }

    /// Returns what an instance has published for a digest, or `None` if none has yet.
    pub async fn definitions<T: DeserializeOwned>(&self, digest: &str) -> Result<Option<T>> {
        let sql = "SELECT definitions FROM instances WHERE definitions::json ->> 'digest' = $1 LIMIT 1";
        let stored: Option<String> = sqlx::query_scalar(sql).bind(digest).fetch_optional(&self.pool).await?;
        let Some(stored) = stored else { return Ok(None) };
        let definitions: Definitions<T> = from_json(&stored)?;
        Ok(Some(definitions.tables))
    }

    /// Returns how many leases each instance has, by its id.
    pub async fn lease_counts(&self) -> Result<HashMap<String, i64>> {
        let rows = sqlx::query_as("SELECT owner, COUNT(*) FROM leases GROUP BY owner").fetch_all(&self.pool).await?;
        Ok(rows.into_iter().collect())
    }

    /// Takes the wanted leases that no live instance has, and gives back ours that are neither wanted nor in use.
    ///
    /// Returns the newly gained leases. They are not used until they are passed to `accept`, so that the caller can
    /// first read what their previous owner stored.
    pub async fn reconcile_leases(&self, wanted: &HashSet<&str>) -> Result<Vec<Lease>> {
        // The term is taken before the queries: if it lapses during them, their answers may be out of date.
        let term = self.state.lock().term.clone();

        let mut owned = self.owned_leases().await?;
        let missing: Vec<&str> = wanted.iter().copied().filter(|name| !owned.contains_key(*name)).collect();
        if !missing.is_empty() {
            owned.extend(self.take_free_leases(missing).await?);
        }

        let unused = self.reconcile_grants(owned, wanted);
        if !unused.unwanted.is_empty() {
            self.give_back(&unused.unwanted).await?;
        }

        let mut gained = Vec::new();
        for (name, epoch) in unused.wanted {
            if !term.is_current() {
                break;
            }
            let grant = Grant { name, owner: self.id.clone(), epoch, term: term.clone() };
            gained.push(Lease { grant: Some(Arc::new(grant)) });
        }
        Ok(gained)
    }

    /// Returns the epoch of each lease that the store lists as ours, by name.
    async fn owned_leases(&self) -> Result<HashMap<String, i64>> {
        let sql = "SELECT name, epoch FROM leases WHERE owner = $1";
        let rows = sqlx::query_as(sql).bind(&*self.id).fetch_all(&self.pool).await?;
        Ok(rows.into_iter().collect())
    }

    /// Takes those of the named leases that no live instance has. Returns the name and the new epoch of each.
    async fn take_free_leases(&self, mut names: Vec<&str>) -> Result<Vec<(String, i64)>> {
        // Every instance locks the rows in the same order, or two could deadlock.
        names.sort_unstable();
        // The first `WHERE` leaves a live owner's rows unlocked, so that its commits do not wait for this statement.
        let sql = "INSERT INTO leases SELECT name, $1, nextval('epochs') \
                   FROM json_array_elements_text($2::json) AS wanted (name) \
                   WHERE name NOT IN (SELECT name FROM leases WHERE owner IN (SELECT id FROM live_instances)) \
                   ON CONFLICT (name) DO UPDATE SET owner = $1, epoch = excluded.epoch \
                   WHERE leases.owner NOT IN (SELECT id FROM live_instances) RETURNING name, epoch";
        sqlx::query_as(sql).bind(&*self.id).bind(to_json(&names)).fetch_all(&self.pool).await
    }

    /// Brings our grants in line with the leases that we own and want. Returns the owned leases that have no grant.
    fn reconcile_grants(&self, owned: HashMap<String, i64>, wanted: &HashSet<&str>) -> UnusedLeases {
        let mut state = self.state.lock();
        let grants = &mut state.grants;

        grants.held.retain(|name, grant| owned.get(name) == Some(&grant.epoch) && grant.term.is_current());

        let no_longer_wanted = grants.held.extract_if(|name, _| !wanted.contains(name.as_str()));
        grants.retiring.extend(no_longer_wanted);
        // The map has one reference to a grant. Any other is a `Lease` under which work is still going on.
        grants.retiring.retain(|_, grant| Arc::strong_count(grant) > 1);

        let mut unused = UnusedLeases::default();
        for (name, epoch) in owned {
            if grants.is_in_use(&name) {
                continue;
            }
            if wanted.contains(name.as_str()) {
                unused.wanted.push((name, epoch));
            } else {
                unused.unwanted.push(name);
            }
        }
        unused
    }

    async fn give_back(&self, names: &[String]) -> Result<()> {
        let sql = "DELETE FROM leases WHERE owner = $1 AND name IN (SELECT json_array_elements_text($2::json))";
        sqlx::query(sql).bind(&*self.id).bind(to_json(&names)).execute(&self.pool).await?;
        Ok(())
    }

    /// Starts using the leases that `hold` returned, and returns their names.
    pub fn accept(&self, gained: Vec<Lease>) -> Vec<String> {
        let mut state = self.state.lock();
        let mut names = Vec::new();
        for grant in gained.into_iter().filter_map(|lease| lease.grant) {
            names.push(grant.name.clone());
            state.grants.held.insert(grant.name.clone(), grant);
        }
        names
    }

    /// Reserves `count` ids that no instance has been given, and returns the first.
    pub(super) async fn reserve_ids(&self, counter: Counter, count: i64) -> Result<i64> {
        // No later commit checks a reservation, so this one is synchronous. If a crash of the server lost it, the
        // same ids would be given out twice.
        let sql = "INSERT INTO counters VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET value = counters.value + $2 \
                   RETURNING value, set_config('synchronous_commit', 'on', true)";
        let last: i64 = sqlx::query_scalar(sql).bind(counter.name()).bind(count).fetch_one(&self.pool).await?;
        Ok(last - count + 1)
    }

    /// Renews the lease of a task's run, on the database's clock.
    pub async fn renew_run(&self, run: &str, lease_ms: i64) -> Result<()> {
        let sql = "INSERT INTO run_leases VALUES ($1, $2, roundsman_now() + $3) \
                   ON CONFLICT (run) DO UPDATE SET instance = $2, expires_at = excluded.expires_at";
        sqlx::query(sql).bind(run).bind(&*self.id).bind(lease_ms).execute(&self.pool).await?;
        Ok(())
    }

    /// Returns the milliseconds that a run's lease has left, and the instance that last renewed it if that is alive.
    /// A run that has no lease counts as long expired.
    pub async fn run_lease(&self, run: &str) -> Result<(i64, Option<String>)> {
        let sql = "SELECT r.expires_at - roundsman_now(), i.id FROM run_leases r \
                   LEFT JOIN live_instances i ON i.id = r.instance WHERE run = $1";
        let row = sqlx::query_as(sql).bind(run).fetch_optional(&self.pool).await?;
        Ok(row.unwrap_or((i64::MIN, None)))
    }
}
