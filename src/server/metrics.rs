//! Prometheus metrics, worked out at each scrape. No label is ever a subject.

use std::sync::atomic::{AtomicU64, Ordering};

use axum::{extract::State, response::IntoResponse};
use prometheus_client::{
    encoding::text::encode,
    metrics::{
        family::Family,
        gauge::{ConstGauge, Gauge},
    },
    registry::Registry,
};

use super::{app::AppState, exchange::ApiResult, status};
use crate::{
    api::{JobStatus, SinkStatus},
    engine::Engine,
    model::{Level, Verdict, log},
    scheduler::Health,
};

const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// This is not `job`, because Prometheus keeps that label for the scrape target.
const JOB_LABEL: &str = "job_name";

pub async fn serve(State(app): AppState) -> ApiResult {
    let engine = &app.engine;
    let config = engine.config();
    let jobs = status::jobs(engine, &config);
    let sinks = status::sinks(engine, &config).await?;
    let open_by_level = engine.store.open_by_level().await?;

    let mut registry = Registry::with_prefix("roundsman");
    add_jobs(&mut registry, &jobs, engine);
    add_open_incidents(&mut registry, &open_by_level);
    add_sinks(&mut registry, &sinks);
    add_health(&mut registry, &app.health);
    // This is a gauge, because the older text format, which `promtool` reads, names a counter's help differently.
    let dropped_lines = ConstGauge::new(log::DROPPED_LINES.load(Ordering::Relaxed) as f64);
    registry.register("log_lines_dropped", "Log lines that standard error did not take", dropped_lines);

    let mut text = String::new();
    // Writing to a string cannot fail.
    let _ = encode(&mut text, &registry);
    Ok(([("content-type", CONTENT_TYPE)], text).into_response())
}

fn add_jobs(registry: &mut Registry, jobs: &[JobStatus], engine: &Engine) {
    let findings = Gauges::register(registry, "findings", "Findings of each job's last run");
    let last_run = Gauges::register(registry, "last_run_timestamp_seconds", "When each job's last run started");
    let lag = Gauges::register(registry, "schedule_lag_seconds", "How late each job's last run started");

    for job in jobs {
        let job_label = (JOB_LABEL, job.name.as_str());
        for verdict in Verdict::ALL {
            findings.set(&[job_label, ("verdict", verdict.as_str())], job.tally.of(verdict) as f64);
        }
        if let Some(started_at) = engine.job_record(&job.name).last_run {
            last_run.set(&[job_label], started_at.timestamp() as f64);
        }
        lag.set(&[job_label], job.lag_ms as f64 / 1e3);
    }
}

fn add_open_incidents(registry: &mut Registry, open_by_level: &[(String, i64)]) {
    let open = Gauges::register(registry, "open_incidents", "Open incidents");

    for level in Level::ALL {
        let counted = open_by_level.iter().find(|(name, _)| name == level.as_str());
        let count = counted.map_or(0, |&(_, count)| count);
        open.set(&[("level", level.as_str())], count as f64);
    }
}

fn add_sinks(registry: &mut Registry, sinks: &[SinkStatus]) {
    let alerts = Gauges::register(registry, "outbox_alerts", "Alerts that have not been delivered");
    let oldest_age =
        Gauges::register(registry, "outbox_oldest_age_seconds", "Age of the oldest alert that has not been delivered");

    for sink in sinks {
        let sink_label = ("sink", sink.name.as_str());
        alerts.set(&[sink_label, ("state", "pending")], sink.pending as f64);
        alerts.set(&[sink_label, ("state", "parked")], sink.parked as f64);
        oldest_age.set(&[sink_label], sink.oldest_age_seconds);
    }
}

fn add_health(registry: &mut Registry, health: &Health) {
    let has_reloaded = health.rejected_reload().is_none();
    add_flag(registry, "reload_success", "Whether the last load of the configuration succeeded", has_reloaded);

    let is_stalled = health.stall().is_some();
    add_flag(registry, "stalled", "Whether audits have stopped making progress", is_stalled);
}

fn add_flag(registry: &mut Registry, name: &str, help: &str, is_set: bool) {
    let gauge = Gauge::<i64>::default();
    gauge.set(is_set.into());
    registry.register(name, help, gauge);
}

type Labels = Vec<(&'static str, String)>;

/// The gauges of one metric, one for each set of labels.
struct Gauges(Family<Labels, Gauge<f64, AtomicU64>>);

impl Gauges {
    fn register(registry: &mut Registry, name: &str, help: &str) -> Gauges {
        let family = Family::default();
        registry.register(name, help, family.clone());
        Gauges(family)
    }

    fn set(&self, labels: &[(&'static str, &str)], value: f64) {
        let labels = labels.iter().map(|&(name, value)| (name, escape_label(value))).collect();
        self.0.get_or_create(&labels).set(value);
    }
}

/// Escapes a label's value, which the encoder would write as it is.
fn escape_label(value: &str) -> String {
    value.replace('\\', "\\\\").replace('"', "\\\"")
}
