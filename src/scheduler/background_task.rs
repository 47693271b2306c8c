//! Runs recurring work beside the daemon's loop, without letting it pile up.

use tokio::task::JoinHandle;

/// A background task of which at most one runs at a time.
#[derive(Default)]
pub struct BackgroundTask(Option<JoinHandle<()>>);

impl BackgroundTask {
    pub fn is_idle(&self) -> bool {
        self.0.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// Spawns the work, or drops it if the previous work is still running.
    pub fn start_if_idle(&mut self, work: impl Future<Output = ()> + Send + 'static) {
        if self.is_idle() {
            self.0 = Some(tokio::spawn(work));
        }
    }
}
