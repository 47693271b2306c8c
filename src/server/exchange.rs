//! What every handler needs to read a request and to answer it.

use axum::{
    Json,
    extract::{Query, rejection::QueryRejection},
    http::HeaderMap,
    response::{IntoResponse, Response},
};
use serde::{Serialize, de::DeserializeOwned};

use super::error::ApiError;
use crate::engine::ActionError;

pub type ApiResult = Result<Response, ApiError>;

/// A query string that may be wrong. Taking it this way lets a handler refuse it in JSON, where axum would use text.
pub type ApiQuery<T> = Result<Query<T>, QueryRejection>;

/// Answers with 200 and this body as JSON.
pub fn reply(body: impl Serialize) -> ApiResult {
    Ok(Json(body).into_response())
}

/// Reads a JSON body. An empty body counts as `{}`.
pub fn parse_body<T: DeserializeOwned>(body: &[u8]) -> Result<T, ApiError> {
    let json = if body.trim_ascii().is_empty() { b"{}" } else { body };
    serde_json::from_slice(json)
        .map_err(|error| ApiError::bad_request(format!("the body is not the JSON that was expected: {error}")))
}

/// Reads the id of an incident or a silence.
pub fn parse_id(text: &str) -> Result<i64, ActionError> {
    text.parse().map_err(|_| ActionError::NotFound("an id is a number, as `roundsman status` shows it".into()))
}

/// Returns a header's value, if it is present and is plain text.
pub fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}
