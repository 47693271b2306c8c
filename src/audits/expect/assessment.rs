//! Evaluates a condition on a probe's result, without taking an error or a block page for an answer.

use std::sync::OnceLock;

use crate::{
    audits::block_pages::{self, BlockKind},
    expr::{Expr, Reads, Scope},
    model::{Language, say},
    sources::{Answer, ProbeResult},
    transport::Page,
};

/// The paths through which a condition reads the words of a page.
const PAGE_TEXT_PATHS: [&str; 3] = ["result.body", "result.text", "result.select"];

/// What a condition makes of a probe's result.
pub enum Assessment {
    Holds,
    /// The condition does not hold. The text says what was found instead.
    Unmet(Option<String>),
    /// The probe returned an error or a block page, which does not answer the question.
    NoAnswer(String),
    /// The condition could not be evaluated.
    Unreadable(String),
}

/// Remembers whether one condition holds of an empty page, if that is the same for every page and item.
#[derive(Clone, Default)]
pub struct OnEmptyPage(OnceLock<bool>);

/// Evaluates a condition, and adds the values that it reads to `reads`. `probed` is `None` if there is no probe.
pub fn assess(
    condition: &Expr,
    on_empty_page: &OnEmptyPage,
    probed: Option<&ProbeResult>,
    scope: &Scope,
    reads: &mut Reads,
    language: Language,
) -> Assessment {
    let evaluated = match probed {
        Some(probed) => probed.holds(condition, scope, reads),
        None => condition.holds_recording(scope, reads),
    };
    let answer = probed.map(|probed| &probed.answer);

    if let Some(Answer::Page(page)) = answer
        && let Some(evidence) = block_that_voids(condition, on_empty_page, &evaluated, page, scope)
    {
        let cause = say!(language, "a wall in place of the page ({evidence})", "页面被拦截（{evidence}）");
        return Assessment::NoAnswer(cause);
    }

    let holds = match evaluated {
        Ok(holds) => holds,
        Err(cause) => return assess_unevaluated(cause, probed, language),
    };

    // "No ERROR in the output" is also true of a command that failed, and of an error page. So an error proves
    // nothing, unless the condition itself asks how the probe went.
    match answer {
        Some(Answer::Exit(command)) if command.output.exit_code != 0 && !reads_path(condition, "result.exit_code") => {
            return Assessment::NoAnswer(command.output.describe());
        }
        Some(Answer::Tool(reply)) if reply.is_error_unread_by(condition) => {
            return Assessment::NoAnswer(reply.describe_error());
        }
        Some(Answer::Page(page)) if !page.is_success() && !reads_path(condition, "result.status") => {
            let is_refuted_by_absence = !holds && matches!(page.status, 404 | 410);
            if !is_refuted_by_absence {
                return Assessment::NoAnswer(page.describe_status());
            }
        }
        _ => {}
    }

    if holds { Assessment::Holds } else { Assessment::Unmet(reads.describe("result", language)) }
}

/// Assesses a result on which the condition could not be evaluated, which need not be the condition's fault.
fn assess_unevaluated(cause: String, probed: Option<&ProbeResult>, language: Language) -> Assessment {
    let Some(probed) = probed else { return Assessment::Unreadable(cause) };

    // A missing file has no size or hash for the condition to read, but its absence is an answer.
    if probed.is_missing_file() {
        return Assessment::Unmet(Some(say!(language, "the file does not exist", "文件不存在")));
    }
    match &probed.answer {
        Answer::Page(page) if page.status >= 500 => Assessment::NoAnswer(page.describe_status()),
        Answer::Tool(reply) if reply.is_error => Assessment::NoAnswer(reply.describe_error()),
        _ => Assessment::Unreadable(cause),
    }
}

/// Returns the evidence that a page is a captcha or the like, if that makes the condition's value meaningless.
fn block_that_voids(
    condition: &Expr,
    on_empty_page: &OnEmptyPage,
    evaluated: &Result<bool, String>,
    page: &Page,
    scope: &Scope,
) -> Option<String> {
    if let Some(vendor) = block_pages::challenge_by_header(page) {
        return Some(vendor.into());
    }

    let reads_page_text = condition.paths().any(|path| PAGE_TEXT_PATHS.contains(&path));
    if !page.is_success() || !reads_page_text {
        return None;
    }

    let holds = *evaluated == Ok(true);
    // The condition found the words that it looked for, as when it is meant to check a login page.
    if holds && !on_empty_page.holds(condition, page, scope) {
        return None;
    }

    // Visitors get the same error page, so it refutes the condition. Only a challenge is meant for the prober.
    let block = block_pages::recognise(page)?;
    (holds || block.kind == BlockKind::Challenge).then_some(block.evidence)
}

impl OnEmptyPage {
    fn holds(&self, condition: &Expr, page: &Page, scope: &Scope) -> bool {
        if let Some(&holds) = self.0.get() {
            return holds;
        }
        let empty = ProbeResult::of_page(page.without_body()).taking(0);
        let holds = condition.holds(&scope.with("result", empty.result)) == Ok(true);

        let reads_only_page_text = condition.variables().all(|variable| variable == "result")
            && condition.paths().all(|path| path == "result" || PAGE_TEXT_PATHS.contains(&path));
        if reads_only_page_text {
            self.0.get_or_init(|| holds);
        }
        holds
    }
}

fn reads_path(condition: &Expr, path: &str) -> bool {
    condition.paths().any(|read| read == path)
}
