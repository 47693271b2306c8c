//! The redactor: the secret values of a configuration, and how they are hidden in text.

use std::{
    borrow::Cow,
    collections::HashMap,
    ops::Range,
    sync::{Arc, OnceLock},
};

use percent_encoding::percent_decode_str;

use super::{
    reference::Reference,
    search::{ANCHOR_LEN, Encoding, LONG_PART, Occurrence, Searcher},
};
use crate::model::{
    credentials::{self, MASK},
    text::is_name,
};

/// Inside a longer word of an id, a secret that is shorter than this is there by chance.
const DISTINCTIVE_LEN: usize = 8;

/// Values that must not be shown. Our own messages never include them; this list catches the ones
/// that come back in other people's text, such as a server's error that echoes the request.
#[derive(Clone, Default)]
pub struct Secrets {
    list: Vec<Entry>,
    index_by_value: HashMap<Arc<str>, usize>,
    index_by_name: HashMap<Arc<str>, usize>,
    /// Built at the first search, so that adding values one by one stays linear.
    searcher: OnceLock<Searcher>,
}

#[derive(Clone)]
struct Entry {
    /// The first name under which the value was added.
    name: Arc<str>,
    value: Arc<str>,
    certainty: Certainty,
}

/// How sure it is that a value is a secret.
#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
pub enum Certainty {
    /// It stands where secrets often do, as in a URL's path. If it reads as a name, it renames no subject.
    Possible,
    Certain,
}

/// An id without its secrets.
pub struct MaskedId {
    pub shown: String,
    /// The id with a reference in place of each secret. It differs between ids, and survives a rotation.
    pub identity: String,
}

impl Secrets {
    /// Adds a secret. `name` says where the configuration gets it, and is stored in its place.
    pub fn add(&mut self, name: &str, value: &str, certainty: Certainty) {
        let value = value.trim();
        self.insert(name, value, certainty);
        if let Ok(Cow::Owned(decoded)) = percent_decode_str(value).decode_utf8() {
            self.insert(&format!("{name} decoded"), &decoded, certainty);
        }
        // Output is quoted line by line, so a key of several lines is never found as a whole.
        if value.contains('\n') {
            for (number, line) in value.lines().map(str::trim).enumerate() {
                if line.len() >= LONG_PART && !is_name(line) {
                    self.insert(&format!("{name} line {number}"), line, certainty);
                }
            }
        }
    }

    /// Adds every secret of another set.
    pub fn add_all(&mut self, other: &Secrets) {
        for Entry { name, value, certainty } in &other.list {
            self.insert(name, value, *certainty);
        }
    }

    fn insert(&mut self, name: &str, value: &str, certainty: Certainty) {
        // A shorter value would be found in too much innocent text.
        if value.len() < ANCHOR_LEN {
            return;
        }
        let name: Arc<str> = name.into();
        let index = *self.index_by_value.entry(value.into()).or_insert_with_key(|value| {
            self.list.push(Entry { name: name.clone(), value: value.clone(), certainty });
            self.searcher = OnceLock::new();
            self.list.len() - 1
        });
        self.list[index].certainty = certainty.max(self.list[index].certainty);
        self.index_by_name.entry(name).or_insert(index);
    }

    /// Hides these secrets, and whatever else the text shows to be a credential.
    pub fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let text = self.hide_known(text);
        match credentials::hide(&text) {
            Cow::Owned(hidden) => hidden.into(),
            Cow::Borrowed(_) => text,
        }
    }

    /// Hides only these secrets.
    pub fn hide_known<'a>(&self, text: &'a str) -> Cow<'a, str> {
        mask(text, &self.find(text))
    }

    /// Hides the secrets in an id. Returns `None` if it has none.
    ///
    /// A mask renames the subject, so it takes more evidence here than in other text.
    pub fn mask_id(&self, id: &str) -> Option<MaskedId> {
        let mut found = self.find(id);
        found.retain(|found| self.counts_in_id(found, id));
        if found.is_empty() {
            return None;
        }

        let mut identity = String::new();
        let mut copied_to = 0;
        for found in &found {
            if found.range.end > copied_to {
                identity.push_str(&id[copied_to..found.range.start.max(copied_to)]);
                identity.extend(["\0", &self.entry_of(found).name, "\0"]);
                // The same secret in another spelling makes another id.
                if found.spelling.encoding != Encoding::Plain || !found.is_whole() {
                    identity.push_str(&found.part.len().to_string());
                }
                copied_to = found.range.end;
            }
        }
        identity.push_str(&id[copied_to..]);
        Some(MaskedId { shown: mask(id, &found).into_owned(), identity })
    }

    fn counts_in_id(&self, found: &Occurrence<'_>, id: &str) -> bool {
        let entry = self.entry_of(found);
        if !found.is_whole() {
            return found.part.len() >= LONG_PART && !is_name(&entry.value);
        }
        let is_inside_word = id[..found.range.start].ends_with(|c: char| c.is_ascii_alphanumeric())
            || id[found.range.end..].starts_with(|c: char| c.is_ascii_alphanumeric());
        let is_by_chance = found.part.len() < DISTINCTIVE_LEN && is_inside_word;
        !is_by_chance && (entry.certainty == Certainty::Certain || id.contains("://") || !is_name(&entry.value))
    }

    /// Returns false when the JSON text certainly holds none of these secrets.
    pub(in crate::model) fn may_be_in_json(&self, json: &str) -> bool {
        // JSON's own escapes are one more layer than the search sees through.
        !self.list.is_empty() && (json.contains('\\') || !self.find(json).is_empty())
    }

    pub(super) fn find(&self, text: &str) -> Vec<Occurrence<'_>> {
        if self.list.is_empty() {
            return Vec::new();
        }
        self.searcher.get_or_init(|| Searcher::new(self.list.iter().map(|entry| &*entry.value))).find(text)
    }

    pub(super) fn reference_to(&self, found: &Occurrence<'_>) -> Reference {
        let entry = self.entry_of(found);
        Reference::to(&entry.name, &entry.value, found)
    }

    pub(super) fn value_of(&self, name: &str) -> Option<&str> {
        self.index_by_name.get(name).map(|&index| &*self.list[index].value)
    }

    fn entry_of(&self, found: &Occurrence<'_>) -> &Entry {
        &self.list[found.spelling.secret]
    }
}

