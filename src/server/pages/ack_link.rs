//! The page that a signed link in an alert opens, and its one button. The link is all the proof that they ask for.

use std::ops::RangeInclusive;

use axum::{
    Form,
    extract::{Path, State},
    http::{HeaderMap, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use minijinja::context;
use serde::Deserialize;

use super::{
    incident,
    listing::{Content, PAGE_SIZE, explained, show},
};
use crate::{
    incidents::Note,
    outbox::{LinkError, LinkSigner},
    server::{
        app::{App, AppState},
        cookies,
        error::ApiError,
    },
    store::IncidentQuery,
    time,
};

#[derive(Deserialize)]
pub struct AckFields {
    #[serde(default)]
    by: String,
}

/// Returns the incidents that a link is for, or says why it is no good.
async fn incidents_of(app: &App, link: &str) -> Result<Vec<RangeInclusive<i64>>, ApiError> {
    let config = app.engine.config();
    if !config.server.ack_links {
        return Err(ApiError::forbidden("links that need no sign-in have been turned off"));
    }
    let verified = match app.engine.store.link_salt().await? {
        Some(salt) => LinkSigner::new(&salt, &config).verify(link, time::now()),
        None => Err(LinkError::Altered),
    };
    verified.map_err(|error| match error {
        LinkError::Altered => ApiError::forbidden(
            "this link is not valid: it has been altered or cut short, or the admin token has changed",
        ),
        LinkError::Expired { at } => ApiError::new(
            StatusCode::GONE,
            format!("this link expired at {}; use a later alert's, or sign in", config.zone.show(at)),
        ),
    })
}

/// Changes nothing, because mail scanners and chat previews open links too.
pub async fn open_link(State(app): AppState, headers: HeaderMap, uri: Uri, Path(link): Path<String>) -> Response {
    show(&app, "ack.html", &headers, &uri, content(&app, &link).await)
}

async fn content(app: &App, link: &str) -> Content {
    let ids = incidents_of(app, link).await?;
    let store = &app.engine.store;
    let all = IncidentQuery { ids: Some(&ids), ..IncidentQuery::default() };

    let mut incidents = store.incidents(IncidentQuery { open: true, ..all }).await?;
    let open = incidents.len();
    let unacked = incidents.iter().filter(|incident| !incident.acked).count();
    incidents.truncate(PAGE_SIZE as usize);
    let latest = store.incidents(IncidentQuery { limit: Some(PAGE_SIZE - incidents.len() as u32), ..all }).await?;
    incidents.extend(latest.into_iter().filter(|incident| incident.ended_at.is_some()));

    let counts = context! { link, open, unacked };
    if incidents.len() > 1 {
        return Ok(context! { incidents => explained(app, incidents), ..counts });
    }
    let only = store.incidents(IncidentQuery { with_history: true, limit: Some(1), ..all }).await?.pop();
    let only =
        only.ok_or_else(|| ApiError::not_found("this link's incidents ended long ago, and have been deleted"))?;
    Ok(context! { ..incident::content(app, only).await?, ..counts })
}

pub async fn acknowledge_by_link(
    State(app): AppState,
    headers: HeaderMap,
    uri: Uri,
    Path(link): Path<String>,
    Form(AckFields { by }): Form<AckFields>,
) -> Response {
    let acknowledging = async {
        let ids = incidents_of(&app, &link).await?;
        let engine = app.engine.clone();
        let note = Note { by: Some(by.clone()), note: None };
        app.run_detached(async move { engine.ack_all(&ids, &note).await }).await
    };
    match acknowledging.await {
        Ok(()) => (cookies::after_action("ack", &by), app.redirect(&uri, uri.path())).into_response(),
        Err(error) => app.error_page(&headers, &uri, error),
    }
}
