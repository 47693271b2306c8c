//! Who did something about an incident, and what they said.

use serde::{Deserialize, Serialize};

use crate::model::{Language, say};

/// What a person gives with an action. The name is as they gave it, and is not proven.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Note {
    pub by: Option<String>,
    pub note: Option<String>,
}

impl Note {
    /// Returns the name for a sentence.
    pub(super) fn who(&self, language: Language) -> &str {
        self.by.as_deref().unwrap_or(language.pick("Someone", "有人"))
    }

    /// Returns the note in brackets, or nothing.
    pub(super) fn in_brackets(&self, language: Language) -> String {
        self.note.as_ref().map(|note| say!(language, " ({note})", "（{note}）")).unwrap_or_default()
    }
}
