//! Measures how long jobs pass and fail, makes summaries of the totals, and sends those that are due.

use std::collections::HashSet;

use super::{Engine, alert_of};
use crate::{
    config::{Config, Profile, ScheduledSummary},
    incidents::{Evidence, Notice},
    model::{Alert, Details, Event, Labels, Level, OWN_JOB, Time, Verdict},
    store::{self, Counter, Fenced, IncidentQuery, JobRecord, LeaseKey, Write},
    time,
    totals::{DailyTotals, Day, Days, JobSummary, OpenEntry, Period, Summary},
};

/// How many of the incidents that are still open a summary lists.
const OPEN_LISTED: usize = 20;
/// How many jobs a summary that is sent has in its details, and how many lines in its text. It is stored as one alert.
const JOBS_IN_DETAILS: usize = 50;
const LINES_SENT: usize = 500;

impl JobRecord {
    /// The worst verdict of the last run, without the failures that have been dismissed. It is `unknown` if nothing
    /// has been judged, as for a task that is waiting for its first report.
    pub fn verdict(&self) -> Verdict {
        let mut tally = self.tally;
        tally.fail = tally.fail.saturating_sub(self.dismissed);
        match tally.worst() {
            Verdict::Pass if self.last_run.is_none() => Verdict::Unknown,
            worst => worst,
        }
    }
}

impl Engine {
    /// Gives the time since the last call to the present verdict of each of this instance's jobs and tasks.
    pub fn sample_verdicts(&self, now: Time) {
        let config = self.config();
        // Without the store, no run is recorded, and so no verdict is current.
        let is_auditing = self.store.failure().is_none();
        let own = config.audited().filter(|profile| is_auditing && self.holds_lease(LeaseKey::Job(&profile.name)));
        let verdicts = own.map(|profile| (&profile.name, self.current_verdict(profile, &config, now)));
        self.meter.lock().sample(verdicts, now, config.zone);
    }

    fn current_verdict(&self, profile: &Profile, config: &Config, now: Time) -> Verdict {
        self.cached_job(&profile.name).read_record(|record| {
            let Some(job) = config.jobs.get(&profile.name) else { return record.verdict() };
            let is_overdue = record.next_run.is_some_and(|due| now > due + job.timeout.0);
            if is_overdue || job.audits_nothing(record.tally) { Verdict::Unknown } else { record.verdict() }
        })
    }

    /// Stores what has been measured. If that fails, the time stays unknown.
    pub async fn save_totals(&self) {
        let mut write = Write::default();
        for (job, daily) in std::mem::take(&mut self.meter.lock().unsaved) {
            write.add_time(&job, &daily);
        }
        write.running_until(time::now());
        if let Err(error) = self.store.write(write).await {
            tracing::warn!("cannot store the daily totals: {error:#}");
        }
    }

    /// Returns some days in a row, as far as they have been measured. They end with `last_day`, or else today.
    pub fn period(&self, days: Days, last_day: Option<Day>) -> Period {
        let zone = self.config().zone;
        let now = time::now();
        let period = Period::ending_with(last_day.unwrap_or(Day::of(now, zone)), days, now, zone);
        let counted_until = self.meter.lock().counted_until(now).clamp(period.from, period.until);
        Period { counted_until, ..period }
    }

    /// Returns one job's totals from a day on, without the incidents that are still open.
    pub async fn daily_totals(&self, job: &str, first_day: Day) -> store::Result<DailyTotals> {
        let mut daily = self.store.daily_totals(job, first_day).await?;
        for (day, totals) in self.meter.lock().unsaved.get(job).iter().flat_map(|unsaved| &unsaved.0) {
            daily.on(*day).add(totals);
        }
        Ok(daily)
    }

