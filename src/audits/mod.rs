//! The rules of the job kinds. A rule does no I/O: from its inputs, its memory and the time, it makes findings and a
//! new memory.

mod audit;
mod block_pages;
mod claims;
mod content;
mod context;
mod emptiness;
mod expect;
mod file_series;
#[cfg(test)]
pub mod fixture;
mod folders;
mod grouping;
mod inputs;
mod item;
mod kept;
mod kind;
mod listing;
mod memory;
mod outcome;
mod preset;
mod probing;
mod promises;
mod purpose;
mod staleness;
mod stream;
mod stuck;
mod task;
mod zone_doubt;

pub use audit::Audit;
pub use claims::is_inferred;
pub use context::Context;
pub use expect::{Assessment, OnEmptyPage, assess};
pub use inputs::Inputs;
pub use kind::{KindDefaults, WhenEmpty};
pub use listing::Listing;
pub use memory::{Memory, Past};
pub use outcome::{Judged, Outcome};
pub use preset::{Preset, PresetKeys, UrlPreset};
pub use probing::{Probing, Target};
pub use promises::{FollowUp, Progress, Promise};
pub use stream::{FileCheck, StreamRule, StreamRun};
pub use task::{
    Activity, Circumstances, EndedRun, InstanceState, Observation, Observations, ProgressReport, RunFailure, TaskRules,
    is_run_failure,
};
