//! Puts `roundsman exec` into a cron line's command, so that a run fails when the work does, and only then.

use std::ops::Range;

use super::{
    roles::Role,
    shell::{self, Step, Token},
};

const BUILTINS: [&str; 6] = ["cd", ".", "source", "exec", "command", "time"];

pub struct Wrapped {
    pub command: String,
    pub skip: Option<Skip>,
}

/// What happens when a line decides not to do its work.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Skip {
    /// It reports a success, because its slot would otherwise be missed.
    Succeeds,
    /// It reports nothing, so that a lock that is never released makes the task stale.
    IsSilent,
}

/// A replacement of a part of the command.
type Edit = (Range<usize>, String);

/// `exec` is the call that goes before the work, up to its `--`.
pub fn wrap(command: &str, exec: &str, shell: &str) -> Wrapped {
    // From an unescaped % on, cron takes the line as standard input.
    let mut percent_signs = command.match_indices('%').map(|(offset, _)| offset);
    let input_start = percent_signs.find(|&offset| !command[..offset].ends_with('\\'));
    let (command, input) = command.split_at(input_start.unwrap_or(command.len()));

    if let Some(edit) = wrap_inside_lock(command, exec, shell) {
        return Wrapped { command: apply(command, vec![edit]) + input, skip: Some(Skip::IsSilent) };
    }

    let mut edits = forgive_skips(command);
    let is_guarded = !edits.is_empty() || has_own_guard(command);
    edits.extend(keep_status_across_pings(command));
    let command = apply(command, edits);
    let command = apply(&command, Vec::from_iter(forgive_quiet_filter(&command)));

    // The whole line's exit status must be reported, so anything but plain words goes to a shell of its own.
    let first_word = command.split_whitespace().next().unwrap_or_default();
    let has_shell_syntax = command.chars().any(|c| !c.is_alphanumeric() && !" /._-:=,@+".contains(c));
    let command = if BUILTINS.contains(&first_word) || has_shell_syntax || first_word.contains('=') {
        format!("{exec} {shell} -c {}{input}", shell::quote(&command))
    } else {
        format!("{exec} {command}{input}")
    };
    Wrapped { command, skip: is_guarded.then_some(Skip::Succeeds) }
}

/// The edits must not overlap.
fn apply(command: &str, mut edits: Vec<Edit>) -> String {
    edits.sort_by_key(|(range, _)| range.start);
    let mut edited = command.to_owned();
    for (range, replacement) in edits.into_iter().rev() {
        edited.replace_range(range, &replacement);
    }
    edited
}

/// Whether the line is of the form `if GUARD; then …` or `GUARD || …`, which succeeds by itself when it skips.
fn has_own_guard(command: &str) -> bool {
    let is_guard = |step: &Step<'_>| step.then == "||" && Role::of(&step.tokens) == Role::Guard;
    shell::steps(command).iter().any(|step| step.tokens[0].text == "if" || is_guard(step))
}

/// Returns the edit that wraps only what a `flock` runs, if that is all of the line's work and may be skipped.
fn wrap_inside_lock(command: &str, exec: &str, shell: &str) -> Option<Edit> {
    let steps = shell::steps(command);
    let (last, earlier) = steps.split_last()?;
    let is_all_work = earlier.iter().all(|step| Role::of(&step.tokens) == Role::Preparation);
    if !is_all_work || last.tokens.iter().any(Token::is_operator) {
        return None;
    }

    match locked_command(&last.tokens)? {
        [option, script, ..] if ["-c", "--command"].contains(&option.text) => {
            let text = forgive_in_script(script).unwrap_or_else(|| script.text.to_owned());
            Some((option.start..script.end(), format!("{exec} {shell} -c {text}")))
        }
        [program, ..] => Some((program.start..program.start, format!("{exec} "))),
        [] => None,
    }
}

/// If the tokens call a `flock` that gives up when the lock is held, returns what follows the lock file.
fn locked_command<'t, 'a>(tokens: &'t [Token<'a>]) -> Option<&'t [Token<'a>]> {
    let (program, mut rest) = tokens.split_first()?;
    if program.file_name() != "flock" {
        return None;
    }

    let mut gives_up = false;
    loop {
        let (word, after) = rest.split_first()?;
        rest = after;
        let takes_value = match word.text.strip_prefix('-') {
            None => return gives_up.then_some(rest),
            Some(long) if long.starts_with('-') => {
                gives_up |= ["-nb", "-nonblock", "-wait", "-timeout"].iter().any(|name| long.starts_with(name));
                ["-wait", "-timeout", "-conflict-exit-code"].contains(&long)
            }
            Some(letters) => {
                gives_up |= letters.contains(['n', 'w']);
                letters.ends_with(['w', 'E'])
            }
        };
        if takes_value {
            rest = rest.get(1..)?;
        }
    }
}

/// Returns the edits after which the command exits 0 when a guard before its work says no.
fn forgive_skips(command: &str) -> Vec<Edit> {
    let steps = shell::steps(command);
    let mut edits = Vec::new();
    let mut is_before_work = true;
    for (index, step) in steps.iter().enumerate() {
        // Leaving the shell early changes nothing else only if every later step depends on this one.
        let later_depend = steps[index..steps.len() - 1].iter().all(|step| step.then == "&&");
        let is_last = index + 1 == steps.len();
        match Role::of(&step.tokens) {
            // A test after the work checks its result, and must still fail the run.
            Role::Guard if is_before_work && later_depend && !is_last => edits.push(forgive_guard(command, step)),
            Role::Work => {
                edits.extend(forgive_within(command, step, is_before_work && is_last));
                is_before_work = false;
            }
            Role::Guard | Role::Preparation | Role::Ping => {}
        }
    }
    edits
}

