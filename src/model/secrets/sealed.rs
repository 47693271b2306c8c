//! JSON that is stored without its secrets, and read with them.

use std::{borrow::Cow, sync::LazyLock};

use regex::{Captures, Regex};
use serde::{Deserialize, Serialize};

use super::{
    escape::{Escape, percent_encode},
    redactor::Secrets,
    reference::Reference,
};
use crate::model::MASK;

/// A JSON text whose secrets are masked. It is stored, so variants and fields are only added.
///
/// The references are kept beside the text and not in it, so that data cannot forge one and be sent a secret.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum SealedJson {
    WithoutSecrets(Box<str>),
    Masked(Box<Masked>),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Masked {
    json: String,
    gaps: Vec<Gap>,
}

/// The place of one mask.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Gap {
    /// How many strings come before the one with the mask.
    string: usize,
    /// The mask's position in that string.
    at: usize,
    secret: Reference,
}

impl SealedJson {
    /// Stands, in opened JSON, for a secret that the configuration no longer has. It is a Unicode noncharacter.
    pub const LOST: char = '\u{fdd2}';

    pub fn new(json: String, secrets: &Secrets) -> SealedJson {
        if !secrets.may_be_in_json(&json) {
            return SealedJson::WithoutSecrets(json.into());
        }
        let mut gaps = Vec::new();
        let masked = edit_strings(&json, |string, text| mask(string, &text, secrets, &mut gaps)).into_owned();
        if gaps.is_empty() {
            return SealedJson::WithoutSecrets(json.into());
        }
        SealedJson::Masked(Box::new(Masked { json: masked, gaps }))
    }

    /// Returns a copy that also masks the values which have become secrets since this was stored without any.
    pub fn resealed(&self, secrets: &Secrets) -> SealedJson {
        match self {
            SealedJson::WithoutSecrets(json) => SealedJson::new(json.to_string(), secrets),
            SealedJson::Masked(_) => self.clone(),
        }
    }

    /// Returns the JSON with `***` for each secret.
    pub fn masked(&self) -> &str {
        match self {
            SealedJson::WithoutSecrets(json) => json,
            SealedJson::Masked(masked) => &masked.json,
        }
    }

    /// Returns the JSON with the values that its secrets have now.
    pub fn open(&self, secrets: &Secrets) -> Cow<'_, str> {
        let SealedJson::Masked(masked) = self else { return self.masked().into() };
        edit_strings(&masked.json, |string, mut text| {
            // From the end, so that the positions of the earlier masks stay right.
            for Gap { at, secret, .. } in masked.gaps.iter().rev().filter(|gap| gap.string == string) {
                let value = secrets.value_of(&secret.name).and_then(|value| secret.spell(value));
                let mask = *at..at + MASK.len();
                if text.get(mask.clone()) == Some(MASK) {
                    text.replace_range(mask, &value.unwrap_or(SealedJson::LOST.into()));
                }
            }
            text
        })
    }
}

/// Masks the secrets in the JSON's string of that number, and adds a gap for each.
fn mask(string: usize, text: &str, secrets: &Secrets, gaps: &mut Vec<Gap>) -> String {
    let mut masked = String::new();
    let mut copied_to = 0;
    for found in secrets.find(text) {
        if found.range.start < copied_to {
            continue;
        }
        masked.push_str(&text[copied_to..found.range.start]);
        copied_to = found.range.end;

        let mut secret = secrets.reference_to(&found);
        // This value needed no encoding in its URL, but the next one may.
        let spelled = &text[found.range];
        let is_in_url = masked.rsplit(' ').next().is_some_and(|word| word.contains("://"));
        if is_in_url && secret.escapes.is_empty() && percent_encode(spelled) == spelled {
            secret.escapes.push(Escape::Percent);
        }
        gaps.push(Gap { string, at: masked.len(), secret });
        masked.push_str(MASK);
    }
    masked + &text[copied_to..]
}

/// Replaces each string of a JSON text, keys too. `edit` gets the string's number and its content.
fn edit_strings(json: &str, mut edit: impl FnMut(usize, String) -> String) -> Cow<'_, str> {
    static STRING: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#""(?:[^"\\]|\\.)*""#).expect("the pattern is valid"));

    let mut number = 0;
    STRING.replace_all(json, |literal: &Captures<'_>| {
        let Ok(text) = serde_json::from_str(&literal[0]) else { return literal[0].to_owned() };
        let edited = edit(number, text);
        number += 1;
        serde_json::Value::from(edited).to_string()
    })
}
