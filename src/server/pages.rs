//! What each page shows. A handler gathers the values for its template, and `show` fills the template in.

use axum::{
    extract::{Path, Query, State},
    http::{HeaderMap, Uri},
    response::Response,
};
use minijinja::{Value, context, value::Serde};
use serde::{Deserialize, Serialize};

use super::{
    access::Access,
    app::{App, AppState},
    error::ApiError,
    exchange::parse_id,
    on_call_api::find_incident,
    status,
};
use crate::{
    api::JobStatus,
    model::{JobId, Tally, Verdict, stamp},
    store::{IncidentQuery, IncidentRecord, SubjectQuery},
};

const PAGE_SIZE: u32 = 50;
/// A list is read with one row more than a page, which tells whether there is a next page.
const ROWS_READ: u32 = PAGE_SIZE + 1;
/// A job's page lists ten open incidents. An eleventh gives it a link to the rest.
const OPEN_INCIDENTS_READ_FOR_JOB: u32 = 11;
const ACTIONS_IN_HISTORY: u32 = 20;

/// The values for a template, or why the page cannot be shown.
type Content = Result<Value, ApiError>;

/// The query of the pages that have lists. Pages are numbered from 1.
#[derive(Deserialize)]
pub struct ListQuery {
    #[serde(default, rename = "q")]
    search: String,
    verdict: Option<Verdict>,
    job: Option<String>,
    #[serde(default)]
    page: u32,
    /// The page of the overview's open incidents. `page` is that of its jobs.
    #[serde(default, rename = "open_page")]
    incidents_page: u32,
}

fn offset_of(page: u32) -> u32 {
    page.saturating_sub(1).saturating_mul(PAGE_SIZE)
}

/// Makes one page of a list out of up to `ROWS_READ` rows.
fn paged<T: Serialize>(mut rows: Vec<T>, page: u32) -> Value {
    let has_next = rows.len() > PAGE_SIZE as usize;
    rows.truncate(PAGE_SIZE as usize);
    context! { rows => Serde(rows), number => page.max(1), has_next }
}

fn show(app: &App, template: &str, headers: &HeaderMap, uri: &Uri, content: Content) -> Response {
    match content {
        Ok(content) => app.page(template, headers, uri, content),
        Err(error) => app.error_page(headers, uri, error),
    }
}

pub async fn overview(State(app): AppState, headers: HeaderMap, uri: Uri, Query(query): Query<ListQuery>) -> Response {
    let content = overview_content(&app, &headers, &query).await;
    show(&app, "overview.html", &headers, &uri, content)
}

async fn overview_content(app: &App, headers: &HeaderMap, query: &ListQuery) -> Content {
    let engine = &app.engine;
    let config = engine.config();

    // The totals are of all jobs, whatever the search is.
    let jobs = status::jobs(engine, &config);
    let job_count = jobs.len();
    let unjudged = jobs.iter().filter(|job| !status::has_judged_anything(job)).count();
    let mut tally = Tally::default();
    for job in &jobs {
        tally.add(job.tally);
    }
    let job_rows = job_rows(app, jobs, query).await?;

    let offset = offset_of(query.incidents_page);
    let wanted = IncidentQuery { open: true, limit: Some(ROWS_READ), offset, ..IncidentQuery::default() };
    let mut open_incidents = engine.store.incidents(wanted).await?;
    let is_public = !app.allows(Access::Read, headers);
    if is_public {
        open_incidents = open_incidents.into_iter().map(without_audited_data).collect();
    }

    Ok(context! {
        jobs => paged(job_rows, query.page),
        incidents => paged(open_incidents, query.incidents_page),
        levels => Serde(engine.store.open_by_level().await?),
        sinks => Serde(status::sinks(engine, &config).await?),
        silences => Serde(engine.silences()),
        stalled => app.health.stall(),
        tally => Serde(tally),
        q => query.search.as_str(),
        public => is_public,
        job_count,
        unjudged,
    })
}

/// Returns the overview's rows for the jobs that match the search, the worst first.
async fn job_rows(app: &App, mut jobs: Vec<JobStatus>, query: &ListQuery) -> Result<Vec<Value>, ApiError> {
    let search = query.search.trim().to_lowercase();
    jobs.retain(|job| job.name.to_lowercase().contains(&search));
    // Verdicts are ordered from the worst to the best.
    jobs.sort_by_key(status::verdict);

    let mut rows = Vec::new();
    for job in jobs.into_iter().skip(offset_of(query.page) as usize).take(ROWS_READ as usize) {
        let runs = app.engine.store.runs(&job.name).await?;
        let verdict = status::verdict(&job);
        rows.push(context! { runs => Serde(runs), verdict => verdict.as_str(), ..Serde(job) });
    }
    Ok(rows)
}

