//! Checks across tables: sinks and jobs that are named, levels that go nowhere, and cycles.

use std::collections::{HashMap, HashSet};

use super::{Config, Problems, job::ReadJob};
use crate::model::{
    Event, Verdict,
    setting::ValidationErrors,
    text::{did_you_mean, suggest},
};

pub(super) fn check_sinks(
    read: &ReadJob,
    config: &Config,
    declared: &[String],
    problems: &mut Problems,
    warnings: &mut Problems,
) {
    let profile = &read.profile;
    let (mut conflicts, mut doubts) = (ValidationErrors::default(), ValidationErrors::default());
    for (key, names) in [("sinks", profile.sinks.as_deref().unwrap_or_default()), ("also_sinks", &profile.also_sinks)] {
        for name in names.iter().filter(|name| !declared.contains(name)) {
            conflicts.add(key, format!("no sink `{name}`{}", suggest(name, declared.iter().map(String::as_str))));
        }
    }
    // With a sink misnamed or unreadable, where alerts would go is not known.
    if conflicts.0.is_empty() && read.enabled && declared.len() == config.sinks.len() {
        let mut seen = HashSet::new();
        for (key, level) in profile.levels().filter(|&(_, level)| seen.insert(level)) {
            let (sinks, job) = (config.route(profile, level, None), &profile.name);
            let event = if key == "escalate" { Event::Escalated } else { Event::Opened };
            let when =
                if key == "unknown_level" { " (its `unknown_level`, for subjects that it cannot verify)" } else { "" };
            if !sinks.iter().any(|sink| sink.wants(event, Verdict::Fail)) {
                let fix = if declared.is_empty() {
                    "add a [sinks.NAME] table".into()
                } else {
                    format!("add {level} to a sink's `levels`, or name one in the job's `sinks`")
                };
                conflicts.add(key, format!("`{job}` can raise {level}{when}, and no sink would get it; {fix}"));
            } else if !sinks.iter().any(|sink| sink.wants(event, Verdict::Unknown)) {
                doubts.add(
                    "sinks",
                    format!("`{job}` reaches only sinks that act, so nobody would hear if it went blind"),
                );
            }
        }
    }
    read.node.report(conflicts, problems);
    read.node.report(doubts, warnings);
}

pub(super) fn check_dependencies(jobs: &[ReadJob], declared: &HashSet<String>, problems: &mut Problems) {
    let by_name: HashMap<&str, &ReadJob> = jobs.iter().map(|read| (&*read.profile.name, read)).collect();
    let mut cleared = HashSet::new();
    for read in jobs {
        let mut conflicts = ValidationErrors::default();
        for missing in read.profile.depends_on.iter().filter(|dependency| !declared.contains(&dependency.job)) {
            conflicts.add(
                "depends_on",
                format!("no job `{}`{}", missing.job, did_you_mean(&missing.job, declared.iter().map(String::as_str))),
            );
        }
        if let Some(cycle) = find_cycle(&read.profile.name, &by_name, &mut Vec::new(), &mut cleared) {
            conflicts.add("depends_on", format!("`depends_on` goes in a circle: {}", cycle.join(" -> ")));
        }
        read.node.report(conflicts, problems);
    }
}

/// `cleared` holds the jobs that have been searched from, so that each cycle is reported once.
fn find_cycle<'a>(
    name: &'a str,
    jobs: &HashMap<&str, &'a ReadJob>,
    path: &mut Vec<&'a str>,
    cleared: &mut HashSet<&'a str>,
) -> Option<Vec<&'a str>> {
    if let Some(start) = path.iter().position(|step| *step == name) {
        return Some([&path[start..], &[name]].concat());
    }
    let read = jobs.get(name).filter(|_| cleared.insert(name))?;
    path.push(name);
    let cycle = read.profile.depends_on.iter().find_map(|dependency| find_cycle(&dependency.job, jobs, path, cleared));
    path.pop();
    cycle
}
