//! `roundsman import crontab`: makes a task of each line, and wraps the line's command in `roundsman exec`.

use std::{
    io::{self, IsTerminal, Read},
    path::{Path, PathBuf},
    process::Command,
};

use serde::Serialize;

use super::{CliError, Common, Done, Exit, output};
use crate::{
    formats::decode_file,
    model::{OWN_JOB, Zone, text::one_line},
    time::Cron,
};

/// The name of a task whose command suggests none.
const FALLBACK_NAME: &str = "task";
const MAX_NAME_CHARS: usize = 60;

/// Programs that only set up or launch the real work, and so do not give a task its name.
const WRAPPERS: [&str; 17] = [
    "cd",
    "sh",
    "bash",
    "python",
    "python3",
    "node",
    "php",
    "perl",
    "ruby",
    "env",
    "nice",
    "ionice",
    "flock",
    "timeout",
    "test",
    "run-parts",
    "[",
];

#[derive(clap::Subcommand)]
pub enum Import {
    /// Print a [tasks.NAME] table for each line, then the wrapped crontab as comments
    Crontab {
        /// Default: standard input, or else `crontab -l`
        file: Option<PathBuf>,
        /// The lines name a user, as in /etc/crontab and /etc/cron.d
        #[arg(long)]
        system: bool,
        /// Print only the wrapped crontab, ready to install
        #[arg(long)]
        wrapped: bool,
    },
}

/// The two layouts of a crontab's lines.
#[derive(Clone, Copy)]
enum Format {
    /// The command follows the schedule.
    User,
    /// A user's name stands between the schedule and the command.
    System,
}

#[derive(Debug, Default, Serialize)]
struct Imported {
    tasks: Vec<Task>,
    /// Every line of the crontab, wrapped if it became a task.
    crontab: Vec<String>,
    warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
struct Task {
    name: String,
    /// `None` for `@reboot`.
    cron: Option<String>,
    timezone: Option<String>,
}

/// Why the crontab could not be read.
#[derive(Debug, thiserror::Error)]
enum ReadError {
    #[error("cannot read {}: {error}", path.display())]
    File { path: PathBuf, error: io::Error },
    #[error("cannot run `crontab -l`: {0}; name a file")]
    CannotRunCrontab(io::Error),
    #[error("`crontab -l` failed: {0}")]
    CrontabFailed(String),
}

/// Why a line cannot become a task.
#[derive(Debug, thiserror::Error)]
enum LineError {
    #[error("it has no command")]
    NoCommand,
    #[error("{0}")]
    BadSchedule(String),
}

impl Import {
    pub(super) fn run(self, common: &Common) -> Done {
        let Import::Crontab { file, system, wrapped } = self;
        let format =
            if system || file.as_deref().is_some_and(is_system_crontab) { Format::System } else { Format::User };
        let bytes = read_crontab(file.as_deref()).map_err(|error| CliError::Usage(error.to_string()))?;
        let imported = import(&decode_file(&bytes, None).text, format, &own_program());

        for warning in &imported.warnings {
            output::remark(format_args!("warning: {warning}"));
        }
        if common.json {
            output::json(&imported);
        } else if wrapped {
            for line in &imported.crontab {
                output::line(line);
            }
        } else {
            print_toml(&imported);
        }
        Ok(Exit::Success)
    }
}

fn is_system_crontab(path: &Path) -> bool {
    path.starts_with("/etc/cron.d") || path.as_os_str() == "/etc/crontab"
}

/// Returns how a crontab should call us. cron's PATH is short, so that is our full path, unless it would need quoting.
fn own_program() -> String {
    let is_plain = |path: &str| path.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c));
    let own_path = std::env::current_exe().ok();
    match own_path.as_deref().and_then(Path::to_str) {
        Some(path) if is_plain(path) => path.to_owned(),
        _ => "roundsman".to_owned(),
    }
}

fn read_crontab(file: Option<&Path>) -> Result<Vec<u8>, ReadError> {
    match file {
        Some(path) if path.as_os_str() == "-" => Ok(read_stdin()),
        Some(path) => std::fs::read(path).map_err(|error| ReadError::File { path: path.to_owned(), error }),
        None => {
            let piped = if io::stdin().is_terminal() { Vec::new() } else { read_stdin() };
            if piped.is_empty() { installed_crontab() } else { Ok(piped) }
        }
    }
}

/// Returns as much of standard input as can be read.
fn read_stdin() -> Vec<u8> {
    let mut bytes = Vec::new();
    let _ = io::stdin().read_to_end(&mut bytes);
    bytes
}

