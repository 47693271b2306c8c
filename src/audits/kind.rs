//! The kinds of job, and what is the same for every job of a kind.

use super::WhenEmpty;
use crate::{model::Level, time::Schedule};

/// A job's `kind`, without its settings.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum JobKind {
    Content,
    Staleness,
    Stuck,
    Purpose,
    Expect,
    Promises,
}

impl JobKind {
    /// Returns the kind as the configuration spells it.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// The defaults and limits that every job of a kind shares.
pub struct KindDefaults {
    pub name: &'static str,
    /// The default level of its alerts.
    pub level: Level,
    /// The default schedule.
    pub schedule: Schedule,
    /// What a source with no items means, unless the job sets `allow_empty`.
    pub(super) when_empty: WhenEmpty,
    /// The keys that a job's `fields` may have.
    pub fields: &'static [&'static str],
}
