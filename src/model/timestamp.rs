//! The type of an instant, and how JSON shows one.

use chrono::{DateTime, SecondsFormat, Utc};
use serde::Serializer;

pub type Time = DateTime<Utc>;

/// Formats a time as JSON shows it: RFC 3339 in UTC, in whole seconds.
pub fn stamp(time: Time) -> String {
    time.to_rfc3339_opts(SecondsFormat::Secs, true)
}

/// Serializes a time in the form of `stamp`, for `#[serde(serialize_with)]`.
pub fn serialize_stamp<S: Serializer>(time: &Time, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&stamp(*time))
}
