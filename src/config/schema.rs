//! The JSON Schema of the configuration, for editors.

use std::collections::BTreeMap;

use schemars::JsonSchema;

use super::{
    defaults::Defaults,
    presets::PresetTable,
    profile::JobKeys,
    summary::ScheduledSummary,
    task::TaskTable,
    top::{Server, Settings},
};
use crate::{
    agents::review::Review,
    audits::{Audit, Listing},
    incidents::Policy,
    model::setting::Both,
    people::{Person, RotationKeys},
    sinks::{Channel, SinkKeys},
};

/// A roundsman configuration file. An included one holds only `jobs`, `tasks`, `presets` and `defaults`.
#[derive(JsonSchema)]
#[schemars(title = "roundsman", deny_unknown_fields)]
#[allow(dead_code, reason = "it only describes the layout that the loader takes apart by hand")]
struct ConfigFile {
    #[schemars(flatten)]
    settings: Settings,
    server: Option<Server>,
    /// The completion check.
    review: Option<Review>,
    /// Who can be mentioned or mailed, by name.
    people: Option<BTreeMap<String, Person>>,
    /// Who is on duty when, by name.
    rotations: Option<BTreeMap<String, RotationKeys>>,
    /// Where alerts go, by name.
    sinks: Option<BTreeMap<String, Both<Channel, SinkKeys>>>,
    /// Summaries that are sent on a schedule, by name.
    summaries: Option<BTreeMap<String, ScheduledSummary>>,
    /// The audits, by name.
    jobs: Option<BTreeMap<String, JobTable>>,
    /// Work that reports in, by name.
    tasks: Option<BTreeMap<String, TaskTable>>,
    /// Rules for a platform or a scheduler, by name. They are laid over a built-in preset of the same name.
    presets: Option<BTreeMap<String, PresetTable>>,
    /// Keys for every job in this file.
    defaults: Option<Defaults>,
}

type JobTable = Both<Both<Audit, Listing>, Both<JobKeys, Policy>>;

/// Returns the JSON Schema of the TOML files.
pub fn schema() -> serde_json::Value {
    schemars::schema_for!(ConfigFile).to_value()
}
