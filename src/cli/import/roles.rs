//! Tells the work of a cron line from what prepares, guards or reports it.

use std::sync::LazyLock;

use regex::Regex;

use super::shell::Token;
use crate::time::Span;

const PREPARATIONS: [&str; 9] = ["cd", ".", "source", "export", "set", "umask", "ulimit", "sleep", "mkdir"];
/// Programs that only answer a question.
const QUESTIONS: [&str; 11] =
    ["[", "[[", "test", "expr", "which", "type", "hash", "mountpoint", "pgrep", "pidof", "on_ac_power"];

/// Matches a check's UUID in a ping URL, or after runitor's option.
static PING_UUID: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?i)(?:hc-ping\.com/|hchk\.io/|/ping/|-uuid[ =]["']?)([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})"#)
        .expect("a valid pattern")
});
/// Matches the length in `sleep 30`, `sleep 5m`, `sleep $((RANDOM \% 600))` and Perl's `sleep int(rand(600))`.
static SLEEP: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\bsleep[ (](?:[^;&|]*[^;&|0-9.])?([0-9.]+)([smhd]?)").expect("a valid pattern"));

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// Sets the work up. If it fails, the run has failed.
    Preparation,
    /// Decides whether the work is to be done this time.
    Guard,
    /// Reports to Healthchecks.
    Ping,
    Work,
}

impl Role {
    /// Returns the role of a command or a pipeline.
    pub fn of(tokens: &[Token<'_>]) -> Role {
        // A pipeline's status is that of its last command.
        let last_command = tokens.rsplit(|token| token.text == "|").next().unwrap_or_default();
        let is_pipeline = last_command.len() < tokens.len();
        let mut words = last_command.iter().skip_while(|token| token.text == "!" || is_assignment(token.text));
        let Some(program) = words.next() else { return Role::Preparation };
        let arguments: Vec<&str> = words.map(|token| token.text).collect();
        let has = |wanted: &[&str]| arguments.iter().any(|argument| wanted.contains(argument));

        match program.file_name() {
            name if QUESTIONS.contains(&name) => Role::Guard,
            "command" if has(&["-v", "-V"]) => Role::Guard,
            "systemctl" if has(&["is-active", "is-enabled"]) => Role::Guard,
            // After any other program, `grep` checks the work's output.
            "grep" if !is_pipeline || ["date", "cal", "ncal", "ps", "mount"].contains(&tokens[0].file_name()) => {
                Role::Guard
            }
            // This is bash's `(( … ))`.
            "(" if arguments.first() == Some(&"(") && last_command[1].start == program.end() => Role::Guard,
            _ if is_pipeline => Role::Work,
            name if PREPARATIONS.contains(&name) => Role::Preparation,
            "perl" | "python" | "python3"
                if has(&["-e", "-c"]) && arguments.iter().any(|code| SLEEP.is_match(code)) =>
            {
                Role::Preparation
            }
            "curl" | "wget" if arguments.iter().any(|url| url.contains("hc-ping.com") || PING_UUID.is_match(url)) => {
                Role::Ping
            }
            _ => Role::Work,
        }
    }
}

pub fn is_assignment(word: &str) -> bool {
    word.split_once('=').is_some_and(|(name, _)| is_variable_name(name))
}

pub fn is_variable_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// Returns the UUID of the Healthchecks check that a command pings.
pub fn ping_uuid(command: &str) -> Option<String> {
    PING_UUID.captures(command).map(|groups| groups[1].to_lowercase())
}

/// Returns the longest time that a command sleeps on purpose.
pub fn longest_sleep(command: &str) -> Option<Span> {
    let length = |groups: regex::Captures<'_>| Span::from_data(&format!("{}{}", &groups[1], &groups[2])).ok();
    SLEEP.captures_iter(command).filter_map(length).max()
}
