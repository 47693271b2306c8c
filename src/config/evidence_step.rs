//! What a contract asks for at one step of its `evidence`.

use std::{borrow::Cow, fmt};

use schemars::JsonSchema;
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{self, IntoDeserializer, MapAccess, Visitor, value::MapAccessDeserializer},
};

use crate::model::setting::{Marked, ValidationErrors};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum EvidenceKind {
    Text,
    File,
    Command,
}

#[derive(Clone, JsonSchema)]
#[schemars(untagged)]
pub enum EvidenceStep {
    /// Any record of this kind.
    Any(EvidenceKind),
    /// Only a record of this command.
    Fixed(FixedCommand),
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FixedCommand {
    /// The program and its arguments, which the doer runs as they are written. No shell is involved.
    #[schemars(with = "Vec<String>")]
    command: Vec<Marked>,
}

impl FixedCommand {
    pub fn argv(&self) -> Vec<String> {
        self.command.iter().map(|Marked(word)| word.clone()).collect()
    }

    pub(super) fn check(&self, errors: &mut ValidationErrors) {
        match &self.command[..] {
            [] => errors.add("command", "`command` is empty; name a program"),
            // A space after a slash may be part of the program's path.
            [Marked(only)] if only.split('/').next().is_some_and(|start| start.contains(' ')) => {
                errors.add("command", "there is no shell; write each argument apart, as in [\"cargo\", \"test\"]");
            }
            _ => {}
        }
        let has_supplied_value = self.command.iter().any(|Marked(word)| Marked::plain(word) != **word);
        errors.add_if(has_supplied_value, "command", "`command` is shown to every doer, so it cannot take a `${…}`");
    }
}

/// Shows the command as it would be typed in a shell.
impl fmt::Display for FixedCommand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words: Vec<Cow<'_, str>> = self.command.iter().map(|Marked(word)| shell_word(word)).collect();
        f.write_str(&words.join(" "))
    }
}

fn shell_word(word: &str) -> Cow<'_, str> {
    let is_plain = !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_./:=,+@".contains(c));
    if is_plain { word.into() } else { format!("'{}'", word.replace('\'', "'\\''")).into() }
}

impl<'de> Deserialize<'de> for EvidenceStep {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(StepVisitor)
    }
}

/// Reads a kind or a table. With `#[serde(untagged)]`, a mistake inside either would lose its own message.
struct StepVisitor;

impl<'de> Visitor<'de> for StepVisitor {
    type Value = EvidenceStep;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("\"text\", \"file\", \"command\" or { command = [\"cargo\", \"test\"] }")
    }

    fn visit_str<E: de::Error>(self, kind: &str) -> Result<EvidenceStep, E> {
        EvidenceKind::deserialize(kind.trim().to_lowercase().into_deserializer()).map(EvidenceStep::Any)
    }

    fn visit_map<M: MapAccess<'de>>(self, table: M) -> Result<EvidenceStep, M::Error> {
        FixedCommand::deserialize(MapAccessDeserializer::new(table)).map(EvidenceStep::Fixed)
    }
}
