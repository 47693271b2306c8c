//! The health of the daemon itself, and the upkeep of its memory.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::stall::Stall;

/// The scheduler gives its verdict at every tick. One that is this old means that the scheduler has stopped.
const VERDICT_LASTS: Duration = Duration::from_secs(20);

/// What is wrong with the daemon, for the server to show.
#[derive(Default)]
pub struct Health(Mutex<State>);

struct State {
    rejected_reload: Option<Vec<String>>,
    stall: Option<Stall>,
    judged_at: Instant,
}

impl Default for State {
    fn default() -> State {
        State { rejected_reload: None, stall: None, judged_at: Instant::now() }
    }
}

impl Health {
    /// Returns the health of a daemon that starts on an earlier configuration, because its files have these problems.
    pub fn with_rejected_reload(problems: Vec<String>) -> Health {
        let health = Health::default();
        health.set_rejected_reload(Some(problems));
        health
    }

    /// Returns the problems of the last reload, if it was rejected.
    pub fn rejected_reload(&self) -> Option<Vec<String>> {
        self.0.lock().rejected_reload.clone()
    }

    /// Returns why the daemon cannot do its job, if it cannot.
    pub fn verdict(&self) -> Option<Stall> {
        let state = self.0.lock();
        if state.judged_at.elapsed() > VERDICT_LASTS { Some(Stall::Scheduler) } else { state.stall.clone() }
    }

    /// Returns the verdict in words.
    pub fn stall(&self) -> Option<String> {
        self.verdict().map(|stall| stall.to_string())
    }

    pub(super) fn set_rejected_reload(&self, problems: Option<Vec<String>>) {
        // A problem may quote a secret of either configuration, and the log knows those of both.
        let hide = |problem: &String| crate::model::log::without_secrets(problem).into_owned();
        self.0.lock().rejected_reload = problems.map(|problems| problems.iter().map(hide).collect());
    }

    pub(super) fn set_verdict(&self, stall: Option<Stall>) {
        let mut state = self.0.lock();
        state.stall = stall;
        state.judged_at = Instant::now();
    }
}

/// Gives free memory back to the system. glibc keeps what a large run has freed unless it is asked.
pub(super) fn release_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `malloc_trim` has no preconditions.
    tokio::task::spawn_blocking(|| unsafe { libc::malloc_trim(0) });
}
