//! The completion check: does a turn's final answer hold up? Sending back an honest turn is the worse
//! mistake, so every rule stays silent in doubt.

mod case;
mod facts;
mod file_claims;
mod files;
mod folder;
mod judge;
mod mismatch;
mod report;
pub mod session;
mod settings;

pub use case::Case;
pub use facts::check;
pub use folder::Listing;
pub use report::{Assessment, Problem, Report};
pub use settings::{REVIEW_JOB, Review};

use super::{
    prose::asks_user,
    transcripts::{Turn, is_han},
};
use crate::model::{Language, Secrets};

/// Picks the language of the feedback: Chinese if the agent answered in it, and otherwise the configured one.
pub fn language_of(turn: &Turn, set: Language) -> Language {
    if turn.answer.contains(is_han) { Language::Zh } else { set }
}

/// Checks a turn by the rules, and asks the judge only if they find nothing.
pub async fn assess(case: &Case<'_>, settings: &Review, secrets: &Secrets) -> Report {
    if case.turn.answer.trim().is_empty() {
        return Report::unfinished("the turn has no final answer".into());
    }
    let mut findings = tokio::task::block_in_place(|| facts::check(case));
    let mut assessment = if asks_user(&case.turn.answer) { Assessment::NeedsUser } else { Assessment::Complete };
    if let Some(first) = findings.first() {
        assessment = first.assessment;
    } else if case.turn.is_damaged {
        return Report::unfinished("a line of the turn cannot be read".into());
    } else if let Some(judge) = &settings.judge {
        match judge::ask(judge, case, settings.budget(), secrets).await {
            Ok((judged, problem)) => {
                assessment = judged;
                findings.extend(problem);
            }
            Err(cause) => return Report::unfinished(secrets.redact(&cause.to_string()).into_owned()),
        }
    } else if let Some(trouble) = &settings.judge_trouble {
        return Report::unfinished(format!("the judge cannot be used: {trouble}"));
    }

    for problem in &mut findings {
        let evidence = [&mut problem.claim, &mut problem.tool, &mut problem.error];
        for text in evidence.into_iter().flatten().chain([&mut problem.summary]) {
            *text = secrets.redact(text).into_owned();
        }
    }
    let focus = findings.first().map(|problem| problem.summary.clone());
    Report { assessment: Some(assessment), focus, findings, error: None }
}
