//! What agents have promised, as responses show it. Times are RFC 3339 text.

use serde::{Deserialize, Serialize};

use super::zone::ZoneName;

/// The response of `GET promises`.
#[derive(Serialize, Deserialize)]
pub struct PromiseList {
    /// The one that is due first comes first.
    pub promises: Vec<Promise>,
    #[serde(default)]
    pub timezone: ZoneName,
}

/// A promise: the same fields as in the details of its alerts, and then its job and its state.
#[derive(Serialize, Deserialize)]
pub struct Promise {
    pub id: String,
    pub text: String,
    pub action: String,
    pub owner: String,
    pub priority: u8,
    pub due: String,
    pub made_at: String,
    pub conversation: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub followed_up_at: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub followed_up_by: Option<String>,
    pub job: String,
    pub state: PromiseState,
}

/// How a promise stands.
#[derive(Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum PromiseState {
    Promised,
    Overdue,
    FollowedUp,
    Dismissed,
    /// A state of a later release.
    #[serde(untagged)]
    #[strum(to_string = "{0}")]
    Other(String),
}
