//! What proves that a browser is signed in: its cookie, the links that give one, and the origin of its forms.

use axum::http::HeaderMap;
use chrono::TimeDelta;

use super::{
    app::App,
    cookies,
    error::ApiError,
    exchange::header,
    tokens::{Purpose, is_same_secret},
};
use crate::{api::SignInLink, config::Role, engine::ActionError, model::Time, time};

const COOKIE: &str = "roundsman_session";
const SESSION_LIFE: TimeDelta = TimeDelta::days(14);
const LINK_LIFE: TimeDelta = TimeDelta::minutes(5);

/// A browser that is signed in.
pub struct Session {
    /// The role of the token that it signed in with.
    pub role: Role,
    /// What its forms must send back, to show that they are our own.
    pub form_key: String,
    /// Its expiry in Unix seconds, a hyphen and a random number.
    id: String,
    expires_at: Time,
}

/// Reads an expiry in Unix seconds. Returns `None` if it has passed.
fn parse_unexpired(seconds: &str) -> Option<Time> {
    let expiry = Time::from_timestamp(seconds.parse().ok()?, 0)?;
    (expiry > time::now()).then_some(expiry)
}

impl App {
    fn sign(&self, role: Role, purpose: Purpose, text: &str) -> Option<String> {
        self.tokens.sign(role, purpose, text, &self.engine.config())
    }

    fn is_signed(&self, role: Role, purpose: Purpose, text: &str, signature: &str) -> bool {
        self.sign(role, purpose, text).is_some_and(|expected| is_same_secret(&expected, signature))
    }

    /// Returns the `Set-Cookie` value that signs in. It holds its id and a signature, and never the token.
    ///
    /// `site_url` is where the browser reaches us, if that is known. Over HTTPS the cookie is marked `Secure`.
    pub(super) fn session_cookie(&self, role: Role, site_url: Option<&str>) -> String {
        let id = format!("{}-{:016x}", (time::now() + SESSION_LIFE).timestamp(), fastrand::u64(..));
        // If the token cannot be read, the cookie has no signature and so signs nobody in.
        let signature = self.sign(role, Purpose::Session, &id).unwrap_or_default();
        let is_https = site_url.is_some_and(|url| url.starts_with("https:"));
        let secure = if is_https { "; Secure" } else { "" };
        // Another site can make a browser send it, so forms are guarded by `form_key`.
        cookies::set(COOKIE, &format!("{id}.{signature}"), SESSION_LIFE.num_seconds()) + secure
    }

    /// Returns the session that a request's cookies prove.
    pub(super) fn session(&self, headers: &HeaderMap) -> Option<Session> {
        cookies::values(headers, COOKIE).find_map(|value| self.read_session_cookie(value))
    }

    fn read_session_cookie(&self, value: &str) -> Option<Session> {
        let (id, signature) = value.split_once('.')?;
        let expires_at = parse_unexpired(id.split('-').next()?)?;

        let has_signed = |role: &Role| self.is_signed(*role, Purpose::Session, id, signature);
        let role = [Role::Admin, Role::Reader].into_iter().find(has_signed)?;
        let form_key = self.sign(role, Purpose::Form, id)?;
        Some(Session { role, form_key, id: id.to_owned(), expires_at })
    }

    /// Ends a session for every copy of its cookie, and returns the `Set-Cookie` value that removes this one.
    pub(super) async fn sign_out(&self, session: Session) -> Result<String, ApiError> {
        let store = self.engine.store.clone();
        let ending = async move { store.sign_out(&session.id, session.expires_at).await.map_err(ActionError::Store) };
        self.run_detached(ending).await?;
        Ok(cookies::set(COOKIE, "", 0))
    }

    /// Removes a request's cookies if its session has signed out.
    pub(super) async fn ignore_ended_session(&self, headers: &mut HeaderMap) -> Result<(), ApiError> {
        if let Some(session) = self.session(headers)
            && self.engine.store.has_signed_out(&session.id).await?
        {
            headers.remove("cookie");
        }
        Ok(())
    }

    /// Makes a link that signs in as the admin. It starts with `public_url`, or else with `fallback_base`.
    pub fn sign_in_link(&self, fallback_base: &str) -> Option<SignInLink> {
        let expires_at = time::now() + LINK_LIFE;
        let nonce = format!("{}.{:016x}", expires_at.timestamp(), fastrand::u64(..));
        let signature = self.sign(Role::Admin, Purpose::Link, &nonce)?;

        let config = self.engine.config();
        let base = config.server.public_base().unwrap_or(fallback_base);
        let url = format!("{base}/login?link={nonce}.{signature}");
        Some(SignInLink { url, expires_at, other_fields: serde_json::Map::new() })
    }

    /// Uses a sign-in link up. Returns false if it is not ours, has expired or has been used.
    pub(super) async fn redeem_link(&self, link: &str) -> Result<bool, ApiError> {
        let Some((nonce, signature)) = link.rsplit_once('.') else { return Ok(false) };
        let Some(expires_at) = nonce.split('.').next().and_then(parse_unexpired) else { return Ok(false) };
        if !self.is_signed(Role::Admin, Purpose::Link, nonce, signature) {
            return Ok(false);
        }

        let store = self.engine.store.clone();
        let nonce = nonce.to_owned();
        let mark_used = async move { store.use_sign_in_link(&nonce, expires_at).await.map_err(ActionError::Store) };
        self.run_detached(mark_used).await
    }

    /// Refuses a form that was not sent from one of our own pages, as far as the browser says.
    pub(super) fn check_same_site(&self, headers: &HeaderMap) -> Result<(), ApiError> {
        let is_same_site = match header(headers, "sec-fetch-site") {
            Some(site) => matches!(site, "same-origin" | "none"),
            // Over plain HTTP to another machine, browsers send only `Origin`.
            None => header(headers, "origin").is_none_or(|origin| self.is_own_origin(origin, headers)),
        };
        if is_same_site {
            return Ok(());
        }
        Err(ApiError::forbidden(
            "this form was not sent from roundsman's own page; behind a proxy, set `public_url` under [server]",
        ))
    }

    /// Returns whether `origin` is that of `public_url`, or names the host that the request was sent to.
    fn is_own_origin(&self, origin: &str, headers: &HeaderMap) -> bool {
        let is_public_origin = self.public_url().is_some_and(|url| url.origin().ascii_serialization() == origin);
        let is_this_host = origin.split_once("://").is_some_and(|(_, host)| Some(host) == header(headers, "host"));
        is_public_origin || is_this_host
    }
}
