//! The `claims` kind: did an agent do what it says it did?

mod false_claim;
mod flagged_turn;
mod flagged_turns;
mod origin;
mod settings;
mod tracker;

pub use flagged_turn::FlaggedTurn;
pub use settings::{Claims, FIELDS, is_inferred};
pub use tracker::Thread;
