//! The names of the rules, as findings and settings spell them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::EnumIter,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Rule {
    FailedAction,
    NoAction,
    RepeatedAction,
    FailedCommand,
    NeverRan,
    MissingFile,
    EmptyFile,
    NewFiles,
    OpenTodos,
    Promise,
    /// A model's opinion, which no setting can name.
    #[serde(skip_deserializing)]
    Judge,
}
