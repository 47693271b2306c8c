//! `roundsman import crontab`: makes a task of each line, and wraps the line's command in `roundsman exec`.

mod layout;
mod naming;
mod roles;
mod shell;
mod task;
mod wrapping;

use std::{
    io::{self, IsTerminal, Read},
    path::{Path, PathBuf},
    process::Command,
};

use serde::Serialize;

use self::{layout::Layout, task::Task};
use super::{CliError, Common, Done, Exit, output};
use crate::{
    formats::decode_file,
    model::{Time, Zone, text::one_line},
    time::{self, Cron},
};

#[derive(clap::Subcommand)]
pub enum Import {
    /// Print a [tasks.NAME] table for each line, then the wrapped crontab as comments
    Crontab {
        /// Default: standard input, or else `crontab -l`
        file: Option<PathBuf>,
        /// The lines name a user, as in /etc/crontab and /etc/cron.d
        #[arg(long)]
        system: bool,
        /// The lines name no user, as in a user's own crontab
        #[arg(long, conflicts_with = "system")]
        user: bool,
        /// Print only the wrapped crontab, ready to install
        #[arg(long)]
        wrapped: bool,
    },
}

#[derive(Debug, Default, Serialize)]
struct Imported {
    tasks: Vec<Task>,
    /// Every line of the crontab, wrapped if it became a task.
    crontab: Vec<String>,
    warnings: Vec<String>,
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
        let Import::Crontab { file, system, user, wrapped } = self;
        let bytes = read_crontab(file.as_deref()).map_err(|error| CliError::Usage(error.to_string()))?;
        let text = decode_file(&bytes, None).text;
        let layout = if system {
            Layout::System
        } else if user {
            Layout::User
        } else {
            Layout::detect(file.as_deref(), &after_schedules(&text))
                .map_err(|error| CliError::Usage(error.to_string()))?
        };
        let imported = import(&text, layout, &own_program(), time::now());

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

/// Returns what follows the schedule on each line that has one.
fn after_schedules(text: &str) -> Vec<&str> {
    let lines = text.lines().filter_map(|line| CronLine::parse(line.trim(), Layout::User).ok());
    lines.map(|line| line.command).collect()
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
        for line in task.to_toml() {
            output::line(line);
        }
        output::line("");
    }

    output::line("# The crontab, wrapped. --wrapped prints it alone, ready to install.\n#");
    for line in &imported.crontab {
        output::line(format!("# {}", one_line(line)).trim_end());
    }
}

/// Turns a crontab's lines into tasks. `program` is how the wrapped lines call us.
fn import(text: &str, layout: Layout, program: &str, now: Time) -> Imported {
    let mut imported = Imported::default();
    let mut shell = "/bin/sh";
    let mut timezone = None;

    for (original, number) in text.lines().zip(1..) {
        let line = original.trim();
        let assignment = parse_assignment(line);
        match assignment {
            Some(("SHELL", value)) => shell = value,
            Some(("CRON_TZ", value)) => {
                timezone = value.parse::<Zone>().ok();
                imported.warnings.push(format!("line {number}: {}", cron_tz_warning(value, timezone)));
            }
            _ => {}
        }

        let is_wrapped = line.contains("roundsman exec ");
        if line.is_empty() || line.starts_with('#') || assignment.is_some() || is_wrapped {
            imported.crontab.push(original.to_owned());
            continue;
        }

        match CronLine::parse(line, layout) {
            Ok(CronLine { schedule, cron, before_command, command }) => {
                let tasks = &imported.tasks;
                let name = naming::unique_name(command, |name| tasks.iter().any(|task| task.name == name));
                let wrapped = wrapping::wrap(command, &format!("{program} exec {name} --"), shell);
                let sleep = roles::longest_sleep(command);
                let grace = cron.as_ref().and_then(|cron| task::grace(cron, sleep, wrapped.skip, now));
                // Two tasks cannot have one UUID.
                let uuid =
                    roles::ping_uuid(command).filter(|uuid| tasks.iter().all(|task| task.uuid.as_ref() != Some(uuid)));

                imported.crontab.push(format!("{before_command}{}", wrapped.command));
                imported.tasks.push(Task {
                    name,
                    cron: cron.is_some().then_some(schedule),
                    timezone: timezone.map(|zone| zone.name().to_owned()),
                    grace: grace.map(|grace| grace.to_string()),
                    uuid,
                    skip: wrapped.skip,
                });
            }
            Err(error) => {
                imported.crontab.push(original.to_owned());
                imported.warnings.push(format!("line {number} is left as it is: {error}"));
            }
        }
    }
    imported
}

