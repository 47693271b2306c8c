use axum::{
    Json,
    body::Bytes,
    extract::{Path, Query, State, rejection::QueryRejection},
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;

use super::{
    ApiError, App, Shared, parse_id, run_detached,
    status::{self, JobStatus, SinkStatus},
};
use crate::{
    engine::NewSilence,
    incidents::Silence,
    model::text::did_you_mean,
    store::{IncidentQuery, IncidentRecord},
};

pub(super) type Answer = Result<Response, ApiError>;

const DEFAULT_HISTORY: u32 = 50;
const LONGEST_HISTORY: u32 = 5000;

pub(super) fn reply(body: impl Serialize) -> Answer {
    Ok(Json(body).into_response())
}

/// A body may be left out.
pub(super) fn read<T: DeserializeOwned>(body: &[u8]) -> Result<T, ApiError> {
    let json = if body.trim_ascii().is_empty() { b"{}" } else { body };
    serde_json::from_slice(json).map_err(|error| {
        ApiError(StatusCode::BAD_REQUEST, format!("the body is not the JSON that was expected: {error}"))
    })
}

#[derive(Serialize)]
struct Status {
    jobs: Vec<JobStatus>,
    incidents: Vec<IncidentRecord>,
    sinks: Vec<SinkStatus>,
    silences: Vec<Silence>,
    daemon: serde_json::Value,
    /// Empty unless the store is shared.
    instances: Vec<status::InstanceStatus>,
}

pub async fn status(State(app): Shared) -> Answer {
    let (engine, config) = (&app.engine, app.engine.config());
    reply(Status {
        jobs: status::jobs(engine, &config),
        incidents: engine.store.incidents(IncidentQuery { open: true, ..IncidentQuery::default() }).await?,
        sinks: status::sinks(engine, &config).await?,
        silences: engine.silences(),
        instances: status::instances(engine).await?,
        daemon: json!({
            "version": env!("CARGO_PKG_VERSION"),
            "node": engine.node,
            "timezone": config.zone,
            "rejected_reload": app.health.rejected_reload(),
            "stalled": app.health.stall(),
        }),
    })
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HistoryQuery {
    job: Option<String>,
    limit: Option<u32>,
    #[serde(default)]
    offset: u32,
}

pub async fn history(State(app): Shared, query: Result<Query<HistoryQuery>, QueryRejection>) -> Answer {
    let Query(HistoryQuery { job, limit, offset }) =
        query.map_err(|wrong| ApiError(StatusCode::BAD_REQUEST, wrong.body_text()))?;
    let (store, config, limit) =
        (&app.engine.store, app.engine.config(), limit.unwrap_or(DEFAULT_HISTORY).min(LONGEST_HISTORY));
    let incidents = store
        .incidents(IncidentQuery {
            job: job.as_deref(),
            stories: true,
            limit: Some(limit),
            offset,
            ..IncidentQuery::default()
        })
        .await?;
    if let Some(job) = job.as_deref().filter(|job| {
        incidents.is_empty() && offset == 0 && config.profile(job).is_none() && !config.disabled.contains_key(*job)
    }) {
        return Err(ApiError(
            StatusCode::NOT_FOUND,
            format!("no job `{job}`{}", did_you_mean(job, config.profiles().map(|profile| &*profile.name))),
        ));
    }
    let actions = if job.is_none() { store.actions(limit).await? } else { Vec::new() };
    reply(json!({ "incidents": incidents, "actions": actions, "timezone": config.zone }))
}

pub(super) async fn find_incident(app: &App, id: i64) -> Result<IncidentRecord, ApiError> {
    let found = app
        .engine
        .store
        .incidents(IncidentQuery { id: Some(id), stories: true, ..IncidentQuery::default() })
        .await?
        .pop();
    found.ok_or_else(|| ApiError(StatusCode::NOT_FOUND, format!("there is no incident {id}")))
}

pub async fn incident(State(app): Shared, Path(id): Path<String>) -> Answer {
    reply(find_incident(&app, parse_id(&id)?).await?)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Note {
    pub note: Option<String>,
}

pub async fn ack(State(app): Shared, Path(id): Path<String>, body: Bytes) -> Answer {
    let (engine, id, Note { note }) = (app.engine.clone(), parse_id(&id)?, read(&body)?);
    run_detached(&app, async move { engine.ack(id, note.as_deref()).await }).await?;
    reply(find_incident(&app, id).await?)
}

pub async fn dismiss(State(app): Shared, Path(id): Path<String>, body: Bytes) -> Answer {
    let (engine, id, Note { note }) = (app.engine.clone(), parse_id(&id)?, read(&body)?);
    run_detached(&app, async move { engine.dismiss(id, note.as_deref()).await }).await?;
    reply(find_incident(&app, id).await?)
}

pub async fn silences(State(app): Shared) -> Answer {
    reply(json!({ "silences": app.engine.silences() }))
}

pub async fn silence(State(app): Shared, body: Bytes) -> Answer {
    let (engine, wanted) = (app.engine.clone(), read::<NewSilence>(&body)?);
    let silence = run_detached(&app, async move { engine.silence(wanted).await }).await?;
    let mut answer = json!(silence);
    app.engine.doubt_about(&silence).await.into_iter().for_each(|doubt| answer["warning"] = doubt.into());
    Ok((StatusCode::CREATED, Json(answer)).into_response())
}

pub async fn unsilence(State(app): Shared, Path(id): Path<String>, body: Bytes) -> Answer {
    let (engine, id, Note { note }) = (app.engine.clone(), parse_id(&id)?, read(&body)?);
    reply(run_detached(&app, async move { engine.unsilence(id, note.as_deref()).await }).await?)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Resend {
    sink: Option<String>,
    #[serde(default)]
    discard: bool,
    note: Option<String>,
}

pub async fn resend(State(app): Shared, body: Bytes) -> Answer {
    let (engine, Resend { sink, discard, note }) = (app.engine.clone(), read(&body)?);
    let count =
        run_detached(&app, async move { engine.resend(sink.as_deref(), discard, note.as_deref()).await }).await?;
    reply(json!({ "alerts": count }))
}
