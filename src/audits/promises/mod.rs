//! What did an agent say it would do, and did anything follow?

mod tracker;

use std::{collections::BTreeMap, sync::Arc};

use chrono::TimeDelta;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use tracker::{FollowUp, Promise, PromiseTracker};

use super::{Context, Memory, Outcome, Past, listing};
use crate::{
    agents::{
        promises::Scanner,
        transcripts::{Cursors, Scanned},
    },
    model::{
        Finding, Time, Verdict, say,
        setting::{Both, ValidationErrors},
    },
    time::Span,
};

pub const FIELDS: &[&str] = &["owner"];
pub const FOLLOWED_UP: &str = "followed_up";

/// How long a closed promise is remembered, so that a copy of its transcript does not bring it back.
const REMEMBERED: TimeDelta = TimeDelta::days(7);
/// Where a transcript marks no end, a turn is over once nothing has followed its words for this long.
const SETTLING: TimeDelta = TimeDelta::minutes(5);

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(from = "Both<Times, Scanner>")]
pub struct Promises {
    times: Times,
    scanner: Scanner,
}

#[derive(Clone, Deserialize, JsonSchema)]
struct Times {
    /// When a promise to act at once is due. Default: "30m".
    due_soon: Option<Span>,
    /// When one that names no time is. Default: "24h".
    due_later: Option<Span>,
    /// How far back the first run looks. Default: "24h".
    lookback: Option<Span>,
}

impl From<Both<Times, Scanner>> for Promises {
    fn from(Both { first: times, second: scanner }: Both<Times, Scanner>) -> Self {
        Promises { times, scanner }
    }
}

/// How far a job has read. It is kept for the job as a whole, and committed with the promises found.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    /// Nothing that was said before it is recorded.
    horizon: Time,
    pub began: Time,
    pub cursors: Cursors,
}

impl Promises {
    pub(super) fn check(&self, conflicts: &mut ValidationErrors) {
        let Times { due_soon, due_later, lookback } = self.times;
        for (key, span) in [("due_soon", due_soon), ("due_later", due_later), ("lookback", lookback)] {
            conflicts.add_if(span.is_some_and(Span::is_zero), key, &format!("`{key}` must be above zero"));
        }
    }

    fn allowances(&self) -> (TimeDelta, TimeDelta) {
        (self.times.due_soon.unwrap_or(Span::minutes(30)).0, self.times.due_later.unwrap_or(Span::hours(24)).0)
    }

    fn lookback(&self) -> TimeDelta {
        self.times.lookback.unwrap_or(Span::hours(24)).0
    }

    pub fn settled_before(&self, now: Time) -> Time {
        now - SETTLING.min(self.allowances().0)
    }

    /// What is known so far, for a scan to add to.
    pub fn open<'a>(&'a self, past: &dyn Past, context: &'a Context) -> (PromiseTracker<'a>, Arc<Reading>) {
        let reading = match past.memory("") {
            Memory::Reading(reading) => reading.clone(),
            _ => Arc::new(Reading {
                horizon: context.now - self.lookback(),
                began: context.now,
                cursors: Cursors::new(),
            }),
        };
        let mut tracker = PromiseTracker {
            rule: self,
            context,
            horizon: reading.horizon,
            began: reading.began,
            promises: BTreeMap::new(),
            open: BTreeMap::new(),
            fault: None,
        };
        for (id, memory) in past.subjects() {
            if let Memory::Promise(promise) = memory {
                tracker.insert(id.to_owned(), Promise::clone(promise));
            }
        }
        (tracker, reading)
    }
}

