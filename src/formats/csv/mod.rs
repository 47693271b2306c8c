//! Parses CSV as people save it: with any delimiter, a title above the header, and totals at the foot.

mod decimal_marks;
mod layout;
mod options;
mod packed_row;
mod records;
mod table;

pub use options::{Delimiter, Options};
pub(super) use table::parse;
