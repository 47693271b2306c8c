//! The redactor: the secret values of a configuration, and how they are hidden in text.

use std::{
    borrow::Cow,
    collections::HashSet,
    iter,
    ops::Range,
    sync::{Arc, OnceLock},
};

use aho_corasick::{AhoCorasick, AhoCorasickKind, Input, MatchKind};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::credentials::{self, MASK};

/// A password shorter than this would be found in too much innocent text.
const SHORTEST_SECRET: usize = 4;
/// A value shorter than this is a port or a word as often as a secret.
const DISTINCTIVE_LEN: usize = 8;
/// A lowercase part of a URL that is shorter than this is taken for a word, such as "services".
const LONGEST_WORD: usize = 16;

/// Values that must not be shown. Our own messages never include them; this list catches the ones
/// that come back in other people's text, such as a server's error that echoes the request.
#[derive(Clone, Default)]
pub struct Secrets {
    anywhere: Spellings,
    in_urls: Spellings,
    /// More secrets to hide. They are shared and not copied, because thousands of jobs may have the same ones.
    inherited: Option<Arc<Secrets>>,
}

/// Where in a text a value is hidden.
#[derive(Clone, Copy)]
enum Extent {
    Anywhere,
    InUrls,
}

impl Secrets {
    /// Adds a password or token, which is hidden wherever it occurs.
    pub fn add(&mut self, secret: &str) {
        let secret = secret.trim();
        if secret.len() >= SHORTEST_SECRET {
            self.anywhere.add(secret);
        }
    }

    /// Adds a value that may be secret. It is hidden anywhere if it is distinctive, else only inside URLs.
    pub fn add_possible(&mut self, value: &str) {
        let value = value.trim();
        if value.len() >= DISTINCTIVE_LEN {
            self.anywhere.add(value);
        } else if !value.is_empty() {
            self.in_urls.add(value);
        }
    }

    /// Adds a URL that is a secret as a whole, and each part of it that looks like a token.
    pub fn add_url(&mut self, text: &str) {
        self.add_possible(text);
        self.add_url_password(text);

        let Ok(url) = url::Url::parse(text) else { return };
        self.add_possible(url.as_str());

        let segments = url.path_segments().into_iter().flatten().map(Cow::from);
        let query_values = url.query_pairs().map(|(_, value)| value);
        for part in segments.chain(query_values) {
            let is_word = part.len() < LONGEST_WORD && part.chars().all(|c| c.is_ascii_lowercase());
            if part.len() >= DISTINCTIVE_LEN && !is_word {
                self.add(&part);
            }
        }
    }

    /// Adds the password of a URL, if it has one.
    pub fn add_url_password(&mut self, text: &str) {
        let Ok(url) = url::Url::parse(text) else { return };
        if let Some(password) = url.password() {
            self.add_possible(password);
        }
    }

    /// Adds those of another set's own values that are hidden anywhere, and not its short ones.
    pub fn add_distinctive_of(&mut self, other: &Secrets) {
        self.anywhere.values.extend(other.anywhere.values.iter().cloned());
        self.anywhere.searcher = OnceLock::new();
    }

    /// Returns a redactor for only the short values, which `add_distinctive_of` leaves out. `None` if there are none.
    pub fn short_values(&self) -> Option<Secrets> {
        (!self.in_urls.is_empty()).then(|| Secrets { in_urls: self.in_urls.clone(), ..Secrets::default() })
    }

    /// Returns a redactor for the values that were added here, and for those of `inherited`.
    pub fn on_top_of(self, inherited: &Arc<Secrets>) -> Arc<Secrets> {
        if self.anywhere.is_empty() && self.in_urls.is_empty() {
            return inherited.clone();
        }
        Arc::new(Secrets { inherited: Some(inherited.clone()), ..self })
    }

