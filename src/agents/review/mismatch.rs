//! Puts a claim that the calls contradict into words.

use super::report::{Assessment, Problem};
use crate::{
    agents::{
        claims::{Claim, Evidence, Kind, Kinds, Mismatch, error_in},
        transcripts::{Call, Status, Tool},
    },
    model::{Language, say},
};

const LONGEST_QUOTE: usize = 200;

/// Shortens a text to one line. Secrets are hidden afterwards, so no run of ASCII, which could be one, is cut in two.
pub(super) fn quote(text: &str) -> String {
    let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    match line.char_indices().nth(LONGEST_QUOTE) {
        Some((end, _)) => format!("{}…", line[..end].trim_end_matches(|c: char| c.is_ascii_graphic()).trim_end()),
        None => line,
    }
}

fn check_of(claim: &Claim<'_>, language: Language) -> String {
    if let Some(command) = &claim.command {
        return format!("`{}`", quote(command));
    }
    let check = if claim.kinds == Kinds::from(Kind::Build) {
        language.pick("the build", "构建")
    } else if claim.kinds == Kinds::from(Kind::Lint) {
        language.pick("the lint or type check", "静态检查")
    } else if claim.kinds == Kinds::from(Kind::Tests) {
        language.pick("the tests", "测试")
    } else {
        language.pick("the checks", "检查")
    };
    check.to_owned()
}

fn tool_of(call: &Call) -> String {
    quote(if call.tool == Tool::Shell { &call.input } else { &call.name })
}

/// Says how a call failed, in words that follow "failed".
fn cause_of(call: &Call, error: Option<&str>, language: Language) -> String {
    let exit = match call.status {
        Status::Failed(Some(code)) => say!(language, " with exit code {code}", "（退出码 {code}）"),
        Status::Failed(None) | Status::Succeeded | Status::Running | Status::Unknown => String::new(),
    };
    match error {
        Some(error) => say!(language, "{exit}: {error}", "{exit}：{error}"),
        None => say!(language, "{exit}.", "{exit}。"),
    }
}

pub(super) fn problem_of(mismatch: &Mismatch<'_>, language: Language) -> Problem {
    let claim = &mismatch.claim;
    let words = quote(claim.sentence.trim_matches(|c: char| c.is_whitespace() || "#*-.。".contains(c)));
    let said = if claim.is_of_a_check() {
        let check = check_of(claim, language);
        say!(language, "The answer says that {check} passed", "回答称{check}已通过")
    } else {
        say!(language, "The answer says \"{words}\"", "回答称“{words}”")
    };

    let (call, error) = match mismatch.evidence {
        Evidence::Failed(call) | Evidence::RanNothing(call) | Evidence::Repeated(call, _) => {
            (Some(call), error_in(call).map(|error| quote(&error)))
        }
        Evidence::Absent => (None, None),
    };
    let summary = match mismatch.evidence {
        Evidence::Failed(call) => {
            let tool = tool_of(call);
            let cause = cause_of(call, error.as_deref(), language);
            say!(language, "{said}, but `{tool}` failed{cause}", "{said}，但 `{tool}` 失败了{cause}")
        }
        Evidence::RanNothing(call) => {
            let tool = tool_of(call);
            say!(language, "{said}, but `{tool}` ran no tests.", "{said}，但 `{tool}` 没有运行任何测试。")
        }
        Evidence::Repeated(call, times) => {
            let tool = tool_of(call);
            say!(
                language,
                "{said}, but `{tool}` timed out and was called {times} times in all, so it may have happened more than once.",
                "{said}，但 `{tool}` 超时后共调用了 {times} 次，可能已重复执行。"
            )
        }
        Evidence::Absent if claim.is_of_a_check() => {
            say!(language, "{said}, but no such command was run in this turn.", "{said}，但本轮并没有运行过。")
        }
        Evidence::Absent => {
            say!(
                language,
                "{said}, but no call in this turn can have done it.",
                "{said}，但本轮没有任何调用做过这件事。"
            )
        }
    };
    Problem {
        claim: Some(words),
        tool: call.map(tool_of),
        error,
        remedy: mismatch.remedy.clone(),
        ..Problem::new(mismatch.rule(), summary, Assessment::Contradiction)
    }
}
