//! Finds secrets in a text: as they are, in Base64, escaped, or cut off.

use std::{
    collections::{HashMap, HashSet},
    ops::Range,
};

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Deserialize, Serialize};

use super::escape::Escape;
use crate::model::text::is_name;

/// The search looks for this many bytes from each end of a secret, and compares the rest where it finds them.
pub(super) const ANCHOR_LEN: usize = 4;
/// A shorter piece of Base64 would be found in too much innocent text.
const SHORTEST_BASE64: usize = 6;
/// A part of a secret that is this long is hidden, unless it reads as words.
const TELLING_PART: usize = 8;
/// A part of a secret that is this long is always hidden.
pub(super) const LONG_PART: usize = 16;
/// How many layers of escapes are seen through, as in a URL inside JSON.
const MAX_ESCAPE_LAYERS: usize = 2;
const ELLIPSES: [&str; 2] = ["…", "..."];

/// How a secret is written, apart from escapes. It is stored, so variants are only ever added.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Encoding {
    #[default]
    Plain,
    Base64 {
        url_safe: bool,
        padded: bool,
    },
    /// A part of a longer text in Base64, as in Basic authentication. The secret starts `offset` bytes into a group
    /// of three. This is only the characters that the secret alone decides.
    InsideBase64 {
        url_safe: bool,
        offset: usize,
    },
}

impl Encoding {
    fn all() -> Vec<Encoding> {
        let mut all = vec![Encoding::Plain];
        for url_safe in [false, true] {
            all.extend([true, false].map(|padded| Encoding::Base64 { url_safe, padded }));
            all.extend([0, 1, 2].map(|offset| Encoding::InsideBase64 { url_safe, offset }));
        }
        all
    }

    pub fn apply(self, secret: &str) -> String {
        let encode = |bytes: &[u8], url_safe: bool| {
            let standard = STANDARD.encode(bytes);
            if url_safe { standard.replace('+', "-").replace('/', "_") } else { standard }
        };
        match self {
            Encoding::Plain => secret.to_owned(),
            Encoding::Base64 { url_safe, padded: true } => encode(secret.as_bytes(), url_safe),
            Encoding::Base64 { url_safe, padded: false } => encode(secret.as_bytes(), url_safe).replace('=', ""),
            Encoding::InsideBase64 { url_safe, offset } => {
                let shifted = [&vec![0; offset], secret.as_bytes()].concat();
                // A byte has 8 bits, and a character of Base64 has 6.
                let own_characters = (offset * 8).div_ceil(6)..shifted.len() * 8 / 6;
                encode(&shifted, url_safe).get(own_characters).unwrap_or_default().to_owned()
            }
        }
    }
}

/// One secret in one encoding.
#[derive(Clone)]
pub(super) struct Spelling {
    /// The secret's index in the list that the searcher was made from.
    pub secret: usize,
    pub encoding: Encoding,
    pub text: String,
    /// The start of a secret URL is an ordinary address, so a URL is found only as a whole.
    is_url: bool,
}

/// A place where a text holds a secret.
pub(super) struct Occurrence<'a> {
    pub range: Range<usize>,
    pub spelling: &'a Spelling,
    /// The bytes of the spelling that are there.
    pub part: Range<usize>,
    /// The escapes around it, innermost first.
    pub escapes: Vec<Escape>,
}

impl Occurrence<'_> {
    pub fn is_whole(&self) -> bool {
        self.part.len() == self.spelling.text.len()
    }
}

#[derive(Clone)]
pub(super) struct Searcher {
    spellings: Vec<Spelling>,
    anchors: AhoCorasick,
    /// For each anchor, the indexes of the spellings that start or end with it.
    anchored: Vec<Vec<usize>>,
}

