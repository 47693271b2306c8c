//! The `staleness` audit: did each scheduled task succeed on time?
//!
//! Each subject's rows are read into a task, the task's recurrence gives a deadline for its next success, and the
//! task fails once that deadline has passed.

mod history;
mod judgement;
mod recurrence;
mod scheduled_task;
mod scheduler;
#[cfg(test)]
mod scheduler_tests;
mod settings;

use std::{
    collections::{BTreeSet, HashSet},
    path::PathBuf,
};

use chrono::TimeDelta;

pub(super) use self::recurrence::{Recurrence, Tolerance};
pub use self::settings::Staleness;
use self::{
    judgement::{Judgement, Reason},
    scheduled_task::{CombinedRows, ScheduledTask, TaskReader, TaskState},
    scheduler::Scheduler,
};
use super::{
    Context, Memory, Outcome, Past,
    file_series::{FileSeries, NewestFile},
    folders::{FolderNames, last_files},
    grouping::{Group, group},
    item::{bad_item, with_assumed_zone},
    kept::{self, Departed},
    memory::{History, KeptItem},
};
use crate::{
    formats::Rows,
    model::{Details, Finding, Time, Verdict, say},
};

pub const FIELDS: &[&str] = &[
    "id",
    "last_success",
    "interval",
    "cron",
    "timezone",
    "created_at",
    "enabled",
    "delay",
    "due_at",
    "auto_disabled",
    "cron_dialect",
    "enabled_at",
    "last_error",
    "running_since",
    "counts_from_end",
    scheduler::LAST_STARTED,
    scheduler::HEARTBEAT,
];

/// By default, a task that leaves the source is no longer audited.
const DEFAULT_KEEP: TimeDelta = TimeDelta::zero();

/// Where a subject's rows come from.
enum Origin {
    Source,
    /// The memory of the last file in a folder that has been emptied.
    EmptiedFolder,
    /// The copy of a row that has left the source.
    Kept(KeptItem),
}

/// What the subjects of one run share.
struct Run<'a> {
    reader: TaskReader,
    scheduler: Option<Scheduler>,
    past: &'a dyn Past,
    context: &'a Context,
}

/// The finding about one task, with the parts of its judgement that callers go on to use.
struct TaskFinding {
    finding: Finding,
    reason: Reason,
    /// `None` for a task that is not due again.
    deadline: Option<Time>,
    /// The slot that the deadline belongs to.
    expected_at: Option<Time>,
}

impl Staleness {
    /// Judges the tasks that the source lists, those that are kept and, for a `files` source, the emptied folders.
    pub(super) fn judge(&self, mut rows: Rows, past: &dyn Past, context: &Context) -> Outcome {
        let names = FolderNames::of(&rows, past);
        let folders = std::mem::take(&mut rows.folders);
        let tabular = rows.tabular;
        let (listed, mut outcome) = group(rows, context, |item| names.subject_of(item));
        let emptied = emptied_folders(&folders, &listed, &outcome, &names, past, context);

        outcome.renamed = names.replaced_by_path;
        // A task that leaves an inline source was removed from the configuration on purpose.
        outcome.announces_departures = !context.listing.has_inline_source();

        let mut departed = departed_tasks(&listed, &outcome, tabular, past, context);
        departed.retain(|departed| emptied.iter().all(|group| group.subject != departed.group.subject));

        let reader = TaskReader::new(self.schedule(), self.cron_dialect);
        let mut run = Run { reader, scheduler: Scheduler::of(&listed, context), past, context };
        outcome.judged.reserve(listed.len());
        let listed = listed.into_iter().map(|group| (group, Origin::Source));
        let emptied = emptied.into_iter().map(|group| (group, Origin::EmptiedFolder));
        let departed = departed.into_iter().map(|Departed { group, kept }| (group, Origin::Kept(kept)));

        let mut disabled = BTreeSet::new();
        for (group, origin) in listed.chain(emptied).chain(departed) {
            match self.judge_group(&group, origin, &mut run) {
                Some((finding, history)) => outcome.add(finding, Some(Memory::Staleness(history))),
                None => {
                    disabled.insert(group.subject);
                }
            }
        }
        if let Some(scheduler) = run.scheduler {
            let (finding, memory) = scheduler.judge(past, context);
            outcome.add(finding, Some(memory));
        }

        outcome.excluded.extend(disabled.iter().cloned());
        if context.listing.allow_pause {
            outcome.paused.extend(disabled.iter().cloned());
        }
        history::remember_disabled(disabled, &mut outcome, past);
        outcome
    }

