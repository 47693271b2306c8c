//! Takes a step of a job's ledger and stores it: each change in one transaction with its alert.

use std::{
    cell::RefCell,
    collections::BTreeSet,
    ops::{Range, RangeFrom},
    sync::{Arc, atomic::Ordering},
};

use chrono::TimeDelta;
use futures_util::FutureExt;

use super::{CachedJob, Engine, Slot, audit::off_async_if, cached_job::UNKNOWN};
use crate::{
    audits::Outcome,
    config::{Config, Job, Profile},
    incidents::{Change, IncidentContext, JobState, Notice},
    model::{Alert, Event, Finding, Time, Verdict},
    sinks::Sink,
    store::{Counter, Fenced, JobLock, JobRecord, Lease, RunRecord, Store, Write},
    time,
};

/// A big run is stored in parts, so that other jobs do not wait behind it.
const CHUNK: usize = 1000;
/// How long its first alerts wait for its last, should those never be stored.
const REST_OF_RUN: TimeDelta = TimeDelta::minutes(2);

pub fn alert_of(notice: &Notice, subject: Option<&str>, profile: &Profile, config: &Config, now: Time) -> Alert {
    let evidence = notice.evidence.clone();
    Alert {
        id: uuid::Uuid::new_v4().simple().to_string(),
        incident: notice.incident.to_string(),
        event: notice.event,
        level: notice.level,
        job: profile.name.to_string(),
        kind: profile.kind.clone(),
        subject: subject.map(str::to_owned),
        verdict: evidence.verdict,
        reason: evidence.reason.into_owned(),
        summary: evidence.summary,
        details: evidence.details,
        labels: profile.labels.clone(),
        since: notice.since,
        at: now,
        url: config.server.incident_url(notice.incident),
        description: profile.description.clone(),
        runbook: profile.runbook.clone(),
        timezone: profile.zone,
    }
}

/// Numbers for new incidents, which the pure ledger asks for one at a time.
#[derive(Default)]
struct IncidentIds {
    reserved: Range<i64>,
    used: usize,
    failure: Option<sqlx::Error>,
}

impl IncidentIds {
    /// From a shared store they come in growing blocks: no gap after one incident, and few trips for thousands.
    fn next(&mut self, store: &Store) -> i64 {
        if self.reserved.is_empty() && self.failure.is_none() {
            let count = if store.cluster().is_some() { (self.used / 4).max(1) } else { 1 };
            let mut reserving = std::pin::pin!(store.new_ids(Counter::Incident, count));
            let at_once = reserving.as_mut().now_or_never();
            match at_once.unwrap_or_else(|| {
                tokio::task::block_in_place(|| tokio::runtime::Handle::current().block_on(reserving))
            }) {
                Ok(first) => self.reserved = first..first + count as i64,
                Err(error) => self.failure = Some(error),
            }
        }
        self.used += 1;
        self.reserved.next().unwrap_or_default()
    }
}

/// A step in the making. The ledger stays locked until the store agrees with it, so a step must
/// never be dropped half way.
pub struct JobTransaction<'a> {
    engine: &'a Engine,
    cached_job: Arc<CachedJob>,
    job_state: tokio::sync::OwnedMutexGuard<JobState>,
    job_lock: Option<JobLock>,
    /// For a step that only the job's own instance may take.
    lease: Lease,
    ids: IncidentIds,
    pub config: Arc<Config>,
    pub now: Time,
    changes: Vec<Change>,
    /// Stored with the last of the changes.
    pub write: Write,
}

