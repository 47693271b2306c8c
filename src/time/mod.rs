//! The clock, schedules, windows, and reading and showing times.

mod reading;
mod schedule;
mod span;
mod window;
mod zone;

use chrono::{SubsecRound, TimeDelta, Utc};

pub use reading::{ReadTime, TimeFormat, TimeReader};
pub use schedule::{Cron, Schedule};
pub use span::{Limit, Lookback, Span, show_span};
pub use window::{Calendar, Hours, Window};
pub use zone::{Zone, instant, show_time};

use crate::model::Time;

/// Clocks differ by a little; zones differ by half an hour or more.
pub const CLOCK_SKEW: TimeDelta = TimeDelta::minutes(5);

/// The wall clock, in the milliseconds that the store keeps.
#[allow(clippy::disallowed_methods)]
pub fn now() -> Time {
    Utc::now().trunc_subsecs(3)
}

pub fn from_millis(millis: i64) -> Time {
    Time::from_timestamp_millis(millis).unwrap_or_default()
}

/// How long to sleep until `time`; zero if it has passed.
pub fn until(time: Time) -> std::time::Duration {
    (time - now()).to_std().unwrap_or_default()
}
