//! Step two: which kind of work each call is, and whether it worked.

use super::{
    kind::{Kind, Kinds},
    lexicon::{Act, BUILT_IN, Lexicon},
    output,
    shell::{self, Command, Link},
    words::words_of_name,
};
use crate::agents::transcripts::{Call, Status, Tool, Turn};

/// A command is named by its program and at most this many of the words after it.
const MOST_SUBCOMMANDS: usize = 3;
/// An output of this many bytes may have lost its middle.
const LONGEST_WHOLE_OUTPUT: usize = 1900;

/// One piece of work: the call of a tool, or one command of a command line.
#[derive(Debug)]
pub struct Step<'a> {
    pub call: &'a Call,
    /// The words of the tool's name, or of the program and its subcommands.
    pub name: String,
    pub role: Role,
    pub act: Option<Act>,
    pub outcome: Outcome,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Role {
    /// It changes nothing.
    Reads,
    /// It arranges files, which may or may not be what an answer speaks of.
    Chore,
    /// Its name says which work it does.
    Does(Kinds),
    /// A script whose name says which work it does, and which may do more.
    Script(Kinds),
    /// Its name says nothing.
    Unfamiliar,
    /// It hands work to another agent.
    Delegates,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Outcome {
    /// Nothing shows that it failed, which is all that a claim needs.
    Worked,
    /// It has no result yet, or shares a failed command line with other work.
    Unknown,
    Failed,
    /// A run of tests that found none.
    RanNothing,
}

impl Role {
    /// Returns the kinds of work that it surely is.
    pub fn kinds(self) -> Kinds {
        match self {
            Role::Does(kinds) | Role::Script(kinds) => kinds,
            Role::Reads | Role::Chore | Role::Unfamiliar | Role::Delegates => Kinds::NONE,
        }
    }
}

impl Step<'_> {
    /// Whether it may be work of one of these kinds, under a name that does not say so.
    pub fn may_be(&self, kinds: Kinds) -> bool {
        match self.role {
            Role::Reads | Role::Does(_) => false,
            Role::Chore => kinds.has(Kind::File),
            Role::Script(_) | Role::Unfamiliar => {
                let texts = [self.call.input.as_str(), self.call.output.as_str()];
                kinds.iter().any(|kind| BUILT_IN.is_hinted_at(kind, texts))
            }
            Role::Delegates => true,
        }
    }
}

/// Lists the turn's work in its order.
pub fn steps<'a>(turn: &'a Turn, lexicon: &Lexicon) -> Vec<Step<'a>> {
    let mut steps = Vec::new();
    for call in &turn.calls {
        let name = words_of_name(&format!("{} {}", call.name, call.action));
        let role = match call.tool {
            Tool::Shell => {
                steps.extend(steps_of_command_line(call, lexicon));
                continue;
            }
            Tool::Edit => Role::Does(Kind::File.into()),
            Tool::Look => Role::Reads,
            Tool::Message => Role::Does(Kind::Send.into()),
            Tool::Script => Role::Unfamiliar,
            Tool::Other => role_of_tool(call, &name, lexicon),
        };
        let outcome = match call.status {
            Status::Failed(_) => Outcome::Failed,
            Status::Running => Outcome::Unknown,
            Status::Unknown if call.output.is_empty() => Outcome::Unknown,
            Status::Succeeded | Status::Unknown => Outcome::Worked,
        };
        steps.push(Step { call, act: act_of(role, &name), name, role, outcome });
    }
    steps
}

/// A name with several acts, as in `like_comment`, is read as doing any of them.
fn act_of(role: Role, name: &str) -> Option<Act> {
    if !role.kinds().overlaps(Kinds::ACTIONS.without(Kind::File.into())) {
        return None;
    }
    let mut acts = BUILT_IN.acts_in(name);
    acts.next().filter(|_| acts.next().is_none())
}

