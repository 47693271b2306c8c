//! The schedulers that read the same cron expression differently.

use schemars::JsonSchema;
use serde::Deserialize;

/// Whose reading of a cron expression applies.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Deserialize, JsonSchema, strum::EnumString, strum::VariantNames,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum CronDialect {
    /// Vixie cron, cronie, Healthchecks and pg_cron.
    #[default]
    Crontab,
    /// Quartz and XXL-JOB: seconds first, an optional year, and 1 is Sunday.
    Quartz,
    /// Spring: seconds first, 1 is Monday, and both day fields must match.
    Spring,
    /// Celery: both day fields must match.
    Celery,
    /// Kubernetes and Airflow: `*/2` restricts a day field, and a step such as `1/2` ends on Saturday.
    Kubernetes,
    /// The JavaScript library that OpenClaw uses: optional seconds first, and 1 is Monday.
    Croner,
    /// A systemd timer's `OnCalendar`, as `systemctl show` prints it.
    Systemd,
}

impl CronDialect {
    /// Returns the dialect of a line that has five fields. Quartz and Spring have no such lines, so one that stands
    /// among theirs is a crontab's.
    pub(super) fn without_seconds(self) -> CronDialect {
        match self {
            CronDialect::Quartz | CronDialect::Spring => CronDialect::Crontab,
            CronDialect::Crontab
            | CronDialect::Celery
            | CronDialect::Kubernetes
            | CronDialect::Croner
            | CronDialect::Systemd => self,
        }
    }

    /// Tells whether a day must match both of these fields, and not only one of them.
    pub(super) fn needs_both_days(self, day: &str, weekday: &str) -> bool {
        match self {
            // Vixie cron looks only at the first character, so `*/2` counts as a wildcard too.
            CronDialect::Crontab => day.starts_with('*') || weekday.starts_with('*'),
            CronDialect::Quartz | CronDialect::Spring | CronDialect::Celery | CronDialect::Systemd => true,
            CronDialect::Kubernetes => [day, weekday].iter().any(|field| matches!(*field, "*" | "?" | "*/1")),
            CronDialect::Croner => false,
        }
    }

    /// Tells whether the scheduler makes up for a run whose time a clock change skips.
    pub(super) fn makes_up_skipped_times(self) -> bool {
        match self {
            CronDialect::Crontab | CronDialect::Celery => true,
            CronDialect::Quartz
            | CronDialect::Spring
            | CronDialect::Kubernetes
            | CronDialect::Croner
            | CronDialect::Systemd => false,
        }
    }
}