impl Engine {
    pub async fn begin(&self, job: &Arc<str>) -> JobTransaction<'_> {
        let cached_job = self.cached_job(job);
        let mut job_state = cached_job.job_state.clone().lock_owned().await;
        let job_lock = match self.store.cluster() {
            Some(_) => Box::pin(self.job_lock(job, &cached_job, &mut job_state)).await,
            None => None,
        };
        JobTransaction {
            engine: self,
            cached_job,
            job_state,
            job_lock,
            lease: Lease::default(),
            ids: IncidentIds::default(),
            config: self.config(),
            now: time::now(),
            changes: Vec::new(),
            write: Write::default(),
        }
    }

    pub(super) async fn record_run(
        &self,
        job: &Job,
        mut outcome: Outcome,
        run: RunRecord,
        slot: Slot,
        lease: &Lease,
    ) -> bool {
        let (profile, mut transaction) = (&job.profile, self.begin(&job.profile.name).await);
        transaction.lease = lease.clone();
        // Begun under a definition that a reload has since replaced.
        if transaction.config.jobs.get(&profile.name).is_none_or(|current| current.fingerprint != job.fingerprint) {
            return false;
        }
        if !transaction.config.has_audience(profile, Event::Promised, Verdict::Pass) {
            outcome.promised.clear();
        }
        self.holds.lock().note_run(profile, run.started_at);
        transaction.take(profile, outcome.judged.len(), |job_state, incident_context| {
            Some(job_state.settle(outcome, incident_context))
        });
        let next_run = if slot.next > transaction.now {
            slot.next
        } else {
            job.schedule.next(slot.next, transaction.now, profile.zone)
        };
        let record = JobRecord {
            kind: profile.kind.clone(),
            labels: profile.labels.clone(),
            // What stands in for a pinned job is another definition, so its node runs it as soon as it is back.
            fingerprint: if job.elsewhere(&self.node).is_some() { !job.fingerprint } else { job.fingerprint },
            runs: transaction.cached_job.record.lock().0.runs + 1,
            reports: 0,
            last_run: Some(run.started_at),
            next_run: Some(next_run),
            retry_at: transaction.job_state.retry_at(run.tally, &profile.policy, transaction.now, next_run),
            lag: (run.started_at - slot.due).max(TimeDelta::zero()),
            tally: run.tally,
        };
        transaction.write.run(&profile.name, record.runs, &run);
        transaction.commit(profile, Some(record)).await.is_ok()
    }

    /// Sends the reminders, escalations and held alerts that have come due.
    pub async fn send_due(&self, job: &Arc<str>) {
        let mut transaction = self.begin(job).await;
        if let Some(profile) = transaction.config.profile(job).cloned() {
            transaction.take(&profile, 0, |job_state, incident_context| Some(job_state.send_due(incident_context)));
            let _ = transaction.commit(&profile, None).await;
        }
    }

    /// Records roundsman's findings about itself. `judge` sees what it found before.
    pub async fn watch_self(&self, judge: impl FnOnce(&JobState) -> Outcome) {
        let profile = self.config().own.clone();
        let mut transaction = self.begin(&profile.name).await;
        transaction.take(&profile, 0, |job_state, incident_context| {
            Some(job_state.settle(judge(job_state), incident_context))
        });
        let _ = transaction.commit(&profile, None).await;
    }

    /// One alert, for which no incident stays open.
    pub async fn announce(&self, profile: &Profile, mut finding: Finding) -> anyhow::Result<()> {
        let mut transaction = self.begin(&profile.name).await;
        finding.sanitize(&transaction.config.secrets);
        transaction.take(profile, 0, |job_state, incident_context| {
            Some(job_state.mention(Event::Opened, &finding, incident_context))
        });
        transaction.commit(profile, None).await
    }

    pub(super) async fn retire(&self, profile: &Profile) -> anyhow::Result<()> {
        let mut transaction = self.begin(&profile.name).await;
        if !transaction.cached_job.is_recorded() || transaction.config.profile(&profile.name).is_some() {
            return Ok(());
        }
        transaction.take(profile, 0, |job_state, incident_context| Some(job_state.retire(incident_context)));
        transaction.write.forget_job(&profile.name);
        transaction.commit(profile, Some(JobRecord::default())).await
    }
}

