//! The kinds of job.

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
