//! Being one of several instances: taking a share of the duties, and learning what the others did.

mod assignment;
mod first_seen;
mod shared;

pub use shared::Renewer;

use std::{
    collections::HashSet,
    net::SocketAddr,
    sync::{Arc, Weak, atomic::Ordering},
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use futures_util::{StreamExt, TryStreamExt};
use tokio::{sync::mpsc, time::MissedTickBehavior};

use super::{
    Engine,
    cluster::{assignment::Assignment, first_seen::FirstSeen},
};
use crate::{
    config::Config,
    store::{self, Cluster, LeaseKey, Member},
    time,
};

const EVERY: Duration = Duration::from_secs(1);
const READS_AT_ONCE: usize = 4;

/// About the jobs and tasks that are this instance's.
#[derive(Default)]
pub struct ClusterUpdate {
    pub gained: HashSet<Arc<str>>,
    /// By another instance.
    pub changed: HashSet<Arc<str>>,
}

/// Who else there is, as of the last look.
#[derive(Clone, Default)]
pub struct ClusterView {
    /// Ours: the node, and the address that it listens on. `None` for a single run.
    pub address: Option<String>,
    pub members: Vec<Member>,
    /// During a change of configuration, what one instance lacks may be another's.
    pub agrees: bool,
}

#[derive(Default)]
pub(super) struct Membership {
    cluster_view: ClusterView,
    /// The configuration that `cluster_view.agrees` is about.
    compared: Weak<Config>,
    is_leaving: bool,
    assignment: Option<(Arc<Config>, Arc<Assignment>)>,
    /// Every duty that our configuration has had since the start.
    known: HashSet<String>,
    /// The pinned duties whose node is away.
    unplaced: FirstSeen,
    /// The jobs and sinks that the store has, and no live instance.
    unclaimed: FirstSeen,
    followers: Vec<mpsc::UnboundedSender<Arc<ClusterUpdate>>>,
}

impl Membership {
    fn agrees(&self, config: &Arc<Config>) -> bool {
        self.cluster_view.agrees && self.compared.as_ptr() == Arc::as_ptr(config)
    }
}

pub(super) type SharedMembership = Mutex<Membership>;

async fn every_second<F: Future<Output = ()>>(work: impl Fn() -> F) {
    let mut ticks = tokio::time::interval_at(tokio::time::Instant::now() + EVERY, EVERY);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        work().await;
    }
}

impl Engine {
    /// Takes up this instance's duties. A daemon gives the address that it listens on.
    pub async fn join(self: &Arc<Self>, address: Option<SocketAddr>) -> store::Result<()> {
        if let Some(cluster) = self.store.cluster() {
            let address = address.map(|address| format!("{}/{address}", self.node));
            self.membership.lock().cluster_view.address.clone_from(&address);
            cluster.remove_previous_at(address.as_deref().unwrap_or(&cluster.id)).await?;
            cluster.heartbeat(&self.member_info(cluster).0).await?;
            self.sync(cluster).await?;
            self.catch_up_all().await?;
            tokio::spawn(self.clone().stay_in_sync(address.is_some()));
        }
        self.review_all().await;
        Ok(())
    }

    /// A single run keeps what it has, and only stays alive.
    async fn stay_in_sync(self: Arc<Self>, is_daemon: bool) {
        let Some(cluster) = self.store.cluster() else { return };
        let heartbeat = async || drop(cluster.heartbeat(&self.member_info(cluster).0).await);
        let look = async || cluster.while_reading(self.sync(cluster)).await;
        let catch_up = async || drop(self.catch_up_all().await);
        if is_daemon {
            tokio::join!(every_second(&heartbeat), every_second(&look), every_second(&catch_up));
        }
        every_second(&heartbeat).await;
    }

    /// Hands the jobs over as their runs end. The sinks are kept for the last deliveries.
    pub fn begin_leaving(&self) {
        self.membership.lock().is_leaving = true;
    }

    pub fn follow(&self) -> mpsc::UnboundedReceiver<Arc<ClusterUpdate>> {
        let (sender, news) = mpsc::unbounded_channel();
        self.membership.lock().followers.push(sender);
        news
    }

    /// `None` if the store is ours alone.
    pub fn cluster_view(&self) -> Option<ClusterView> {
        let membership = self.store.cluster().map(|_| self.membership.lock())?;
        Some(ClusterView { agrees: membership.agrees(&self.config()), ..membership.cluster_view.clone() })
    }

    pub fn holds_lease(&self, lease_key: LeaseKey<'_>) -> bool {
        self.store.lease(lease_key).is_some()
    }

    /// For a job or sink that our configuration lacks. One that it never had may be new, and the
    /// instance that has it may only be restarting.
    pub fn is_removed(&self, lease_key: LeaseKey<'_>) -> bool {
        let (name, grace, membership) = (lease_key.name(), self.grace(), self.membership.lock());
        let is_gone =
            || membership.known.contains(&name) || membership.unclaimed.has_lasted(&name, grace, Instant::now());
        self.store.cluster().is_none() || (membership.agrees(&self.config()) && is_gone())
    }

    fn grace(&self) -> Duration {
        self.config().settings.startup_grace().to_std()
    }

