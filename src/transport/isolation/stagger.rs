//! Spreads out the starts of work that is due together, without letting slow work hold up the rest.

use std::time::Duration;

use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, timeout_at},
};

/// A turn to start. It ends when it is dropped, or when its work has lasted too long to count as starting.
pub struct Stagger {
    turn: Option<SemaphorePermit<'static>>,
    ends_at: Instant,
}

impl Stagger {
    /// Waits for one of the turns, which lasts for at most `starting_time`.
    pub async fn wait(turns: &'static Semaphore, starting_time: Duration) -> Stagger {
        let turn = turns.acquire().await.ok();
        Stagger { turn, ends_at: Instant::now() + starting_time }
    }

    /// Runs a part of the work to its end, and gives the turn up on the way if its time is over.
    pub async fn hold_during<T>(&mut self, mut work: impl Future<Output = T> + Unpin) -> T {
        if self.turn.is_some()
            && let Ok(outcome) = timeout_at(self.ends_at, &mut work).await
        {
            return outcome;
        }
        self.turn = None;
        work.await
    }
}
