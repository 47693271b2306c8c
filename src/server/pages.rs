//! What each page shows.

use axum::{
    extract::{Path, Query, State},
    http::{HeaderMap, StatusCode, Uri},
    response::Response,
};
use minijinja::{Value, context, value::Serde};
use serde::Deserialize;

use super::{
    ApiError, App, Shared,
    access::Access,
    incident_api::find_incident,
    parse_id,
    status::{self, JobStatus},
};
use crate::{
    model::{JobId, Tally, Verdict, stamp},
    store::{IncidentQuery, IncidentRecord, SubjectQuery},
};

const PAGE: u32 = 50;

#[derive(Deserialize)]
pub struct Browsing {
    #[serde(default)]
    q: String,
    verdict: Option<Verdict>,
    job: Option<String>,
    #[serde(default)]
    page: u32,
    /// The overview pages through its incidents apart from its jobs.
    #[serde(default)]
    open_page: u32,
}

fn offset(page: u32) -> u32 {
    page.saturating_sub(1).saturating_mul(PAGE)
}

/// One page of rows, from a list that has one more if there is a next page.
fn paged<T: serde::Serialize>(mut rows: Vec<T>, page: u32) -> Value {
    let has_next = rows.len() > PAGE as usize;
    rows.truncate(PAGE as usize);
    context! { rows => Serde(rows), number => page.max(1), has_next }
}

/// An incident as `public_status` shows it. Its subject and summary come from audited data, so they are left out.
fn for_the_public(incident: IncidentRecord) -> IncidentRecord {
    IncidentRecord { subject: None, summary: incident.job.clone(), ..incident }
}

async fn show(
    app: &App,
    name: &str,
    headers: &HeaderMap,
    uri: &Uri,
    content: impl Future<Output = Result<Value, ApiError>>,
) -> Response {
    match content.await {
        Ok(content) => app.page(name, headers, uri, content),
        Err(refusal) => app.error_page(headers, uri, refusal),
    }
}

pub async fn overview(State(app): Shared, headers: HeaderMap, uri: Uri, Query(browsing): Query<Browsing>) -> Response {
    show(&app, "overview.html", &headers, &uri, async {
        let (engine, config, store) = (&app.engine, app.engine.config(), &app.engine.store);
        let mut jobs = status::jobs(engine, &config);
        let mut tally = Tally::default();
        jobs.iter().for_each(|job| tally.add(job.tally));
        let job_count = jobs.len();
        let unjudged = jobs.iter().filter(|job| !job.has_judged_anything()).count();
        let search = browsing.q.trim().to_lowercase();
        jobs.retain(|job| job.name.to_lowercase().contains(&search));
        jobs.sort_by_key(JobStatus::verdict);
        let mut rows = Vec::new();
        for job in jobs.into_iter().skip(offset(browsing.page) as usize).take(PAGE as usize + 1) {
            rows.push(context! { runs => Serde(store.runs(&job.name).await?), verdict => job.verdict().as_str(), ..Serde(job) });
        }
        let wanted = IncidentQuery {
            open: true,
            limit: Some(PAGE + 1),
            offset: offset(browsing.open_page),
            ..IncidentQuery::default()
        };
        let mut open = store.incidents(wanted).await?;
        let public = !app.allows(Access::Read, &headers);
        if public {
            open = open.into_iter().map(for_the_public).collect();
        }
        Ok(context! {
            jobs => paged(rows, browsing.page),
            incidents => paged(open, browsing.open_page),
            levels => Serde(store.open_by_level().await?),
            sinks => Serde(status::sinks(engine, &config).await?),
            silences => Serde(engine.silences()),
            stalled => app.health.stall(),
            tally => Serde(tally),
            q => browsing.q.as_str(),
            public,
            job_count,
            unjudged,
        })
    })
    .await
}

pub async fn job(
    State(app): Shared,
    headers: HeaderMap,
    uri: Uri,
    Path(name): Path<String>,
    Query(browsing): Query<Browsing>,
) -> Response {
    show(&app, "job.html", &headers, &uri, async {
        let (engine, config, store) = (&app.engine, app.engine.config(), &app.engine.store);
        let profile = config
            .profile(&name)
            .ok_or_else(|| ApiError(StatusCode::NOT_FOUND, format!("no job `{name}` is running")))?;
        let wanted = SubjectQuery {
            job: &name,
            verdict: browsing.verdict,
            search: browsing.q.trim(),
            limit: PAGE + 1,
            offset: offset(browsing.page),
        };
        let open = store
            .incidents(IncidentQuery { job: Some(&name), open: true, limit: Some(11), ..IncidentQuery::default() })
            .await?;
        let task_runs = match JobId::parse(&name).task() {
            Some(task) => app.tasks.list(Some(task), None, PAGE).await?,
            None => Vec::new(),
        };
        let silences: Vec<_> =
            engine.silences().into_iter().filter(|silence| silence.covers(&name, &profile.labels)).collect();
        Ok(context! {
            status => Serde(JobStatus::of(&name, engine, &config)),
            task_runs => Serde(task_runs),
            reports => Serde(store.reports(&name).await?),
            level => profile.level.as_str(),
            description => profile.description.as_deref(),
            runbook => profile.runbook.as_deref(),
            zone => profile.zone.name(),
            runs => Serde(store.runs(&name).await?),
            subjects => paged(store.subjects(wanted).await?, browsing.page),
            incidents => Serde(open),
            silences => Serde(silences),
            verdict => Serde(browsing.verdict),
            q => browsing.q.as_str(),
            name => name.as_str(),
        })
    })
    .await
}

pub async fn incident(State(app): Shared, headers: HeaderMap, uri: Uri, Path(id): Path<String>) -> Response {
    show(&app, "incident.html", &headers, &uri, async {
        let (incident, config) = (find_incident(&app, parse_id(&id)?).await?, app.engine.config());
        let profile = config.profile(&incident.job);
        Ok(context! {
            description => profile.and_then(|profile| profile.description.as_deref()),
            runbook => profile.and_then(|profile| profile.runbook.as_deref()),
            zone => profile.map_or(config.zone, |profile| profile.zone).name(),
            last_run => app.engine.record(&incident.job).last_run.map(stamp),
            incident => Serde(&incident),
        })
    })
    .await
}

pub async fn run(State(app): Shared, headers: HeaderMap, uri: Uri, Path(id): Path<String>) -> Response {
    show(&app, "run.html", &headers, &uri, async { Ok(context! { run => Serde(app.tasks.show(&id).await?) }) }).await
}

pub async fn history(State(app): Shared, headers: HeaderMap, uri: Uri, Query(browsing): Query<Browsing>) -> Response {
    show(&app, "history.html", &headers, &uri, async {
        let (store, job) = (&app.engine.store, browsing.job.as_deref());
        let incidents = store
            .incidents(IncidentQuery {
                job,
                limit: Some(PAGE + 1),
                offset: offset(browsing.page),
                ..IncidentQuery::default()
            })
            .await?;
        let actions = if job.is_none() { store.actions(20).await? } else { Vec::new() };
        Ok(context! { incidents => paged(incidents, browsing.page), actions => Serde(actions), job })
    })
    .await
}
