//! The state that all runs share. The other files of this folder add what the engine does with it.

use std::{collections::HashMap, sync::Arc};

use chrono::TimeDelta;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::{
    cached_job::CachedJob,
    cluster::Membership,
    holds::{Due, Holds},
    loops::Loops,
    silences::Silences,
};
use crate::{
    config::Config,
    incidents::{JobState, Silence},
    model::Time,
    outbox::Outbox,
    store::{self, JobRecord, LeaseKey, Store, Write},
    time,
    totals::Meter,
};

/// A running daemon notes every minute that it is running. A longer silence before a start was an outage.
const OUTAGE_AFTER: TimeDelta = TimeDelta::minutes(3);

pub struct Engine {
    pub store: Arc<Store>,
    pub outbox: Outbox,
    pub loops: Loops,
    /// This machine's name, for jobs and sinks that are pinned to one.
    pub node: String,
    /// When this instance started, if none had been running for a while. Reports from before then may have been lost.
    pub outage_ended_at: Option<Time>,
    pub(super) meter: Mutex<Meter>,
    config: watch::Sender<Arc<Config>>,
    cached_jobs: Mutex<HashMap<Arc<str>, Arc<CachedJob>>>,
    pub(super) holds: Mutex<Holds>,
    /// Held while silences are read from the store or changed in memory, so that an older list never replaces a newer one.
    reading_silences: tokio::sync::Mutex<()>,
    /// Held while a silence is made, so that a repeat of the request finds it.
    pub(super) silencing: tokio::sync::Mutex<()>,
    /// Held while renames are carried out, so that those of an older configuration never follow a newer one.
    pub(super) renaming: tokio::sync::Mutex<()>,
    pub(super) membership: Mutex<Membership>,
}

impl Engine {
    /// Opens the store. The caller must call `join` before it runs a job.
    pub async fn open(config: Config, node: String) -> anyhow::Result<Arc<Engine>> {
        let store = Arc::new(Store::open(&config).await?);
        let config = watch::Sender::new(Arc::new(config));
        let now = time::now();
        let was_running = store.running_until().await?.is_some_and(|until| now - until <= OUTAGE_AFTER);
        let engine = Engine {
            outage_ended_at: (!was_running).then_some(now),
            meter: Mutex::default(),
            outbox: Outbox::open(store.clone(), config.subscribe(), &node).await?,
            holds: Mutex::new(Holds::new(store.silences(time::now()).await?)),
            store,
            node,
            config,
            cached_jobs: Mutex::default(),
            loops: Loops::default(),
            reading_silences: tokio::sync::Mutex::default(),
            silencing: tokio::sync::Mutex::default(),
            renaming: tokio::sync::Mutex::default(),
            membership: Mutex::default(),
        };
        // In a cluster, most jobs are another instance's, so each is read when it is first needed.
        if !engine.is_clustered() {
            engine.load_all_jobs().await?;
        }
        engine.rename_at_start().await?;
        Ok(Arc::new(engine))
    }

    async fn load_all_jobs(&self) -> store::Result<()> {
        let mut job_states = self.store.job_states(None).await?;
        for (name, record) in self.store.jobs(None).await? {
            // A job that has had no subject has no state.
            let job_state = job_states.remove(&name).unwrap_or_default();
            self.cached_jobs.lock().insert(name.into(), Arc::new(CachedJob::new(job_state, record)));
        }
        Ok(())
    }

    pub fn config(&self) -> Arc<Config> {
        self.config.borrow().clone()
    }

    pub fn watch_config(&self) -> watch::Receiver<Arc<Config>> {
        self.config.subscribe()
    }

    pub(super) fn set_config(&self, config: Arc<Config>) {
        if !Arc::ptr_eq(&config, &self.config()) {
            self.config.send_replace(config);
        }
    }

    /// The job's place in memory, which is made empty if the job is new.
    pub(super) fn cached_job(&self, job: &str) -> Arc<CachedJob> {
        let mut cached_jobs = self.cached_jobs.lock();
        if let Some(cached_job) = cached_jobs.get(job) {
            return cached_job.clone();
        }
        cached_jobs.entry(job.into()).or_default().clone()
    }

    pub(super) fn all_cached_jobs(&self) -> Vec<(Arc<str>, Arc<CachedJob>)> {
        self.cached_jobs.lock().iter().map(|(name, cached_job)| (name.clone(), cached_job.clone())).collect()
    }

    /// The summary of the job's last run. It is empty for a job that has never run.
    pub fn job_record(&self, job: &str) -> JobRecord {
        let cached_job = self.cached_jobs.lock().get(job).cloned();
        cached_job.map(|cached_job| cached_job.record()).unwrap_or_default()
    }

    /// The record's `retry_at`. This is asked after every run, so it does not copy the whole record.
    pub fn retry_at(&self, job: &str) -> Option<Time> {
        let cached_job = self.cached_jobs.lock().get(job).cloned()?;
        cached_job.read_record(|record| record.retry_at)
    }

    /// The silences that have not ended, the oldest first.
    pub fn silences(&self) -> Vec<Silence> {
        let mut silences: Vec<Silence> = self.holds.lock().silences.current(time::now()).cloned().collect();
        silences.sort_by_cached_key(|silence| silence.id.parse::<i64>().ok());
        silences
    }

    /// Takes in the silences that other instances have made or ended. With SQLite, there are no others.
    pub(super) async fn catch_up_on_silences(&self) -> store::Result<()> {
        if self.is_clustered() { self.reread_silences().await } else { Ok(()) }
    }

    /// Stores a write that makes or ends a silence, and makes the same change in memory.
    pub(super) async fn change_silences(&self, write: Write, change: impl FnOnce(&mut Silences)) -> anyhow::Result<()> {
        self.store.write(write).await?;
        let _in_order = self.reading_silences.lock().await;
        change(&mut self.holds.lock().silences);
        Ok(())
    }

    pub(super) async fn reread_silences(&self) -> store::Result<()> {
        let _in_order = self.reading_silences.lock().await;
        let silences = self.store.silences(time::now()).await?;
        self.holds.lock().silences = silences.into_iter().collect();
        Ok(())
    }

    /// Tells the holds about a job's stored state: whether it is failing, and when its next alert is due.
    pub(super) fn update_holds(&self, job: &str, job_state: &JobState) {
        let config = self.config();
        if let Some(profile) = config.profile(job) {
            self.holds.lock().note_state(profile, job_state, &config, time::now());
        }
    }

    /// The jobs of this instance that need attention now, between their runs.
    /// A job that `is_on_first_run` is left alone: what was open before a restart may have passed since.
    pub fn due(&self, now: Time, is_on_first_run: impl Fn(&str) -> bool) -> Due {
        let must_wait = |job: &str| is_on_first_run(job) || !self.holds_lease(LeaseKey::Job(job));
        self.holds.lock().take_due(&self.config(), now, must_wait)
    }
}
