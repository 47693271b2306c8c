//! What is the same for every job of a kind.

use crate::{
    model::{JobKind, Level},
    time::Schedule,
};

/// The defaults and limits that every job of a kind shares.
pub struct KindDefaults {
    pub job_kind: JobKind,
    /// The default level of its alerts.
    pub level: Level,
    /// The default schedule.
    pub schedule: Schedule,
    /// What a source with no items means, unless the job sets `allow_empty`.
    pub(super) when_empty: WhenEmpty,
    /// The keys that a job's `fields` may have.
    pub fields: &'static [&'static str],
}

/// How a job treats a source that lists no items.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WhenEmpty {
    /// An empty source is normal.
    Allow,
    /// An empty source is normal for a while, and is reported as `empty_source` if it lasts.
    ReportIfLasting,
    /// An empty source is reported as `empty_source` at once.
    Report,
}