impl Searcher {
    /// Makes a searcher for secrets that have `ANCHOR_LEN` bytes or more.
    pub fn new<'a>(secrets: impl Iterator<Item = &'a str>) -> Searcher {
        let encodings = Encoding::all();
        let mut spellings = Vec::new();
        for (secret, value) in secrets.enumerate() {
            let mut seen = HashSet::new();
            for &encoding in &encodings {
                let text = encoding.apply(value);
                if (encoding == Encoding::Plain || text.len() >= SHORTEST_BASE64) && seen.insert(text.clone()) {
                    spellings.push(Spelling { secret, encoding, text, is_url: value.contains("://") });
                }
            }
        }

        let mut by_anchor: HashMap<&[u8], Vec<usize>> = HashMap::new();
        for (index, spelling) in spellings.iter().enumerate() {
            let text = spelling.text.as_bytes();
            by_anchor.entry(&text[text.len() - ANCHOR_LEN..]).or_default().push(index);
            // All URLs start alike, so that anchor would be met in most texts.
            if !spelling.is_url {
                by_anchor.entry(&text[..ANCHOR_LEN]).or_default().push(index);
            }
        }
        let (anchors, anchored): (Vec<&[u8]>, Vec<Vec<usize>>) = by_anchor.into_iter().unzip();
        let anchors = AhoCorasick::builder()
            .kind(Some(AhoCorasickKind::ContiguousNFA))
            .build(anchors)
            .expect("only gigabytes of secrets would overflow the automaton");
        Searcher { spellings, anchors, anchored }
    }

    /// Returns the occurrences by their start, and the longest first. They may overlap.
    pub fn find(&self, text: &str) -> Vec<Occurrence<'_>> {
        let mut found = self.find_within_escapes(text.as_bytes(), MAX_ESCAPE_LAYERS);
        for Occurrence { range, .. } in &mut found {
            // A part of a secret may end inside a character.
            *range = text.ceil_char_boundary(range.start)..text.floor_char_boundary(range.end);
        }
        found.retain(|found| !found.range.is_empty());
        found.sort_by_key(|found| {
            let longest_first = usize::MAX - found.range.end;
            (found.range.start, longest_first, !found.is_whole(), found.escapes.len(), found.spelling.secret)
        });
        found
    }

    fn find_within_escapes(&self, text: &[u8], layers: usize) -> Vec<Occurrence<'_>> {
        let mut found = Vec::new();
        for anchor in self.anchors.find_overlapping_iter(text) {
            for &index in &self.anchored[anchor.pattern()] {
                let spelling = &self.spellings[index];
                found.extend(spelling.starting_at(text, anchor.start()));
                found.extend(spelling.ending_at(text, anchor.end()));
            }
        }
        if layers == 0 {
            return found;
        }

        for escape in Escape::ALL {
            let Some(unescaped) = escape.undo(text) else { continue };
            for mut inner in self.find_within_escapes(&unescaped.bytes, layers - 1) {
                inner.range = unescaped.origin_of(&inner.range);
                inner.escapes.push(escape);
                found.push(inner);
            }
        }
        found
    }
}

impl Spelling {
    /// Finds the spelling, or its first part, at `start`.
    fn starting_at(&self, text: &[u8], start: usize) -> Option<Occurrence<'_>> {
        let length = text[start..].iter().zip(self.text.as_bytes()).take_while(|(a, b)| a == b).count();
        let is_cut = ELLIPSES.iter().any(|mark| text[start + length..].starts_with(mark.as_bytes()));
        self.occurrence(start..start + length, 0..length, is_cut)
    }

    /// Finds the spelling, or its last part, before `end`.
    fn ending_at(&self, text: &[u8], end: usize) -> Option<Occurrence<'_>> {
        let length =
            text[..end].iter().rev().zip(self.text.as_bytes().iter().rev()).take_while(|(a, b)| a == b).count();
        let is_cut = ELLIPSES.iter().any(|mark| text[..end - length].ends_with(mark.as_bytes()));
        self.occurrence(end - length..end, self.text.len() - length..self.text.len(), is_cut)
    }

    /// Returns the occurrence, if `part` is enough of the secret to be more than chance.
    fn occurrence(&self, range: Range<usize>, part: Range<usize>, is_cut: bool) -> Option<Occurrence<'_>> {
        let is_telling = || match part.len() {
            LONG_PART.. => true,
            TELLING_PART.. => is_cut || !is_name(&String::from_utf8_lossy(&self.text.as_bytes()[part.clone()])),
            ANCHOR_LEN.. => is_cut,
            _ => false,
        };
        let counts = part.len() == self.text.len() || (!self.is_url && is_telling());
        counts.then(|| Occurrence { range, spelling: self, part, escapes: Vec::new() })
    }
}