/// Replaces each occurrence with the mask. Those that overlap share one mask, so that no part of either remains.
fn mask<'a>(text: &'a str, found: &[Occurrence<'_>]) -> Cow<'a, str> {
    if found.is_empty() {
        return text.into();
    }
    let mut ranges: Vec<Range<usize>> = found.iter().map(|found| range_to_hide(text, found)).collect();
    ranges.sort_unstable_by_key(|range| range.start);

    let mut masked = String::with_capacity(text.len());
    let mut hidden_until = 0;
    for range in ranges {
        if range.start >= hidden_until {
            masked.push_str(&text[hidden_until..range.start]);
            masked.push_str(MASK);
        }
        hidden_until = hidden_until.max(range.end);
    }
    masked.push_str(&text[hidden_until..]);
    masked.into()
}

/// In Base64, the characters beside a secret hold some of its bits, so the mask takes in the whole word.
fn range_to_hide(text: &str, found: &Occurrence<'_>) -> Range<usize> {
    /// The bound keeps the work linear in a text that is one long word.
    const MAX_REACH: usize = 256;

    let Range { start, end } = found.range;
    if found.spelling.encoding == Encoding::Plain {
        return start..end;
    }
    let before = text[..start].bytes().rev().take(MAX_REACH).take_while(u8::is_ascii_alphanumeric);
    let after = text[end..].bytes().take(MAX_REACH).take_while(|&byte| byte.is_ascii_alphanumeric() || byte == b'=');
    start - before.count()..end + after.count()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{model::SealedJson, testing::check};

    fn secrets_of(values: &[&str]) -> Secrets {
        let mut secrets = Secrets::default();
        for (number, value) in values.iter().enumerate() {
            secrets.add(&number.to_string(), value, Certainty::Certain);
        }
        secrets
    }

    #[test]
    fn overlapping_secrets_leave_no_remainder() {
        let secrets = secrets_of(&["abcd", "abcdef", "bcde", "efghij", "汉字一二", "一二三四"]);
        assert_eq!(secrets.redact("<abcdef> <abcdefghij> <汉字一二三四>"), "<***> <***> <***>");
        assert_eq!(secrets.redact("abcdabcd"), "******");
    }

    #[test]
    fn a_secret_added_after_a_search_is_found() {
        let mut secrets = secrets_of(&["abcd"]);
        assert_eq!(secrets.redact("abcd wxyz"), "*** wxyz");
        secrets.add("later", "wxyz", Certainty::Certain);
        assert_eq!(secrets.redact("abcd wxyz"), "*** ***");
    }

    #[test]
    fn a_part_of_a_secret_is_hidden_unless_it_is_an_ordinary_word() {
        let secrets = secrets_of(&["database-9f8e7d6c5b4a", "https://h.test/hook"]);
        assert_eq!(secrets.redact("got databa… and ...5b4a"), "got ***… and ...***");
        assert_eq!(secrets.redact("got database-9f8e7 and 7d6c5b4a"), "got *** and ***");
        let innocent = "the database-backup at https://h.test/ho…";
        assert_eq!(secrets.redact(innocent), innocent);
    }

    #[test]
    fn sealed_json_opens_as_it_was() {
        check(r#"k9[a-z"\\/&<+ 汉]{6,12}Z"#, |secret| {
            let secrets = secrets_of(&[&secret]);
            let login = Encoding::Base64 { url_safe: false, padded: true }.apply(&format!("user:{secret}"));
            let row = serde_json::json!({ "a": ["***", format!("{secret} {secret}")], &secret: login }).to_string();
            let sealed = SealedJson::new(row.clone(), &secrets);
            assert!(secrets.find(sealed.masked()).is_empty(), "{}", sealed.masked());
            assert_eq!(sealed.open(&secrets), row);
        });
    }
}