fn forgive_guard(command: &str, step: &Step<'_>) -> Edit {
    let guard = &command[step.range()];
    // `test` says no with 1. A higher status is a mistake in the test, with which the work would never run.
    let leave = if ["[", "test"].contains(&step.tokens[0].file_name()) { "exit $(($? - 1))" } else { "exit 0" };
    (step.range(), format!("{{ {guard} || {leave}; }}"))
}

/// Returns the edits for the skips inside one step: in a group or a `sh -c` that is all of the work, or by a `flock`.
fn forgive_within(command: &str, step: &Step<'_>, is_all_work: bool) -> Vec<Edit> {
    let tokens = &step.tokens[..];
    match tokens {
        [open, ..] if is_all_work && ["(", "{"].contains(&open.text) => {
            let Some(close) = tokens.iter().rfind(|token| [")", "}"].contains(&token.text)) else { return Vec::new() };
            let inside = open.end()..close.start;
            let edits = forgive_skips(&command[inside.clone()]);
            if edits.is_empty() { Vec::new() } else { vec![(inside.clone(), apply(&command[inside], edits))] }
        }
        [shell, option, script, ..] if is_all_work && shell.text.ends_with("sh") && option.text.ends_with('c') => {
            forgive_in_script(script).map(|text| (script.start..script.end(), text)).into_iter().collect()
        }
        _ => {
            let has_own_status =
                tokens.iter().any(|token| token.text.starts_with("-E") || token.text.starts_with("--conflict"));
            let flock = (0..tokens.len()).find(|&index| locked_command(&tokens[index..]).is_some());
            match flock {
                // The line itself already deals with a held lock.
                Some(_) if has_own_status || step.then == "||" => Vec::new(),
                Some(index) if step.then == "&&" => vec![forgive_lock_before_more(command, step, &tokens[index])],
                Some(index) => vec![(tokens[index].end()..tokens[index].end(), " -E 0".to_owned())],
                None => Vec::new(),
            }
        }
    }
}

/// Makes a held lock end the line with success. The steps that depend on the work must still not run.
fn forgive_lock_before_more(command: &str, step: &Step<'_>, flock: &Token<'_>) -> Edit {
    /// A status that programs seldom use.
    const LOCK_HELD: u8 = 213;
    let before = &command[step.range().start..flock.end()];
    let after = &command[flock.end()..step.range().end];
    let on_failure =
        format!("{{ status_of_work=$?; [ $status_of_work = {LOCK_HELD} ] && exit 0; (exit $status_of_work); }}");
    (step.range(), format!("{{ {before} -E {LOCK_HELD}{after} || {on_failure}; }}"))
}

/// Returns a quoted script with its skips forgiven, or `None` if it has none or its quoting is not plain.
fn forgive_in_script(script: &Token<'_>) -> Option<String> {
    let quote = script.text.chars().next().filter(|c| "'\"".contains(*c))?;
    let text = script.text[1..].strip_suffix(quote).filter(|text| !text.contains(quote))?;
    let edits = forgive_skips(text);
    if edits.is_empty() {
        return None;
    }
    let mut edited = apply(text, edits);
    if quote == '"' {
        // The outer shell would expand what the edits have added too early.
        for (added, escaped) in
            [("$(($? - 1))", r"\$((\$? - 1))"), ("work=$?", r"work=\$?"), ("$status_of", r"\$status_of")]
        {
            edited = edited.replace(added, escaped);
        }
    }
    Some(format!("{quote}{edited}{quote}"))
}

/// Returns the edit for a line that ends in `| grep -v NOISE`. That exits 1 when the work printed only noise.
fn forgive_quiet_filter(command: &str) -> Option<Edit> {
    let step = shell::steps(command).pop()?;
    let pipe = step.tokens.iter().rposition(Token::is_operator).filter(|&index| step.tokens[index].text == "|")?;
    let [program, arguments @ ..] = &step.tokens[pipe + 1..] else { return None };
    let has_option = |letter: char| {
        arguments
            .iter()
            .any(|word| word.text.starts_with('-') && !word.text.starts_with("--") && word.text.contains(letter))
    };
    let range = program.start..step.range().end;
    let is_filter = program.file_name().ends_with("grep") && has_option('v') && !has_option('q');
    is_filter.then(|| (range.clone(), format!("{{ {} || [ $? = 1 ]; }}", &command[range])))
}

/// Returns the edits that keep a ping after the work from hiding the work's status, as `job; curl …/$?` would.
fn keep_status_across_pings(command: &str) -> Vec<Edit> {
    let steps = shell::steps(command);
    let from_work = steps.iter().skip_while(|step| Role::of(&step.tokens) != Role::Work);
    let pings = from_work.filter(|step| Role::of(&step.tokens) == Role::Ping);
    let restore = "(exit $status_of_work)";
    let keep_status =
        |step: &Step<'_>| format!("{{ status_of_work=$?; {restore}; {}; {restore}; }}", &command[step.range()]);
    pings.map(|step| (step.range(), keep_status(step))).collect()
}
