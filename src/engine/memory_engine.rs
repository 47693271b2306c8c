//! The engine without its store and its clock: jobs' states in memory, and their alerts as values.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use parking_lot::Mutex;

use super::{
    alerting::Alerting,
    audit::{self, Evidence, MissingAnswer},
    draft::JobDraft,
    holds::{Due, Holds},
    running::Slot,
};
use crate::{
    config::{Config, Job, Profile},
    incidents::{JobState, Silence},
    model::{Alert, Finding, Tally, Time, Verdict},
};

pub struct MemoryEngine {
    config: Arc<Config>,
    holds: Mutex<Holds>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    jobs: HashMap<Arc<str>, JobInMemory>,
    incident_count: i64,
    alerts: Vec<RoutedAlert>,
    ended_incidents: Vec<i64>,
}

#[derive(Default)]
struct JobInMemory {
    job_state: Arc<tokio::sync::Mutex<JobState>>,
    last_tally: Tally,
    /// The findings of the last run that were no pass.
    last_troubles: Vec<Finding>,
    /// Every subject that a run has listed, even if only to leave it out.
    listed: HashSet<String>,
}

/// An alert, with the sinks that it is queued for.
pub struct RoutedAlert {
    pub alert: Alert,
    pub incident: i64,
    /// Each sink's name, and whether this is the first that it hears of the incident.
    pub sinks: Vec<(String, bool)>,
}

impl MemoryEngine {
    pub fn new(config: Arc<Config>) -> MemoryEngine {
        MemoryEngine { config, holds: Mutex::new(Holds::new(Vec::new())), state: Mutex::default() }
    }

    /// Begins a change to a job. The job's last draft must have been committed or dropped.
    pub fn begin(&self, job: &Arc<str>, now: Time) -> JobDraft<'_> {
        let job_state = self.state.lock().jobs.entry(job.clone()).or_default().job_state.clone();
        let job_state = job_state.try_lock_owned().expect("a job has one draft at a time");
        JobDraft::new(&self.holds, job_state, self.config.clone(), now)
    }

    /// Keeps a draft's alerts for `take_alerts`.
    pub fn commit(&self, mut draft: JobDraft<'_>, profile: &Profile) {
        let mut state = self.state.lock();
        let first_id = state.incident_count + 1;
        state.incident_count += draft.incident_ids.count() as i64;
        draft.incident_ids.replace(first_id, &mut draft.job_state, &mut draft.changes);
        self.holds.lock().note_state(profile, &draft.job_state, &self.config, draft.now);

        let alerting = Alerting { profile, config: &self.config, now: draft.now };
        for mut change in draft.changes {
            state.ended_incidents.extend(change.ended.as_ref().map(|ended| ended.incident.id));
            let Some(mut notice) = change.notice.take() else { continue };
            let alert = alerting.make_alert(&mut notice, change.subject());
            state.alerts.push(RoutedAlert { alert, incident: notice.incident, sinks: notice.sinks });
        }
    }

    /// Runs a job on the given evidence. Returns when the run is to be followed up, if that is before its next slot.
    pub fn run(&self, job: &Job, slot: Slot, evidence: &Evidence, now: Time) -> Result<Option<Time>, MissingAnswer> {
        let profile = &job.profile;
        let mut draft = self.begin(&profile.name, now);
        let coverage = slot.coverage(self.state.lock().jobs[&profile.name].last_tally);
        let outcome = audit::run_on(evidence, job, &self.config, now, draft.job_state(), coverage)?;

        let tally = outcome.tally();
        if let Some(in_memory) = self.state.lock().jobs.get_mut(&profile.name) {
            in_memory.last_tally = tally;
            for subject in outcome.findings().filter_map(|finding| finding.subject.as_ref()).chain(&outcome.excluded) {
                if !in_memory.listed.contains(subject) {
                    in_memory.listed.insert(subject.clone());
                }
            }
            in_memory.last_troubles =
                outcome.findings().filter(|found| found.verdict != Verdict::Pass).cloned().collect();
        }
        draft.settle(profile, outcome, now);
        let retry_at = draft.job_state().retry_at(tally, &profile.policy, now, slot.next);
        self.commit(draft, profile);
        Ok(retry_at)
    }

    /// Returns the summary of the last run's finding about a subject, or about the whole job, unless that was a pass.
    pub fn trouble_with(&self, job: &str, subject: Option<&str>) -> Option<String> {
        let state = self.state.lock();
        let finding =
            state.jobs.get(job)?.last_troubles.iter().find(|finding| finding.subject.as_deref() == subject)?;
        Some(finding.summary.clone())
    }

    /// Tells whether any run of the job has listed this subject.
    pub fn has_listed(&self, job: &str, subject: &str) -> bool {
        self.state.lock().jobs.get(job).is_some_and(|in_memory| in_memory.listed.contains(subject))
    }

    pub fn add_silence(&self, silence: Silence) {
        let now = silence.from;
        self.holds.lock().silences.add(silence, now);
    }

    /// Lists the jobs that need attention now, between their runs.
    pub fn due(&self, now: Time) -> Due {
        self.holds.lock().take_due(&self.config, now, |_| false)
    }

    pub fn has_open_incidents(&self) -> bool {
        self.holds.lock().has_agendas()
    }

    /// Returns the first time after `now` at which an alert comes due or a silence ends.
    pub fn next_change(&self, now: Time) -> Option<Time> {
        self.holds.lock().next_change(now)
    }

    /// Returns the alerts that were raised since the last call, and the incidents that have ended since.
    pub fn take_alerts(&self) -> (Vec<RoutedAlert>, Vec<i64>) {
        let mut state = self.state.lock();
        (std::mem::take(&mut state.alerts), std::mem::take(&mut state.ended_incidents))
    }
}
