//! What a worker or a person asks of a run: `begin`, `progress`, `finish` and `decide`.

use chrono::TimeDelta;

use super::{
    checks,
    machine::{Admission, Decision, Refusal, admit},
    requests::{Begin, BeginOptions, Finish, Progress, Sender, check_name},
    run::{Params, Run, State, WorkerOutcome},
    service::{ActionResult, Tasks},
    task_transaction::TaskTransaction,
};
use crate::{
    audits::{Observations, ProgressReport},
    config::Task,
    engine::ActionError,
    incidents::Note,
    model::{Time, text::excerpt},
    store::RunQuery,
    time::Span,
};

const DEFAULT_LEASE: Span = Span::hours(1);
const SHORTEST_LEASE: Span = Span::seconds(5);
const MAX_OUTPUTS: usize = 2000;

/// The answer to a `begin`.
pub enum Begun {
    /// The worker may do the work.
    GoAhead(Run),
    /// This run has already completed the key.
    Replayed(Run),
    /// A `before` check did not pass.
    Precheck(Run),
    /// Why no run is begun, and the run that stands in the way.
    Refused(Refusal, Run),
}

impl Tasks {
    /// Begins a run, if its key is free and its `before` checks pass.
    pub async fn begin(&self, mut begin: Begin, options: BeginOptions) -> ActionResult<Begun> {
        // A worker that could choose another key for a tool's work could do that work twice.
        if let Some(task) = self.engine.config().task(&begin.task)
            && let Some(tool) = &task.tool
        {
            let key = self.key_of_call(task, tool, &begin.params)?;
            if begin.key.as_ref().is_some_and(|given| *given != key) {
                let name = &task.name;
                return Err(ActionError::Invalid(format!(
                    "`{name}` makes its key from the params, and that is `{key}`"
                )));
            }
            begin.key = Some(key);
        }
        self.begin_under_key(&begin, &options).await
    }

    /// Begins a run under the key that the request has.
    pub(super) async fn begin_under_key(&self, begin: &Begin, options: &BeginOptions) -> ActionResult<Begun> {
        if let Some(key) = &begin.key {
            check_name("a key", key)?;
        }
        if let Some(request_key) = &options.request_key {
            check_name("an Idempotency-Key", request_key)?;
        }
        loop {
            if let Some(begun) = self.try_to_begin(begin, options).await? {
                return Ok(begun);
            }
        }
    }

    /// Returns `None` if it had to wait for another run, after which the request must be judged anew.
    async fn try_to_begin(&self, begin: &Begin, options: &BeginOptions) -> ActionResult<Option<Begun>> {
        let Begin { key, params, lease, .. } = begin;
        let sender = Sender { instance: begin.instance.clone(), host: begin.host.clone() };
        let (transaction, instance) = self.transaction_for_sender(&begin.task, &sender).await?;
        let task = &transaction.task;
        // The client may have used a former name of the task, and keys are stored under the present one.
        let name = task.name.clone();
        if task.contract.once && key.is_none() {
            return Err(ActionError::Invalid(format!("`{name}` runs once for each key, so it needs one")));
        }

        if let Some(request_key) = &options.request_key {
            let mut requested = self.engine.store.task_runs::<Run>(RunQuery::Requested(&name, request_key)).await?;
            if let Some(earlier) = requested.pop() {
                return self.answer_repeated_begin(transaction, earlier, begin).await;
            }
        }

        let mut run = Run::new(&name, &instance, key.clone(), transaction.now());
        let latest = if run.keyed { self.runs_of_key(&name, &run.key).await?.into_iter().next() } else { None };
        let secrets = &self.engine.config().secrets;
        let unmasked = latest.as_ref().map(|latest| latest.with_secrets(secrets));
        let admission = admit(unmasked.as_deref(), params, task.tool.is_some());
        if let Some(latest) = latest {
            // That run's client may be gone, and then the key is about to be free.
            if latest.is_tentative() {
                drop(transaction);
                self.wait_until_settled(&latest).await?;
                return Ok(None);
            }
            match admission {
                Admission::Admit => run.continue_from(&latest),
                Admission::Replay => return Ok(Some(Begun::Replayed(latest))),
                Admission::Refuse(refusal) => return Ok(Some(Begun::Refused(refusal, latest))),
            }
        }

        run.lease_ms = lease_length(task, *lease).num_milliseconds();
        run.plain = !run.keyed && !task.contract.has_conditions();
        run.activity.stops_itself = lease.is_some() && !run.plain && !task.contract.requeues();
        run.request_key = options.request_key.clone();
        // A plain run holds no key, so it is not worth the second commit.
        run.unconfirmed = options.will_confirm && !run.plain;
        run.begun_with = params.clone();
        run.params = params.clone();
        run.seal(secrets);
        self.check_and_start(transaction, run).await.map(Some)
    }

