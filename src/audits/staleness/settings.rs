//! The settings of a `staleness` job, which tasks have too.

use std::{convert::Infallible, str::FromStr};

use schemars::JsonSchema;
use serde::Deserialize;

use super::recurrence::Tolerance;
use crate::{
    model::setting::{ValidationErrors, text_setting},
    time::{CronDialect, Schedule, Span},
};

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(from = "StalenessKeys")]
#[schemars(with = "StalenessKeys")]
pub struct Staleness {
    interval: Option<Span>,
    /// The job's `cron` as its dialect reads it, or what is wrong with it.
    cron: Option<Result<Schedule, String>>,
    pub(super) cron_dialect: CronDialect,
    pub(in crate::audits) tolerance: Tolerance,
}

#[derive(Deserialize, JsonSchema)]
struct StalenessKeys {
    /// How often a task should succeed, for items that do not say.
    interval: Option<Span>,
    /// When a task should run, for items that do not say.
    cron: Option<CronText>,
    /// The scheduler whose reading of cron expressions applies. Default: crontab.
    cron_dialect: Option<CronDialect>,
    /// A task is stale after this many intervals. Default: 1.5.
    factor: Option<f64>,
    /// A fixed allowance in place of `factor`.
    grace: Option<Span>,
}

/// A cron expression, which cannot be read before its dialect is known.
struct CronText(String);

text_setting!(CronText, "crontab's five fields, or @daily and its kin");

impl FromStr for CronText {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(CronText(text.to_owned()))
    }
}

impl From<StalenessKeys> for Staleness {
    fn from(keys: StalenessKeys) -> Self {
        let cron_dialect = keys.cron_dialect.unwrap_or_default();
        let read =
            |text: CronText| Schedule::from_cron_setting(&text.0, cron_dialect).map_err(|error| error.to_string());
        let tolerance = Tolerance { factor: keys.factor, grace: keys.grace };
        Staleness { interval: keys.interval, cron: keys.cron.map(read), cron_dialect, tolerance }
    }
}

impl Staleness {
    pub(in crate::audits) fn check(&self, errors: &mut ValidationErrors) {
        if let Some(Err(cause)) = &self.cron {
            errors.add("cron", cause.clone());
        }
        errors.add_if(self.interval.is_some() && self.cron.is_some(), "cron", "give `interval` or `cron`, not both");
        errors.add_if(self.interval.is_some_and(Span::is_zero), "interval", "`interval` must be above zero");

        let is_valid_factor = self.tolerance.factor.is_none_or(|factor| (1.0..=100.0).contains(&factor));
        errors.add_if(!is_valid_factor, "factor", "`factor` must be between 1 and 100; 1.5 means 150%");
    }

    /// Returns the schedule of the items that have none of their own.
    pub(in crate::audits) fn schedule(&self) -> Option<Schedule> {
        match self.interval {
            Some(interval) => Some(Schedule::Every(interval)),
            None => self.cron.clone()?.ok(),
        }
    }
}
