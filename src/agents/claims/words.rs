//! Lists of words, and where a text has them.

use std::{collections::BTreeMap, ops::Range, sync::OnceLock};

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use serde::Deserialize;

use super::kind::Kinds;

/// A list of words and phrases. An entry in Latin letters matches only whole words, in any case.
#[derive(Default, Deserialize)]
#[serde(from = "Vec<String>")]
pub struct Words {
    /// Each entry, with the kinds that list it.
    entries: Vec<(String, Kinds)>,
    /// It is built at its first use, because the hook starts anew for each turn and needs few of the lists.
    searcher: OnceLock<AhoCorasick>,
}

/// An entry of a list, at a place in a text.
#[derive(Debug, Clone, PartialEq)]
pub struct Found {
    pub place: Range<usize>,
    pub kinds: Kinds,
}

impl From<Vec<String>> for Words {
    fn from(entries: Vec<String>) -> Words {
        entries.into_iter().map(|entry| (entry, Kinds::NONE)).collect()
    }
}

impl FromIterator<(String, Kinds)> for Words {
    fn from_iter<I: IntoIterator<Item = (String, Kinds)>>(entries: I) -> Words {
        let mut merged: BTreeMap<String, Kinds> = BTreeMap::new();
        for (entry, kinds) in entries {
            let known = merged.entry(entry.trim().to_ascii_lowercase()).or_default();
            *known = *known | kinds;
        }
        merged.remove("");
        Words { entries: merged.into_iter().collect(), searcher: OnceLock::new() }
    }
}

/// Whether a word of Latin letters or digits goes on across this byte of the text.
fn is_inside_a_word(text: &str, place: usize) -> bool {
    let is_letter = |place: usize| text.as_bytes().get(place).is_some_and(u8::is_ascii_alphanumeric);
    place > 0 && is_letter(place - 1) && is_letter(place)
}

impl Words {
    fn matches<'a>(&'a self, text: &'a str) -> impl Iterator<Item = Found> + 'a {
        let searcher = self.searcher.get_or_init(|| {
            let mut builder = AhoCorasick::builder();
            builder.ascii_case_insensitive(true).kind(Some(AhoCorasickKind::ContiguousNFA));
            builder
                .build(self.entries.iter().map(|(entry, _)| entry))
                .expect("a configuration is too small to overflow it")
        });
        searcher
            .find_overlapping_iter(text)
            .filter(|found| !is_inside_a_word(text, found.start()) && !is_inside_a_word(text, found.end()))
            .map(|found| Found { place: found.range(), kinds: self.entries[found.pattern()].1 })
    }

    /// Finds the entries from left to right. Of those that overlap, the first and longest counts.
    pub fn find(&self, text: &str) -> Vec<Found> {
        let mut all: Vec<Found> = self.matches(text).collect();
        all.sort_by_key(|found| (found.place.start, std::cmp::Reverse(found.place.end)));
        all.dedup_by(|later, earlier| later.place.start < earlier.place.end);
        all
    }

    pub fn is_in(&self, text: &str) -> bool {
        self.matches(text).next().is_some()
    }

    pub fn kinds_in(&self, text: &str) -> Kinds {
        self.find(text).into_iter().map(|found| found.kinds).collect()
    }

    /// Returns what follows the entry with which the text starts.
    pub fn strip_start<'a>(&self, text: &'a str) -> Option<&'a str> {
        let ends = self.matches(text).filter(|found| found.place.start == 0).map(|found| found.place.end);
        ends.max().map(|end| &text[end..])
    }

    /// Returns what precedes the entry with which the text ends.
    pub fn strip_end<'a>(&self, text: &'a str) -> Option<&'a str> {
        let starts = self.matches(text).filter(|found| found.place.end == text.len()).map(|found| found.place.start);
        starts.min().map(|start| &text[..start])
    }

    pub fn starts(&self, text: &str) -> bool {
        self.strip_start(text).is_some()
    }

    pub fn ends(&self, text: &str) -> bool {
        self.strip_end(text).is_some()
    }

    /// Whether the text is one of the entries.
    pub fn has(&self, text: &str) -> bool {
        self.entries.binary_search_by(|(entry, _)| entry.as_str().cmp(text)).is_ok()
    }

    /// Replaces each entry in the text by as many spaces as it has bytes.
    pub fn blank(&self, text: &str) -> String {
        let mut blanked = text.to_owned();
        for found in self.find(text) {
            blanked.replace_range(found.place.clone(), &" ".repeat(found.place.len()));
        }
        blanked
    }
}

/// Cuts a name such as `xhs__likeNote` into its words: "xhs like note".
pub fn words_of_name(name: &str) -> String {
    let mut words = String::new();
    let mut previous = ' ';
    for letter in name.chars() {
        let starts_a_word = !previous.is_alphanumeric() || (previous.is_lowercase() && letter.is_uppercase());
        if letter.is_alphanumeric() {
            if starts_a_word && !words.is_empty() {
                words.push(' ');
            }
            words.push(letter.to_ascii_lowercase());
        }
        previous = letter;
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn english_matches_whole_words_and_chinese_anywhere() {
        let words = Words::from(["set", "set up", "发", "发送"].map(String::from).to_vec());
        let text = "Reset, SET UP and settle; 已发送set";
        let found: Vec<_> = words.find(text).into_iter().map(|found| &text[found.place]).collect();
        assert_eq!(found, ["SET UP", "发送", "set"]);
        assert_eq!(words_of_name("mcp__xhs-v2__likeNote"), "mcp xhs v2 like note");
    }
}