    /// Answers a `begin` whose `Idempotency-Key` already began `run`. Returns `None` after waiting for its checks.
    async fn answer_repeated_begin(
        &self,
        mut transaction: TaskTransaction<'_>,
        mut run: Run,
        begin: &Begin,
    ) -> ActionResult<Option<Begun>> {
        let has_other_params = run.with_secrets(&self.engine.config().secrets).begun_with != begin.params;
        if has_other_params || begin.key.as_ref().is_some_and(|key| *key != run.key) {
            return Err(ActionError::Conflict("that Idempotency-Key was used for another request".into()));
        }
        if run.checking {
            drop(transaction);
            self.wait_for(&run.id, |run| !run.checking).await?;
            return Ok(None);
        }

        Ok(Some(match run.state {
            State::Completed => Begun::Replayed(run),
            State::Executing => {
                // This is stored first, so that the go-ahead is not taken back for the loss of an earlier answer.
                run.repeated_go_aheads = run.repeated_go_aheads.saturating_add(1);
                transaction.save_run(&mut run);
                transaction.commit().await?;
                Begun::GoAhead(run)
            }
            // A go-ahead that has since lapsed must not start the work a second time.
            _ if run.went_ahead => Begun::Refused(Refusal::Over, run),
            _ => Begun::Precheck(run),
        }))
    }

    /// Makes a new run's `before` checks and takes its baseline, and then gives the go-ahead or fails the run.
    async fn check_and_start<'a>(&'a self, mut transaction: TaskTransaction<'a>, mut run: Run) -> ActionResult<Begun> {
        let id = run.id.clone();
        let _busy = self.timers.mark_busy(&id);

        let mut results = Vec::new();
        let mut baseline = Observations::new();
        if !transaction.task.contract.before.is_empty() || checks::needs_baseline(&transaction.task) {
            // The checks are made outside the lock. Meanwhile, the stored run holds the key.
            let checker = transaction.checker();
            self.renew_lease(&run).await?;
            transaction.save_run(&mut run);
            transaction.commit().await?;

            results = checker.before(&run).await;
            baseline = checker.baseline().await;

            let (next_transaction, stored) = self.transaction_for_run(&id).await?;
            // Another node has taken this one for dead, and freed the key.
            if !stored.checking {
                return Ok(Begun::Refused(Refusal::Over, stored));
            }
            transaction = next_transaction;
            // A reload may have renamed the task during the checks.
            run.task = stored.task;
            run.instance = stored.instance;
            run.seq = stored.seq;
        }

