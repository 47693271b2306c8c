//! The settings of a `claims` job, and how it treats each rule of the completion check.

use chrono::TimeDelta;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    agents::claims::Rule,
    model::setting::{List, ValidationErrors},
    time::Span,
};

pub const FIELDS: &[&str] = &["owner"];

#[derive(Clone, Deserialize, JsonSchema)]
pub struct Claims {
    /// How far back the first run looks. Default: "24h".
    lookback: Option<Span>,
    /// The rules that count. Default: all but `promise`.
    rules: Option<List<Rule>>,
}

/// What a rule's verdict rests on. The strongest sorts first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Basis {
    /// A call's own error proves that the claim is false.
    Error,
    /// It is inferred from the rest of the transcript.
    Transcript,
    /// It is inferred from the files in the agent's folder.
    Files,
}

impl Basis {
    /// Returns `None` for a rule that is not about a claim.
    pub fn of(rule: Rule) -> Option<Basis> {
        match rule {
            Rule::FailedAction | Rule::FailedCommand => Some(Basis::Error),
            Rule::NoAction | Rule::RepeatedAction | Rule::NeverRan | Rule::OpenTodos => Some(Basis::Transcript),
            Rule::MissingFile | Rule::EmptyFile | Rule::NewFiles => Some(Basis::Files),
            Rule::Promise | Rule::Judge => None,
        }
    }
}

/// Tells whether the reason of a `claims` job's finding is a rule that no call's error proves.
pub fn is_inferred(reason: &str) -> bool {
    reason.parse().ok().and_then(Basis::of).is_some_and(|basis| basis != Basis::Error)
}

impl Claims {
    pub(in crate::audits) fn check(&self, errors: &mut ValidationErrors) {
        errors.add_if(self.lookback.is_some_and(Span::is_zero), "lookback", "`lookback` must be above zero");
        let Some(rules) = &self.rules else { return };
        errors.add_if(rules.is_empty(), "rules", "`rules` is empty, so nothing would be checked");
        errors.add_if(rules.contains(&Rule::Promise), "rules", "`promise` is left to a job of kind `promises`");
    }

    pub(super) fn lookback(&self) -> TimeDelta {
        self.lookback.unwrap_or(Span::hours(24)).0
    }

    pub(super) fn counts(&self, rule: Rule) -> bool {
        Basis::of(rule).is_some() && self.rules.as_ref().is_none_or(|rules| rules.contains(&rule))
    }

    pub(super) fn looks_at_files(&self) -> bool {
        self.rules.as_ref().is_none_or(|rules| rules.iter().any(|&rule| Basis::of(rule) == Some(Basis::Files)))
    }
}
