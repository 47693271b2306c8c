//! Finds the promises in an agent's words, and when each is due. `audits::promises` follows them up.

mod due;
mod scanner;

pub use due::named_time;
pub use scanner::{FoundPromise, Scanner};
