//! The clock, schedules, windows, and reading and showing times.

mod clock;
mod cron;
mod reading;
mod schedule;
mod span;
mod spelling;
mod window;
mod zone_names;

pub use clock::{CLOCK_SKEW, from_millis, now, until};
pub use cron::{Cron, CronDialect};
pub use reading::{ReadTime, ReadTimeError, TimeFormat, TimeReader};
pub use schedule::Schedule;
pub use span::{Limit, Lookback, Span, SpanError, show_span};
pub use window::{Calendar, Hours, Window};
