//! The API routes that `roundsman mcp guard` uses.

use axum::{
    Json,
    body::Bytes,
    extract::{Path, Query, State},
    http::{HeaderMap, StatusCode},
    response::IntoResponse,
};
use serde::Deserialize;
use serde_json::Value;

use super::{
    app::AppState,
    exchange::{ApiQuery, ApiResult, header, reply},
    task_api::outcome_of,
};
use crate::{
    api::{BeginOutcome, CallFields, ToolLookup, set_fields},
    tasks::{BeginCall, Run},
    time,
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ToolQuery {
    name: String,
    /// The guard's `--task` names, with commas between them.
    tasks: Option<String>,
}

/// Says which task guards a tool. A guard asks at every call, so this reads only the configuration in memory.
pub async fn look_up(State(app): AppState, query: ApiQuery<ToolQuery>) -> ApiResult {
    let Query(ToolQuery { name, tasks }) = query?;
    let only: Vec<&str> = tasks.iter().flat_map(|tasks| tasks.split(',')).collect();

    let task = app.tasks.task_of_tool(&name, &only)?;
    reply(ToolLookup { task, language: app.engine.config().settings.language })
}

/// Answers a request for the go-ahead for a call. One that is lost is never confirmed, and so is taken back.
pub async fn begin(State(app): AppState, headers: HeaderMap, body: Bytes) -> ApiResult {
    let call: BeginCall = app.parse_redacted_body(&body)?;
    let task = app.tasks.task(&call.task)?;
    let request_key = header(&headers, "idempotency-key").map(str::to_owned);

    let tasks = app.tasks.clone();
    let begun = app.run_detached(async move { tasks.begin_call(call, request_key).await }).await?;
    let (status, run, mut outcome) = outcome_of(begun, &task);

    // The rounds of a call share its `max_runtime`.
    if let BeginOutcome::GoAhead(terms) = &mut outcome {
        let elapsed_ms = (time::now() - run.activity.started_at).num_milliseconds();
        terms.timeout_ms = terms.timeout_ms.map(|timeout_ms| (timeout_ms - elapsed_ms).clamp(0, timeout_ms));
    }
    let result_json = if status == StatusCode::OK { run.call.result_json.clone() } else { None };
    let mut receipt = call_receipt(&run, result_json);
    outcome.write_into(&mut receipt);
    Ok((status, Json(receipt)).into_response())
}

pub async fn end(State(app): AppState, Path(id): Path<String>, body: Bytes) -> ApiResult {
    let end = app.parse_redacted_body(&body)?;

    let tasks = app.tasks.clone();
    let run = app.run_detached(async move { tasks.end_call(&id, end).await }).await?;
    reply(call_receipt(&run, None))
}

/// Answers once the run has its verdict, or waits for input.
pub async fn wait(State(app): AppState, Path(id): Path<String>) -> ApiResult {
    reply(call_receipt(&app.tasks.wait_for_call(&id).await?, None))
}

fn call_receipt(run: &Run, result_json: Option<String>) -> Value {
    let question_json = if run.awaits_input() { run.call.question_json.clone() } else { None };
    let mut receipt = run.receipt();
    set_fields(&mut receipt, &CallFields { round: run.call.round, result_json, question_json });
    receipt
}
