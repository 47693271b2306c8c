//! The daemon's main loop, its work of each second, and its shutdown.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use chrono::TimeDelta;
use tokio::{sync::mpsc, time::timeout};

use super::{
    background_task::BackgroundTask,
    bookkeeping::Bookkeeping,
    health::{self, Health},
    heartbeat::Heartbeat,
    reload::{ReloadOutcome, Reloads},
    runs::Runs,
    self_watch::{self, Symptoms},
    stall::Stall,
    store_alarm::StoreAlarm,
    systemd,
    tick::Ticks,
    timetable::Timetable,
};
use crate::{
    config::{Config, Job},
    engine::{ClusterUpdate, Engine, Loop, LoopWatch},
    model::Time,
    store::LeaseKey,
    time,
};

/// At shutdown, each step may take this long: finishing runs, abandoning the rest, sending alerts, storing the
/// totals, closing the store.
const FINISH_RUNS_WITHIN: Duration = Duration::from_secs(5);
const ABANDON_RUNS_WITHIN: Duration = Duration::from_secs(2);
const SEND_ALERTS_WITHIN: Duration = Duration::from_secs(22);
const SAVE_TOTALS_WITHIN: Duration = Duration::from_secs(1);
const CLOSE_STORE_WITHIN: Duration = Duration::from_secs(2);

/// The wall clock has stepped back if it has lost more than this against the monotonic clock.
const CLOCK_TOLERANCE: TimeDelta = TimeDelta::seconds(2);
const SLEEP_WITHOUT_JOBS: Duration = Duration::from_secs(3600);
const LONGEST_PRUNING_INTERVAL: Duration = Duration::from_secs(3600);

/// What a signal asks of the daemon.
pub enum Order {
    Reload,
    Stop,
}

/// Runs until told to stop, and then finishes what it can.
pub async fn serve(
    engine: Arc<Engine>,
    health: Arc<Health>,
    mut orders: mpsc::UnboundedReceiver<Order>,
) -> anyhow::Result<()> {
    let mut ticks = Ticks::start().await?;
    let mut reloads = Reloads::start(engine.clone());
    let mut cluster_updates = engine.subscribe();
    let mut daemon = Daemon::new(engine, health);

    daemon.engine.outbox.start();
    daemon.apply_config(&daemon.engine.config());
    // The start may have taken longer than a verdict lasts.
    daemon.health.set_verdict(None);
    systemd::ready(&daemon.describe());

    loop {
        daemon.launch_due();
        let until_next_due = daemon.timetable.next_due().map_or(SLEEP_WITHOUT_JOBS, time::until);
        tokio::select! {
            biased;
            order = orders.recv() => match order {
                Some(Order::Reload) => reloads.request(),
                Some(Order::Stop) | None => break,
            },
            () = ticks.next() => daemon.tick(),
            outcome = reloads.next() => daemon.on_reload(outcome),
            Some(update) = cluster_updates.recv() => daemon.on_cluster_update(&update),
            ended_jobs = daemon.runs.reap() => daemon.plan_retries(&ended_jobs),
            () = tokio::time::sleep(until_next_due) => {}
        }
    }

    daemon.shut_down().await;
    Ok(())
}

/// Both clocks, read at one moment.
#[derive(Clone, Copy)]
struct ClockReading {
    wall: Time,
    monotonic: Instant,
}

impl ClockReading {
    fn now() -> ClockReading {
        ClockReading { wall: time::now(), monotonic: Instant::now() }
    }

    /// Returns how far the wall clock has fallen behind the monotonic clock since an earlier reading.
    fn wall_time_lost_since(self, earlier: ClockReading) -> TimeDelta {
        let really_passed = TimeDelta::from_std(self.monotonic - earlier.monotonic).unwrap_or(TimeDelta::zero());
        really_passed - (self.wall - earlier.wall)
    }
}

