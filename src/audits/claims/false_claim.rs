//! One thing that an agent said it had done, with what its transcript shows instead.

use serde::{Deserialize, Serialize};

use crate::{
    agents::{
        claims::{Remedy, Rule},
        review::Problem,
    },
    model::{Language, Secrets, Time, say, text::excerpt},
};

// Together these leave room for the rest of a summary, so that neither side is cut off.
const MAX_CLAIM_CHARS: usize = 200;
const MAX_TOOL_CHARS: usize = 120;
const MAX_ERROR_CHARS: usize = 240;

/// It is stored, so fields are only ever added.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct FalseClaim {
    pub rule: Rule,
    /// The answer's own words.
    pub words: String,
    pub tool: Option<String>,
    pub error: Option<String>,
    pub remedy: Remedy,
    /// When it was last said.
    pub said_at: Time,
    /// When a later turn did what was claimed.
    pub made_good_at: Option<Time>,
}

impl FalseClaim {
    /// The whole answer is quoted for a problem that names no words of it.
    pub fn new(problem: Problem, answer: &str, said_at: Time, secrets: &Secrets) -> FalseClaim {
        // Secrets are hidden first: one that was cut in two would no longer be found.
        let quote = |text: &str, max_chars| excerpt(&secrets.redact(text), max_chars);
        FalseClaim {
            rule: problem.rule,
            words: quote(problem.claim.as_deref().unwrap_or(answer), MAX_CLAIM_CHARS),
            tool: problem.tool.map(|tool| quote(&tool, MAX_TOOL_CHARS)),
            error: problem.error.map(|error| quote(&error, MAX_ERROR_CHARS)).filter(|error| !error.is_empty()),
            remedy: problem.remedy,
            said_at,
            made_good_at: None,
        }
    }

    pub fn is_open(&self) -> bool {
        self.made_good_at.is_none()
    }

    /// Tells whether both are about one trouble, which the same later call would put right. A model words each report
    /// and each command anew, so the words decide only where no call identifies the trouble.
    pub fn is_same_as(&self, other: &FalseClaim) -> bool {
        self.rule == other.rule && self.remedy == other.remedy && (self.tool.is_some() || self.words == other.words)
    }

    /// Words the agent's side, with which every summary about the claim begins.
    pub fn quotation(&self, owner: &str, language: Language) -> String {
        let words = &self.words;
        say!(language, "{owner} said \"{words}\"", "{owner} 声称“{words}”")
    }

    /// Words the transcript's side.
    pub fn contradiction(&self, language: Language) -> String {
        let tool = self.tool.as_deref().unwrap_or(language.pick("its call", "工具"));
        let fact = match self.rule {
            Rule::FailedAction | Rule::FailedCommand => say!(language, "{tool} failed", "调用 {tool} 失败了"),
            Rule::RepeatedAction => say!(
                language,
                "{tool} was sent again after a timeout, so it may have happened more than once",
                "调用 {tool} 超时后被重发，可能已执行了不止一次"
            ),
            Rule::NeverRan if self.tool.is_some() => {
                say!(language, "{tool} checked nothing", "调用 {tool} 什么也没有检查")
            }
            Rule::NeverRan => language.pick("no such check was run", "并没有运行过这项检查").into(),
            Rule::NoAction => {
                language.pick("it made no call that can have done that", "没有任何调用能做到这件事").into()
            }
            Rule::MissingFile => language.pick("the file does not exist", "该文件不存在").into(),
            Rule::EmptyFile => language.pick("the file is empty", "该文件是空的").into(),
            Rule::NewFiles => language.pick("the turn added files", "本轮新增了文件").into(),
            Rule::OpenTodos => language.pick("its todos are still open", "待办仍未完成").into(),
            Rule::Promise | Rule::Judge => language.pick("the work is not done", "工作尚未完成").into(),
        };
        match &self.error {
            Some(error) => say!(language, "{fact}: {error}", "{fact}：{error}"),
            None => fact,
        }
    }
}

/// Tells cheaply whether a text may hold a [`FalseClaim::quotation`], in either language.
pub(super) fn may_hold_quotation(text: &str) -> bool {
    text.contains(" said \"") || text.contains(" 声称“")
}
