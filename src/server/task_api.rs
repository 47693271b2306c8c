//! The routes of tasks and their runs.

use axum::{
    Json,
    body::Bytes,
    extract::{Path, Query, State, rejection::QueryRejection},
    http::{HeaderMap, StatusCode},
    response::IntoResponse,
};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    ApiError, Shared,
    incident_api::{Answer, read, reply},
    run_detached,
};
use crate::tasks::{self, Begin, Begun, Decision, Progress, Report, ReportEvent, Sender};

pub async fn begin(State(app): Shared, headers: HeaderMap, body: Bytes) -> Answer {
    let (tasks, begin) = (app.tasks.clone(), read::<Begin>(&body)?);
    let name = begin.task.clone();
    let request_key = headers.get("idempotency-key").map(|key| String::from_utf8_lossy(key.as_bytes()).into_owned());
    let begun = match run_detached(&app, async move { tasks.begin(begin, request_key).await }).await {
        Ok(begun) => begun,
        // `exec` runs a refused command all the same, unless it knows of a contract.
        Err(ApiError(status, error)) => {
            let contract = app.engine.config().has_contract(&name);
            return Ok((status, Json(json!({ "error": error, "contract": contract }))).into_response());
        }
    };
    let (status, run, more) = match begun {
        Begun::GoAhead(run) => {
            let task = app.tasks.task(&name)?;
            let requeues = task.contract.requeues();
            // Under a contract the doer stops itself at `max_runtime`, unless the daemon is to stop it.
            let timeout = task.rules.stuck.max_runtime().filter(|_| !run.plain && !requeues);
            let terms = json!({ "lease_ms": run.lease_ms, "timeout_ms": timeout.map(|timeout| timeout.num_milliseconds()), "requeues": requeues });
            (StatusCode::CREATED, run, terms)
        }
        Begun::Replayed(run) => (StatusCode::OK, run, json!({ "replayed": true })),
        Begun::Precheck(run) => {
            let why = json!({ "error": run.summary });
            (StatusCode::PRECONDITION_FAILED, run, why)
        }
        Begun::Refused(reason, run) => {
            let why = match reason {
                "locked" => "a live run holds this key",
                "params_differ" => "this key was begun with other params",
                "needs_human" => "this key waits for `roundsman decide`",
                "abandoned" => "this key was abandoned",
                _ => "the run that this request began is over",
            };
            // Of the run in the way, but never a success: this request has done nothing.
            let refusal =
                json!({ "error": format!("{why} ({})", run.id), "reason": reason, "ok": false, "verified": false });
            (StatusCode::CONFLICT, run, refusal)
        }
    };
    let mut receipt = run.receipt();
    more.as_object().into_iter().flatten().for_each(|(key, value)| receipt[key] = value.clone());
    Ok((status, Json(receipt)).into_response())
}

pub async fn progress(State(app): Shared, Path(id): Path<String>, body: Bytes) -> Answer {
    let (tasks, progress) = (app.tasks.clone(), read(app.without_tokens(&body).as_bytes())?);
    reply(run_detached(&app, async move { tasks.progress(&id, progress).await }).await?.receipt())
}

pub async fn add_evidence(State(app): Shared, Path(id): Path<String>, body: Bytes) -> Answer {
    let (tasks, evidence) = (app.tasks.clone(), read(app.without_tokens(&body).as_bytes())?);
    reply(run_detached(&app, async move { tasks.add_evidence(&id, evidence).await }).await?.receipt())
}

pub async fn finish(State(app): Shared, Path(id): Path<String>, body: Bytes) -> Answer {
    let (tasks, finish) = (app.tasks.clone(), read(app.without_tokens(&body).as_bytes())?);
    reply(run_detached(&app, async move { tasks.finish(&id, finish).await }).await?.receipt())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Decide {
    decision: Decision,
    note: String,
}

pub async fn decide(State(app): Shared, Path(id): Path<String>, body: Bytes) -> Answer {
    let (tasks, Decide { decision, note }) = (app.tasks.clone(), read(app.without_tokens(&body).as_bytes())?);
    reply(run_detached(&app, async move { tasks.decide(&id, decision, &note).await }).await?.receipt())
}

pub async fn show(State(app): Shared, Path(id): Path<String>) -> Answer {
    reply(app.tasks.show(&id).await?)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Listing {
    task: Option<String>,
    state: Option<tasks::State>,
    limit: Option<u32>,
}

pub async fn list(State(app): Shared, query: Result<Query<Listing>, QueryRejection>) -> Answer {
    let Query(Listing { task, state, limit }) =
        query.map_err(|wrong| ApiError(StatusCode::BAD_REQUEST, wrong.body_text()))?;
    let runs = app.tasks.list(task.as_deref(), state, limit.unwrap_or(100).min(5000)).await?;
    reply(json!({ "runs": runs, "timezone": app.engine.config().zone }))
}

/// Always as a download: a doer's file must not run as a page of ours.
pub async fn evidence_file(State(app): Shared, Path((id, step)): Path<(String, String)>) -> Answer {
    let stored = app.engine.store.evidence_file(&id, &step).await?.and_then(|base64| STANDARD.decode(base64).ok());
    let bytes = stored
        .ok_or_else(|| ApiError(StatusCode::NOT_FOUND, "there is no such file, or it is past `retention`".into()))?;
    let name = app
        .tasks
        .find(&id)
        .await?
        .evidence
        .into_iter()
        .find(|evidence| evidence.step == step)
        .and_then(|evidence| evidence.file)
        .map(|file| file.name);
    let name =
        percent_encoding::utf8_percent_encode(&name.unwrap_or(step), percent_encoding::NON_ALPHANUMERIC).to_string();
    Ok((
        [
            ("content-type", "application/octet-stream".into()),
            ("content-disposition", format!("attachment; filename*=UTF-8''{name}")),
        ],
        bytes,
    )
        .into_response())
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct PlainReport {
    instance: Option<String>,
    host: Option<String>,
    /// Left out, the report ends nothing.
    ok: Option<bool>,
    exit_code: Option<i32>,
    runtime_ms: Option<i64>,
    progress: Option<Value>,
    note: Option<String>,
    output: Option<String>,
    text: Option<String>,
}

pub async fn report(State(app): Shared, Path(name): Path<String>, body: Bytes) -> Answer {
    let PlainReport { instance, host, ok, exit_code, runtime_ms, progress, note, output, text } =
        read(app.without_tokens(&body).as_bytes())?;
    let event = match (ok, exit_code) {
        (None, None) => ReportEvent::Log,
        (Some(true) | None, Some(0) | None) => ReportEvent::Success,
        _ => ReportEvent::Fail,
    };
    let sign = Progress { progress, note, output: None, text }.sign()?;
    let tasks = app.tasks.clone();
    let report = Report { event, sender: Sender { instance, host }, rid: None, exit_code, runtime_ms, sign, output };
    match run_detached(&app, async move { tasks.report(&name, report).await }).await? {
        Some(run) => reply(app.tasks.wait_for(&run.id, |run| !run.is_live()).await?.receipt()),
        None => reply(json!({ "recorded": true })),
    }
}
