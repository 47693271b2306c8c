//! The `expect` audit: does a condition hold of what a probe returns or, without a probe, of each row?

mod assessment;
mod phrase;

use schemars::JsonSchema;
use serde::Deserialize;

pub use self::assessment::{Assessment, OnEmptyPage, assess};
use super::{
    Context, Outcome, Probing, Target,
    grouping::group,
    item::{Item, bad_item},
    probing::{CONDITION_VARIABLES, EXCERPT_CHARS, PROBE_VARIABLES, reads_body},
};
use crate::{
    expr::{Expr, InText, Reads, Scope, Template},
    formats::Rows,
    model::{Details, Finding, Language, Verdict, say, setting::ValidationErrors, text::excerpt},
    sources::{Probe, ProbeResult, Purpose, ReadError},
};

pub const FIELDS: &[&str] = &["id", "url", "title"];

/// How much of the condition a summary quotes.
const QUOTED_CONDITION_CHARS: usize = 200;

#[derive(Clone, Deserialize, JsonSchema)]
pub struct Expect {
    /// Without one, the condition is on the source's `item`.
    probe: Option<Probe>,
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
    #[serde(skip)]
    on_empty_page: OnEmptyPage,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Unreachable {
    #[default]
    Unknown,
    Fail,
}

/// Plans the run of a job that has no source, whose one target is the job itself.
pub(super) fn without_source(context: &Context) -> Outcome {
    Outcome { targets: vec![Target::whole_job(context)], is_complete: true, ..Outcome::default() }
}

impl Expect {
    /// Makes a target of each item that the source lists. Without a probe, it judges the item at once.
    pub(super) fn plan(&self, rows: Rows, context: &Context) -> Outcome {
        let (groups, mut outcome) = group(rows, context, Item::subject);
        for group in groups {
            match group.only().and_then(|item| Target::of(group.subject.clone(), item)) {
                Ok(target) if self.probe.is_some() => outcome.targets.push(target),
                Ok(target) => outcome.add(self.judge_row(&target, context), None),
                Err(cause) => outcome.add(bad_item(&group.subject, &cause, context), None),
            }
        }
        outcome
    }

    pub(super) fn probing(&self) -> Option<Probing<'_>> {
        let probe = self.probe.as_ref()?;
        // A `message` may quote the body.
        let purpose = Purpose { as_visitor: false, reads_body: reads_body(&self.expect) || self.message.is_some() };
        Some(Probing { probe, dir: None, concurrency: self.concurrency, rate: self.rate, purpose })
    }

    /// Returns the condition, if it is on the source's rows.
    pub(super) fn condition_on_rows(&self) -> Option<&Expr> {
        self.probe.is_none().then_some(&self.expect)
    }

    pub(super) fn warn(&self, warnings: &mut ValidationErrors) {
        if let Some(probe) = &self.probe {
            probe.warn_of_unknown_fields("expect", &self.expect, warnings);
        }
    }

    pub(super) fn check(&self, has_source: bool, errors: &mut ValidationErrors) {
        // A job without a source has no item for its templates and its condition to read.
        let probe_variables = if has_source { PROBE_VARIABLES } else { &[] };
        let mut condition_variables = if has_source { CONDITION_VARIABLES } else { &["result"] };

        match self.probing() {
            Some(probing) => probing.check(probe_variables, errors),
            None if has_source && self.expect.fields_of("result").next().is_none() => {
                condition_variables = PROBE_VARIABLES;
            }
            None if has_source => errors.add("probe", "`probe` is missing; without one, `expect` reads only `item`"),
            None => errors.add("probe", "`probe` is missing"),
        }
        self.expect.check("expect", condition_variables, errors);
        if let Some(message) = &self.message {
            message.check("message", condition_variables, errors);
        }
    }

    fn judge_row(&self, target: &Target, context: &Context) -> Finding {
        let scope = target.scope(context);
        let mut reads = Reads::default();
        let assessment = match self.expect.holds_recording(&scope, &mut reads) {
            Ok(true) => Assessment::Holds,
            Ok(false) => Assessment::Unmet(reads.describe("item", context.language)),
            Err(cause) => Assessment::Unreadable(cause),
        };
        // A row that passes shows nothing that the source does not, and a table may have a million of them.
        let details =
            if matches!(assessment, Assessment::Holds) { Details::new() } else { reads.add_to(Details::new()) };
        self.finding(&target.subject, assessment, details, &scope, context.language)
    }

