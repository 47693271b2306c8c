//! Runs that are calls of an MCP tool, made by `roundsman mcp guard`.
//!
//! A call has one *round*, and one more each time that the tool asks for input and the agent repeats the call with
//! its answers. Each round has one go-ahead, so the guards of a key never call its tool side by side.

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{
    machine::Refusal,
    requests::{Begin, BeginOptions, Finish},
    run::{CallState, Params, Run, State, WorkerOutcome},
    runs::{Begun, apply_finish, lease_length},
    service::{ActionResult, Tasks},
    task_transaction::TaskTransaction,
};
use crate::{
    engine::ActionError,
    formats::without_fence,
    model::{SealedJson, Secrets, ToolResult, setting::ByteSize},
    time::Span,
};

/// The most JSON that a call's arguments may have, and that is kept of its result.
pub const MAX_CALL_BYTES: usize = 4 << 20;
/// JSON that is nested much more deeply could be stored, but not read again.
const MAX_DEPTH: usize = 64;
/// The retry of an agent whose guard was killed waits for this to run out, so it is short.
const GUARD_LEASE: Span = Span::seconds(20);
/// How long an agent has to answer a tool that asks for input, which may mean asking a person.
const ANSWER_WITHIN: TimeDelta = TimeDelta::minutes(15);

/// A guard's request for the go-ahead for a call.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BeginCall {
    pub task: String,
    pub tool: String,
    #[serde(default)]
    pub arguments: Params,
    pub host: Option<String>,
    /// This is present if the call is a repeat that answers an `input_required`.
    pub answers: Option<Answers>,
}

/// Says which `input_required` a repeated call answers.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Answers {
    pub request_state: Option<String>,
}

/// A guard's report that a round of a call is over.
#[derive(Serialize, Deserialize)]
pub struct EndCall {
    /// The round that the go-ahead named. It makes the report safe to repeat.
    #[serde(default)]
    pub round: u32,
    #[serde(flatten)]
    pub ending: CallEnding,
}

/// How a round of a call ended. Results travel as JSON text, so that a replay keeps every number as it was written.
#[derive(Serialize, Deserialize)]
#[serde(tag = "ending", rename_all = "snake_case")]
pub enum CallEnding {
    /// The tool gave a result. It is left out if it is larger than `MAX_CALL_BYTES`.
    Returned {
        is_error: bool,
        result_json: Option<String>,
    },
    /// The tool asks for input.
    InputRequired {
        result_json: String,
        request_state: Option<String>,
    },
    /// No result came, and the tool may have run.
    Failed {
        error: String,
    },
    TimedOut,
    /// The call certainly did not reach the tool.
    NotSent {
        error: String,
    },
    /// The agent gave up before the call was sent, so it never was.
    Withdrawn,
}

impl Run {
    /// Whether the tool has asked for input, and no guard is calling it now.
    pub fn awaits_input(&self) -> bool {
        self.state == State::Executing && self.call.awaits_input
    }
}

impl Tasks {
    /// Begins the run of a call, or its next round. The guard must confirm the go-ahead before it calls the tool.
    pub async fn begin_call(&self, call: BeginCall, request_key: Option<String>) -> ActionResult<Begun> {
        let task = self.task(&call.task)?;
        let Some(tool) = task.tool.as_ref().filter(|tool| tool.name == call.tool) else {
            return Err(ActionError::Conflict(format!("the task `{}` does not guard this tool", task.name)));
        };
        check_arguments(&call.arguments)?;

        let begin = Begin {
            key: Some(self.key_of_call(&task, tool, &call.arguments)?),
            task: call.task,
            params: call.arguments,
            instance: None,
            host: call.host,
            lease: Some(GUARD_LEASE),
        };
        let options = BeginOptions { request_key, will_confirm: true };
        match (self.begin_under_key(&begin, &options).await?, call.answers) {
            (Begun::Refused(Refusal::Locked, run), Some(answers)) => {
                self.begin_next_round(&run.id, &answers, options.request_key).await
            }
            (begun, _) => Ok(begun),
        }
    }

    async fn begin_next_round(&self, id: &str, answers: &Answers, request_key: Option<String>) -> ActionResult<Begun> {
        let (transaction, mut run) = self.transaction_for_run(id).await?;
        let is_repeated_request = request_key.is_some() && run.call.round_begun_by == request_key;
        if is_repeated_request && run.state == State::Executing && !run.call.awaits_input {
            return Ok(Begun::GoAhead(run));
        }
        if !run.awaits_input() || run.call.request_state_digest != answers.request_state.as_deref().map(digest) {
            return Ok(Begun::Refused(Refusal::Locked, run));
        }

        run.call.awaits_input = false;
        run.call.round += 1;
        run.call.round_begun_by = request_key;
        let lease = lease_length(&transaction.task, Some(GUARD_LEASE));
        self.commit_with_lease(transaction, &mut run, lease).await?;
        Ok(Begun::GoAhead(run))
    }

