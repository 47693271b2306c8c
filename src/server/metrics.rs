//! Prometheus metrics, worked out at each scrape. No label is ever a subject.

use std::sync::atomic::AtomicU64;

use axum::{
    extract::State,
    response::{IntoResponse, Response},
};
use prometheus_client::{
    encoding::text::encode,
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};

use super::{ApiError, Shared, status};
use crate::model::{Level, Verdict};

type Sample = (Vec<(&'static str, String)>, f64);

fn add(registry: &mut Registry, name: &str, help: &str, samples: impl IntoIterator<Item = Sample>) {
    let family = Family::<Vec<(&str, String)>, Gauge<f64, AtomicU64>>::default();
    for (labels, value) in samples {
        // The encoder writes label values as they are.
        let escaped =
            labels.into_iter().map(|(name, value)| (name, value.replace('\\', "\\\\").replace('"', "\\\""))).collect();
        family.get_or_create(&escaped).set(value);
    }
    registry.register(name, help, family);
}

fn add_flag(registry: &mut Registry, name: &str, help: &str, is_set: bool) {
    let gauge = Gauge::<i64>::default();
    gauge.set(is_set.into());
    registry.register(name, help, gauge);
}

pub async fn serve(State(app): Shared) -> Result<Response, ApiError> {
    let (engine, config) = (&app.engine, app.engine.config());
    let (jobs, sinks, open) =
        (status::jobs(engine, &config), status::sinks(engine, &config).await?, engine.store.open_by_level().await?);
    // Prometheus keeps the label `job` for the scrape target.
    let of_job = |name: &str| vec![("job_name", name.to_owned())];
    let registry = &mut Registry::with_prefix("roundsman");

    let verdicts = jobs.iter().flat_map(|job| {
        Verdict::ALL.map(|verdict| {
            ([of_job(&job.name), vec![("verdict", verdict.to_string())]].concat(), job.tally.of(verdict) as f64)
        })
    });
    add(registry, "findings", "Findings of each job's last run", verdicts);
    let last_runs =
        jobs.iter().filter_map(|job| Some((of_job(&job.name), engine.record(&job.name).last_run?.timestamp() as f64)));
    add(registry, "last_run_timestamp_seconds", "When each job's last run started", last_runs);
    add(
        registry,
        "schedule_lag_seconds",
        "How late each job's last run started",
        jobs.iter().map(|job| (of_job(&job.name), job.lag_ms as f64 / 1e3)),
    );
    let count =
        |level: Level| open.iter().find(|(name, _)| name == level.as_str()).map_or(0.0, |&(_, count)| count as f64);
    add(
        registry,
        "open_incidents",
        "Open incidents",
        Level::ALL.map(|level| (vec![("level", level.to_string())], count(level))),
    );
    let depths = sinks.iter().flat_map(|sink| {
        [("pending", sink.pending), ("parked", sink.parked)]
            .map(|(state, count)| (vec![("sink", sink.name.clone()), ("state", state.into())], count as f64))
    });
    add(registry, "outbox_alerts", "Alerts that have not been delivered", depths);
    let ages = sinks.iter().map(|sink| (vec![("sink", sink.name.clone())], sink.oldest_age_seconds));
    add(registry, "outbox_oldest_age_seconds", "Age of the oldest alert that has not been delivered", ages);
    add_flag(
        registry,
        "reload_success",
        "Whether the last load of the configuration succeeded",
        app.health.rejected_reload().is_none(),
    );
    add_flag(registry, "stalled", "Whether audits have stopped making progress", app.health.stall().is_some());

    let mut text = String::new();
    let _ = encode(&mut text, registry);
    Ok(([("content-type", "application/openmetrics-text; version=1.0.0; charset=utf-8")], text).into_response())
}
