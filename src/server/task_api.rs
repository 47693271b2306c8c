//! The API routes of tasks and their runs.

use axum::{
    Json,
    body::Bytes,
    extract::{Path, Query, State},
    http::{HeaderMap, StatusCode},
    response::IntoResponse,
};
use base64::{Engine, engine::general_purpose::STANDARD};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

use super::{
    app::AppState,
    error::ApiError,
    exchange::{ApiQuery, ApiResult, parse_body, reply},
};
use crate::{
    api::{
        BeginOutcome, Decide, ErrorBody, Note, PlainReport, Recorded, RunList, StepCommand, StepCommandRequest, Terms,
    },
    config::Task,
    tasks::{self, Begin, BeginOptions, Begun, Progress, Refusal, Report, ReportEvent, Run, Sender, UnsentGoAhead},
};

const DEFAULT_LIST_LIMIT: u32 = 100;
const MAX_LIST_LIMIT: u32 = 5000;

#[derive(Deserialize)]
pub struct BeginQuery {
    #[serde(default)]
    confirm: bool,
}

/// Answers a request for the go-ahead for a run.
pub async fn begin(State(app): AppState, query: ApiQuery<BeginQuery>, headers: HeaderMap, body: Bytes) -> ApiResult {
    let request: Begin = parse_body(&body)?;
    let task_name = request.task.clone();
    let request_key = headers.get("idempotency-key").map(|key| String::from_utf8_lossy(key.as_bytes()).into_owned());
    let options = BeginOptions { request_key, will_confirm: query?.confirm };

    let tasks = app.tasks.clone();
    let beginning = async move {
        let begun = tasks.begin(request, options).await?;
        // If this handler has ended by now, with a 503 or because its client hung up, nobody takes this result.
        let unsent = if let Begun::GoAhead(run) = &begun { Some(UnsentGoAhead::new(tasks, run)) } else { None };
        Ok((begun, unsent))
    };
    let (begun, unsent) = match app.run_detached(beginning).await {
        Ok(outcome) => outcome,
        Err(error) => {
            let has_contract = app.engine.config().has_contract(&task_name);
            let body = ErrorBody { error: error.message, contract: Some(has_contract) };
            return Ok((error.status, Json(body)).into_response());
        }
    };

    let task = app.tasks.task(&task_name)?;
    if let Some(unsent) = unsent {
        unsent.sent();
    }
    let (status, run, outcome) = outcome_of(begun, &task);
    let mut receipt = run.receipt();
    outcome.write_into(&mut receipt);
    Ok((status, Json(receipt)).into_response())
}

/// Returns the status for the answer to a `begin`, the run whose receipt it has, and what it adds to that.
pub(super) fn outcome_of(begun: Begun, task: &Task) -> (StatusCode, Run, BeginOutcome) {
    match begun {
        Begun::GoAhead(run) => {
            let outcome = BeginOutcome::GoAhead(terms(task, &run));
            (StatusCode::CREATED, run, outcome)
        }
        Begun::Replayed(run) => (StatusCode::OK, run, BeginOutcome::Replayed { replayed: true }),
        Begun::Precheck(run) => {
            let outcome = BeginOutcome::FailedPrecheck { error: run.summary.clone() };
            (StatusCode::PRECONDITION_FAILED, run, outcome)
        }
        Begun::Refused(reason, run) => {
            let outcome = refusal(reason, &run);
            (StatusCode::CONFLICT, run, outcome)
        }
    }
}

fn terms(task: &Task, run: &Run) -> Terms {
    let requeues = task.contract.requeues();
    // Under a contract the worker stops itself at `max_runtime`, unless the daemon is to stop it.
    let stops_itself = !run.plain && !requeues;
    let timeout = if stops_itself { task.rules.stuck.max_runtime() } else { None };
    Terms { lease_ms: run.lease_ms, timeout_ms: timeout.map(|timeout| timeout.num_milliseconds()), requeues }
}

/// Words a refusal. Its receipt is that of the run in the way, but never a success: this request has done nothing.
fn refusal(reason: Refusal, run_in_the_way: &Run) -> BeginOutcome {
    let explanation = match reason {
        Refusal::Locked => "a live run holds this key",
        Refusal::ParamsDiffer => "this key was begun with other params",
        Refusal::NeedsHuman => "this key waits for `roundsman decide`",
        Refusal::Abandoned => "this key was abandoned",
        Refusal::Over => "the run that this request began is over",
    };
    let error = format!("{explanation} ({})", run_in_the_way.id);
    BeginOutcome::Refused { error, reason: <&str>::from(reason).to_owned(), ok: false, verified: false }
}

