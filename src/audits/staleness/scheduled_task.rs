//! Reads a scheduled task from the rows of a source.

use std::collections::HashMap;

use chrono::TimeDelta;

use super::recurrence::Recurrence;
use crate::{
    audits::{file_series::FileSeries, grouping::Group, item::Item},
    expr::value::{as_flag, as_span, as_time, flag_word},
    model::{Time, Zone},
    time::{Cron, ReadTime, Span},
};

/// What one row says about a scheduled task.
#[derive(Default)]
pub(super) struct ScheduledTask {
    pub state: TaskState,
    pub last_success: Option<ReadTime>,
    pub created_at: Option<Time>,
    pub recurrence: Option<Recurrence>,
    /// How late the scheduler may start the task on purpose.
    pub delay: TimeDelta,
    pub last_result: Option<String>,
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
}

/// What all the rows of one subject amount to.
#[derive(Default)]
pub(super) struct CombinedRows {
    /// The readable row with the newest success. Among equals, it is the last.
    pub newest: Option<ScheduledTask>,
    /// What is wrong with the first unreadable row.
    pub first_error: Option<String>,
}

/// Reads the tasks of one run of a job.
pub(super) struct TaskReader<'a> {
    default_interval: Option<Span>,
    default_cron: Option<&'a Cron>,
    /// Each cron line is parsed once, because thousands of tasks share a few of them.
    parsed_crons: HashMap<String, Result<Cron, String>>,
}

impl<'a> TaskReader<'a> {
    /// The defaults are the job's, and apply to the items that have no schedule of their own.
    pub fn new(default_interval: Option<Span>, default_cron: Option<&'a Cron>) -> Self {
        TaskReader { default_interval, default_cron, parsed_crons: HashMap::new() }
    }

    pub fn combine(&mut self, group: &Group<'_>, files: Option<&FileSeries>) -> CombinedRows {
        let mut combined = CombinedRows::default();
        for row in &group.rows {
            let task = match row {
                Ok(item) => self.read(item, files),
                Err(cause) => Err(cause.clone()),
            };
            match task {
                Ok(task) => {
                    let newest_success = combined.newest.as_ref().and_then(ScheduledTask::succeeded_at);
                    if task.succeeded_at() >= newest_success {
                        combined.newest = Some(task);
                    }
                }
                Err(cause) => combined.first_error = combined.first_error.or(Some(cause)),
            }
        }
        combined
    }

    fn read(&mut self, item: &Item<'_>, files: Option<&FileSeries>) -> Result<ScheduledTask, String> {
        let last_result = item.remark("last_result");
        let state = read_state(item)?;
        if !matches!(state, TaskState::Enabled) {
            return Ok(ScheduledTask { state, last_result, ..ScheduledTask::default() });
        }

        let last_success = read_last_success(item, files)?;
        // A file that is too small to be a success still shows since when good files have been missing.
        let created_at = item.time(item.field_name("created_at", "modified"))?.map(|read| read.time);
        let delay = item.read("delay", as_span)?.map_or(TimeDelta::zero(), |delay| delay.0);
        let recurrence = self.read_recurrence(item)?;
        Ok(ScheduledTask { state, last_success, created_at, recurrence, delay, last_result })
    }

    /// Takes the first that is given of the item's `due_at`, `cron` and `interval`, and the job's defaults.
    fn read_recurrence(&mut self, item: &Item<'_>) -> Result<Option<Recurrence>, String> {
        // `Item::time` would refuse a time in the future.
        let due_at = item.read("due_at", |value| as_time(value, &item.context.times))?.flatten();
        if let Some(due_at) = due_at {
            return Ok(Some(Recurrence::Once(due_at.time)));
        }

        if let Some(line) = item.text("cron")? {
            let parsed = self.parsed_crons.entry(line).or_insert_with_key(|line| Cron::from_data(line));
            let cron = parsed.clone().map_err(|cause| format!("`cron`: {cause}"))?;
            return Ok(Some(Recurrence::Cron(cron, read_zone(item)?)));
        }

        if let Some(interval) = item.read("interval", as_span)?.or(self.default_interval) {
            if interval.is_zero() {
                return Err("`interval` is zero".into());
            }
            return Ok(Some(Recurrence::Every(interval.0)));
        }

        let Some(cron) = self.default_cron else { return Ok(None) };
        Ok(Some(Recurrence::Cron(cron.clone(), read_zone(item)?)))
    }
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
    if item.tabular && !item.has(field) {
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
