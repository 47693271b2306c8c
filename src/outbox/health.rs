//! Tells whether a sink's worker is still turning, from what it last said that it was doing.

use std::time::Duration;

use tokio::time::Instant;

/// A worker is stalled once the store has failed it, or kept it waiting, for this long.
const STORE_PATIENCE: Duration = Duration::from_secs(30);
/// An attempt is cut off at its sink's timeout. One that outlasts the timeout by this much will not return.
const SEND_GRACE: Duration = Duration::from_secs(30);

/// What a worker is doing.
#[derive(Clone, Copy, Default)]
pub enum Activity {
    /// It waits for an alert, for a retry, or for the sink's pace.
    #[default]
    Resting,
    UsingStore,
    Sending {
        timeout: Duration,
    },
    Ended,
}

/// Why a worker is not turning.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Stall {
    #[error("its worker has ended")]
    Ended,
    #[error("its worker has panicked")]
    Panicked,
    #[error("an attempt to send has outlasted its timeout, and has not returned")]
    SendHangs,
    #[error("the store has not answered for {}s", STORE_PATIENCE.as_secs())]
    StoreHangs,
    #[error("it cannot use the store: {0}")]
    StoreFails(String),
}

/// How a worker's latest round ended.
#[derive(Default)]
enum LastRound {
    #[default]
    Completed,
    Panicked,
    /// Every round has failed since this time.
    Failed {
        since: Instant,
        cause: String,
    },
}

pub struct WorkerHealth {
    activity: Activity,
    activity_began: Instant,
    last_round: LastRound,
}

impl Default for WorkerHealth {
    fn default() -> WorkerHealth {
        WorkerHealth { activity: Activity::default(), activity_began: Instant::now(), last_round: LastRound::default() }
    }
}

impl WorkerHealth {
    pub fn begin(&mut self, activity: Activity) {
        self.activity = activity;
        self.activity_began = Instant::now();
    }

    pub fn round_completed(&mut self) {
        self.last_round = LastRound::Completed;
    }

    pub fn round_panicked(&mut self) {
        self.last_round = LastRound::Panicked;
    }

    pub fn round_failed(&mut self, cause: String) {
        let since = match self.last_round {
            LastRound::Failed { since, .. } => since,
            LastRound::Completed | LastRound::Panicked => self.activity_began,
        };
        self.last_round = LastRound::Failed { since, cause };
    }

    pub fn stall(&self, now: Instant) -> Option<Stall> {
        let busy_for = now - self.activity_began;
        match self.activity {
            Activity::Ended => return Some(Stall::Ended),
            Activity::UsingStore if busy_for >= STORE_PATIENCE => return Some(Stall::StoreHangs),
            Activity::Sending { timeout } if busy_for >= timeout.saturating_add(SEND_GRACE) => {
                return Some(Stall::SendHangs);
            }
            Activity::Resting | Activity::UsingStore | Activity::Sending { .. } => {}
        }

        match &self.last_round {
            LastRound::Panicked => Some(Stall::Panicked),
            LastRound::Failed { since, cause } if now - *since >= STORE_PATIENCE => {
                Some(Stall::StoreFails(cause.clone()))
            }
            LastRound::Failed { .. } | LastRound::Completed => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stall_after(health: &WorkerHealth, seconds: u64) -> Option<Stall> {
        health.stall(health.activity_began + Duration::from_secs(seconds))
    }

    #[test]
    fn only_an_activity_that_outlasts_its_limit_is_a_stall() {
        let mut health = WorkerHealth::default();
        assert_eq!(stall_after(&health, 86_400), None);

        health.begin(Activity::UsingStore);
        assert_eq!(stall_after(&health, 29), None);
        assert_eq!(stall_after(&health, 30), Some(Stall::StoreHangs));

        health.begin(Activity::Sending { timeout: Duration::from_secs(600) });
        assert_eq!(stall_after(&health, 629), None);
        assert_eq!(stall_after(&health, 630), Some(Stall::SendHangs));

        health.begin(Activity::Ended);
        assert_eq!(stall_after(&health, 0), Some(Stall::Ended));
    }

    #[test]
    fn failed_rounds_are_a_stall_until_one_completes() {
        let mut health = WorkerHealth::default();
        health.round_failed("first".into());
        health.round_failed("second".into());
        assert_eq!(stall_after(&health, 29), None);
        assert_eq!(stall_after(&health, 30), Some(Stall::StoreFails("second".into())));

        health.round_panicked();
        assert_eq!(stall_after(&health, 0), Some(Stall::Panicked));
        health.round_completed();
        assert_eq!(stall_after(&health, 30), None);
    }
}
