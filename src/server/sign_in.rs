//! The routes that sign a browser in, with a token or with a link that works once.

use axum::{
    Form, Json,
    extract::{Query, State},
    http::{HeaderMap, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use minijinja::context;
use serde::Deserialize;

use super::{
    app::AppState,
    error::ApiError,
    exchange::{ApiResult, header},
};
use crate::config::Role;

/// The fields of the sign-in form, and of the sign-in page's query.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct SignInFields {
    /// The page to return to.
    back: String,
    token: String,
    link: Option<String>,
}

/// Shows the form or, for a sign-in link, signs in.
pub async fn page(State(app): AppState, headers: HeaderMap, uri: Uri, Query(fields): Query<SignInFields>) -> Response {
    let Some(link) = fields.link else {
        return app.page("login.html", &headers, &uri, context! { back => fields.back });
    };
    let to_overview = app.redirect(&uri, "/");
    let is_redeemed = match app.redeem_link(&link).await {
        Ok(is_redeemed) => is_redeemed,
        Err(error) => return app.error_page(&headers, &uri, error),
    };

    if is_redeemed {
        let cookie = app.session_cookie(Role::Admin, app.engine.config().server.public_base());
        return ([("set-cookie", cookie)], to_overview).into_response();
    }
    // This is a second click, in the browser that the first one signed in.
    if app.session(&headers).is_some() {
        return to_overview.into_response();
    }
    let form = app.page("login.html", &headers, &uri, context! { spent_link => true });
    (StatusCode::UNAUTHORIZED, form).into_response()
}

/// Signs in with the admin token or the read token that was typed into the form.
pub async fn with_token(
    State(app): AppState,
    headers: HeaderMap,
    uri: Uri,
    Form(fields): Form<SignInFields>,
) -> Response {
    if let Err(error) = app.check_same_site(&headers) {
        return app.error_page(&headers, &uri, error);
    }
    let Some(role @ (Role::Admin | Role::Reader)) = app.role_of_token(fields.token.trim()) else {
        let form = app.page("login.html", &headers, &uri, context! { back => fields.back, wrong => true });
        return (StatusCode::UNAUTHORIZED, form).into_response();
    };

    let cookie = app.session_cookie(role, header(&headers, "origin"));
    ([("set-cookie", cookie)], app.redirect(&uri, &fields.back)).into_response()
}

/// Makes a sign-in link. Without `public_url` it is only a path, because the client knows best how it reaches us.
pub async fn new_link(State(app): AppState) -> ApiResult {
    let link = app.sign_in_link("").ok_or_else(|| ApiError::unavailable("the admin token cannot be read"))?;
    Ok((StatusCode::CREATED, Json(link)).into_response())
}
