//! Decides from the result of a probe whether a post is live, gone or hidden, or why that cannot be told.

use std::sync::Arc;

use strum::IntoStaticStr;

use crate::{
    audits::{
        Context, Preset, Target,
        block_pages::{self, BlockKind, BlockPage},
    },
    expr::{Expr, Reads, Scope, Value},
    model::{Language, Verdict, say},
    sources::{Answer, ProbeResult},
    transport::Page,
};

/// How much of an answer a summary quotes when the condition read no value that could be shown in its place.
const EVIDENCE_CHARS: usize = 80;

/// The reason of a `content` finding.
#[derive(Clone, Copy, PartialEq, Eq, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub(super) enum Reason {
    Live,
    Gone,
    Hidden,
    /// A captcha, a login page or a rate limit came in place of the post.
    Blocked,
    /// The request ended at a front page, a login page or an error page.
    Redirected,
    /// The probe got no answer, or an error.
    Unreachable,
    /// The probe got an answer that no rule accounts for, or that does not look like a post.
    Unrecognized,
    /// A condition could not be evaluated on the answer.
    BadCondition,
}

impl Reason {
    pub fn verdict(self) -> Verdict {
        match self {
            Reason::Live => Verdict::Pass,
            Reason::Gone | Reason::Hidden => Verdict::Fail,
            Reason::Blocked
            | Reason::Redirected
            | Reason::Unreachable
            | Reason::Unrecognized
            | Reason::BadCondition => Verdict::Unknown,
        }
    }

    /// Tells whether rules that do not fit the site could have led to this reason.
    pub fn may_be_fault_of_rules(self) -> bool {
        matches!(self, Reason::Unrecognized | Reason::BadCondition | Reason::Blocked)
    }
}

/// What was decided about a post, and on what grounds.
pub(super) struct Ruling {
    pub reason: Reason,
    /// What in the answer led to the reason. It is empty for a live post.
    pub evidence: String,
}

impl Ruling {
    pub fn new(reason: Reason, evidence: String) -> Ruling {
        Ruling { reason, evidence }
    }

    fn live() -> Ruling {
        Ruling::new(Reason::Live, String::new())
    }

    fn challenge(vendor: &str, language: Language) -> Ruling {
        Ruling::new(Reason::Blocked, say!(language, "a challenge by {vendor}", "{vendor} 人机验证"))
    }

    /// The look of a page is no proof that a post is gone, so every block page makes it unknown.
    fn of_block_page(block: BlockPage, language: Language) -> Ruling {
        let seen = block.evidence;
        let evidence = match block.kind {
            BlockKind::Challenge | BlockKind::SignIn => return Ruling::new(Reason::Blocked, seen),
            BlockKind::NotFound => {
                say!(language, "it looks like a \"not found\" page: {seen}", "疑似“页面不存在”提示页：{seen}")
            }
            BlockKind::Placeholder => {
                say!(language, "it looks like an error page or a placeholder: {seen}", "疑似错误页或占位页：{seen}")
            }
            BlockKind::Empty => say!(language, "the answer is empty ({seen})", "响应内容为空（{seen}）"),
        };
        Ruling::new(Reason::Unrecognized, evidence)
    }

    pub fn summary(&self, post: &str, language: Language) -> String {
        let evidence = &self.evidence;
        match self.reason {
            Reason::Live => say!(language, "{post} is live", "{post} 可正常访问"),
            Reason::Gone => {
                say!(language, "{post} was published and is now gone: {evidence}", "{post} 发布后已被删除：{evidence}")
            }
            Reason::Hidden => say!(
                language,
                "{post} was published and is now hidden: {evidence}",
                "{post} 发布后已被隐藏：{evidence}"
            ),
            Reason::Blocked => say!(
                language,
                "{post} could not be checked, because access was blocked: {evidence}",
                "{post} 访问受阻，无法核实：{evidence}"
            ),
            Reason::Redirected | Reason::Unreachable | Reason::Unrecognized | Reason::BadCondition => {
                say!(
                    language,
                    "{post} could not be checked: {evidence}",
                    "{post} 无法核实：{evidence}",
                    translate = [evidence]
                )
            }
        }
    }
}

