//! Tracks the runs in progress. A job never overlaps itself, and waits only for a dependency that is due with it.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use tokio::{sync::Semaphore, task::JoinSet};
use tokio_util::sync::CancellationToken;

use super::timetable::DueRun;
use crate::{
    config::{Config, Job},
    engine::Engine,
    model::Tally,
    transport::isolation::{RunClock, Stagger},
};

/// A run that is past its `timeout` by this much is not going to end.
const HUNG_AFTER: Duration = Duration::from_secs(300);

/// Of the runs that are due together, this many start at once. A thousand that all begin before any ends take turns on
/// the processor, and each finds its data gone from the cache and keeps its memory for longer.
static STARTING_RUNS: Semaphore = Semaphore::const_new(16);
/// A run that takes longer than this is waiting for something, and lets the next one start. So over 3,000 runs start each
/// second, even if all of them hang.
const RUN_STARTING_TIME: Duration = Duration::from_millis(4);

/// After small rounds, memory is given back only this often, since it has to be fetched again for the next round.
const RELEASE_MEMORY_EVERY: Duration = Duration::from_secs(60);
/// After this much work, memory is given back as soon as nothing runs. Otherwise each round of many jobs would be laid
/// out in other pages than the last, and the heap would grow to several times what one round needs.
const RELEASE_WHEN_IDLE_AFTER: u64 = 20_000;
/// A run takes about as much memory as this many findings.
const WORK_OF_RUN: u64 = 30;
/// After this much work, memory is given back even while jobs run.
const RELEASE_WHILE_BUSY_AFTER: u64 = 100_000;

struct Running {
    /// Runs are numbered in the order of their launch.
    number: u64,
    job: Arc<Job>,
    /// This is set once the run has stopped waiting for other runs.
    began: Arc<OnceLock<Instant>>,
    clock: RunClock,
    /// The time from the run's slot to the job's next.
    interval: Duration,
    /// The run has lasted into the job's next slot, and would have without its waits for a turn.
    overran: bool,
    /// Cancelling this asks the run to stop without being recorded.
    abandon: CancellationToken,
    /// This is cancelled when the run's task ends, even by a panic.
    done: CancellationToken,
}

impl Running {
    fn new(number: u64, run: &DueRun) -> Running {
        Running {
            number,
            job: run.job.clone(),
            began: Arc::default(),
            clock: RunClock::default(),
            interval: (run.slot.next - run.slot.due).to_std().unwrap_or(Duration::ZERO),
            overran: false,
            abandon: CancellationToken::new(),
            done: CancellationToken::new(),
        }
    }

    fn has_hung(&self) -> bool {
        self.own_time().is_some_and(|time| time > self.job.timeout.to_std() + HUNG_AFTER)
    }

    /// Whether the run itself is why its job has to skip a slot.
    fn is_too_slow(&self) -> bool {
        self.own_time().is_some_and(|time| self.clock.waited().is_zero() || time >= self.interval)
    }

    /// Returns how long the run has taken apart from waiting for its turn, or `None` if it has not begun.
    fn own_time(&self) -> Option<Duration> {
        Some(self.began.get()?.elapsed().saturating_sub(self.clock.waited()))
    }
}

/// A run that is listed as running, but whose task has not been spawned yet.
struct Starting {
    run: DueRun,
    /// The `done` of the job's abandoned run, which must end first.
    previous_done: Option<CancellationToken>,
}

struct FinishedRun {
    job: Arc<str>,
    number: u64,
    /// This is `None` if the run was abandoned or could not be recorded.
    tally: Option<Tally>,
}

enum TaskOutcome {
    Ran(FinishedRun),
    SentDueAlerts,
}

pub struct Runs {
    engine: Arc<Engine>,
    running: HashMap<Arc<str>, Running>,
    tasks: JoinSet<TaskOutcome>,
    last_number: u64,
    /// How many runs in a row overran, for each job that has finished a run.
    overruns: Arc<HashMap<Arc<str>, u32>>,
    /// The verdicts of all finished runs.
    tally: Tally,
    /// The work since memory was last given back, counted in findings.
    work_since_release: u64,
    memory_released_at: Option<Instant>,
}

