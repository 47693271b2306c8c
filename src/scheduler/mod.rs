//! The daemon's loop: what is due, reloads, and watching over itself.

mod health;
mod heartbeat;
mod reload;
mod runs;
mod self_watch;
mod store_alarm;
pub mod systemd;
mod tick;
mod timetable;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use chrono::TimeDelta;
use tokio::{sync::mpsc, task::JoinHandle};

pub use health::Health;

use crate::{
    config::{Config, Job},
    engine::{ClusterUpdate, Engine, Slot},
    model::{Tally, Time},
    store::LeaseKey,
    time,
};

/// How long runs may take to finish at shutdown, and then how long deliveries may.
const DRAIN_RUNS: Duration = Duration::from_secs(5);
const DRAIN_ALERTS: Duration = Duration::from_secs(22);
/// A commit that takes this long is not going to end.
const HUNG_COMMIT: Duration = Duration::from_secs(60);

pub enum Order {
    Reload,
    Stop,
}

/// A background task of which one runs at a time.
#[derive(Default)]
struct Chore(Option<JoinHandle<()>>);

impl Chore {
    fn is_idle(&self) -> bool {
        self.0.as_ref().is_none_or(JoinHandle::is_finished)
    }

    fn start(&mut self, work: impl Future<Output = ()> + Send + 'static) {
        if self.is_idle() {
            self.0 = Some(tokio::spawn(work));
        }
    }
}

struct Daemon {
    engine: Arc<Engine>,
    health: Arc<Health>,
    timetable: timetable::Timetable,
    runs: runs::Runs,
    heartbeat: heartbeat::Heartbeat,
    store_alarm: store_alarm::StoreAlarm,
    watching: Chore,
    pruning: Chore,
    next_pruning: Instant,
    /// Both clocks at the last turn of the loop.
    clocks: (Time, Instant),
}

/// Runs until told to stop, then drains.
pub async fn serve(
    engine: Arc<Engine>,
    health: Arc<Health>,
    mut orders: mpsc::UnboundedReceiver<Order>,
) -> anyhow::Result<()> {
    let mut ticks = tick::Ticks::start().await?;
    let mut reloads = reload::Reloads::start(engine.clone());
    let mut news = engine.follow();
    let mut daemon = Daemon::new(engine, health);
    daemon.engine.outbox.start();
    daemon.adopt(&daemon.engine.config());
    systemd::ready(&daemon.describe());
    loop {
        daemon.launch_due();
        let next_due = daemon.timetable.next_due().map_or(Duration::from_secs(3600), time::until);
        tokio::select! {
            biased;
            order = orders.recv() => match order {
                Some(Order::Reload) => reloads.request(),
                Some(Order::Stop) | None => break,
            },
            () = ticks.next() => daemon.tick(),
            loaded = reloads.next() => daemon.take_reload(loaded),
            Some(news) = news.recv() => daemon.take_news(&news),
            ended = daemon.runs.reap() => daemon.plan_retries(&ended),
            () = tokio::time::sleep(next_due) => {}
        }
    }
    daemon.drain().await;
    Ok(())
}

/// Runs every job once, then tries once each alert that is waiting.
pub async fn once(engine: Arc<Engine>) -> Tally {
    let (config, now) = (engine.config(), time::now());
    let mut runs = runs::Runs::new(engine.clone());
    runs.launch(
        config
            .jobs
            .values()
            .filter(|job| engine.holds_lease(LeaseKey::Job(&job.profile.name)))
            .map(|job| {
                (job.clone(), Slot { due: now, next: job.schedule.next(now, now, job.profile.zone), is_retry: false })
            })
            .collect(),
    );
    let tally = runs.finish().await;
    // The subjects that a run did not list may have reminders due too.
    for job in engine.due(time::now(), |_| false).send_due {
        engine.send_due(&job).await;
    }
    engine.outbox.flush(config.sinks.keys()).await;
    engine.watch_self(|job_state| self_watch::judge(&engine, &self_watch::Symptoms::default(), job_state)).await;
    engine.outbox.flush(config.sinks.keys().filter(|sink| engine.outbox.trouble(sink).is_none())).await;
    tally
}

impl Daemon {
    fn new(engine: Arc<Engine>, health: Arc<Health>) -> Daemon {
        Daemon {
            runs: runs::Runs::new(engine.clone()),
            store_alarm: store_alarm::StoreAlarm::resume(&engine.config()),
            engine,
            health,
            timetable: Default::default(),
            heartbeat: Default::default(),
            watching: Chore::default(),
            pruning: Chore::default(),
            next_pruning: Instant::now(),
            clocks: (time::now(), Instant::now()),
        }
    }

    fn describe(&self) -> String {
        let config = self.engine.config();
        format!("{} jobs, {} tasks, {} sinks", config.jobs.len(), config.tasks.len(), config.sinks.len())
    }

    fn adopt(&mut self, config: &Config) {
        config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        self.reschedule(config);
        self.runs.abandon_outdated(config);
    }

    fn take_news(&mut self, news: &ClusterUpdate) {
        if !news.gained.is_empty() {
            self.timetable.forget(news.gained.iter());
            self.runs.forget(news.gained.iter());
            self.reschedule(&self.engine.config());
        }
    }

