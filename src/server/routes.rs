//! Every route, with who may use it.

use std::sync::Arc;

use axum::{
    Router,
    extract::{DefaultBodyLimit, State},
    http::StatusCode,
    middleware,
    routing::{any, delete, get, post},
};

use super::{
    access::{self, Access},
    app::{App, AppState},
    listener, metrics, on_call_api, page_forms, pages, pings, promise_api, review_api, sign_in, summary_api, task_api,
    tool_call_api,
};

/// Builds the router. Routes are added only from this list, so that none can be left without an `Access`.
pub fn router(app: Arc<App>) -> Router {
    let routes = [
        (Access::Open, "/healthz", get(health)),
        (Access::Open, "/ping/{*path}", any(pings::ping)),
        (Access::Open, "/login", get(sign_in::page)),
        (Access::Open, "/login", post(sign_in::with_token)),
        (Access::Open, "/act", post(page_forms::act)),
        (Access::Open, "/act", get(sign_in::page)),
        (Access::Open, "/ack/{link}", get(pages::open_link)),
        (Access::Open, "/ack/{link}", post(pages::acknowledge_by_link)),
        (Access::Overview, "/", get(pages::overview)),
        (Access::Overview, "/metrics", get(metrics::serve)),
        (Access::Read, "/jobs/{name}", get(pages::job)),
        (Access::Read, "/incidents/{id}", get(pages::incident)),
        (Access::Read, "/history", get(pages::history)),
        (Access::Read, "/runs/{id}", get(pages::run)),
        (Access::Read, "/runs/{id}/evidence/{step}", get(task_api::evidence_file)),
        (Access::Read, "/api/v1/status", get(on_call_api::status)),
        (Access::Read, "/api/v1/history", get(on_call_api::history)),
        (Access::Read, "/api/v1/incidents/{id}", get(on_call_api::incident)),
        (Access::Read, "/api/v1/silences", get(on_call_api::silences)),
        (Access::Read, "/api/v1/summary", get(summary_api::summary)),
        (Access::Read, "/api/v1/promises", get(promise_api::list)),
        (Access::Read, "/api/v1/runs", get(task_api::list)),
        (Access::ReadRun, "/api/v1/runs/{id}", get(task_api::show)),
        (Access::ReadRun, "/api/v1/runs/{id}/evidence/{step}", get(task_api::evidence_file)),
        (Access::Report, "/api/v1/runs", post(task_api::begin)),
        (Access::Report, "/api/v1/runs/{id}/report", post(task_api::progress)),
        (Access::Report, "/api/v1/runs/{id}/command", post(task_api::step_command)),
        (Access::Report, "/api/v1/runs/{id}/evidence", post(task_api::add_evidence)),
        (Access::Report, "/api/v1/runs/{id}/finish", post(task_api::finish)),
        (Access::Report, "/api/v1/tasks/{name}/report", post(task_api::report)),
        (Access::Report, "/api/v1/guarded-tool", get(tool_call_api::look_up)),
        (Access::Report, "/api/v1/tool-calls", post(tool_call_api::begin)),
        (Access::Report, "/api/v1/tool-calls/{id}/end", post(tool_call_api::end)),
        (Access::Report, "/api/v1/tool-calls/{id}/wait", post(tool_call_api::wait)),
        (Access::Report, "/api/v1/reviews", post(review_api::review)),
        (Access::Report, "/api/v1/reviews/incomplete", post(review_api::incomplete)),
        (Access::Admin, "/api/v1/incidents/{id}/ack", post(on_call_api::ack)),
        (Access::Admin, "/api/v1/incidents/{id}/dismiss", post(on_call_api::dismiss)),
        (Access::Admin, "/api/v1/dismissals", post(on_call_api::dismiss_subject)),
        (Access::Admin, "/api/v1/silences", post(on_call_api::silence)),
        (Access::Admin, "/api/v1/silences/{id}", delete(on_call_api::unsilence)),
        (Access::Admin, "/api/v1/promises/{id}/done", post(promise_api::done)),
        (Access::Admin, "/api/v1/resend", post(on_call_api::resend)),
        (Access::Admin, "/api/v1/runs/{id}/decide", post(task_api::decide)),
        (Access::Admin, "/api/v1/sign-in-links", post(sign_in::new_link)),
    ];

    let mut router = Router::new();
    for (access, path, mut handler) in routes {
        if access != Access::Open {
            handler = handler.route_layer(middleware::from_fn_with_state((app.clone(), access), access::enforce));
        }
        router = router.route(path, handler);
    }
    router
        .fallback(pages::not_found)
        .layer(DefaultBodyLimit::disable())
        .layer(middleware::from_fn_with_state(app.clone(), listener::guard))
        .with_state(app)
}

/// Says whether the daemon is working. Anyone may ask, so the answer does not say what is wrong.
async fn health(State(app): AppState) -> (StatusCode, &'static str) {
    if app.health.verdict().is_some() {
        (StatusCode::SERVICE_UNAVAILABLE, "stalled\n")
    } else {
        (StatusCode::OK, "ok\n")
    }
}
