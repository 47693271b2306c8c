//! Finds the redirect in a page that only sends the browser on: by a meta refresh, a `Refresh` header or a script.

use std::sync::LazyLock;

use regex::{Regex, bytes};
use url::Url;

use crate::transport::Page;

/// A larger page is more than a redirect, and would take too long to parse on an async thread.
const MAX_PAGE_BYTES: usize = 32 << 10;
/// A page with this much prose has content of its own.
const MAX_PROSE_BYTES: usize = 500;
/// A longer delay ends a session, and moves no post.
const MAX_DELAY_SECONDS: u32 = 60;

/// Matches the source of any page that may redirect, so that no other page is parsed.
static HINT: LazyLock<bytes::Regex> = LazyLock::new(|| {
    let pattern = r#"(?i-u)equiv\s*=\s*["']?refresh|location(\.href)?\s*=|location\.(replace|assign)"#;
    bytes::Regex::new(pattern).expect("a valid pattern")
});
/// Matches the value of a refresh, such as `0; url='/new'`.
static REFRESH: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"(?i)^\s*(?<delay>[0-9]+)[0-9.]*[\s;,]+(url\s*=\s*)?["']?(?<target>[^"']+)"#;
    Regex::new(pattern).expect("a valid pattern")
});
/// Matches a script whose only statement goes to a fixed URL.
static SCRIPT: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"^([a-z]+\.)*location((\.href)? ?=|\.(replace|assign)\() ?["'](?<target>[^"']+)["'][ );]*$"#;
    Regex::new(pattern).expect("a valid pattern")
});

pub(super) struct Refresh {
    pub target: Url,
    /// Whether the page stays long enough to be read, as a notice that a post was deleted does.
    pub is_delayed: bool,
}

/// Returns where the page sends a browser, if that is all that it is for.
pub(super) fn refresh_of(page: &Page) -> Option<Refresh> {
    let header = page.header("refresh");
    if page.status != 200 || page.size() > MAX_PAGE_BYTES {
        return None;
    }
    if header.is_none() && !(page.is_html() && HINT.is_match(page.bytes())) {
        return None;
    }

    let outline = page.with_document(|document| Ok(document.outline())).ok()?;
    let (delay, target) = match header.or(outline.refresh.as_deref()) {
        Some(value) => parse_refresh(value)?,
        None => (0, script_target(page)?),
    };
    let target = page.url.join(target.trim()).ok()?;

    let is_other_web_page = matches!(target.scheme(), "http" | "https") && !is_same_document(&target, &page.url);
    let is_only_a_redirect = delay <= MAX_DELAY_SECONDS && outline.prose_bytes < MAX_PROSE_BYTES;
    (is_other_web_page && is_only_a_redirect).then_some(Refresh { target, is_delayed: delay > 0 })
}

/// Returns the delay in seconds, and the target.
fn parse_refresh(value: &str) -> Option<(u32, String)> {
    let parts = REFRESH.captures(value)?;
    Some((parts["delay"].parse().ok()?, parts["target"].to_owned()))
}

fn script_target(page: &Page) -> Option<String> {
    // Only an outdated browser runs a `nomodule` script.
    let scripts = page
        .with_document(|document| document.select("script:not([nomodule])").map_err(|error| error.to_string()))
        .ok()?;
    scripts.iter().find_map(|script| Some(SCRIPT.captures(script)?["target"].to_owned()))
}

fn is_same_document(one: &Url, other: &Url) -> bool {
    one[..url::Position::AfterQuery] == other[..url::Position::AfterQuery]
}