    /// Summarises the jobs and tasks that have these labels.
    pub async fn summary(&self, period: Period, labels: &Labels) -> store::Result<Summary> {
        let config = self.config();
        let mut by_job = self.store.totals_by_job(period).await?;
        let mut jobs = Vec::new();
        for profile in config.audited().filter(|profile| profile.has_labels(labels)) {
            let mut totals = by_job.remove(&*profile.name).unwrap_or_default();
            if let Some(unsaved) = self.meter.lock().unsaved.get(&profile.name) {
                totals.add(&unsaved.sum(period.first_day, period.last_day));
            }
            jobs.push(JobSummary::new(&profile.name, &totals, period));
        }

        let covered: HashSet<&str> =
            config.profiles().filter(|profile| profile.has_labels(labels)).map(|profile| &*profile.name).collect();
        let mut open = Vec::new();
        let mut open_count = 0;
        for (job, count) in self.store.open_by_job().await?.iter().filter(|(job, _)| covered.contains(job.as_str())) {
            open_count += count;
            open.extend(self.most_urgent_open(job, OPEN_LISTED - open.len()).await?);
        }
        Ok(Summary::new(period, config.zone, jobs, open, open_count))
    }

    /// Lists a few of a job's open incidents, so that one job with thousands leaves room for the others.
    async fn most_urgent_open(&self, job: &str, room: usize) -> store::Result<Vec<OpenEntry>> {
        if room == 0 {
            return Ok(Vec::new());
        }
        let query =
            IncidentQuery { job: Some(job), open: true, limit: Some(room.min(5) as u32), ..IncidentQuery::default() };
        let entries = self.store.incidents(query).await?.into_iter().map(|open| OpenEntry {
            id: open.id,
            level: open.level,
            job: open.job,
            summary: open.summary,
            acked: open.acked,
            acked_by: open.acked_by,
        });
        Ok(entries.collect())
    }

    /// Queues each summary whose slot has come. After an outage, only the last slot is made up for.
    pub async fn send_due_summaries(&self) {
        let config = self.config();
        if !self.holds_lease(LeaseKey::Job(OWN_JOB)) {
            return;
        }
        for (name, scheduled) in &config.summaries {
            match self.send_summary_if_due(name, scheduled, &config).await {
                // Another instance has sent it.
                Err(error) if error.is::<Fenced>() => {}
                Err(error) => tracing::warn!("summary {name}: {error:#}"),
                Ok(()) => {}
            }
        }
    }

    async fn send_summary_if_due(
        &self,
        name: &str,
        scheduled: &ScheduledSummary,
        config: &Config,
    ) -> anyhow::Result<()> {
        let now = time::now();
        let mut write = Write::default();
        let Some(last) = self.store.last_summary(name).await? else {
            // A new summary waits for its first slot.
            write.claim_summary(name, now);
            return self.store.write(write).await;
        };
        let Some(slot) = scheduled.schedule.last_since(last, now, config.zone) else { return Ok(()) };

        // Whole days, so that one summary starts where the one before it ended.
        let period = self.period(scheduled.period, Some(Day::of(slot, config.zone).plus(-1)));
        let summary = self.summary(period, &scheduled.match_labels).await?;
        let number = self.store.new_ids(Counter::Incident, 1).await?;
        let alert = alert_of_summary(name, summary, number, config, now);
        let sinks: Vec<(String, bool)> = scheduled.sinks.iter().map(|sink| (sink.clone(), false)).collect();

        write.claim_summary(name, slot);
        write.alert(self.store.new_ids(Counter::Alert, 1).await?, number, &alert, &sinks, None);
        self.store.write(write).await?;
        for (sink, _) in &sinks {
            self.outbox.wake(sink);
        }
        Ok(())
    }
}

/// Makes the alert in which a summary goes through the outbox. Its `description` has the lines.
fn alert_of_summary(name: &str, mut summary: Summary, number: i64, config: &Config, now: Time) -> Alert {
    let language = config.settings.language;
    let title = summary.title(language);
    let mut lines = summary.lines(language);
    lines.truncate(LINES_SENT);
    summary.jobs.truncate(JOBS_IN_DETAILS);

    let evidence = Evidence {
        // A summary is no verdict, and `pass` would say that all is well.
        verdict: Verdict::Unknown,
        reason: Event::Summary.as_str().into(),
        summary: title,
        details: Details::from_json(&serde_json::json!(summary).to_string()),
    };
    let notice = Notice::standalone(number, Event::Summary, Level::P4, now, evidence);
    Alert {
        kind: Event::Summary.as_str().into(),
        description: Some(lines.join("\n")),
        url: config.server.public_url.clone(),
        ..alert_of(&notice, Some(name), &config.own_profile, config, now)
    }
}
