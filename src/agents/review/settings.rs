//! `[review]`: the completion check.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    agents::claims::{AddedWords, Kind, Lexicon},
    model::{
        Level,
        setting::{List, Secret, ValidationErrors},
    },
    time::Span,
    transport::{CaFile, address::parse_web_url},
};

/// The job under which a turn that stayed incomplete is reported.
pub const REVIEW_JOB: &str = "roundsman.review";

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Review {
    /// How often one turn is sent back, from 0 to 7. Default: 3.
    max_rounds: Option<u32>,
    /// The most characters that a judge is sent. Default: 24000.
    budget: Option<usize>,
    /// Of the alert about a turn that stayed incomplete. Default: P3.
    pub level: Option<Level>,
    /// Replaces the routing of that alert.
    pub sinks: Option<List<String>>,
    /// A model that compares the request with the answer.
    pub judge: Option<Judge>,
    /// More words and tool names for each kind of work.
    kinds: BTreeMap<Kind, AddedWords>,
    /// Tools and commands that change nothing, though their names do not say so.
    read_only: List<String>,
    #[serde(skip)]
    lexicon: OnceLock<Arc<Lexicon>>,
    /// For a client: why the judge that is set cannot be used here.
    #[serde(skip)]
    pub judge_trouble: Option<String>,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Judge {
    pub kind: JudgeKind,
    /// Default, for `jev` and `luna`: the service's own.
    pub url: Option<Secret>,
    pub model: Option<String>,
    pub token: Option<Secret>,
    /// Default: "10s".
    pub timeout: Option<Span>,
    pub ca_file: Option<CaFile>,
    /// Also show the judge each call's tool, target, outcome and last lines. Default: false.
    #[serde(default)]
    pub calls: bool,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum JudgeKind {
    /// TypeSafe's Jev.
    Jev,
    /// Luna Decisions, at OpenAI or OpenRouter.
    Luna,
    /// Any OpenAI-compatible chat endpoint.
    Chat,
}

impl Review {
    pub fn max_rounds(&self) -> u32 {
        self.max_rounds.unwrap_or(3)
    }

    pub fn lexicon(&self) -> &Arc<Lexicon> {
        self.lexicon.get_or_init(|| Arc::new(Lexicon::new(&self.kinds, &self.read_only)))
    }

    pub fn budget(&self) -> usize {
        self.budget.unwrap_or(24_000)
    }

    pub fn check(&self, errors: &mut ValidationErrors) {
        errors.add_if(
            self.max_rounds() > 7,
            "max_rounds",
            "`max_rounds` can be 7 at most: Claude Code itself gives up after 8",
        );
        errors.add_if(self.budget() == 0, "budget", "`budget` must be above zero");
        let has_a_blank = self.kinds.values().any(AddedWords::has_a_blank);
        errors.add_if(has_a_blank, "kinds", "each of `verbs`, `nouns` and `tools` needs a letter or a digit");
        let Some(judge) = &self.judge else { return };
        if let Some(Err(wrong)) = judge.url.as_ref().map(|url| parse_web_url(url.expose())) {
            errors.add("judge.url", format!("`url` {wrong}"));
        }
        let is_incomplete_chat = judge.kind == JudgeKind::Chat && (judge.url.is_none() || judge.model.is_none());
        errors.add_if(is_incomplete_chat, "judge.kind", "a `chat` judge needs `url` and `model`");
        errors.add_if(
            judge.url.is_none() && judge.token.is_none() && !is_incomplete_chat,
            "judge.kind",
            "this judge needs a `token`",
        );
        errors.add_if(judge.timeout.is_some_and(Span::is_zero), "judge.timeout", "`timeout` must be above zero");
    }
}