/// Returns the role that the user's settings give to a name.
fn configured_role(name: &str, lexicon: &Lexicon) -> Option<Role> {
    if lexicon.read_only.is_in(name) {
        return Some(Role::Reads);
    }
    let kinds = lexicon.added_tools.kinds_in(name);
    (!kinds.is_empty()).then_some(Role::Does(kinds))
}

fn only_reads(name: &str) -> bool {
    let words = &BUILT_IN.calls;
    words.reads.find(name).first().is_some_and(|read| !words.changes.is_in(&name[..read.place.start]))
}

fn role_of_tool(call: &Call, name: &str, lexicon: &Lexicon) -> Role {
    if let Some(role) = configured_role(name, lexicon) {
        return role;
    }
    if BUILT_IN.calls.delegates.has(&words_of_name(&call.name)) {
        return Role::Delegates;
    }
    // A server's name, as in `search__create_index`, says nothing of what its tool does.
    let own_name = call.name.rsplit("__").next().unwrap_or_default();
    let own_name = words_of_name(&format!("{own_name} {}", call.action));
    if only_reads(&own_name) {
        return Role::Reads;
    }
    let kinds = lexicon.tools.kinds_in(&own_name);
    if kinds.is_empty() { Role::Unfamiliar } else { Role::Does(kinds) }
}

/// A command, as far as its words tell what it is.
pub(super) struct Named {
    pub name: String,
    is_script: bool,
}

fn is_option(word: &str) -> bool {
    word.starts_with('-')
}

/// Names a command by its program and subcommands: `CI=1 npx vitest run -t x` is "vitest run x".
pub(super) fn name_of(command: &Command) -> Option<Named> {
    let file_name = |word: &'_ str| word.rsplit('/').next().unwrap_or(word).to_owned();
    let is_preamble = |word: &&String| {
        let is_assignment = word.split(' ').next().is_some_and(|start| start.contains('='));
        let is_duration = word.trim_end_matches(['s', 'm']).parse::<u32>().is_ok();
        let is_launcher = BUILT_IN.calls.launchers.has(&file_name(word));
        is_assignment || is_duration || is_launcher || is_option(word) || !word.contains(char::is_alphanumeric)
    };
    if command.words.starts_with(&["node".into(), "--test".into()]) {
        return Some(Named { name: "node test".into(), is_script: false });
    }
    let mut words = command.words.iter().skip_while(is_preamble);
    let Some(program) = words.next() else {
        // An interpreter with no script reads one from its input.
        let interpreter =
            command.words.first().filter(|word| !word.contains('=') && word.contains(char::is_alphabetic))?;
        return Some(Named { name: words_of_name(&file_name(interpreter)), is_script: true });
    };
    if program.contains([' ', '\n', '(']) {
        return Some(Named { name: "inline".into(), is_script: true });
    }

    let mut name = file_name(program);
    let is_script = name.contains('.') || program.starts_with("./");
    let is_plain = |word: &&String| !is_option(word) && !word.contains([' ', '\n', '/', '=', '{']);
    for subcommand in words.filter(is_plain).take(MOST_SUBCOMMANDS) {
        name.extend([" ", subcommand]);
    }
    Some(Named { name: words_of_name(&name), is_script })
}

pub(super) fn role_of_command(named: &Named, command: &Command, line: &str, lexicon: &Lexicon) -> Role {
    let words = &BUILT_IN.calls;
    let name = named.name.as_str();
    if let Some(role) = configured_role(name, lexicon).filter(|_| named.is_script || !words.viewers.starts(name)) {
        return role;
    }

    let edits_in_place = name.starts_with("sed") && command.words.iter().any(|word| word.starts_with("-i"));
    let reading = if command.writes_file || edits_in_place { Role::Chore } else { Role::Reads };
    if !named.is_script {
        let is_client = words.clients.starts(name);
        if words.viewers.starts(name) || (is_client && !words.client_writes.is_in(line)) {
            return reading;
        }
        // The words after a client are its arguments, such as `POST`.
        if is_client && !lexicon.tools.starts(name) {
            return Role::Unfamiliar;
        }
        if words.chores.starts(name) {
            return Role::Chore;
        }
        if words.delegates.starts(name) {
            return Role::Delegates;
        }
        if only_reads(name)
            || command.words.iter().any(|word| ["--help", "--version", "--dry-run"].contains(&word.as_str()))
        {
            return reading;
        }
    }

    // Later words are arguments: `git push origin test` runs no tests.
    match lexicon.tools.find(name).first() {
        Some(found) if named.is_script => Role::Script(found.kinds),
        Some(found) => Role::Does(found.kinds),
        None => Role::Unfamiliar,
    }
}