struct Daemon {
    engine: Arc<Engine>,
    health: Arc<Health>,
    timetable: Timetable,
    runs: Runs,
    heartbeat: Heartbeat,
    store_alarm: StoreAlarm,
    self_watch: BackgroundTask,
    /// Its round begins anew whenever a pass of self-watch ends. A pass that hangs or panics does not end.
    self_watch_loop: Arc<LoopWatch>,
    bookkeeping: Bookkeeping,
    pruning: BackgroundTask,
    next_pruning: Instant,
    /// The clocks at the last pass of the loop.
    last_clocks: ClockReading,
}

impl Daemon {
    fn new(engine: Arc<Engine>, health: Arc<Health>) -> Daemon {
        let self_watch_loop = Arc::new(engine.loops.watch(Loop::SelfWatch));
        self_watch_loop.begin_round();
        Daemon {
            self_watch_loop,
            runs: Runs::new(engine.clone()),
            store_alarm: StoreAlarm::resume(&engine.config()),
            engine,
            health,
            timetable: Timetable::default(),
            heartbeat: Heartbeat::default(),
            self_watch: BackgroundTask::default(),
            bookkeeping: Bookkeeping::default(),
            pruning: BackgroundTask::default(),
            next_pruning: Instant::now(),
            last_clocks: ClockReading::now(),
        }
    }

    fn describe(&self) -> String {
        let config = self.engine.config();
        format!("{} jobs, {} tasks, {} sinks", config.jobs.len(), config.tasks.len(), config.sinks.len())
    }

    fn holds_lease(&self, job: &Job) -> bool {
        self.engine.holds_lease(LeaseKey::Job(&job.profile.name))
    }

    fn apply_config(&mut self, config: &Config) {
        for warning in config.warnings.iter() {
            tracing::warn!("{warning}");
        }
        self.reschedule(config);
        self.runs.abandon_outdated(config);
    }

    /// Takes up the jobs whose leases this instance has gained, from where their last owner left them.
    fn on_cluster_update(&mut self, update: &ClusterUpdate) {
        if update.gained.is_empty() {
            return;
        }
        for job in &update.gained {
            self.timetable.forget(job);
            self.runs.forget(job);
        }
        self.reschedule(&self.engine.config());
    }

    fn reschedule(&mut self, config: &Config) {
        let stored_due = |job: &Job| {
            let record = self.engine.job_record(&job.profile.name);
            let is_unchanged = record.fingerprint == job.fingerprint;
            if is_unchanged { record.next_run } else { None }
        };
        self.timetable.set_jobs(config.jobs.values(), time::now(), stored_due);
        self.plan_retries(config.jobs.keys());
    }