    /// Judges one subject by all of its rows. Returns its finding and its new history, or `None` if it is disabled.
    fn judge_group(&self, group: &Group<'_>, origin: Origin, run: &mut Run<'_>) -> Option<(Finding, History)> {
        let context = run.context;
        let mut history = History::recall(&group.subject, run.past, context.now);
        history.files = FileSeries::of(group.rows.iter().flatten(), history.files.as_deref(), context).map(Box::new);

        let CombinedRows { newest, newest_row, first_error } = run.reader.combine(group, history.files.as_deref());
        let subject = &group.subject;

        match (&origin, &newest, &group.rows[newest_row]) {
            (Origin::Kept(kept), _, _) => history.kept = Some(kept.clone().into()),
            _ if context.listing.keep_for(DEFAULT_KEEP).is_none() => history.kept = None,
            (Origin::Source, Some(task), Ok(row)) => history.keep(task, row),
            _ => {}
        }

        let judged = match (newest, first_error) {
            (None, first_error) => Err(first_error?),
            (Some(task), first_error) => match &task.state {
                TaskState::Disabled => return None,
                TaskState::AutoDisabled { why } => {
                    return Some((auto_disabled(subject, why, &task, &history, context), history));
                }
                TaskState::Enabled => {
                    history.update(&task);
                    let mut judged = self.judge_task(subject, &task, &history, context);
                    if let (Ok(judged), Some(scheduler)) = (&mut judged, &mut run.scheduler) {
                        self.excuse_by_outage(judged, &task, &mut history, scheduler, context);
                    }
                    judged.and_then(|judged| unless_doubted_by_bad_row(judged, first_error))
                }
            },
        };

        let mut finding = judged.unwrap_or_else(|cause| bad_item(subject, &cause, context));
        if let Some(files) = &history.files {
            let newest_file = if matches!(origin, Origin::Source) { NewestFile::Present } else { NewestFile::Deleted };
            finding = files.explain(finding, newest_file, context);
        }
        if matches!(origin, Origin::Kept(_)) {
            finding.summary += context.language.pick("; the source no longer lists it", "；它已从数据源中消失");
        }
        Some((finding, history))
    }

    /// Replaces the failure of a task that is overdue only because its scheduler stopped.
    fn excuse_by_outage(
        &self,
        judged: &mut TaskFinding,
        task: &ScheduledTask,
        history: &mut History,
        scheduler: &mut Scheduler,
        context: &Context,
    ) {
        let (Some(expected_at), Some(subject)) = (judged.expected_at, &judged.finding.subject) else { return };
        if judged.reason.verdict() != Verdict::Fail {
            return;
        }
        let deadline_after = |time: Time| {
            let slot = task.recurrence.as_ref()?.first_slot_after(time)?;
            Some(slot.at.max(time) + self.tolerance.allowance_for(&slot))
        };
        if let Some(excused) = scheduler.excuse(subject, task, expected_at, history, deadline_after, context) {
            judged.finding = excused;
        }
    }

    /// Judges a task that reports its own runs. Returns its finding and its deadline, or `None` if it is never due.
    pub(super) fn judge_reported(
        &self,
        subject: &str,
        first_seen: Time,
        last_success: Option<Time>,
        context: &Context,
    ) -> Option<(Finding, Option<Time>)> {
        let recurrence = Recurrence::of(self.schedule()?, context.zone);
        let task = ScheduledTask { recurrence: Some(recurrence), ..ScheduledTask::default() };
        let history = History { last_success, ..History::starting(first_seen) };

        let judged = self.judge_task(subject, &task, &history, context).ok()?;
        Some((judged.finding, judged.deadline))
    }

    /// Works out by when the task's next success must come, and judges the task by that deadline.
    fn judge_task(
        &self,
        subject: &str,
        task: &ScheduledTask,
        history: &History,
        context: &Context,
    ) -> Result<TaskFinding, String> {
        let Some(recurrence) = &task.recurrence else {
            return Err("it has no `interval` or `cron`; give one in the item or on the job".into());
        };

        let waiting_since = history.waiting_since(task);
        let next_slot = if history.last_success == Some(waiting_since) {
            recurrence.slot_after_success(waiting_since)
        } else {
            recurrence.first_slot_after(waiting_since)
        };
        let Some(slot) = next_slot else {
            let last_success = history.last_success.ok_or("its `cron` never comes due again")?;
            return Ok(finished(subject, last_success, context));
        };

        let deadline = task.deadline(slot.at + self.tolerance.allowance_for(&slot));
        let judgement =
            Judgement { recurrence, last_success: history.last_success, waiting_since, expected_at: slot.at, deadline };
        let reason = judgement.reason(context.now);
        let mut summary = judgement.summary(subject, reason, context);
        if reason.verdict() == Verdict::Fail {
            summary = with_last_error(summary, task, context);
        }
        let details = with_assumed_zone(judgement.details(), task.last_success);
        let details = details.with_some("last_result", task.last_result.as_ref());

        let finding = Finding::new(subject, reason.verdict(), reason.as_str(), summary).with_details(details);
        Ok(TaskFinding { finding, reason, deadline: Some(deadline), expected_at: Some(slot.at) })
    }
}

