//! The clock, schedules, windows, and reading and showing times.

mod clock;
mod reading;
mod schedule;
mod span;
mod spelling;
mod window;
mod zone_names;

pub use clock::{CLOCK_SKEW, from_millis, now, until};
pub use reading::{ReadTime, ReadTimeError, TimeFormat, TimeReader};
pub use schedule::{Cron, Schedule};
pub use span::{Limit, Lookback, Span, SpanError, show_span};
pub use window::{Calendar, Hours, Window};
