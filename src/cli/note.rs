//! The options with which a person says who they are and why they act.

use crate::api;

/// Under `sudo`, only the first of these names the person.
const LOGIN_VARIABLES: [&str; 3] = ["SUDO_USER", "USER", "LOGNAME"];

#[derive(clap::Args)]
pub struct By {
    /// Who does this; it is kept in the history [default: your login]
    #[arg(long, value_name = "NAME")]
    by: Option<String>,
}

impl By {
    pub fn name(self) -> Option<String> {
        self.by.or_else(|| LOGIN_VARIABLES.iter().find_map(|variable| std::env::var(variable).ok()))
    }
}

#[derive(clap::Args)]
pub struct Note {
    /// Why; it is kept in the history
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
    #[command(flatten)]
    by: By,
}

impl From<Note> for api::Note {
    fn from(options: Note) -> api::Note {
        api::Note { by: options.by.name(), note: options.note }
    }
}
