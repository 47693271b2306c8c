//! The store's errors, and their wording.

use std::fmt::Display;

use anyhow::anyhow;
use sqlx::migrate::MigrateError;

use crate::model::Time;

pub type Result<T> = std::result::Result<T, sqlx::Error>;

/// What is said of a query that has had no answer.
pub const NO_ANSWER: &str = "the database does not answer";

/// An outage during which the store cannot be written.
#[derive(Debug, Clone)]
pub struct WriteFailure {
    pub since: Time,
    /// The error of the latest attempt.
    pub cause: String,
}

/// A write was refused because one of its guards failed: its lease or job lock has passed to another instance.
/// This keeps an instance that was paused or cut off from overwriting the work of its successor.
#[derive(Debug, thiserror::Error)]
#[error("another instance has taken over, so nothing was recorded")]
pub struct Fenced;

/// Returns the error with which a commit ends when one of its guards fails.
pub fn guard_failed() -> sqlx::Error {
    sqlx::Error::RowNotFound
}

/// Tells whether a commit's error is that of `guard_failed`.
pub fn is_fenced(error: &sqlx::Error) -> bool {
    matches!(error, sqlx::Error::RowNotFound)
}

/// Words an error without the line number in PostgreSQL's source code, which would read like a line of the
/// configuration.
pub fn describe(error: &sqlx::Error) -> String {
    match error.as_database_error() {
        Some(error) => error.message().to_owned(),
        None => error.to_string(),
    }
}

/// Words a failure to open or upgrade a store. `location` follows "the store" in the message.
pub fn cannot_open(error: MigrateError, location: impl Display) -> anyhow::Error {
    match error {
        MigrateError::VersionMissing(version) => {
            anyhow!("the store {location} has format {version}, from a later roundsman; upgrade this one")
        }
        MigrateError::Execute(error) | MigrateError::ExecuteMigration(error, _) => {
            anyhow!("cannot open the store {location}: {}", describe(&error))
        }
        error => anyhow!("cannot open the store {location}: {error}"),
    }
}

/// Words the error of a commit that will not be tried again. Callers can test the result for `Fenced`.
pub fn cannot_write(error: sqlx::Error) -> anyhow::Error {
    if is_fenced(&error) { Fenced.into() } else { anyhow!("cannot write to the store: {error}") }
}