fn cron_tz_warning(value: &str, zone: Option<Zone>) -> String {
    match zone {
        Some(zone) => format!(
            "the tasks after CRON_TZ get `timezone = \"{zone}\"`. cronie follows CRON_TZ, but the cron of Debian and Ubuntu \
             ignores it and uses the host's zone; there, delete those keys"
        ),
        None => format!("CRON_TZ `{value}` is not a time zone, so the tasks after it get no `timezone`"),
    }
}

/// Returns the name and the value of a line such as `MAILTO=ops`.
fn parse_assignment(line: &str) -> Option<(&str, &str)> {
    let (name, value) = line.split_once('=')?;
    let name = name.trim_end();
    roles::is_variable_name(name).then(|| (name, value.trim().trim_matches(['"', '\''])))
}

/// A line that schedules a command.
struct CronLine<'a> {
    schedule: String,
    /// `None` for `@reboot`.
    cron: Option<Cron>,
    /// The start of the line, exactly as it is written.
    before_command: &'a str,
    command: &'a str,
}

impl<'a> CronLine<'a> {
    fn parse(line: &'a str, layout: Layout) -> Result<CronLine<'a>, LineError> {
        let schedule_words = if line.starts_with('@') { 1 } else { 5 };
        let leading_words = match layout {
            Layout::User => schedule_words,
            Layout::System => schedule_words + 1,
        };
        let (words, command) = split_words(line, leading_words).ok_or(LineError::NoCommand)?;

        let schedule = words[..schedule_words].join(" ");
        let cron = if schedule == "@reboot" {
            None
        } else {
            Some(schedule.parse::<Cron>().map_err(|error| LineError::BadSchedule(error.to_string()))?)
        };
        Ok(CronLine { schedule, cron, before_command: &line[..line.len() - command.len()], command })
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::check;

    #[test]
    fn wraps_each_line_and_leaves_the_rest() {
        let crontab = "# nightly\nMAILTO=ops\nCRON_TZ=Asia/Shanghai\n30 2 * * *\t/opt/Backup.sh --full\n@hourly cd /srv && nice python3 backup.py >> log 2>&1\n\
                       @reboot mail -s up$(date +\\%F) ops%it is up\n61 * * * * broken\n* * * * * roundsman exec a -- true";
        let imported = import(crontab, Layout::User, "roundsman", Time::UNIX_EPOCH);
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
        assert!(imported.warnings[1].starts_with("line 7"));
        assert_eq!(
            import("17 * * * * root run-parts /etc/cron.hourly", Layout::System, "r", Time::UNIX_EPOCH).crontab,
            ["17 * * * * root r exec cron-hourly -- run-parts /etc/cron.hourly"]
        );
    }

    #[test]
    fn any_crontab_keeps_its_lines_and_gives_distinct_names() {
        check(
            r#"((\* \* \* \* \* |@daily |#|A=)?([a-c汉 /.'"%\\&;=|(){}$`-]|flock -n |sh -c |test |&&){0,12}\n){0,6}"#,
            |text| {
                let imported = import(&text, Layout::User, "roundsman", Time::UNIX_EPOCH);
                let names: std::collections::HashSet<_> = imported.tasks.iter().map(|task| &task.name).collect();
                assert_eq!(imported.crontab.len(), text.lines().count());
                assert_eq!(names.len(), imported.tasks.len());
                assert!(
                    names
                        .iter()
                        .all(|name| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "-_".contains(c)))
                );
            },
        );
    }
}
