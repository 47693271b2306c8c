//! The wall clock.

use std::time::Duration;

use chrono::{SubsecRound, TimeDelta, Utc};

use crate::model::Time;

/// How far another machine's clock may be from ours. A wrong time zone is off by half an hour or more.
pub const CLOCK_SKEW: TimeDelta = TimeDelta::minutes(5);

/// Reads the wall clock, cut to the milliseconds that the store keeps.
#[allow(clippy::disallowed_methods)]
pub fn now() -> Time {
    Utc::now().trunc_subsecs(3)
}

/// Converts Unix milliseconds to a time. A number that is out of range gives the Unix epoch.
pub fn from_millis(millis: i64) -> Time {
    Time::from_timestamp_millis(millis).unwrap_or(Time::UNIX_EPOCH)
}

/// Returns how long to sleep until `time`, which is zero if it has passed.
pub fn until(time: Time) -> Duration {
    (time - now()).to_std().unwrap_or(Duration::ZERO)
}
