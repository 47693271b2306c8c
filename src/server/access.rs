//! Who may use a route. It depends on the token or sign-in alone, never on where a request comes from.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    http::HeaderMap,
    middleware::Next,
    response::{IntoResponse, Response},
};
use minijinja::context;

use super::{app::App, error::ApiError, exchange::header};
use crate::{config::Role, model::UpgradeStep};

/// What a route asks of its caller.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Nothing. A handler that changes anything checks a secret of its own.
    Open,
    /// The same as `Read`, or nothing if `public_status` is set.
    Overview,
    /// The admin token, the read token or a sign-in.
    Read,
    /// Any token or a sign-in. A run's id cannot be guessed, so the report token reads only runs that it was told of.
    ReadRun,
    /// The admin token or the report token.
    Report,
    /// The admin token.
    Admin,
}

impl Access {
    fn allows(self, role: Option<Role>) -> bool {
        match self {
            Access::Open => true,
            Access::Overview | Access::Read => matches!(role, Some(Role::Admin | Role::Reader)),
            Access::ReadRun => role.is_some(),
            Access::Report => matches!(role, Some(Role::Admin | Role::Reporter)),
            Access::Admin => role == Some(Role::Admin),
        }
    }

    /// Names the tokens that a refused caller should use.
    fn tokens_wanted(self) -> &'static str {
        match self {
            Access::Open | Access::Overview | Access::Read | Access::ReadRun => "the read token or the admin token",
            Access::Report => "the report token or the admin token",
            Access::Admin => "the admin token",
        }
    }

    /// Returns the upgrade step for a caller that an earlier release would have let through.
    fn upgrade_step(self, path: &str) -> Option<UpgradeStep> {
        match self {
            Access::Read if path == "/api/v1/runs" => Some(UpgradeStep::LISTING_RUNS),
            Access::Read | Access::Overview => Some(UpgradeStep::READING),
            Access::Open | Access::ReadRun | Access::Report | Access::Admin => None,
        }
    }
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = header(headers, "authorization")?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}

impl App {
    /// Returns the role of the request's bearer token, if that is one of ours.
    fn bearer_role(&self, headers: &HeaderMap) -> Option<Role> {
        self.role_of_token(bearer_token(headers)?)
    }

    /// Returns whether a request's token or sign-in is enough for `access`.
    ///
    /// A sign-in counts only as the read token here. Another site can make a browser send its cookie,
    /// so a signed-in admin changes things through the pages' forms, which carry a key of their own.
    pub(super) fn allows(&self, access: Access, headers: &HeaderMap) -> bool {
        if access.allows(self.bearer_role(headers)) {
            return true;
        }
        access.allows(Some(Role::Reader)) && self.session(headers).is_some()
    }

    /// Says why a request is not enough for `access`.
    fn refusal(&self, access: Access, request: &Request) -> ApiError {
        let wanted = access.tokens_wanted();
        let step = match access.upgrade_step(request.uri().path()) {
            Some(step) => format!(" {step}"),
            None => String::new(),
        };

        let Some(token) = bearer_token(request.headers()) else {
            return ApiError::unauthorized(format!("this takes {wanted}, as `Authorization: Bearer TOKEN`{step}"));
        };
        match self.role_of_token(token) {
            Some(role) => ApiError::forbidden(format!("the `{}` cannot do this; it takes {wanted}{step}", role.key())),
            None => ApiError::unauthorized("wrong token"),
        }
    }
}

/// The middleware in front of every route that is not open. It refuses a program in JSON, and asks a browser to
/// sign in.
pub async fn enforce(State((app, access)): State<(Arc<App>, Access)>, request: Request, next: Next) -> Response {
    let is_public = access == Access::Overview && app.engine.config().server.public_status;
    if is_public || app.allows(access, request.headers()) {
        return next.run(request).await;
    }

    let refusal = app.refusal(access, &request);
    let uri = request.uri();
    if uri.path().starts_with("/api/") || uri.path() == "/metrics" {
        return refusal.into_response();
    }

    let back = uri.path_and_query().map(|back| back.as_str());
    let upgrade_step = UpgradeStep::READING.to_string();
    let sign_in_page = app.page("login.html", request.headers(), uri, context! { back, upgrade_step });
    (refusal.status, sign_in_page).into_response()
}
