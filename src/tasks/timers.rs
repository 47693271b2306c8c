//! Wakes tasks and runs at their deadlines, and not at the next poll.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use parking_lot::{Mutex, MutexGuard};
use tokio::{sync::Notify, time::Instant};

use super::Tasks;
use crate::{model::Time, time};

/// Sleeps do not follow the wall clock, which may step.
const LONGEST_SLEEP: Duration = Duration::from_millis(500);

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Sleeper {
    Task(String),
    Run(String),
}

#[derive(Default)]
pub struct Timers {
    state: Mutex<State>,
    sooner: Notify,
}

#[derive(Default)]
struct State {
    queue: BTreeSet<(Time, Sleeper)>,
    due: HashMap<Sleeper, Time>,
    /// Not stored, and on the monotonic clock: a lease runs only while the daemon does.
    leases: HashMap<String, Instant>,
    /// The runs whose checks are being made.
    busy: HashSet<String>,
}

impl Timers {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Replaces the sleeper's time, if it had one.
    pub fn set(&self, sleeper: Sleeper, time: Option<Time>) {
        let mut state = self.state();
        if let Some(old) = state.due.remove(&sleeper) {
            state.queue.remove(&(old, sleeper.clone()));
        }
        let Some(time) = time else { return };
        if state.queue.first().is_none_or(|(first, _)| time < *first) {
            self.sooner.notify_one();
        }
        state.due.insert(sleeper.clone(), time);
        state.queue.insert((time, sleeper));
    }

    pub fn renew(&self, run: &str, lease_ms: i64) {
        self.state().leases.insert(run.to_owned(), Instant::now() + Duration::from_millis(lease_ms.cast_unsigned()));
    }

    pub fn lease_left(&self, run: &str) -> Duration {
        self.state().leases.get(run).map_or(Duration::ZERO, |ends| ends.saturating_duration_since(Instant::now()))
    }

    pub fn end_lease(&self, run: &str) {
        self.state().leases.remove(run);
    }

    pub fn set_busy(&self, run: &str, is_busy: bool) {
        let busy = &mut self.state().busy;
        if is_busy {
            busy.insert(run.to_owned())
        } else {
            busy.remove(run)
        };
    }

    pub fn is_busy(&self, run: &str) -> bool {
        self.state().busy.contains(run)
    }

    /// Whether something will come back to this run.
    pub fn follows(&self, run: &str) -> bool {
        let state = self.state();
        state.busy.contains(run) || state.due.contains_key(&Sleeper::Run(run.to_owned()))
    }

    fn take_due(&self, now: Time) -> (Vec<Sleeper>, Option<Time>) {
        let (mut state, mut due) = (self.state(), Vec::new());
        // Strictly past: the rules ask whether a limit has been exceeded.
        while let Some((_, sleeper)) =
            state.queue.first().is_some_and(|(time, _)| *time < now).then(|| state.queue.pop_first()).flatten()
        {
            state.due.remove(&sleeper);
            due.push(sleeper);
        }
        (due, state.queue.first().map(|(time, _)| *time))
    }
}

impl Tasks {
    pub(super) async fn keep_time(self: Arc<Self>) {
        loop {
            let (due, next) = self.timers.take_due(time::now());
            for sleeper in due {
                let tasks = self.clone();
                tokio::spawn(async move {
                    match sleeper {
                        Sleeper::Task(name) => tasks.review(&name, None).await,
                        Sleeper::Run(id) => tasks.wake(&id).await,
                    }
                });
            }
            let pause =
                next.map_or(LONGEST_SLEEP, |next| time::until(next) + Duration::from_millis(1)).min(LONGEST_SLEEP);
            let _ = tokio::time::timeout(pause, self.timers.sooner.notified()).await;
        }
    }
}
