//! Who may use a route. It depends on the token or sign-in alone, never on where a request comes from.

use axum::{
    extract::{Request, State},
    http::{HeaderMap, StatusCode},
    middleware::Next,
    response::{IntoResponse, Response},
};
use minijinja::context;

use super::{ApiError, App};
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
}

pub fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = header(headers, "authorization")?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}

impl App {
    /// The role of the request's bearer token, if that is one of ours.
    pub(super) fn bearer_role(&self, headers: &HeaderMap) -> Option<Role> {
        self.role_of_token(bearer_token(headers)?)
    }

    /// A sign-in counts only as the read token here. Another site can make a browser send its cookie,
    /// so a signed-in admin changes things through the pages' forms, which carry a key of their own.
    pub(super) fn allows(&self, access: Access, headers: &HeaderMap) -> bool {
        access.allows(self.bearer_role(headers))
            || (access.allows(Some(Role::Reader)) && self.session(headers).is_some())
    }

    fn refusal(&self, access: Access, request: &Request) -> ApiError {
        let wanted = match access {
            Access::Open | Access::Overview | Access::Read | Access::ReadRun => "the read token or the admin token",
            Access::Report => "the report token or the admin token",
            Access::Admin => "the admin token",
        };
        let step = match (access, request.uri().path()) {
            (Access::Read, "/api/v1/runs") => format!(" {}", UpgradeStep::LISTING_RUNS),
            (Access::Read | Access::Overview, _) => format!(" {}", UpgradeStep::READING),
            _ => String::new(),
        };
        let headers = request.headers();
        match (self.bearer_role(headers), bearer_token(headers)) {
            (Some(role), _) => {
                ApiError(StatusCode::FORBIDDEN, format!("the `{}` cannot do this; it takes {wanted}{step}", role.key()))
            }
            (None, Some(_)) => ApiError(StatusCode::UNAUTHORIZED, "wrong token".into()),
            (None, None) => ApiError(
                StatusCode::UNAUTHORIZED,
                format!("this takes {wanted}, as `Authorization: Bearer TOKEN`{step}"),
            ),
        }
    }
}

/// The middleware in front of every route that is not open.
pub(super) async fn enforce(
    State((app, access)): State<(std::sync::Arc<App>, Access)>,
    request: Request,
    next: Next,
) -> Response {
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
    (refusal.0, app.page("login.html", request.headers(), uri, context! { back, upgrade_step })).into_response()
}
