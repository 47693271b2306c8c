use parking_lot::{Mutex, MutexGuard};

/// How the daemon itself is, for the server to show.
#[derive(Default)]
pub struct Health(Mutex<State>);

#[derive(Default)]
struct State {
    rejected_reload: Option<Vec<String>>,
    stall: Option<String>,
}

impl Health {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }

    /// The problems of the last reload, if it was rejected.
    pub fn rejected_reload(&self) -> Option<Vec<String>> {
        self.state().rejected_reload.clone()
    }

    /// Why audits are making no progress, if they are not.
    pub fn stall(&self) -> Option<String> {
        self.state().stall.clone()
    }

    pub(super) fn set_rejected_reload(&self, problems: Option<Vec<String>>) {
        self.state().rejected_reload = problems;
    }

    pub(super) fn set_stall(&self, stall: Option<String>) {
        self.state().stall = stall;
    }
}

/// glibc keeps what a large run has freed unless it is asked to give it back.
pub(super) fn release_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it has no preconditions.
    tokio::task::spawn_blocking(|| unsafe { libc::malloc_trim(0) });
}
