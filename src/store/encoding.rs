//! Converts between our values and what columns and statements hold.

use serde::{Serialize, de::DeserializeOwned};

use super::error::Result;
use crate::model::Tally;

/// Formats ids as a list for `IN (…)`. They are numbers, so it is safe to put them in the statement's text.
pub fn id_list(ids: impl IntoIterator<Item = i64>) -> String {
    let ids: Vec<String> = ids.into_iter().map(|id| id.to_string()).collect();
    // PostgreSQL rejects an empty list, and `IN (NULL)` matches nothing.
    if ids.is_empty() { "NULL".into() } else { ids.join(",") }
}

pub fn from_json<T: DeserializeOwned>(json: &str) -> Result<T> {
    serde_json::from_str(json).map_err(|error| sqlx::Error::Decode(error.into()))
}

pub fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("our own types have only text keys")
}

/// Builds a tally from its three columns.
pub fn tally(pass: i64, fail: i64, unknown: i64) -> Tally {
    Tally { pass: pass.cast_unsigned(), fail: fail.cast_unsigned(), unknown: unknown.cast_unsigned() }
}
