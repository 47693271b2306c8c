//! Who may do what: the two tokens, the page's sign-in, and the loopback exception.

use std::{net::IpAddr, sync::OnceLock};

use axum::{
    extract::{Request, State},
    http::{HeaderMap, StatusCode, uri::Authority},
    middleware::Next,
    response::Response,
};
use chrono::TimeDelta;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use subtle::ConstantTimeEq;

use super::{App, Refusal, Shared};
use crate::{
    config::{ADMIN_TOKEN_FILE, Config, REPORT_TOKEN_FILE},
    model::setting::Secret,
    store::state_dir::token_or_new,
    time,
};

const COOKIE: &str = "roundsman_session";
const SESSION_LIFE: TimeDelta = TimeDelta::days(14);
const PROXY_HEADERS: [&str; 4] = ["forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip"];

/// The generated tokens, read when first needed: a reload may remove a configured one.
#[derive(Default)]
pub struct Tokens {
    admin: OnceLock<Secret>,
    report: OnceLock<Secret>,
}

impl Tokens {
    pub fn new(config: &Config) -> anyhow::Result<Tokens> {
        let tokens = Tokens::default();
        tokens.admin(config).and(tokens.report(config)).map(|_| ())?;
        Ok(tokens)
    }

    fn admin<'a>(&'a self, config: &'a Config) -> anyhow::Result<&'a Secret> {
        config.server.admin_token.as_ref().map_or_else(|| generated(&self.admin, ADMIN_TOKEN_FILE, config), Ok)
    }

    fn report<'a>(&'a self, config: &'a Config) -> anyhow::Result<&'a Secret> {
        config.server.report_token.as_ref().map_or_else(|| generated(&self.report, REPORT_TOKEN_FILE, config), Ok)
    }
}

fn generated<'a>(kept: &'a OnceLock<Secret>, file: &str, config: &Config) -> anyhow::Result<&'a Secret> {
    match kept.get() {
        Some(token) => Ok(token),
        None => token_or_new(config.state_dir(), file).map(|token| kept.get_or_init(|| token)),
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    Admin,
    Reporter,
    WrongToken,
    /// No token, but on this machine: may read.
    Local,
    Stranger,
}

pub fn same(a: &str, b: &str) -> bool {
    a.as_bytes().ct_eq(b.as_bytes()).into()
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

/// A page elsewhere can point its own name at 127.0.0.1, but cannot change the `Host` that it sends.
fn names_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        !host.contains('@')
            && (name.eq_ignore_ascii_case("localhost")
                || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback()))
    })
}

impl App {
    pub(super) fn is_admin_token(&self, given: &str) -> bool {
        self.tokens.admin(&self.engine.config()).is_ok_and(|token| same(token.expose(), given))
    }

    pub(super) fn is_report_token(&self, given: &str) -> bool {
        self.tokens.report(&self.engine.config()).is_ok_and(|token| same(token.expose(), given))
    }

    /// A traced script prints its ping URL, and generated tokens are not among the configuration's secrets.
    pub(super) fn without_tokens(&self, body: &[u8]) -> String {
        if body.is_empty() {
            return String::new();
        }
        let config = self.engine.config();
        let tokens = [self.tokens.report(&config), self.tokens.admin(&config)].into_iter().flatten();
        tokens
            .filter(|token| token.expose().len() >= 16)
            .fold(String::from_utf8_lossy(body).into_owned(), |text, token| text.replace(token.expose(), "***"))
    }

