//! Withholds the verdicts that rest on a guess about a database's time zone.
//!
//! A column without a zone holds UTC about as often as local time: SQLite's `CURRENT_TIMESTAMP` and most frameworks write
//! UTC. So unless the source has a `timezone`, the rows are judged both ways.

use std::collections::HashMap;

use super::{Context, Memory, Outcome, Past};
use crate::{
    expr::Scope,
    model::{Details, Finding, Verdict, Zone, say},
    time::TimeReader,
};

/// Whether the source is a database that may write UTC, while its times are read in another zone.
pub(super) fn is_zone_guessed(context: &Context) -> bool {
    let is_database = context.listing.source.as_ref().is_some_and(|source| source.is_sql());
    is_database && !context.times.zone_is_stated && context.times.zone.offset(context.now).local_minus_utc() != 0
}

/// Makes `unknown` of each verdict that would be the opposite in UTC. `judge` applies the job's rule to the same rows.
///
/// The two readings are compared without memory, because what is remembered was read in the job's zone.
pub(super) fn withhold_guesses(
    outcome: &mut Outcome,
    context: &Context,
    judge: impl Fn(&dyn Past, &Context) -> Outcome,
) {
    let times = TimeReader { zone: Zone::UTC, ..context.times.clone() };
    let utc_context = Context { scope: Scope::new(context.now, times.clone()), times, ..context.clone() };
    let in_utc = verdicts(judge(&NoPast, &utc_context));
    let mut in_job_zone = None;

    for judged in &mut outcome.judged {
        let Some(subject) = &judged.finding.subject else { continue };
        // A time that is in the future in UTC has no verdict there, which leaves only the job's zone.
        let Some(&utc_verdict) = in_utc.get(subject) else { continue };
        if judged.finding.verdict == Verdict::Unknown || judged.finding.verdict == utc_verdict {
            continue;
        }
        let in_job_zone = in_job_zone.get_or_insert_with(|| verdicts(judge(&NoPast, context)));
        if in_job_zone.get(subject).is_some_and(|&verdict| verdict != utc_verdict) {
            judged.finding = depends_on_zone(subject, context);
        }
    }
}

/// Returns the passes and the failures, by subject.
fn verdicts(outcome: Outcome) -> HashMap<String, Verdict> {
    let findings = outcome.judged.into_iter().map(|judged| judged.finding);
    let known = findings.filter(|finding| finding.verdict != Verdict::Unknown);
    known.filter_map(|finding| Some((finding.subject?, finding.verdict))).collect()
}

fn depends_on_zone(subject: &str, context: &Context) -> Finding {
    let zone = context.times.zone;
    let summary = say!(
        context.language,
        "{subject} cannot be judged: its times name no zone, and UTC and {zone} give different verdicts; \
         set the source's `timezone` to the one that the database writes",
        "{subject} 无法判定：它的时间没有时区，按 UTC 和按 {zone} 的结论不同；请把数据源的 `timezone` 设为数据库写入时所用的时区"
    );
    Finding::new(subject, Verdict::Unknown, "bad_item", summary).with_details(Details::new().with("read_in_zone", zone))
}

/// The memory of a job that has never run.
struct NoPast;

impl Past for NoPast {
    fn memory(&self, _subject: &str) -> &Memory {
        &Memory::Nothing
    }

    fn subjects(&self) -> Box<dyn Iterator<Item = (&str, &Memory)> + '_> {
        Box::new(std::iter::empty())
    }

    fn is_dismissed(&self, _subject: &str) -> bool {
        false
    }
}
