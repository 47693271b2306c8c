//! Checks across tables: sinks, jobs and people that are named, levels that go nowhere, cycles and former names.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::{
    job::{Parsed, check_name},
    loaded::Config,
    place::Place,
    problem::Problems,
    profile::{LevelKey, Profile},
};
use crate::model::{
    Event, JobId, Level, Verdict,
    setting::ValidationErrors,
    text::{clip, did_you_mean, suggest},
};

/// The most links in a chain of `depends_on`. Jobs that are due together run one after another along it.
const MAX_CHAIN: usize = 1000;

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

/// Warns of conditions that read a field which their probe never gives.
pub(super) fn warn_of_unknown_fields(jobs: &[Parsed], config: &mut Config) {
    for Parsed { profile, table, .. } in jobs {
        let mut warnings = ValidationErrors::default();
        match JobId::parse(&profile.name) {
            JobId::Job(name) => {
                if let Some(job) = config.jobs.get(name).or_else(|| config.disabled.get(name)?.as_ref()) {
                    job.audit.warn(&mut warnings);
                }
            }
            JobId::Task(name) => {
                if let Some(task) = config.tasks.get(name) {
                    task.contract.warn(&mut warnings);
                }
            }
        }
        table.report(warnings, &mut config.warnings);
    }
}

/// Warns of sinks that act and that nothing names. Such a sink gets no alert by its `levels`, so it would never run.
pub(super) fn warn_of_unused_sinks(jobs: &[Parsed], places: &[(String, Place)], config: &mut Config) {
    let profiles = jobs.iter().map(|job| &job.profile).chain([&config.review_profile]);
    let mut named: HashSet<&String> = HashSet::new();
    for profile in profiles {
        named.extend(profile.sinks.iter().flatten().chain(&profile.also_sinks));
    }
    named.extend(config.summaries.values().flat_map(|summary| summary.sinks.iter()));

    for (name, place) in places {
        if config.sinks.get(name).is_some_and(|sink| sink.acts()) && !named.contains(name) {
            let warning = format!(
                "the sink `{name}` acts, and no job names it, so it never runs; name it in a job's `also_sinks`"
            );
            config.warnings.add(place, warning);
        }
    }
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

/// Checks that the sinks of each job can address the people whom its escalation notifies.
pub(super) fn check_notified_people(jobs: &[Parsed], config: &mut Config, problems: &mut Problems) {
    for Parsed { profile, table, .. } in jobs.iter().filter(|job| job.enabled) {
        let names: Vec<_> = profile.policy.escalate.iter().flat_map(|step| step.notify.iter()).collect();
        if names.is_empty() {
            continue;
        }
        let mut errors = ValidationErrors::default();
        let mut warnings = ValidationErrors::default();

        let mut services = BTreeMap::new();
        for sink in profile.levels().flat_map(|(_, level)| config.route(profile, level, None)) {
            if let Some(service) = sink.channel.service().filter(|_| sink.wants(Event::Escalated, Verdict::Fail)) {
                services.insert(&sink.name, service);
            }
        }
        for name in names {
            let reach = |(sink, service): (&&String, &_)| config.team.check_reach(name, sink, *service);
            if let Err(problem) = config.team.check_name(name).and_then(|()| services.iter().try_for_each(reach)) {
                errors.add("escalate", problem);
            }
        }
        if services.is_empty() {
            let job = &profile.name;
            warnings.add("escalate", format!("none of the sinks of `{job}` can address the people in `notify`"));
        }

        table.report(errors, problems);
        table.report(warnings, &mut config.warnings);
    }
}

/// Checks the keys that name other jobs: `depends_on` and `renamed_from`.
pub(super) fn check_dependencies(jobs: &[Parsed], declared: &HashSet<&str>, problems: &mut Problems) {
    let mut search = ChainSearch {
        profiles: jobs.iter().map(|job| (&*job.profile.name, &*job.profile)).collect(),
        visits: HashMap::new(),
    };
    let mut successors = HashMap::new();

    for job in jobs {
        let profile = &job.profile;
        let mut errors = ValidationErrors::default();
        for dependency in &profile.depends_on {
            let target = dependency.job.as_str();
            if !declared.contains(target) {
                let hint = did_you_mean(target, declared.iter().copied());
                errors.add("depends_on", format!("no job `{target}`{hint}"));
            }
        }
        if let Some(cycle) = search.search_from(profile) {
            let cycle = cycle.join(" -> ");
            errors.add("depends_on", format!("`depends_on` goes in a circle: {}", clip(&cycle, 500)));
        }
        // Only the job at which a chain passes the limit is reported, and not the thousands that may follow it.
        if search.visits.get(&*profile.name) == Some(&Visit::Done { links: MAX_CHAIN + 1 }) {
            errors.add("depends_on", format!("a chain of `depends_on` may have at most {MAX_CHAIN} links"));
        }
        job.table.report(errors, problems);
        check_former_names(job, declared, &mut successors, problems);
    }
}

/// Checks that each former name of a job is free. `successors` has the job that has claimed each name so far.
fn check_former_names<'a>(
    job: &'a Parsed,
    declared: &HashSet<&str>,
    successors: &mut HashMap<&'a str, &'a str>,
    problems: &mut Problems,
) {
    let name = &*job.profile.name;
    let place = &job.table.get("renamed_from").unwrap_or(&job.table).place;
    for former in &job.profile.renamed_from {
        let is_task = JobId::parse(name).task().is_some();
        check_name(if is_task { JobId::parse(former).name() } else { former }, place, problems);

        if former == name {
            problems.add(place, format!("`{name}` cannot be renamed from itself"));
        } else if declared.contains(former.as_str()) {
            problems.add(place, format!("`{former}` is still in the configuration; remove it, or `renamed_from`"));
        } else if let Some(other) = successors.insert(former, name).filter(|other| *other != name) {
            problems.add(place, format!("`{other}` is renamed from `{former}` too, and only one can have its state"));
        }
    }
}

