use std::collections::BTreeSet;

use serde_json::json;

use super::{Common, Done, Exit, output, time_or_now};
use crate::{
    config::{Config, Needs, Profile},
    model::{Time, stamp},
    time::{Schedule, show_time},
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

fn sinks<'a>(profile: &Profile, config: &'a Config) -> Vec<&'a str> {
    let routed = profile.levels().flat_map(|(_, level)| config.route(profile, level, None));
    routed.map(|sink| sink.name.as_str()).collect::<BTreeSet<_>>().into_iter().collect()
}

impl Validate {
    fn next_runs(&self, profile: &Profile, schedule: Option<&Schedule>, after: Time) -> impl Iterator<Item = Time> {
        let slots = std::iter::successors(Some(after), move |&slot| Some(schedule?.next(slot, slot, profile.zone)));
        slots.skip(1).take(self.next.into()).take_while(move |slot| (*slot - after).num_days() < 366 * 1000)
    }

    pub(super) fn run(self, common: &Common) -> Done {
        let config = common.load(Needs::Everything)?;
        let after = time_or_now(self.at.as_deref(), &config)?;
        config.warnings.iter().for_each(|warning| output::remark(format_args!("warning: {warning}")));
        let disabled: Vec<&str> = config.disabled.keys().map(|name| &**name).collect();
        let jobs = config.jobs.values().map(|job| (&job.profile, Some(job.schedule.clone())));
        let all = jobs.chain(config.tasks.values().map(|task| (&task.profile, task.rules.schedule())));
        if common.json {
            let jobs = all.map(|(profile, schedule)| {
                let next: Vec<_> = self.next_runs(profile, schedule.as_ref(), after).map(stamp).collect();
                let schedule = schedule.map(|schedule| schedule.to_string());
                json!({ "name": profile.name, "kind": profile.kind, "level": profile.level, "schedule": schedule, "sinks": sinks(profile, &config), "next": next })
            });
            output::json(
                &json!({ "jobs": jobs.collect::<Vec<_>>(), "disabled": disabled, "warnings": config.warnings }),
            );
            return Ok(Exit::Success);
        }
        let rows = all.map(|(profile, schedule)| {
            let next: Vec<_> =
                self.next_runs(profile, schedule.as_ref(), after).map(|time| show_time(time, profile.zone)).collect();
            let schedule = schedule.map_or("-".into(), |schedule| schedule.to_string());
            [
                profile.name.to_string(),
                profile.kind.clone(),
                profile.level.to_string(),
                schedule,
                sinks(profile, &config).join(", "),
                next.join(", "),
            ]
        });
        if config.jobs.len() + config.tasks.len() > 0 {
            output::table(["JOB", "KIND", "LEVEL", "SCHEDULE", "SINKS", "NEXT"], rows);
        }
        if !disabled.is_empty() {
            output::line(format_args!("disabled: {}", disabled.join(", ")));
        }
        let counts = [(config.jobs.len(), "job"), (config.tasks.len(), "task"), (config.sinks.len(), "sink")];
        output::line(format_args!("valid: {}", counts.map(|(number, noun)| output::count(number, noun)).join(", ")));
        Ok(Exit::Success)
    }
}
