//! The response of `POST sign-in-links`.

use serde::{Deserialize, Serialize};

use crate::model::{Time, serialize_stamp};

/// A link that signs a browser in as the admin, and works once.
#[derive(Serialize, Deserialize)]
pub struct SignInLink {
    /// This is only a path if the daemon has no `public_url`.
    pub url: String,
    #[serde(serialize_with = "serialize_stamp")]
    pub expires_at: Time,
    /// The fields of a later release, which `open --json` prints back.
    #[serde(flatten)]
    pub other_fields: serde_json::Map<String, serde_json::Value>,
}
