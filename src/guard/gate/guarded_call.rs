//! One call of a guarded tool: gets the go-ahead, calls the tool once, and gives the agent the daemon's verdict.

use std::{future::pending, pin::pin, time::Duration};

use futures_util::FutureExt;
use serde_json::{Map, Value};
use tokio::time::sleep;

use super::{
    daemon::{Admission, Daemon},
    results,
    wording::{self, NotCalled, Stage},
};
use crate::{
    api::{CallReceipt, Receipt, RunReason, RunState, Terms},
    guard::{agent::Agent, message::Message, server::Server},
    model::Language,
    tasks::{Answers, BeginCall, CallEnding, EndCall},
};

const PROGRESS_EVERY: Duration = Duration::from_secs(2);

pub struct GuardedCall<'a> {
    pub daemon: &'a Daemon,
    pub server: &'a Server,
    pub agent: &'a Agent,
    pub request: &'a Message,
    pub tool: &'a str,
    pub language: Language,
}

impl GuardedCall<'_> {
    /// Returns the response for the agent. An error means that this call has not reached the tool.
    pub async fn run(&self, task: String, host: &str) -> Result<Message, NotCalled> {
        // The result of such a call is fetched later, by requests that no verdict could be added to.
        if self.parameter("task").is_some() {
            return Err(NotCalled::AsMcpTask);
        }
        let call = BeginCall {
            task,
            tool: self.tool.to_owned(),
            arguments: self.arguments()?,
            host: Some(host.to_owned()),
            answers: self.answers(),
        };

        while self.agent.is_waiting() {
            // This is not cut short if the agent gives up: a go-ahead that was confirmed and then dropped would
            // leave its key to a person.
            let admission = self.with_progress(Stage::Checking, self.daemon.begin(&call)).await;
            let in_the_way = match admission.map_err(NotCalled::NoGoAhead)? {
                Admission::GoAhead(run, terms) => return Ok(self.call_and_verify(&run, &terms).await),
                Admission::Replay(run) => return Ok(self.replay(&run).await),
                Admission::FailedPrecheck(run) => return Err(NotCalled::FailedPrecheck(Box::new(run.receipt))),
                Admission::Refused(run) => run,
            };

            match in_the_way.receipt.reason {
                Some(RunReason::Locked) => {
                    if let Some(question) = &in_the_way.call.question_json {
                        return results::stored(self.request, question).ok_or(NotCalled::UnreadableQuestion);
                    }
                    self.wait_for(&in_the_way.receipt).await?;
                }
                // This request's go-ahead lapsed while the daemon was away, so it is asked for anew.
                Some(RunReason::Over) => {}
                Some(RunReason::ParamsDiffer) => {
                    return Err(NotCalled::OtherArguments { first: Box::new(in_the_way), arguments: call.arguments });
                }
                Some(_) | None => return Err(NotCalled::KeyIsClosed(Box::new(in_the_way.receipt))),
            }
        }
        Err(NotCalled::AgentGaveUp)
    }

    /// Returns the JSON text of one of the request's params, unless it is absent or null.
    fn parameter(&self, name: &str) -> Option<&str> {
        self.request.raw(&["params", name]).filter(|json| *json != "null")
    }

    fn arguments(&self) -> Result<Map<String, Value>, NotCalled> {
        let Some(json) = self.parameter("arguments") else { return Ok(Map::new()) };
        serde_json::from_str(json).map_err(NotCalled::UnreadableArguments)
    }

    /// Says which `input_required` this call answers, if it answers one.
    fn answers(&self) -> Option<Answers> {
        let is_answer = self.parameter("inputResponses").is_some() || self.parameter("requestState").is_some();
        is_answer.then(|| Answers { request_state: self.request.string(&["params", "requestState"]) })
    }

    /// Waits for the run that holds the key, or until the agent no longer wants an answer.
    async fn wait_for(&self, run: &Receipt) -> Result<(), NotCalled> {
        tokio::select! {
            ended = self.with_progress(Stage::Waiting, self.daemon.wait(&run.run)) => match ended {
                Ok(_) => Ok(()),
                Err(error) => Err(NotCalled::NoVerdictOfFirstCall { run: run.run.clone(), error }),
            },
            () = self.agent.cancelled() => Err(NotCalled::AgentGaveUp),
            () = self.agent.hung_up() => Err(NotCalled::AgentGaveUp),
        }
    }

    /// Uses a go-ahead. Once the call is sent, nothing that the agent does stops it or its checks.
    async fn call_and_verify(&self, go_ahead: &CallReceipt, terms: &Terms) -> Message {
        let run = &go_ahead.receipt.run;
        let round = go_ahead.call.round;
        if !self.agent.is_waiting() {
            if let Err(error) = self.daemon.end(run, EndCall { round, ending: CallEnding::Withdrawn }).await {
                tracing::warn!("run {run}: cannot report that the tool was not called: {error}");
            }
            return results::error(self.request, &NotCalled::AgentGaveUp.describe(self.language));
        }

        let mut calling = pin!(self.server.request(self.request).fuse());
        let (ending, response) = tokio::select! {
            answer = self.with_progress(Stage::Calling, &mut calling) => match answer {
                Ok(response) => (results::ending_of(&response), Some(response)),
                Err(error) if error.may_have_run() => (CallEnding::Failed { error: error.to_string() }, None),
                Err(error) => (CallEnding::NotSent { error: error.to_string() }, None),
            },
            () = sleep(terms.timeout()) => (CallEnding::TimedOut, None),
            never = self.daemon.keep_lease(run, terms) => match never {},
        };
        let has_succeeded = matches!(ending, CallEnding::Returned { is_error: false, .. });
        let asks_for_input = matches!(ending, CallEnding::InputRequired { .. });
        let why_not_sent = if let CallEnding::NotSent { error } = &ending { Some(error.clone()) } else { None };

        // A call that has timed out stays open during the checks, because closing it could stop the work half way.
        let keep_call_open = async {
            let _ = calling.await;
            pending().await
        };
        let verdict = tokio::select! {
            verdict = self.with_progress(Stage::Verifying, self.daemon.end(run, EndCall { round, ending })) => verdict,
            never = keep_call_open => never,
        };
        if let Some(cause) = why_not_sent {
            return results::error(self.request, &NotCalled::ServerUnreachable(cause).describe(self.language));
        }
        let receipt = match verdict {
            Ok(verdict) => verdict.receipt,
            Err(error) => {
                tracing::warn!("run {run}: the tool was called, and there is no verdict: {error}");
                return results::error(self.request, &wording::no_verdict(run, &error, self.language));
            }
        };

        match (response, &receipt.state) {
            (Some(response), RunState::Completed) if has_succeeded => {
                results::with_note(&response, &wording::done(&receipt, self.language))
            }
            (_, RunState::Completed) => self.done_without_result(&wording::done(&receipt, self.language)).await,
            (Some(question), RunState::Executing) if asks_for_input => question,
            _ => results::error(self.request, &wording::not_completed(&receipt, self.language)),
        }
    }

    async fn replay(&self, first: &CallReceipt) -> Message {
        let note = wording::replay(&first.receipt, self.language);
        match first.call.result_json.as_deref().and_then(|json| results::stored(self.request, json)) {
            Some(response) => results::with_note(&response, &note),
            None => self.done_without_result(&note).await,
        }
    }

    /// Tells of work that is done although there is no result to show: the tool failed, or a person decided.
    async fn done_without_result(&self, note: &str) -> Message {
        let schema = results::output_schema(self.request, self.tool, self.server).await;
        results::success(self.request, note, schema.as_ref())
            .unwrap_or_else(|| results::error(self.request, &wording::done_but_marked_as_error(note, self.language)))
    }

    /// Awaits a step, and meanwhile tells the agent that it goes on, so that the agent need not time out.
    async fn with_progress<T>(&self, stage: Stage, step: impl Future<Output = T>) -> T {
        let mut step = pin!(step);
        loop {
            match tokio::time::timeout(PROGRESS_EVERY, &mut step).await {
                Ok(outcome) => return outcome,
                Err(_) => self.agent.progress(stage.describe(self.language)),
            }
        }
    }
}
