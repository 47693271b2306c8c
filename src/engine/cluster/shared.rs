//! What the rest of the program asks about other instances. Each question has a plain answer on SQLite too,
//! so that callers need not know which store they have.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::sync::mpsc;

use super::{ClusterUpdate, ClusterView};
use crate::{
    engine::Engine,
    store::{self, JobLock, Lease, LeaseKey, Member},
};

/// A task run's lease, as the shared store has it.
pub struct SharedRunLease {
    pub left_ms: i64,
    pub renewed_by: Renewer,
    /// How long this instance has been reaching the store without a break.
    pub store_reachable_for: Duration,
}

/// The instance that took a run's last report.
#[derive(PartialEq, Eq)]
pub enum Renewer {
    This,
    OtherAlive,
    OtherDead,
}

impl Engine {
    /// Whether other instances may be using the store.
    pub fn is_clustered(&self) -> bool {
        self.store.cluster().is_some()
    }

    /// `None` on SQLite.
    pub fn cluster_view(&self) -> Option<ClusterView> {
        if !self.is_clustered() {
            return None;
        }
        let membership = self.membership.lock();
        Some(ClusterView { agrees: membership.agrees_on(&self.config()), ..membership.view.clone() })
    }

    /// Subscribes to the jobs that this instance gains, and to other instances' changes. On SQLite there are none.
    pub fn subscribe(&self) -> mpsc::UnboundedReceiver<Arc<ClusterUpdate>> {
        self.membership.lock().subscribe()
    }

    /// Hands the jobs over to other instances as their runs end. The sinks are kept for the last deliveries.
    pub fn begin_leaving(&self) {
        self.membership.lock().is_leaving = true;
    }

    /// Whether a job or a sink is this instance's to run. On SQLite, all are.
    pub fn holds_lease(&self, lease_key: LeaseKey<'_>) -> bool {
        self.store.lease(lease_key).is_some()
    }

    /// Whether a job or sink that this instance's configuration lacks is gone from every other instance's too.
    pub fn is_removed(&self, lease_key: LeaseKey<'_>) -> bool {
        let config = self.config();
        let grace = config.settings.startup_grace().to_std();
        !self.is_clustered() || self.membership.lock().is_removed(&lease_key.name(), &config, grace, Instant::now())
    }

    /// The number of commits that have changed the job. `None` on SQLite, which does not count them.
    pub(in crate::engine) async fn shared_version(&self, job: &str) -> store::Result<Option<i64>> {
        let Some(cluster) = self.store.cluster() else { return Ok(None) };
        Ok(Some(cluster.version(job).await?))
    }

    /// Locks other instances out of the job. `None` on SQLite, where there are none.
    pub(in crate::engine) async fn lock_shared_job(&self, job: &str) -> store::Result<Option<JobLock>> {
        let Some(cluster) = self.store.cluster() else { return Ok(None) };
        Ok(Some(cluster.job_lock(job).await?))
    }

    /// The live instances, each with its number of leases. None on SQLite.
    pub async fn instances(&self) -> store::Result<Vec<(Member, i64)>> {
        let Some(cluster) = self.store.cluster() else { return Ok(Vec::new()) };
        let lease_counts = cluster.lease_counts().await?;
        let with_load = |member: Member| {
            let leases = lease_counts.get(&member.id).copied().unwrap_or(0);
            (member, leases)
        };
        Ok(cluster.members().await?.into_iter().map(with_load).collect())
    }

    /// Gives up a lease under which something could not be recorded, so that its next owner does that work again.
    pub fn give_up_lease(&self, lease: &Lease) {
        if let Some(cluster) = self.store.cluster() {
            cluster.stop_using(lease);
        }
    }

    /// Lets the other instances know that a task's run has reported.
    pub async fn renew_run_lease(&self, run: &str, lease_ms: i64) -> store::Result<()> {
        let Some(cluster) = self.store.cluster() else { return Ok(()) };
        cluster.renew_run(run, lease_ms).await
    }

    /// `None` on SQLite, where a run's lease is kept only in memory.
    pub async fn run_lease(&self, run: &str) -> store::Result<Option<SharedRunLease>> {
        let Some(cluster) = self.store.cluster() else { return Ok(None) };
        let (left_ms, live_renewer) = cluster.run_lease(run).await?;
        let renewed_by = match live_renewer {
            Some(instance) if instance == *cluster.id => Renewer::This,
            Some(_) => Renewer::OtherAlive,
            None => Renewer::OtherDead,
        };
        Ok(Some(SharedRunLease { left_ms, renewed_by, store_reachable_for: cluster.reachable_for() }))
    }
}
