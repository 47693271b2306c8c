//! The Healthchecks ping protocol: `/ping/UUID` or `/ping/REPORT_TOKEN/NAME`, then `/start`, `/fail`,
//! `/log` or an exit status.

use axum::{
    body::Bytes,
    extract::{Path, RawQuery, State},
    http::StatusCode,
    response::{IntoResponse, Response},
};
use uuid::Uuid;

use super::{ApiError, App, Shared, run_detached};
use crate::{
    audits::ProgressReport,
    config::Role,
    tasks::{Report, ReportEvent, Sender},
};

/// The end of a body, since that is where a failure says why.
pub const BODY_KEPT: usize = 10_000;

fn not_found() -> ApiError {
    ApiError(StatusCode::NOT_FOUND, "not found".into())
}

fn hyphenated(text: &str) -> Option<Uuid> {
    Uuid::try_parse(text).ok().filter(|_| text.len() == 36)
}

/// The task that a path names, and what follows its name.
fn locate<'a>(app: &App, path: &'a str) -> Result<(String, &'a str), ApiError> {
    let config = app.engine.config();
    let (handle, rest) = path.split_once('/').unwrap_or((path, ""));
    if let Some(task) = hyphenated(handle).and_then(|uuid| config.tasks.values().find(|task| task.uuid == Some(uuid))) {
        return Ok((task.name.clone(), rest));
    }
    let (name, rest) = rest.split_once('/').unwrap_or((rest, ""));
    // Without the token, every name gets the same answer, so that none can be guessed.
    if app.role_of_token(handle) == Some(Role::Reporter) && !name.is_empty() {
        Ok((name.to_owned(), rest))
    } else {
        Err(not_found())
    }
}

fn read(suffix: &str, query: &str, body: String) -> Result<Report, ApiError> {
    let invalid = |what: &str| ApiError(StatusCode::BAD_REQUEST, format!("invalid {what} format"));
    let (event, exit_code) = match suffix {
        "" => (ReportEvent::Success, None),
        "start" => (ReportEvent::Start, None),
        "fail" => (ReportEvent::Fail, None),
        "log" => (ReportEvent::Log, None),
        digits if digits.bytes().all(|byte| byte.is_ascii_digit()) => {
            match digits.parse::<u8>().map_err(|_| invalid("url"))? {
                0 => (ReportEvent::Success, Some(0)),
                code => (ReportEvent::Fail, Some(code.into())),
            }
        }
        _ => return Err(not_found()),
    };
    let parameter = |wanted: &str| {
        url::form_urlencoded::parse(query.as_bytes())
            .find(|(name, _)| name == wanted)
            .map(|(_, value)| value.into_owned())
    };
    let rid = parameter("rid")
        .map(|rid| hyphenated(&rid).map(|rid| rid.to_string()).ok_or_else(|| invalid("uuid")))
        .transpose()?;
    let sign = ProgressReport { text: Some(body), ..ProgressReport::default() };
    let sender = Sender { instance: parameter("instance"), host: None };
    Ok(Report { event, sender, rid, exit_code, runtime_ms: None, sign, output: None })
}

/// Clients expect plain text, and count only 200 and 201 as success.
pub async fn ping(State(app): Shared, Path(path): Path<String>, RawQuery(query): RawQuery, body: Bytes) -> Response {
    let recorded = async {
        let (name, suffix) = locate(&app, &path)?;
        let (tasks, report) = (app.tasks.clone(), read(suffix, &query.unwrap_or_default(), app.without_tokens(&body))?);
        run_detached(&app, async move { tasks.report(&name, report).await }).await
    };
    match recorded.await {
        Ok(_) => ([("access-control-allow-origin", "*".to_owned()), ("ping-body-limit", BODY_KEPT.to_string())], "OK")
            .into_response(),
        Err(ApiError(status, why)) => (status, why).into_response(),
    }
}
