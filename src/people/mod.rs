//! People, their rotations, and who is on duty at a time. Nothing here does I/O.

mod person;
mod rotation;
mod team;

pub use person::{Name, Person, Service};
pub use rotation::{Duty, Rotation, RotationKeys};
pub use team::Team;
