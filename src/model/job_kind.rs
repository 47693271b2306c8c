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
    Claims,
}

impl JobKind {
    /// Returns the kind as the configuration spells it.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Tells whether a job of this kind follows agents' transcripts. The other kinds judge rows.
    pub fn reads_transcripts(self) -> bool {
        match self {
            JobKind::Promises | JobKind::Claims => true,
            JobKind::Content | JobKind::Staleness | JobKind::Stuck | JobKind::Purpose | JobKind::Expect => false,
        }
    }
}
