//! Tells whether a crontab's lines name a user.

use std::{env, path::Path};

use super::{naming::is_launcher, roles::is_variable_name};

/// Accounts that are never the name of a program.
const ACCOUNTS: [&str; 5] = ["root", "www-data", "nobody", "ubuntu", "ec2-user"];
const SHELL_WORDS: [&str; 12] = ["cd", ".", "source", "export", "test", "[", "[[", "if", "for", "while", "(", "{"];

/// The two layouts of a crontab's lines.
#[derive(Clone, Copy)]
pub enum Layout {
    /// The command follows the schedule.
    User,
    /// A user's name stands between the schedule and the command.
    System,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "`{0}` could be a user or a command; pass --system if the lines name a user, as in /etc/cron.d, or else --user"
)]
pub struct UnclearLayout(String);

impl Layout {
    /// Decides by the file's place, or else by `commands`: what follows the schedule on each line.
    pub fn detect(file: Option<&Path>, commands: &[&str]) -> Result<Layout, UnclearLayout> {
        let is_system_file =
            |path: &Path| path.ends_with("etc/crontab") || path.parent().is_some_and(|dir| dir.ends_with("cron.d"));
        let first_words = || commands.iter().filter_map(|command| command.split_whitespace().next());
        if file.is_some_and(is_system_file) || first_words().any(|word| ACCOUNTS.contains(&word)) {
            return Ok(Layout::System);
        }
        match first_words().next() {
            Some(word) if commands.iter().all(|command| may_start_with_user(command)) => {
                Err(UnclearLayout(word.to_owned()))
            }
            _ => Ok(Layout::User),
        }
    }
}

/// Whether the first word is a bare name that is an account or no known program, and a command follows it.
fn may_start_with_user(command: &str) -> bool {
    let mut words = command.split_whitespace();
    let (Some(first), Some(second)) = (words.next(), words.next()) else { return false };
    let is_bare_name = is_variable_name(&first.replace('-', "_"));
    let starts_command = second.starts_with(['/', '(', '$', '~'])
        || second.contains('=') && !second.starts_with('-')
        || is_command(second);
    is_bare_name && starts_command && (!is_command(first) || is_account(first))
}

fn is_command(word: &str) -> bool {
    let is_installed = env::split_paths(&env::var_os("PATH").unwrap_or_default()).any(|dir| dir.join(word).is_file());
    SHELL_WORDS.contains(&word) || is_launcher(word) || is_installed
}

fn is_account(name: &str) -> bool {
    let accounts = std::fs::read_to_string("/etc/passwd").unwrap_or_default();
    accounts.lines().any(|line| line.split(':').next() == Some(name))
}
