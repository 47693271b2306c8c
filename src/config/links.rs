//! Checks across tables: sinks and jobs that are named, levels that go nowhere, and cycles.

use std::collections::{HashMap, HashSet};

use super::{
    job::Parsed,
    loaded::Config,
    problem::Problems,
    profile::{LevelKey, Profile},
};
use crate::model::{
    Event, Level, Verdict,
    setting::ValidationErrors,
    text::{did_you_mean, suggest},
};

/// Words the problem of a name that no sink has.
pub(super) fn no_such_sink(name: &str, declared: &[String]) -> String {
    let hint = suggest(name, declared.iter().map(String::as_str));
    format!("no sink `{name}`{hint}")
}

/// Reports, at `key`, each of the names that no sink has.
pub(super) fn check_sink_names(key: &str, names: &[String], declared: &[String], errors: &mut ValidationErrors) {
    for name in names.iter().filter(|name| !declared.contains(name)) {
        errors.add(key, no_such_sink(name, declared));
    }
}

/// Checks that the alerts of each job reach a sink. Returns the warnings.
pub(super) fn check_routes(jobs: &[Parsed], config: &Config, declared: &[String], problems: &mut Problems) -> Problems {
    let mut all_warnings = Problems::default();
    for Parsed { profile, enabled, table } in jobs {
        let mut errors = ValidationErrors::default();
        let mut warnings = ValidationErrors::default();
        if let Some(names) = &profile.sinks {
            check_sink_names("sinks", names, declared, &mut errors);
        }
        check_sink_names("also_sinks", &profile.also_sinks, declared, &mut errors);

        // With a sink misnamed or unreadable, where alerts would go is not known.
        let are_routes_known = errors.0.is_empty() && declared.len() == config.sinks.len();
        if *enabled && are_routes_known {
            check_levels(profile, config, &mut errors, &mut warnings);
        }

        table.report(errors, problems);
        table.report(warnings, &mut all_warnings);
    }
    all_warnings
}

/// Checks that each level that a job can raise reaches a sink.
fn check_levels(profile: &Profile, config: &Config, errors: &mut ValidationErrors, warnings: &mut ValidationErrors) {
    let job = &profile.name;
    let mut checked = HashSet::new();
    for (key, level) in profile.levels() {
        if !checked.insert(level) {
            continue;
        }
        let event = match key {
            LevelKey::Level | LevelKey::UnknownLevel => Event::Opened,
            LevelKey::Escalate => Event::Escalated,
        };

        let sinks = config.route(profile, level, None);
        if !sinks.iter().any(|sink| sink.wants(event, Verdict::Fail)) {
            errors.add(key.name(), unrouted_level(job, key, level, config));
        } else if !sinks.iter().any(|sink| sink.wants(event, Verdict::Unknown)) {
            let warning = format!("`{job}` reaches only sinks that act, so nobody would hear if it went blind");
            warnings.add("sinks", warning);
        }
    }
}

fn unrouted_level(job: &str, key: LevelKey, level: Level, config: &Config) -> String {
    let when = match key {
        LevelKey::UnknownLevel => " (its `unknown_level`, for subjects that it cannot verify)",
        LevelKey::Level | LevelKey::Escalate => "",
    };
    let fix = if config.sinks.is_empty() {
        "add a [sinks.NAME] table".into()
    } else {
        format!("add {level} to a sink's `levels`, or name one in the job's `sinks`")
    };
    format!("`{job}` can raise {level}{when}, and no sink would get it; {fix}")
}

/// Checks that `depends_on` names only jobs that exist, and never goes in a circle.
pub(super) fn check_dependencies(jobs: &[Parsed], declared: &HashSet<&str>, problems: &mut Problems) {
    let mut search = CycleSearch {
        profiles: jobs.iter().map(|job| (&*job.profile.name, &*job.profile)).collect(),
        path: Vec::new(),
        visited: HashSet::new(),
    };

    for Parsed { profile, table, .. } in jobs {
        let mut errors = ValidationErrors::default();
        for dependency in &profile.depends_on {
            let target = dependency.job.as_str();
            if !declared.contains(target) {
                let hint = did_you_mean(target, declared.iter().copied());
                errors.add("depends_on", format!("no job `{target}`{hint}"));
            }
        }
        if let Some(cycle) = search.find_from(&profile.name) {
            errors.add("depends_on", format!("`depends_on` goes in a circle: {}", cycle.join(" -> ")));
        }
        table.report(errors, problems);
    }
}

/// A depth-first search along `depends_on`.
struct CycleSearch<'a> {
    profiles: HashMap<&'a str, &'a Profile>,
    /// The jobs that lead to the one being searched.
    path: Vec<&'a str>,
    /// The jobs that have been searched from, so that each cycle is reported once.
    visited: HashSet<&'a str>,
}

impl<'a> CycleSearch<'a> {
    /// Returns the names along a cycle, with the first one again at the end.
    fn find_from(&mut self, name: &'a str) -> Option<Vec<&'a str>> {
        if let Some(start) = self.path.iter().position(|step| *step == name) {
            return Some([&self.path[start..], &[name]].concat());
        }
        let profile = *self.profiles.get(name)?;
        if !self.visited.insert(name) {
            return None;
        }

        self.path.push(name);
        let cycle = profile.depends_on.iter().find_map(|dependency| self.find_from(&dependency.job));
        self.path.pop();
        cycle
    }
}