impl Runs {
    pub fn new(engine: Arc<Engine>) -> Runs {
        Runs {
            engine,
            running: HashMap::new(),
            tasks: JoinSet::new(),
            last_number: 0,
            overruns: Arc::default(),
            tally: Tally::default(),
            work_since_release: 0,
            memory_released_at: None,
        }
    }

    pub fn is_running(&self, job: &str) -> bool {
        self.running.contains_key(job)
    }

    pub fn is_on_first_run(&self, job: &str) -> bool {
        self.is_running(job) && !self.overruns.contains_key(job)
    }

    /// Starts runs. A job that is still running skips its slot.
    pub fn launch(&mut self, due: Vec<DueRun>) {
        let first_number = self.last_number + 1;

        // All are listed before any is spawned, so that each finds the ones that it depends on.
        let mut admitted = Vec::with_capacity(due.len());
        for run in due {
            if let Some(starting) = self.admit(run) {
                admitted.push(starting);
            }
        }

        for Starting { run, previous_done } in admitted {
            let mut wait_for = self.dependencies_launched_since(first_number, &run.job);
            if let Some(previous_done) = previous_done {
                wait_for.push(previous_done);
            }
            self.spawn(run, wait_for);
        }
    }

    /// Lists a run as running, unless its job already has a run that was not abandoned.
    fn admit(&mut self, run: DueRun) -> Option<Starting> {
        let name = &run.job.profile.name;
        if let Some(running) = self.running.get_mut(name)
            && !running.abandon.is_cancelled()
        {
            // Waiting for a dependency, for a turn or for the store is not this job's fault.
            if running.is_too_slow() && self.engine.store.failure().is_none() {
                running.overran = true;
            }
            return None;
        }

        self.last_number += 1;
        let abandoned = self.running.insert(name.clone(), Running::new(self.last_number, &run));
        Some(Starting { run, previous_done: abandoned.map(|abandoned| abandoned.done) })
    }

    /// Returns the `done` of each of a job's dependencies whose run has this number or a later one.
    fn dependencies_launched_since(&self, first_number: u64, job: &Job) -> Vec<CancellationToken> {
        let mut done = Vec::new();
        for dependency in job.profile.depends_on.iter() {
            if let Some(running) = self.running.get(&*dependency.job)
                && running.number >= first_number
            {
                done.push(running.done.clone());
            }
        }
        done
    }

    /// Spawns an admitted run, which begins once the runs in `wait_for` are done.
    fn spawn(&mut self, run: DueRun, wait_for: Vec<CancellationToken>) {
        let DueRun { job, slot } = run;
        let Some(running) = self.running.get(&job.profile.name) else { return };
        let engine = self.engine.clone();
        let number = running.number;
        let began = running.began.clone();
        let clock = running.clock.clone();
        let abandon = running.abandon.clone();
        let done_guard = running.done.clone().drop_guard();

        self.tasks.spawn(async move {
            let _done_guard = done_guard;
            for other_done in wait_for {
                abandon.run_until_cancelled(other_done.cancelled()).await;
            }
            let turn = Stagger::wait(&STARTING_RUNS, RUN_STARTING_TIME).await;

            let _ = began.set(Instant::now());
            // Boxed, so that the runs that wait for their turn do not each keep room for it.
            let tally = Box::pin(clock.measure(engine.run(&job, slot, turn, &abandon))).await;
            TaskOutcome::Ran(FinishedRun { job: job.profile.name.clone(), number, tally })
        });
    }

    /// Starts sending a job's alerts that have come due between its runs. `finish` waits for that too.
    pub fn send_due(&mut self, job: Arc<str>) {
        let engine = self.engine.clone();
        self.tasks.spawn(async move {
            engine.send_due(&job).await;
            TaskOutcome::SentDueAlerts
        });
    }

