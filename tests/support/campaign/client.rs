//! Calls the API of a daemon that may be down, stalled or slow.

use std::time::Duration;

use reqwest::RequestBuilder;
use serde_json::Value;

use crate::support::{RUNTIME, Site, http::CLIENT};

pub struct Answer {
    pub status: u16,
    pub body: Value,
}

pub fn get(site: &Site, path: &str, token: &str) -> Option<Answer> {
    send(CLIENT.get(site.url(&format!("/api/v1/{path}"))), token)
}

pub fn post(site: &Site, path: &str, token: &str, body: Value) -> Option<Answer> {
    send(CLIENT.post(site.url(&format!("/api/v1/{path}"))).json(&body), token)
}

/// Returns `None` unless a whole answer comes within a second.
fn send(request: RequestBuilder, token: &str) -> Option<Answer> {
    RUNTIME.block_on(async {
        let response = request.bearer_auth(token).timeout(Duration::from_secs(1)).send().await.ok()?;
        Some(Answer { status: response.status().as_u16(), body: response.json().await.ok()? })
    })
}
