//! `roundsman validate`: loads the whole configuration, and lists each job with its sinks and next runs.

use std::collections::BTreeSet;

use serde_json::json;

use super::{Common, Done, Exit, output, time_or_now};
use crate::{
    config::{Config, Needs, Profile},
    model::{Time, stamp},
    time::Schedule,
};

/// Runs are listed up to a thousand years ahead, which ends the list for a schedule that never fires again.
const MAX_DAYS_AHEAD: i64 = 366 * 1000;

#[derive(clap::Args)]
pub struct Validate {
    /// List the runs after this time, instead of now
    #[arg(long, value_name = "TIME")]
    at: Option<String>,
    /// How many runs to list for each job
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(0..=1000))]
    next: u16,
    /// Put a stand-in in place of each variable or secret file that is missing, as in CI
    #[arg(long)]
    no_secrets: bool,
}

/// What is listed about one job or task.
struct JobSummary<'a> {
    profile: &'a Profile,
    /// `None` for a task that has no schedule.
    schedule: Option<String>,
    sinks: Vec<&'a str>,
    next_runs: Vec<Time>,
}

impl Validate {
    pub(super) fn run(self, common: &Common) -> Done {
        let config = if self.no_secrets { common.load_without_secrets()? } else { common.load(Needs::Everything)? };
        let after = time_or_now(self.at.as_deref(), &config)?;
        for warning in config.warnings.iter() {
            output::remark(format_args!("warning: {warning}"));
        }

        let mut summaries = Vec::new();
        for job in config.jobs.values() {
            summaries.push(self.summarize(&job.profile, Some(&job.schedule), after, &config));
        }
        for task in config.tasks.values() {
            summaries.push(self.summarize(&task.profile, task.rules.schedule().as_ref(), after, &config));
        }
        let disabled: Vec<&str> = config.disabled.keys().map(|name| &**name).collect();

        if common.json {
            let jobs: Vec<_> = summaries.iter().map(JobSummary::to_json).collect();
            output::json(&json!({ "jobs": jobs, "disabled": disabled, "warnings": config.warnings }));
        } else {
            print_text(&summaries, &disabled, &config);
        }
        Ok(Exit::Success)
    }

    fn summarize<'a>(
        &self,
        profile: &'a Profile,
        schedule: Option<&Schedule>,
        after: Time,
        config: &'a Config,
    ) -> JobSummary<'a> {
        JobSummary {
            profile,
            schedule: schedule.map(Schedule::to_string),
            sinks: sink_names(profile, config),
            next_runs: schedule.map_or(Vec::new(), |schedule| self.next_runs(profile, schedule, after)),
        }
    }

    fn next_runs(&self, profile: &Profile, schedule: &Schedule, after: Time) -> Vec<Time> {
        let mut runs = Vec::new();
        let mut slot = after;
        for _ in 0..self.next {
            slot = schedule.next(slot, slot, profile.zone);
            if (slot - after).num_days() >= MAX_DAYS_AHEAD {
                break;
            }
            runs.push(slot);
        }
        runs
    }
}

impl JobSummary<'_> {
    fn to_json(&self) -> serde_json::Value {
        let next_runs: Vec<_> = self.next_runs.iter().copied().map(stamp).collect();
        json!({
            "name": self.profile.name,
            "kind": self.profile.kind,
            "level": self.profile.level,
            "schedule": self.schedule,
            "sinks": self.sinks,
            "next": next_runs,
        })
    }

    fn to_row(&self) -> [String; 6] {
        let next_runs: Vec<_> = self.next_runs.iter().map(|&time| self.profile.zone.show(time)).collect();
        [
            self.profile.name.to_string(),
            self.profile.kind.clone(),
            self.profile.level.to_string(),
            self.schedule.as_deref().unwrap_or("-").to_owned(),
            self.sinks.join(", "),
            next_runs.join(", "),
        ]
    }
}

/// Returns the sorted names of the sinks that a job's alerts can reach, at any of its levels.
fn sink_names<'a>(profile: &Profile, config: &'a Config) -> Vec<&'a str> {
    let routed = profile.levels().flat_map(|(_, level)| config.route(profile, level, None));
    let names: BTreeSet<&str> = routed.map(|sink| sink.name.as_str()).collect();
    names.into_iter().collect()
}

fn print_text(summaries: &[JobSummary<'_>], disabled: &[&str], config: &Config) {
    if !summaries.is_empty() {
        let rows = summaries.iter().map(JobSummary::to_row);
        output::table(["JOB", "KIND", "LEVEL", "SCHEDULE", "SINKS", "NEXT"], rows);
    }
    if !disabled.is_empty() {
        output::line(format_args!("disabled: {}", disabled.join(", ")));
    }

    let jobs = output::count(config.jobs.len(), "job");
    let tasks = output::count(config.tasks.len(), "task");
    let sinks = output::count(config.sinks.len(), "sink");
    output::line(format_args!("valid: {jobs}, {tasks}, {sinks}"));
}