fn installed_crontab() -> Result<Vec<u8>, ReadError> {
    let listed = Command::new("crontab").arg("-l").output().map_err(ReadError::CannotRunCrontab)?;
    if !listed.status.success() {
        return Err(ReadError::CrontabFailed(String::from_utf8_lossy(&listed.stderr).trim().to_owned()));
    }
    Ok(listed.stdout)
}

/// Prints a table for each task, and then the wrapped crontab as comments.
fn print_toml(imported: &Imported) {
    for task in &imported.tasks {
        output::line(format_args!("[tasks.{}]", task.name));
        if let Some(cron) = &task.cron {
            output::line(format_args!("cron = \"{cron}\""));
        }
        if let Some(timezone) = &task.timezone {
            output::line(format_args!("timezone = \"{timezone}\""));
        }
        output::line("");
    }

    output::line("# The crontab, wrapped. --wrapped prints it alone, ready to install.\n#");
    for line in &imported.crontab {
        output::line(format!("# {}", one_line(line)).trim_end());
    }
}

/// Turns a crontab's lines into tasks. `program` is how the wrapped lines call us.
fn import(text: &str, format: Format, program: &str) -> Imported {
    let mut imported = Imported::default();
    let mut shell = "/bin/sh";
    let mut timezone = None;

    for (original, number) in text.lines().zip(1..) {
        let line = original.trim();
        let assignment = parse_assignment(line);
        match assignment {
            Some(("SHELL", value)) => shell = value,
            Some(("CRON_TZ", value)) => timezone = value.parse::<Zone>().ok().map(|zone| zone.name().to_owned()),
            _ => {}
        }

        let is_wrapped = line.contains("roundsman exec ");
        if line.is_empty() || line.starts_with('#') || assignment.is_some() || is_wrapped {
            imported.crontab.push(original.to_owned());
            continue;
        }

        match CronLine::parse(line, format) {
            Ok(CronLine { cron, before_command, command }) => {
                let name = unique_name(command, &imported.tasks);
                imported.crontab.push(format!("{before_command}{program} exec {name} -- {}", wrap(command, shell)));
                imported.tasks.push(Task { name, cron, timezone: timezone.clone() });
            }
            Err(error) => {
                imported.crontab.push(original.to_owned());
                imported.warnings.push(format!("line {number} is left as it is: {error}"));
            }
        }
    }
    imported
}

/// Returns the name and the value of a line such as `MAILTO=ops`.
fn parse_assignment(line: &str) -> Option<(&str, &str)> {
    let (name, value) = line.split_once('=')?;
    let name = name.trim_end();
    let is_name = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    is_name.then(|| (name, value.trim().trim_matches(['"', '\''])))
}

/// A line that schedules a command.
struct CronLine<'a> {
    /// The schedule, or `None` for `@reboot`.
    cron: Option<String>,
    /// The start of the line, exactly as it is written.
    before_command: &'a str,
    command: &'a str,
}

