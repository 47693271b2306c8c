//! Which parts of a configuration a command needs.

/// What a command needs. The rest is not read, so it cannot fail for lack of a secret.
#[derive(Clone, Copy)]
pub enum Needs<'a> {
    Everything,
    /// These jobs, or all if none is named.
    Jobs(&'a [String]),
    /// These sinks, or all if none is named.
    Sinks(&'a [String]),
    /// Only what it takes to find the daemon.
    Daemon,
    /// What it takes to find the daemon, and the store, whose URL may hold a secret.
    Store,
    /// What it takes to find the daemon, and `[review]`.
    Review,
    /// People and rotations.
    Team,
}

impl Needs<'_> {
    pub(super) fn everything(self) -> bool {
        matches!(self, Needs::Everything)
    }

    pub(super) fn any_job(self) -> bool {
        match self {
            Needs::Everything | Needs::Jobs(_) => true,
            Needs::Sinks(_) | Needs::Daemon | Needs::Store | Needs::Review | Needs::Team => false,
        }
    }

    pub(super) fn job(self, name: &str) -> bool {
        match self {
            Needs::Everything => true,
            Needs::Jobs(names) => is_selected(names, name),
            Needs::Sinks(_) | Needs::Daemon | Needs::Store | Needs::Review | Needs::Team => false,
        }
    }

    /// Tells whether the command asks for jobs by name, which runs even disabled ones.
    pub(super) fn jobs_by_name(self) -> bool {
        matches!(self, Needs::Jobs(names) if !names.is_empty())
    }

    pub(super) fn sink(self, name: &str) -> bool {
        match self {
            Needs::Everything => true,
            Needs::Sinks(names) => is_selected(names, name),
            Needs::Jobs(_) | Needs::Daemon | Needs::Store | Needs::Review | Needs::Team => false,
        }
    }

    pub(super) fn review(self) -> bool {
        match self {
            Needs::Everything | Needs::Review => true,
            Needs::Jobs(_) | Needs::Sinks(_) | Needs::Daemon | Needs::Store | Needs::Team => false,
        }
    }

    pub(super) fn team(self) -> bool {
        match self {
            Needs::Everything | Needs::Sinks(_) | Needs::Team => true,
            Needs::Jobs(_) | Needs::Daemon | Needs::Store | Needs::Review => false,
        }
    }

    pub(super) fn store(self) -> bool {
        match self {
            Needs::Everything | Needs::Jobs(_) | Needs::Store => true,
            Needs::Sinks(_) | Needs::Daemon | Needs::Review | Needs::Team => false,
        }
    }
}

fn is_selected(names: &[String], name: &str) -> bool {
    names.is_empty() || names.iter().any(|wanted| wanted == name)
}
