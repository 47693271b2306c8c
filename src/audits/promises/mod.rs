//! The `promises` kind: what did an agent say it would do, and did anything follow?

mod promise;
mod settings;
mod tracker;

pub use promise::{FOLLOWED_UP, FollowUp, Progress, Promise};
pub use settings::{FIELDS, Promises};