/// Returns the finding about a task that has succeeded, and whose cron line has no further slot.
fn finished(subject: &str, last_success: Time, context: &Context) -> TaskFinding {
    let when = context.show_time(last_success);
    let summary = say!(
        context.language,
        "{subject} last succeeded at {when}, and is not due again",
        "{subject} 最近一次成功于 {when}，此后不再运行"
    );
    let reason = Reason::OnTime;
    let details = Details::new().with_time("last_success", last_success);
    let finding = Finding::new(subject, reason.verdict(), reason.as_str(), summary).with_details(details);
    TaskFinding { finding, reason, deadline: None, expected_at: None }
}

/// Returns the tasks that have left the source, and that the job's `keep` still covers. Dismissing one lets it go.
pub(super) fn departed_tasks<'a>(
    listed: &[Group<'_>],
    outcome: &Outcome,
    tabular: bool,
    past: &dyn Past,
    context: &'a Context,
) -> Vec<Departed<'a>> {
    let Some(keep_for) = context.listing.keep_for(DEFAULT_KEEP) else { return Vec::new() };
    let mut departed = kept::departed(listed, outcome, tabular, keep_for, past, context);
    departed.retain(|departed| !past.is_dismissed(&departed.group.subject));
    departed
}

/// Returns a group for each known subject that has no file left, though its folder is still there.
fn emptied_folders<'a>(
    folders: &HashSet<PathBuf>,
    listed: &[Group<'_>],
    outcome: &Outcome,
    names: &FolderNames,
    past: &dyn Past,
    context: &'a Context,
) -> Vec<Group<'a>> {
    if folders.is_empty() {
        return Vec::new();
    }
    let mut with_files: HashSet<&str> = listed.iter().map(|group| group.subject.as_str()).collect();
    with_files.extend(outcome.excluded.iter().map(String::as_str));

    names.emptied_groups(last_files(folders, past, &with_files, &context.redactor), context)
}

/// Returns the finding from a subject's readable rows, or the error of an unreadable row that could overturn it.
///
/// A readable row can prove a success. It cannot prove that the unreadable row was not a later success.
fn unless_doubted_by_bad_row(judged: TaskFinding, row_error: Option<String>) -> Result<Finding, String> {
    match row_error {
        Some(cause) if judged.reason != Reason::OnTime => Err(cause),
        _ => Ok(judged.finding),
    }
}

/// Adds to the summary of a failure why the task's latest run failed, if the source says.
fn with_last_error(summary: String, task: &ScheduledTask, context: &Context) -> String {
    let Some(error) = &task.last_error else { return summary };
    say!(context.language, "{summary}; last error: {error}", "{summary}；最近一次错误：{error}")
}

/// Returns the failure of a task that its scheduler has switched off. Unlike a disabled task, nobody chose this.
fn auto_disabled(subject: &str, why: &str, task: &ScheduledTask, history: &History, context: &Context) -> Finding {
    let summary = say!(
        context.language,
        "{subject} was switched off by its scheduler ({why}), and no longer runs",
        "{subject} 已被调度器自动停用（{why}），不会再运行",
        translate = [why]
    );
    let summary = with_last_error(summary, task, context);
    let details = Details::new()
        .with("auto_disabled", why)
        .with_time("last_success", history.last_success)
        .with_some("last_result", task.last_result.as_ref());
    Finding::new(subject, Verdict::Fail, "auto_disabled", summary).with_details(details)
}

#[cfg(test)]
mod tests {
    use crate::{audits::fixture::Fixture, testing::check};