/// Returns an incident for a visitor with no token, whom the setting `public_status` lets see the overview.
/// Its subject and summary are left out, because they come from audited data.
fn without_audited_data(incident: IncidentRecord) -> IncidentRecord {
    IncidentRecord { subject: None, summary: incident.job.clone(), ..incident }
}

pub async fn job(
    State(app): AppState,
    headers: HeaderMap,
    uri: Uri,
    Path(name): Path<String>,
    Query(query): Query<ListQuery>,
) -> Response {
    let content = job_content(&app, &name, &query).await;
    show(&app, "job.html", &headers, &uri, content)
}

async fn job_content(app: &App, name: &str, query: &ListQuery) -> Content {
    let engine = &app.engine;
    let store = &engine.store;
    let config = engine.config();
    let profile = config.profile(name).ok_or_else(|| ApiError::not_found(format!("no job `{name}` is running")))?;

    let wanted_subjects = SubjectQuery {
        job: name,
        verdict: query.verdict,
        search: query.search.trim(),
        limit: ROWS_READ,
        offset: offset_of(query.page),
    };
    let wanted_incidents = IncidentQuery {
        job: Some(name),
        open: true,
        limit: Some(OPEN_INCIDENTS_READ_FOR_JOB),
        ..IncidentQuery::default()
    };
    let open_incidents = store.incidents(wanted_incidents).await?;
    let task_runs = match JobId::parse(name).task() {
        Some(task) => app.tasks.list(Some(task), None, PAGE_SIZE).await?,
        None => Vec::new(),
    };
    let mut silences = engine.silences();
    silences.retain(|silence| silence.covers(name, &profile.labels));

    Ok(context! {
        status => Serde(status::job(name, engine, &config)),
        task_runs => Serde(task_runs),
        reports => Serde(store.reports(name).await?),
        level => profile.level.as_str(),
        description => profile.description.as_deref(),
        runbook => profile.runbook.as_deref(),
        zone => profile.zone.name(),
        runs => Serde(store.runs(name).await?),
        subjects => paged(store.subjects(wanted_subjects).await?, query.page),
        incidents => Serde(open_incidents),
        silences => Serde(silences),
        verdict => Serde(query.verdict),
        q => query.search.as_str(),
        name,
    })
}

pub async fn incident(State(app): AppState, headers: HeaderMap, uri: Uri, Path(id): Path<String>) -> Response {
    let content = incident_content(&app, &id).await;
    show(&app, "incident.html", &headers, &uri, content)
}

async fn incident_content(app: &App, id: &str) -> Content {
    let incident = find_incident(app, parse_id(id)?).await?;
    let config = app.engine.config();
    // The incident's job may have left the configuration.
    let profile = config.profile(&incident.job);

    Ok(context! {
        description => profile.and_then(|profile| profile.description.as_deref()),
        runbook => profile.and_then(|profile| profile.runbook.as_deref()),
        zone => profile.map_or(config.zone, |profile| profile.zone).name(),
        last_run => app.engine.job_record(&incident.job).last_run.map(stamp),
        incident => Serde(&incident),
    })
}

pub async fn run(State(app): AppState, headers: HeaderMap, uri: Uri, Path(id): Path<String>) -> Response {
    let content = run_content(&app, &id).await;
    show(&app, "run.html", &headers, &uri, content)
}

async fn run_content(app: &App, id: &str) -> Content {
    let receipt = app.tasks.show(id).await?;
    Ok(context! { run => Serde(receipt) })
}

pub async fn history(State(app): AppState, headers: HeaderMap, uri: Uri, Query(query): Query<ListQuery>) -> Response {
    let content = history_content(&app, &query).await;
    show(&app, "history.html", &headers, &uri, content)
}

async fn history_content(app: &App, query: &ListQuery) -> Content {
    let store = &app.engine.store;
    let job = query.job.as_deref();

    let wanted =
        IncidentQuery { job, limit: Some(ROWS_READ), offset: offset_of(query.page), ..IncidentQuery::default() };
    let incidents = store.incidents(wanted).await?;
    let actions = if job.is_none() { store.actions(ACTIONS_IN_HISTORY).await? } else { Vec::new() };
    Ok(context! { incidents => paged(incidents, query.page), actions => Serde(actions), job })
}
