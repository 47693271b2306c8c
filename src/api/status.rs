//! The response of `GET status`. The pages and the metrics show the same values. Times are RFC 3339 text.

use serde::{Deserialize, Serialize};

use super::{incidents::Incident, zone::ZoneName};
use crate::{incidents::Silence, model::Tally};

/// How the daemon and everything that it watches stand now.
#[derive(Serialize, Deserialize)]
pub struct Status {
    pub jobs: Vec<JobStatus>,
    /// The open incidents, most urgent first.
    #[serde(default)]
    pub incidents: Vec<Incident>,
    #[serde(default)]
    pub sinks: Vec<SinkStatus>,
    #[serde(default)]
    pub silences: Vec<Silence>,
    #[serde(default)]
    pub daemon: DaemonStatus,
    /// This is empty unless the store is shared.
    #[serde(default)]
    pub instances: Vec<InstanceStatus>,
}

/// How a job or a task stands.
#[derive(Serialize, Deserialize)]
pub struct JobStatus {
    pub name: String,
    pub kind: String,
    pub schedule: Option<String>,
    pub last_run: Option<String>,
    pub next_run: Option<String>,
    #[serde(flatten)]
    pub tally: Tally,
    /// How many of the subjects that fail have been dismissed.
    #[serde(default)]
    pub dismissed: u64,
    /// Its last run had no subject, and it is a job that should have some.
    #[serde(default)]
    pub auditing_nothing: bool,
    /// How late its last run started.
    #[serde(default)]
    pub lag_ms: i64,
}

/// What a sink has yet to deliver.
#[derive(Serialize, Deserialize)]
pub struct SinkStatus {
    pub name: String,
    /// This is `None` for a sink that has left the configuration with alerts undelivered.
    pub kind: Option<String>,
    pub pending: i64,
    pub parked: i64,
    pub last_error: Option<String>,
    /// When its oldest undelivered alert was raised.
    pub oldest: Option<String>,
    /// The age of that alert, which only the metrics show.
    #[serde(skip)]
    pub oldest_age_seconds: f64,
}

/// How the daemon itself is.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct DaemonStatus {
    pub version: String,
    pub node: String,
    pub timezone: ZoneName,
    /// The problems of the last reload, if it was rejected.
    pub rejected_reload: Option<Vec<String>>,
    /// Why the daemon cannot audit or cannot alert, if it cannot.
    pub stalled: Option<String>,
}

/// One of the daemons that share a store.
#[derive(Serialize, Deserialize)]
pub struct InstanceStatus {
    /// Its node, and the address that it listens on.
    pub name: String,
    /// How many jobs, tasks and sinks it holds the lease of.
    pub leases: i64,
    /// A digest of the jobs, tasks and sinks in its configuration. Instances share work only while theirs agree.
    pub digest: String,
}

/// The words in the response of `GET summary`, beside the figures of `totals::Summary`.
#[derive(Serialize, Deserialize)]
pub struct SummaryText {
    pub title: String,
    pub lines: Vec<String>,
}
