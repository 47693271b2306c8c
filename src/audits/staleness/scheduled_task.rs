//! Reads a scheduled task from the rows of a source.

use std::collections::HashMap;

use chrono::TimeDelta;
use strum::VariantNames;

use super::{recurrence::Recurrence, scheduler};
use crate::{
    audits::{file_series::FileSeries, grouping::Group, item::Item},
    expr::value::{as_flag, as_span, as_text, as_time, flag_word},
    model::{Time, Zone},
    time::{CronDialect, ReadTime, Schedule},
};

/// How long a run may put off the deadline of a task whose interval counts from the end of a run. A run that hangs
/// must still be reported.
const LONGEST_RUN: TimeDelta = TimeDelta::hours(6);

/// What one row says about a scheduled task.
#[derive(Default)]
pub(super) struct ScheduledTask {
    pub state: TaskState,
    pub last_success: Option<ReadTime>,
    pub created_at: Option<Time>,
    /// When the task was last switched on, if its scheduler says.
    pub enabled_at: Option<Time>,
    pub recurrence: Option<Recurrence>,
    /// How late the scheduler may start the task on purpose.
    pub delay: TimeDelta,
    pub last_result: Option<String>,
    /// Why the latest run failed.
    pub last_error: Option<String>,
    /// The start of a run that has not ended.
    pub running_since: Option<Time>,
    /// Whether the scheduler waits for a run to end before it starts to count the interval.
    pub counts_from_end: bool,
    /// When the scheduler last started the task, however that run ended.
    pub last_started: Option<Time>,
}

#[derive(Default)]
pub(super) enum TaskState {
    #[default]
    Enabled,
    /// Someone has switched the task off, so it is not audited.
    Disabled,
    /// The scheduler has switched the task off by itself, which is a failure.
    AutoDisabled { why: String },
}

impl ScheduledTask {
    pub fn succeeded_at(&self) -> Option<Time> {
        self.last_success.map(|read| read.time)
    }

    /// Returns by when the task must succeed, given when that would be with a scheduler that never waits.
    pub fn deadline(&self, due_by: Time) -> Time {
        let deadline = due_by + self.delay;
        // A run that starts late puts off nothing, or a task that always fails would recover during each run.
        let is_running_on_time = self.running_since.is_some_and(|started_at| started_at <= deadline);
        if self.counts_from_end && is_running_on_time { deadline + LONGEST_RUN } else { deadline }
    }
}

/// What all the rows of one subject amount to.
#[derive(Default)]
pub(super) struct CombinedRows {
    /// The readable row with the newest success. Among equals, it is the last.
    pub newest: Option<ScheduledTask>,
    /// The index of that row in its group.
    pub newest_row: usize,
    /// What is wrong with the first unreadable row.
    pub first_error: Option<String>,
}

/// Reads the tasks of one run of a job.
pub(super) struct TaskReader {
    default_schedule: Option<Schedule>,
    default_dialect: CronDialect,
    /// Each cron line is parsed once, because thousands of tasks share a few of them.
    parsed_crons: HashMap<(String, CronDialect), Result<Schedule, String>>,
}

impl TaskReader {
    /// The defaults are the job's, and apply to the items that have no schedule or dialect of their own.
    pub fn new(default_schedule: Option<Schedule>, default_dialect: CronDialect) -> Self {
        TaskReader { default_schedule, default_dialect, parsed_crons: HashMap::new() }
    }

    pub fn combine(&mut self, group: &Group<'_>, files: Option<&FileSeries>) -> CombinedRows {
        let mut combined = CombinedRows::default();
        for (index, row) in group.rows.iter().enumerate() {
            let task = match row {
                Ok(item) => self.read(item, files),
                Err(cause) => Err(cause.clone()),
            };
            match task {
                Ok(task) => {
                    let newest_success = combined.newest.as_ref().and_then(ScheduledTask::succeeded_at);
                    if task.succeeded_at() >= newest_success {
                        combined.newest = Some(task);
                        combined.newest_row = index;
                    }
                }
                Err(cause) => combined.first_error = combined.first_error.or(Some(cause)),
            }
        }
        combined
    }

