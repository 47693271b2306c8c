//! Judges whether a run in progress is stuck.

use chrono::TimeDelta;

use super::activity::Activity;
use crate::{
    audits::{Context, stuck::Stuck},
    model::{Finding, Time, Verdict},
};

/// How long a worker that stops itself at `max_runtime` is given to report that.
const TIME_TO_STOP: TimeDelta = TimeDelta::seconds(30);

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