    /// Waits for a task to end, and takes note of all that have. Returns the jobs whose runs have ended.
    /// If there is no task, it waits for ever, as a branch of `select!` should.
    pub async fn reap(&mut self) -> Vec<Arc<str>> {
        let mut next = self.tasks.join_next().await;
        if next.is_none() {
            return std::future::pending().await;
        }

        let mut ended_jobs = Vec::new();
        while let Some(joined) = next {
            match joined {
                Ok(TaskOutcome::Ran(finished)) => {
                    ended_jobs.push(finished.job.clone());
                    self.note_finished(finished);
                }
                Ok(TaskOutcome::SentDueAlerts) => {}
                // A task has panicked. Its run is unlisted, so that its job still gets its next run.
                Err(_) => self.running.retain(|_, running| !running.done.is_cancelled()),
            }
            next = self.tasks.try_join_next();
        }
        ended_jobs
    }

    fn note_finished(&mut self, finished: FinishedRun) {
        let FinishedRun { job, number, tally } = finished;
        // An abandoned run may have been replaced by a newer one, which must stay listed.
        let Some(running) = self.running.get(&job).filter(|running| running.number == number) else { return };
        let overran = running.overran;
        self.running.remove(&job);

        let overruns = Arc::make_mut(&mut self.overruns).entry(job).or_default();
        *overruns = if overran { overruns.saturating_add(1) } else { 0 };

        // A run that could not be recorded has verified nothing.
        let tally = tally.unwrap_or(Tally { unknown: 1, ..Tally::default() });
        self.work_since_release += WORK_OF_RUN + tally.pass + tally.fail + tally.unknown;
        self.tally.add(tally);
    }

    /// Waits for every run, and returns the verdicts of all runs so far.
    pub async fn finish(&mut self) -> Tally {
        while !self.tasks.is_empty() {
            self.reap().await;
        }
        self.tally
    }

    /// Abandons the runs of the jobs that a new configuration has changed or removed.
    pub fn abandon_outdated(&mut self, config: &Config) {
        for (name, running) in &self.running {
            let is_unchanged = config.jobs.get(name).is_some_and(|job| job.fingerprint == running.job.fingerprint);
            if !is_unchanged {
                running.abandon.cancel();
            }
        }
        Arc::make_mut(&mut self.overruns).retain(|name, _| config.jobs.contains_key(name));
    }

    /// Starts afresh with a job whose lease was just gained. A run under an earlier lease would be fenced off at its
    /// commit, so it is abandoned.
    pub fn forget(&mut self, job: &str) {
        if let Some(running) = self.running.get(job) {
            running.abandon.cancel();
        }
        Arc::make_mut(&mut self.overruns).remove(job);
    }

    pub fn abandon_all(&self) {
        for running in self.running.values() {
            running.abandon.cancel();
        }
    }

    /// Returns a job whose run is not going to end, if there is one.
    pub fn hung_job(&self) -> Option<&str> {
        let (name, _) = self.running.iter().find(|(_, running)| running.has_hung())?;
        Some(name)
    }

    /// Returns false while none of the first runs after a start has ended: they may be what keeps crashing the daemon.
    pub fn has_survived_first_runs(&self) -> bool {
        self.running.is_empty() || !self.overruns.is_empty()
    }

    pub fn overruns(&self) -> Arc<HashMap<Arc<str>, u32>> {
        self.overruns.clone()
    }

    /// Tells whether the work since `note_memory_released` may have left much memory free.
    pub fn should_release_memory(&self) -> bool {
        let work = self.work_since_release;
        if work > RELEASE_WHILE_BUSY_AFTER {
            return true;
        }
        if work == 0 || !self.running.is_empty() {
            return false;
        }
        work > RELEASE_WHEN_IDLE_AFTER
            || self.memory_released_at.is_none_or(|last| last.elapsed() > RELEASE_MEMORY_EVERY)
    }

    pub fn note_memory_released(&mut self) {
        self.work_since_release = 0;
        self.memory_released_at = Some(Instant::now());
    }
}