/// Applies the rules in order; the first that applies decides. The values that conditions read are added to `reads`.
pub(super) fn decide(
    rules: &Preset,
    target: &Target,
    probed: &ProbeResult,
    reads: &mut Reads,
    context: &Context,
) -> Ruling {
    let Answer::Page(page) = &probed.answer else { return by_answer(rules, target, probed, reads, context) };
    let language = context.language;

    // The status of a challenge says nothing about the post, so this comes first.
    if let Some(vendor) = block_pages::challenge_by_header(page) {
        return Ruling::challenge(vendor, language);
    }
    if let Some(notice) = &page.notice
        && let Some(ruling) = by_notice(rules, target, notice, reads, context)
    {
        return ruling;
    }

    let ruling = by_answer(rules, target, probed, reads, context);
    // Conditions are written for the site's own pages, and a vendor's challenge is none of those.
    if ruling.reason != Reason::Live
        && let Some(vendor) = block_pages::challenge_by_marker(page)
    {
        return Ruling::challenge(vendor, language);
    }
    if ruling.reason == Reason::Live
        && rules.live_when.is_none()
        && let Some(block) = page.notice.as_deref().and_then(block_pages::recognise)
        && block.kind == BlockKind::NotFound
    {
        return Ruling::of_block_page(block, language);
    }
    ruling
}

/// Decides by a page such as "This post was deleted; back to the list in 5 seconds", if a condition knows it.
fn by_notice(
    rules: &Preset,
    target: &Target,
    notice: &Arc<Page>,
    reads: &mut Reads,
    context: &Context,
) -> Option<Ruling> {
    let probed = ProbeResult::of_page(notice.clone()).taking(0);
    let mut own_reads = Reads::default();
    let ruling = by_answer(rules, target, &probed, &mut own_reads, context);
    if ruling.reason.verdict() != Verdict::Fail {
        return None;
    }
    reads.extend(own_reads);
    Some(ruling)
}

/// Decides by the status, then by the conditions, and last by the look of the answer.
fn by_answer(rules: &Preset, target: &Target, probed: &ProbeResult, reads: &mut Reads, context: &Context) -> Ruling {
    if let Some(ruling) = by_status(rules, probed, context.language) {
        return ruling;
    }

    let mut evaluator = Evaluator { target, probed, context, scope: None, reads };
    match by_conditions(rules, &mut evaluator) {
        Ok(Some(ruling)) => ruling,
        Ok(None) => by_default(target, probed, context.language),
        Err(cause) => Ruling::new(Reason::BadCondition, cause),
    }
}

/// Decides the cases that need no condition: an error status and a missing file.
fn by_status(rules: &Preset, probed: &ProbeResult, language: Language) -> Option<Ruling> {
    let is_accepted = |code: i32| rules.accept_status.iter().any(|&status| i32::from(status) == code);
    match &probed.answer {
        Answer::Page(page) if !page.is_success() && !is_accepted(page.status.into()) => {
            let reason = match page.status {
                // Not Found, Gone, and Unavailable For Legal Reasons.
                404 | 410 | 451 => Reason::Gone,
                // Unauthorized, Forbidden and Too Many Requests are about the prober, and not about the post.
                401 | 403 | 429 => Reason::Blocked,
                _ if block_pages::recognise(page).is_some_and(|block| block.kind == BlockKind::Challenge) => {
                    Reason::Blocked
                }
                _ => Reason::Unreachable,
            };
            Some(Ruling::new(reason, page.describe_status()))
        }
        Answer::Exit(command) if command.output.exit_code != 0 && !is_accepted(command.output.exit_code) => {
            Some(Ruling::new(Reason::Unreachable, command.output.describe()))
        }
        _ if probed.is_missing_file() => {
            Some(Ruling::new(Reason::Gone, say!(language, "the file does not exist", "文件不存在")))
        }
        _ => None,
    }
}