    fn read(&mut self, item: &Item<'_>, files: Option<&FileSeries>) -> Result<ScheduledTask, String> {
        let last_result = item.remark("last_result");
        let last_error = item.remark("last_error");
        let state = read_state(item)?;
        if !matches!(state, TaskState::Enabled) {
            return Ok(ScheduledTask { state, last_result, last_error, ..ScheduledTask::default() });
        }

        let last_success = read_last_success(item, files)?;
        // A file that is too small to be a success still shows since when good files have been missing.
        let created_at = item.time(item.field_name("created_at", "modified"))?.map(|read| read.time);
        Ok(ScheduledTask {
            state,
            last_success,
            created_at,
            enabled_at: item.time("enabled_at")?.map(|read| read.time),
            delay: item.read("delay", as_span)?.map_or(TimeDelta::zero(), |delay| delay.0),
            recurrence: self.read_recurrence(item)?,
            last_result,
            last_error,
            running_since: item.time("running_since")?.map(|read| read.time),
            counts_from_end: item.read("counts_from_end", as_flag)?.unwrap_or(false),
            last_started: scheduler::sign_of_life(item, scheduler::LAST_STARTED)?,
        })
    }

    /// Takes the first that is given of the item's `due_at`, `cron` and `interval`, and the job's defaults.
    fn read_recurrence(&mut self, item: &Item<'_>) -> Result<Option<Recurrence>, String> {
        // `Item::time` would refuse a time in the future.
        let due_at = item.read("due_at", |value| as_time(value, &item.context.times))?.flatten();
        if let Some(due_at) = due_at {
            return Ok(Some(Recurrence::Once(due_at.time)));
        }

        match self.read_schedule(item)? {
            None => Ok(None),
            Some(Schedule::Every(interval)) if interval.is_zero() => Err("`interval` is zero".into()),
            Some(Schedule::Every(interval)) => Ok(Some(Recurrence::Every(interval.0))),
            Some(Schedule::Cron(cron)) => Ok(Some(Recurrence::Cron(cron, read_zone(item)?))),
        }
    }

    fn read_schedule(&mut self, item: &Item<'_>) -> Result<Option<Schedule>, String> {
        let Some(line) = item.text("cron")? else {
            let interval = item.read("interval", as_span)?;
            return Ok(interval.map(Schedule::Every).or_else(|| self.default_schedule.clone()));
        };

        let dialect = read_dialect(item)?.unwrap_or(self.default_dialect);
        let parsed = self.parsed_crons.entry((line, dialect)).or_insert_with_key(|(line, _)| {
            Schedule::from_cron_data(line, dialect).map_err(|cause| format!("`cron`: {cause}"))
        });
        parsed.clone().map(Some)
    }
}

fn read_dialect(item: &Item<'_>) -> Result<Option<CronDialect>, String> {
    item.read("cron_dialect", |value| {
        as_text(value)?.trim().parse().map_err(|_| format!("is none of {}", CronDialect::VARIANTS.join(", ")))
    })
}

fn read_state(item: &Item<'_>) -> Result<TaskState, String> {
    let is_enabled = item.read("enabled", as_flag)?.unwrap_or(true);
    if is_enabled {
        return Ok(TaskState::Enabled);
    }
    // `auto_disabled` holds either a reason or a flag, and a flag such as "false" gives no reason.
    match item.remark("auto_disabled") {
        Some(why) if flag_word(&why) != Some(false) => Ok(TaskState::AutoDisabled { why }),
        _ => Ok(TaskState::Disabled),
    }
}

fn read_last_success(item: &Item<'_>, files: Option<&FileSeries>) -> Result<Option<ReadTime>, String> {
    let field = item.field_name("last_success", "modified");
    // All rows of a table have the same columns, so a missing one is a mistake and not a task that never ran.
    // A list of things that are due once is the exception: it needs no such column until one of them has run.
    if item.tabular && !item.has(field) && item.text("due_at")?.is_none() {
        return Err(item.lacks(field));
    }
    let last_success = item.time(field)?;

    let is_too_small =
        item.is_undersized() || files.is_some_and(|files| files.is_unusually_small(&item.row, item.context));
    Ok(if is_too_small { None } else { last_success })
}

/// Returns the zone of the item's cron line: its `timezone`, or else the job's.
fn read_zone(item: &Item<'_>) -> Result<Zone, String> {
    let Some(name) = item.text("timezone")? else { return Ok(item.context.zone) };
    let zone: Zone = name.parse().map_err(|cause| format!("`timezone`: {cause}"))?;
    Ok(zone)
}
