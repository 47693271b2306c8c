//! The HTTP side: the API, the status page and metrics.

mod access;
mod agent_api;
mod api;
mod listener;
mod metrics;
mod page_forms;
mod pages;
mod pings;
mod render;
pub mod status;
mod task_api;

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, State},
    http::StatusCode,
    middleware,
    response::{IntoResponse, Response},
    routing::{any, delete, get, post},
};
use tokio::net::TcpListener;

use crate::{
    engine::{Engine, VerbError},
    scheduler::Vitals,
    tasks::Tasks,
};

pub struct App {
    engine: Arc<Engine>,
    tasks: Arc<Tasks>,
    vitals: Arc<Vitals>,
    tokens: access::Tokens,
    sent_back: agent_api::SentBack,
}

type Shared = State<Arc<App>>;

/// Starts answering, in the background.
pub fn start(listener: TcpListener, engine: Arc<Engine>, tasks: Arc<Tasks>, vitals: Arc<Vitals>) -> anyhow::Result<()> {
    let app = Arc::new(App {
        tokens: access::Tokens::new(&engine.config())?,
        sent_back: Default::default(),
        engine,
        tasks,
        vitals,
    });
    let readable = Router::new().route("/api/v1/status", get(api::status)).route("/metrics", get(metrics::serve));
    let admin = Router::new()
        .route("/api/v1/history", get(api::history))
        .route("/api/v1/incidents/{id}", get(api::incident))
        .route("/api/v1/incidents/{id}/ack", post(api::ack))
        .route("/api/v1/incidents/{id}/dismiss", post(api::dismiss))
        .route("/api/v1/silences", get(api::silences).post(api::silence))
        .route("/api/v1/silences/{id}", delete(api::unsilence))
        .route("/api/v1/promises", get(agent_api::promises))
        .route("/api/v1/promises/{id}/done", post(agent_api::promise_done))
        .route("/api/v1/resend", post(api::resend))
        .route("/api/v1/runs/{id}/decide", post(task_api::decide));
    let reporting = Router::new()
        .route("/api/v1/reviews", post(agent_api::review))
        .route("/api/v1/reviews/incomplete", post(agent_api::incomplete))
        .route("/api/v1/tasks/{name}/report", post(task_api::report))
        .route("/api/v1/runs", get(task_api::list).post(task_api::begin))
        .route("/api/v1/runs/{id}", get(task_api::show))
        .route("/api/v1/runs/{id}/report", post(task_api::progress))
        .route("/api/v1/runs/{id}/evidence", post(task_api::add_evidence))
        .route("/api/v1/runs/{id}/evidence/{step}", get(task_api::evidence_file))
        .route("/api/v1/runs/{id}/finish", post(task_api::finish));
    let pages = Router::new()
        .route("/", get(pages::overview))
        .route("/jobs/{name}", get(pages::job))
        .route("/incidents/{id}", get(pages::incident))
        .route("/history", get(pages::history))
        .route("/runs/{id}", get(pages::run))
        .route("/runs/{id}/evidence/{step}", get(task_api::evidence_file));
    let router = Router::new()
        .merge(readable.route_layer(middleware::from_fn_with_state(app.clone(), access::readers_only)))
        .merge(admin.route_layer(middleware::from_fn_with_state(app.clone(), access::admins_only)))
        .merge(pages.route_layer(middleware::from_fn_with_state(app.clone(), pages::readers_only)))
        .merge(reporting.route_layer(middleware::from_fn_with_state(app.clone(), access::reporters_only)))
        .route("/ping/{*path}", any(pings::ping))
        .route("/login", get(page_forms::login_page).post(page_forms::login))
        .route("/act", post(page_forms::act))
        .route("/healthz", get(health))
        .fallback(async || Refusal(StatusCode::NOT_FOUND, "not found".into()))
        .layer(DefaultBodyLimit::disable())
        .layer(middleware::from_fn_with_state(app.clone(), listener::guard))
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
            VerbError::Conflict(_) => StatusCode::CONFLICT,
            VerbError::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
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
