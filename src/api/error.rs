//! The body of a response that refuses a request.

use serde::{Deserialize, Serialize};

/// Says why a request was refused.
#[derive(Serialize, Deserialize)]
pub struct ErrorBody {
    pub error: String,
    /// Whether the task has a contract. Only a refusal to begin a run says so, because `exec` runs a refused
    /// command all the same unless it knows of a contract.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub contract: Option<bool>,
}
