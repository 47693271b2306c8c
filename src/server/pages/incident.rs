//! The pages of one incident and of one run of a task.

use axum::{
    extract::{Path, State},
    http::{HeaderMap, Uri},
    response::Response,
};
use minijinja::{context, value::Serde};

use super::listing::{Content, explained, show};
use crate::{
    model::{JobId, stamp},
    server::{
        app::{App, AppState},
        exchange::parse_id,
        on_call_api::find_incident,
    },
    store::IncidentRecord,
};

pub async fn incident(State(app): AppState, headers: HeaderMap, uri: Uri, Path(id): Path<String>) -> Response {
    let content = async { content(&app, find_incident(&app, parse_id(&id)?).await?).await };
    show(&app, "incident.html", &headers, &uri, content.await)
}

/// Returns what is shown of an incident that has been read with its history.
pub(super) async fn content(app: &App, incident: IncidentRecord) -> Content {
    let config = app.engine.config();
    // The incident's job may have left the configuration.
    let profile = config.profile(&incident.job);

    Ok(context! {
        description => profile.and_then(|profile| profile.description.as_deref()),
        runbook => profile.and_then(|profile| profile.runbook.as_deref()),
        zone => profile.map_or(config.zone, |profile| profile.zone).name(),
        last_run => app.engine.job_record(&incident.job).last_run.map(stamp),
        run => Serde(receipt_of(app, &incident).await),
        incident => explained(app, vec![incident]).pop(),
    })
}

/// Returns the run that a task's incident is about, as it stands now. It may have been pruned.
async fn receipt_of(app: &App, incident: &IncidentRecord) -> Option<serde_json::Value> {
    JobId::parse(&incident.job).task()?;
    let details = incident.history.as_ref()?.details.to_map();
    app.tasks.show(details.get("run")?.as_str()?).await.ok()
}

pub async fn run(State(app): AppState, headers: HeaderMap, uri: Uri, Path(id): Path<String>) -> Response {
    let content = async { Ok(context! { run => Serde(app.tasks.show(&id).await?) }) };
    show(&app, "run.html", &headers, &uri, content.await)
}
