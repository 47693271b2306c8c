//! The front page: what is wrong now.

use axum::{
    extract::State,
    http::{HeaderMap, Uri},
    response::Response,
};
use minijinja::{Value, context, value::Serde};

use super::{
    listing::{Content, ListQuery, ROWS_READ, explained, offset_of, paged, show},
    record,
};
use crate::{
    api::JobStatus,
    config::TASK_KIND,
    model::Tally,
    server::{
        access::Access,
        app::{App, AppState},
        error::ApiError,
        status,
    },
    store::{IncidentQuery, IncidentRecord},
    time,
};

/// Open incidents are grouped by job, so that one job with thousands does not bury the others.
const JOBS_WITH_INCIDENTS_A_PAGE: usize = 20;
const INCIDENTS_A_JOB: u32 = 5;

pub async fn overview(State(app): AppState, headers: HeaderMap, uri: Uri) -> Response {
    show(&app, "overview.html", &headers, &uri, content(&app, &headers, &uri).await)
}

async fn content(app: &App, headers: &HeaderMap, uri: &Uri) -> Content {
    let query = ListQuery::of(uri)?;
    let engine = &app.engine;
    let config = engine.config();
    let is_public = !app.allows(Access::Read, headers);

    // The totals are of all jobs, whatever the search is.
    let jobs = status::jobs(engine, &config);
    let job_count = jobs.len();
    let unjudged = jobs.iter().filter(|job| !status::has_judged_anything(job)).count();
    let mut tally = Tally::default();
    for job in &jobs {
        tally.add(status::shown_tally(job));
    }

    Ok(context! {
        jobs => paged(job_rows(app, jobs, &query).await?, query.page),
        groups => incident_groups(app, query.incidents_page.max(1), is_public).await?,
        levels => Serde(engine.store.open_by_level().await?),
        sinks => Serde(status::sinks(engine, &config).await?),
        silences => Serde(engine.silences()),
        rotations => Serde(config.team.on_call(time::now())),
        stalled => app.health.stall(),
        tally => Serde(tally),
        q => query.search,
        public => is_public,
        job_count,
        unjudged,
    })
}

/// Returns one page of the jobs that have open incidents, each with the most urgent of them.
async fn incident_groups(app: &App, page: u32, is_public: bool) -> Content {
    let store = &app.engine.store;
    let skipped = (page as usize - 1) * JOBS_WITH_INCIDENTS_A_PAGE;
    let all = store.open_by_job().await?;

    let mut groups = Vec::new();
    for (job, count) in all.iter().skip(skipped).take(JOBS_WITH_INCIDENTS_A_PAGE) {
        let wanted =
            IncidentQuery { job: Some(job), open: true, limit: Some(INCIDENTS_A_JOB), ..IncidentQuery::default() };
        let incidents = store.incidents(wanted).await?;
        let incidents = if is_public {
            incidents.into_iter().map(without_audited_data).collect()
        } else {
            explained(app, incidents)
        };
        groups.push(context! { job => job.as_str(), count => *count, incidents });
    }
    Ok(context! { rows => groups, number => page, has_next => all.len() > skipped + JOBS_WITH_INCIDENTS_A_PAGE })
}

/// Returns an incident for a visitor with no token, whom the setting `public_status` lets see the overview.
/// Its subject and summary are left out, because they come from audited data, and so is who has it.
fn without_audited_data(incident: IncidentRecord) -> Value {
    Serde(IncidentRecord { subject: None, summary: incident.job.clone(), acked_by: None, ..incident }).into()
}

/// Returns the rows for the jobs that match the search, the worst first.
async fn job_rows(app: &App, mut jobs: Vec<JobStatus>, query: &ListQuery) -> Result<Vec<Value>, ApiError> {
    let search = query.search().to_lowercase();
    jobs.retain(|job| job.name.to_lowercase().contains(&search));
    // Verdicts are ordered from the worst to the best.
    jobs.sort_by_key(status::verdict);

    let mut rows = Vec::new();
    for job in jobs.into_iter().skip(offset_of(query.page) as usize).take(ROWS_READ as usize) {
        // A task's runs alone would show no gap for a slot that it has missed.
        let has_slots = job.kind == TASK_KIND && job.schedule.is_some();
        let slots = if has_slots { record::slots(app, &job.name).await?.into_iter().next() } else { None };
        let runs = if has_slots { Vec::new() } else { app.engine.store.runs(&job.name).await? };
        rows.push(context! {
            runs => Serde(runs),
            slots => Serde(slots),
            verdict => status::verdict(&job).as_str(),
            is_waiting => status::awaits_first_report(&job),
            tally => Serde(status::shown_tally(&job)),
            ..Serde(job)
        });
    }
    Ok(rows)
}
