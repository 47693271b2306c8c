//! The result of the completion check, and the feedback that the agent gets.

use serde::{Deserialize, Serialize};

use crate::{
    agents::claims::{Remedy, Rule},
    model::{Language, say},
};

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
    pub rule: Rule,
    /// What is wrong, in words for the agent.
    pub summary: String,
    /// The answer's own words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub claim: Option<String>,
    /// The tool, or the command line, whose call contradicts the claim.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    /// What that call gave as the reason for its failure, or the files or todos that are at fault.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(skip)]
    pub remedy: Remedy,
    #[serde(skip)]
    pub(super) assessment: Assessment,
}

impl Problem {
    pub(super) fn new(rule: Rule, summary: String, assessment: Assessment) -> Problem {
        Problem { rule, summary, claim: None, tool: None, error: None, remedy: Remedy::default(), assessment }
    }
}

#[derive(Debug, Default, Serialize)]
pub struct Report {
    /// `None` if the check could not finish, which is no verdict.
    pub assessment: Option<Assessment>,
    /// What the agent should put right first.
    pub focus: Option<String>,
    pub findings: Vec<Problem>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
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
