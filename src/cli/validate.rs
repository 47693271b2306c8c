use std::collections::BTreeSet;

use serde_json::json;

use super::{Common, Done, Exit, output, time_or_now};
use crate::{
    config::{Config, Job, Needs},
    model::{Time, stamp},
    time::show_time,
};

#[derive(clap::Args)]
pub struct Validate {
    /// List the runs after this time, instead of now
    #[arg(long, value_name = "TIME")]
    at: Option<String>,
    /// How many runs to list for each job
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(0..=1000))]
    next: u16,
}

fn sinks<'a>(job: &Job, config: &'a Config) -> Vec<&'a str> {
    let routed = job.profile.levels().flat_map(|(_, level)| config.route(&job.profile, level, None));
    routed.map(|sink| sink.name.as_str()).collect::<BTreeSet<_>>().into_iter().collect()
}

impl Validate {
    fn next_runs(&self, job: &Job, after: Time) -> Vec<Time> {
        let slots = std::iter::successors(Some(after), |&slot| Some(job.schedule.next(slot, slot, job.profile.zone)));
        slots.skip(1).take(self.next.into()).take_while(|slot| (*slot - after).num_days() < 366 * 1000).collect()
    }

    pub(super) fn run(self, common: &Common) -> Done {
        let config = common.load(Needs::Everything)?;
        let after = time_or_now(self.at.as_deref(), &config)?;
        config.warnings.iter().for_each(|warning| output::remark(format_args!("warning: {warning}")));
        let disabled: Vec<&str> = config.disabled.keys().map(|name| &**name).collect();
        if common.json {
            let jobs = config.jobs.values().map(|job| {
                let (profile, next) = (&job.profile, self.next_runs(job, after).into_iter().map(stamp).collect::<Vec<_>>());
                json!({ "name": profile.name, "kind": profile.kind, "level": profile.level, "schedule": job.schedule.to_string(), "sinks": sinks(job, &config), "next": next })
            });
            output::json(
                &json!({ "jobs": jobs.collect::<Vec<_>>(), "disabled": disabled, "warnings": config.warnings }),
            );
            return Ok(Exit::Well);
        }
        let rows = config.jobs.values().map(|job| {
            let (profile, next) = (
                &job.profile,
                self.next_runs(job, after)
                    .into_iter()
                    .map(|time| show_time(time, job.profile.zone))
                    .collect::<Vec<_>>(),
            );
            [
                profile.name.to_string(),
                profile.kind.clone(),
                profile.level.to_string(),
                job.schedule.to_string(),
                sinks(job, &config).join(", "),
                next.join(", "),
            ]
        });
        if !config.jobs.is_empty() {
            output::table(["JOB", "KIND", "LEVEL", "SCHEDULE", "SINKS", "NEXT"], rows);
        }
        if !disabled.is_empty() {
            output::line(format_args!("disabled: {}", disabled.join(", ")));
        }
        output::line(format_args!(
            "valid: {}, {}",
            output::count(config.jobs.len(), "job"),
            output::count(config.sinks.len(), "sink")
        ));
        Ok(Exit::Well)
    }
}
