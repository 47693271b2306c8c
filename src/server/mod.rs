//! The HTTP side: the API, the status page and metrics.

mod access;
mod app;
mod cookies;
mod error;
mod evidence;
mod exchange;
#[cfg(test)]
mod health_test;
mod listener;
mod metrics;
mod on_call_api;
mod page_forms;
mod pages;
mod pings;
mod promise_api;
mod render;
mod review_api;
mod routes;
mod sent_back;
mod session;
mod sign_in;
mod status;
mod summary_api;
mod task_api;
mod tokens;
mod tool_call_api;

use std::sync::Arc;

use tokio::net::TcpListener;

pub use app::App;

use crate::{
    engine::{Engine, Loop},
    scheduler::Health,
    tasks::Tasks,
};

/// Starts answering requests, in the background.
pub fn start(
    listener: TcpListener,
    engine: Arc<Engine>,
    tasks: Arc<Tasks>,
    health: Arc<Health>,
) -> anyhow::Result<Arc<App>> {
    let watch = engine.loops.watch(Loop::Server);
    let app = Arc::new(App::new(engine, tasks, health)?);
    let router = routes::router(app.clone());
    tokio::spawn(async move {
        listener::serve(listener, router).await;
        drop(watch);
    });
    Ok(app)
}