    fn member_info(&self, cluster: &Cluster) -> (Member, Arc<Assignment>) {
        let (config, mut membership) = (self.config(), self.membership.lock());
        let Membership { assignment, known, cluster_view, is_leaving, .. } = &mut *membership;
        assignment.take_if(|(of, _)| !Arc::ptr_eq(of, &config));
        let (_, assignment) = assignment.get_or_insert_with(|| {
            let assignment = Assignment::of(&config);
            known.extend(assignment.names().map(str::to_owned));
            (config.clone(), assignment.into())
        });
        let id = cluster.id.to_string();
        // With a digest of its own, an instance is nobody's peer, and is left no work.
        let digest =
            if cluster_view.address.is_some() && !*is_leaving { assignment.digest.clone() } else { id.clone() };
        let address = cluster_view.address.clone().unwrap_or_else(|| id.clone());
        (Member { id, address, digest, pinned: assignment.pinned_to(&self.node) }, assignment.clone())
    }

    fn wanted<'a>(
        &self,
        cluster: &Cluster,
        me: &Member,
        assignment: &'a Assignment,
        members: &[Member],
    ) -> HashSet<&'a str> {
        let (grace, now, mut membership) = (self.grace(), Instant::now(), self.membership.lock());
        if membership.is_leaving {
            return assignment
                .names()
                .filter(|name| matches!(LeaseKey::named(name), sink @ LeaseKey::Sink(_) if self.holds_lease(sink)))
                .collect();
        }
        let unplaced: HashSet<&str> = assignment.unplaced(me, members).collect();
        membership.unplaced.note(unplaced.iter().copied(), now);
        let is_overdue = |name: &str| membership.unplaced.has_lasted(name, grace, now) && cluster.steady_for() >= grace;
        let mut wanted = assignment.wanted(me, members);
        wanted.retain(|name| !unplaced.contains(name) || is_overdue(name));
        wanted
    }

    async fn sync(&self, cluster: &Cluster) -> store::Result<()> {
        let config = self.config();
        let ((me, assignment), members) = (self.member_info(cluster), cluster.members().await?);
        let gained = cluster.hold(&self.wanted(cluster, &me, &assignment, &members)).await?;
        // Read after the leases were taken, and in place before they are used.
        let versions = cluster.versions().await?;
        let is_newer = |(job, version): &(&String, &i64)| **version > self.cached_job(job).record.lock().1;
        let newer: Vec<&str> = versions.iter().filter(is_newer).map(|(job, _)| job.as_str()).collect();
        let mut records = self.store.jobs(Some(&newer)).await?;
        newer
            .iter()
            .for_each(|job| self.cached_job(job).learn(records.remove(*job).unwrap_or_default(), versions[*job]));
        self.reread_silences().await?;
        self.outbox.sync().await?;

        let cached_jobs = self.all_cached_jobs();
        let changed = cached_jobs.iter().filter(|(job, cached_job)| {
            cached_job.has_news.swap(false, Ordering::Relaxed) && self.holds_lease(LeaseKey::Job(job))
        });
        let mut news =
            ClusterUpdate { changed: changed.map(|(job, _)| job.clone()).collect(), ..ClusterUpdate::default() };
        for name in cluster.accept(gained) {
            match LeaseKey::named(&name) {
                LeaseKey::Job(job) => news.gained.extend([job.into()]),
                LeaseKey::Sink(sink) => self.outbox.resend(sink),
            }
        }
        let strays =
            cached_jobs.iter().filter(|(job, cached_job)| config.profile(job).is_none() && cached_job.is_recorded());
        let mut strays: Vec<String> = strays.map(|(job, _)| LeaseKey::Job(job).name()).collect();
        strays.extend(self.outbox.stranded().iter().map(|sink| LeaseKey::Sink(sink).name()));

        let agrees = members.iter().all(|member| member.digest == me.digest || member.digest == member.id);
        let mut membership = self.membership.lock();
        membership.unclaimed.note(strays.iter().map(String::as_str).filter(|_| agrees), Instant::now());
        if std::mem::replace(&mut membership.cluster_view.agrees, agrees) && !agrees && !membership.is_leaving {
            tracing::info!("another instance has other jobs or sinks; work is spread again once they agree");
        }
        (membership.cluster_view.members, membership.compared) = (members, Arc::downgrade(&config));
        if !news.gained.is_empty() || !news.changed.is_empty() {
            let news = Arc::new(news);
            membership.followers.retain(|follower| follower.send(news.clone()).is_ok());
        }
        Ok(())
    }

    /// The ledgers that reminders and holds follow. One that is locked is about to catch up by itself.
    async fn catch_up_all(&self) -> store::Result<()> {
        let (config, mut behind) = (self.config(), self.all_cached_jobs());
        behind.retain(|(job, cached_job)| {
            cached_job.version.load(Ordering::Relaxed) < cached_job.record.lock().1
                && (self.holds_lease(LeaseKey::Job(job)) || config.depended_on.contains_key(&**job))
        });
        let catch_up = |(job, cached_job): (Arc<str>, Arc<super::CachedJob>)| async move {
            let Ok(mut job_state) = cached_job.job_state.try_lock() else { return Ok(()) };
            let version = cached_job.record.lock().1;
            self.catch_up(&job, &cached_job, &mut job_state, version).await
        };
        futures_util::stream::iter(behind).map(Ok).try_for_each_concurrent(READS_AT_ONCE, catch_up).await?;
        if self.holds_lease(LeaseKey::Job(&config.own.name)) {
            self.retire_removed().await;
        }
        Ok(())
    }

    pub(super) async fn reread_silences(&self) -> store::Result<()> {
        let _in_order = self.silencing.lock().await;
        let silences = self.store.silences(time::now()).await?;
        self.holds.lock().set_silences(silences);
        Ok(())
    }
}