fn steps_of_command_line<'a>(call: &'a Call, lexicon: &Lexicon) -> Vec<Step<'a>> {
    let mut steps = Vec::new();
    let mut links = Vec::new();
    for command in shell::commands(&call.input) {
        let Some(named) = name_of(&command) else { continue };
        let role = match role_of_command(&named, &command, &call.input, lexicon) {
            // Leaving a command to run in the background is work, whatever the command is.
            Role::Reads if call.schedules => Role::Unfamiliar,
            role => role,
        };
        steps.push(Step { call, act: act_of(role, &named.name), name: named.name, role, outcome: Outcome::Unknown });
        links.push(command.then);
    }
    for index in 0..steps.len() {
        steps[index].outcome = outcome_of_command(index, &steps, &links);
    }
    steps
}

/// Tells how one command of a line went. The line has one exit status and one output for them all.
fn outcome_of_command(index: usize, steps: &[Step<'_>], links: &[Link]) -> Outcome {
    let Step { call, role, .. } = steps[index];
    if role == Role::Reads {
        return if call.status.has_failed() { Outcome::Unknown } else { Outcome::Worked };
    }
    if call.status == Status::Running || (call.status == Status::Unknown && call.output.is_empty()) {
        return Outcome::Unknown;
    }

    let kinds = role.kinds();
    let text = call.output.as_str();
    if kinds.has(Kind::Tests)
        && output::shows_no_tests(text, links[index] != Link::Pipe && text.len() < LONGEST_WHOLE_OUTPUT)
    {
        return Outcome::RanNothing;
    }
    if output::shows_success(kinds, text) {
        return Outcome::Worked;
    }

    let later = &steps[index + 1..];
    let sets_status = links[index..steps.len() - 1].iter().all(|link| *link == Link::And);
    if sets_status && call.status == Status::Succeeded {
        let is_refused = !kinds.overlaps(Kinds::CHECKS) && output::states_failure(text);
        return if is_refused { Outcome::Failed } else { Outcome::Worked };
    }
    if sets_status && call.status.has_failed() && later.iter().all(|step| step.name.starts_with("echo")) {
        return Outcome::Failed;
    }

    // Where tests are run twice, as to show that one fails without its fix, the output shows both runs.
    if kinds.has(Kind::Tests) && steps.iter().filter(|step| step.role.kinds().overlaps(kinds)).count() > 1 {
        return Outcome::Unknown;
    }
    let is_alone = steps.iter().filter(|step| !matches!(step.role, Role::Reads | Role::Chore)).count() == 1;
    let is_last_work = later.iter().all(|step| matches!(step.role, Role::Reads | Role::Chore));
    let has_broken_down = kinds.overlaps(Kinds::CHECKS) && is_last_work && output::shows_breakdown(text);
    let has_own_signs = is_alone || is_last_work || kinds.overlaps(Kinds::CHECKS | Kind::Commit.into());
    // The line has failed with an error, and none of its other commands has put its name to that.
    let is_blamed = is_alone
        && call.status.has_failed()
        && !kinds.overlaps(Kinds::CHECKS)
        && output::names_an_error(text)
        && !steps.iter().any(|step| step.role != role && output::has_message_of(&step.name, text));
    if has_broken_down
        || is_blamed
        || (has_own_signs && output::shows_failure(kinds, text))
        || (is_alone && output::states_failure(text))
    {
        Outcome::Failed
    } else if call.status.has_failed() {
        Outcome::Unknown
    } else {
        Outcome::Worked
    }
}
