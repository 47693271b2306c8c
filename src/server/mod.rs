//! The HTTP side: the API, the status page and metrics.

mod access;
mod api;
mod listener;
mod metrics;
mod page_forms;
mod pages;
mod render;
pub mod status;

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, State},
    http::StatusCode,
    middleware,
    response::{IntoResponse, Response},
    routing::{delete, get, post},
};
use tokio::net::TcpListener;

use crate::{
    engine::{Engine, VerbError},
    scheduler::Vitals,
};

const MAX_BODY: usize = 64 << 10;

pub struct App {
    engine: Arc<Engine>,
    vitals: Arc<Vitals>,
    tokens: access::Tokens,
}

type Shared = State<Arc<App>>;

/// Starts answering, in the background.
pub fn start(listener: TcpListener, engine: Arc<Engine>, vitals: Arc<Vitals>) -> anyhow::Result<()> {
    let app = Arc::new(App { tokens: access::Tokens::new(&engine.config())?, engine, vitals });
    let readable = Router::new().route("/api/v1/status", get(api::status)).route("/metrics", get(metrics::serve));
    let admin = Router::new()
        .route("/api/v1/history", get(api::history))
        .route("/api/v1/incidents/{id}", get(api::incident))
        .route("/api/v1/incidents/{id}/ack", post(api::ack))
        .route("/api/v1/incidents/{id}/dismiss", post(api::dismiss))
        .route("/api/v1/silences", get(api::silences).post(api::silence))
        .route("/api/v1/silences/{id}", delete(api::unsilence))
        .route("/api/v1/resend", post(api::resend));
    let pages = Router::new()
        .route("/", get(pages::overview))
        .route("/jobs/{name}", get(pages::job))
        .route("/incidents/{id}", get(pages::incident))
        .route("/history", get(pages::history));
    let router = Router::new()
        .merge(readable.route_layer(middleware::from_fn_with_state(app.clone(), access::readers_only)))
        .merge(admin.route_layer(middleware::from_fn_with_state(app.clone(), access::admins_only)))
        .merge(pages.route_layer(middleware::from_fn_with_state(app.clone(), pages::readers_only)))
        .route("/login", get(page_forms::login_page).post(page_forms::login))
        .route("/act", post(page_forms::act))
        .route("/healthz", get(health))
        .fallback(async || Refusal(StatusCode::NOT_FOUND, "not found".into()))
        .layer(DefaultBodyLimit::max(MAX_BODY))
        .layer(middleware::from_fn(listener::guard))
        .with_state(app);
    tokio::spawn(listener::serve(listener, router));
    Ok(())
}

/// Open to anyone, so it does not say what is wrong.
async fn health(State(app): Shared) -> (StatusCode, &'static str) {
    if app.vitals.stall().is_some() { (StatusCode::SERVICE_UNAVAILABLE, "stalled\n") } else { (StatusCode::OK, "ok\n") }
}

/// An answer of `{"error": "…"}`.
struct Refusal(StatusCode, String);

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let challenge = (self.0 == StatusCode::UNAUTHORIZED).then_some([("www-authenticate", "Bearer")]);
        (self.0, challenge, Json(serde_json::json!({ "error": self.1 }))).into_response()
    }
}

impl From<VerbError> for Refusal {
    fn from(error: VerbError) -> Self {
        let status = match error {
            VerbError::NotFound(_) => StatusCode::NOT_FOUND,
            VerbError::Invalid(_) => StatusCode::BAD_REQUEST,
            VerbError::TooLate(_) => StatusCode::CONFLICT,
            VerbError::Store(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Refusal(status, error.to_string())
    }
}

impl From<sqlx::Error> for Refusal {
    fn from(error: sqlx::Error) -> Self {
        Refusal(StatusCode::SERVICE_UNAVAILABLE, format!("cannot read the store: {error}"))
    }
}

fn parse_id(text: &str) -> Result<i64, Refusal> {
    text.parse().map_err(|_| Refusal(StatusCode::NOT_FOUND, "an id is a number, as `roundsman status` shows it".into()))
}

/// Runs a verb to its end even if the client hangs up, because a step must not be dropped half way.
async fn to_the_end<T: Send + 'static>(
    app: &App,
    verb: impl Future<Output = Result<T, VerbError>> + Send + 'static,
) -> Result<T, Refusal> {
    if let Some(stall) = app.vitals.stall() {
        return Err(Refusal(StatusCode::SERVICE_UNAVAILABLE, format!("nothing can be recorded now: {stall}")));
    }
    Ok(tokio::spawn(verb).await.map_err(|error| VerbError::Store(error.into()))??)
}
