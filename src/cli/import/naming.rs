//! Names a task after the work that its command does.

use super::{
    roles::{Role, is_assignment},
    shell::{self, KEYWORDS, Token},
};
use crate::model::OWN_JOB;

/// The name of a task whose command suggests none.
const FALLBACK_NAME: &str = "task";
/// This many characters of four bytes, and a number, are within the limit on names.
const MAX_NAME_CHARS: usize = 48;

/// Programs that only launch the real work, each with those of its options that take a value.
const LAUNCHERS: [(&[&str], &[&str]); 9] = [
    (&["sh", "bash", "dash", "zsh", "python", "node", "perl", "ruby", "java", "Rscript"], &["-cp"]),
    (&["php"], &["-d", "-c"]),
    (&["env", "nice", "ionice", "nohup", "exec", "command", "time", "chronic", "cronic", "setsid"], &[]),
    (&["run-parts", "run-one", "systemd-cat", "runitor"], &["-t", "-uuid", "-slug", "-api-url"]),
    (&["flock", "timeout"], &["-w", "-E", "-s", "-k"]),
    (&["sudo", "runuser"], &["-u", "-g"]),
    (&["su"], &["-s"]),
    (&["npm", "npx", "yarn", "pnpm", "bundle", "poetry", "pipenv", "uv"], &["--prefix"]),
    (&["docker", "docker-compose", "podman"], &["-u", "--user", "-f", "-e", "-v", "-w", "--name", "--env-file"]),
];
/// Launchers whose first operand is a lock file, a user or a duration.
const TAKE_OPERAND: [&str; 3] = ["flock", "su", "timeout"];
const LAUNCHING_VERBS: [&str; 3] = ["run", "exec", "compose"];
/// Programs that do many kinds of work, which their first operand chooses.
const MULTI_TOOLS: [&str; 16] = [
    "manage",
    "django-admin",
    "artisan",
    "console",
    "rake",
    "rails",
    "flask",
    "wp",
    "drush",
    "magento",
    "occ",
    "make",
    "git",
    "certbot",
    "restic",
    "borg",
];

pub fn is_launcher(program: &str) -> bool {
    valued_options(program).is_some()
}

/// Returns a launcher's options that take a value. Its name may end in a version, as `python3.12` does.
fn valued_options(program: &str) -> Option<&'static [&'static str]> {
    let program = program.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    LAUNCHERS.iter().find(|(names, _)| names.contains(&program)).map(|(_, options)| *options)
}

/// Names a task after its command, with a number if the name is taken.
pub fn unique_name(command: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let base = work_of(command).map(|work| as_task_name(&work)).filter(|name| !name.is_empty());
    let base = base.as_deref().unwrap_or(FALLBACK_NAME);

    let mut name = base.to_owned();
    let mut number = 1;
    while is_taken(&name) || name == OWN_JOB {
        number += 1;
        name = format!("{base}-{number}");
    }
    name
}

/// Returns words for the first step that does work. An `echo` counts only if there is no other.
fn work_of(command: &str) -> Option<String> {
    let tokens = shell::tokens(command);
    let mut names = Vec::new();
    for pipeline in tokens.split(|token| token.is_operator() && token.text != "|") {
        let keywords = pipeline.iter().take_while(|token| KEYWORDS.contains(&token.text)).count();
        let pipeline = &pipeline[keywords..];
        if Role::of(pipeline) == Role::Work && pipeline[0].text != "for" {
            names.extend(pipeline.split(|token| token.text == "|").filter_map(program_of));
        }
    }
    let is_telling = |name: &&String| !["echo", "date", "printf", "fi", "done", "exit"].contains(&name.as_str());
    names.iter().find(is_telling).or(names.first()).cloned()
}

/// Returns the program or script that a simple command runs in the end, behind its launchers.
fn program_of(tokens: &[Token<'_>]) -> Option<String> {
    let mut words =
        tokens.iter().take_while(|token| !token.text.trim_start_matches(['1', '2', '&']).starts_with(['<', '>']));
    let mut options: &[&str] = &[];
    let mut awaits_operand = false;
    while let Some(word) = words.next() {
        let name = word.file_name();
        if options.contains(&word.text) {
            words.next();
        } else if word.text.starts_with('-') || is_assignment(word.text) || LAUNCHING_VERBS.contains(&word.text) {
            continue;
        } else if awaits_operand {
            awaits_operand = false;
        } else if word.text.starts_with(['"', '\'']) && word.text.contains(' ') {
            // This is the script of `sh -c`.
            return work_of(word.text.get(1..word.text.len() - 1)?);
        } else if let Some(launcher_options) = valued_options(name) {
            options = launcher_options;
            awaits_operand = TAKE_OPERAND.contains(&name);
        } else if name.contains(char::is_alphabetic) {
            let stem = without_extension(name);
            let operand = words.find(|word| word.text.starts_with(char::is_alphabetic));
            return Some(match operand {
                Some(operand) if MULTI_TOOLS.contains(&stem) => format!("{stem}-{}", operand.text),
                _ => stem.to_owned(),
            });
        }
    }
    None
}

fn without_extension(file_name: &str) -> &str {
    match file_name.rsplit_once('.') {
        Some((stem, extension)) if extension.len() <= 3 || extension == "bash" => stem,
        _ => file_name,
    }
}

/// Keeps the letters and digits of any script, which need no quotes in a shell, and joins the rest with hyphens.
fn as_task_name(work: &str) -> String {
    let work = work.to_lowercase();
    let words: Vec<&str> =
        work.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty()).collect();
    words.join("-").chars().take(MAX_NAME_CHARS).collect()
}
