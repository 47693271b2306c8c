//! The urgency of an alert.

use std::str::FromStr;

use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr};

use super::setting::text_schema;

/// How urgent an alert is. `P1` is the most urgent, and sorts first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Display, IntoStaticStr)]
#[serde(try_from = "String")]
pub enum Level {
    P1,
    P2,
    P3,
    P4,
}

impl Level {
    pub const ALL: [Level; 4] = [Level::P1, Level::P2, Level::P3, Level::P4];

    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{0}` is not a level; use P1 (most urgent), P2, P3 or P4")]
pub struct ParseLevelError(String);

impl FromStr for Level {
    type Err = ParseLevelError;

    fn from_str(text: &str) -> Result<Self, ParseLevelError> {
        let level = Level::ALL.into_iter().find(|level| level.as_str().eq_ignore_ascii_case(text.trim()));
        level.ok_or_else(|| ParseLevelError(text.to_owned()))
    }
}

impl TryFrom<String> for Level {
    type Error = ParseLevelError;

    fn try_from(text: String) -> Result<Self, ParseLevelError> {
        text.parse()
    }
}

text_schema!(Level, "P1 (most urgent) to P4", "^[Pp][1-4]$");