    fn plan_retries<'a>(&mut self, jobs: impl IntoIterator<Item = &'a Arc<str>>) {
        for job in jobs {
            self.timetable.set_retry(job, self.engine.retry_at(job));
        }
    }

    fn on_reload(&mut self, outcome: ReloadOutcome) {
        match outcome {
            Ok(config) => {
                self.apply_config(&config);
                self.health.set_rejected_reload(None);
                // `retention` may have changed.
                self.next_pruning = Instant::now();
                tracing::info!("reloaded: {}", self.describe());
            }
            Err(problems) => {
                let problems: Vec<String> = problems.iter().map(ToString::to_string).collect();
                for problem in &problems {
                    tracing::error!("{problem}");
                }
                tracing::error!("reload rejected; the jobs from before keep running");
                self.health.set_rejected_reload(Some(problems));
            }
        }
        // This is sent after a rejection too, or systemd would keep waiting for the reload to end.
        systemd::ready(&self.describe());
    }

    /// Starts the runs whose slot has come, after allowing for a wall clock that has stepped back.
    fn launch_due(&mut self) {
        let clocks = ClockReading::now();
        let lost = clocks.wall_time_lost_since(self.last_clocks);
        self.last_clocks = clocks;
        if lost > CLOCK_TOLERANCE {
            tracing::warn!("the clock went back by {}; rescheduling", time::Span(lost));
            self.timetable.clock_went_back(clocks.wall);
        }

        let mut due = self.timetable.take_due(clocks.wall);
        due.retain(|run| self.holds_lease(&run.job));
        self.runs.launch(due);
    }

    /// Does the work that is due once a second.
    fn tick(&mut self) {
        let now = time::now();
        self.launch_follow_ups(now);
        self.launch_retries(now);
        self.report_health();
        self.start_self_watch();
        self.bookkeeping.tick(&self.engine, now);
        self.prune_if_due(now);
        self.release_memory_if_due();
    }

    /// Sends the alerts that have come due between runs, and runs the jobs whose dependency has recovered.
    fn launch_follow_ups(&mut self, now: Time) {
        let due = self.engine.due(now, |job| self.runs.is_on_first_run(job));
        for job in due.send_due {
            self.runs.send_due(job);
        }

        let idle_jobs = due.run.iter().filter(|job| !self.runs.is_running(job));
        let extra_runs = idle_jobs.filter_map(|job| self.timetable.extra_run(job, now)).collect();
        self.runs.launch(extra_runs);
    }

    fn launch_retries(&mut self, now: Time) {
        let mut retries = self.timetable.take_retries(now);
        // A run that is under way plans a retry of its own.
        retries.retain(|retry| !self.runs.is_running(&retry.job.profile.name) && self.holds_lease(&retry.job));
        self.runs.launch(retries);
    }

    /// Tells systemd, the server and `heartbeat_url` whether the daemon can do its job.
    fn report_health(&mut self) {
        // While the store cannot be written, the loops wait for it, and have not hung.
        if self.engine.store.failure().is_none() {
            self.engine.loops.tick();
        }
        let store_alarm = self.store_alarm.check(&self.engine);
        let stall = Stall::find(&self.engine, &self.runs, store_alarm);

        // systemd restarts a daemon that stops saying this.
        if !stall.as_ref().is_some_and(Stall::is_cured_by_restart) {
            systemd::alive();
        }
        if stall.is_none() && self.runs.has_survived_first_runs() {
            self.heartbeat.send_if_due(self.engine.config());
        }
        self.health.set_verdict(stall);
    }

    fn start_self_watch(&mut self) {
        if !self.self_watch.is_idle() {
            return;
        }
        let engine = self.engine.clone();
        let self_watch_loop = self.self_watch_loop.clone();
        let symptoms = Symptoms {
            rejected_reload: self.health.rejected_reload(),
            overruns: self.runs.overruns(),
            heartbeat: self.heartbeat.reception(),
        };
        self.self_watch.start_if_idle(async move {
            engine.watch_self(|job_state| self_watch::judge(&engine, &symptoms, job_state)).await;
            self_watch_loop.begin_round();
        });
    }

    fn prune_if_due(&mut self, now: Time) {
        if Instant::now() < self.next_pruning {
            return;
        }
        let engine = self.engine.clone();
        let retention = engine.config().settings.retention();
        let interval = (retention.to_std() / 10).min(LONGEST_PRUNING_INTERVAL);
        self.next_pruning = Instant::now() + interval;

        self.pruning.start_if_idle(async move {
            if let Err(error) = engine.store.prune(now - retention.0).await {
                tracing::warn!("cannot prune history: {error:#}");
            }
        });
    }

    fn release_memory_if_due(&mut self) {
        if self.runs.should_release_memory() {
            self.runs.note_memory_released();
            health::release_memory();
        }
    }

    async fn shut_down(mut self) {
        systemd::stopping();
        tracing::info!("stopping");
        self.engine.sample_verdicts(time::now());
        self.engine.begin_leaving();

        if timeout(FINISH_RUNS_WITHIN, self.runs.finish()).await.is_err() {
            // An abandoned run is not recorded, so the next start catches it up.
            self.runs.abandon_all();
            let _ = timeout(ABANDON_RUNS_WITHIN, self.runs.finish()).await;
        }

        // A delivery needs the store, so it is no use to wait while the store cannot be written.
        let send_within = if self.engine.store.failure().is_some() { Duration::ZERO } else { SEND_ALERTS_WITHIN };
        if timeout(send_within, self.engine.outbox.close()).await.is_err() {
            tracing::warn!("some alerts are still unsent; they go out at the next start");
        }

        if self.engine.store.failure().is_none() {
            let _ = timeout(SAVE_TOTALS_WITHIN, self.engine.save_totals()).await;
        }
        let _ = timeout(CLOSE_STORE_WITHIN, self.engine.store.close()).await;
    }
}
