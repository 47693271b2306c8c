//! The presets of schedulers, each against the real program. They take many minutes, so `.ci/schedulers` runs them.

mod airflow;
mod celery;
mod kubernetes;
mod pg_cron;
