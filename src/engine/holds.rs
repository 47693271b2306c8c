//! What holds a job's alerts back, and when each job next needs attention between its runs. Nothing here does I/O.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use super::{alerting::Alerting, silences::Silences};
use crate::{
    config::{Config, Profile, TASK_KIND},
    incidents::{Dependency, JobState, ProvisionalIds, Silence},
    model::Time,
};

pub struct Holds {
    pub(super) silences: Silences,
    failing_dependencies: HashSet<Dependency>,
    recovered_at: HashMap<Dependency, Time>,
    /// For each job that has dependencies: when its last recorded run began.
    last_run_began: HashMap<Arc<str>, Time>,
    /// For each job that has an open incident.
    agendas: HashMap<Arc<str>, Agenda>,
}

/// When to look at a job's open incidents again.
#[derive(Default)]
struct Agenda {
    next_alert_at: Option<Time>,
    /// The hold that is keeping an alert back. When the job's hold changes, that alert may be free.
    withheld_by: Option<Hold>,
    /// The sinks that are outside their `hours`, while an incident's clocks wait for one to open.
    closed_sinks: Vec<String>,
}

impl Agenda {
    fn has_sink_opened(&self, config: &Config, now: Time) -> bool {
        self.closed_sinks.iter().filter_map(|name| config.sinks.get(name)).any(|sink| config.is_open(sink, now))
    }
}

/// Which of a job's alerts are held back at one moment.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Hold {
    everything: bool,
    subjects: HashSet<String>,
}

/// The jobs that need attention now.
#[derive(Default)]
pub struct Due {
    /// The jobs that may have a reminder, an escalation or a held alert to send.
    pub send_due: Vec<Arc<str>>,
    /// The jobs to run now, because what they depend on has recovered.
    pub run: Vec<Arc<str>>,
}

impl Hold {
    pub fn covers(&self, subject: Option<&str>) -> bool {
        self.everything || subject.is_some_and(|subject| self.subjects.contains(subject))
    }
}

impl Holds {
    pub fn new(silences: Vec<Silence>) -> Holds {
        Holds {
            silences: silences.into_iter().collect(),
            failing_dependencies: HashSet::new(),
            recovered_at: HashMap::new(),
            last_run_began: HashMap::new(),
            agendas: HashMap::new(),
        }
    }

    pub fn note_run(&mut self, profile: &Profile, began: Time) {
        if !profile.depends_on.is_empty() {
            self.last_run_began.insert(profile.name.clone(), began);
        }
    }

    /// Whether the job last ran before one of its dependencies recovered. What it saw then has probably passed
    /// with the dependency, so its alerts wait until it has run again.
    fn has_stale_evidence(&self, profile: &Profile) -> bool {
        // roundsman does not run a task, so it cannot have a task run again.
        if profile.kind == TASK_KIND || profile.depends_on.is_empty() {
            return false;
        }
        // After a start, nothing says when the dependency recovered.
        let Some(began) = self.last_run_began.get(&profile.name) else { return true };
        let mut recoveries = profile.depends_on.iter().filter_map(|dependency| self.recovered_at.get(dependency));
        recoveries.any(|recovered| began < recovered)
    }

    fn has_failing_dependency(&self, profile: &Profile) -> bool {
        profile.depends_on.iter().any(|dependency| self.failing_dependencies.contains(dependency))
    }

    /// The hold on a job now: from silences, its `mute` windows and its dependencies.
    pub fn on(&self, profile: &Profile, config: &Config, now: Time) -> Hold {
        let is_muted = !profile.mute.is_empty() && config.hours(&profile.mute, profile.zone).contains(now);
        let everything = is_muted || self.has_failing_dependency(profile) || self.has_stale_evidence(profile);
        let mut hold = Hold { everything, subjects: HashSet::new() };
        for silence in self.silences.that_may_cover(&profile.name) {
            if silence.is_active(now) && silence.covers(&profile.name, &profile.labels) {
                hold.everything |= silence.subject.is_none();
                hold.subjects.extend(silence.subject.clone());
            }
        }
        hold
    }

    /// Takes in a job's stored state: for the jobs that depend on it, and for its own next alert.
    pub fn note_state(&mut self, profile: &Profile, job_state: &JobState, config: &Config, now: Time) {
        for dependency in config.depended_on.get(&*profile.name).into_iter().flatten() {
            if job_state.is_failing(dependency.subject.as_deref()) {
                self.failing_dependencies.insert(dependency.clone());
            } else if self.failing_dependencies.remove(dependency) {
                self.recovered_at.insert(dependency.clone(), now);
            }
        }

        if job_state.has_open_incidents() {
            let agenda = self.agenda_of(profile, job_state, config, now);
            self.agendas.insert(profile.name.clone(), agenda);
        } else {
            self.agendas.remove(&profile.name);
        }
    }

    fn agenda_of(&self, profile: &Profile, job_state: &JobState, config: &Config, now: Time) -> Agenda {
        let hold = self.on(profile, config, now);
        let outlook = Alerting { profile, config, now }.with_context(
            |subject| hold.covers(subject),
            &ProvisionalIds::default(),
            |context| job_state.outlook(context),
        );
        let awaited_sinks = config.sinks.values().filter(|sink| outlook.awaits_hours && !config.is_open(sink, now));
        Agenda {
            next_alert_at: outlook.next_at,
            withheld_by: outlook.is_withheld.then_some(hold),
            closed_sinks: awaited_sinks.map(|sink| sink.name.clone()).collect(),
        }
    }

    /// Whether any job has an open incident, and so may need attention between its runs.
    pub fn has_agendas(&self) -> bool {
        !self.agendas.is_empty()
    }

    /// Returns the first time after `now` at which an alert comes due or a silence ends.
    pub fn next_change(&self, now: Time) -> Option<Time> {
        let alerts = self.agendas.values().filter_map(|agenda| agenda.next_alert_at);
        alerts.chain(self.silences.current(now).map(|silence| silence.until)).filter(|time| *time > now).min()
    }

    /// Has the next `take_due` list the job, whatever its agenda was.
    pub fn check_again(&mut self, job: &Arc<str>, now: Time) {
        self.agendas.insert(job.clone(), Agenda { next_alert_at: Some(now), ..Agenda::default() });
    }

    /// Lists the jobs that need attention, except those that `must_wait`.
    pub fn take_due(&mut self, config: &Config, now: Time, must_wait: impl Fn(&str) -> bool) -> Due {
        let mut due = Due::default();
        for (name, agenda) in &self.agendas {
            let Some(profile) = config.profile(name) else { continue };
            if must_wait(name) {
                continue;
            }
            let has_hold_changed =
                agenda.withheld_by.as_ref().is_some_and(|hold| *hold != self.on(profile, config, now));
            let waits_only_for_a_run = || self.has_stale_evidence(profile) && !self.has_failing_dependency(profile);
            let has_time_come = agenda.next_alert_at.is_some_and(|time| time <= now);
            if has_hold_changed || has_time_come || agenda.has_sink_opened(config, now) {
                due.send_due.push(name.clone());
            } else if agenda.withheld_by.is_some() && waits_only_for_a_run() {
                due.run.push(name.clone());
            }
        }
        // A job must not be listed twice while its alerts are being sent. That transaction gives it a new agenda.
        for name in &due.send_due {
            self.agendas.remove(name);
        }
        due
    }
}
