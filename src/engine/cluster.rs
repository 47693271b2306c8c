//! Being one of several instances: taking a share of the duties, and learning what the others did.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex, atomic::Ordering},
    time::Duration,
};

use futures_util::{StreamExt, TryStreamExt};
use tokio::{sync::mpsc, time::MissedTickBehavior};

use super::{Engine, lock, shares::Shares};
use crate::{
    config::Config,
    store::{self, Cluster, Duty, Member},
    time,
};

const EVERY: Duration = Duration::from_secs(1);
const READS_AT_ONCE: usize = 4;

/// About the jobs and tasks that are this instance's.
#[derive(Default)]
pub struct News {
    pub gained: HashSet<Arc<str>>,
    /// By another instance.
    pub changed: HashSet<Arc<str>>,
}

/// Who else there is, as of the last look.
#[derive(Clone, Default)]
pub struct Company {
    /// Ours: the node, and the address that it listens on. `None` for a single run.
    pub seat: Option<String>,
    pub members: Vec<Member>,
    /// During a change of configuration, what one instance lacks may be another's.
    pub agrees: bool,
}

#[derive(Default)]
pub(super) struct Membership {
    company: Mutex<Company>,
    shares: Mutex<Option<(Arc<Config>, Arc<Shares>)>>,
    followers: Mutex<Vec<mpsc::UnboundedSender<Arc<News>>>>,
}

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
    pub async fn join(self: &Arc<Self>, address: Option<std::net::SocketAddr>) -> store::Result<()> {
        if let Some(cluster) = self.store.cluster() {
            let seat = address.map(|address| format!("{}/{address}", self.node));
            lock(&self.membership.company).seat.clone_from(&seat);
            cluster.unseat(seat.as_deref().unwrap_or(&cluster.id)).await?;
            cluster.beat(&self.card(cluster).0).await?;
            self.look_around(cluster).await?;
            let engine = self.clone();
            tokio::spawn(async move {
                let Some(cluster) = engine.store.cluster() else { return };
                let beat = async || drop(cluster.beat(&engine.card(cluster).0).await);
                let look = async || match engine.look_around(cluster).await {
                    Err(error) if engine.store.failure().is_none() => tracing::warn!("cannot read the store: {error}"),
                    _ => {}
                };
                // A single run keeps what it has.
                let looking = async {
                    if address.is_some() {
                        every_second(&look).await
                    }
                };
                tokio::join!(every_second(&beat), looking);
            });
        }
        self.review_all().await;
        Ok(())
    }

    pub fn follow(&self) -> mpsc::UnboundedReceiver<Arc<News>> {
        let (sender, news) = mpsc::unbounded_channel();
        lock(&self.membership.followers).push(sender);
        news
    }

    /// `None` if the store is ours alone.
    pub fn company(&self) -> Option<Company> {
        self.store.cluster().map(|_| lock(&self.membership.company).clone())
    }

    pub fn has_duty(&self, duty: Duty<'_>) -> bool {
        self.store.lease(duty).is_some()
    }

    fn card(&self, cluster: &Cluster) -> (Member, Arc<Shares>) {
        let (config, mut kept) = (self.config(), lock(&self.membership.shares));
        kept.take_if(|(of, _)| !Arc::ptr_eq(of, &config));
        let shares = kept.get_or_insert_with(|| (config.clone(), Shares::of(&config).into())).1.clone();
        let (id, pinned) = (cluster.id.to_string(), shares.pinned_to(&self.node));
        let me = match lock(&self.membership.company).seat.clone() {
            Some(seat) => Member { id, seat, digest: shares.digest.clone(), pinned },
            // No daemon gives anything up for a single run.
            None => Member { seat: id.clone(), digest: id.clone(), id, pinned: pinned.clone() },
        };
        (me, shares)
    }

    async fn look_around(self: &Arc<Self>, cluster: &Cluster) -> store::Result<()> {
        let ((me, shares), members, config) = (self.card(cluster), cluster.members().await?, self.config());
        let gained = cluster.hold(&shares.wanted(&me, &members)).await?;
        // Read after the leases were taken, and in place before they are used.
        let versions = cluster.versions().await?;
        let is_newer = |(job, version): &(&String, &i64)| **version > lock(&self.desk(job).record).1;
        let changed: Vec<&str> = versions.iter().filter(is_newer).map(|(job, _)| job.as_str()).collect();
        let mut records = self.store.jobs(Some(&changed)).await?;
        changed
            .iter()
            .for_each(|job| self.desk(job).take_record(records.remove(*job).unwrap_or_default(), versions[*job]));
        self.reread_silences().await?;
        self.outbox.look_around().await?;

        let is_ours = |job: &&str| self.has_duty(Duty::Job(job));
        let mut news =
            News { changed: changed.into_iter().filter(is_ours).map(Arc::from).collect(), ..News::default() };
        for name in cluster.accept(gained) {
            match Duty::named(&name) {
                Duty::Job(job) => news.gained.extend([job.into()]),
                Duty::Sink(sink) => self.outbox.resend(sink),
            }
        }
        if !news.gained.is_empty() || !news.changed.is_empty() {
            let news = Arc::new(news);
            lock(&self.membership.followers).retain(|follower| follower.send(news.clone()).is_ok());
        }
        let agrees = members.iter().all(|member| member.digest == me.digest || member.digest == member.id);
        let had_agreed = {
            let mut company = lock(&self.membership.company);
            company.members = members;
            std::mem::replace(&mut company.agrees, agrees)
        };
        if had_agreed && !agrees {
            tracing::info!("another instance has other jobs or sinks; work is spread again once they agree");
        }

        // The ledgers that reminders and holds follow. One that is locked is about to catch up by itself.
        let matters = |job: &str| self.has_duty(Duty::Job(job)) || config.depended_on.contains_key(job);
        let is_behind =
            |(job, version): &(String, i64)| self.desk(job).version.load(Ordering::Relaxed) < *version && matters(job);
        let behind: Vec<_> = versions.into_iter().filter(is_behind).collect();
        let catching_up = futures_util::stream::iter(behind).map(Ok).try_for_each_concurrent(
            READS_AT_ONCE,
            |(job, version)| async move {
                let desk = self.desk(&job);
                let Ok(mut ledger) = desk.ledger.try_lock() else { return Ok(()) };
                self.catch_up(&job, &desk, &mut ledger, version.max(desk.version.load(Ordering::Relaxed))).await
            },
        );
        catching_up.await?;
        if agrees && self.has_duty(Duty::Job(&config.own.name)) {
            self.retire_removed().await;
        }
        Ok(())
    }

    pub(super) async fn reread_silences(&self) -> store::Result<()> {
        let _in_order = self.silencing.lock().await;
        let silences = self.store.silences(time::now()).await?;
        lock(&self.holds).set_silences(silences);
        Ok(())
    }
}
