//! What is holding alerts back, and when each job next needs attention between its runs.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use crate::{
    config::{Config, Profile, TASK_KIND},
    incidents::{Dependency, JobState, Silence},
    model::Time,
};

pub struct Holds {
    silences: Vec<Silence>,
    failing: HashSet<Dependency>,
    recovered_at: HashMap<Dependency, Time>,
    /// When each dependent job's last recorded run began.
    evidence_from: HashMap<Arc<str>, Time>,
    /// Only jobs with open incidents are here.
    agendas: HashMap<Arc<str>, Agenda>,
}

struct Agenda {
    next_nudge: Option<Time>,
    /// The hold under which something is being kept back.
    withheld_by: Option<Hold>,
}

/// What holds a job's alerts at one moment.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Hold {
    everything: bool,
    subjects: Vec<String>,
}

#[derive(Default)]
pub struct Due {
    pub send_due: Vec<Arc<str>>,
    pub run: Vec<Arc<str>>,
}

impl Hold {
    pub fn covers(&self, subject: Option<&str>) -> bool {
        self.everything || subject.is_some_and(|subject| self.subjects.iter().any(|held| held == subject))
    }
}

impl Holds {
    pub fn new(silences: Vec<Silence>) -> Holds {
        Holds {
            silences,
            failing: HashSet::new(),
            recovered_at: HashMap::new(),
            evidence_from: HashMap::new(),
            agendas: HashMap::new(),
        }
    }

    pub fn silences(&mut self, now: Time) -> Vec<Silence> {
        self.silences.retain(|silence| silence.until > now);
        self.silences.clone()
    }

    pub fn set_silences(&mut self, silences: Vec<Silence>) {
        self.silences = silences;
    }

    pub fn note_run(&mut self, profile: &Profile, began: Time) {
        if !profile.depends_on.is_empty() {
            self.evidence_from.insert(profile.name.clone(), began);
        }
    }

    /// What a job saw while its dependency was down has probably passed with it, so it must look again.
    fn has_stale_evidence(&self, profile: &Profile) -> bool {
        // A task is not run by us, so it cannot be asked to look again.
        if profile.kind == TASK_KIND {
            return false;
        }
        // After a start, nothing says when the dependency recovered.
        let Some(seen) = self.evidence_from.get(&profile.name) else { return !profile.depends_on.is_empty() };
        profile
            .depends_on
            .iter()
            .filter_map(|dependency| self.recovered_at.get(dependency))
            .any(|recovered| seen < recovered)
    }

    fn has_failing_dependency(&self, profile: &Profile) -> bool {
        profile.depends_on.iter().any(|dependency| self.failing.contains(dependency))
    }

    pub fn on(&self, profile: &Profile, config: &Config, now: Time) -> Hold {
        let silences = self
            .silences
            .iter()
            .filter(|silence| silence.is_active(now) && silence.covers(&profile.name, &profile.labels));
        let everything = silences.clone().any(|silence| silence.subject.is_none())
            || (!profile.mute.is_empty() && config.hours(&profile.mute, profile.zone).contains(now))
            || self.has_failing_dependency(profile)
            || self.has_stale_evidence(profile);
        Hold { everything, subjects: silences.filter_map(|silence| silence.subject.clone()).collect() }
    }

    /// Takes in a job's state after a step.
    pub fn note(&mut self, profile: &Profile, job_state: &JobState, config: &Config, now: Time) {
        for dependency in config.depended_on.get(&*profile.name).into_iter().flatten() {
            if job_state.is_failing(dependency.subject.as_deref()) {
                self.failing.insert(dependency.clone());
            } else if self.failing.remove(dependency) {
                self.recovered_at.insert(dependency.clone(), now);
            }
        }
        let (next_nudge, overdue) = job_state.agenda(&profile.policy, now);
        if next_nudge.is_none() && !overdue {
            self.agendas.remove(&profile.name);
            return;
        }
        // What is overdue and not held, as after a restart, is due at once.
        let hold = self.on(profile, config, now);
        let is_free = overdue && job_state.has_due(&profile.policy, now, |subject| !hold.covers(subject));
        self.agendas.insert(
            profile.name.clone(),
            Agenda { next_nudge: if is_free { Some(now) } else { next_nudge }, withheld_by: overdue.then_some(hold) },
        );
    }

    pub fn take_due(&mut self, config: &Config, now: Time, is_catching_up: impl Fn(&str) -> bool) -> Due {
        let mut due = Due::default();
        for (name, agenda) in &self.agendas {
            // What was open before the downtime may have passed during it.
            let Some(profile) = config.profile(name).filter(|_| !is_catching_up(name)) else { continue };
            let hold_changed = agenda.withheld_by.as_ref().is_some_and(|hold| *hold != self.on(profile, config, now));
            if hold_changed || agenda.next_nudge.is_some_and(|time| time <= now) {
                due.send_due.push(name.clone());
            } else if agenda.withheld_by.is_some()
                && self.has_stale_evidence(profile)
                && !self.has_failing_dependency(profile)
            {
                due.run.push(name.clone());
            }
        }
        // Tending puts them back.
        due.send_due.iter().for_each(|name| drop(self.agendas.remove(name)));
        due
    }
}
