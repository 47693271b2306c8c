//! Reads cookies, and makes the two that prove nothing: who a browser's user says they are, and what they have just done.

use axum::{http::HeaderMap, response::AppendHeaders};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::model::text::clip;

const NAME: &str = "roundsman_name";
const DONE: &str = "roundsman_done";
const NAME_LASTS_SECONDS: u32 = 365 * 24 * 3600;
/// Long enough for the browser to follow the redirect, after which the page clears it.
const DONE_LASTS_SECONDS: u32 = 30;

/// Lists the values that a request has for a cookie.
pub fn values<'a>(headers: &'a HeaderMap, name: &'a str) -> impl Iterator<Item = &'a str> {
    let cookie_headers = headers.get_all("cookie").iter().filter_map(|value| value.to_str().ok());
    let cookies = cookie_headers.flat_map(|value| value.split(';'));
    cookies.filter_map(move |cookie| cookie.trim().strip_prefix(name)?.strip_prefix('='))
}

/// Returns a value for `Set-Cookie`. It is `Lax`, so that a link in an alert opens with it.
pub fn set(name: &str, value: &str, seconds: impl std::fmt::Display) -> String {
    format!("{name}={value}; Max-Age={seconds}; Path=/; HttpOnly; SameSite=Lax")
}

/// Returns the name that this browser's user gave last.
pub fn remembered_name(headers: &HeaderMap) -> Option<String> {
    Some(percent_decode_str(values(headers, NAME).next()?).decode_utf8_lossy().into_owned())
}

/// Returns the button that has just been pressed, which the next page confirms.
pub fn just_done(headers: &HeaderMap) -> Option<&str> {
    values(headers, DONE).next()
}

pub fn forget_done() -> String {
    set(DONE, "", 0)
}

/// Returns the headers with which the browser remembers a button and, if one was given, a name.
pub fn after_action(button: &str, name: &str) -> AppendHeaders<Vec<(&'static str, String)>> {
    let mut cookies = vec![("set-cookie", set(DONE, button, DONE_LASTS_SECONDS))];
    if !name.trim().is_empty() {
        let name = utf8_percent_encode(&clip(name.trim(), 80), NON_ALPHANUMERIC).to_string();
        cookies.push(("set-cookie", set(NAME, &name, NAME_LASTS_SECONDS)));
    }
    AppendHeaders(cookies)
}
