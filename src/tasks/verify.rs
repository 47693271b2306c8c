//! What the daemon does with a run by itself: its lease, stop-loss, the `after` checks, and `watch`.

use chrono::TimeDelta;

use super::{
    Outcome, Run, State, Tasks, checks,
    run::{Checked, Stage, Watch, WorkerOutcome},
    task_transaction::TaskTransaction,
    timers::Sleeper,
    wording,
};
use crate::{
    audits::{Observations, is_run_failure},
    engine::{ActionError, Renewer},
    model::{Event, Finding, Time, Verdict, say},
    store::Runs,
    time,
};

const WATCH_EVERY: TimeDelta = TimeDelta::hours(1);
/// A watch does not end on one look that could not be made.
const SECOND_LOOK: TimeDelta = TimeDelta::minutes(5);
/// How long another instance is left to finish its checks before the run is looked at again.
const ELSEWHERE: TimeDelta = TimeDelta::seconds(3);
const JUST_CHANGED: TimeDelta = TimeDelta::seconds(10);
pub(super) const AFTER_AN_ERROR: TimeDelta = TimeDelta::seconds(10);

/// While it lives, a reload leaves the run alone.
pub(super) struct Busy<'a>(&'a Tasks, &'a str);

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        self.0.timers.set_busy(self.1, false);
    }
}

impl Tasks {
    pub(super) fn busy<'a>(&'a self, id: &'a str) -> Busy<'a> {
        self.timers.set_busy(id, true);
        Busy(self, id)
    }

    /// Takes up a run that the last daemon left.
    pub(super) async fn resume(&self, run: &Run, now: Time) {
        if run.state == State::Executing {
            self.timers.renew(&run.id, run.lease_ms);
        }
        // In company, its checks may be under way on another instance.
        if !run.checking || self.engine.is_clustered() {
            if self.timers.is_busy(&run.id) && run.checking {
                return;
            }
            // A doer that could not reach us is given time to, before it is called stuck.
            let grace = self.engine.config().settings.startup_grace().0.min(TimeDelta::milliseconds(run.lease_ms));
            return self.timers.set(
                Sleeper::Run(run.id.clone()),
                Some(if run.state == State::Executing { now + grace } else { now }),
            );
        }
        if let Ok((mut task_transaction, mut run)) = self.turn_for(&run.id).await
            && run.checking
        {
            run.interrupt(now);
            task_transaction.end(&mut run);
            let _ = task_transaction.commit().await;
        }
    }

    /// Sets the timer of a run that another instance may have changed.
    pub(super) fn notice(&self, run: &Run, now: Time) {
        let is_news = now - run.changed_at < JUST_CHANGED || !self.timers.follows(&run.id);
        if is_news && !self.timers.is_busy(&run.id) {
            let soon = if run.state == State::Executing { now } else { now + ELSEWHERE };
            self.timers.set(Sleeper::Run(run.id.clone()), Some(run.watch.map_or(soon, |watch| watch.next)));
        }
    }

    pub(super) async fn renew(&self, run: &Run) -> Outcome<()> {
        self.timers.renew(&run.id, run.lease_ms);
        Ok(self.engine.renew_run_lease(&run.id, run.lease_ms).await?)
    }

    /// Learns of renewals that other instances took. Returns whether a live one of them had the last.
    async fn read_lease(&self, run: &Run) -> Outcome<bool> {
        if !run.is_live() {
            return Ok(false);
        }
        let Some(lease) = self.engine.run_lease(&run.id).await? else { return Ok(false) };
        // Its doer may know of no other instance than the one that is down.
        let grace_ms = if lease.renewed_by == Renewer::DeadInstance {
            self.engine.config().settings.startup_grace().0.num_milliseconds()
        } else {
            0
        };
        // A lease does not run while the doer could not have reached the store.
        let excused_ms = run.lease_ms - lease.store_reachable_for.as_millis() as i64;
        self.timers.renew(&run.id, (lease.left_ms + grace_ms).max(excused_ms).max(0));
        Ok(lease.renewed_by == Renewer::LiveInstance)
    }