impl<'a> CronLine<'a> {
    fn parse(line: &'a str, format: Format) -> Result<CronLine<'a>, LineError> {
        let schedule_words = if line.starts_with('@') { 1 } else { 5 };
        let leading_words = match format {
            Format::User => schedule_words,
            Format::System => schedule_words + 1,
        };
        let (words, command) = split_words(line, leading_words).ok_or(LineError::NoCommand)?;

        let schedule = words[..schedule_words].join(" ");
        let cron = if schedule == "@reboot" {
            None
        } else {
            schedule.parse::<Cron>().map_err(|error| LineError::BadSchedule(error.to_string()))?;
            Some(schedule)
        };
        Ok(CronLine { cron, before_command: &line[..line.len() - command.len()], command })
    }
}

/// Returns the first `count` words and the rest of the line, or `None` if nothing follows those words.
fn split_words(line: &str, count: usize) -> Option<(Vec<&str>, &str)> {
    let mut words = Vec::new();
    let mut rest = line;
    for _ in 0..count {
        let (word, after) = rest.split_once(char::is_whitespace)?;
        words.push(word);
        rest = after.trim_start();
    }
    if rest.is_empty() { None } else { Some((words, rest)) }
}

/// Names a task after its command, with a number if an earlier task has that name.
fn unique_name(command: &str, earlier: &[Task]) -> String {
    let mut base = as_task_name(main_program(command).unwrap_or(FALLBACK_NAME));
    if base.is_empty() || base == OWN_JOB {
        base = FALLBACK_NAME.to_owned();
    }

    let mut name = base.clone();
    let mut number = 1;
    while earlier.iter().any(|task| task.name == name) {
        number += 1;
        name = format!("{base}-{number}");
    }
    name
}

/// Returns the file name of the program or script that seems to do a command's work.
fn main_program(command: &str) -> Option<&str> {
    for step in command.split(['&', ';', '|']) {
        let is_preparation = ["cd ", "test ", "[ "].iter().any(|start| step.trim_start().starts_with(start));
        if is_preparation {
            continue;
        }
        for word in step.split_whitespace() {
            // These are options, redirections, variables, and the lock file of `flock`.
            if word.starts_with(['-', '>', '<']) || word.contains('=') || word.ends_with(".lock") {
                continue;
            }
            let path = word.trim_matches(['"', '\'', '(', '{', ')']);
            let Some(file_name) = path.rsplit('/').find(|part| !part.is_empty()) else { continue };
            if !WRAPPERS.contains(&file_name) && file_name.starts_with(char::is_alphabetic) {
                return Some(file_name);
            }
        }
    }
    None
}

/// Drops a file name's extension, and replaces the characters that a task's name cannot have.
fn as_task_name(file_name: &str) -> String {
    let stem = match file_name.rsplit_once('.') {
        Some((stem, extension)) if extension.len() <= 3 => stem,
        _ => file_name,
    };
    let allowed = |c: char| if c.is_ascii_alphanumeric() || c == '_' { c.to_ascii_lowercase() } else { '-' };
    let name: String = stem.chars().map(allowed).take(MAX_NAME_CHARS).collect();
    name.trim_matches('-').to_owned()
}

/// Returns what follows `exec NAME --`. The whole line's exit status must be reported, so anything but plain words
/// goes to a shell of its own.
fn wrap(command: &str, shell: &str) -> String {
    // From an unescaped % on, cron takes the line as standard input.
    let mut percent_signs = command.match_indices('%').map(|(offset, _)| offset);
    let input_start = percent_signs.find(|&offset| !command[..offset].ends_with('\\'));
    let (command, input) = command.split_at(input_start.unwrap_or(command.len()));

    let first_word = command.split_whitespace().next().unwrap_or_default();
    let is_builtin = ["cd", ".", "source", "exec", "command"].contains(&first_word);
    let has_shell_syntax = command.chars().any(|c| !c.is_alphanumeric() && !" /._-:=,@+".contains(c));
    if is_builtin || has_shell_syntax || first_word.contains('=') {
        format!("{shell} -c '{}'{input}", command.replace('\'', "'\\''"))
    } else {
        format!("{command}{input}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::check;

    #[test]
    fn wraps_each_line_and_leaves_the_rest() {
        let crontab = "# nightly\nMAILTO=ops\nCRON_TZ=Asia/Shanghai\n30 2 * * *\t/opt/Backup.sh --full\n@hourly cd /srv && nice python3 backup.py >> log 2>&1\n\
                       @reboot mail -s up$(date +\\%F) ops%it is up\n61 * * * * broken\n* * * * * roundsman exec a -- true";
        let imported = import(crontab, Format::User, "roundsman");
        let expected = [
            "30 2 * * *\troundsman exec backup -- /opt/Backup.sh --full",
            "@hourly roundsman exec backup-2 -- /bin/sh -c 'cd /srv && nice python3 backup.py >> log 2>&1'",
            "@reboot roundsman exec mail -- /bin/sh -c 'mail -s up$(date +\\%F) ops'%it is up",
        ];
        assert_eq!(imported.crontab[3..6], expected);
        for unchanged in [0, 1, 6, 7] {
            assert_eq!(imported.crontab[unchanged], crontab.lines().nth(unchanged).unwrap());
        }
        assert_eq!(
            imported.tasks.iter().map(|task| task.cron.as_deref()).collect::<Vec<_>>(),
            [Some("30 2 * * *"), Some("@hourly"), None]
        );
        assert_eq!(imported.tasks[0].timezone.as_deref(), Some("Asia/Shanghai"));
        assert!(imported.warnings[0].starts_with("line 7"));
        assert_eq!(
            import("17 * * * * root run-parts /etc/cron.hourly", Format::System, "r").crontab,
            ["17 * * * * root r exec cron-hourly -- run-parts /etc/cron.hourly"]
        );
    }

    #[test]
    fn any_crontab_keeps_its_lines_and_gives_distinct_names() {
        check(r#"((\* \* \* \* \* |@daily |#|A=)?[a-c汉 /.'"%\\&;=-]{0,12}\n){0,6}"#, |text| {
            let imported = import(&text, Format::User, "roundsman");
            let names: std::collections::HashSet<_> = imported.tasks.iter().map(|task| &task.name).collect();
            assert_eq!(imported.crontab.len(), text.lines().count());
            assert_eq!(names.len(), imported.tasks.len());
            assert!(names.iter().all(|name| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))));
        });
    }
}