pub async fn progress(State(app): AppState, Path(id): Path<String>, body: Bytes) -> ApiResult {
    let progress = app.parse_redacted_body(&body)?;

    let tasks = app.tasks.clone();
    let run = app.run_detached(async move { tasks.progress(&id, progress).await }).await?;
    reply(run.receipt())
}

pub async fn step_command(State(app): AppState, Path(id): Path<String>, body: Bytes) -> ApiResult {
    let StepCommandRequest { step, argv } = parse_body(&body)?;
    reply(StepCommand { argv: app.tasks.fixed_command(&id, &step, argv.as_deref()).await? })
}

pub async fn add_evidence(State(app): AppState, Path(id): Path<String>, body: Bytes) -> ApiResult {
    let evidence = app.parse_redacted_body(&body)?;

    let tasks = app.tasks.clone();
    let run = app.run_detached(async move { tasks.add_evidence(&id, evidence).await }).await?;
    reply(run.receipt())
}

pub async fn finish(State(app): AppState, Path(id): Path<String>, body: Bytes) -> ApiResult {
    let finish = app.parse_redacted_body(&body)?;

    let tasks = app.tasks.clone();
    let run = app.run_detached(async move { tasks.finish(&id, finish).await }).await?;
    reply(run.receipt())
}

pub async fn decide(State(app): AppState, Path(id): Path<String>, body: Bytes) -> ApiResult {
    let Decide { decision, note, by } = app.parse_redacted_body(&body)?;
    let note = Note { by, note: Some(note) };

    let tasks = app.tasks.clone();
    let run = app.run_detached(async move { tasks.decide(&id, decision.into(), &note).await }).await?;
    reply(run.receipt())
}

pub async fn show(State(app): AppState, Path(id): Path<String>) -> ApiResult {
    reply(app.tasks.show(&id).await?)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RunQuery {
    task: Option<String>,
    state: Option<tasks::State>,
    limit: Option<u32>,
}

/// Lists the latest attempt of each key.
pub async fn list(State(app): AppState, query: ApiQuery<RunQuery>) -> ApiResult {
    let Query(RunQuery { task, state, limit }) = query?;
    let limit = limit.unwrap_or(DEFAULT_LIST_LIMIT).min(MAX_LIST_LIMIT);

    let runs = app.tasks.list(task.as_deref(), state, limit).await?;
    reply(RunList { runs, timezone: app.engine.config().zone.into() })
}

/// Sends a step's file, always as a download: a worker's file must not run as a page of ours.
pub async fn evidence_file(State(app): AppState, Path((id, step)): Path<(String, String)>) -> ApiResult {
    let stored = app.engine.store.evidence_file(&id, &step).await?;
    let Some(bytes) = stored.and_then(|base64| STANDARD.decode(base64).ok()) else {
        return Err(ApiError::not_found("there is no such file, or it is past `retention`"));
    };

    let run = app.tasks.find(&id).await?;
    let evidence = run.evidence.iter().find(|evidence| evidence.step == step);
    let file = evidence.and_then(|evidence| evidence.file.as_ref());
    let name = utf8_percent_encode(file.map_or(&step, |file| &file.name), NON_ALPHANUMERIC);

    let headers = [
        ("content-type", "application/octet-stream".to_owned()),
        ("content-disposition", format!("attachment; filename*=UTF-8''{name}")),
    ];
    Ok((headers, bytes).into_response())
}

/// Takes a report that names no run. If it ends one, the answer waits for that run's verdict.
pub async fn report(State(app): AppState, Path(name): Path<String>, body: Bytes) -> ApiResult {
    let report = to_report(app.parse_redacted_body(&body)?)?;

    let tasks = app.tasks.clone();
    let Some(run) = app.run_detached(async move { tasks.report(&name, report).await }).await? else {
        return reply(Recorded { recorded: true });
    };
    let run = app.tasks.wait_for(&run.id, |run| !run.is_live()).await?;
    reply(run.receipt())
}

fn to_report(request: PlainReport) -> Result<Report, ApiError> {
    let event = match (request.ok, request.exit_code) {
        (None, None) => ReportEvent::Log,
        (Some(true) | None, Some(0) | None) => ReportEvent::Success,
        (Some(false), _) | (_, Some(_)) => ReportEvent::Fail,
    };
    let progress = Progress { progress: request.progress, note: request.note, output: None, text: request.text };

    Ok(Report {
        event,
        sender: Sender { instance: request.instance, host: request.host },
        rid: None,
        exit_code: request.exit_code,
        runtime_ms: request.runtime_ms,
        progress_report: progress.to_report()?,
        output: request.output,
    })
}