/// Decides by the conditions of the job or preset. The error names a condition that could not be evaluated.
fn by_conditions(rules: &Preset, evaluator: &mut Evaluator<'_>) -> Result<Option<Ruling>, String> {
    // "The title is not in the text" is also true of a tool's error, so only a condition that asks about one judges it.
    let tool_error = evaluator.probed.tool_error();
    let applies = |condition: &&Expr| tool_error.is_none_or(|error| !error.is_error_unread_by(condition));

    // Nothing on a block page counts, so an error here ends the evaluation.
    if let Some(condition) = &rules.blocked_when
        && let Some(evidence) = evaluator.evidence_that("blocked_when", condition, Truth::Holds)?
    {
        return Ok(Some(Ruling::new(Reason::Blocked, evidence)));
    }

    // Either of these proves a failure by itself, even if the other cannot be evaluated.
    let failure_conditions =
        [(Reason::Gone, "gone_when", &rules.gone_when), (Reason::Hidden, "hidden_when", &rules.hidden_when)];
    let mut first_error = None;
    for (reason, key, condition) in failure_conditions {
        let Some(condition) = condition.as_ref().filter(applies) else { continue };
        match evaluator.evidence_that(key, condition, Truth::Holds) {
            Ok(Some(evidence)) => return Ok(Some(Ruling::new(reason, evidence))),
            Ok(None) => {}
            Err(cause) => first_error = first_error.or(Some(cause)),
        }
    }
    // A post is not called live while it may be gone or hidden.
    if let Some(cause) = first_error {
        return Err(cause);
    }

    let Some(condition) = rules.live_when.as_ref().filter(applies) else { return Ok(None) };
    let Some(values) = evaluator.evidence_that("live_when", condition, Truth::DoesNotHold)? else {
        return Ok(Some(Ruling::live()));
    };
    let language = evaluator.context.language;
    let evidence = say!(language, "`live_when` does not hold: {values}", "不满足 `live_when`：{values}");
    Ok(Some(Ruling::new(Reason::Unrecognized, evidence)))
}

/// Decides when no condition did: the post is live, unless the answer is visibly something else.
fn by_default(target: &Target, probed: &ProbeResult, language: Language) -> Ruling {
    match &probed.answer {
        // An error gets this far only if `accept_status` lists it, for a condition that then did not hold.
        Answer::Page(page) if !page.is_success() => Ruling::new(Reason::Unrecognized, page.describe_status()),
        Answer::Exit(command) if command.output.exit_code != 0 => {
            Ruling::new(Reason::Unrecognized, command.output.describe())
        }
        Answer::Tool(reply) if reply.is_error => Ruling::new(Reason::Unreachable, reply.describe_error()),
        Answer::Page(page) => by_look_of_page(target, page, language),
        _ => Ruling::live(),
    }
}

/// Decides about a page that came with a success status, which a login page or a captcha may have too.
fn by_look_of_page(target: &Target, page: &Page, language: Language) -> Ruling {
    if block_pages::redirected_away(page)
        && let Some(url) = page.redirected_to()
    {
        return Ruling::new(Reason::Redirected, say!(language, "it redirects to {url}", "被重定向到 {url}"));
    }
    match block_pages::recognise(page) {
        Some(block) if !was_asked_for(&block, target, page) => Ruling::of_block_page(block, language),
        Some(_) | None => Ruling::live(),
    }
}

/// Tells whether what looks like a block page is the item itself: a login page, or a post with just such a title.
fn was_asked_for(block: &BlockPage, target: &Target, page: &Page) -> bool {
    let requested = page.redirected_from.as_ref().unwrap_or(&page.url);
    if block.kind == BlockKind::SignIn && block_pages::is_sign_in_url(requested) {
        return true;
    }
    let title = target.field("title");
    title.as_ref().and_then(Value::as_str).is_some_and(|title| title.trim().eq_ignore_ascii_case(&block.evidence))
}

/// What a condition evaluates to.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Truth {
    Holds,
    DoesNotHold,
}

/// Evaluates conditions on the result of one probe.
struct Evaluator<'a> {
    target: &'a Target,
    probed: &'a ProbeResult,
    context: &'a Context,
    /// The conditions' variables. They are built on first use, because a job may have no conditions.
    scope: Option<Scope>,
    /// The values that all the conditions have read.
    reads: &'a mut Reads,
}

impl Evaluator<'_> {
    /// Evaluates a condition and, if it comes out as `wanted`, describes the values that it read.
    ///
    /// The other outcome gets no description, because putting a page into words costs more than judging it.
    fn evidence_that(&mut self, key: &str, condition: &Expr, wanted: Truth) -> Result<Option<String>, String> {
        let scope = self.scope.get_or_insert_with(|| self.target.scope_with_result(self.probed, self.context));
        let mut own_reads = Reads::default();
        let evidence = match self.probed.holds(condition, scope, &mut own_reads) {
            Ok(holds) if holds == (wanted == Truth::Holds) => Ok(Some(self.describe(key, &own_reads))),
            Ok(_) => Ok(None),
            Err(cause) => Err(format!("`{key}`: {cause}")),
        };
        self.reads.extend(own_reads);
        evidence
    }

    fn describe(&self, key: &str, reads: &Reads) -> String {
        reads
            .describe("result", self.context.language)
            .or_else(|| self.probed.excerpt(EVIDENCE_CHARS))
            .unwrap_or_else(|| format!("`{key}`"))
    }
}
