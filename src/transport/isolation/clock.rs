//! Measures a job's run without the time in which it only waited for its turn.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

/// A clock that was stopped just before its end is looked at no more often than this.
const MIN_SLEEP: Duration = Duration::from_millis(10);

tokio::task_local! {
    static CURRENT: RunClock;
}

/// The clock of one run. It stands still while some of the run's reads wait for a permit and none holds one.
#[derive(Clone, Default)]
pub struct RunClock(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    waiting: usize,
    reading: usize,
    stopped_at: Option<Instant>,
    /// For how long the clock stood still before `stopped_at`.
    waited: Duration,
    /// The waits for resources that turned out to hang.
    waited_in_vain: Duration,
    limit: Option<TimeLimit>,
}

#[derive(Clone, Copy)]
struct TimeLimit {
    began: Instant,
    timeout: Duration,
}

impl State {
    fn waited(&self) -> Duration {
        self.waited + self.stopped_at.map_or(Duration::ZERO, |stopped_at| stopped_at.elapsed())
    }

    fn count_of(&mut self, activity: Activity) -> &mut usize {
        match activity {
            Activity::Waiting => &mut self.waiting,
            Activity::Reading => &mut self.reading,
        }
    }

    fn stop_or_resume(&mut self) {
        if self.waiting > 0 && self.reading == 0 {
            self.stopped_at.get_or_insert_with(Instant::now);
        } else if let Some(stopped_at) = self.stopped_at.take() {
            self.waited += stopped_at.elapsed();
        }
    }
}

impl RunClock {
    /// Returns the clock of the run that this task is part of, if it is part of one.
    pub fn current() -> Option<RunClock> {
        CURRENT.try_with(RunClock::clone).ok()
    }

    /// Makes this the current clock for the reads in `run`.
    pub fn measure<F: Future>(&self, run: F) -> impl Future<Output = F::Output> + use<F> {
        CURRENT.scope(self.clone(), run)
    }

    /// Gives the run this much time from now.
    pub fn start(&self, timeout: Duration) {
        self.0.lock().limit = Some(TimeLimit { began: Instant::now(), timeout });
    }

    /// Returns for how long the run has done nothing but wait for its turn.
    pub fn waited(&self) -> Duration {
        self.0.lock().waited()
    }

    /// Returns how much of its time the run has left. Waits for a resource that hangs do count, or a run with
    /// thousands of probes of that resource would last for hours.
    pub fn remaining(&self) -> Duration {
        let state = self.0.lock();
        let Some(limit) = state.limit else { return Duration::MAX };
        let excused = state.waited().saturating_sub(state.waited_in_vain);
        limit.timeout.saturating_sub(limit.began.elapsed().saturating_sub(excused))
    }

    /// Ends when the run's time is up.
    pub async fn expired(&self) {
        loop {
            let remaining = self.remaining();
            if remaining.is_zero() {
                return;
            }
            sleep(remaining.max(MIN_SLEEP)).await;
        }
    }

    /// Runs `work` until the run's time is up. Returns `None` if it did not end by then.
    pub async fn limit<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            output = work => Some(output),
            () = self.expired() => None,
        }
    }

    /// Awaits `turn`, and counts that time as waiting on the current clock.
    pub async fn excuse<T>(turn: impl Future<Output = T>) -> T {
        let _waiting = Counted::begin(Activity::Waiting);
        turn.await
    }

    /// Returns a read's `timeout`, or that of the current run if it is shorter.
    pub(super) fn shorten(timeout: Duration) -> Duration {
        match CURRENT.try_with(|clock| clock.0.lock().limit) {
            Ok(Some(limit)) => timeout.min(limit.timeout),
            Ok(None) | Err(_) => timeout,
        }
    }

    pub(super) fn note_wait_in_vain(wait: Duration) {
        if let Some(clock) = RunClock::current() {
            let mut state = clock.0.lock();
            state.waited_in_vain = state.waited().min(state.waited_in_vain + wait);
        }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Activity {
    Waiting,
    Reading,
}

/// Counts one read as waiting or as reading, until it is dropped.
pub(super) struct Counted {
    clock: RunClock,
    activity: Activity,
}

impl Counted {
    /// Returns `None` outside a job's run, as in a contract's check.
    pub fn begin(activity: Activity) -> Option<Counted> {
        let clock = RunClock::current()?;
        {
            let mut state = clock.0.lock();
            *state.count_of(activity) += 1;
            state.stop_or_resume();
        }
        Some(Counted { clock, activity })
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        let mut state = self.clock.0.lock();
        *state.count_of(self.activity) -= 1;
        state.stop_or_resume();
    }
}