impl PromiseTracker<'_> {
    pub fn judge(self, scanned: Scanned, past: &dyn Past) -> Outcome {
        let (context, Scanned { cursors, mut rows, transcripts }) = (self.context, scanned);
        if let Some(cause) = self.fault {
            // Nothing moves on, so that no promise is lost to a mistake in the job.
            rows.add_flaw(cause);
            return Outcome { trouble: listing::flaws(&rows, context), ..Outcome::default() };
        }
        let (job, is_behind) = (&context.job, rows.unfinished);
        let behind = || {
            let summary = say!(
                context.language,
                "{job} ran out of time before the end of its transcripts, and goes on from there at its next run",
                "{job} 未能在时限内读完对话记录，下次运行将从中断处继续"
            );
            Finding::blind(Finding::NOT_REACHED, summary)
        };
        let is_empty = transcripts == 0 && context.listing.forbids_empty();
        let trouble = listing::flaws(&rows, context)
            .or(is_behind.then(behind))
            .or(is_empty.then(|| super::emptiness::empty_source(context)));
        // It moves only when all has been read, and by whole days so that an idle run writes nothing.
        let oldest = context.now - REMEMBERED.max(self.rule.lookback());
        let horizon =
            if trouble.is_none() && oldest - self.horizon > TimeDelta::days(1) { oldest } else { self.horizon };
        let reading = Memory::Reading(Reading { horizon, began: self.began, cursors }.into());
        let mut outcome = Outcome { trouble, whole: true, memory: Some(reading), ..Outcome::default() };
        for (id, mut promise) in self.promises {
            match past.memory(&id) {
                // It may have been marked as done while the scan ran.
                Memory::Promise(known) => promise.followed_up = known.followed_up.or(promise.followed_up),
                _ if promise.followed_up.is_none() => {
                    outcome.promised.extend([(id.clone(), promise.as_promised(&id, context))])
                }
                _ => {}
            }
            let closed_at = promise.followed_up.map(|(at, _)| at).or(past.is_dismissed(&id).then_some(promise.due));
            if closed_at.is_none_or(|at| at.max(promise.made_at) >= horizon) {
                outcome.add(promise.finding(&id, is_behind, context), Some(Memory::Promise(promise.into())));
            }
        }
        outcome
    }
}

impl Promise {
    fn as_promised(&self, id: &str, context: &Context) -> Finding {
        let (Promise { owner, text, .. }, due) = (self, context.show_time(self.due));
        let summary =
            say!(context.language, "{owner} promised \"{text}\" (due {due})", "{owner} 承诺“{text}”（期限 {due}）");
        Finding::new(id, Verdict::Pass, "promised", summary).with_details(self.details(id))
    }

    /// `is_behind`: what follows it may not have been read yet.
    pub fn finding(&self, id: &str, is_behind: bool, context: &Context) -> Finding {
        let (Promise { owner, text, .. }, language) = (self, context.language);
        let (made, due) = (context.show_time(self.made_at), context.show_time(self.due));
        let (verdict, reason, summary) = match self.followed_up {
            Some((_, by)) => {
                let how = match by {
                    FollowUp::Work => language.pick("later work was about it", "此后有相关的工具操作"),
                    FollowUp::Schedule => language.pick("it was scheduled", "已排入定时或后台任务"),
                    FollowUp::Person => language.pick("it was marked as done", "已被手动标记为完成"),
                };
                (
                    Verdict::Pass,
                    FOLLOWED_UP,
                    say!(
                        language,
                        "{owner}'s promise \"{text}\" was followed up: {how}",
                        "{owner} 的承诺“{text}”已有跟进：{how}"
                    ),
                )
            }
            None if context.now <= self.due => return self.as_promised(id, context),
            None if is_behind => (
                Verdict::Unknown,
                Finding::NOT_REACHED,
                say!(
                    language,
                    "{owner}'s promise \"{text}\" is due, but what followed it has not been read yet",
                    "{owner} 的承诺“{text}”已到期，但后续记录尚未读完"
                ),
            ),
            None => (
                Verdict::Fail,
                "overdue",
                say!(
                    language,
                    "{owner} promised \"{text}\" at {made}, and has not followed it up (due {due}; to close it: roundsman promises done {id})",
                    "{owner} 于 {made} 承诺“{text}”，至今没有跟进（期限 {due}；如已完成请执行 roundsman promises done {id}）"
                ),
            ),
        };
        Finding::new(id, verdict, reason, summary).with_details(self.details(id))
    }
}
