//! Compares a task's deadline with the present, and puts the result into words.

use super::recurrence::Recurrence;
use crate::{
    audits::Context,
    model::{Details, Finding, Time, Verdict, say},
};

/// The reason of a finding about a task's deadline.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reason {
    OnTime,
    /// The task has not succeeded since it was created or enabled, and still has time to.
    NotDue,
    /// The task has succeeded before, and its next success is overdue.
    Stale,
    /// The task's first success is overdue.
    NeverRan,
}

impl Reason {
    pub fn as_str(self) -> &'static str {
        match self {
            Reason::OnTime => "on_time",
            Reason::NotDue => Finding::NOT_DUE,
            Reason::Stale => "stale",
            Reason::NeverRan => "never_ran",
        }
    }

    pub fn verdict(self) -> Verdict {
        match self {
            Reason::OnTime | Reason::NotDue => Verdict::Pass,
            Reason::Stale | Reason::NeverRan => Verdict::Fail,
        }
    }
}

/// The times by which one task is judged.
pub(super) struct Judgement<'a> {
    pub recurrence: &'a Recurrence,
    pub last_success: Option<Time>,
    /// The time since which a success has been awaited.
    pub waiting_since: Time,
    pub expected_at: Time,
    pub deadline: Time,
}

impl Judgement<'_> {
    pub fn reason(&self, now: Time) -> Reason {
        let is_overdue = now > self.deadline;
        let Some(last_success) = self.last_success else {
            return if is_overdue { Reason::NeverRan } else { Reason::NotDue };
        };
        if self.recurrence.is_finished_by(last_success) {
            return Reason::OnTime;
        }
        if is_overdue {
            return Reason::Stale;
        }

        // A task that was enabled again, or given a new time, has not succeeded since. Its open incident must not resolve.
        let is_awaited_anew = last_success < self.waiting_since || self.recurrence.only_run().is_some();
        if is_awaited_anew { Reason::NotDue } else { Reason::OnTime }
    }

    pub fn details(&self) -> Details {
        let details = Details::new().with_time("last_success", self.last_success).with_time("deadline", self.deadline);
        match self.recurrence {
            Recurrence::Every(_) => details,
            Recurrence::Once(_) => details.with_time("expected_at", self.expected_at),
            Recurrence::Cron(..) => {
                details.with_time("expected_at", self.expected_at).with_some("timezone", self.recurrence.zone())
            }
        }
    }

    pub fn summary(&self, subject: &str, reason: Reason, context: &Context) -> String {
        let language = context.language;
        let since = self.last_success.unwrap_or(self.waiting_since);
        let when = context.show_time(since);
        let elapsed = context.show_span(context.now - since);
        let expected = self.expectation(context);

        match reason {
            Reason::OnTime => say!(language, "{subject} last succeeded at {when}", "{subject} 最近一次成功于 {when}"),
            Reason::NotDue => {
                say!(language, "{subject} is not due yet ({expected})", "{subject} 尚未到期（{expected}）")
            }
            // With both times in the summary, the user can see that a task runs in the wrong time zone.
            Reason::Stale if matches!(self.recurrence, Recurrence::Cron(..)) => say!(
                language,
                "{subject} has not succeeded since {when}, {elapsed} ago ({expected})",
                "{subject} 自 {when} 起已有 {elapsed}没有成功（{expected}）"
            ),
            Reason::Stale => say!(
                language,
                "{subject} has not succeeded for {elapsed} ({expected})",
                "{subject} 已有 {elapsed}没有成功（{expected}）"
            ),
            Reason::NeverRan => say!(
                language,
                "{subject} has had no success in the {elapsed} since {when} ({expected})",
                "{subject} 自 {when} 起 {elapsed}内从未成功（{expected}）"
            ),
        }
    }

    /// Says when the task was expected to succeed.
    fn expectation(&self, context: &Context) -> String {
        let language = context.language;
        match self.recurrence {
            Recurrence::Once(due_at) => {
                let due = context.show_time(*due_at);
                say!(language, "expected once, at {due}", "应于 {due} 运行一次")
            }
            Recurrence::Every(interval) => {
                let every = context.show_span(*interval);
                say!(language, "expected every {every}", "应每 {every}成功一次")
            }
            Recurrence::Cron(cron, _) => {
                let slot = context.show_time(self.expected_at);
                // Every time in a message is in the job's zone, so the line's own zone is only named.
                match self.recurrence.zone().filter(|zone| *zone != context.zone && cron.zone().is_none()) {
                    Some(zone) => say!(
                        language,
                        "expected at {slot} by cron {cron} in {zone}",
                        "按 cron {cron}（{zone}）应于 {slot} 运行"
                    ),
                    None => say!(language, "expected at {slot} by cron {cron}", "按 cron {cron} 应于 {slot} 运行"),
                }
            }
        }
    }
}