impl JobTransaction<'_> {
    /// Moves the ledger. `incoming` is the number of findings. Returns false if `transaction` declined.
    pub fn take(
        &mut self,
        profile: &Profile,
        incoming: usize,
        transaction: impl FnOnce(&mut JobState, &IncidentContext<'_>) -> Option<Vec<Change>>,
    ) -> bool {
        let (config, store) = (&self.config, &self.engine.store);
        let hold = self.engine.holds.lock().on(profile, config, self.now);
        let ids = RefCell::new(&mut self.ids);
        let incident_context = IncidentContext {
            job: &profile.name,
            level: profile.level,
            failure_level: profile.failure_level.unwrap_or(profile.level),
            policy: &profile.policy,
            language: config.settings.language,
            now: self.now,
            new_id: &|| ids.borrow_mut().next(store),
            is_held: &|subject| hold.covers(subject),
            route: &|level, subject| {
                config.route(profile, level, subject).into_iter().map(|sink| sink.name.clone()).collect()
            },
        };
        let changes = off_async_if(incoming + self.job_state.size() > CHUNK, || {
            transaction(&mut self.job_state, &incident_context)
        });
        let Some(changes) = changes else { return false };
        // Rows are stored in no set order, so a subject that changes twice has its last state in both.
        for earlier in &mut self.changes {
            changes
                .iter()
                .filter(|change| change.key == earlier.key)
                .for_each(|change| earlier.entry.clone_from(&change.entry));
        }
        if self.changes.is_empty() {
            self.changes = changes
        } else {
            self.changes.extend(changes)
        }
        true
    }

    pub fn job_state(&self) -> &JobState {
        &self.job_state
    }

    /// Stores the step, with the job's new record if it has one.
    pub async fn commit(mut self, profile: &Profile, record: Option<JobRecord>) -> anyhow::Result<()> {
        let mut told = BTreeSet::new();
        let stored = self.store(profile, record, &mut told).await;
        if let Err(error) = &stored {
            match error.is::<Fenced>() {
                true => tracing::warn!("job {}: {error}", profile.name),
                false => tracing::error!("job {}: {error:#}", profile.name),
            }
            // The store is the truth. What it lacks will be found, and told, again.
            self.cached_job.version.store(UNKNOWN, Ordering::Relaxed);
            if self.job_lock.is_some() {
                return stored;
            }
            let truth = self.engine.store.job_states(Some(&profile.name)).await;
            *self.job_state =
                truth.ok().and_then(|mut job_states| job_states.remove(&*profile.name)).unwrap_or_default();
        }
        self.engine.holds.lock().note(profile, &self.job_state, &self.engine.config(), time::now());
        told.iter().for_each(|sink| self.engine.outbox.wake(sink));
        stored
    }

    async fn store(
        &mut self,
        profile: &Profile,
        record: Option<JobRecord>,
        told: &mut BTreeSet<String>,
    ) -> anyhow::Result<()> {
        self.ids.failure.take().map_or(Ok(()), Err)?;
        let (name, is_chunked) = (&*profile.name, self.changes.len() > CHUNK);
        // Subjects are found again, at the next start, through their job's row.
        if !self.cached_job.is_recorded() && !self.changes.is_empty() && (is_chunked || record.is_none()) {
            let first =
                JobRecord { kind: profile.kind.clone(), labels: profile.labels.clone(), ..JobRecord::default() };
            self.write_part(name, Write::default(), Some(first), false).await?;
        }
        // Taken while the job is ours alone, so that an incident's alerts are numbered in order.
        let alerts = self.changes.iter().filter(|change| change.notice.is_some()).count();
        let alert_ids = self.engine.store.new_ids(Counter::Alert, alerts).await?..;
        let mut change_writer = ChangeWriter { profile, config: self.config.clone(), now: self.now, alert_ids, told };
        let (mut changes, mut ready) = (std::mem::take(&mut self.changes).into_iter(), Write::default());
        while changes.len() > CHUNK {
            // Each chunk is made while the one before it is being stored.
            let next = async { change_writer.chunk(&mut changes) };
            let (stored, next) = tokio::join!(biased; self.write_part(name, ready, None, false), next);
            stored?;
            ready = next;
        }
        self.write_part(name, ready, None, false).await?;
        let mut write = std::mem::take(&mut self.write);
        changes.for_each(|change| change_writer.add(change, None, &mut write));
        if is_chunked {
            write.release_alerts(name);
        }
        self.write_part(name, write, record, true).await
    }

    async fn write_part(
        &mut self,
        job: &str,
        mut write: Write,
        record: Option<JobRecord>,
        is_last: bool,
    ) -> anyhow::Result<()> {
        record.iter().filter(|record| !record.kind.is_empty()).for_each(|record| write.job(job, record));
        if write.is_empty() {
            return Ok(());
        }
        write.under(&self.lease);
        self.job_lock.iter().for_each(|job_lock| job_lock.guard(&mut write, is_last));
        self.engine.store.write(write).await?;
        self.job_lock.iter_mut().for_each(|job_lock| job_lock.stored(is_last));
        let version = self.job_lock.as_ref().map_or(0, |job_lock| job_lock.version);
        self.cached_job.version.store(version, Ordering::Relaxed);
        self.cached_job.take_record(record.unwrap_or_else(|| self.cached_job.record()), version);
        Ok(())
    }
}

/// Turns a step's changes into rows.
struct ChangeWriter<'a> {
    profile: &'a Profile,
    config: Arc<Config>,
    now: Time,
    alert_ids: RangeFrom<i64>,
    /// The sinks that have been given an alert.
    told: &'a mut BTreeSet<String>,
}

impl ChangeWriter<'_> {
    /// Takes the first of more than `CHUNK` changes. A subject's changes stay together.
    fn chunk(&mut self, changes: &mut std::vec::IntoIter<Change>) -> Write {
        let rest = changes.as_slice();
        let size = CHUNK + rest[CHUNK..].iter().take_while(|change| change.key == rest[CHUNK - 1].key).count();
        let (mut write, not_before) = (Write::default(), Some(self.now + REST_OF_RUN));
        changes.take(size).for_each(|change| self.add(change, not_before, &mut write));
        write
    }

    fn add(&mut self, mut change: Change, not_before: Option<Time>, write: &mut Write) {
        let profile = self.profile;
        write.change(&profile.name, &change, self.now);
        let Some(mut notice) = change.notice.take() else { return };
        let (event, verdict) = (notice.event, notice.evidence.verdict);
        let wants = |sink: &Sink, is_first| {
            if is_first { sink.wants_first(event, verdict) } else { sink.wants(event, verdict) }
        };
        notice.sinks.retain(|(name, is_first)| self.config.sinks.get(name).is_some_and(|sink| wants(sink, *is_first)));
        let alert = alert_of(&notice, change.subject(), profile, &self.config, self.now);
        tracing::debug!("job {}: incident {} {event}: {}", profile.name, notice.incident, alert.summary);
        write.alert(self.alert_ids.next().unwrap_or_default(), notice.incident, &alert, &notice.sinks, not_before);
        self.told.extend(notice.sinks.into_iter().map(|(name, _)| name));
    }
}
