//! Notices when one of the daemon's long-lived loops has ended, panicked or hung.
//!
//! A hang is counted in the scheduler's ticks and not in time. So a process that was paused, or a machine that was
//! suspended, does not wake to find that all its loops have hung.

use std::sync::Arc;

use parking_lot::Mutex;

/// A loop has hung once a round has lasted for this many ticks, which is longer than any timeout of the store.
pub const HUNG_AFTER_TICKS: u32 = 40;

/// A task that must keep turning for as long as the daemon runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
pub enum Loop {
    #[strum(to_string = "watches roundsman itself")]
    SelfWatch,
    #[strum(to_string = "reloads the configuration")]
    Reload,
    #[strum(to_string = "accepts connections")]
    Server,
    #[strum(to_string = "keeps the tasks' deadlines")]
    TaskTimers,
    #[strum(to_string = "reviews the tasks")]
    TaskReview,
    #[strum(to_string = "follows the other instances")]
    ClusterSync,
}

/// A loop that is no longer turning.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum StoppedLoop {
    #[error("the loop that {0} has ended")]
    Ended(Loop),
    #[error("the loop that {0} has hung")]
    Hung(Loop),
}

impl StoppedLoop {
    pub fn which(self) -> Loop {
        match self {
            StoppedLoop::Ended(which) | StoppedLoop::Hung(which) => which,
        }
    }
}

#[derive(Clone, Copy)]
enum Activity {
    Resting,
    InRound { ticks: u32 },
    Ended,
}

struct Watched {
    which: Loop,
    activity: Mutex<Activity>,
}

/// The loops that are being watched.
#[derive(Default)]
pub struct Loops(Mutex<Vec<Arc<Watched>>>);

/// A loop's own handle. When it is dropped, as by a panic, the loop counts as ended.
pub struct LoopWatch(Arc<Watched>);

impl LoopWatch {
    /// Says that a round begins. The loop must say so again, or `rest`, within `HUNG_AFTER_TICKS`.
    pub fn begin_round(&self) {
        *self.0.activity.lock() = Activity::InRound { ticks: 0 };
    }

    /// Says that the loop waits for an event that may never come.
    pub fn rest(&self) {
        *self.0.activity.lock() = Activity::Resting;
    }
}

impl Drop for LoopWatch {
    fn drop(&mut self) {
        *self.0.activity.lock() = Activity::Ended;
    }
}

impl Loops {
    /// Starts watching a loop, which is at rest.
    pub fn watch(&self, which: Loop) -> LoopWatch {
        let watched = Arc::new(Watched { which, activity: Mutex::new(Activity::Resting) });
        self.0.lock().push(watched.clone());
        LoopWatch(watched)
    }

    /// Counts one tick against every round that is under way.
    pub fn tick(&self) {
        for watched in self.0.lock().iter() {
            if let Activity::InRound { ticks } = &mut *watched.activity.lock() {
                *ticks = ticks.saturating_add(1);
            }
        }
    }

    pub fn stopped(&self) -> Vec<StoppedLoop> {
        let mut stopped = Vec::new();
        for watched in self.0.lock().iter() {
            match *watched.activity.lock() {
                Activity::Ended => stopped.push(StoppedLoop::Ended(watched.which)),
                Activity::InRound { ticks } if ticks >= HUNG_AFTER_TICKS => {
                    stopped.push(StoppedLoop::Hung(watched.which));
                }
                Activity::InRound { .. } | Activity::Resting => {}
            }
        }
        stopped
    }
}
