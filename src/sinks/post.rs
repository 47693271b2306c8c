//! The HTTP request that the webhook, Feishu and OpenClaw sinks share.

use base64::{Engine, engine::general_purpose::STANDARD};
use hmac::{Hmac, KeyInit, Mac};
use reqwest::{Method, header::HeaderMap};
use sha2::Sha256;

use super::outcome::{SendError, Setback};
use crate::{
    model::{
        setting::{ByteSize, Secret, ValidationErrors},
        text::excerpt,
    },
    time,
    transport::{CaFile, Page, address, http, reach::Reach},
};

const MAX_ANSWER: ByteSize = ByteSize(64 << 10);

pub fn check_url(url: &Secret, errors: &mut ValidationErrors) {
    if let Err(cause) = address::parse_web_url(url.expose()) {
        errors.add("url", format!("`url` {cause}"));
    }
}

/// Returns the HMAC-SHA256 of a text in Base64, with which requests are signed.
pub fn hmac_base64(key: &[u8], text: &str) -> String {
    let mut mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
    mac.update(text.as_bytes());
    STANDARD.encode(mac.finalize().into_bytes())
}

/// Sends a request and reads the reply. It follows no redirect: the body and its signature are for this
/// receiver alone.
pub async fn exchange(
    method: Method,
    url: &Secret,
    ca_file: Option<&CaFile>,
    headers: HeaderMap,
    body: String,
) -> Result<Page, SendError> {
    let url = address::parse_web_url(url.expose()).map_err(SendError::permanent)?;
    let client = http::client_for(&url, ca_file, Reach::Anywhere).map_err(SendError::unanswered)?;
    let request = client.request(method, url.clone()).headers(headers).body(body);
    let mut response = request.send().await.map_err(|error| SendError::unanswered(http::describe(error)))?;

    // The status has been given; a body that is cut short or endless does not take it back.
    let bytes = http::read_body(&mut response, MAX_ANSWER).await.unwrap_or_default();
    let headers = std::mem::take(response.headers_mut());
    Ok(Page::new(response.status().as_u16(), url, None, headers, bytes, None))
}

/// Returns the status of a reply, and the start of its body.
pub fn describe(reply: &Page) -> String {
    let body = excerpt(reply.text().as_str().unwrap_or_default(), 200);
    if body.is_empty() { format!("HTTP {}", reply.status) } else { format!("HTTP {}: {body}", reply.status) }
}

/// Tells whether the status asks for another attempt later.
pub fn is_busy(reply: &Page) -> bool {
    matches!(reply.status, 408 | 425 | 429 | 500..)
}

/// Makes a failure of a reply after which the message is tried again.
pub fn transient_failure(reply: &Page) -> SendError {
    let retry_after = http::retry_after(&reply.headers, time::now());
    SendError::Transient { cause: describe(reply), retry_after, setback: Setback::NotNow }
}

/// Makes a failure of a reply that refuses the message for good.
pub fn permanent_failure(reply: &Page) -> SendError {
    SendError::Permanent(describe(reply))
}
