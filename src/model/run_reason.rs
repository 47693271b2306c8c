//! Why a run ended as it did.

use std::fmt;

use serde::{Deserialize, Serialize};
use strum::AsRefStr;

/// Why a run ended as it did. The names are stored, and clients see them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, AsRefStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum RunReason {
    /// A `before` check did not pass.
    Precheck,
    /// The daemon stopped during the `before` checks.
    Interrupted,
    /// The worker failed a run that has nothing to verify, or its command could not be started.
    RunFailed,
    /// The worker reported success in less than `min_runtime`.
    TooQuick,
    /// The worker did not report success, but the `after` checks prove the work.
    #[serde(rename = "doer_failed")]
    #[strum(serialize = "doer_failed")]
    WorkerFailed,
    /// The worker reported success without the evidence that the contract asks for.
    NoEvidence,
    /// The worker reported success, but a check or a step failed.
    Unverified,
    /// The work may or may not have been done, and it is not safe to do twice.
    OutcomeUnknown,
    /// The run did not complete, and it is safe to try again.
    Retryable,
    /// The run got stuck, and its key is pending again.
    Requeued,
    /// The key has used up `max_attempts`.
    AttemptsExhausted,
    /// A person declared the run complete, or allowed another attempt.
    Decided,
    /// A person gave the key up.
    Abandoned,
    /// A reason that another version of roundsman stored. It is kept as it is.
    #[serde(untagged)]
    #[strum(transparent)]
    Other(String),
}

impl RunReason {
    pub fn as_str(&self) -> &str {
        self.as_ref()
    }
}

impl fmt::Display for RunReason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.as_str())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_reason_is_stored_as_its_name_even_if_it_is_unknown() {
        for (reason, name) in [
            (RunReason::NoEvidence, "no_evidence"),
            (RunReason::WorkerFailed, "doer_failed"),
            (RunReason::Other("from_the_future".into()), "from_the_future"),
        ] {
            assert_eq!(reason.as_str(), name);
            assert_eq!(json!(reason), name);
            assert_eq!(serde_json::from_value::<RunReason>(json!(name)).unwrap(), reason);
        }
    }
}
