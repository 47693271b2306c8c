//! One run, from source to commit; and every other step that changes a job's incidents.

mod actions;
pub mod audit;
mod cached_job;
mod cluster;
mod holds;
mod pacing;
mod probes;
mod promises;
mod recording;

use std::{collections::HashMap, sync::Arc, time::Instant};

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub use actions::{ActionError, NewSilence};
use audit::Coverage;
use cached_job::CachedJob;
pub use cluster::{ClusterUpdate, ClusterView, Renewer};
pub use promises::Listed as ListedPromise;
pub use recording::{JobTransaction, alert_of};

use crate::{
    config::{Config, Job, Profile},
    incidents::Silence,
    model::{Tally, Time},
    outbox::Outbox,
    store::{JobRecord, LeaseKey, RunRecord, Store},
    time,
};

pub struct Engine {
    pub store: Arc<Store>,
    pub outbox: Outbox,
    pub node: String,
    config: watch::Sender<Arc<Config>>,
    cached_jobs: Mutex<HashMap<Arc<str>, Arc<CachedJob>>>,
    holds: Mutex<holds::Holds>,
    /// Held while silences are read, so that an older list never replaces a newer.
    silencing: tokio::sync::Mutex<()>,
    membership: cluster::SharedMembership,
}

/// When a run was due, and when the next one is.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Slot {
    pub due: Time,
    pub next: Time,
    /// It is no slot of the schedule, but a retry of what was unknown.
    pub is_retry: bool,
}

impl Engine {
    /// `join` must follow. `node` is this machine's name, for jobs that are pinned to one.
    pub async fn open(config: Config, node: String) -> anyhow::Result<Arc<Engine>> {
        let store = Arc::new(Store::open(&config).await?);
        let (config, mut cached_jobs) = (watch::Sender::new(Arc::new(config)), HashMap::new());
        // From a shared store, each job is read when it is first needed.
        if store.cluster().is_none() {
            let mut job_states = store.job_states(None).await?;
            for (name, record) in store.jobs(None).await? {
                let job_state = Arc::new(job_states.remove(&name).unwrap_or_default().into());
                cached_jobs.insert(
                    name.into(),
                    Arc::new(CachedJob { job_state, record: (record, 0).into(), ..CachedJob::default() }),
                );
            }
        }
        Ok(Arc::new(Engine {
            outbox: Outbox::open(store.clone(), config.subscribe(), &node).await?,
            holds: Mutex::new(holds::Holds::new(store.silences(time::now()).await?)),
            store,
            node,
            config,
            cached_jobs: cached_jobs.into(),
            silencing: Default::default(),
            membership: Default::default(),
        }))
    }

    pub fn config(&self) -> Arc<Config> {
        self.config.borrow().clone()
    }

    pub fn watch_config(&self) -> watch::Receiver<Arc<Config>> {
        self.config.subscribe()
    }

    /// Puts a new configuration in force. `review_all` must follow.
    pub fn replace_config(&self, config: Config) {
        self.config.send_replace(config.into());
    }

    /// Brings each job's agenda and dependents up to date with the configuration, and ends the
    /// incidents of jobs that have left it. It raises no other alert.
    pub async fn review_all(&self) {
        self.outbox.count_stranded().await;
        for (name, cached_job) in self.all_cached_jobs() {
            let (job_state, config) = (cached_job.job_state.lock().await, self.config());
            config
                .profile(&name)
                .into_iter()
                .for_each(|profile| self.holds.lock().note(profile, &job_state, &config, time::now()));
        }
        // In company, one instance does this for all.
        if !self.is_clustered() {
            self.retire_removed().await;
        }
    }

    fn all_cached_jobs(&self) -> Vec<(Arc<str>, Arc<CachedJob>)> {
        self.cached_jobs.lock().iter().map(|(name, cached_job)| (name.clone(), cached_job.clone())).collect()
    }

    async fn retire_removed(&self) {
        let config = self.config();
        for (name, cached_job) in self.all_cached_jobs().into_iter().filter(|(name, cached_job)| {
            config.profile(name).is_none() && cached_job.is_recorded() && self.is_removed(LeaseKey::Job(name))
        }) {
            let record = cached_job.record();
            let _ = self
                .retire(&Profile { labels: record.labels, ..Profile::plain(&name, &record.kind, config.zone) })
                .await;
        }
    }

    pub fn record(&self, job: &str) -> JobRecord {
        let cached_job = self.cached_jobs.lock().get(job).cloned();
        cached_job.map(|cached_job| cached_job.record()).unwrap_or_default()
    }

    /// The same as the record's, without a copy of the rest: it is asked after every run.
    pub fn retry_at(&self, job: &str) -> Option<Time> {
        let cached_job = self.cached_jobs.lock().get(job).cloned()?;
        cached_job.record.lock().0.retry_at
    }

    pub fn silences(&self) -> Vec<Silence> {
        self.holds.lock().silences(time::now())
    }

    /// The jobs to `send_due` now, and those to run now because what they depend on has recovered.
    pub fn due(&self, now: Time, is_catching_up: impl Fn(&str) -> bool) -> holds::Due {
        self.holds
            .lock()
            .take_due(&self.config(), now, |job| is_catching_up(job) || !self.holds_lease(LeaseKey::Job(job)))
    }

    /// Runs a job for a slot and records it. Returns nothing if it was abandoned or could not be stored.
    pub async fn run(&self, job: &Arc<Job>, slot: Slot, abandon: &CancellationToken) -> Option<Tally> {
        let (name, config) = (&job.profile.name, self.config());
        let (lease, cached_job) = (self.store.lease(LeaseKey::Job(name))?, self.cached_job(name));
        let recorded = async {
            self.refresh(name, &cached_job).await.ok()?;
            let (started_at, began) = (time::now(), Instant::now());
            // After a run that verified nothing, every standing verdict is out of date.
            let last = cached_job.record().tally;
            let coverage =
                if slot.is_retry && last.pass + last.fail > 0 { Coverage::OnlyUnknown } else { Coverage::All };
            let outcome = match job.elsewhere(&self.node) {
                Some(node) => audit::node_absent(job, node, &config),
                // Boxed, so that the many runs that wait to be stored do not each keep room for this.
                None => {
                    abandon
                        .run_until_cancelled(Box::pin(audit::run(
                            job,
                            &config,
                            started_at,
                            &cached_job.job_state,
                            coverage,
                            None,
                        )))
                        .await?
                }
            };
            let tally = outcome.tally();
            let run = RunRecord { started_at, took_ms: began.elapsed().as_millis() as i64, tally };
            Box::pin(self.record_run(job, outcome, run, slot, &lease)).await.then_some(tally)
        };
        let recorded = recorded.await;
        // The run was not recorded. Give up the lease, so that its next owner runs the missed slot.
        if recorded.is_none() && !abandon.is_cancelled() {
            self.give_up_lease(&lease);
        }
        recorded
    }
}
