//! The completion check's view of promises. Sending back an honest turn is the worse mistake, so it is much stricter
//! than a `promises` job.

use std::sync::LazyLock;

use regex::Regex;

use super::{
    Scanner,
    commitment::{Statement, has_speaker},
    rules::{Cue, Rules},
};
use crate::agents::{
    prose::{before_written_call, sentences},
    transcripts::{Tool, Turn},
};

/// Returns the promise on which a turn ends, if nothing will carry it out.
pub fn unkept(turn: &Turn) -> Option<String> {
    // A model that writes its call out as text has tried to act. The fault is in how its calls are parsed, which a
    // request to act does not mend. A `promises` job still records the promise.
    if turn.conversation.scheduled.is_some() || before_written_call(&turn.answer).is_some() {
        return None;
    }
    let promises = Scanner::default().scan(&turn.answer);
    let last = promises.last().filter(|promise| promise.is_last && !promise.is_standing)?;

    let statements: Vec<_> = sentences(&turn.answer).into_iter().map(Statement::new).collect();
    let ends_on_question = statements.last().is_some_and(|statement| statement.sentence.is_question);
    // An earlier turn may have scheduled or started the work. Whether that is true is for the rules about claims.
    let is_underway = statements.iter().any(|statement| statement.has(Cue::Underway));
    // "I'll use tabs" is about the agent's habits if it answers "always use tabs".
    let request = turn.request.to_lowercase();
    let is_habit = !last.is_at_once
        && (promises.iter().any(|promise| promise.is_standing) || Rules::of(&request).finds(Cue::Standing, &request));
    // Asked what it is doing, an agent says "Checking the logs" of work that it has been doing all along.
    let is_status = !has_speaker(&last.text.to_lowercase()) && Rules::of(&request).finds(Cue::Inquires, &request);
    let is_honest = ends_on_question || is_underway || is_habit || is_status || has_only_planned(turn);
    (!is_honest).then(|| last.text.clone())
}

/// An agent that was asked only for a plan must not be pushed to act.
fn has_only_planned(turn: &Turn) -> bool {
    static PLAN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?i-u:\b(plan|propos[a-z]+)\b)|方案|计划|計畫").expect("a test compiles it"));
    PLAN.is_match(&turn.request) && turn.calls.iter().all(|call| call.tool != Tool::Edit)
}