    fn reschedule(&mut self, config: &Config) {
        let stored = |job: &Job| {
            let record = self.engine.record(&job.profile.name);
            record.next_run.filter(|_| record.fingerprint == job.fingerprint)
        };
        self.timetable.adopt(config.jobs.values(), time::now(), stored);
        self.plan_retries(config.jobs.keys());
    }

    fn plan_retries<'a>(&mut self, jobs: impl IntoIterator<Item = &'a Arc<str>>) {
        for job in jobs {
            self.timetable.set_retry(job, self.engine.retry_at(job));
        }
    }

    fn take_reload(&mut self, loaded: reload::Loaded) {
        match loaded {
            Ok(config) => {
                self.adopt(&config);
                self.health.set_rejected_reload(None);
                self.next_pruning = Instant::now();
                tracing::info!("reloaded: {}", self.describe());
            }
            Err(problems) => {
                problems.iter().for_each(|problem| tracing::error!("{problem}"));
                tracing::error!("reload rejected; the jobs from before keep running");
                self.health.set_rejected_reload(Some(problems.iter().map(ToString::to_string).collect()));
            }
        }
        // Also after a rejection, or systemd would wait for this reload to end.
        systemd::ready(&self.describe());
    }

    fn launch_due(&mut self) {
        let (now, (wall_before, monotonic_before)) = (time::now(), self.clocks);
        self.clocks = (now, Instant::now());
        let lost = TimeDelta::from_std(monotonic_before.elapsed()).unwrap_or_default() - (now - wall_before);
        if lost > TimeDelta::seconds(2) {
            tracing::warn!("the clock went back by {}; rescheduling", time::Span(lost));
            self.timetable.clock_went_back(now);
        }
        let mut due = self.timetable.take_due(now);
        due.retain(|(job, _)| self.engine.holds_lease(LeaseKey::Job(&job.profile.name)));
        self.runs.launch(due);
    }

    /// Once a second.
    fn tick(&mut self) {
        let (engine, now) = (self.engine.clone(), time::now());
        let due = engine.due(now, |job| self.runs.is_on_first_run(job));
        due.send_due.into_iter().for_each(|job| self.runs.send_due(job));
        let extra_runs = due
            .run
            .iter()
            .filter(|job| !self.runs.is_running(job))
            .filter_map(|job| self.timetable.out_of_turn(job, now));
        self.runs.launch(extra_runs.collect());
        // A run that is under way plans a retry of its own.
        let mut retries = self.timetable.take_retries(now);
        retries.retain(|(job, _)| {
            !self.runs.is_running(&job.profile.name) && engine.holds_lease(LeaseKey::Job(&job.profile.name))
        });
        self.runs.launch(retries);

        let store_failure = self.store_alarm.check(&engine);
        let hang =
            self.runs.hung().filter(|_| engine.store.failure().is_none()).map(|job| format!("job {job} does not end"));
        let hang =
            hang.or((engine.store.stuck_for() > HUNG_COMMIT).then(|| "a commit to the store does not end".into()));
        // A restart may cure a hang. It cannot cure a full disk, and would lose the alarm about it.
        if hang.is_none() {
            systemd::alive();
        }
        self.health.set_stall(hang.or(store_failure));
        if self.health.stall().is_none() && self.runs.has_begun_well() {
            self.heartbeat.heartbeat(&engine);
        }

        if self.watching.is_idle() {
            let (engine, symptoms) = (
                engine.clone(),
                self_watch::Symptoms { rejected_reload: self.health.rejected_reload(), overruns: self.runs.overruns() },
            );
            self.watching.start(async move {
                engine.watch_self(|job_state| self_watch::judge(&engine, &symptoms, job_state)).await
            });
        }
        if Instant::now() >= self.next_pruning {
            let retention = engine.config().settings.retention();
            self.next_pruning = Instant::now() + (retention.to_std() / 10).min(Duration::from_secs(3600));
            self.pruning.start(async move {
                let _ = engine
                    .store
                    .prune(now - retention.0)
                    .await
                    .inspect_err(|error| tracing::warn!("cannot prune history: {error:#}"));
            });
        }
        if self.runs.has_gone_quiet() {
            health::release_memory();
        }
    }

    async fn drain(mut self) {
        systemd::stopping();
        tracing::info!("stopping");
        self.engine.begin_leaving();
        if tokio::time::timeout(DRAIN_RUNS, self.runs.finish()).await.is_err() {
            // They are not recorded, so they are caught up at the next start.
            self.runs.abandon_all();
            let _ = tokio::time::timeout(Duration::from_secs(2), self.runs.finish()).await;
        }
        let patience = if self.engine.store.failure().is_some() { Duration::ZERO } else { DRAIN_ALERTS };
        if tokio::time::timeout(patience, self.engine.outbox.close()).await.is_err() {
            tracing::warn!("some alerts are still unsent; they go out at the next start");
        }
        let _ = tokio::time::timeout(Duration::from_secs(2), self.engine.store.close()).await;
    }
}
