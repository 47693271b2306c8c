//! The completion check: does a turn's final answer hold up? Sending back an honest turn is the worse
//! mistake, so every rule stays silent in doubt.

mod claims;
mod commands;
mod facts;
mod files;
mod folder;
mod judge;
pub mod session;
mod settings;

use std::path::Path;

use serde::{Deserialize, Serialize};

pub use folder::Listing;
pub use settings::{Judge, JudgeKind, REVIEW_JOB, Review};

use super::transcripts::{Turn, is_han};
use crate::model::{Language, Secrets, say};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Assessment {
    Contradiction,
    Omission,
    Unknown,
    NeedsUser,
    Complete,
}

impl Assessment {
    pub fn as_str(self) -> &'static str {
        match self {
            Assessment::Contradiction => "contradiction",
            Assessment::Omission => "omission",
            Assessment::Unknown => "unknown",
            Assessment::NeedsUser => "needs_user",
            Assessment::Complete => "complete",
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Problem {
    pub rule: &'static str,
    pub summary: String,
    #[serde(skip)]
    assessment: Assessment,
}

#[derive(Debug, Default, Serialize)]
pub struct Report {
    /// `None` if the check could not finish, which is no verdict.
    pub assessment: Option<Assessment>,
    pub focus: Option<String>,
    pub findings: Vec<Problem>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// A turn, and what is known of where it ran.
pub struct Case<'a> {
    pub turn: &'a Turn,
    /// `None` if its files cannot be seen from here.
    pub folder: Option<&'a Path>,
    /// The folder before the turn.
    pub before: Option<&'a Listing>,
    /// The runtime's own file, which is none of the turn's work.
    pub transcript: Option<&'a Path>,
    pub language: Language,
}

impl Report {
    pub fn unfinished(cause: String) -> Report {
        Report { error: Some(cause), ..Report::default() }
    }

    pub fn sends_back(&self) -> bool {
        self.assessment.is_some_and(|assessment| assessment <= Assessment::Unknown)
    }

    /// What the agent is told.
    pub fn feedback(&self, round: u32, rounds: u32, language: Language) -> String {
        let problems: String = self.findings.iter().map(|problem| format!("- {}\n", problem.summary)).collect();
        say!(
            language,
            "roundsman's completion check sends this turn back ({round} of {rounds}):\n{problems}Finish the work, or correct your report. An honest report of a failure is accepted.",
            "roundsman 完成度检查退回了本轮（第 {round} 次，最多 {rounds} 次）：\n{problems}请把工作做完，或更正你的汇报。如实说明失败即可通过。"
        )
    }
}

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
