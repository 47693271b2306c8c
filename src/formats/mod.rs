//! Decodes bytes into text, and parses text into values and rows.

mod cells;
mod contents;
mod csv;
mod encoding;
mod error;
pub mod html;
pub mod json;
mod parsing;
mod rows;
mod toml;
mod totals;

pub use contents::Contents;
pub use encoding::{Encoding, decode_file, decode_page};
pub use error::FormatError;
pub use parsing::{Format, Parsing};
pub use rows::Rows;
