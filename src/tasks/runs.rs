//! What a doer, or a person, asks of a run.

use std::time::Duration;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::Deserialize;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{
    Decision, Outcome, Run, Sender, State, Tasks, checks,
    machine::{Admission, admit},
    run::{Evidence, Params, RanCommand, StoredFile, WorkerOutcome},
    task_transaction::TaskTransaction,
};
use crate::{
    audits::{Observations, ProgressReport},
    config::EvidenceKind,
    engine::ActionError,
    expr::value::{as_progress, may_be_fraction},
    model::{
        MASK, Secrets,
        credentials::is_credential_option,
        text::{clip_bytes, excerpt, is_unprintable},
    },
    store::{Action, Runs},
    time::Span,
};

const DEFAULT_LEASE: Span = Span::hours(1);
const SHORTEST_LEASE: Span = Span::seconds(5);
const MAX_NAME_BYTES: usize = 200;
const MAX_STEPS: usize = 50;
const MAX_OUTPUTS: usize = 2000;
const MAX_TEXT_BYTES: usize = 16 << 10;
pub const MAX_FILE_BYTES: usize = 8 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Begin {
    pub task: String,
    key: Option<String>,
    #[serde(default)]
    params: Params,
    instance: Option<String>,
    host: Option<String>,
    /// A shorter lease, for a client that renews it and keeps to `timeout_ms`.
    lease: Option<Span>,
}

pub enum Begun {
    GoAhead(Run),
    Replayed(Run),
    Precheck(Run),
    /// Why, and the run that stands in the way.
    Refused(&'static str, Run),
}

/// With nothing in it, it only renews the lease.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Progress {
    pub progress: Option<Value>,
    pub note: Option<String>,
    pub output: Option<String>,
    /// The end of what the command has printed.
    pub text: Option<String>,
}

