//! A job's rule: one variant for each kind, and the calls that are passed on to it.
//!
//! No match in this file has a wildcard, so the compiler lists what a new kind must decide.

use std::{collections::HashSet, sync::Arc};

use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Context, Inputs, KindDefaults, Listing, Outcome, Past, Probing, StreamRule, Target, WhenEmpty, claims, content,
    emptiness, expect, folders, inputs::LogExcerpts, item, promises, purpose, staleness, stuck, zone_doubt,
};
use crate::{
    formats::Rows,
    model::{Details, Finding, JobKind, Level, setting::ValidationErrors},
    sources::{ProbeResult, ReadError, log::LogFiles},
    time::{Schedule, Span},
};

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(tag = "kind")]
pub enum Audit {
    /// Is what was published still there?
    Content(Box<content::Content>),
    /// Did each scheduled task succeed on time?
    Staleness(staleness::Staleness),
    /// Is running work getting anywhere?
    Stuck(stuck::Stuck),
    /// Has each agent produced anything?
    Purpose(purpose::Purpose),
    /// Is this true?
    Expect(Box<expect::Expect>),
    /// Did an agent follow up what it said it would do?
    Promises(promises::Promises),
    /// Did an agent do what it says it did?
    Claims(claims::Claims),
}

impl Audit {
    pub fn job_kind(&self) -> JobKind {
        match self {
            Audit::Content(_) => JobKind::Content,
            Audit::Staleness(_) => JobKind::Staleness,
            Audit::Stuck(_) => JobKind::Stuck,
            Audit::Purpose(_) => JobKind::Purpose,
            Audit::Expect(_) => JobKind::Expect,
            Audit::Promises(_) => JobKind::Promises,
            Audit::Claims(_) => JobKind::Claims,
        }
    }

    /// Returns the defaults and limits of this job's kind.
    pub fn kind(&self) -> KindDefaults {
        let job_kind = self.job_kind();
        let (level, interval, when_empty, fields) = match job_kind {
            JobKind::Content => (Level::P2, Span::hours(1), WhenEmpty::ReportIfLasting, content::FIELDS),
            JobKind::Staleness => (Level::P3, Span::minutes(1), WhenEmpty::Report, staleness::FIELDS),
            JobKind::Stuck => (Level::P3, Span::minutes(5), WhenEmpty::Allow, stuck::FIELDS),
            JobKind::Purpose => (Level::P3, Span::hours(2), WhenEmpty::Allow, purpose::FIELDS),
            JobKind::Expect => (Level::P2, Span::minutes(5), WhenEmpty::ReportIfLasting, expect::FIELDS),
            JobKind::Promises => (Level::P3, Span::minutes(5), WhenEmpty::Allow, promises::FIELDS),
            JobKind::Claims => (Level::P2, Span::minutes(1), WhenEmpty::Allow, claims::FIELDS),
        };
        KindDefaults { job_kind, level, schedule: Schedule::Every(interval), when_empty, fields }
    }

    /// Adds to `errors` whatever is wrong with the job's settings.
    pub fn check(&self, listing: &Listing, errors: &mut ValidationErrors) {
        listing.check(&self.kind(), self.source_is_optional(), errors);
        match self {
            Audit::Content(rule) => rule.check(errors),
            Audit::Staleness(rule) => rule.check(errors),
            Audit::Stuck(rule) => rule.check(errors),
            Audit::Purpose(rule) => rule.check(errors),
            Audit::Promises(rule) => rule.check(errors),
            Audit::Claims(rule) => rule.check(errors),
            Audit::Expect(rule) => rule.check(listing.source.is_some(), errors),
        }
    }

    /// Adds to `warnings` what is allowed in the job's settings, but is probably a mistake.
    pub fn warn(&self, warnings: &mut ValidationErrors) {
        match self {
            Audit::Content(rule) => rule.warn(warnings),
            Audit::Expect(rule) => rule.warn(warnings),
            Audit::Staleness(_) | Audit::Stuck(_) | Audit::Purpose(_) | Audit::Promises(_) | Audit::Claims(_) => {}
        }
    }

    /// Returns the names of the columns that the job may read.
    pub fn columns(&self, listing: &Listing) -> Arc<[String]> {
        let condition = if let Audit::Expect(rule) = self { rule.condition_on_rows() } else { None };
        listing.columns(&self.kind(), condition)
    }

    fn source_is_optional(&self) -> bool {
        match self {
            Audit::Expect(_) => true,
            Audit::Content(_)
            | Audit::Staleness(_)
            | Audit::Stuck(_)
            | Audit::Purpose(_)
            | Audit::Promises(_)
            | Audit::Claims(_) => false,
        }
    }

    /// Returns the rule of a kind that follows transcripts and keeps a position. The other kinds judge rows.
    pub fn stream(&self) -> Option<&dyn StreamRule> {
        match self {
            Audit::Promises(rule) => Some(rule),
            Audit::Claims(rule) => Some(rule),
            Audit::Content(_) | Audit::Staleness(_) | Audit::Stuck(_) | Audit::Purpose(_) | Audit::Expect(_) => None,
        }
    }

