//! What it means that a source lists nothing. A job that audits nothing must not stay green for good.

use chrono::TimeDelta;

use super::{Context, Memory, Outcome, Past};
use crate::model::{Details, Finding, UpgradeStep, say};

/// How long a list of posts or receipts may be empty before that is more likely a broken export than a quiet week.
const LONGEST_QUIET: TimeDelta = TimeDelta::days(7);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WhenEmpty {
    Fine,
    /// Fine for a while, and `empty_source` if it lasts.
    Suspect,
    /// `empty_source` at once.
    Blind,
}

pub(super) fn empty_source(context: &Context) -> Finding {
    let job = &context.job;
    let summary = say!(
        context.language,
        "{job} has nothing to audit: its source lists no items (set allow_empty = true if that is normal)",
        "{job} 的数据源没有任何记录，无法巡检（如属正常，请设置 allow_empty = true）",
    );
    Finding::blind("empty_source", summary)
}

/// For `WhenEmpty::Suspect`: remembers since when the source has been empty, and says so once that is too long.
pub(super) fn watch(is_empty: bool, outcome: &mut Outcome, past: &dyn Past, context: &Context) {
    let since = match past.job_memory() {
        Memory::EmptySince(since) => *since,
        _ => context.now,
    };
    outcome.memory = Some(if is_empty { Memory::EmptySince(since) } else { Memory::Nothing });
    if is_empty && context.now - since >= LONGEST_QUIET {
        let job = &context.job;
        let when = context.show_time(since);
        let step = UpgradeStep::EMPTY_LISTS;
        let summary = say!(
            context.language,
            "{job} is auditing nothing: its source has listed no items since {when}; set allow_empty = true if that is normal {step}",
            "{job} 没有可巡检的对象：数据源自 {when} 起一直为空；如属正常，请设置 allow_empty = true {step}",
        );
        outcome.trouble =
            Some(Finding::blind("empty_source", summary).with_details(Details::new().with_time("empty_since", since)));
    }
}
