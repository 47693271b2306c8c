//! The words and tool names of each kind of work.

#[derive(Clone, Default)]
pub struct Lexicon {}