    /// Stores a run that is executing, judges whether it is stuck, and sets its timer.
    pub(super) fn follow(&self, task_transaction: &mut TaskTransaction<'_>, run: &mut Run) {
        let (task, now) = (task_transaction.task.clone(), task_transaction.now());
        let mut wake = now + TimeDelta::from_std(self.timers.lease_left(&run.id)).unwrap_or_default();
        if task_transaction.has_own_subject(run) {
            let subject = task_transaction.key_subject(run);
            let (finding, look_again) = run.activity.judge(&subject, &task.rules.stuck, &task_transaction.context);
            wake = look_again.map_or(wake, |time| time.min(wake));
            if finding.verdict == Verdict::Fail {
                let snapshot = finding.details.clone();
                let requeues = task.contract.requeues();
                if requeues {
                    run.snapshot = Some(snapshot.clone());
                    run.requeue(&task.contract, now);
                }
                // Out of attempts, its end has an alert of its own.
                if run.state != State::NeedsHuman {
                    task_transaction.observe(Finding { details: snapshot.with("run", &run.id), ..finding });
                }
                if requeues {
                    return task_transaction.end(run);
                }
            } else if finding.verdict == Verdict::Pass
                && !task.contract.requeues()
                && task_transaction.step.job_state().open_reason(&subject).is_some_and(|reason| !is_run_failure(reason))
                && run.attempt == 1
            {
                // It is moving again. An earlier attempt's failure stands until one completes.
                task_transaction.conclude(&subject, Event::Resolved, finding);
            }
        } else if task_transaction.instances().contains(&run.instance) {
            let running = &mut task_transaction.instance_state(&run.instance).running;
            if running.as_ref().is_none_or(|(_, latest)| latest.started_at <= run.activity.started_at) {
                *running = Some((Some(run.id.clone()), run.activity.clone()));
            }
        }
        task_transaction.save(run);
        self.timers.set(Sleeper::Run(run.id.clone()), Some(wake));
    }

    /// Commits a run whose doer has ended. With no checks to make, its verdict is in the same commit.
    pub(super) async fn hand_in(&self, mut task_transaction: TaskTransaction<'_>, mut run: Run) -> Outcome<()> {
        let task = task_transaction.task.clone();
        if task.contract.after.is_empty() || run.doer == Some(WorkerOutcome::NotStarted) {
            run.conclude(Vec::new(), &task.contract, task_transaction.now());
            task_transaction.end(&mut run);
            task_transaction.commit().await?;
            self.verdicts.send_replace(());
            return Ok(());
        }
        if task_transaction.instances().contains(&run.instance) {
            task_transaction.instance_state(&run.instance).running.take_if(|(id, _)| id.as_ref() == Some(&run.id));
        }
        task_transaction.save(&mut run);
        self.verify(&run);
        task_transaction.commit().await
    }

    /// Has the `after` checks made as soon as this turn is over, whether or not the doer waits.
    pub(super) fn verify(&self, run: &Run) {
        self.timers.set(Sleeper::Run(run.id.clone()), Some(Time::UNIX_EPOCH));
    }

    pub(super) async fn wake(&self, id: &str) {
        let _busy = self.busy(id);
        // A run whose task has gone is taken up again if it comes back.
        if let Err(error @ ActionError::Store(_)) = self.attend(id).await {
            tracing::error!("run {id}: {error}");
            self.timers.set(Sleeper::Run(id.to_owned()), Some(time::now() + AFTER_AN_ERROR));
        }
    }

    async fn attend(&self, id: &str) -> Outcome<()> {
        let (mut task_transaction, mut run) = self.turn_for(id).await?;
        let (task, language, now) =
            (task_transaction.task.clone(), task_transaction.context.language, task_transaction.now());
        if !self.keeps(&run.task) && !run.checking && run.state != State::Verifying {
            self.timers.end_lease(id);
            return Ok(());
        }
        let is_elsewhere = self.read_lease(&run).await?;
        let stage = match (run.state, run.watch) {
            _ if run.checking && is_elsewhere => {
                self.timers.set(Sleeper::Run(run.id), Some(now + ELSEWHERE));
                return Ok(());
            }
            // Its go-ahead could not be stored, so none was given.
            _ if run.checking => {
                run.interrupt(now);
                task_transaction.end(&mut run);
                task_transaction.commit().await?;
                self.verdicts.send_replace(());
                return Ok(());
            }
            (State::Executing, _) => {
                // Stop-loss first: with `max_runtime` as its lease, a stuck run meets both at once.
                let is_lost = self.timers.lease_left(id).is_zero();
                let is_requeued = task.contract.requeues()
                    && run.activity.judge("", &task.rules.stuck, &task_transaction.context).0.verdict == Verdict::Fail;
                if is_lost && !is_requeued {
                    run.hand_in(WorkerOutcome::Lost);
                    return self.hand_in(task_transaction, run).await;
                }
                self.follow(&mut task_transaction, &mut run);
                return task_transaction.commit().await;
            }
            (State::Verifying, _) => Stage::After,
            (_, Some(watch)) if watch.next <= now => Stage::Watch,
            (_, watch) => {
                self.timers.end_lease(id);
                self.timers.set(Sleeper::Run(run.id), watch.map(|watch| watch.next));
                return Ok(());
            }
        };
        drop(task_transaction);
        let (made, observed) = match stage {
            Stage::Watch => (checks::watch(&task, &run, language).await, Observations::new()),
            _ => checks::after(&task, &run, &self.baseline_of(&run).await?, language).await,
        };
        let (mut task_transaction, mut run) = self.turn_for(id).await?;
        match stage {
            Stage::After if run.state == State::Verifying => {
                let now = task_transaction.now();
                run.conclude(made, &task.contract, now);
                run.observed = observed;
                let until = task.contract.watch.filter(|_| run.state == State::Completed).map(|watch| now + watch.0);
                run.watch = until.map(|until| Watch { next: until.min(now + WATCH_EVERY), until, unsure: false });
                task_transaction.end(&mut run);
            }
            Stage::Watch => self.take_watch(&mut task_transaction, &mut run, made),
            _ => {}
        }
        task_transaction.commit().await?;
        self.verdicts.send_replace(());
        Ok(())
    }

