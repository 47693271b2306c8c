//! Assembles every part's settings: text in, a checked whole out.

mod atomic_file;
mod contract;
mod contract_scan;
mod de;
mod defaults;
mod digests;
mod evidence_step;
mod expand;
mod files;
mod guarded_tool;
mod job;
mod links;
mod load;
mod loaded;
mod node;
mod place;
mod presets;
mod problem;
mod profile;
pub mod reporters;
mod role;
mod saved;
mod schema;
mod secrets;
mod summary;
mod task;
pub mod test_file;
#[cfg(test)]
pub mod tests;
mod top;
mod written_hosts;

pub use contract::{Check, Contract};
pub use contract_scan::shows_contract;
pub use digests::Digests;
pub use evidence_step::{EvidenceKind, EvidenceStep, FixedCommand};
pub use files::{is_config_file, locate};
pub use guarded_tool::GuardedTool;
pub use job::Job;
pub use load::{
    DaemonSettings, Loaded, Needs, differs_from_files, load, load_daemon_settings, load_for_daemon, load_saved,
    load_without_secrets,
};
pub use loaded::{Config, SINK_SUBJECT};
pub use presets::{BuiltInPreset, built_in_presets};
pub use problem::Problems;
pub use profile::Profile;
pub use role::Role;
pub use saved::{SavedCopy, SavedFiles};
pub use schema::schema;
pub use summary::ScheduledSummary;
pub use task::{TASK_KIND, Task};
#[cfg(test)]
pub use tests::settings_from_text;
pub use top::Listen;
