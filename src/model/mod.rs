//! The types that every other module shares. This module imports none of the others.

mod alert;
pub mod credentials;
mod details;
mod finding;
mod job_id;
mod job_kind;
mod language;
mod level;
pub mod log;
mod run_reason;
mod secrets;
pub mod setting;
pub mod text;
mod timestamp;
mod tool_result;
mod translation;
mod upgrade;
mod zone;

pub use alert::{Alert, Event, Labels};
pub use credentials::MASK;
pub use details::Details;
pub use finding::{Finding, Reason, Tally, Verdict};
pub use job_id::JobId;
pub use job_kind::JobKind;
pub use language::Language;
pub(crate) use language::say;
pub use level::Level;
pub use run_reason::RunReason;
pub use secrets::{Certainty, SealedJson, Secrets, percent_encode};
pub use timestamp::{Time, serialize_stamp, stamp};
pub use tool_result::ToolResult;
pub use upgrade::UpgradeStep;
pub use zone::Zone;

/// The name of the job under which roundsman reports its own problems.
pub const OWN_JOB: &str = "roundsman";
