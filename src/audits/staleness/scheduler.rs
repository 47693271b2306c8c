//! Tells a scheduler that has stopped from tasks that fail, so that its outage is one alert and not one for each task.
//!
//! A job whose `fields` name `last_started` has one more subject, the scheduler. That fails if its heartbeat has stopped,
//! or if a task is overdue and nothing at all has been started since that task came due.

use chrono::TimeDelta;

use super::scheduled_task::ScheduledTask;
use crate::{
    audits::{
        Context, Memory, Past,
        grouping::Group,
        item::{Field, Item, bad_item},
        memory::{History, Outage},
    },
    model::{Details, Finding, Time, Verdict, say},
};

/// The brackets keep it apart from a task that is named "scheduler".
const SUBJECT: &str = "(scheduler)";
pub const LAST_STARTED: &str = "last_started";
pub const HEARTBEAT: &str = "scheduler_heartbeat";

/// How old a heartbeat may be. Schedulers beat every few seconds, and this leaves time for a restart.
const MAX_HEARTBEAT_AGE: TimeDelta = TimeDelta::minutes(3);
/// After an outage, an overdue task has at most this long to succeed. Some schedulers never make up for a missed slot,
/// and the loss of a daily run must not go untold until the next day.
const MAX_CATCH_UP: TimeDelta = TimeDelta::hours(1);
/// How many overdue tasks the scheduler's finding names.
const MAX_NAMED_TASKS: usize = 10;

/// Reads one of this module's fields. A column of the same name does not count, because its table may list the tasks
/// of several schedulers.
pub(super) fn sign_of_life(item: &Item<'_>, field: &str) -> Field<Time> {
    if !item.context.listing.fields.contains_key(field) {
        return Ok(None);
    }
    Ok(item.time(field)?.map(|read| read.time))
}

/// What one read of the source shows about the scheduler.
pub(super) struct Scheduler {
    heartbeat_at: Option<Time>,
    /// Why the heartbeat cannot be read, if no row has one that can.
    heartbeat_error: Option<String>,
    /// Its heartbeat or its latest start of any task, whichever is later.
    seen_at: Option<Time>,
    /// The overdue tasks that it has not started.
    unstarted: Vec<String>,
}

impl Scheduler {
    /// Returns `None` for a job that does not watch its scheduler.
    pub fn of(groups: &[Group<'_>], context: &Context) -> Option<Scheduler> {
        if !context.listing.fields.contains_key(LAST_STARTED) {
            return None;
        }
        // A row whose time cannot be read is no sign of life.
        let items = || groups.iter().flat_map(|group| group.rows.iter().flatten());
        let latest = |field: &str| items().filter_map(|item| sign_of_life(item, field).ok().flatten()).max();
        let heartbeat_at = latest(HEARTBEAT);
        let heartbeat_error = match heartbeat_at {
            Some(_) => None,
            None => items().find_map(|item| sign_of_life(item, HEARTBEAT).err()),
        };
        let seen_at = heartbeat_at.max(latest(LAST_STARTED));
        Some(Scheduler { heartbeat_at, heartbeat_error, seen_at, unstarted: Vec::new() })
    }

    /// Looks at an overdue task. Returns a finding in place of its failure, if the failure is the scheduler's.
    ///
    /// `deadline_after` gives the deadline that the task would have if it were awaited only from some time.
    pub fn excuse(
        &mut self,
        subject: &str,
        task: &ScheduledTask,
        expected_at: Time,
        history: &mut History,
        deadline_after: impl Fn(Time) -> Option<Time>,
        context: &Context,
    ) -> Option<Finding> {
        let language = context.language;
        let has_been_tried = task.last_started > history.last_success;

        let summary = if !has_been_tried && self.seen_at < Some(expected_at) {
            history.outage = Some(Outage::Lasting);
            self.unstarted.push(subject.to_owned());
            say!(language, "{subject} is waiting for its scheduler", "{subject} 正在等待调度器")
        } else {
            let back_at = match history.outage? {
                Outage::Lasting => context.now,
                Outage::EndedAt(time) => time,
            };
            history.outage = Some(Outage::EndedAt(back_at));
            let latest = back_at + MAX_CATCH_UP;
            if context.now > deadline_after(back_at).map_or(latest, |deadline| deadline.min(latest)) {
                return None;
            }
            say!(
                language,
                "{subject} has yet to catch up after its scheduler's outage",
                "{subject} 在调度器恢复后尚未补跑"
            )
        };
        let details = Details::new().with_time("last_success", history.last_success);
        Some(Finding::new(subject, Verdict::Pass, Finding::NOT_DUE, summary).with_details(details))
    }

    /// Judges the scheduler itself, once every overdue task has been looked at.
    pub fn judge(&self, past: &dyn Past, context: &Context) -> (Finding, Memory) {
        let details = Details::new().with_time("last_seen", self.seen_at);
        let memory = past.memory(SUBJECT);

        let has_heartbeat_stopped = self.heartbeat_at.is_some_and(|time| context.now - time > MAX_HEARTBEAT_AGE);
        if has_heartbeat_stopped || !self.unstarted.is_empty() {
            return (self.stopped(context).with_details(details), Memory::StoppedAfter(self.seen_at));
        }
        if let Some(cause) = &self.heartbeat_error {
            return (bad_item(SUBJECT, cause, context), memory.clone());
        }

        // Pausing the overdue tasks takes away the proof of an outage, but only new work shows that it has ended.
        if matches!(memory, Memory::StoppedAfter(last_sign) if self.seen_at <= *last_sign) {
            let summary = say!(
                context.language,
                "no task is overdue, but the scheduler has done nothing since it stopped",
                "没有任务逾期，但调度器停止后仍没有任何动作"
            );
            let finding = Finding::new(SUBJECT, Verdict::Pass, Finding::NOT_DUE, summary);
            return (finding.with_details(details), memory.clone());
        }
        (self.working(context).with_details(details), Memory::Nothing)
    }

    fn working(&self, context: &Context) -> Finding {
        let language = context.language;
        let Some(seen_at) = self.seen_at else {
            let summary = say!(language, "the scheduler has had nothing to start yet", "调度器尚无需要启动的任务");
            return Finding::new(SUBJECT, Verdict::Pass, Finding::NOT_DUE, summary);
        };
        let when = context.show_time(seen_at);
        let summary = say!(language, "the scheduler was last at work at {when}", "调度器最近一次工作于 {when}");
        Finding::new(SUBJECT, Verdict::Pass, "on_time", summary)
    }

    fn stopped(&self, context: &Context) -> Finding {
        let language = context.language;
        let job = &context.job;
        let mut summary = match self.seen_at.map(|time| context.show_time(time)) {
            Some(when) => {
                say!(
                    language,
                    "the scheduler of {job} has done nothing since {when}",
                    "{job} 的调度器自 {when} 起没有任何动作"
                )
            }
            None => say!(language, "the scheduler of {job} has not run anything", "{job} 的调度器没有运行过任何任务"),
        };
        if !self.unstarted.is_empty() {
            let count = self.unstarted.len();
            let names = self.unstarted[..count.min(MAX_NAMED_TASKS)].join(", ");
            let more = if count > MAX_NAMED_TASKS { ", …" } else { "" };
            summary += &say!(language, "; {count} overdue: {names}{more}", "；{count} 个任务已逾期：{names}{more}");
        }
        Finding::new(SUBJECT, Verdict::Fail, "scheduler_stopped", summary)
    }
}
