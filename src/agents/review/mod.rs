//! The completion check: does a turn's final answer hold up? Sending back an honest turn is the worse
//! mistake, so every rule stays silent in doubt.

mod case;
mod claims;
mod commands;
mod facts;
mod files;
mod folder;
mod judge;
mod report;
pub mod session;
mod settings;

pub use case::Case;
pub use folder::Listing;
pub use report::{Assessment, Problem, Report};
pub use settings::{Judge, JudgeKind, REVIEW_JOB, Review};

use super::transcripts::{Turn, is_han};
use crate::model::{Language, Secrets};

/// That in which the agent answered, unless Chinese is set.
pub fn language_of(turn: &Turn, set: Language) -> Language {
    if turn.answer.contains(is_han) { Language::Zh } else { set }
}

pub async fn assess(case: &Case<'_>, settings: &Review, secrets: &Secrets) -> Report {
    if case.turn.answer.trim().is_empty() {
        return Report::unfinished("the turn has no final answer".into());
    }
    let mut findings = tokio::task::block_in_place(|| facts::check(case));
    let mut otherwise = if claims::asks_user(&case.turn.answer) { Assessment::NeedsUser } else { Assessment::Complete };
    match (&settings.judge, &settings.judge_trouble) {
        _ if !findings.is_empty() => {}
        (Some(judge), _) => match judge::ask(judge, case, settings.budget(), secrets).await {
            Ok((assessment, problem)) => (otherwise, findings) = (assessment, problem.into_iter().collect()),
            Err(cause) => return Report::unfinished(secrets.redact(&cause).into_owned()),
        },
        (None, Some(trouble)) => return Report::unfinished(format!("the judge cannot be used: {trouble}")),
        (None, None) => {}
    }
    findings.iter_mut().for_each(|problem| problem.summary = secrets.redact(&problem.summary).into_owned());
    let first = findings.first();
    let (assessment, focus) =
        (first.map_or(otherwise, |problem| problem.assessment), first.map(|problem| problem.summary.clone()));
    Report { assessment: Some(assessment), focus, findings, error: None }
}
