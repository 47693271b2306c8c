//! Plays a test's steps through the real rules, incidents, holds and routing, on a simulated clock and without I/O.

mod expectations;
mod outbox;
mod play;
mod world;

pub use play::{StepFailure, play};
