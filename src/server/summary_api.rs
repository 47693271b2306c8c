//! `GET summary`: how each job and task did over a period.

use axum::extract::{Query, State};
use serde::Serialize;

use super::{
    app::AppState,
    error::ApiError,
    exchange::{ApiQuery, ApiResult, reply},
};
use crate::{
    api::SummaryText,
    model::{Labels, Zone},
    time::{self, TimeReader},
    totals::{Day, Days, Summary},
};

#[derive(Serialize)]
struct Response {
    #[serde(flatten)]
    summary: Summary,
    #[serde(flatten)]
    text: SummaryText,
}

/// The query is a list of pairs, because `label` may be repeated.
pub async fn summary(State(app): AppState, query: ApiQuery<Vec<(String, String)>>) -> ApiResult {
    let config = app.engine.config();
    let mut days = Days::default();
    let mut last_day = None;
    let mut labels = Labels::new();
    let Query(pairs) = query?;
    for (key, value) in pairs {
        match (key.as_str(), value.split_once('=')) {
            ("period", _) => days = value.parse().map_err(ApiError::bad_request)?,
            ("until", _) => last_day = Some(read_day(&value, config.zone)?),
            ("label", Some((key, value))) => labels.extend([(key.to_owned(), value.to_owned())]),
            _ => return Err(ApiError::bad_request("the query takes `period`, `until` and `label=KEY=VALUE`")),
        }
    }
    if !labels.is_empty() && !config.audited().any(|profile| profile.has_labels(&labels)) {
        return Err(ApiError::not_found("no job has those labels"));
    }

    let summary = app.engine.summary(app.engine.period(days, last_day), &labels).await?;
    let language = config.settings.language;
    reply(Response { text: SummaryText { title: summary.title(language), lines: summary.lines(language) }, summary })
}

fn read_day(text: &str, zone: Zone) -> Result<Day, ApiError> {
    let read = TimeReader::in_zone(zone).read_text(text).ok().flatten();
    let day = read.map(|read| Day::of(read.time, zone)).filter(|&day| day <= Day::of(time::now(), zone));
    day.ok_or_else(|| {
        ApiError::bad_request(format!("`{text}` is not today or an earlier day; write it like \"2027-01-31\""))
    })
}
