//! Receipts: what the daemon answers about a run.
//!
//! `tasks` writes a receipt whole, as JSON. The types here are the fields that a client acts on, and those that the
//! response to `POST runs` adds. Each enum has an `Other` for the words that no client treats specially.

use std::time::Duration;

use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::Value;

use super::zone::ZoneName;

/// The response of `GET runs`. The server sends each receipt whole, and a client reads it as a `Receipt`.
#[derive(Serialize, Deserialize)]
pub struct RunList<R = Receipt> {
    pub runs: Vec<R>,
    #[serde(default)]
    pub timezone: ZoneName,
}

/// The fields of a receipt that a client acts on.
#[derive(Deserialize)]
pub struct Receipt {
    /// The run's id.
    pub run: String,
    pub task: String,
    pub key: String,
    pub attempt: u32,
    pub state: RunState,
    pub reason: Option<RunReason>,
    pub ok: bool,
    pub verified: bool,
    pub summary: Option<String>,
    /// The id of a later attempt at the same key.
    pub superseded_by: Option<String>,
    /// The run has a contract or a key, so the daemon's verdict counts and not the worker's word.
    pub contract: bool,
    /// `exec` should try again by itself.
    pub retry: bool,
    #[serde(rename = "doer")]
    pub worker_outcome: Option<WorkerOutcome>,
    /// This is present if the run was stuck and has been requeued.
    snapshot: Option<IgnoredAny>,
    pub started_at: String,
    #[serde(default)]
    checks: Vec<Check>,
    /// Why the run got no go-ahead, in a response to `POST runs`.
    pub error: Option<String>,
}

impl Receipt {
    /// Returns whether the run has `after` checks, and they have not proved its work.
    pub fn is_unproven(&self) -> bool {
        !self.verified && self.checks.iter().any(|check| check.stage == Stage::After)
    }

    /// Returns the summary for someone at a shell, with the command that settles a run which needs a person.
    pub fn summary_with_advice(&self) -> String {
        let summary = self.summary.as_deref().unwrap_or_default();
        match self.state {
            RunState::NeedsHuman => format!("{summary}; it waits for `roundsman decide {}`", self.run),
            _ => summary.to_owned(),
        }
    }

    /// Returns whether another attempt may have begun at this run's key.
    pub fn has_released_key(&self) -> bool {
        self.superseded_by.is_some()
            || self.snapshot.is_some()
            || matches!(self.state, RunState::Pending | RunState::Failed)
    }
}

/// How a run stands.
#[derive(PartialEq, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum RunState {
    Pending,
    Executing,
    Completed,
    Failed,
    NeedsHuman,
    #[serde(untagged)]
    #[strum(to_string = "{0}")]
    Other(String),
}

/// Why a run is in its state.
#[derive(Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum RunReason {
    Unverified,
    OutcomeUnknown,
    Retryable,
    /// In a refusal: a live run holds the key.
    Locked,
    /// In a refusal: the key was begun with other params.
    ParamsDiffer,
    /// In a refusal: the run that the same request began has ended.
    Over,
    #[serde(untagged)]
    #[strum(to_string = "{0}")]
    Other(String),
}

/// How the worker's part of a run ended.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WorkerOutcome {
    Done,
    TimedOut,
    /// Its lease ran out.
    Lost,
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
struct Check {
    stage: Stage,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Stage {
    After,
    #[serde(other)]
    Other,
}

/// The terms on which a run gets its go-ahead.
#[derive(Serialize, Deserialize)]
pub struct Terms {
    /// The run is lost if its worker reports nothing for this long.
    pub lease_ms: i64,
    /// The worker must stop itself after this long.
    pub timeout_ms: Option<i64>,
    /// The daemon ends the run if it is stuck, and frees its key.
    #[serde(default)]
    pub requeues: bool,
}

impl Terms {
    /// Returns how long the work may take.
    pub fn timeout(&self) -> Duration {
        let millis = self.timeout_ms.and_then(|millis| u64::try_from(millis).ok());
        millis.map_or(Duration::MAX, Duration::from_millis)
    }

    /// Returns how often to renew the lease, so that a few renewals may be lost.
    pub fn renewal_interval(&self) -> Duration {
        Duration::from_millis(self.lease_ms.max(0) as u64 / 4)
    }
}

/// The fields that the response to `POST runs` sets in the run's receipt.
#[derive(Serialize)]
#[serde(untagged)]
pub enum BeginOutcome {
    GoAhead(Terms),
    Replayed { replayed: bool },
    FailedPrecheck { error: Option<String> },
    Refused { error: String, reason: String, ok: bool, verified: bool },
}

impl BeginOutcome {
    /// Sets these fields in a receipt. A field that the receipt already has keeps its place.
    pub fn write_into(&self, receipt: &mut Value) {
        set_fields(receipt, self);
    }
}

/// Sets the fields of a struct in a receipt.
pub fn set_fields(receipt: &mut Value, fields: &impl Serialize) {
    if let Some(receipt) = receipt.as_object_mut()
        && let Ok(Value::Object(fields)) = serde_json::to_value(fields)
    {
        receipt.extend(fields);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{tasks::Run, time};

    fn new_receipt() -> Value {
        Run::new("backup", "default", None, time::now()).receipt()
    }

    #[test]
    fn a_client_reads_the_receipt_that_tasks_writes() {
        let receipt = Receipt::deserialize(new_receipt()).unwrap();
        assert_eq!(receipt.task, "backup");
        assert!(receipt.state == RunState::Pending);
    }

    #[test]
    fn a_client_tolerates_the_fields_and_words_of_a_later_release() {
        let mut json = new_receipt();
        json["state"] = json!("paused");
        json["reason"] = json!("asked_to");
        json["doer"] = json!("paused");
        json["new_field"] = json!([1]);

        let receipt = Receipt::deserialize(json).unwrap();
        assert_eq!(receipt.state.to_string(), "paused");
        assert_eq!(receipt.reason.unwrap().to_string(), "asked_to");
    }

    #[test]
    fn a_field_that_is_set_again_keeps_its_place() {
        let mut receipt = json!({ "run": "r", "ok": true, "summary": null });
        let refusal = BeginOutcome::Refused { error: "e".into(), reason: "locked".into(), ok: false, verified: false };
        refusal.write_into(&mut receipt);

        let expected = r#"{"run":"r","ok":false,"summary":null,"error":"e","reason":"locked","verified":false}"#;
        assert_eq!(receipt.to_string(), expected);
    }
}
