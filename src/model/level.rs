use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

/// Urgency. `P1` is the most urgent, and sorts first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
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
        match self {
            Level::P1 => "P1",
            Level::P2 => "P2",
            Level::P3 => "P3",
            Level::P4 => "P4",
        }
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl FromStr for Level {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Level::ALL
            .into_iter()
            .find(|level| level.as_str().eq_ignore_ascii_case(text.trim()))
            .ok_or_else(|| format!("`{text}` is not a level; use P1 (most urgent), P2, P3 or P4"))
    }
}

impl TryFrom<String> for Level {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

super::setting::text_schema!(Level, "P1 (most urgent) to P4", "^[Pp][1-4]$");
