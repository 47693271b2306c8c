//! The Healthchecks ping protocol: `/ping/UUID` or `/ping/REPORT_TOKEN/NAME`, then `/start`, `/fail`,
//! `/log` or an exit status.

use axum::{
    body::Bytes,
    extract::{Path, RawQuery, State},
    response::{IntoResponse, Response},
};
use uuid::Uuid;

use super::{
    app::{App, AppState},
    error::ApiError,
};
use crate::{
    audits::ProgressReport,
    config::Role,
    tasks::{Report, ReportEvent, Sender},
};

/// How many bytes of a ping's body are kept. They are its last, since that is where a failure says why.
pub const BODY_KEPT: usize = 10_000;

/// Takes a ping. Clients expect plain text, and count only 200 and 201 as success.
pub async fn ping(State(app): AppState, Path(path): Path<String>, RawQuery(query): RawQuery, body: Bytes) -> Response {
    if let Err(error) = record(&app, &path, &query.unwrap_or_default(), &body).await {
        return (error.status, error.message).into_response();
    }
    let headers = [("access-control-allow-origin", "*".to_owned()), ("ping-body-limit", BODY_KEPT.to_string())];
    (headers, "OK").into_response()
}

async fn record(app: &App, path: &str, query: &str, body: &[u8]) -> Result<(), ApiError> {
    let PingPath { task, suffix } = parse_path(app, path)?;
    let report = parse_report(suffix, query, app.redact_tokens(body))?;

    let tasks = app.tasks.clone();
    app.run_detached(async move { tasks.report(&task, report).await }).await?;
    Ok(())
}

struct PingPath<'a> {
    task: String,
    /// What follows the task's UUID or name, such as `start`.
    suffix: &'a str,
}

fn parse_path<'a>(app: &App, path: &'a str) -> Result<PingPath<'a>, ApiError> {
    let config = app.engine.config();
    let (uuid_or_token, rest) = split_first_segment(path);
    if let Some(uuid) = parse_hyphenated_uuid(uuid_or_token)
        && let Some(task) = config.tasks_by_uuid.get(&uuid).and_then(|name| config.tasks.get(name))
    {
        return Ok(PingPath { task: task.name.clone(), suffix: rest });
    }

    let (name, suffix) = split_first_segment(rest);
    // Without the token, every name gets the same answer, so that none can be guessed.
    if app.role_of_token(uuid_or_token) != Some(Role::Reporter) || name.is_empty() {
        return Err(not_found());
    }
    Ok(PingPath { task: name.to_owned(), suffix })
}

fn parse_report(suffix: &str, query: &str, body: String) -> Result<Report, ApiError> {
    let (event, exit_code) = parse_suffix(suffix)?;
    let rid = match query_parameter(query, "rid") {
        Some(rid) => Some(parse_hyphenated_uuid(&rid).ok_or_else(|| ApiError::bad_request("invalid uuid format"))?),
        None => None,
    };

    Ok(Report {
        event,
        sender: Sender { instance: query_parameter(query, "instance"), host: None },
        rid: rid.map(|rid| rid.to_string()),
        exit_code,
        runtime_ms: None,
        progress_report: ProgressReport { text: Some(body), ..ProgressReport::default() },
        output: None,
    })
}

/// Returns the event that a suffix stands for, and the exit code if it is one.
fn parse_suffix(suffix: &str) -> Result<(ReportEvent, Option<i32>), ApiError> {
    match suffix {
        "" => Ok((ReportEvent::Success, None)),
        "start" => Ok((ReportEvent::Start, None)),
        "fail" => Ok((ReportEvent::Fail, None)),
        "log" => Ok((ReportEvent::Log, None)),
        digits if digits.bytes().all(|byte| byte.is_ascii_digit()) => {
            let exit_code: u8 = digits.parse().map_err(|_| ApiError::bad_request("invalid url format"))?;
            let event = if exit_code == 0 { ReportEvent::Success } else { ReportEvent::Fail };
            Ok((event, Some(exit_code.into())))
        }
        _ => Err(not_found()),
    }
}

fn query_parameter(query: &str, wanted: &str) -> Option<String> {
    let (_, value) = url::form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == wanted)?;
    Some(value.into_owned())
}

fn split_first_segment(path: &str) -> (&str, &str) {
    path.split_once('/').unwrap_or((path, ""))
}

fn parse_hyphenated_uuid(text: &str) -> Option<Uuid> {
    if text.len() != uuid::fmt::Hyphenated::LENGTH {
        return None;
    }
    Uuid::try_parse(text).ok()
}

fn not_found() -> ApiError {
    ApiError::not_found("not found")
}
