use std::time::Duration;

const FIRST: Duration = Duration::from_secs(1);
const LONGEST: Duration = Duration::from_secs(300);
/// A receiver that asks for more than this is asked again sooner: no alert can wait a day.
const LONGEST_REQUESTED: Duration = Duration::from_secs(3600);

/// The wait after this many failures in a row.
pub fn backoff(failures: u32, retry_after: Option<Duration>) -> Duration {
    let doubled = FIRST.saturating_mul(1 << failures.saturating_sub(1).min(20));
    // Everyone's alerts fail together on the hour; they should not all come back together.
    let jittered = doubled.min(LONGEST.mul_f64(0.8)).mul_f64(1.0 + fastrand::f64() / 4.0);
    jittered.max(retry_after.unwrap_or_default().min(LONGEST_REQUESTED))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubles_from_a_second_to_five_minutes_and_heeds_the_receiver() {
        for (failures, least, most) in
            [(1, 1.0, 1.25), (2, 2.0, 2.5), (6, 32.0, 40.0), (9, 240.0, 300.0), (u32::MAX, 240.0, 300.0)]
        {
            assert!((least..=most).contains(&backoff(failures, None).as_secs_f64()), "{failures}");
        }
        assert_eq!(backoff(1, Some(Duration::from_secs(600))).as_secs(), 600);
        assert_eq!(backoff(1, Some(Duration::MAX)), LONGEST_REQUESTED);
    }
}
