//! The one loader, the same for start, reload and `validate`.

mod assemble;
mod job_file;
mod jobs;
mod loader;
mod main_file;
mod needs;

#[cfg(test)]
pub(super) use assemble::load_in;
pub use assemble::{load, salvage_daemon};
pub use needs::Needs;