    /// Returns where the logs are, for a kind whose items name log files that must be read before `judge`.
    pub fn log_files<'a>(&'a self, context: &'a Context) -> Option<LogFiles<'a>> {
        match self {
            Audit::Stuck(rule) => {
                Some(LogFiles { job_dir: &context.dir, log_dir: rule.log_dir(), private_paths: &context.private_paths })
            }
            Audit::Content(_)
            | Audit::Staleness(_)
            | Audit::Purpose(_)
            | Audit::Expect(_)
            | Audit::Promises(_)
            | Audit::Claims(_) => None,
        }
    }

    /// Judges the subjects that the inputs alone decide, and lists those that need a probe. It does no I/O.
    pub fn judge(&self, inputs: impl Into<Inputs>, past: &dyn Past, context: &Context) -> Outcome {
        let Inputs { rows, logs } = inputs.into();
        let Some(rows) = rows else { return expect::without_source(context) };

        let is_empty = rows.items.is_empty()
            && rows.flaws.is_empty()
            && folders::last_files(&rows.folders, past, &HashSet::new(), &context.redactor).is_empty();
        let when_empty = context.listing.when_empty(&self.kind());
        let has_kept_tasks = || match self {
            Audit::Staleness(_) => {
                !staleness::departed_tasks(&[], &Outcome::default(), false, past, context).is_empty()
            }
            Audit::Content(_)
            | Audit::Stuck(_)
            | Audit::Purpose(_)
            | Audit::Expect(_)
            | Audit::Promises(_)
            | Audit::Claims(_) => false,
        };
        if is_empty && when_empty == WhenEmpty::Report && !has_kept_tasks() {
            return Outcome::blind(emptiness::empty_source(context));
        }

        let row_count = rows.items.len();
        let rows_in_doubt =
            (self.judges_by_times() && zone_doubt::is_zone_guessed(context)).then(|| rows.items.clone());
        let mut outcome = self.judge_rows(rows, &logs, past, context);
        if let Some(items) = rows_in_doubt {
            zone_doubt::withhold_guesses(&mut outcome, context, |past, context| {
                self.judge_rows(Rows { items: items.clone(), ..Rows::empty_table() }, &logs, past, context)
            });
        }
        outcome.may_be_cut_short = !context.listing.has_inline_source();
        outcome.combined_rows = (outcome.may_be_cut_short && self.combines_rows()).then_some(row_count);
        if when_empty == WhenEmpty::ReportIfLasting {
            emptiness::watch(is_empty, &mut outcome, past, context);
        }
        outcome
    }

    /// Whether the times in the source's rows decide the verdicts.
    fn judges_by_times(&self) -> bool {
        match self {
            Audit::Staleness(_) | Audit::Stuck(_) | Audit::Purpose(_) => true,
            Audit::Content(_) | Audit::Expect(_) | Audit::Promises(_) | Audit::Claims(_) => false,
        }
    }

    /// Whether a subject may have several rows, so that its verdict changes if some of them are missing.
    fn combines_rows(&self) -> bool {
        match self {
            Audit::Staleness(_) | Audit::Purpose(_) => true,
            Audit::Content(_) | Audit::Stuck(_) | Audit::Expect(_) | Audit::Promises(_) | Audit::Claims(_) => false,
        }
    }

    fn judge_rows(&self, rows: Rows, logs: &LogExcerpts, past: &dyn Past, context: &Context) -> Outcome {
        match self {
            Audit::Content(rule) => rule.plan(rows, past, context),
            Audit::Staleness(rule) => rule.judge(rows, past, context),
            Audit::Stuck(rule) => rule.judge(rows, logs, past, context),
            Audit::Purpose(rule) => rule.judge(rows, past, context),
            Audit::Expect(rule) => rule.plan(rows, context),
            // A kind that has a `stream` finds nothing to audit in rows.
            Audit::Promises(_) | Audit::Claims(_) => Outcome::blind(emptiness::empty_source(context)),
        }
    }

    /// Returns how a target is probed, or `None` for the kinds that have no targets.
    pub fn probing(&self, target: &Target) -> Option<Probing<'_>> {
        match self {
            Audit::Content(rule) => Some(rule.probing(target)),
            Audit::Expect(rule) => rule.probing(),
            Audit::Staleness(_) | Audit::Stuck(_) | Audit::Purpose(_) | Audit::Promises(_) | Audit::Claims(_) => None,
        }
    }

    /// Judges a target by its probe's answer, or by why there was none. `request` describes what was asked.
    pub fn judge_answer(
        &self,
        target: &Target,
        answer: &Result<ProbeResult, ReadError>,
        request: Details,
        context: &Context,
    ) -> Finding {
        match self {
            Audit::Content(rule) => rule.judge(target, answer, request, context),
            Audit::Expect(rule) => rule.judge(target, answer, request, context),
            Audit::Staleness(_) | Audit::Stuck(_) | Audit::Purpose(_) | Audit::Promises(_) | Audit::Claims(_) => {
                item::bad_item(&target.subject, "this kind of job has no probe", context)
            }
        }
    }
}
