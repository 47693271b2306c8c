use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Context, Outcome, Probing, Target, block_pages,
    item::{Item, bad_item},
    listing::group,
    probing::{ASKING, JUDGING},
};
use crate::{
    expr::{Expr, InText, Reads, Scope, Template},
    formats::Rows,
    model::{Details, Finding, Language, Verdict, say, setting::ValidationErrors, text::excerpt},
    sources::{Answer, Probe, ProbeResult},
    transport::Page,
};

pub const FIELDS: &[&str] = &["id", "url", "title"];

#[derive(Clone, Deserialize, JsonSchema)]
pub struct Expect {
    probe: Probe,
    /// What must hold of `result`.
    expect: Expr,
    /// The summary when it does not.
    message: Option<Template<InText>>,
    /// What no answer means. Default: "unknown"; a health check wants "fail".
    #[serde(default)]
    unreachable: Unreachable,
    /// Requests at once to one host. Default: 8.
    concurrency: Option<usize>,
    /// Requests a second to one host; 0 for no limit. Default: 10.
    rate: Option<f64>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Unreachable {
    #[default]
    Unknown,
    Fail,
}

/// What a condition makes of an answer.
pub enum Assessment {
    Holds,
    /// With what was found instead, in words.
    Unmet(Option<String>),
    /// What came is an error, and not an answer to the question.
    NoAnswer(String),
    Unreadable(String),
}

pub fn assess(
    expect: &Expr,
    seen: Option<&ProbeResult>,
    scope: &Scope,
    reads: &mut Reads,
    language: Language,
) -> Assessment {
    let holds = match seen {
        Some(seen) => seen.holds(expect, scope, reads),
        None => expect.holds_noting(scope, reads),
    };
    if let Some(Answer::Page(page)) = seen.map(|seen| &seen.answer)
        && let Some(sign) = wall(expect, page, scope, holds == Ok(true))
    {
        return Assessment::NoAnswer(say!(language, "a wall in place of the page ({sign})", "页面被拦截（{sign}）"));
    }
    // "No ERROR in the output" is also true of a command that failed, and of a login page. So unless
    // the condition asks how it went, an error proves nothing; only "not found" may still refute.
    let ignores = |path| !expect.paths().any(|read| read == path);
    match (holds, seen.map(|seen| &seen.answer)) {
        (Ok(_), Some(Answer::Exit(ran))) if ran.output.exit_code != 0 && ignores("result.exit_code") => {
            Assessment::NoAnswer(ran.output.describe())
        }
        (Ok(holds), Some(Answer::Page(page)))
            if !page.is_success() && ignores("result.status") && (holds || !matches!(page.status, 404 | 410)) =>
        {
            Assessment::NoAnswer(format!("HTTP {}", page.status))
        }
        (Ok(true), _) => Assessment::Holds,
        (Ok(false), _) => Assessment::Unmet(reads.describe("result", language)),
        // Its absence is an answer, though the size or hash that the condition asks for is none.
        (Err(_), _) if seen.is_some_and(ProbeResult::is_missing_file) => {
            Assessment::Unmet(Some(say!(language, "the file does not exist", "文件不存在")))
        }
        (Err(_), Some(Answer::Page(page))) if page.status >= 500 => {
            Assessment::NoAnswer(format!("HTTP {}", page.status))
        }
        (Err(cause), _) => Assessment::Unreadable(cause),
    }
}

/// What shows that a page is a captcha or the like, whose words say nothing about the question.
fn wall(expect: &Expr, page: &Page, scope: &Scope, holds: bool) -> Option<String> {
    if block_pages::is_cloudflare_challenge(page) {
        return Some("Cloudflare".into());
    }
    let reads_words = expect.paths().any(|path| ["result.body", "result.text", "result.select"].contains(&path));
    let sign = (page.is_success() && reads_words).then(|| block_pages::wall_sign(page)).flatten()?;
    // It stands if it found what it looked for, as on a login page that is meant; "not found" still refutes.
    let stands = match holds {
        true => expect.holds(&scope.with("result", ProbeResult::of_page(page.emptied()).result)) != Ok(true),
        false => sign.to_lowercase().contains("not found"),
    };
    (!stands).then_some(sign)
}

pub(super) fn without_source(context: &Context) -> Outcome {
    Outcome { targets: vec![Target::whole_job(context)], whole: true, ..Outcome::default() }
}

pub(super) fn plan(rows: Rows, context: &Context) -> Outcome {
    let (groups, mut outcome) = group(rows, context, Item::subject);
    for group in groups {
        match group.only().and_then(|item| Target::of(group.subject.clone(), item)) {
            Ok(target) => outcome.targets.push(target),
            Err(cause) => outcome.add(bad_item(&group.subject, &cause, context), None),
        }
    }
    outcome
}

impl Expect {
    pub(super) fn probing(&self) -> Probing<'_> {
        Probing { probe: &self.probe, dir: None, concurrency: self.concurrency, rate: self.rate }
    }

