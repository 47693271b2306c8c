//! `[summaries.NAME]`: a summary that is sent on a schedule.

use schemars::JsonSchema;
use serde::Deserialize;

use super::links;
use crate::{
    model::{
        Labels,
        setting::{List, ValidationErrors},
    },
    time::Schedule,
    totals::Days,
};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ScheduledSummary {
    pub schedule: Schedule,
    /// How many whole days it covers, up to the midnight before it is sent. Default: "7d".
    #[serde(default)]
    pub period: Days,
    /// These get it, whatever their `levels` and `events`.
    pub sinks: List<String>,
    /// Only jobs and tasks with these labels.
    #[serde(default)]
    pub match_labels: Labels,
}

impl ScheduledSummary {
    pub(super) fn check(&self, declared_sinks: &[String], errors: &mut ValidationErrors) {
        errors.add_if(self.sinks.is_empty(), "sinks", "`sinks` is empty, so nobody would get this summary");
        links::check_sink_names("sinks", &self.sinks, declared_sinks, errors);
        let has_repeat = self.sinks.iter().enumerate().any(|(index, sink)| self.sinks[..index].contains(sink));
        errors.add_if(has_repeat, "sinks", "`sinks` names a sink twice");
    }
}
