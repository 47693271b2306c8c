//! The API routes for whoever is on call: status, history, incidents, silences and resending.

use axum::{
    Json,
    body::Bytes,
    extract::{Path, Query, State},
    http::StatusCode,
    response::IntoResponse,
};
use serde::Deserialize;

use super::{
    app::{App, AppState},
    error::ApiError,
    exchange::{ApiQuery, ApiResult, parse_body, parse_id, reply},
    status,
};
use crate::{
    api::{
        Action, CreatedSilence, DaemonStatus, DismissSubject, DismissedSubject, History, Incident, Note, Resend,
        Resent, SilenceList, Status,
    },
    config::Config,
    engine::{Dismissed, NewSilence},
    model::text::did_you_mean,
    store::{IncidentQuery, IncidentRecord},
};

const DEFAULT_HISTORY_LIMIT: u32 = 50;
const MAX_HISTORY_LIMIT: u32 = 5000;

pub async fn status(State(app): AppState) -> ApiResult {
    let engine = &app.engine;
    let config = engine.config();

    let jobs = status::jobs(engine, &config);
    let open_incidents = engine.store.incidents(IncidentQuery { open: true, ..IncidentQuery::default() }).await?;
    reply(Status {
        jobs,
        incidents: open_incidents.into_iter().map(Incident::from).collect(),
        sinks: status::sinks(engine, &config).await?,
        silences: engine.silences(),
        instances: status::instances(engine).await?,
        daemon: DaemonStatus {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            node: engine.node.clone(),
            timezone: config.zone.into(),
            rejected_reload: app.health.rejected_reload(),
            stalled: app.health.stall(),
        },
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

pub async fn history(State(app): AppState, query: ApiQuery<HistoryQuery>) -> ApiResult {
    let Query(HistoryQuery { job, limit, offset }) = query?;
    let config = app.engine.config();
    let job = job.map(|job| config.job_name(&job));
    let job = job.as_deref();
    let limit = limit.unwrap_or(DEFAULT_HISTORY_LIMIT).min(MAX_HISTORY_LIMIT);
    let store = &app.engine.store;

    let wanted = IncidentQuery { job, with_history: true, limit: Some(limit), offset, ..IncidentQuery::default() };
    let incidents = store.incidents(wanted).await?;

    // A job that has left the configuration still has its history, so only a name without any can be a mistake.
    if let Some(job) = job
        && incidents.is_empty()
        && offset == 0
    {
        check_job_is_configured(job, &config)?;
    }

    let actions = if job.is_none() { store.actions(limit).await? } else { Vec::new() };
    reply(History {
        incidents: incidents.into_iter().map(Incident::from).collect(),
        actions: actions.into_iter().map(Action::from).collect(),
        timezone: config.zone.into(),
    })
}

fn check_job_is_configured(job: &str, config: &Config) -> Result<(), ApiError> {
    if config.profile(job).is_some() || config.disabled.contains_key(job) {
        return Ok(());
    }
    let suggestion = did_you_mean(job, config.profiles().map(|profile| &*profile.name));
    Err(ApiError::not_found(format!("no job `{job}`{suggestion}")))
}

/// Reads an incident with its details, deliveries and actions.
pub async fn find_incident(app: &App, id: i64) -> Result<IncidentRecord, ApiError> {
    let wanted = IncidentQuery { ids: Some(&[id..=id]), with_history: true, ..IncidentQuery::default() };
    let mut found = app.engine.store.incidents(wanted).await?;
    found.pop().ok_or_else(|| ApiError::not_found(format!("there is no incident {id}")))
}

async fn reply_with_incident(app: &App, id: i64) -> ApiResult {
    reply(Incident::from(find_incident(app, id).await?))
}

pub async fn incident(State(app): AppState, Path(id): Path<String>) -> ApiResult {
    reply_with_incident(&app, parse_id(&id)?).await
}

pub async fn ack(State(app): AppState, Path(id): Path<String>, body: Bytes) -> ApiResult {
    let id = parse_id(&id)?;
    let note: Note = parse_body(&body)?;

    let engine = app.engine.clone();
    app.run_detached(async move { engine.ack(id, &note).await }).await?;
    reply_with_incident(&app, id).await
}

pub async fn dismiss(State(app): AppState, Path(id): Path<String>, body: Bytes) -> ApiResult {
    let id = parse_id(&id)?;
    let note: Note = parse_body(&body)?;

    let engine = app.engine.clone();
    app.run_detached(async move { engine.dismiss(id, &note).await }).await?;
    reply_with_incident(&app, id).await
}

pub async fn dismiss_subject(State(app): AppState, body: Bytes) -> ApiResult {
    let DismissSubject { job, subject, by, note } = parse_body(&body)?;

    let engine = app.engine.clone();
    let dismissing = async move { engine.dismiss_subject(&job, &subject, &Note { by, note }).await };
    let incident = match app.run_detached(dismissing).await? {
        Dismissed::Incident(id) => Some(id.to_string()),
        Dismissed::InAdvance => None,
    };
    reply(DismissedSubject { incident })
}

pub async fn silences(State(app): AppState) -> ApiResult {
    reply(SilenceList { silences: app.engine.silences() })
}

pub async fn silence(State(app): AppState, body: Bytes) -> ApiResult {
    let request: NewSilence = parse_body(&body)?;

    let engine = app.engine.clone();
    let silence = app.run_detached(async move { engine.silence(request).await }).await?;
    let warning = app.engine.unknown_subject_warning(&silence).await;
    Ok((StatusCode::CREATED, Json(CreatedSilence { silence, warning })).into_response())
}

pub async fn unsilence(State(app): AppState, Path(id): Path<String>, body: Bytes) -> ApiResult {
    let id = parse_id(&id)?;
    let note: Note = parse_body(&body)?;

    let engine = app.engine.clone();
    let silence = app.run_detached(async move { engine.unsilence(id, &note).await }).await?;
    reply(silence)
}

/// Sends again, or discards, the alerts that wait for a sink.
pub async fn resend(State(app): AppState, body: Bytes) -> ApiResult {
    let Resend { sink, discard, by, note } = parse_body(&body)?;
    let note = Note { by, note };

    let engine = app.engine.clone();
    let alerts = app.run_detached(async move { engine.resend(sink.as_deref(), discard, &note).await }).await?;
    reply(Resent { alerts })
}