    /// What the checks saw before the work. For work that never said that it began, that is what they saw after the last run.
    async fn baseline_of(&self, run: &Run) -> Outcome<Observations> {
        if !run.activity.baseline.is_empty() || !checks::needs_baseline(&*self.task(&run.task)?) {
            return Ok(run.activity.baseline.clone());
        }
        let recent: Vec<Run> =
            self.engine.store.task_runs(Runs::Latest { task: Some(&run.task), state: None, limit: 50 }).await?;
        let last = recent.into_iter().find(|earlier| earlier.instance == run.instance && !earlier.observed.is_empty());
        Ok(last.map(|last| last.observed).unwrap_or_default())
    }

    /// The key stays completed whatever is seen: the work was done, and must not be done again.
    fn take_watch(&self, task_transaction: &mut TaskTransaction<'_>, run: &mut Run, made: Vec<Checked>) {
        let Some(watch) = run.watch else { return };
        let (now, language, subject) =
            (task_transaction.now(), task_transaction.context.language, task_transaction.key_subject(run));
        let worst =
            made.iter().min_by_key(|check| check.verdict).filter(|check| check.verdict != Verdict::Pass).cloned();
        run.checks.retain(|check| check.stage != Stage::Watch);
        run.checks.extend(made);
        let unsure = worst.as_ref().is_some_and(|check| check.verdict == Verdict::Unknown);
        let next = if now < watch.until { watch.until.min(now + WATCH_EVERY) } else { now + SECOND_LOOK };
        run.watch = (now < watch.until || (unsure && !watch.unsure)).then_some(Watch { next, unsure, ..watch });
        let name = wording::name(run, language);
        let finding = |verdict, reason, summary| {
            Finding::new(&subject, verdict, reason, summary).with_details(wording::details(run))
        };
        match worst {
            None => task_transaction.conclude(
                &subject,
                Event::Resolved,
                finding(
                    Verdict::Pass,
                    "completed",
                    say!(language, "{name} passes its checks again", "{name} 已重新通过检查"),
                ),
            ),
            Some(Checked { verdict: Verdict::Fail, name: check, summary: seen, .. }) => {
                let summary = say!(
                    language,
                    "{name} was completed, but the check \"{check}\" no longer holds: {seen}",
                    "{name} 曾通过核实，但检查“{check}”现已不成立：{seen}"
                );
                task_transaction.observe(finding(Verdict::Fail, "unverified", summary));
            }
            // One look that fails is nothing to wake anyone for.
            Some(Checked { name: check, summary: seen, .. })
                if watch.unsure && task_transaction.step.job_state().open_reason(&subject).is_none() =>
            {
                let summary = say!(
                    language,
                    "{name} was completed, but the check \"{check}\" can no longer be made: {seen}",
                    "{name} 曾通过核实，但检查“{check}”现已无法进行：{seen}"
                );
                task_transaction.observe(finding(Verdict::Fail, "outcome_unknown", summary));
            }
            Some(_) => {}
        }
        task_transaction.save(run);
        self.timers.set(Sleeper::Run(run.id.clone()), run.watch.map(|watch| watch.next));
    }
}
