//! Signing a browser in, with a token or with a link that works once.

use axum::{
    Form, Json,
    extract::{Query, State},
    http::{HeaderMap, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use chrono::TimeDelta;
use minijinja::context;
use serde::{Deserialize, Serialize};

use super::{ApiError, App, Shared, access::header, run_detached};
use crate::{
    config::Role,
    engine::ActionError,
    model::{Time, serialize_stamp},
    time,
};

const COOKIE: &str = "roundsman_session";
const SESSION_LIFE: TimeDelta = TimeDelta::days(14);
const LINK_LIFE: TimeDelta = TimeDelta::minutes(5);

/// A browser that is signed in.
pub struct Session {
    /// Of the token that it signed in with.
    pub role: Role,
    /// What its forms must send back, to show that they are our own.
    pub form_key: String,
}

#[derive(Serialize)]
pub struct SignInLink {
    pub url: String,
    #[serde(serialize_with = "serialize_stamp")]
    expires_at: Time,
}

/// Reads a time in Unix seconds, unless it has passed.
fn unexpired(seconds: &str) -> Option<Time> {
    Time::from_timestamp(seconds.parse().ok()?, 0).filter(|&expiry| expiry > time::now())
}

pub fn sign_out_cookie() -> String {
    format!("{COOKIE}=; Max-Age=0; Path=/; HttpOnly; SameSite=Lax")
}

impl App {
    /// The `Set-Cookie` value that signs in. It holds its expiry and a signature, and never the token.
    fn session_cookie(&self, role: Role, is_https: bool) -> String {
        let expiry = (time::now() + SESSION_LIFE).timestamp().to_string();
        let signature = self.sign(role, "session", &expiry).unwrap_or_default();
        let secure = if is_https { "; Secure" } else { "" };
        let age = SESSION_LIFE.num_seconds();
        // Lax, so that a link in an alert opens signed in. Forms are guarded by `form_key`.
        format!("{COOKIE}={expiry}.{signature}; Max-Age={age}; Path=/; HttpOnly; SameSite=Lax{secure}")
    }

    pub(super) fn session(&self, headers: &HeaderMap) -> Option<Session> {
        let cookie_headers = headers.get_all("cookie").iter().filter_map(|value| value.to_str().ok());
        cookie_headers.flat_map(|value| value.split(';')).find_map(|cookie| self.read_session_cookie(cookie.trim()))
    }

    fn read_session_cookie(&self, cookie: &str) -> Option<Session> {
        let (expiry, signature) = cookie.strip_prefix(COOKIE)?.strip_prefix('=')?.split_once('.')?;
        unexpired(expiry)?;
        let role =
            [Role::Admin, Role::Reader].into_iter().find(|&role| self.is_signed(role, "session", expiry, signature))?;
        Some(Session { role, form_key: self.sign(role, "form", expiry)? })
    }

    /// A link that signs in as the admin. It starts with `public_url`, or else with `fallback_base`.
    pub fn sign_in_link(&self, fallback_base: &str) -> Option<SignInLink> {
        let expires_at = time::now() + LINK_LIFE;
        let nonce = format!("{}.{:016x}", expires_at.timestamp(), fastrand::u64(..));
        let signature = self.sign(Role::Admin, "link", &nonce)?;
        let config = self.engine.config();
        let base = config.server.public_base().unwrap_or(fallback_base);
        Some(SignInLink { url: format!("{base}/login?link={nonce}.{signature}"), expires_at })
    }

    /// Uses a link up. Returns false if it is not ours, has expired or has been used.
    async fn use_link(&self, link: &str) -> Result<bool, ApiError> {
        let Some((nonce, signature)) = link.rsplit_once('.') else { return Ok(false) };
        let Some(expires_at) = nonce.split('.').next().and_then(unexpired) else { return Ok(false) };
        if !self.is_signed(Role::Admin, "link", nonce, signature) {
            return Ok(false);
        }
        let store = self.engine.store.clone();
        let nonce = nonce.to_owned();
        run_detached(self, async move { store.use_sign_in_link(&nonce, expires_at).await.map_err(ActionError::Store) })
            .await
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct SignInFields {
    /// The page to return to.
    back: String,
    token: String,
    link: Option<String>,
}

/// Shows the form or, for a sign-in link, signs in.
pub async fn page(State(app): Shared, headers: HeaderMap, uri: Uri, Query(fields): Query<SignInFields>) -> Response {
    let Some(link) = fields.link else {
        return app.page("login.html", &headers, &uri, context! { back => fields.back });
    };
    let overview = app.redirect(&uri, "/");
    match app.use_link(&link).await {
        Ok(true) => {
            let is_https = app.engine.config().server.public_base().is_some_and(|base| base.starts_with("https:"));
            ([("set-cookie", app.session_cookie(Role::Admin, is_https))], overview).into_response()
        }
        // A second click, in the browser that the first one signed in.
        Ok(false) if app.session(&headers).is_some() => overview.into_response(),
        Ok(false) => {
            let form = app.page("login.html", &headers, &uri, context! { spent_link => true });
            (StatusCode::UNAUTHORIZED, form).into_response()
        }
        Err(refusal) => app.error_page(&headers, &uri, refusal),
    }
}

pub async fn with_token(
    State(app): Shared,
    headers: HeaderMap,
    uri: Uri,
    Form(fields): Form<SignInFields>,
) -> Response {
    if let Err(refusal) = app.check_same_site(&headers) {
        return app.error_page(&headers, &uri, refusal);
    }
    let Some(role @ (Role::Admin | Role::Reader)) = app.role_of_token(fields.token.trim()) else {
        let form = app.page("login.html", &headers, &uri, context! { back => fields.back, wrong => true });
        return (StatusCode::UNAUTHORIZED, form).into_response();
    };
    let is_https = header(&headers, "origin").is_some_and(|origin| origin.starts_with("https:"));
    ([("set-cookie", app.session_cookie(role, is_https))], app.redirect(&uri, &fields.back)).into_response()
}

/// Without `public_url` the answer's `url` is only a path, because the client knows best how it reaches us.
pub async fn new_link(State(app): Shared) -> Result<(StatusCode, Json<SignInLink>), ApiError> {
    let no_token = || ApiError(StatusCode::SERVICE_UNAVAILABLE, "the admin token cannot be read".into());
    Ok((StatusCode::CREATED, Json(app.sign_in_link("").ok_or_else(no_token)?)))
}
