//! The `openclaw` reader, which reads an OpenClaw installation's jobs and runs without OpenClaw's help.

mod database;
mod files;
mod job;
mod reader;
mod rows;
mod settings;
mod silence;
mod store;

pub use files::is_installation;
pub use reader::{ItemKind, OpenClawReader};
pub use silence::SILENCES;