    fn reason(job: &str, item: &str, now: &str) -> String {
        Fixture::new(&format!("kind = 'staleness'\n{job}"))
            .reasons(now, &format!(r#"[{{"id": "t", {item}}}]"#))
            .join(",")
    }

    #[test]
    fn stale_only_past_150_percent() {
        let item = r#""last_success": "2027-01-05 08:00", "interval": "1h""#;
        assert_eq!(reason("", item, "2027-01-05 09:30:00"), "t on_time");
        assert_eq!(reason("", item, "2027-01-05 09:30:01"), "t stale");
        assert_eq!(reason("grace = '10m'", item, "2027-01-05 09:10:01"), "t stale");
        assert_eq!(reason("factor = 2", item, "2027-01-05 10:00"), "t on_time");
        let outcome =
            Fixture::new("kind = 'staleness'").run("2027-01-05 09:31", &format!(r#"[{{"name": "backup", {item}}}]"#));
        assert_eq!(outcome.judged[0].finding.summary, "backup has not succeeded for 1h 31m (expected every 1h)");
    }

    #[test]
    fn an_even_cron_agrees_with_its_interval() {
        check(0..200u32, |minutes| {
            let now = format!("2027-01-05 {:02}:{:02}", 8 + minutes / 60, minutes % 60);
            let item = r#""last_success": "2027-01-05 08:00""#;
            assert_eq!(reason("cron = '0 * * * *'", item, &now), reason("interval = '1h'", item, &now));
        });
    }

    #[test]
    fn a_weekday_task_is_quiet_at_the_weekend() {
        let item = r#""last_success": "2027-01-08 17:55:03", "cron": "*/5 9-17 * * 1-5""#;
        assert_eq!(reason("", item, "2027-01-09 12:00"), "t on_time");
        assert_eq!(reason("", item, "2027-01-11 09:02"), "t on_time");
        assert_eq!(reason("", item, "2027-01-11 09:03"), "t stale");
    }

    #[test]
    fn a_slightly_early_success_counts_for_its_slot() {
        assert_eq!(
            reason("cron = '0 * * * *'", r#""last_success": "2027-01-05 07:58:30""#, "2027-01-05 09:00"),
            "t on_time"
        );
        assert_eq!(
            reason("cron = '0 * * * *'", r#""last_success": "2027-01-05 07:57:30""#, "2027-01-05 09:00"),
            "t stale"
        );
        assert_eq!(
            reason("cron = '*/5 * * * *'", r#""last_success": "2027-01-05 07:59""#, "2027-01-05 08:03"),
            "t stale"
        );
    }

    #[test]
    fn a_task_that_runs_once_is_not_finished_by_a_success_long_before_its_time() {
        let task = |last_success: &str| format!(r#""due_at": "2027-01-05 08:00", "last_success": "{last_success}""#);
        assert_eq!(reason("", &task("2027-01-05 07:58"), "2027-03-01 00:00"), "t on_time");
        assert_eq!(reason("", &task("2027-01-05 07:57"), "2027-01-05 09:00"), "t not_due");
        assert_eq!(reason("", &task("2027-01-05 07:57"), "2027-01-05 09:01"), "t stale");
    }

    #[test]
    fn a_task_in_the_wrong_zone_is_told_both_times() {
        let items = r#"[{"id": "t", "last_success": "2027-01-05T00:00:00Z", "cron": "0 8 * * *"}]"#;
        let summary = &Fixture::new("kind = 'staleness'").run("2027-01-05 21:00", items).judged[0].finding.summary;
        assert!(
            summary.contains("since 2027-01-05 00:00 UTC") && summary.contains("expected at 2027-01-05 08:00 UTC"),
            "{summary}"
        );
    }

    #[test]
    fn a_task_that_never_ran_is_counted_from_first_sight() {
        let mut fixture = Fixture::new("kind = 'staleness'\ninterval = '24h'");
        for (now, expected) in
            [("2027-01-05 00:00", "t not_due"), ("2027-01-06 12:00", "t not_due"), ("2027-01-06 12:01", "t never_ran")]
        {
            assert_eq!(fixture.reasons(now, &format!(r#"[{{"id": "t", "next_run": "{now}"}}]"#)), [expected]);
        }
    }

    #[test]
    fn a_success_that_the_source_forgets_is_remembered() {
        let mut fixture = Fixture::new("kind = 'staleness'\ninterval = '1h'");
        fixture.run("2027-01-05 08:10", r#"[{"id": "t", "last_success": "2027-01-05 08:00"}]"#);
        assert_eq!(fixture.reasons("2027-01-05 09:00", r#"[{"id": "t", "last_success": ""}]"#), ["t on_time"]);
        assert_eq!(fixture.reasons("2027-01-05 09:31", r#"[{"id": "t"}]"#), ["t stale"]);
    }

    #[test]
    fn rows_combine_and_bad_ones_stay_apart() {
        let items = r#"[{"id": "a", "last_success": "2027-01-05 07:50"}, {"id": "a", "last_success": "2027-01-01"},
                        {"id": "b", "last_success": "soon"}, {"id": "c", "last_success": "2027-01-05 16:00"},
                        {"id": "d", "enabled": "no"}, {"last_success": 0}]"#;
        let outcome = Fixture::new("kind = 'staleness'\ninterval = '1h'").run("2027-01-05 08:00", items);
        assert_eq!(crate::audits::fixture::reasons(&outcome), ["- bad_item", "a on_time", "b bad_item", "c bad_item"]);
        assert!(outcome.judged[1].finding.summary.contains("`last_success` 'soon'"));
        assert!(outcome.judged[2].finding.summary.contains("`timezone`"));
        assert!(outcome.excluded.contains("d") && !outcome.is_complete);
        assert_eq!(Fixture::new("kind = 'staleness'").reasons("2027-01-05", "[]"), ["- empty_source"]);
    }
}
