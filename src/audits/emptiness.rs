//! Decides what it means that a source lists nothing. A job that audits nothing must not keep passing for ever.

use chrono::TimeDelta;

use super::{Context, Memory, Outcome, Past};
use crate::model::{Details, Finding, Time, UpgradeStep, say};

/// How long a list of posts or receipts may be empty before that is more likely a broken export than a quiet week.
const MAX_TIME_EMPTY: TimeDelta = TimeDelta::days(7);

pub(super) fn empty_source(context: &Context) -> Finding {
    let job = &context.job;
    let summary = say!(
        context.language,
        "{job} has nothing to audit: its source lists no items (set allow_empty = true if that is normal)",
        "{job} 的数据源没有任何记录，无法巡检（如属正常，请设置 allow_empty = true）",
    );
    Finding::blind("empty_source", summary)
}

/// Applies `WhenEmpty::ReportIfLasting`: remembers since when the source has been empty, and reports it once that is too long.
pub(super) fn watch(is_empty: bool, outcome: &mut Outcome, past: &dyn Past, context: &Context) {
    if !is_empty {
        outcome.memory = Some(Memory::Nothing);
        return;
    }

    let empty_since = match past.job_memory() {
        Memory::EmptySince(since) => *since,
        _ => context.now,
    };
    outcome.memory = Some(Memory::EmptySince(empty_since));
    if context.now - empty_since >= MAX_TIME_EMPTY {
        outcome.trouble = Some(empty_for_too_long(empty_since, context));
    }
}

fn empty_for_too_long(empty_since: Time, context: &Context) -> Finding {
    let job = &context.job;
    let when = context.show_time(empty_since);
    let step = UpgradeStep::EMPTY_LISTS;
    let summary = say!(
        context.language,
        "{job} is auditing nothing: its source has listed no items since {when}; set allow_empty = true if that is normal {step}",
        "{job} 没有可巡检的对象：数据源自 {when} 起一直为空；如属正常，请设置 allow_empty = true {step}",
    );
    let details = Details::new().with_time("empty_since", empty_since);
    Finding::blind("empty_source", summary).with_details(details)
}
