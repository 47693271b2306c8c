//! The patterns of `config/promises.toml`, which says what each list is for.

use std::{
    collections::BTreeMap,
    sync::{LazyLock, OnceLock},
};

use regex::Regex;
use serde::Deserialize;

use crate::agents::transcripts::is_han;

/// The name of one list of patterns.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cue {
    Steps,
    Intends,
    Reports,
    Later,
    Standing,
    Blanks,
    Introduces,
    Asks,
    Courtesies,
    Awaits,
    Voids,
    Conditions,
    Harmless,
    Fillers,
    Fronted,
    Urgent,
    AtOnce,
    Tells,
    Inquires,
    Underway,
}

/// A list is compiled on first use: the hook has no time to spare, and most messages need few lists.
#[derive(Deserialize)]
#[serde(transparent)]
struct Patterns {
    written: Vec<String>,
    #[serde(skip)]
    compiled: OnceLock<Regex>,
}

/// One language's section of the file.
#[derive(Deserialize)]
pub struct Rules {
    words: BTreeMap<String, String>,
    #[serde(flatten)]
    lists: BTreeMap<Cue, Patterns>,
}

#[derive(Deserialize)]
struct Languages {
    en: Rules,
    zh: Rules,
}

static LANGUAGES: LazyLock<Languages> =
    LazyLock::new(|| toml::from_str(include_str!("../../../config/promises.toml")).expect("a test reads it"));

impl Rules {
    /// Picks the rules for a sentence's language. A sentence may borrow a few words from the other language.
    pub fn of(sentence: &str) -> &'static Rules {
        let characters = sentence.chars().filter(|&c| is_han(c)).count();
        let is_english = |word: &&str| word.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'\'');
        let english_words = sentence.split_whitespace().filter(is_english).count();
        if characters > english_words { &LANGUAGES.zh } else { &LANGUAGES.en }
    }

    /// Returns one expression that matches wherever any pattern of the list does.
    pub fn regex(&self, cue: Cue) -> &Regex {
        let patterns = &self.lists[&cue];
        patterns.compiled.get_or_init(|| {
            let mut pattern = patterns.written.join("|");
            // The words are put in twice, because a word may be made of others.
            for (name, word) in self.words.iter().chain(&self.words) {
                pattern = pattern.replace(&format!("<{name}>"), &format!("(?:{word})"));
            }
            // Unicode word boundaries would rule out the fast engines.
            Regex::new(&pattern.replace(r"\b", r"(?-u:\b)")).expect("a test compiles it")
        })
    }

    pub fn finds(&self, cue: Cue, text: &str) -> bool {
        self.regex(cue).is_match(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_languages_have_every_list_and_each_compiles() {
        for rules in [&LANGUAGES.en, &LANGUAGES.zh] {
            assert_eq!(rules.lists.len(), Cue::Underway as usize + 1);
            for &cue in rules.lists.keys() {
                assert!(!rules.finds(cue, ""), "{cue:?} matches every sentence");
                assert!(!rules.regex(cue).as_str().contains('<'), "{cue:?} names an unknown word");
            }
        }
    }
}
