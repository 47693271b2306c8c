//! The secret values of a configuration: how they are found in text, hidden, and put back.

mod escape;
mod redactor;
mod reference;
mod sealed;
mod search;

pub use escape::percent_encode;
pub use redactor::{Certainty, Secrets};
pub use sealed::SealedJson;