impl Progress {
    pub fn sign(&self) -> Outcome<ProgressReport> {
        let progress = self.progress.as_ref().map(|value| minijinja::value::Serde(value).into());
        let percent = progress.as_ref().map(as_progress).transpose();
        Ok(ProgressReport {
            progress: percent.map_err(|wrong| ActionError::Invalid(format!("`progress` {wrong}")))?,
            may_be_fraction: progress.as_ref().is_some_and(may_be_fraction),
            note: self.note.clone(),
            text: self.text.clone(),
        })
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewEvidence {
    step: String,
    ok: Option<bool>,
    text: Option<String>,
    file: Option<NewFile>,
    command: Option<RanCommand>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewFile {
    #[serde(default)]
    name: String,
    base64: String,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Finish {
    params: Params,
    claim: Value,
    /// Default: true, unless `exit_code` or `timed_out` says otherwise.
    ok: Option<bool>,
    exit_code: Option<i32>,
    timed_out: bool,
    /// False if the command could not be started.
    started: Option<bool>,
    /// How long it ran, where this report comes late.
    runtime_ms: Option<i64>,
    note: Option<String>,
    text: Option<String>,
}

pub(super) fn check_name(what: &str, name: &str) -> Outcome<()> {
    let is_name = !name.trim().is_empty() && name.len() <= MAX_NAME_BYTES && !name.contains(is_unprintable);
    if is_name {
        Ok(())
    } else {
        Err(ActionError::Invalid(format!("{what} must have 1 to {MAX_NAME_BYTES} bytes, on one line")))
    }
}

/// A command line without its credentials, and of a bounded size.
fn fit_to_store(argv: &[String], secrets: &Secrets) -> Vec<String> {
    let mut words = Vec::new();
    let mut previous = "";
    for word in argv.iter().take(100) {
        words.push(if is_credential_option(previous) { MASK.to_owned() } else { excerpt(&secrets.redact(word), 300) });
        previous = word;
    }
    words
}

fn answer_for(run: Run) -> Begun {
    if run.went_ahead { Begun::GoAhead(run) } else { Begun::Precheck(run) }
}

impl Tasks {
    /// `request_key` makes a repeat of this call get the same answer.
    pub async fn begin(&self, begin: Begin, request_key: Option<String>) -> Outcome<Begun> {
        let Begin { task: name, key, params, instance, host, lease } = begin;
        key.iter().try_for_each(|key| check_name("a key", key))?;
        request_key.iter().try_for_each(|key| check_name("an Idempotency-Key", key))?;
        let (mut task_transaction, instance) = self.turn_of_sender(&name, &Sender { instance, host }).await?;
        let store = &self.engine.store;
        let (task, now) = (task_transaction.task.clone(), task_transaction.now());
        if task.contract.once && key.is_none() {
            return Err(ActionError::Invalid(format!("`{name}` runs once for each key, so it needs one")));
        }
        let earlier = match &request_key {
            Some(request_key) => store.task_runs::<Run>(Runs::Requested(&name, request_key)).await?.pop(),
            None => None,
        };
        if let Some(earlier) = earlier {
            drop(task_transaction);
            if earlier.begun_with != params || key.is_some_and(|key| key != earlier.key) {
                return Err(ActionError::Conflict("that Idempotency-Key was used for another request".into()));
            }
            let run = self.wait_for(&earlier.id, |run| !run.checking).await?;
            // A go-ahead that has since lapsed must not start the work a second time.
            return Ok(match run.state {
                State::Completed => Begun::Replayed(run),
                State::Executing => Begun::GoAhead(run),
                _ if run.went_ahead => Begun::Refused("over", run),
                _ => Begun::Precheck(run),
            });
        }

        let mut run = Run::new(&name, &instance, key, now);
        let latest = if run.keyed {
            store.task_runs::<Run>(Runs::OfKey(&name, &run.key)).await?.into_iter().next()
        } else {
            None
        };
        match (admit(latest.as_ref(), &params), latest) {
            (Admission::Replay, Some(latest)) => return Ok(Begun::Replayed(latest)),
            (Admission::Refuse(reason), Some(latest)) => return Ok(Begun::Refused(reason, latest)),
            (_, latest) => latest.iter().for_each(|latest| run.follow(latest)),
        }

        let longest =
            task.contract.lease.map(|lease| lease.0).or(task.rules.stuck.max_runtime()).unwrap_or(DEFAULT_LEASE.0);
        run.lease_ms = lease.map_or(longest, |lease| lease.0.min(longest).max(SHORTEST_LEASE.0)).num_milliseconds();
        run.plain = !run.keyed && !task.contract.binds();
        run.activity.stops_itself = lease.is_some() && !run.plain && !task.contract.requeues();
        (run.request_key, run.begun_with, run.params) = (request_key, params.clone(), params);

        let mut made = Vec::new();
        let mut baseline = Observations::new();
        let id = run.id.clone();
        let _busy = self.busy(&id);
        if !task.contract.before.is_empty() || checks::needs_baseline(&task) {
            // The stored row holds the key meanwhile.
            self.renew(&run).await?;
            task_transaction.save(&mut run);
            let language = task_transaction.context.language;
            task_transaction.commit().await?;
            made = checks::before(&task, &run, language).await;
            baseline = checks::baseline(&task, language).await;
            let stored;
            (task_transaction, stored) = self.turn_for(&id).await?;
            // Another instance has taken us for dead, and freed the key.
            if !stored.checking {
                return Ok(Begun::Refused("over", stored));
            }
        }
        run.start(made, task_transaction.now());
        if run.went_ahead {
            run.activity.baseline = baseline;
            self.renew(&run).await?;
            self.follow(&mut task_transaction, &mut run);
        } else {
            task_transaction.end(&mut run);
        }
        task_transaction.commit().await?;
        self.verdicts.send_replace(());
        Ok(answer_for(run))
    }

    /// A turn of the run's task, and the run as it stands in that turn.
    pub(super) async fn turn_for(&self, id: &str) -> Outcome<(TaskTransaction<'_>, Run)> {
        let task_transaction = self.task_transaction(&self.find(id).await?.task).await?;
        Ok((task_transaction, self.find(id).await?))
    }

    async fn refuse_if_superseded(&self, run: &Run) -> Outcome<()> {
        match self.engine.store.task_runs::<Run>(Runs::OfKey(&run.task, &run.key)).await?.first() {
            Some(latest) if latest.seq > run.seq => {
                Err(ActionError::Conflict(format!("this attempt has been superseded by {}", latest.id)))
            }
            _ => Ok(()),
        }
    }

    async fn executing(&self, id: &str) -> Outcome<(TaskTransaction<'_>, Run)> {
        let (task_transaction, run) = self.turn_for(id).await?;
        if run.state != State::Executing {
            self.refuse_if_superseded(&run).await?;
            let reason = run.reason.map(|reason| format!(" ({reason})")).unwrap_or_default();
            return Err(ActionError::Conflict(format!(
                "this run is {}{reason}, and takes no more reports",
                run.state.as_str()
            )));
        }
        self.renew(&run).await?;
        Ok((task_transaction, run))
    }

    pub async fn progress(&self, id: &str, progress: Progress) -> Outcome<Run> {
        let sign = progress.sign()?;
        let (mut task_transaction, mut run) = self.executing(id).await?;
        if sign.progress.is_none() && sign.note.is_none() && sign.text.is_none() && progress.output.is_none() {
            return Ok(run);
        }
        run.activity.take(&task_transaction.clean(sign), task_transaction.now());
        if let Some(title) = progress.output.and_then(|output| task_transaction.title(&output)) {
            if run.plain {
                let (task, now) = (task_transaction.task.clone(), task_transaction.now());
                task_transaction.instance_state(&run.instance).produce(1, &task.rules, now);
            } else if run.outputs.len() < MAX_OUTPUTS {
                run.outputs.push(title);
            }
        }
        self.follow(&mut task_transaction, &mut run);
        task_transaction.commit().await.map(|()| run)
    }

    /// A step that is recorded again replaces the earlier record.
    pub async fn add_evidence(&self, id: &str, new: NewEvidence) -> Outcome<Run> {
        let NewEvidence { step, ok, text, file, command } = new;
        check_name("a step", &step)?;
        let decode = |file: &NewFile| match STANDARD.decode(&file.base64) {
            Ok(bytes) if bytes.len() <= MAX_FILE_BYTES => Ok(StoredFile {
                name: excerpt(&file.name, 200),
                size: bytes.len(),
                sha256: hex::encode(Sha256::digest(&bytes)),
            }),
            Ok(_) => Err(ActionError::TooLarge("an evidence file may have 8 MiB".into())),
            Err(_) => Err(ActionError::Invalid("`file.base64` is not Base64".into())),
        };
        let stored = file.as_ref().map(decode).transpose()?;
        let kind = match (&stored, &command) {
            (Some(_), Some(_)) => return Err(ActionError::Invalid("a step has a file or a command, not both".into())),
            (Some(_), None) => EvidenceKind::File,
            (None, Some(_)) => EvidenceKind::Command,
            (None, None) => EvidenceKind::Text,
        };
        let (mut task_transaction, mut run) = self.executing(id).await?;
        let replaced = run.evidence.extract_if(.., |earlier| earlier.step == step);
        let earlier_failures = replaced.map(|earlier| earlier.earlier_failures + u32::from(!earlier.ok)).sum();
        if run.evidence.len() >= MAX_STEPS {
            return Err(ActionError::Invalid(format!("a run may record {MAX_STEPS} steps")));
        }
        let secrets = task_transaction.task.secrets.clone();
        let clean = |text: &String| clip_bytes(&secrets.redact(text), MAX_TEXT_BYTES).into_owned();
        let ok = ok.unwrap_or(true) && command.as_ref().is_none_or(|command| command.exit_code == 0);
        let command = command.map(|command| RanCommand { argv: fit_to_store(&command.argv, &secrets), ..command });
        task_transaction.step.write.evidence_file(id, &step, file.map(|file| file.base64));
        run.evidence.push(Evidence {
            step,
            kind,
            ok,
            text: text.as_ref().map(clean),
            file: stored,
            command,
            earlier_failures,
            at: task_transaction.now(),
        });
        run.activity.take(&ProgressReport::default(), task_transaction.now());
        self.follow(&mut task_transaction, &mut run);
        task_transaction.commit().await.map(|()| run)
    }

    /// Hands the work in, and waits for the verdict. A repeat only waits.
    pub async fn finish(&self, id: &str, finish: Finish) -> Outcome<Run> {
        let (task_transaction, mut run) = self.turn_for(id).await?;
        self.refuse_if_superseded(&run).await?;
        if let Some((name, _)) =
            finish.params.iter().find(|(name, value)| run.params.get(*name).is_some_and(|given| given != *value))
        {
            return Err(ActionError::Conflict(format!(
                "`finish` may add params, not change them: {}",
                excerpt(name, 80)
            )));
        }
        // With nothing to verify, a doer that was only out of touch may still say how it went.
        if run.state != State::Executing
            && !(run.plain && run.state == State::Failed && run.doer == Some(WorkerOutcome::Lost))
        {
            drop(task_transaction);
            return self.wait_for(id, |run| !run.is_live()).await;
        }
        let now = task_transaction.now();
        let took =
            finish.runtime_ms.and_then(chrono::TimeDelta::try_milliseconds).unwrap_or(now - run.activity.started_at);
        let took = took.min(now - run.activity.started_at);
        run.hand_in(match () {
            () if finish.started == Some(false) => WorkerOutcome::NotStarted,
            () if finish.timed_out => WorkerOutcome::TimedOut,
            () if finish.ok == Some(false) || finish.exit_code.is_some_and(|code| code != 0) => WorkerOutcome::Failed,
            () if task_transaction.task.rules.min_runtime.is_some_and(|least| took < least.0) => {
                WorkerOutcome::TooQuick
            }
            () => WorkerOutcome::Done,
        });
        let sign = task_transaction.clean(ProgressReport {
            note: finish.note,
            text: finish.text,
            ..ProgressReport::default()
        });
        run.activity.take(&sign, now);
        run.activity.tail.extend(sign.note);
        run.params.extend(finish.params);
        (run.claim, run.exit_code) = (finish.claim, finish.exit_code);
        self.hand_in(task_transaction, run).await?;
        self.wait_for(id, |run| !run.is_live()).await
    }

    pub async fn decide(&self, id: &str, decision: Decision, note: &str) -> Outcome<Run> {
        let (mut task_transaction, mut run) = self.turn_for(id).await?;
        let note = Some(excerpt(&task_transaction.task.secrets.redact(note), 500))
            .filter(|note| !note.is_empty())
            .ok_or_else(|| ActionError::Invalid("a decision needs a note that says why".into()))?;
        self.refuse_if_superseded(&run).await?;
        if !run.decide(decision, note.clone(), task_transaction.now()) {
            return Err(ActionError::Conflict(format!(
                "this run is {}, so there is nothing to decide",
                run.state.as_str()
            )));
        }
        let target = format!("{} {} of {}", format!("{decision:?}").to_lowercase(), run.key, run.task);
        task_transaction
            .step
            .write
            .action(None, &Action { at: task_transaction.now(), verb: "decide".into(), target, note: Some(note) });
        task_transaction.end(&mut run);
        task_transaction.commit().await.map(|()| run)
    }

    pub async fn wait_for(&self, id: &str, is_ready: impl Fn(&Run) -> bool) -> Outcome<Run> {
        let mut verdicts = self.verdicts.subscribe();
        loop {
            let run = self.find(id).await?;
            if is_ready(&run) {
                return Ok(run);
            }
            // Nothing will come of a run whose task has been removed.
            self.task(&run.task)?;
            // A verdict that another instance reaches makes no sound here.
            let pause = Duration::from_millis(if self.engine.is_clustered() { 250 } else { 5000 });
            let _ = tokio::time::timeout(pause, verdicts.changed()).await;
        }
    }
}
