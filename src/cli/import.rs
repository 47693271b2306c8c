//! `import crontab`: a task for each line, and the line wrapped in `exec`.

use std::{
    io::{IsTerminal, Read},
    path::PathBuf,
    process::Command,
};

use serde::Serialize;

use super::{CliError, Common, Done, Exit, output};
use crate::{
    formats::decode_file,
    model::OWN_JOB,
    time::{Cron, Zone},
};

/// Words that come before the one that names the work.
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

#[derive(Debug, Default, Serialize)]
struct Imported {
    tasks: Vec<Task>,
    crontab: Vec<String>,
    warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
struct Task {
    name: String,
    /// None for `@reboot`.
    cron: Option<String>,
    timezone: Option<String>,
}

fn split_words(line: &str, count: usize) -> Option<(Vec<&str>, &str)> {
    let (mut words, mut rest) = (Vec::new(), line);
    for _ in 0..count {
        let (word, after) = rest.split_once(char::is_whitespace)?;
        words.push(word);
        rest = after.trim_start();
    }
    Some((words, rest)).filter(|_| !rest.is_empty())
}

fn assignment(line: &str) -> Option<(&str, &str)> {
    let (name, value) = line.split_once('=')?;
    let is_name = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.trim_end().chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    is_name.then(|| (name.trim_end(), value.trim().trim_matches(['"', '\''])))
}

fn name_for(command: &str) -> String {
    let steps = command
        .split(['&', ';', '|'])
        .filter(|step| !["cd ", "test ", "[ "].iter().any(|guard| step.trim_start().starts_with(guard)));
    let words = steps
        .flat_map(str::split_whitespace)
        .filter(|word| !word.starts_with(['-', '>', '<']) && !word.contains('=') && !word.ends_with(".lock"));
    let mut names = words
        .filter_map(|word| word.trim_matches(['"', '\'', '(', '{', ')']).rsplit('/').find(|part| !part.is_empty()));
    let word = names.find(|name| !WRAPPERS.contains(name) && name.starts_with(char::is_alphabetic)).unwrap_or("task");
    let stem = word.rsplit_once('.').filter(|(_, ending)| ending.len() <= 3).map_or(word, |(stem, _)| stem);
    stem.chars()
        .map(|c| if c.is_ascii_alphanumeric() || c == '_' { c.to_ascii_lowercase() } else { '-' })
        .take(60)
        .collect::<String>()
        .trim_matches('-')
        .to_owned()
}

/// The whole line's exit status must be reported, so anything but plain words goes to a shell of its own.
fn wrap(command: &str, shell: &str) -> String {
    // From an unescaped % on, cron takes the line as standard input.
    let input = command.match_indices('%').map(|(place, _)| place).find(|&place| !command[..place].ends_with('\\'));
    let (command, input) = command.split_at(input.unwrap_or(command.len()));
    let first = command.split_whitespace().next().unwrap_or_default();
    let is_plain = command.chars().all(|c| c.is_alphanumeric() || " /._-:=,@+".contains(c))
        && !first.contains('=')
        && !["cd", ".", "source", "exec", "command"].contains(&first);
    if is_plain {
        format!("{command}{input}")
    } else {
        format!("{shell} -c '{}'{input}", command.replace('\'', "'\\''"))
    }
}

fn import(text: &str, has_users: bool, program: &str) -> Imported {
    let mut imported = Imported::default();
    let (mut shell, mut timezone) = ("/bin/sh", None);
    for (original, number) in text.lines().zip(1..) {
        let line = original.trim();
        imported.crontab.push(original.to_owned());
        match assignment(line) {
            Some(("SHELL", value)) => shell = value,
            Some(("CRON_TZ", value)) => timezone = value.parse::<Zone>().ok().map(|zone| zone.0.name().to_owned()),
            _ => {}
        }
        if line.is_empty() || line.starts_with('#') || assignment(line).is_some() || line.contains("roundsman exec ") {
            continue;
        }
        let fields = if line.starts_with('@') { 1 } else { 5 };
        let read = split_words(line, fields + usize::from(has_users))
            .ok_or_else(|| "it has no command".to_owned())
            .and_then(|(words, command)| {
                let cron = Some(words[..fields].join(" ")).filter(|cron| cron != "@reboot");
                cron.as_deref().map(str::parse::<Cron>).transpose().map(|_| (cron, command))
            });
        let (cron, command) = match read {
            Ok(read) => read,
            Err(why) => {
                imported.warnings.push(format!("line {number} is left as it is: {why}"));
                continue;
            }
        };
        let base = Some(name_for(command)).filter(|name| !name.is_empty() && name != OWN_JOB).unwrap_or("task".into());
        let numbered = (1..).map(|count| if count == 1 { base.clone() } else { format!("{base}-{count}") });
        let name = numbered
            .into_iter()
            .find(|name| imported.tasks.iter().all(|task| task.name != *name))
            .unwrap_or(base.clone());
        imported.crontab.pop();
        imported.crontab.push(format!(
            "{}{program} exec {name} -- {}",
            &line[..line.len() - command.len()],
            wrap(command, shell)
        ));
        imported.tasks.push(Task { name, cron, timezone: timezone.clone() });
    }
    imported
}

fn read(file: Option<&PathBuf>) -> Result<Vec<u8>, String> {
    let mut piped = Vec::new();
    match file.filter(|file| file.as_os_str() != "-") {
        Some(file) => return std::fs::read(file).map_err(|error| format!("cannot read {}: {error}", file.display())),
        None if file.is_some() || !std::io::stdin().is_terminal() => drop(std::io::stdin().read_to_end(&mut piped)),
        None => {}
    }
    if file.is_some() || !piped.is_empty() {
        return Ok(piped);
    }
    match Command::new("crontab")
        .arg("-l")
        .output()
        .map_err(|error| format!("cannot run `crontab -l`: {error}; name a file"))?
    {
        listed if listed.status.success() => Ok(listed.stdout),
        listed => Err(format!("`crontab -l` failed: {}", String::from_utf8_lossy(&listed.stderr).trim())),
    }
}

impl Import {
    pub(super) fn run(self, common: &Common) -> Done {
        let Import::Crontab { file, system, wrapped } = self;
        let has_users = system
            || file.as_ref().is_some_and(|file| file.starts_with("/etc/cron.d") || file.as_os_str() == "/etc/crontab");
        // cron's PATH is short, so the program is named in full.
        let own = std::env::current_exe()
            .ok()
            .and_then(|path| path.to_str().map(str::to_owned))
            .filter(|path| path.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c)));
        let imported = import(
            &decode_file(&read(file.as_ref()).map_err(CliError::Usage)?, None).text,
            has_users,
            own.as_deref().unwrap_or("roundsman"),
        );
        imported.warnings.iter().for_each(|warning| output::remark(format_args!("warning: {warning}")));
        if common.json {
            output::json(&imported);
        } else if wrapped {
            imported.crontab.iter().for_each(output::line);
        } else {
            for Task { name, cron, timezone } in &imported.tasks {
                let keys = [("cron", cron), ("timezone", timezone)]
                    .into_iter()
                    .filter_map(|(key, value)| Some(format!("{key} = \"{}\"\n", value.as_ref()?)));
                output::line(format_args!("[tasks.{name}]\n{}", keys.collect::<String>()));
            }
            output::line("# The crontab, wrapped. --wrapped prints it alone, ready to install.\n#");
            imported
                .crontab
                .iter()
                .for_each(|line| output::line(format!("# {}", crate::model::text::one_line(line)).trim_end()));
        }
        Ok(Exit::Success)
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
        let imported = import(crontab, false, "roundsman");
        let expected = [
            "30 2 * * *\troundsman exec backup -- /opt/Backup.sh --full",
            "@hourly roundsman exec backup-2 -- /bin/sh -c 'cd /srv && nice python3 backup.py >> log 2>&1'",
            "@reboot roundsman exec mail -- /bin/sh -c 'mail -s up$(date +\\%F) ops'%it is up",
        ];
        assert_eq!(imported.crontab[3..6], expected);
        assert_eq!(
            [0, 1, 6, 7].map(|line| &*imported.crontab[line]),
            [0, 1, 6, 7].map(|line| crontab.lines().nth(line).unwrap())
        );
        assert_eq!(
            imported.tasks.iter().map(|task| task.cron.as_deref()).collect::<Vec<_>>(),
            [Some("30 2 * * *"), Some("@hourly"), None]
        );
        assert!(
            imported.tasks[0].timezone.as_deref() == Some("Asia/Shanghai")
                && imported.warnings[0].starts_with("line 7")
        );
        assert_eq!(
            import("17 * * * * root run-parts /etc/cron.hourly", true, "r").crontab,
            ["17 * * * * root r exec cron-hourly -- run-parts /etc/cron.hourly"]
        );
    }

    #[test]
    fn any_crontab_keeps_its_lines_and_gives_distinct_names() {
        check(r#"((\* \* \* \* \* |@daily |#|A=)?[a-c汉 /.'"%\\&;=-]{0,12}\n){0,6}"#, |text| {
            let imported = import(&text, false, "roundsman");
            let names: std::collections::HashSet<_> = imported.tasks.iter().map(|task| &task.name).collect();
            assert_eq!((imported.crontab.len(), names.len()), (text.lines().count(), imported.tasks.len()));
            assert!(names.iter().all(|name| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))));
        });
    }
}
