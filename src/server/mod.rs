//! The HTTP side: the API, the status page and metrics.

mod access;
mod agent_api;
mod incident_api;
mod listener;
mod metrics;
mod page_forms;
mod pages;
mod pings;
mod render;
mod routes;
mod sign_in;
pub mod status;
mod task_api;
mod tokens;

use std::sync::Arc;

use axum::{
    Json,
    extract::State,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use tokio::net::TcpListener;

use crate::{
    engine::{ActionError, Engine},
    scheduler::Health,
    tasks::Tasks,
};

pub struct App {
    engine: Arc<Engine>,
    tasks: Arc<Tasks>,
    health: Arc<Health>,
    tokens: tokens::Tokens,
    sent_back: agent_api::SentBack,
}

type Shared = State<Arc<App>>;

/// Starts answering, in the background.
pub fn start(
    listener: TcpListener,
    engine: Arc<Engine>,
    tasks: Arc<Tasks>,
    health: Arc<Health>,
) -> anyhow::Result<Arc<App>> {
    let app = Arc::new(App {
        tokens: tokens::Tokens::new(&engine.config())?,
        sent_back: Default::default(),
        engine,
        tasks,
        health,
    });
    tokio::spawn(listener::serve(listener, routes::router(app.clone())));
    Ok(app)
}

/// An answer of `{"error": "…"}`.
struct ApiError(StatusCode, String);

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let challenge = (self.0 == StatusCode::UNAUTHORIZED).then_some([("www-authenticate", "Bearer")]);
        (self.0, challenge, Json(serde_json::json!({ "error": self.1 }))).into_response()
    }
}

impl From<ActionError> for ApiError {
    fn from(error: ActionError) -> Self {
        let status = match error {
            ActionError::NotFound(_) => StatusCode::NOT_FOUND,
            ActionError::Invalid(_) => StatusCode::BAD_REQUEST,
            ActionError::Conflict(_) => StatusCode::CONFLICT,
            ActionError::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            ActionError::Store(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        ApiError(status, error.to_string())
    }
}

impl From<sqlx::Error> for ApiError {
    fn from(error: sqlx::Error) -> Self {
        ApiError(StatusCode::SERVICE_UNAVAILABLE, format!("cannot read the store: {error}"))
    }
}

fn parse_id(text: &str) -> Result<i64, ApiError> {
    text.parse()
        .map_err(|_| ApiError(StatusCode::NOT_FOUND, "an id is a number, as `roundsman status` shows it".into()))
}

/// Runs a verb to its end even if the client hangs up, because a step must not be dropped half way.
async fn run_detached<T: Send + 'static>(
    app: &App,
    verb: impl Future<Output = Result<T, ActionError>> + Send + 'static,
) -> Result<T, ApiError> {
    if let Some(stall) = app.health.stall() {
        return Err(ApiError(StatusCode::SERVICE_UNAVAILABLE, format!("nothing can be recorded now: {stall}")));
    }
    Ok(tokio::spawn(verb).await.map_err(|error| ActionError::Store(error.into()))??)
}
