//! Daily totals of how jobs and tasks did, and the summaries that are made from them. Nothing here does I/O.

mod counts;
mod meter;
mod period;
mod summary;
mod wording;

pub use counts::{DailyTotals, SlotOutcome, Totals};
pub use meter::Meter;
pub use period::{Day, Days, Period};
pub use summary::{JobSummary, OpenEntry, Summary};
pub use wording::percent;
