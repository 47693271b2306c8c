//! The deadlines of tasks and runs, and the leases of runs, all kept in memory.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    time::Duration,
};

use chrono::TimeDelta;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use crate::{model::Time, time};

/// Sleeps do not follow the wall clock, which may jump, so they are kept short.
const LONGEST_SLEEP: Duration = Duration::from_millis(500);
const RETRY_AFTER_ERROR: TimeDelta = TimeDelta::seconds(10);

/// What a timer is for. Each task and each run has at most one.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum TimerKey {
    /// The task with this name.
    Task(String),
    /// The run with this id.
    Run(String),
}

#[derive(Default)]
pub struct Timers {
    state: Mutex<TimerState>,
    /// Notified when a timer is set that is due before all the others.
    earliest_changed: Notify,
}

#[derive(Default)]
struct TimerState {
    queue: BTreeSet<(Time, TimerKey)>,
    due_at: HashMap<TimerKey, Time>,
    /// When each run's lease ends. These are on the monotonic clock, so a lease runs only while the daemon does.
    leases: HashMap<String, Instant>,
    /// The runs that this node is handling right now.
    busy: HashSet<String>,
}

/// Marks a run as being handled. While the guard lives, a reload leaves the run alone.
pub struct BusyGuard<'a> {
    timers: &'a Timers,
    run_id: &'a str,
}

impl Drop for BusyGuard<'_> {
    fn drop(&mut self) {
        self.timers.state.lock().busy.remove(self.run_id);
    }
}

impl Timers {
    /// Replaces a task's timer. `None` cancels it.
    pub fn set_for_task(&self, name: &str, time: Option<Time>) {
        self.set(TimerKey::Task(name.to_owned()), time);
    }

    /// Replaces a run's timer. `None` cancels it.
    pub fn set_for_run(&self, run_id: &str, time: Option<Time>) {
        self.set(TimerKey::Run(run_id.to_owned()), time);
    }

    pub fn wake_run_now(&self, run_id: &str) {
        self.set_for_run(run_id, Some(Time::UNIX_EPOCH));
    }

    /// Comes back to a run once the store has had time to recover from an error.
    pub fn retry_run_later(&self, run_id: &str) {
        self.set_for_run(run_id, Some(time::now() + RETRY_AFTER_ERROR));
    }

    fn set(&self, key: TimerKey, time: Option<Time>) {
        let mut state = self.state.lock();
        if let Some(old_time) = state.due_at.remove(&key) {
            state.queue.remove(&(old_time, key.clone()));
        }

        let Some(time) = time else { return };
        if state.queue.first().is_none_or(|(earliest, _)| time < *earliest) {
            self.earliest_changed.notify_one();
        }
        state.due_at.insert(key.clone(), time);
        state.queue.insert((time, key));
    }

    pub fn renew_lease(&self, run_id: &str, lease_ms: i64) {
        let ends = Instant::now() + Duration::from_millis(lease_ms.cast_unsigned());
        self.state.lock().leases.insert(run_id.to_owned(), ends);
    }

    pub fn lease_left(&self, run_id: &str) -> Duration {
        match self.state.lock().leases.get(run_id) {
            Some(ends) => ends.saturating_duration_since(Instant::now()),
            None => Duration::ZERO,
        }
    }

    pub fn end_lease(&self, run_id: &str) {
        self.state.lock().leases.remove(run_id);
    }

    pub fn mark_busy<'a>(&'a self, run_id: &'a str) -> BusyGuard<'a> {
        self.state.lock().busy.insert(run_id.to_owned());
        BusyGuard { timers: self, run_id }
    }

    pub fn is_busy(&self, run_id: &str) -> bool {
        self.state.lock().busy.contains(run_id)
    }

    /// Whether this node is handling the run, or has a timer to come back to it.
    pub fn is_tracked(&self, run_id: &str) -> bool {
        let state = self.state.lock();
        state.busy.contains(run_id) || state.due_at.contains_key(&TimerKey::Run(run_id.to_owned()))
    }

    /// Removes and returns the timers that are due.
    pub fn take_due(&self, now: Time) -> Vec<TimerKey> {
        let mut state = self.state.lock();
        let mut due = Vec::new();
        // A timer must be strictly past, because the rules ask whether a limit has been exceeded.
        while state.queue.first().is_some_and(|(time, _)| *time < now) {
            let Some((_, key)) = state.queue.pop_first() else { break };
            state.due_at.remove(&key);
            due.push(key);
        }
        due
    }

    pub fn earliest(&self) -> Option<Time> {
        self.state.lock().queue.first().map(|(time, _)| *time)
    }

    /// Sleeps until a timer may be due.
    pub async fn sleep_until_next(&self) {
        let pause = match self.earliest() {
            Some(earliest) => (time::until(earliest) + Duration::from_millis(1)).min(LONGEST_SLEEP),
            None => LONGEST_SLEEP,
        };
        let _ = tokio::time::timeout(pause, self.earliest_changed.notified()).await;
    }
}
