//! One run, from source to commit; and every other step that changes a job's incidents.

pub mod audit;
mod holds;
mod pacing;
mod probes;
mod promises;
mod recording;
mod verbs;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Instant,
};

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub use promises::Listed as ListedPromise;
pub use recording::{Step, alert_of};
pub use verbs::{NewSilence, VerbError};

use crate::{
    config::{Config, Job, Profile},
    incidents::{Ledger, Silence},
    model::{Tally, Time},
    outbox::Outbox,
    store::{JobRecord, RunRecord, Store},
    time,
};

pub struct Engine {
    pub store: Arc<Store>,
    pub outbox: Outbox,
    config: watch::Sender<Arc<Config>>,
    desks: Mutex<HashMap<Arc<str>, Arc<Desk>>>,
    holds: Mutex<holds::Holds>,
}

/// One job's state. The store has the same, except while `ledger` is locked.
#[derive(Default)]
struct Desk {
    ledger: Arc<tokio::sync::Mutex<Ledger>>,
    record: Mutex<JobRecord>,
}

/// When a run was due, and when the next one is.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Slot {
    pub due: Time,
    pub next: Time,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Engine {
    pub async fn open(config: Config) -> anyhow::Result<Arc<Engine>> {
        let store = Arc::new(Store::open(&config.store).await?);
        let config = watch::Sender::new(Arc::new(config));
        let mut ledgers = store.ledgers(None).await?;
        let desk = |(name, record): (String, JobRecord)| {
            let ledger = ledgers.remove(&name).unwrap_or_default();
            (name.into(), Arc::new(Desk { ledger: Arc::new(ledger.into()), record: record.into() }))
        };
        let desks = Mutex::new(store.jobs().await?.into_iter().map(desk).collect());
        let holds = Mutex::new(holds::Holds::new(store.silences(time::now()).await?));
        let engine = Arc::new(Engine {
            outbox: Outbox::open(store.clone(), config.subscribe()).await?,
            store,
            config,
            desks,
            holds,
        });
        engine.review_all().await;
        Ok(engine)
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
        let desks: Vec<_> = lock(&self.desks).iter().map(|(name, desk)| (name.clone(), desk.clone())).collect();
        for (name, desk) in desks {
            let ledger = desk.ledger.lock().await;
            let config = self.config();
            if let Some(profile) = config.profile(&name) {
                lock(&self.holds).note(profile, &ledger, &config, time::now());
                continue;
            }
            drop(ledger);
            let record = lock(&desk.record).clone();
            let profile = Profile { labels: record.labels, ..Profile::plain(&name, &record.kind, config.zone) };
            let _ = self.retire(&profile).await;
        }
    }

    fn desk(&self, job: &Arc<str>) -> Arc<Desk> {
        lock(&self.desks).entry(job.clone()).or_default().clone()
    }

    pub fn record(&self, job: &str) -> JobRecord {
        let desk = lock(&self.desks).get(job).cloned();
        desk.map(|desk| lock(&desk.record).clone()).unwrap_or_default()
    }

    pub fn silences(&self) -> Vec<Silence> {
        lock(&self.holds).silences(time::now())
    }

    /// The jobs to `tend` now, and those to run now because what they depend on has recovered.
    pub fn due(&self, now: Time, is_catching_up: impl Fn(&str) -> bool) -> holds::Due {
        lock(&self.holds).take_due(&self.config(), now, is_catching_up)
    }

    /// Runs a job for a slot and records it. Returns nothing if it was abandoned or could not be stored.
    pub async fn run(&self, job: &Arc<Job>, slot: Slot, abandon: &CancellationToken) -> Option<Tally> {
        let (started_at, began, desk) = (time::now(), Instant::now(), self.desk(&job.profile.name));
        let config = self.config();
        // Boxed, so that the many runs that wait to be stored do not each keep room for this.
        let outcome =
            abandon.run_until_cancelled(Box::pin(audit::run(job, &config, started_at, &desk.ledger, None))).await?;
        let tally = outcome.findings().map(|finding| finding.verdict).collect();
        let run = RunRecord { started_at, took_ms: began.elapsed().as_millis() as i64, tally };
        self.record_run(job, outcome, run, slot).await.then_some(tally)
    }
}