    pub(super) fn caller(&self, headers: &HeaderMap) -> Caller {
        let config = self.engine.config();
        let bearer = header(headers, "authorization")
            .and_then(|value| value.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let is_proxied = PROXY_HEADERS.iter().any(|name| headers.contains_key(*name));
        match bearer.map(|(_, token)| token.trim()) {
            Some(given) if self.is_admin_token(given) => Caller::Admin,
            Some(given) if self.is_report_token(given) => Caller::Reporter,
            Some(_) => Caller::WrongToken,
            None if config.server.listen.0.ip().is_loopback()
                && !is_proxied
                && header(headers, "host").is_some_and(names_loopback) =>
            {
                Caller::Local
            }
            None => Caller::Stranger,
        }
    }

    /// Made with the admin token, so a new token ends every sign-in.
    fn seal(&self, purpose: &str, text: &str) -> Option<String> {
        let config = self.engine.config();
        let mut mac = Hmac::<Sha256>::new_from_slice(self.tokens.admin(&config).ok()?.expose().as_bytes()).ok()?;
        mac.update(format!("{purpose}:{text}").as_bytes());
        Some(hex::encode(mac.finalize().into_bytes()))
    }

    /// The `Set-Cookie` value that signs in, or out.
    pub(super) fn session_cookie(&self, headers: &HeaderMap, signs_in: bool) -> String {
        let expires = (time::now() + SESSION_LIFE).timestamp().to_string();
        let value = self.seal("session", &expires).filter(|_| signs_in).map(|seal| format!("{expires}.{seal}"));
        let secure =
            if header(headers, "origin").is_some_and(|origin| origin.starts_with("https:")) { "; Secure" } else { "" };
        let age = if signs_in { SESSION_LIFE.num_seconds() } else { 0 };
        // Lax, so that a link in an alert opens signed in. Forms are guarded by `form_key`.
        format!("{COOKIE}={}; Max-Age={age}; Path=/; HttpOnly; SameSite=Lax{secure}", value.unwrap_or_default())
    }

    /// For a browser that is signed in: what its forms must send back.
    pub(super) fn form_key(&self, headers: &HeaderMap) -> Option<String> {
        let cookies =
            headers.get_all("cookie").iter().filter_map(|value| value.to_str().ok()).flat_map(|value| value.split(';'));
        let mut sessions =
            cookies.filter_map(|cookie| cookie.trim().strip_prefix(COOKIE)?.strip_prefix('=')?.split_once('.'));
        let (expires, _) = sessions.find(|(expires, seal)| {
            expires.parse().is_ok_and(|expires: i64| expires > time::now().timestamp())
                && self.seal("session", expires).is_some_and(|expected| same(&expected, seal))
        })?;
        self.seal("form", expires)
    }

    /// Whether a form was sent from one of our own pages, as far as the browser says.
    pub(super) fn is_same_site(&self, headers: &HeaderMap) -> bool {
        let config = self.engine.config();
        let public = config
            .server
            .public_url
            .as_deref()
            .and_then(|url| url::Url::parse(url).ok())
            .map(|url| url.origin().ascii_serialization());
        let is_ours = |origin: &str| {
            public.as_deref() == Some(origin)
                || origin.split_once("://").is_some_and(|(_, host)| Some(host) == header(headers, "host"))
        };
        match header(headers, "sec-fetch-site") {
            Some(site) => matches!(site, "same-origin" | "none"),
            None => header(headers, "origin").is_none_or(is_ours),
        }
    }
}

fn refusal(caller: Caller) -> Refusal {
    match caller {
        Caller::Reporter => {
            Refusal(StatusCode::FORBIDDEN, "the report token cannot do this; it takes the admin token".into())
        }
        Caller::WrongToken => Refusal(StatusCode::UNAUTHORIZED, "wrong token".into()),
        _ => Refusal(StatusCode::UNAUTHORIZED, "this takes a token, as `Authorization: Bearer TOKEN`".into()),
    }
}

pub(super) async fn readers_only(State(app): Shared, request: Request, next: Next) -> Result<Response, Refusal> {
    match app.caller(request.headers()) {
        Caller::Admin | Caller::Local => Ok(next.run(request).await),
        other => Err(refusal(other)),
    }
}

pub(super) async fn reporters_only(State(app): Shared, request: Request, next: Next) -> Result<Response, Refusal> {
    match app.caller(request.headers()) {
        Caller::Admin | Caller::Reporter => Ok(next.run(request).await),
        other => Err(refusal(other)),
    }
}

pub(super) async fn admins_only(State(app): Shared, request: Request, next: Next) -> Result<Response, Refusal> {
    match app.caller(request.headers()) {
        Caller::Admin => Ok(next.run(request).await),
        other => Err(refusal(other)),
    }
}

#[cfg(test)]
mod tests {
    use super::names_loopback;

    #[test]
    fn only_loopback_names_count() {
        for host in ["localhost", "LOCALHOST:8787", "127.0.0.1:8787", "127.8.8.8", "[::1]:8787"] {
            assert!(names_loopback(host), "{host}");
        }
        for host in [
            "",
            "example.com",
            "localhost.example.com",
            "127.0.0.1.example.com",
            "example.com@localhost",
            "0.0.0.0:8787",
        ] {
            assert!(!names_loopback(host), "{host}");
        }
    }
}
