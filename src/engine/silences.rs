//! The silences in memory, indexed by their job and subject, so that one costs the same however many others there are.

use std::collections::HashMap;

use crate::{incidents::Silence, model::Time};

/// Silences by the subject that they name, if they name one.
type BySubject = HashMap<Option<String>, Vec<Silence>>;

#[derive(Default)]
pub(super) struct Silences {
    /// The silences that name a job, by that job.
    of_one_job: HashMap<String, BySubject>,
    /// The silences that choose jobs by their labels, or cover all.
    of_many_jobs: BySubject,
    /// How many more are added before those that have ended are forgotten.
    additions_until_pruning: usize,
}

impl FromIterator<Silence> for Silences {
    fn from_iter<I: IntoIterator<Item = Silence>>(all: I) -> Silences {
        let mut silences = Silences::default();
        for silence in all {
            silences.like(&silence).push(silence);
            silences.additions_until_pruning += 1;
        }
        silences
    }
}

impl Silences {
    /// Returns the silences that name the same job and subject as this one. Some may have ended.
    pub fn like(&mut self, silence: &Silence) -> &mut Vec<Silence> {
        let by_subject = match &silence.job {
            Some(job) => self.of_one_job.entry(job.clone()).or_default(),
            None => &mut self.of_many_jobs,
        };
        by_subject.entry(silence.subject.clone()).or_default()
    }

    pub fn add(&mut self, silence: Silence, now: Time) {
        match self.additions_until_pruning.checked_sub(1) {
            Some(left) => self.additions_until_pruning = left,
            None => *self = self.current(now).cloned().collect(),
        }
        // A read of the store may have brought it here already.
        self.remove(&silence);
        self.like(&silence).push(silence);
    }

    pub fn remove(&mut self, silence: &Silence) {
        self.like(silence).retain(|other| other.id != silence.id);
    }

    /// Lists the silences that name this job, or no job. Some may have ended.
    pub fn that_may_cover(&self, job: &str) -> impl Iterator<Item = &Silence> {
        self.of_one_job.get(job).into_iter().chain([&self.of_many_jobs]).flat_map(HashMap::values).flatten()
    }

    /// Lists the silences that have not ended, in no order.
    pub fn current(&self, now: Time) -> impl Iterator<Item = &Silence> {
        let all = self.of_one_job.values().chain([&self.of_many_jobs]).flat_map(HashMap::values).flatten();
        all.filter(move |silence| silence.until > now)
    }
}
