//! What the pages have in common: their query, their paging, and the incidents that they list.

use std::collections::HashMap;

use axum::{
    extract::{Query, State},
    http::{HeaderMap, Uri},
    response::{IntoResponse, Response},
};
use chrono::{DurationRound, TimeDelta};
use minijinja::{Value, context, value::Serde};
use serde::{Deserialize, Serialize};

use crate::{
    config::{Config, Profile},
    incidents::{FLAP_PASSES, Silence},
    model::{Time, Verdict, stamp},
    server::{
        app::{App, AppState},
        error::ApiError,
    },
    store::IncidentRecord,
    time,
};

pub const PAGE_SIZE: u32 = 50;
/// A list is read with one row more than a page, which tells whether there is a next page.
pub const ROWS_READ: u32 = PAGE_SIZE + 1;
/// How far ahead the end of a `mute` window is looked for.
const MUTE_SEARCH_MINUTES: i64 = 14 * 24 * 60;

/// The values for a template, or why the page cannot be shown.
pub type Content = Result<Value, ApiError>;

/// The query of the pages that have lists. Pages are numbered from 1.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ListQuery {
    #[serde(rename = "q")]
    pub search: Option<String>,
    pub verdict: Option<Verdict>,
    pub job: String,
    pub subject: String,
    pub level: String,
    /// Only the incidents that are open.
    pub open: bool,
    pub page: u32,
    /// The page of the overview's open incidents. `page` is that of its jobs.
    #[serde(rename = "open_page")]
    pub incidents_page: u32,
}

impl ListQuery {
    pub fn of(uri: &Uri) -> Result<ListQuery, ApiError> {
        Ok(Query::try_from_uri(uri)?.0)
    }

    pub fn search(&self) -> &str {
        self.search.as_deref().unwrap_or_default().trim()
    }
}

pub fn offset_of(page: u32) -> u32 {
    page.saturating_sub(1).saturating_mul(PAGE_SIZE)
}

/// Makes one page of a list out of up to `ROWS_READ` rows.
pub fn paged<T: Serialize>(mut rows: Vec<T>, page: u32) -> Value {
    let has_next = rows.len() > PAGE_SIZE as usize;
    rows.truncate(PAGE_SIZE as usize);
    context! { rows => Serde(rows), number => page.max(1), has_next }
}

pub fn show(app: &App, template: &str, headers: &HeaderMap, uri: &Uri, content: Content) -> Response {
    match content {
        Ok(content) => app.page(template, headers, uri, content),
        Err(error) => app.error_page(headers, uri, error),
    }
}

/// Answers for an address that has no route: a program in JSON, and a browser with a page.
pub async fn not_found(State(app): AppState, headers: HeaderMap, uri: Uri) -> Response {
    if uri.path().starts_with("/api/") {
        return ApiError::not_found("not found").into_response();
    }
    app.error_page(&headers, &uri, ApiError::not_found("there is no page at this address"))
}

/// Adds to each incident what holds its alerts back, and what would close it if it is flapping.
pub fn explained(app: &App, incidents: Vec<IncidentRecord>) -> Vec<Value> {
    let config = app.engine.config();
    let silences = app.engine.silences();
    let now = time::now();
    let mut mutes = HashMap::new();

    let explain = |incident: IncidentRecord| {
        let Some(profile) = config.profile(&incident.job).filter(|_| incident.ended_at.is_none()) else {
            return Value::from(Serde(incident));
        };
        let silence = longest_silence(&silences, profile, incident.subject.as_deref(), now);
        let muted_until = *mutes.entry(&profile.name).or_insert_with(|| end_of_mute(profile, &config, now));
        let is_held_by_dependency = incident.held && silence.is_none() && muted_until.is_none();
        context! {
            silence => Serde(silence),
            muted_until => muted_until.map(stamp),
            waits_for => if is_held_by_dependency { failing_dependencies(app, profile) } else { Vec::new() },
            passes_to_close => profile.policy.recover_runs.max(FLAP_PASSES),
            ..Serde(incident)
        }
    };
    incidents.into_iter().map(explain).collect()
}

/// Returns the silence that holds a subject's alerts for the longest from now.
pub fn longest_silence<'a>(
    silences: &'a [Silence],
    profile: &Profile,
    subject: Option<&str>,
    now: Time,
) -> Option<&'a Silence> {
    let covers_subject = |silence: &Silence| silence.subject.is_none() || silence.subject.as_deref() == subject;
    let holding = silences.iter().filter(|silence| {
        silence.is_active(now) && silence.covers(&profile.name, &profile.labels) && covers_subject(silence)
    });
    holding.max_by_key(|silence| silence.until)
}

/// Returns when the job's `mute` windows end, if one is open now.
fn end_of_mute(profile: &Profile, config: &Config, now: Time) -> Option<Time> {
    let mute = config.hours(&profile.mute, profile.zone);
    let this_minute = now.duration_trunc(TimeDelta::minutes(1)).ok()?;
    let minutes = (0..MUTE_SEARCH_MINUTES).map(|minutes| this_minute + TimeDelta::minutes(minutes));
    let last_muted = minutes.take_while(|&minute| mute.contains(minute)).last()?;
    Some(last_muted + TimeDelta::minutes(1))
}

fn failing_dependencies(app: &App, profile: &Profile) -> Vec<String> {
    let jobs = profile.depends_on.iter().map(|dependency| dependency.job.clone());
    jobs.filter(|job| app.engine.job_record(job).tally.fail > 0).collect()
}
