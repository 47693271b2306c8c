//! When each job is next due. Pure.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use crate::{config::Job, engine::Slot, model::Time};

#[derive(Default)]
pub struct Timetable {
    jobs: HashMap<Arc<str>, (Arc<Job>, Time)>,
    queue: BTreeSet<(Time, Arc<str>)>,
    /// The few jobs whose last run left something unknown, with when that is tried again.
    retries: HashMap<Arc<str>, Time>,
}

/// No due time is further off than one step of the schedule, whatever the clock has done.
fn within_reach(job: &Job, due: Time, now: Time) -> Time {
    due.clamp(now, job.schedule.next(now, now, job.profile.zone))
}

impl Timetable {
    /// An unchanged job keeps its due time: the one here, or after a restart the `stored` one.
    /// A new or changed job, and one that missed slots, is due now.
    pub fn adopt<'a>(
        &mut self,
        jobs: impl Iterator<Item = &'a Arc<Job>>,
        now: Time,
        stored: impl Fn(&Job) -> Option<Time>,
    ) {
        let entry = |job: &Arc<Job>| {
            let due = match self.jobs.get(&job.profile.name) {
                Some((old, due)) => (old.fingerprint == job.fingerprint).then_some(*due),
                None => stored(job).map(|due| within_reach(job, due, now)),
            };
            (job.profile.name.clone(), (job.clone(), due.unwrap_or(now)))
        };
        self.jobs = jobs.map(entry).collect();
        self.retries.retain(|name, _| self.jobs.contains_key(name));
        self.requeue();
    }

    /// Another instance has been running these, so the next `adopt` goes by what is stored.
    pub fn forget<'a>(&mut self, jobs: impl Iterator<Item = &'a Arc<str>>) {
        jobs.for_each(|job| drop(self.jobs.remove(job)));
    }

    pub fn clock_went_back(&mut self, now: Time) {
        self.jobs.values_mut().for_each(|(job, due)| *due = within_reach(job, *due, now));
        self.retries.values_mut().for_each(|due| *due = now.min(*due));
        self.requeue();
    }

    fn requeue(&mut self) {
        self.queue = self.jobs.iter().map(|(name, (_, due))| (*due, name.clone())).collect();
    }

    pub fn next_due(&self) -> Option<Time> {
        self.queue.first().map(|(due, _)| *due)
    }

    /// Each job that is due, once however many slots it has missed.
    pub fn take_due(&mut self, now: Time) -> Vec<(Arc<Job>, Slot)> {
        let mut taken = Vec::new();
        while let Some((due, name)) = self.next_due().filter(|&due| due <= now).and_then(|_| self.queue.pop_first()) {
            let Some((job, next)) = self.jobs.get_mut(&name) else { continue };
            *next = job.schedule.next(due, now, job.profile.zone);
            self.queue.insert((*next, name));
            taken.push((job.clone(), Slot { due, next: *next, is_retry: false }));
        }
        taken
    }

    pub fn set_retry(&mut self, job: &Arc<str>, due: Option<Time>) {
        match due {
            Some(due) => self.retries.insert(job.clone(), due),
            None => self.retries.remove(job),
        };
    }

    /// The retries that are due. They move no slot.
    pub fn take_retries(&mut self, now: Time) -> Vec<(Arc<Job>, Slot)> {
        let retry = |(name, due): (Arc<str>, Time)| {
            let (job, next) = self.jobs.get(&name)?;
            Some((job.clone(), Slot { due, next: *next, is_retry: true }))
        };
        self.retries.extract_if(|_, due| *due <= now).filter_map(retry).collect()
    }

    /// An extra run, which moves no slot.
    pub fn out_of_turn(&self, job: &str, now: Time) -> Option<(Arc<Job>, Slot)> {
        self.jobs.get(job).map(|(job, next)| (job.clone(), Slot { due: now, next: *next, is_retry: false }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{config::tests::load_text, testing::at};

    fn time(clock: &str) -> Time {
        at(&format!("2027-01-05 {clock}"))
    }

    fn adopt(timetable: &mut Timetable, schedules: &[(&str, &str)], now: &str, stored: Option<&str>) {
        let job = |(name, schedule): &(&str, &str)| {
            format!(
                "[jobs.{name}]\nkind = 'stuck'\nschedule = '{schedule}'\nsource = {{ kind = 'inline', items = [] }}\n"
            )
        };
        let mut jobs = load_text(&format!(
            "timezone = 'UTC'\n[sinks.log]\nkind = 'log'\n{}",
            schedules.iter().map(job).collect::<String>()
        ))
        .unwrap()
        .jobs;
        // Each load has a folder of its own, which is part of a job's definition.
        jobs.values_mut()
            .for_each(|job| Arc::get_mut(job).unwrap().fingerprint = job.schedule.to_string().len() as i64);
        timetable.adopt(jobs.values(), time(now), |_| stored.map(time));
    }

    fn due(timetable: &mut Timetable, now: &str) -> Vec<String> {
        timetable.take_due(time(now)).into_iter().map(|(job, _)| job.profile.name.to_string()).collect()
    }

    #[test]
    fn only_new_and_changed_jobs_run_at_a_reload() {
        let mut timetable = Timetable::default();
        adopt(&mut timetable, &[("same", "10m"), ("changed", "10m"), ("gone", "1m")], "08:00", None);
        assert_eq!(due(&mut timetable, "08:00").len(), 3);
        adopt(&mut timetable, &[("same", "10m"), ("changed", "1h"), ("new", "0 9 * * *")], "08:03", None);
        assert_eq!(due(&mut timetable, "08:03"), ["changed", "new"]);
        assert!(due(&mut timetable, "08:09:59").is_empty());
        assert_eq!(due(&mut timetable, "08:10"), ["same"]);
    }

    #[test]
    fn a_restart_keeps_a_due_time_and_catches_up_once() {
        let mut timetable = Timetable::default();
        adopt(&mut timetable, &[("a", "10m")], "08:05", Some("08:10"));
        assert_eq!(timetable.next_due(), Some(time("08:10")));
        let mut timetable = Timetable::default();
        adopt(&mut timetable, &[("a", "*/10 * * * *")], "12:05", Some("08:10"));
        assert_eq!((due(&mut timetable, "12:05").len(), timetable.next_due()), (1, Some(time("12:10"))));
    }

    #[test]
    fn a_clock_step_neither_floods_nor_silences() {
        let mut timetable = Timetable::default();
        adopt(&mut timetable, &[("a", "1m"), ("b", "*/5 * * * *")], "08:00", None);
        due(&mut timetable, "08:00");
        assert_eq!(due(&mut timetable, "09:00"), ["a", "b"]);
        timetable.clock_went_back(time("08:00:30"));
        assert_eq!(due(&mut timetable, "08:05"), ["a", "b"]);
    }
}
