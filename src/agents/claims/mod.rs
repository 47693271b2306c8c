//! Matches what an answer claims against what the turn's calls did.

mod history;
mod lexicon;
mod rule;

pub use history::{History, Remedy};
pub use lexicon::Lexicon;
pub use rule::Rule;
