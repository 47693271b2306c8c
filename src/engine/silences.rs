//! The silences in memory, indexed by their job, so that a job's hold costs the same however many others are silenced.

use std::collections::HashMap;

use crate::{incidents::Silence, model::Time};

#[derive(Default)]
pub(super) struct Silences {
    /// The silences that name a job, by that job.
    of_one_job: HashMap<String, Vec<Silence>>,
    /// The silences that choose jobs by their labels, or cover all.
    of_many_jobs: Vec<Silence>,
}

impl FromIterator<Silence> for Silences {
    fn from_iter<I: IntoIterator<Item = Silence>>(all: I) -> Silences {
        let mut silences = Silences::default();
        for silence in all {
            silences.group_of(silence.job.as_deref()).push(silence);
        }
        silences
    }
}

impl Silences {
    fn group_of(&mut self, job: Option<&str>) -> &mut Vec<Silence> {
        match job {
            Some(job) => self.of_one_job.entry(job.to_owned()).or_default(),
            None => &mut self.of_many_jobs,
        }
    }

    /// Adds a silence, unless a read of the store has already done so. It also forgets those of its job that have ended.
    pub fn add(&mut self, silence: Silence, now: Time) {
        let group = self.group_of(silence.job.as_deref());
        group.retain(|earlier| earlier.until > now && earlier.id != silence.id);
        group.push(silence);
    }

    pub fn remove(&mut self, silence: &Silence) {
        self.group_of(silence.job.as_deref()).retain(|other| other.id != silence.id);
    }

    /// Lists the silences that name this job, or no job. Some may have ended.
    pub fn that_may_cover(&self, job: Option<&str>) -> impl Iterator<Item = &Silence> {
        job.and_then(|job| self.of_one_job.get(job)).into_iter().flatten().chain(&self.of_many_jobs)
    }

    /// Lists the silences that have not ended, in no order.
    pub fn current(&self, now: Time) -> impl Iterator<Item = &Silence> {
        self.of_one_job.values().flatten().chain(&self.of_many_jobs).filter(move |silence| silence.until > now)
    }
}
