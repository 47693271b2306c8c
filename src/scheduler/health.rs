//! The health of the daemon itself, and the upkeep of its memory.

use parking_lot::Mutex;

/// What is wrong with the daemon, for the server to show.
#[derive(Default)]
pub struct Health(Mutex<State>);

#[derive(Default)]
struct State {
    rejected_reload: Option<Vec<String>>,
    stall: Option<String>,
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

    /// Returns why audits are making no progress, if they are not.
    pub fn stall(&self) -> Option<String> {
        self.0.lock().stall.clone()
    }

    pub(super) fn set_rejected_reload(&self, problems: Option<Vec<String>>) {
        self.0.lock().rejected_reload = problems;
    }

    pub(super) fn set_stall(&self, stall: Option<String>) {
        self.0.lock().stall = stall;
    }
}

/// Gives free memory back to the system. glibc keeps what a large run has freed unless it is asked.
pub(super) fn release_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `malloc_trim` has no preconditions.
    tokio::task::spawn_blocking(|| unsafe { libc::malloc_trim(0) });
}
