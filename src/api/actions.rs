//! The requests and responses of on-call actions: ack, dismiss, silence, unsilence and resend.
//!
//! The request for a new silence is the engine's own `NewSilence`.

use serde::{Deserialize, Serialize};

use crate::incidents::Silence;

/// The request of `POST dismissals`.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DismissSubject {
    pub job: String,
    pub subject: String,
    pub by: Option<String>,
    pub note: Option<String>,
}

/// The response of `POST dismissals`.
#[derive(Serialize, Deserialize)]
pub struct DismissedSubject {
    /// The incident that has ended. Without one, it is the subject's next failure that is dismissed.
    pub incident: Option<String>,
}

/// The response of `GET silences`.
#[derive(Serialize)]
pub struct SilenceList {
    pub silences: Vec<Silence>,
}

/// The response of `POST silences`.
#[derive(Serialize, Deserialize)]
pub struct CreatedSilence {
    #[serde(flatten)]
    pub silence: Silence,
    /// Why the silence may not cover what was meant.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

/// The request of `POST resend`.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Resend {
    /// `None` means every sink.
    pub sink: Option<String>,
    /// Whether to give the undelivered alerts up instead of trying them again.
    #[serde(default)]
    pub discard: bool,
    pub by: Option<String>,
    pub note: Option<String>,
}

/// The response of `POST resend`.
#[derive(Serialize, Deserialize)]
pub struct Resent {
    /// How many alerts are being tried again, or were discarded.
    pub alerts: i64,
}