    /// Hides these secrets, and whatever else the text shows to be a credential.
    pub fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let text = self.hide_known(text);
        match credentials::hide(&text) {
            Cow::Owned(hidden) => hidden.into(),
            Cow::Borrowed(_) => text,
        }
    }

    /// Returns false when the JSON text certainly holds no secret.
    pub(super) fn may_be_in_json(&self, json: &str) -> bool {
        // An escape can spell a secret in a way that the search does not know.
        let has_escapes = json.contains('\\');
        let mut all = self.spellings(Extent::Anywhere).chain(self.spellings(Extent::InUrls));
        all.any(|spellings| has_escapes || spellings.occur_in(json)) || credentials::may_hold_credential(json)
    }

    fn hide_known<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let text = self.mask(text, Extent::Anywhere);
        if !text.contains("://") || !self.spellings(Extent::InUrls).any(|spellings| spellings.occur_in(&text)) {
            return text;
        }

        let mut hidden = String::with_capacity(text.len());
        for word in text.split_inclusive(char::is_whitespace) {
            match word.split_once("://") {
                Some((scheme, rest)) => hidden.extend([scheme, "://", &self.mask(rest, Extent::InUrls)]),
                None => hidden.push_str(word),
            }
        }
        hidden.into()
    }

    /// Replaces each secret with the mask. Secrets that overlap share one mask, so that no part of either remains.
    fn mask<'a>(&self, text: &'a str, extent: Extent) -> Cow<'a, str> {
        let mut found = Vec::new();
        for spellings in self.spellings(extent) {
            spellings.find_all(text, &mut found);
        }
        if found.is_empty() {
            return text.into();
        }
        found.sort_unstable_by_key(|range| range.start);

        let mut masked = String::with_capacity(text.len());
        let mut hidden_until = 0;
        for range in found {
            if range.start >= hidden_until {
                masked.push_str(&text[hidden_until..range.start]);
                masked.push_str(MASK);
            }
            hidden_until = hidden_until.max(range.end);
        }
        masked.push_str(&text[hidden_until..]);
        masked.into()
    }

    /// Lists the sets, own and inherited, that have something to hide at this extent.
    fn spellings(&self, extent: Extent) -> impl Iterator<Item = &Spellings> {
        let layers = iter::successors(Some(self), |secrets| secrets.inherited.as_deref());
        let sets = layers.map(move |secrets| match extent {
            Extent::Anywhere => &secrets.anywhere,
            Extent::InUrls => &secrets.in_urls,
        });
        sets.filter(|spellings| !spellings.is_empty())
    }
}

/// A set of secrets, each in every way that a URL or a form may spell it.
#[derive(Clone, Default)]
struct Spellings {
    values: HashSet<String>,
    /// Built at the first search, so that adding values one by one stays linear.
    searcher: OnceLock<AhoCorasick>,
}

impl Spellings {
    fn add(&mut self, secret: &str) {
        let percent_encoded = utf8_percent_encode(secret, NON_ALPHANUMERIC).to_string();
        let form_encoded = url::form_urlencoded::byte_serialize(secret.as_bytes()).collect();
        let decoded = percent_decode_str(secret).decode_utf8_lossy().into_owned();
        self.values.extend([secret.to_owned(), percent_encoded, form_encoded, decoded]);
        self.searcher = OnceLock::new();
    }

    fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    fn occur_in(&self, text: &str) -> bool {
        self.searcher().is_match(text)
    }

    /// Adds to `found` the longest secret at each position of the text where one starts.
    fn find_all(&self, text: &str, found: &mut Vec<Range<usize>>) {
        let mut from = 0;
        while let Some(secret) = self.searcher().find(Input::new(text).range(from..)) {
            found.push(secret.range());
            // Another secret may start inside this one and end after it.
            from = secret.start() + 1;
        }
    }

    fn searcher(&self) -> &AhoCorasick {
        self.searcher.get_or_init(|| {
            AhoCorasick::builder()
                .match_kind(MatchKind::LeftmostLongest)
                // The default for a small set is a DFA, which is too large to keep one for each job.
                .kind(Some(AhoCorasickKind::ContiguousNFA))
                .build(&self.values)
                .expect("only gigabytes of secrets would overflow the automaton")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn secrets_of(values: &[&str]) -> Secrets {
        let mut secrets = Secrets::default();
        for value in values {
            secrets.add(value);
        }
        secrets
    }

    #[test]
    fn hides_a_urls_token_on_its_own() {
        let mut secrets = Secrets::default();
        secrets.add_url("https://bots.test/services/hook/0a1b-2c3d-4e5f?key=K3y/With+Signs");
        assert_eq!(secrets.redact("no bot 0a1b-2c3d-4e5f in services"), "no bot *** in services");
        assert_eq!(secrets.redact("bad K3y/With Signs"), "bad ***");
    }

    #[test]
    fn hides_short_values_only_inside_urls() {
        let mut secrets = Secrets::default();
        secrets.add_possible("prod");
        assert_eq!(secrets.redact("prod is at https://x.test/prod/1"), "prod is at https://x.test/***/1");
    }

    #[test]
    fn overlapping_secrets_leave_no_remainder() {
        let secrets = secrets_of(&["abcd", "abcdef", "bcde", "efghij", "汉字一二", "一二三四"]);
        assert_eq!(secrets.redact("<abcdef> <abcdefghij> <汉字一二三四>"), "<***> <***> <***>");
        assert_eq!(secrets.redact("abcdabcd"), "******");
    }

    #[test]
    fn inherited_secrets_are_hidden_with_the_own_ones() {
        let inherited = Arc::new(secrets_of(&["abcdef"]));
        let secrets = secrets_of(&["efghij"]).on_top_of(&inherited);
        assert_eq!(secrets.redact("efghij abcdef abcdefghij"), "*** *** ***");
        assert_eq!(inherited.redact("efghij"), "efghij");
    }

    #[test]
    fn a_secret_added_after_a_search_is_found() {
        let mut secrets = secrets_of(&["abcd"]);
        assert_eq!(secrets.redact("abcd wxyz"), "*** wxyz");
        secrets.add("wxyz");
        assert_eq!(secrets.redact("abcd wxyz"), "*** ***");
    }
}
