//! How the program ends.

use std::process::{ExitCode, ExitStatus};

use super::child;
use crate::model::Verdict;

/// The program's exit status. Scripts depend on the numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Success,
    Failed,
    /// The command line or the configuration is wrong.
    Usage,
    /// Nothing failed but something is unknown, or the daemon cannot be reached.
    Unknown,
    /// `begin` found that its key has already been completed.
    Replayed,
    /// The program ends in the same way as a command that it ran.
    Like(ExitStatus),
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> ExitCode {
        let code = match exit {
            Exit::Success => 0,
            Exit::Failed => 1,
            Exit::Usage => 2,
            Exit::Unknown => 3,
            Exit::Replayed => 4,
            Exit::Like(status) => child::end_like(status),
        };
        ExitCode::from(code)
    }
}

impl From<Verdict> for Exit {
    fn from(worst: Verdict) -> Exit {
        match worst {
            Verdict::Pass => Exit::Success,
            Verdict::Fail => Exit::Failed,
            Verdict::Unknown => Exit::Unknown,
        }
    }
}
