//! The page of a job or a task.

use axum::{
    extract::{Path, State},
    http::{HeaderMap, Uri},
    response::Response,
};
use minijinja::{Value, context, value::Serde};

use super::{
    listing::{Content, ListQuery, PAGE_SIZE, ROWS_READ, explained, longest_silence, offset_of, paged, show},
    record,
};
use crate::{
    audits::Memory,
    config::Profile,
    incidents::Silence,
    model::{Finding, JobId},
    server::{
        app::{App, AppState},
        error::ApiError,
        status,
    },
    store::{IncidentQuery, SubjectQuery, SubjectRecord},
    time,
};

/// The page lists ten open incidents. An eleventh gives it a link to the rest.
const OPEN_INCIDENTS_READ: u32 = 11;

pub async fn job(State(app): AppState, headers: HeaderMap, uri: Uri, Path(name): Path<String>) -> Response {
    show(&app, "job.html", &headers, &uri, content(&app, &name, &uri).await)
}

async fn content(app: &App, given_name: &str, uri: &Uri) -> Content {
    let query = ListQuery::of(uri)?;
    let engine = &app.engine;
    let store = &engine.store;
    let config = engine.config();
    let name = &*config.job_name(given_name);
    let profile = config.profile(name).ok_or_else(|| ApiError::not_found(format!("no job `{name}` is running")))?;
    let status = status::job(name, engine, &config);

    let mut silences = engine.silences();
    silences.retain(|silence| silence.covers(name, &profile.labels));
    let wanted = SubjectQuery {
        job: name,
        verdict: query.verdict,
        search: query.search(),
        limit: ROWS_READ,
        offset: offset_of(query.page),
    };
    let subjects =
        store.subjects(wanted).await?.into_iter().map(|subject| subject_row(subject, profile, &silences)).collect();

    let wanted =
        IncidentQuery { job: Some(name), open: true, limit: Some(OPEN_INCIDENTS_READ), ..IncidentQuery::default() };
    let incidents = explained(app, store.incidents(wanted).await?);

    let task = JobId::parse(name).task();
    let task_runs = if task.is_some() { app.tasks.list(task, None, PAGE_SIZE).await? } else { Vec::new() };
    let has_slots = task.is_some() && status.as_ref().is_some_and(|status| status.schedule.is_some());
    let slots = if has_slots { record::slots(app, name).await? } else { Vec::new() };

    Ok(context! {
        is_waiting => status.as_ref().is_some_and(status::awaits_first_report),
        status => Serde(status),
        record => record::shares_and_days(app, name, has_slots).await?,
        slots => Serde(slots),
        task_runs => Serde(task_runs),
        reports => Serde(store.reports(name).await?),
        level => profile.level.as_str(),
        description => profile.description.as_deref(),
        runbook => profile.runbook.as_deref(),
        zone => profile.zone.name(),
        runs => Serde(store.runs(name).await?),
        subjects => paged::<Value>(subjects, query.page),
        silences => Serde(silences),
        verdict => Serde(query.verdict),
        q => query.search(),
        is_task => task.is_some(),
        has_slots,
        incidents,
        name,
    })
}

fn subject_row(row: SubjectRecord, profile: &Profile, silences: &[Silence]) -> Value {
    let now = time::now();
    let has_never_succeeded = matches!(row.state.memory(), Memory::Task(state) if state.last_success.is_none());
    context! {
        dismissal => Serde(row.state.dismissal(now)),
        is_dismissed => row.state.fails_on_purpose(),
        is_waiting => has_never_succeeded && row.reason == Finding::NOT_DUE,
        silence => Serde(longest_silence(silences, profile, row.subject.as_deref(), now)),
        ..Serde(&row)
    }
}
