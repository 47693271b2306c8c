//! The runs in progress. A job never overlaps itself, and waits only for a dependency that is due with it.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::{
    config::{Config, Job},
    engine::{Engine, Slot},
    model::Tally,
};

/// Past its `timeout` by this much, a run is not going to end.
const HUNG_AFTER: Duration = Duration::from_secs(300);

const TIDY_EVERY: Duration = Duration::from_secs(60);

struct Running {
    number: u64,
    job: Arc<Job>,
    /// Set once it has stopped waiting for other runs.
    began: Arc<OnceLock<Instant>>,
    overran: bool,
    abandon: CancellationToken,
    done: CancellationToken,
}

type Finished = (Arc<str>, u64, Option<Tally>);

pub struct Runs {
    engine: Arc<Engine>,
    running: HashMap<Arc<str>, Running>,
    tasks: JoinSet<Option<Finished>>,
    launched: u64,
    /// For each job that has run: how many runs in a row overran.
    overruns: Arc<HashMap<Arc<str>, u32>>,
    tally: Tally,
    /// Findings since memory was last given back.
    churn: u64,
    tidied_at: Option<Instant>,
}

impl Runs {
    pub fn new(engine: Arc<Engine>) -> Runs {
        Runs {
            engine,
            running: HashMap::new(),
            tasks: JoinSet::new(),
            launched: 0,
            overruns: Arc::default(),
            tally: Tally::default(),
            churn: 0,
            tidied_at: None,
        }
    }

    pub fn is_running(&self, job: &str) -> bool {
        self.running.contains_key(job)
    }

    pub fn is_on_first_run(&self, job: &str) -> bool {
        self.is_running(job) && !self.overruns.contains_key(job)
    }

    pub fn launch(&mut self, due: Vec<(Arc<Job>, Slot)>) {
        // All are entered before any starts, so that each finds the ones that it depends on.
        let (mut starting, earlier) = (Vec::with_capacity(due.len()), self.launched);
        for (job, slot) in due {
            if let Some(running) =
                self.running.get_mut(&job.profile.name).filter(|running| !running.abandon.is_cancelled())
            {
                // Waiting for a dependency, or for the store, is not this job's fault.
                running.overran |= running.began.get().is_some() && self.engine.store.failure().is_none();
                continue;
            }
            self.launched += 1;
            let (abandon, done) = (CancellationToken::new(), CancellationToken::new());
            let running = Running {
                number: self.launched,
                job: job.clone(),
                began: Arc::default(),
                overran: false,
                abandon,
                done,
            };
            let replaced = self.running.insert(job.profile.name.clone(), running);
            starting.push((job, slot, replaced.map(|replaced| replaced.done)));
        }
        for (job, slot, replaced) in starting {
            let dependencies =
                job.profile.depends_on.iter().filter_map(|dependency| self.running.get(&*dependency.job));
            let before: Vec<CancellationToken> = dependencies
                .filter(|running| running.number > earlier)
                .map(|running| running.done.clone())
                .chain(replaced)
                .collect();
            let Some(running) = self.running.get(&job.profile.name) else { continue };
            let (engine, number, began, abandon) =
                (self.engine.clone(), running.number, running.began.clone(), running.abandon.clone());
            let done = running.done.clone().drop_guard();
            self.tasks.spawn(async move {
                let _done = done;
                for earlier in before {
                    abandon.run_until_cancelled(earlier.cancelled()).await;
                }
                let _ = began.set(Instant::now());
                let tally = engine.run(&job, slot, &abandon).await;
                Some((job.profile.name.clone(), number, tally))
            });
        }
    }

    pub fn send_due(&mut self, job: Arc<str>) {
        let engine = self.engine.clone();
        self.tasks.spawn(async move {
            engine.send_due(&job).await;
            None
        });
    }

    /// Waits for a run to end, and takes note of all that have. Returns their jobs.
    pub async fn reap(&mut self) -> Vec<Arc<str>> {
        let mut next = self.tasks.join_next().await;
        if next.is_none() {
            return std::future::pending().await;
        }
        let mut ended = Vec::new();
        while let Some(joined) = next {
            match joined {
                Ok(Some(finished)) => {
                    ended.push(finished.0.clone());
                    self.note(finished);
                }
                Ok(None) => {}
                // Its job must still get its next run.
                Err(_) => self.running.retain(|_, running| !running.done.is_cancelled()),
            }
            next = self.tasks.try_join_next();
        }
        ended
    }

    fn note(&mut self, (job, number, tally): Finished) {
        let is_current = self.running.get(&job).is_some_and(|running| running.number == number);
        let Some(running) = is_current.then(|| self.running.remove(&job)).flatten() else { return };
        let overruns = Arc::make_mut(&mut self.overruns).entry(job).or_default();
        *overruns = if running.overran { overruns.saturating_add(1) } else { 0 };
        // A run that could not be recorded has verified nothing.
        let tally = tally.unwrap_or(Tally { unknown: 1, ..Tally::default() });
        self.churn += 1 + tally.pass + tally.fail + tally.unknown;
        self.tally.add(tally);
    }

    /// Waits for every run, and returns the findings of all so far.
    pub async fn finish(&mut self) -> Tally {
        while !self.tasks.is_empty() {
            self.reap().await;
        }
        self.tally
    }

    pub fn abandon_outdated(&mut self, config: &Config) {
        for (name, running) in &self.running {
            if config.jobs.get(name).is_none_or(|job| job.fingerprint != running.job.fingerprint) {
                running.abandon.cancel();
            }
        }
        Arc::make_mut(&mut self.overruns).retain(|name, _| config.jobs.contains_key(name));
    }

    /// These jobs have just become ours. A run from when they were ours before can no longer be recorded.
    pub fn forget<'a>(&mut self, jobs: impl Iterator<Item = &'a Arc<str>>) {
        for job in jobs {
            self.running.get(job).iter().for_each(|running| running.abandon.cancel());
            Arc::make_mut(&mut self.overruns).remove(job);
        }
    }

    pub fn abandon_all(&self) {
        self.running.values().for_each(|running| running.abandon.cancel());
    }

    pub fn hung(&self) -> Option<&str> {
        let is_hung = |running: &Running| {
            running.began.get().is_some_and(|began| began.elapsed() > running.job.timeout.to_std() + HUNG_AFTER)
        };
        self.running.iter().find(|(_, running)| is_hung(running)).map(|(name, _)| &**name)
    }

    /// False while the first runs after a start are all still out: they may be what keeps crashing us.
    pub fn has_begun_well(&self) -> bool {
        self.running.is_empty() || !self.overruns.is_empty()
    }

    pub fn overruns(&self) -> Arc<HashMap<Arc<str>, u32>> {
        self.overruns.clone()
    }

    /// True once after a stretch of work that may have left much memory free.
    pub fn has_gone_quiet(&mut self) -> bool {
        // Memory that is given back after each small round only has to be fetched again for the next.
        let is_worth_it = self.churn > 20_000 || self.tidied_at.is_none_or(|last| last.elapsed() > TIDY_EVERY);
        let is_due = self.churn > 0 && is_worth_it && (self.running.is_empty() || self.churn > 100_000);
        if is_due {
            (self.churn, self.tidied_at) = (0, Some(Instant::now()));
        }
        is_due
    }
}