        run.start(results, transaction.now());
        if run.went_ahead {
            run.activity.baseline = baseline;
            self.renew_lease(&run).await?;
            transaction.track_executing_run(&mut run);
        } else {
            transaction.end_run(&mut run);
        }
        transaction.commit().await?;
        self.notify_waiters();
        Ok(if run.went_ahead { Begun::GoAhead(run) } else { Begun::Precheck(run) })
    }

    /// Begins a transaction for a report on a run, which must be executing, and renews the run's lease.
    pub(super) async fn transaction_for_executing_run(&self, id: &str) -> ActionResult<(TaskTransaction<'_>, Run)> {
        let (transaction, run) = self.transaction_for_run(id).await?;
        if run.state != State::Executing {
            self.refuse_if_superseded(&run).await?;
            let state = run.state.as_str();
            let reason = run.reason.map(|reason| format!(" ({reason})")).unwrap_or_default();
            return Err(ActionError::Conflict(format!("this run is {state}{reason}, and takes no more reports")));
        }
        self.renew_lease(&run).await?;
        Ok((transaction, run))
    }

    async fn refuse_if_superseded(&self, run: &Run) -> ActionResult<()> {
        let attempts = self.runs_of_key(&run.task, &run.key).await?;
        if let Some(latest) = attempts.first()
            && latest.seq > run.seq
        {
            return Err(ActionError::Conflict(format!("this attempt has been superseded by {}", latest.id)));
        }
        Ok(())
    }

    /// Renews a run's lease, and records whatever its worker reports with that.
    pub async fn progress(&self, id: &str, progress: Progress) -> ActionResult<Run> {
        let report = progress.to_report()?;
        let (mut transaction, mut run) = self.transaction_for_executing_run(id).await?;
        let only_renews =
            report.progress.is_none() && report.note.is_none() && report.text.is_none() && progress.output.is_none();
        let confirms_go_ahead = std::mem::take(&mut run.unconfirmed);
        if only_renews && !confirms_go_ahead {
            return Ok(run);
        }

        run.activity.record(&transaction.clean_progress(report), transaction.now());
        if let Some(title) = progress.output.and_then(|output| transaction.clean_output_title(&output)) {
            if run.plain {
                transaction.count_outputs(&run.instance, 1);
            } else if run.outputs.len() < MAX_OUTPUTS {
                // These count only if the run completes.
                run.outputs.push(title);
            }
        }

        transaction.track_executing_run(&mut run);
        transaction.commit().await?;
        if confirms_go_ahead {
            // The commit may have waited for a locked store, and the work starts only now.
            self.timers.renew_lease(&run.id, run.lease_ms);
            self.notify_waiters();
        }
        Ok(run)
    }

    /// Hands the work in, and waits for the verdict. A repeat only waits.
    pub async fn finish(&self, id: &str, finish: Finish) -> ActionResult<Run> {
        let (transaction, mut run) = self.transaction_for_run(id).await?;
        self.refuse_if_superseded(&run).await?;
        refuse_changed_params(&run.with_secrets(&self.engine.config().secrets), &finish.params)?;

        // With nothing to verify, a worker that was only out of touch may still say how it went.
        let is_lost_plain_run =
            run.plain && run.state == State::Failed && run.worker_outcome == Some(WorkerOutcome::Lost);
        if run.state == State::Executing || is_lost_plain_run {
            apply_finish(&mut run, finish, &transaction);
            self.commit_hand_in(transaction, run).await?;
        } else {
            drop(transaction);
        }
        self.wait_for(id, |run| !run.is_live()).await
    }

    /// Applies a person's decision to a run that did not complete, and logs it with their note.
    pub async fn decide(&self, id: &str, decision: Decision, given: &Note) -> ActionResult<Run> {
        let (mut transaction, mut run) = self.transaction_for_run(id).await?;
        let now = transaction.now();
        let Note { by, note } = self.engine.clean_note(given);
        let note = note.ok_or_else(|| ActionError::Invalid("a decision needs a note that says why".into()))?;
        self.refuse_if_superseded(&run).await?;

        let is_decided = run.decide(decision, note, now);
        if !is_decided {
            let state = run.state.as_str();
            return Err(ActionError::Conflict(format!("this run is {state}, so there is nothing to decide")));
        }

        run.decided_by = by;

        let decision_name: &str = decision.into();
        let target = format!("{decision_name} {} of {}", run.key, run.task);
        transaction.job.write.action(None, &self.engine.action("decide", target, given));
        transaction.end_run(&mut run);
        transaction.commit().await?;
        Ok(run)
    }
}

/// Returns the length of a new run's lease. A client may ask for a shorter one than its task allows.
pub(super) fn lease_length(task: &Task, requested: Option<Span>) -> TimeDelta {
    let longest = match task.contract.lease {
        Some(lease) => lease.0,
        None => task.rules.stuck.max_runtime().unwrap_or(DEFAULT_LEASE.0),
    };
    match requested {
        Some(requested) => requested.0.min(longest).max(SHORTEST_LEASE.0),
        None => longest,
    }
}

fn refuse_changed_params(run: &Run, params: &Params) -> ActionResult<()> {
    for (name, value) in params {
        if run.params.get(name).is_some_and(|given| given != value) {
            let name = excerpt(name, 80);
            return Err(ActionError::Conflict(format!("`finish` may add params, not change them: {name}")));
        }
    }
    Ok(())
}

/// Hands a run in with all that its worker's last report says.
pub(super) fn apply_finish(run: &mut Run, finish: Finish, transaction: &TaskTransaction<'_>) {
    let now = transaction.now();
    run.hand_in(worker_outcome(&finish, run, &transaction.task, now));

    let report = ProgressReport { note: finish.note, text: finish.text, ..ProgressReport::default() };
    let report = transaction.clean_progress(report);
    run.activity.record(&report, now);
    if let Some(note) = report.note {
        run.activity.tail.push(note);
    }

    let secrets = &transaction.job.config.secrets;
    run.unseal(secrets);
    run.params.extend(finish.params);
    run.claim = finish.claim;
    run.seal(secrets);
    run.exit_code = finish.exit_code;
    run.result_lost = finish.result_lost;
}

fn worker_outcome(finish: &Finish, run: &Run, task: &Task, now: Time) -> WorkerOutcome {
    // A worker may say that it ran for less time than has passed here, but not for more.
    let elapsed = now - run.activity.started_at;
    let runtime = finish.runtime_ms.map_or(elapsed, |reported| reported.0.min(elapsed));

    if finish.started == Some(false) {
        WorkerOutcome::NotStarted
    } else if finish.timed_out {
        WorkerOutcome::TimedOut
    } else if finish.ok == Some(false) || finish.exit_code.is_some_and(|code| code != 0) {
        WorkerOutcome::Failed
    } else if task.rules.is_too_quick(runtime) {
        WorkerOutcome::TooQuick
    } else {
        WorkerOutcome::Done
    }
}
