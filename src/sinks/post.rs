//! The HTTP request that the webhook and Feishu sinks share.

use reqwest::{Method, header::HeaderMap};

use super::SendError;
use crate::{
    model::{
        setting::{ByteSize, Secret, ValidationErrors},
        text::excerpt,
    },
    time,
    transport::{CaFile, Page, address, http, reach::Reach},
};

const MAX_ANSWER: ByteSize = ByteSize(64 << 10);

pub fn check_url(url: &Secret, conflicts: &mut ValidationErrors) {
    if let Err(wrong) = address::parse_web_url(url.expose()) {
        conflicts.add("url", format!("`url` {wrong}"));
    }
}

/// Follows no redirect: the body and its signature are for this receiver alone.
pub async fn exchange(
    method: Method,
    url: &Secret,
    ca_file: Option<&CaFile>,
    headers: HeaderMap,
    body: String,
) -> Result<Page, SendError> {
    let url = address::parse_web_url(url.expose()).map_err(SendError::Permanent)?;
    let client = http::client_for(&url, ca_file, Reach::Anywhere).map_err(SendError::unanswered)?;
    let sending = client.request(method, url.clone()).headers(headers).body(body).send();
    let mut response = sending.await.map_err(|error| SendError::unanswered(http::describe(error)))?;
    // The status has been given; a body that is cut short or endless does not take it back.
    let bytes = http::read_body(&mut response, MAX_ANSWER).await.unwrap_or_default();
    Ok(Page::new(response.status().as_u16(), url, None, std::mem::take(response.headers_mut()), bytes, None))
}

pub fn describe(reply: &Page) -> String {
    match excerpt(reply.text().as_str().unwrap_or_default(), 200) {
        silent if silent.is_empty() => format!("HTTP {}", reply.status),
        said => format!("HTTP {}: {said}", reply.status),
    }
}

pub fn is_busy(reply: &Page) -> bool {
    matches!(reply.status, 408 | 425 | 429 | 500..)
}

pub fn failure(reply: &Page, may_pass: bool) -> SendError {
    match may_pass {
        true => SendError::Transient {
            cause: describe(reply),
            retry_after: http::retry_after(&reply.headers, time::now()),
            answered: true,
        },
        false => SendError::Permanent(describe(reply)),
    }
}

/// Fetches a dead man's switch.
pub async fn ping(url: &Secret, ca_file: Option<&CaFile>) -> Result<(), String> {
    match exchange(Method::GET, url, ca_file, HeaderMap::new(), String::new()).await {
        Ok(reply) if reply.is_success() => Ok(()),
        Ok(reply) => Err(format!("HTTP {}", reply.status)),
        Err(error) => Err(error.cause().to_owned()),
    }
}
