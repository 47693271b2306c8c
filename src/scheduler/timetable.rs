//! Keeps track of when each job is next due, without any I/O.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use crate::{config::Job, engine::Slot, model::Time};

/// A run that is to start now.
pub struct DueRun {
    pub job: Arc<Job>,
    pub slot: Slot,
}

struct ScheduledJob {
    job: Arc<Job>,
    next_due: Time,
}

#[derive(Default)]
pub struct Timetable {
    jobs: HashMap<Arc<str>, ScheduledJob>,
    /// The jobs' names, in the order in which they come due.
    queue: BTreeSet<(Time, Arc<str>)>,
    /// The few jobs whose last run left something unknown, with when that is tried again.
    retries: HashMap<Arc<str>, Time>,
}

/// Keeps a due time between now and the schedule's next slot, whatever the clock has done.
fn clamp_to_next_slot(job: &Job, due: Time, now: Time) -> Time {
    let next_slot = job.schedule.next(now, now, job.profile.zone);
    due.clamp(now, next_slot)
}

impl Timetable {
    /// Replaces the jobs. An unchanged job keeps its due time, which after a restart comes from `stored_due`.
    /// A new or changed job, and one that missed slots, is due now.
    pub fn set_jobs<'a>(
        &mut self,
        jobs: impl Iterator<Item = &'a Arc<Job>>,
        now: Time,
        stored_due: impl Fn(&Job) -> Option<Time>,
    ) {
        let mut scheduled = HashMap::new();
        for job in jobs {
            let next_due = match self.jobs.get(&job.profile.name) {
                Some(old) if old.job.fingerprint == job.fingerprint => old.next_due,
                Some(_) => now,
                None => stored_due(job).map_or(now, |due| clamp_to_next_slot(job, due, now)),
            };
            scheduled.insert(job.profile.name.clone(), ScheduledJob { job: job.clone(), next_due });
        }

        self.jobs = scheduled;
        self.retries.retain(|name, _| self.jobs.contains_key(name));
        self.rebuild_queue();
    }

    /// Forgets a job that another instance has been running, so that the next `set_jobs` uses its stored due time.
    pub fn forget(&mut self, job: &str) {
        self.jobs.remove(job);
    }

    /// Brings due times forward, so that jobs do not stand still until the clock is back where it was.
    pub fn clock_went_back(&mut self, now: Time) {
        for scheduled in self.jobs.values_mut() {
            scheduled.next_due = clamp_to_next_slot(&scheduled.job, scheduled.next_due, now);
        }
        for retry_at in self.retries.values_mut() {
            *retry_at = now.min(*retry_at);
        }
        self.rebuild_queue();
    }

    fn rebuild_queue(&mut self) {
        self.queue = self.jobs.iter().map(|(name, scheduled)| (scheduled.next_due, name.clone())).collect();
    }

    pub fn next_due(&self) -> Option<Time> {
        self.queue.first().map(|(due, _)| *due)
    }

    /// Returns one run for each job that is due, however many slots it has missed, and moves it to its next slot.
    pub fn take_due(&mut self, now: Time) -> Vec<DueRun> {
        let mut runs = Vec::new();
        while let Some((due, name)) = self.pop_due(now) {
            let Some(scheduled) = self.jobs.get_mut(&name) else { continue };
            let job = scheduled.job.clone();
            let next = job.schedule.next(due, now, job.profile.zone);

            scheduled.next_due = next;
            self.queue.insert((next, name));
            runs.push(DueRun { job, slot: Slot { due, next, is_retry: false } });
        }
        runs
    }

    fn pop_due(&mut self, now: Time) -> Option<(Time, Arc<str>)> {
        if self.next_due()? <= now { self.queue.pop_first() } else { None }
    }

    pub fn set_retry(&mut self, job: &Arc<str>, retry_at: Option<Time>) {
        match retry_at {
            Some(retry_at) => self.retries.insert(job.clone(), retry_at),
            None => self.retries.remove(job),
        };
    }

    pub fn next_retry(&self) -> Option<Time> {
        self.retries.values().copied().min()
    }

    /// Removes and returns the retries that are due. A retry does not move its job's next slot.
    pub fn take_retries(&mut self, now: Time) -> Vec<DueRun> {
        let mut runs = Vec::new();
        for (name, due) in self.retries.extract_if(|_, due| *due <= now) {
            if let Some(scheduled) = self.jobs.get(&name) {
                let slot = Slot { due, next: scheduled.next_due, is_retry: true };
                runs.push(DueRun { job: scheduled.job.clone(), slot });
            }
        }
        runs
    }

    /// Returns a run outside the job's schedule, which does not move its next slot.
    pub fn extra_run(&self, job: &str, now: Time) -> Option<DueRun> {
        let scheduled = self.jobs.get(job)?;
        let slot = Slot { due: now, next: scheduled.next_due, is_retry: false };
        Some(DueRun { job: scheduled.job.clone(), slot })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{config::tests::load_text, testing::at};

    fn time(clock: &str) -> Time {
        at(&format!("2027-01-05 {clock}"))
    }

    /// Gives the timetable a job for each (name, schedule).
    fn set_jobs(timetable: &mut Timetable, schedules: &[(&str, &str)], now: &str, stored_due: Option<&str>) {
        let mut text = "timezone = 'UTC'\n[sinks.log]\nkind = 'log'\n".to_owned();
        for (name, schedule) in schedules {
            text += &format!("[jobs.{name}]\nkind = 'stuck'\nschedule = '{schedule}'\n");
            text += "source = { kind = 'inline', items = [] }\n";
        }
        let mut jobs = load_text(&text).unwrap().jobs;

        // Each load has a folder of its own, which is part of a job's fingerprint. Here, only the schedule counts.
        for job in jobs.values_mut() {
            let job = Arc::get_mut(job).unwrap();
            job.fingerprint = job.schedule.to_string().len() as i64;
        }
        timetable.set_jobs(jobs.values(), time(now), |_| stored_due.map(time));
    }

    fn due(timetable: &mut Timetable, now: &str) -> Vec<String> {
        timetable.take_due(time(now)).into_iter().map(|run| run.job.profile.name.to_string()).collect()
    }

    #[test]
    fn only_new_and_changed_jobs_run_at_a_reload() {
        let mut timetable = Timetable::default();
        set_jobs(&mut timetable, &[("same", "10m"), ("changed", "10m"), ("gone", "1m")], "08:00", None);
        assert_eq!(due(&mut timetable, "08:00").len(), 3);

        set_jobs(&mut timetable, &[("same", "10m"), ("changed", "1h"), ("new", "0 9 * * *")], "08:03", None);
        assert_eq!(due(&mut timetable, "08:03"), ["changed", "new"]);
        assert!(due(&mut timetable, "08:09:59").is_empty());
        assert_eq!(due(&mut timetable, "08:10"), ["same"]);
    }

    #[test]
    fn a_restart_keeps_a_due_time_and_catches_up_once() {
        let mut timetable = Timetable::default();
        set_jobs(&mut timetable, &[("a", "10m")], "08:05", Some("08:10"));
        assert_eq!(timetable.next_due(), Some(time("08:10")));

        let mut timetable = Timetable::default();
        set_jobs(&mut timetable, &[("a", "*/10 * * * *")], "12:05", Some("08:10"));
        assert_eq!(due(&mut timetable, "12:05").len(), 1);
        assert_eq!(timetable.next_due(), Some(time("12:10")));
    }

    #[test]
    fn a_clock_step_neither_floods_nor_silences() {
        let mut timetable = Timetable::default();
        set_jobs(&mut timetable, &[("a", "1m"), ("b", "*/5 * * * *")], "08:00", None);
        due(&mut timetable, "08:00");
        assert_eq!(due(&mut timetable, "09:00"), ["a", "b"]);

        timetable.clock_went_back(time("08:00:30"));
        assert_eq!(due(&mut timetable, "08:05"), ["a", "b"]);
    }
}
