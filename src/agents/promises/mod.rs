//! Finds the promises in an agent's words, and when each is due. `audits::promises` follows them up.

mod commitment;
mod due;
mod rules;
mod scanner;
mod time_words;
mod unkept;

pub use due::named_time;
pub use scanner::{FoundPromise, Scanner};
pub use unkept::unkept;
