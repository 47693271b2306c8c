//! The shared words. Imports nothing of ours.

mod alert;
pub mod credentials;
mod details;
mod finding;
mod job_id;
mod language;
mod level;
mod secrets;
pub mod setting;
pub mod text;
mod upgrade;

pub use alert::{Alert, Event};
pub use details::Details;
pub use finding::{Finding, Reason, Tally, Verdict};
pub use job_id::JobId;
pub use language::Language;
pub(crate) use language::say;
pub use level::Level;
pub use secrets::{MASK, Secrets};
pub use upgrade::UpgradeStep;

pub type Time = chrono::DateTime<chrono::Utc>;
pub type Labels = std::collections::BTreeMap<String, String>;

/// The job under which roundsman reports its own troubles.
pub const OWN_JOB: &str = "roundsman";

/// A time as JSON shows it: RFC 3339 in UTC, in whole seconds.
pub fn stamp(time: Time) -> String {
    time.to_rfc3339_opts(chrono::SecondsFormat::Secs, true)
}

pub fn serialize_stamp<S: serde::Serializer>(time: &Time, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(&stamp(*time))
}
