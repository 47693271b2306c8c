//! Finds the promises in an agent's words, and when each is due. `audits::promises` follows them up.

mod due;
mod scanner;
mod time_words;

pub use due::named_time;
pub use scanner::{FoundPromise, Scanner};