    pub(super) fn check(&self, has_source: bool, conflicts: &mut ValidationErrors) {
        let (asking, judging) = if has_source { (ASKING, JUDGING) } else { (&[][..], &JUDGING[..1]) };
        self.probing().check(asking, conflicts);
        self.expect.check("expect", judging, conflicts);
        self.message.iter().for_each(|message| message.check("message", judging, conflicts));
    }

    pub(super) fn judge(
        &self,
        target: &Target,
        answer: &Result<ProbeResult, String>,
        details: Details,
        context: &Context,
    ) -> Finding {
        let (subject, language) = (&target.subject, context.language);
        let seen = match answer {
            Ok(seen) => seen,
            Err(cause) => return self.no_answer(subject, cause, context).with_details(details.with("problem", cause)),
        };
        let scope = target.scope(context).with("result", seen.result.clone());
        let mut reads = Reads::default();
        let assessment = assess(&self.expect, Some(seen), &scope, &mut reads, language);
        let details = reads.add_to(seen.add_facts(details));
        let found = match assessment {
            Assessment::Holds => {
                let summary = say!(language, "{subject} is as expected", "{subject} 符合预期");
                return Finding::new(subject, Verdict::Pass, "confirmed", summary).with_details(details);
            }
            Assessment::Unmet(found) => found,
            Assessment::NoAnswer(cause) => {
                return self
                    .no_answer(subject, &cause, context)
                    .with_details(details.with_some("excerpt", seen.excerpt(200)));
            }
            Assessment::Unreadable(cause) => {
                let summary = say!(
                    language,
                    "{subject} could not be checked: `expect`: {cause}",
                    "{subject} 无法核实：`expect`：{cause}"
                );
                return Finding::new(subject, Verdict::Unknown, "bad_condition", summary)
                    .with_details(details.with_some("excerpt", seen.excerpt(200)));
            }
        };
        let summary = self.message.as_ref().and_then(|message| message.render(&scope).ok()).unwrap_or_else(|| {
            let (expected, found) = (excerpt(&self.expect.to_string(), 200), found.unwrap_or_default());
            say!(
                language,
                "{subject} is not as expected: {found} (expected {expected})",
                "{subject} 不符合预期：{found}（预期 {expected}）"
            )
        });
        Finding::new(subject, Verdict::Fail, "unmet", summary)
            .with_details(details.with("expect", self.expect.to_string()))
    }

    fn no_answer(&self, subject: &str, cause: &str, context: &Context) -> Finding {
        let (verdict, summary) = match self.unreachable {
            Unreachable::Fail => (
                Verdict::Fail,
                say!(context.language, "{subject} does not answer: {cause}", "{subject} 没有响应：{cause}"),
            ),
            Unreachable::Unknown => (
                Verdict::Unknown,
                say!(context.language, "{subject} could not be checked: {cause}", "{subject} 无法核实：{cause}"),
            ),
        };
        Finding::new(subject, verdict, "unreachable", summary)
    }
}
