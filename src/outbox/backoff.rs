//! Decides how long to wait before a failed message is tried again.

use std::time::Duration;

const FIRST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(300);
/// A receiver that asks for a longer wait than this is tried again sooner, because no alert can wait a day.
const LONGEST_REQUESTED_WAIT: Duration = Duration::from_secs(3600);

/// Returns the wait after this many failures in a row. `retry_after` is the wait that the receiver asked for.
pub fn backoff(failures: u32, retry_after: Option<Duration>) -> Duration {
    let doublings = failures.saturating_sub(1).min(20);
    let doubled = FIRST_WAIT.saturating_mul(1 << doublings);

    // Everyone's alerts fail together on the hour, and should not all come back together. The jitter adds up to a
    // quarter, so the cap leaves room for it.
    let capped = doubled.min(LONGEST_WAIT.mul_f64(0.8));
    let jittered = capped.mul_f64(1.0 + fastrand::f64() / 4.0);

    match retry_after {
        Some(requested) => jittered.max(requested.min(LONGEST_REQUESTED_WAIT)),
        None => jittered,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubles_from_a_second_to_five_minutes_and_heeds_the_receiver() {
        let seconds_after_failures =
            [(1, 1.0..=1.25), (2, 2.0..=2.5), (6, 32.0..=40.0), (9, 240.0..=300.0), (u32::MAX, 240.0..=300.0)];
        for (failures, seconds) in seconds_after_failures {
            assert!(seconds.contains(&backoff(failures, None).as_secs_f64()), "{failures}");
        }

        assert_eq!(backoff(1, Some(Duration::from_secs(600))).as_secs(), 600);
        assert_eq!(backoff(1, Some(Duration::MAX)), LONGEST_REQUESTED_WAIT);
    }
}
