//! The page of past and open incidents, with its filters.

use axum::{
    extract::State,
    http::{HeaderMap, Uri},
    response::Response,
};
use minijinja::{context, value::Serde};

use super::listing::{Content, ListQuery, ROWS_READ, explained, offset_of, paged, show};
use crate::{
    model::Level,
    server::{
        app::{App, AppState},
        error::ApiError,
    },
    store::IncidentQuery,
};

const ACTIONS_SHOWN: u32 = 20;
/// The job's field suggests at most this many names.
const JOBS_SUGGESTED: usize = 500;

pub async fn history(State(app): AppState, headers: HeaderMap, uri: Uri) -> Response {
    show(&app, "history.html", &headers, &uri, content(&app, &uri).await)
}

async fn content(app: &App, uri: &Uri) -> Content {
    let query = ListQuery::of(uri)?;
    let store = &app.engine.store;
    let config = app.engine.config();
    let job = Some(query.job.trim()).filter(|job| !job.is_empty()).map(|job| config.job_name(job));
    let level = Some(&query.level).filter(|level| !level.is_empty()).map(|level| level.parse::<Level>());
    let level = level.transpose().map_err(|error| ApiError::bad_request(error.to_string()))?;
    let subject = query.subject.trim();

    let wanted = IncidentQuery {
        job: job.as_deref(),
        subject,
        level,
        open: query.open,
        limit: Some(ROWS_READ),
        offset: offset_of(query.page),
        ..IncidentQuery::default()
    };
    let incidents = explained(app, store.incidents(wanted).await?);
    let is_filtered = job.is_some() || level.is_some() || !subject.is_empty() || query.open;
    let actions = if is_filtered { Vec::new() } else { store.actions(ACTIONS_SHOWN).await? };

    Ok(context! {
        incidents => paged(incidents, query.page),
        actions => Serde(actions),
        job_names => config.profiles().take(JOBS_SUGGESTED).map(|profile| profile.name.to_string()).collect::<Vec<_>>(),
        job => job.unwrap_or_default(),
        level => level.map_or("", Level::as_str),
        only_open => query.open,
        subject,
    })
}
