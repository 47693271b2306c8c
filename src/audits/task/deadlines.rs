//! Judges whether an instance of a task has run on time.

use super::{
    instance::InstanceState,
    rules::{Circumstances, TaskRules},
    stuck_run::TimedFinding,
};
use crate::{
    audits::Context,
    model::{Details, Finding, Time, Verdict, say, stamp},
    time::Schedule,
};

impl TaskRules {
    /// Returns the time by which a run is placed in the schedule. It counts for the cron slot at its start, while an
    /// interval counts from its end.
    fn scheduled_time(&self, started_at: Option<Time>, ended_at: Time) -> Time {
        match self.schedule() {
            Some(Schedule::Cron(_)) => started_at.unwrap_or(ended_at),
            Some(Schedule::Every(_)) | None => ended_at,
        }
    }

    pub(super) fn judge_last_success(
        &self,
        subject: &str,
        state: &InstanceState,
        context: &Context,
    ) -> Option<TimedFinding> {
        let Some(ended_at) = state.last_success else {
            return self.judge_staleness(subject, state.first_seen, None, context);
        };
        let counts_at = self.scheduled_time(state.success_started_at, ended_at);
        let mut staleness = self.judge_staleness(subject, state.first_seen, Some(counts_at), context)?;
        if counts_at == ended_at {
            return Some(staleness);
        }
        // If a slot has been missed since the run's end too, its start needs no explaining.
        if staleness.is_failure()
            && let Some(by_end) = self.judge_staleness(subject, state.first_seen, Some(ended_at), context)
            && by_end.is_failure()
        {
            staleness.finding = by_end.finding;
            return Some(staleness);
        }

        // The finding was worked out from the run's start, but its success was at its end.
        let mut details = staleness.finding.details.to_map();
        details.insert("last_success".into(), stamp(ended_at).into());
        staleness.finding.details = Details::from_json(&serde_json::Value::Object(details).to_string());

        let ended = context.show_time(ended_at);
        if !staleness.is_failure() {
            staleness.finding.summary = last_success_finding(subject, ended_at, context).summary;
        } else if ended != context.show_time(counts_at) {
            staleness.finding.summary += &say!(
                context.language,
                "; the run that ended at {ended} counts for the slot at its start",
                "；{ended} 结束的那次运行按其开始时间计算"
            );
        }
        Some(staleness)
    }

    fn judge_staleness(
        &self,
        subject: &str,
        first_seen: Time,
        last_run: Option<Time>,
        context: &Context,
    ) -> Option<TimedFinding> {
        self.staleness.judge_reported(subject, first_seen, last_run, context).map(TimedFinding::from)
    }

    /// Returns a finding that is not due, if a success just before the restore would still be recent enough.
    pub(super) fn excuse_by_restore(
        &self,
        subject: &str,
        state: &InstanceState,
        circumstances: &Circumstances<'_>,
        context: &Context,
    ) -> Option<TimedFinding> {
        let restored_at = circumstances.restored_at.filter(|&restored_at| state.first_seen < restored_at)?;
        let at_best = self.judge_staleness(subject, state.first_seen, Some(restored_at), context)?;
        if at_best.is_failure() {
            return None;
        }

        let when = context.show_time(restored_at);
        let summary = say!(
            context.language,
            "{subject} has not reported a success since the store was restored at {when}",
            "自存储于 {when} 恢复以来，{subject} 尚未报告成功"
        );
        Some(TimedFinding { finding: Finding::new(subject, Verdict::Pass, Finding::NOT_DUE, summary), ..at_best })
    }

    /// Judges whether an instance whose last run failed has since missed a slot altogether. No slot before
    /// `counted_from` counts.
    pub(super) fn judge_since_failure(
        &self,
        subject: &str,
        state: &mut InstanceState,
        counted_from: Time,
        context: &Context,
    ) -> Option<TimedFinding> {
        if state.failures.is_none() && !state.key_has_failed {
            return None;
        }
        let failed_at = *state.failed_at.get_or_insert(context.now);
        let counts_at = self.scheduled_time(state.failure_started_at, failed_at).max(counted_from);
        let mut staleness = self.judge_staleness(subject, state.first_seen, Some(counts_at), context)?;
        let deadline = staleness.changes_at?;

        let when = context.show_time(failed_at);
        let due = context.show_time(deadline);
        staleness.finding.summary = say!(
            context.language,
            "{subject} has not run since it failed at {when} (expected by {due})",
            "{subject} 自 {when} 失败后再未运行（应在 {due} 之前运行）"
        );
        staleness.finding.details = Details::new()
            .with_time("last_success", state.last_success)
            .with_time("last_failure", failed_at)
            .with_time("deadline", deadline);
        Some(staleness)
    }
}

pub(super) fn last_success_finding(subject: &str, time: Time, context: &Context) -> Finding {
    let when = context.show_time(time);
    let summary = say!(context.language, "{subject} last succeeded at {when}", "{subject} 最近一次成功于 {when}");
    let details = Details::new().with_time("last_success", time);
    Finding::new(subject, Verdict::Pass, "on_time", summary).with_details(details)
}