/// A depth-first search along `depends_on`. It follows each link once, and keeps its path on the heap.
struct ChainSearch<'a> {
    profiles: HashMap<&'a str, &'a Profile>,
    visits: HashMap<&'a str, Visit>,
}

#[derive(Clone, Copy, PartialEq)]
enum Visit {
    OnPath,
    /// The job has been searched, and the longest chain that starts at it has this many links.
    Done {
        links: usize,
    },
}

/// A job on the search's path.
struct Step<'a> {
    profile: &'a Profile,
    /// How many of its dependencies have been dealt with.
    searched: usize,
    longest_chain: usize,
}

impl<'a> ChainSearch<'a> {
    /// Searches what has not been searched yet of all that a job depends on.
    /// Returns the names along the first cycle that it finds, with the first one again at the end.
    fn search_from(&mut self, start: &'a Profile) -> Option<Vec<&'a str>> {
        let mut cycle = None;
        let mut path = Vec::new();
        if !self.visits.contains_key(&*start.name) {
            path.push(self.enter(start));
        }

        while let Some(step) = path.last_mut() {
            let Some(dependency) = step.profile.depends_on.get(step.searched) else {
                self.visits.insert(&step.profile.name, Visit::Done { links: step.longest_chain });
                path.pop();
                continue;
            };
            let target = dependency.job.as_str();
            match (self.visits.get(target), self.profiles.get(target)) {
                // This link is looked at again once its target is done.
                (None, Some(&profile)) => path.push(self.enter(profile)),
                (None, None) => step.searched += 1,
                (Some(Visit::Done { links }), _) => {
                    step.longest_chain = step.longest_chain.max(links + 1);
                    step.searched += 1;
                }
                (Some(Visit::OnPath), _) => {
                    step.searched += 1;
                    let names = path.iter().map(|step| &*step.profile.name);
                    cycle.get_or_insert_with(|| names.skip_while(|name| *name != target).chain([target]).collect());
                }
            }
        }
        cycle
    }

    fn enter(&mut self, profile: &'a Profile) -> Step<'a> {
        self.visits.insert(&profile.name, Visit::OnPath);
        Step { profile, searched: 0, longest_chain: 0 }
    }
}
