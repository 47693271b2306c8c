//! Judges whether the runs in progress are stuck.

use chrono::TimeDelta;

use super::{activity::Activity, instance::InstanceState, open_runs::OpenRun};
use crate::{
    audits::{Context, stuck::Stuck},
    model::{Finding, Time, Verdict},
};

/// How long a worker that stops itself at `max_runtime` is given to report that.
const TIME_TO_STOP: TimeDelta = TimeDelta::seconds(30);

/// How long a run stays stuck before it is taken for dead, if later runs succeed and nobody acknowledges it.
const GIVE_UP_AFTER: TimeDelta = TimeDelta::days(1);

/// The finding of one rule, and when the passing of time alone may change it.
pub struct TimedFinding {
    pub finding: Finding,
    pub changes_at: Option<Time>,
}

impl TimedFinding {
    pub fn is_failure(&self) -> bool {
        self.finding.verdict == Verdict::Fail
    }
}

impl From<(Finding, Option<Time>)> for TimedFinding {
    fn from((finding, changes_at): (Finding, Option<Time>)) -> Self {
        TimedFinding { finding, changes_at }
    }
}

/// The finding that speaks for all of an instance's open runs.
pub struct OpenRunsFinding {
    pub timed: TimedFinding,
    /// Whether the finding is about a run that a later run has overtaken, by starting after it and succeeding.
    pub is_overtaken: bool,
}

impl InstanceState {
    /// Judges each open run on its own, and returns the worst finding. Among equals, it is about the oldest run that
    /// has not been overtaken.
    pub(super) fn judge_open_runs(&self, subject: &str, stuck: &Stuck, context: &Context) -> Option<OpenRunsFinding> {
        let mut findings = Vec::new();
        for run in self.open_runs() {
            let mut timed = run.activity.judge(subject, stuck, context);
            if timed.is_failure() {
                let id_key = if run.activity.has_lease { "run" } else { "rid" };
                timed.finding.details = timed.finding.details.with_some(id_key, run.id.as_ref());
            }
            findings.push(OpenRunsFinding { timed, is_overtaken: is_overtaken(run, self.success_started_at) });
        }
        let changes_at = findings.iter().filter_map(|finding| finding.timed.changes_at).min();

        let mut worst = findings.into_iter().min_by_key(|finding| {
            let rank = match finding.timed.finding.verdict {
                Verdict::Fail => 0,
                Verdict::Unknown => 1,
                Verdict::Pass => 2,
            };
            (rank, finding.is_overtaken)
        })?;
        worst.timed.changes_at = changes_at;
        Some(worst)
    }

    /// Forgets the stuck runs that have been overtaken, once on-call has seen to them or has had a day to do so.
    /// A run that was killed never reports its end, and would otherwise keep its incident open for ever.
    pub(super) fn give_up_on_dead_runs(&mut self, is_seen_to: bool, stuck: &Stuck, context: &Context) {
        let stuck_by = if is_seen_to { context.now } else { context.now - GIVE_UP_AFTER };
        let then = Context { now: stuck_by, ..context.clone() };
        let success_started_at = self.success_started_at;
        self.forget_runs(|run| {
            !run.activity.has_lease
                && is_overtaken(run, success_started_at)
                && run.activity.judge("", stuck, &then).is_failure()
        });
    }
}

fn is_overtaken(run: &OpenRun, success_started_at: Option<Time>) -> bool {
    success_started_at.is_some_and(|started_at| started_at > run.activity.started_at)
}

impl Activity {
    /// Judges the run by the rules of `stuck`.
    pub fn judge(&self, subject: &str, stuck: &Stuck, context: &Context) -> TimedFinding {
        let judge_in = |context: &Context| {
            TimedFinding::from(stuck.judge_reported(subject, &self.trail, self.note.as_deref(), &self.tail, context))
        };

        if self.stops_itself
            && let Some(max_runtime) = stuck.max_runtime()
        {
            let limit = self.started_at + max_runtime;
            let report_due = limit + TIME_TO_STOP;
            // The worker is about to report the timeout, which must not become two alerts. So the clock is held.
            if (limit..=report_due).contains(&context.now) {
                let at_limit = judge_in(&Context { now: limit, ..context.clone() });
                return TimedFinding { finding: at_limit.finding, changes_at: Some(report_due) };
            }
        }
        judge_in(context)
    }
}
