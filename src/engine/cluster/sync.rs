//! Joins the cluster, and then follows it: the heartbeat, the leases, and the other instances' changes.

use std::{
    collections::{BTreeSet, HashSet},
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::{StreamExt, TryStreamExt};
use tokio::time::MissedTickBehavior;

use super::{ClusterUpdate, assignment::Assignment};
use crate::{
    config::Config,
    engine::{Engine, Loop, cached_job::CachedJob},
    store::{self, Cluster, LeaseKey, Member},
};

const SYNC_INTERVAL: Duration = Duration::from_secs(1);
const RELOADS_AT_ONCE: usize = 4;

impl Engine {
    /// Repeats `work` for ever, the first time after one interval.
    async fn every_second<F: Future<Output = ()>>(&self, work: impl Fn() -> F) {
        let watch = self.loops.watch(Loop::ClusterSync);
        let mut ticks = tokio::time::interval_at(tokio::time::Instant::now() + SYNC_INTERVAL, SYNC_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            watch.begin_round();
            ticks.tick().await;
            work().await;
        }
    }

    /// Takes up this instance's share of the work, which on SQLite is all of it.
    /// A daemon gives the address that it listens on, and `run --once` gives none.
    pub async fn join(self: &Arc<Self>, listen: Option<SocketAddr>) -> store::Result<()> {
        if let Some(cluster) = self.store.cluster() {
            let address = listen.map(|listen| format!("{}/{listen}", self.node));
            self.membership.lock().view.address.clone_from(&address);
            // An earlier process at this address is dead, since this one has its port. Its leases need not run out first.
            cluster.remove_previous_at(address.as_deref().unwrap_or(&cluster.id)).await?;
            self.send_heartbeat(cluster).await?;
            self.sync(cluster).await?;
            self.reload_changed_jobs().await?;
            tokio::spawn(self.clone().stay_in_sync(address.is_some()));
        }
        self.review_all().await;
        Ok(())
    }

    /// The three loops are separate, so that a slow read never delays the heartbeat that keeps the leases.
    /// Each ignores its errors: it tries again in a second, and the store reports its own failure.
    async fn stay_in_sync(self: Arc<Self>, is_daemon: bool) {
        let Some(cluster) = self.store.cluster() else { return };
        let heartbeat = async || drop(self.send_heartbeat(cluster).await);
        let sync = async || cluster.while_reading(self.sync(cluster)).await;
        let reload = async || drop(self.reload_changed_jobs().await);
        if is_daemon {
            tokio::join!(self.every_second(&heartbeat), self.every_second(&sync), self.every_second(&reload));
        } else {
            // `run --once` keeps the leases that it took when it joined.
            self.every_second(&heartbeat).await;
        }
    }

    async fn send_heartbeat(&self, cluster: &Cluster) -> store::Result<()> {
        let (me, _) = self.describe_self(cluster, &self.config());
        cluster.heartbeat(&me).await
    }

    fn describe_self(&self, cluster: &Cluster, config: &Arc<Config>) -> (Member, Arc<Assignment>) {
        let mut membership = self.membership.lock();
        let assignment = membership.assignment(config);
        let me = membership.member_info(&cluster.id, &self.node, &assignment);
        (me, assignment)
    }

    /// Takes and gives up leases, reads what other instances have changed, and tells the subscribers.
    async fn sync(&self, cluster: &Cluster) -> store::Result<()> {
        let config = self.config();
        let (me, assignment) = self.describe_self(cluster, &config);
        let members = cluster.members().await?;
        let gained = cluster.reconcile_leases(&self.wanted_leases(cluster, &me, &assignment, &members)).await?;

        // These are read after the leases were taken, so that the previous owner's last commit is seen.
        // The new leases are accepted only afterwards, so that no job runs on an old record.
        self.read_changed_records(cluster).await?;
        self.reread_silences().await?;
        self.outbox.sync().await?;

        let cached_jobs = self.all_cached_jobs();
        let mut update = ClusterUpdate::default();
        for (job, cached_job) in &cached_jobs {
            let has_changed = cached_job.take_unseen_change();
            if has_changed && self.holds_lease(LeaseKey::Job(job)) {
                update.changed.insert(job.clone());
            }
        }
        for lease in cluster.accept(gained) {
            match LeaseKey::parse(&lease) {
                LeaseKey::Job(job) => {
                    update.gained.insert(job.into());
                }
                LeaseKey::Sink(sink) => self.outbox.resend(sink),
            }
        }

        let mut unconfigured = Vec::new();
        for (job, cached_job) in &cached_jobs {
            if config.profile(job).is_none() && cached_job.is_recorded() {
                unconfigured.push(LeaseKey::Job(job).name());
            }
        }
        unconfigured.extend(self.outbox.stranded().iter().map(|sink| LeaseKey::Sink(sink).name()));

        {
            let mut membership = self.membership.lock();
            membership.note_members(&me, members.clone(), &config, &unconfigured, Instant::now());
            membership.publish(update);
        }
        self.compare_configurations(cluster, &me, members, &config).await
    }

    /// Finds out what differs between the instances. The store is asked only when a digest or an instance is new.
    async fn compare_configurations(
        &self,
        cluster: &Cluster,
        me: &Member,
        mut instances: Vec<Member>,
        config: &Config,
    ) -> store::Result<()> {
        // This instance's own row may be from before its last reload.
        instances.retain(|member| member.id != me.id);
        instances.push(me.clone());
        instances.retain(Member::takes_work);

        let is_compared = self.membership.lock().drift.has_compared(&instances);
        if !is_compared {
            let digests: BTreeSet<&str> = instances.iter().map(|member| member.digest.as_str()).collect();
            let mut configurations = Vec::new();
            if digests.len() > 1 {
                cluster.publish_definitions(me, &config.settings.digests).await?;
                for digest in digests {
                    // The other instance publishes at its next sync.
                    let Some(configuration) = cluster.definitions(digest).await? else { return Ok(()) };
                    configurations.push(configuration);
                }
            }
            self.membership.lock().drift.compare(instances, &configurations, Instant::now());
        }

        let grace = config.settings.startup_grace().to_std();
        let mut membership = self.membership.lock();
        membership.view.agreement = membership.drift.agreement(grace, Instant::now());
        Ok(())
    }

    /// The names of the leases that this instance should hold now.
    fn wanted_leases<'a>(
        &self,
        cluster: &Cluster,
        me: &Member,
        assignment: &'a Assignment,
        members: &[Member],
    ) -> HashSet<&'a str> {
        let grace = self.config().settings.startup_grace().to_std();
        let mut membership = self.membership.lock();
        if membership.is_leaving {
            // The sinks are kept for the last deliveries.
            let is_own_sink =
                |name: &&str| matches!(LeaseKey::parse(name), sink @ LeaseKey::Sink(_) if self.holds_lease(sink));
            return assignment.names().filter(is_own_sink).collect();
        }

        // Work that is pinned to an absent node is taken over only to report it as undone. That waits until the node
        // has had time to restart, and time to come back after an outage of the store.
        let node_away: HashSet<&str> = assignment.unplaced(me, members).collect();
        let awaiting_node = membership.awaiting_node(&node_away, grace, Instant::now());
        let left_to_node = if cluster.reachable_for() < grace { node_away } else { awaiting_node };

        let mut wanted = assignment.wanted(me, members);
        wanted.retain(|name| !left_to_node.contains(name));
        wanted
    }

    async fn read_changed_records(&self, cluster: &Cluster) -> store::Result<()> {
        let mut versions = cluster.versions().await?;
        versions.retain(|job, version| *version > self.cached_job(job).record_version());
        let changed_jobs: Vec<&str> = versions.keys().map(String::as_str).collect();
        let mut records = self.store.jobs(Some(&changed_jobs)).await?;
        for (job, version) in &versions {
            // A job that another instance has retired has no record any more.
            let record = records.remove(job).unwrap_or_default();
            self.cached_job(job).set_record_from_store(record, *version);
        }
        Ok(())
    }

    /// Reloads the out-of-date states that reminders and holds are worked out from: those of this instance's jobs,
    /// and of jobs that others depend on.
    async fn reload_changed_jobs(&self) -> store::Result<()> {
        let config = self.config();
        let mut out_of_date = self.all_cached_jobs();
        out_of_date.retain(|(job, cached_job)| {
            let is_needed = || self.holds_lease(LeaseKey::Job(job)) || config.depended_on.contains_key(&**job);
            cached_job.state_version() < cached_job.record_version() && is_needed()
        });
        let reload = |(job, cached_job): (Arc<str>, Arc<CachedJob>)| async move {
            // Whoever holds the lock is about to reload the state.
            let Ok(mut job_state) = cached_job.job_state.try_lock() else { return Ok(()) };
            self.reload_if_stale(&job, &cached_job, &mut job_state, cached_job.record_version()).await
        };
        futures_util::stream::iter(out_of_date).map(Ok).try_for_each_concurrent(RELOADS_AT_ONCE, reload).await?;

        // The instance that watches roundsman itself also does this for the whole cluster.
        if self.holds_lease(LeaseKey::Job(&config.own_profile.name)) {
            self.retire_removed_jobs().await;
        }
        Ok(())
    }
}
