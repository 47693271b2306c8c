//! The one loader, the same for start, reload and `validate`.

mod assemble;
mod job_file;
mod jobs;
mod loader;
mod main_file;
mod needs;
mod recovery;
mod team;

#[cfg(test)]
pub(super) use assemble::load_in;
pub use assemble::{Loaded, load, load_for_daemon, load_without_secrets};
pub use needs::Needs;
pub use recovery::{DaemonSettings, differs_from_files, load_daemon_settings, load_saved};
