//! Decodes bytes into text, and parses text into values and rows.

mod cells;
mod contents;
mod csv;
mod encoding;
mod error;
mod error_body;
pub mod feed;
mod fence;
pub mod html;
pub mod json;
mod parsing;
mod rows;
mod sitemap;
mod toml;
mod totals;

pub use contents::Contents;
pub use encoding::{Encoding, decode_body, decode_file, decode_output, decode_page};
pub use error::{FeedError, FormatError};
pub use fence::without_fence;
pub use parsing::{Format, Parsing};
pub use rows::Rows;