    /// Records how a round ended, and waits for the verdict unless the run goes on. A repeat only waits.
    pub async fn end_call(&self, id: &str, end: EndCall) -> ActionResult<Run> {
        let (mut transaction, mut run) = self.transaction_for_run(id).await?;
        let is_this_round = end.round == run.call.round && !run.call.awaits_input;
        if is_this_round && run.state == State::Executing {
            self.end_round(transaction, run, end.ending).await?;
        } else if is_this_round
            && run.worker_outcome == Some(WorkerOutcome::Lost)
            && let CallEnding::Returned { is_error: false, result_json: Some(json) } = end.ending
        {
            // The guard was out of touch for so long that the checks have decided. Replays still need the result.
            run.call.result_json = Some(masked(json, &transaction.job.config.secrets));
            transaction.save_run(&mut run);
            transaction.commit().await?;
        } else {
            drop(transaction);
        }
        self.wait_for(id, |run| !run.is_live() || run.awaits_input() || run.call.round > end.round).await
    }

    /// Waits until a run has its verdict, or needs an answer from the agent.
    pub async fn wait_for_call(&self, id: &str) -> ActionResult<Run> {
        self.wait_for(id, |run| !run.is_live() || run.awaits_input()).await
    }

    async fn end_round(&self, transaction: TaskTransaction<'_>, mut run: Run, ending: CallEnding) -> ActionResult<()> {
        let secrets = &transaction.job.config.secrets;
        let finish = match ending {
            CallEnding::InputRequired { result_json, request_state } => {
                run.call.question_json = Some(masked(result_json, secrets));
                run.call.request_state_digest = request_state.as_deref().map(digest);
                return self.await_input(transaction, run).await;
            }
            // An earlier round did reach the tool, so the key is not free. Its question stands again.
            CallEnding::NotSent { .. } | CallEnding::Withdrawn if run.call.round > 0 => {
                return self.await_input(transaction, run).await;
            }
            CallEnding::Withdrawn => return self.withdraw(transaction, run).await,
            CallEnding::NotSent { error } => Finish { started: Some(false), note: Some(error), ..Finish::default() },
            CallEnding::Failed { error } => Finish { ok: Some(false), note: Some(error), ..Finish::default() },
            CallEnding::TimedOut => Finish { timed_out: true, ..Finish::default() },
            CallEnding::Returned { is_error, result_json } => {
                take_result(&mut run.call, is_error, result_json, secrets)
            }
        };
        run.call.question_json = None;
        apply_finish(&mut run, finish, &transaction);
        self.commit_hand_in(transaction, run).await
    }

    /// Leaves a run to wait for the agent's answers. If none come, its lease runs out and the checks decide.
    async fn await_input(&self, transaction: TaskTransaction<'_>, mut run: Run) -> ActionResult<()> {
        let mut lease = lease_length(&transaction.task, None).min(ANSWER_WITHIN);
        // A run that waited past `max_runtime` would raise one alert as stuck, and another as unknown.
        if let Some(max_runtime) = transaction.task.rules.stuck.max_runtime() {
            let time_left = run.activity.started_at + max_runtime - transaction.now();
            lease = lease.min(time_left.max(TimeDelta::zero()));
        }
        run.call.awaits_input = true;
        self.commit_with_lease(transaction, &mut run, lease).await?;
        self.notify_waiters();
        Ok(())
    }

    async fn commit_with_lease(
        &self,
        mut transaction: TaskTransaction<'_>,
        run: &mut Run,
        lease: TimeDelta,
    ) -> ActionResult<()> {
        run.lease_ms = lease.num_milliseconds();
        self.renew_lease(run).await?;
        transaction.track_executing_run(run);
        transaction.commit().await
    }
}

/// Keeps a successful result for replays, and returns the report whose claim is that result.
fn take_result(call: &mut CallState, is_error: bool, result_json: Option<String>, secrets: &Secrets) -> Finish {
    let mut finish = Finish { ok: Some(!is_error), ..Finish::default() };
    let Some(json) = result_json else { return finish };

    // Without a claim, a check that reads it cannot be made, which is never a pass.
    if let Ok(result) = serde_json::from_str::<Value>(&json) {
        let mut read = ToolResult::from_call(&result);
        read.json = read.json.or_else(|| serde_json::from_str(without_fence(&read.text)).ok());
        let claim = json!(read);
        if is_error {
            finish.note = claim["text"].as_str().map(str::to_owned);
        }
        if depth(&claim) <= MAX_DEPTH {
            finish.claim = claim;
        }
    }
    if !is_error {
        call.result_json = Some(masked(json, secrets));
    }
    finish
}

fn check_arguments(arguments: &Params) -> ActionResult<()> {
    if arguments.values().any(|value| depth(value) > MAX_DEPTH) {
        return Err(ActionError::Invalid(format!("the arguments are nested more than {MAX_DEPTH} levels deep")));
    }
    if json!(arguments).to_string().len() > MAX_CALL_BYTES {
        let limit = ByteSize(MAX_CALL_BYTES as u64);
        return Err(ActionError::TooLarge(format!("the arguments of a guarded call may have {limit}")));
    }
    Ok(())
}

fn depth(value: &Value) -> usize {
    let deepest_part = match value {
        Value::Array(items) => items.iter().map(depth).max(),
        Value::Object(fields) => fields.values().map(depth).max(),
        Value::Null | Value::Bool(_) | Value::Number(_) | Value::String(_) => None,
    };
    deepest_part.map_or(0, |depth| depth + 1)
}

fn masked(json: String, secrets: &Secrets) -> String {
    SealedJson::new(json, secrets).masked().to_owned()
}

fn digest(text: &str) -> String {
    hex::encode(Sha256::digest(text))
}
