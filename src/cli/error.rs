//! Why a command could not do its work, and how the user is told.

use serde::Serialize;

use super::{exit::Exit, output};
use crate::config::Problems;

/// What a command returns.
pub type Done = Result<Exit, CliError>;

/// Why a command could not do its work.
#[derive(Debug, thiserror::Error)]
pub enum CliError {
    #[error("the configuration has {}", output::count(.0.len(), "problem"))]
    Config(Problems),
    #[error("the tests have {}", output::count(.0.len(), "problem"))]
    Tests(Problems),
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    Unreachable(String),
    /// The daemon understood, and said no.
    #[error("{0}")]
    Refused(String),
}

impl From<anyhow::Error> for CliError {
    fn from(error: anyhow::Error) -> CliError {
        CliError::Usage(format!("{error:#}"))
    }
}

/// What `--json` prints for an error.
#[derive(Serialize)]
struct ErrorOutput {
    error: String,
    problems: Problems,
}

impl CliError {
    pub fn exit(&self) -> Exit {
        match self {
            CliError::Config(_) | CliError::Tests(_) | CliError::Usage(_) => Exit::Usage,
            CliError::Unreachable(_) => Exit::Unknown,
            CliError::Refused(_) => Exit::Failed,
        }
    }

    /// Prints the error on standard error, after the configuration's problems if it has any.
    pub fn print(&self) {
        if let CliError::Config(problems) | CliError::Tests(problems) = self {
            output::remark(problems);
        }
        output::warn(self);
    }

    /// Prints the error on standard output, for a script.
    pub fn print_json(&self) {
        let problems = match self {
            CliError::Config(problems) | CliError::Tests(problems) => problems.clone(),
            CliError::Usage(_) | CliError::Unreachable(_) | CliError::Refused(_) => Problems::default(),
        };
        output::json(&ErrorOutput { error: self.to_string(), problems });
    }
}
