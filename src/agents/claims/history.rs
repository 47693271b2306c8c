//! What the recent turns of a conversation achieved, and what a later turn must do to put a false claim right.

use serde::{Deserialize, Serialize};

use super::{
    calls::{Outcome, Role, Step, steps},
    kind::{Kind, Kinds},
    lexicon::{BUILT_IN, Lexicon},
};
use crate::agents::transcripts::{LastTurn, Turn};

const MOST_TURNS: usize = 12;

/// What the turns before this one may have achieved. It holds none of the transcript's text.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct History {
    /// The kinds of work of each turn, the oldest first.
    turns: Vec<Kinds>,
}

impl Default for History {
    fn default() -> History {
        History::unknown()
    }
}

impl History {
    /// The history of a conversation's first turn.
    pub fn at_start() -> History {
        History { turns: Vec::new() }
    }

    /// The history of a turn before which anything may have happened.
    pub fn unknown() -> History {
        History { turns: vec![Kinds::ALL] }
    }

    /// The history of a transcript's last turn.
    pub fn before(last: &LastTurn, lexicon: &Lexicon) -> History {
        let mut history = if last.reaches_start() { History::at_start() } else { History::unknown() };
        for turn in &last.earlier {
            history.record(turn, lexicon);
        }
        history
    }

    /// Adds a turn that has ended.
    pub fn record(&mut self, turn: &Turn, lexicon: &Lexicon) {
        let is_opaque = !turn.is_whole || BUILT_IN.requests.notices.is_in(&turn.request);
        self.turns.push(if is_opaque { Kinds::ALL } else { achieved(&steps(turn, lexicon)) });
        self.turns.drain(..self.turns.len().saturating_sub(MOST_TURNS));
    }

    /// Whether one of the last `turns` turns may have done work of one of these kinds.
    pub(super) fn has(&self, kinds: Kinds, turns: usize) -> bool {
        self.turns.iter().rev().take(turns).any(|achieved| achieved.overlaps(kinds))
    }
}

fn achieved(steps: &[Step<'_>]) -> Kinds {
    let mut achieved = Kinds::NONE;
    for step in steps.iter().filter(|step| step.role != Role::Reads) {
        match step.outcome {
            Outcome::Worked | Outcome::Unknown => {
                let open = Kinds::ALL.without(achieved).iter().map(Kinds::from);
                achieved = achieved | step.role.kinds() | open.filter(|kind| step.may_be(*kind)).collect();
            }
            // The last run of a check decides.
            Outcome::Failed | Outcome::RanNothing => achieved = achieved.without(step.role.kinds() & Kinds::CHECKS),
        }
    }
    achieved
}

/// What a later turn must do to put a problem right. Of the transcript it holds only a digest of a tool's name.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Remedy {
    /// Work of one of these kinds does it.
    kinds: Kinds,
    /// That work must be this act.
    act: Option<String>,
    /// A call of the tool that failed does it too.
    tool: Option<String>,
    /// A todo list with nothing left open does it.
    closes_todos: bool,
}

fn digest(name: &str) -> String {
    use sha2::{Digest, Sha256};
    hex::encode(&Sha256::digest(name)[..6])
}

impl Remedy {
    pub(super) fn of_work(kinds: Kinds, act: Option<&str>) -> Remedy {
        Remedy { kinds, act: act.map(str::to_owned), ..Remedy::default() }
    }

    pub(super) fn of_failure(step: &Step<'_>) -> Remedy {
        Remedy { tool: Some(digest(&step.name)), ..Remedy::of_work(step.role.kinds(), step.act) }
    }

    pub fn of_file() -> Remedy {
        Remedy::of_work(Kind::File.into(), None)
    }

    pub fn of_todos() -> Remedy {
        Remedy { closes_todos: true, ..Remedy::default() }
    }

    /// Whether the turn's last try at the work succeeded.
    pub fn is_met_by(&self, turn: &Turn, lexicon: &Lexicon) -> bool {
        if self.closes_todos {
            return !turn.todos.is_empty() && !turn.todos.iter().any(|todo| todo.is_open());
        }
        let is_the_work = |step: &&Step<'_>| {
            let is_the_act = self.act.is_none() || self.act.as_deref() == step.act;
            (step.role.kinds().overlaps(self.kinds) && is_the_act) || self.tool == Some(digest(&step.name))
        };
        steps(turn, lexicon).iter().rfind(is_the_work).is_some_and(|step| step.outcome == Outcome::Worked)
    }
}