    /// Judges a target by the result of its probe, or by why there is none.
    pub(super) fn judge(
        &self,
        target: &Target,
        answer: &Result<ProbeResult, ReadError>,
        details: Details,
        context: &Context,
    ) -> Finding {
        let subject = &target.subject;
        let language = context.language;
        let probed = match answer {
            Ok(probed) => probed,
            Err(error) => {
                let cause = error.to_string();
                return self.no_answer(subject, &cause, language).with_details(details.with("problem", cause));
            }
        };

        let scope = target.scope_with_result(probed, context);
        let mut reads = Reads::default();
        let assessment = assess(&self.expect, &self.on_empty_page, Some(probed), &scope, &mut reads, language);
        if target.passes_quietly && matches!(assessment, Assessment::Holds) {
            return self.finding(subject, assessment, Details::new(), &scope, language);
        }
        let mut details = reads.add_to(probed.add_facts(details));
        if matches!(assessment, Assessment::NoAnswer(_) | Assessment::Unreadable(_)) {
            details = details.with_some("excerpt", probed.excerpt(EXCERPT_CHARS));
        }
        self.finding(subject, assessment, details, &scope, language)
    }

    fn finding(
        &self,
        subject: &str,
        assessment: Assessment,
        details: Details,
        scope: &Scope,
        language: Language,
    ) -> Finding {
        match assessment {
            Assessment::Holds => {
                let summary = say!(language, "{subject} is as expected", "{subject} 符合预期");
                Finding::new(subject, Verdict::Pass, "confirmed", summary).with_details(details)
            }
            Assessment::Unmet(found) => {
                let summary = self.unmet_summary(subject, found, scope, language);
                let details = details.with("expect", self.expect.to_string());
                Finding::new(subject, Verdict::Fail, "unmet", summary).with_details(details)
            }
            Assessment::NoAnswer(cause) => self.no_answer(subject, &cause, language).with_details(details),
            Assessment::Unreadable(cause) => {
                let summary = say!(
                    language,
                    "{subject} could not be checked: `expect`: {cause}",
                    "{subject} 无法核实：`expect`：{cause}",
                    translate = [cause]
                );
                Finding::new(subject, Verdict::Unknown, "bad_condition", summary).with_details(details)
            }
        }
    }

    /// Returns the job's own `message` if it has one that renders, and otherwise says what was found and expected.
    fn unmet_summary(&self, subject: &str, found: Option<String>, scope: &Scope, language: Language) -> String {
        if let Some(message) = &self.message
            && let Ok(summary) = message.render(scope)
        {
            return summary;
        }

        let condition = excerpt(&self.expect.to_string(), QUOTED_CONDITION_CHARS);
        let expected = phrase::expectation(&condition, language)
            .unwrap_or_else(|| say!(language, "expected {condition}", "预期 {condition}"));
        let Some(found) = found else {
            return say!(language, "{subject} is not as expected ({expected})", "{subject} 不符合预期（{expected}）");
        };
        say!(
            language,
            "{subject} is not as expected: {found} ({expected})",
            "{subject} 不符合预期：{found}（{expected}）"
        )
    }

    fn no_answer(&self, subject: &str, cause: &str, language: Language) -> Finding {
        match self.unreachable {
            Unreachable::Fail => {
                let summary = say!(
                    language,
                    "{subject} does not answer: {cause}",
                    "{subject} 没有响应：{cause}",
                    translate = [cause]
                );
                Finding::new(subject, Verdict::Fail, "unreachable", summary)
            }
            Unreachable::Unknown => {
                let summary = say!(
                    language,
                    "{subject} could not be checked: {cause}",
                    "{subject} 无法核实：{cause}",
                    translate = [cause]
                );
                Finding::new(subject, Verdict::Unknown, "unreachable", summary)
            }
        }
    }
}
