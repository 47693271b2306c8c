//! Reads `config/pages.toml`, and compiles each group of its patterns when it is first needed.

use std::{
    collections::BTreeMap,
    sync::{LazyLock, OnceLock},
};

use regex::{Regex, RegexSet, bytes};
use serde::Deserialize;

use super::BlockKind;

const TESTED: &str = "the tests compile every pattern of config/pages.toml";

/// What stands between a lead-in and a notice, or between two notices.
const GAP: &str = r"[\s.,:;!?()|/…，。：！？、～~–—-]";
/// What ends a sentence. A Chinese notice often goes on after a comma.
const SENTENCE_END: &str = r"[.!…，。！]";

pub static DATA: LazyLock<Data> =
    LazyLock::new(|| toml::from_str(include_str!("../../../config/pages.toml")).expect(TESTED));
pub static CAPTCHA_WIDGETS: LazyLock<bytes::Regex> = LazyLock::new(|| in_source(&DATA.challenges.widgets.join("|")));
pub static NOTICES: LazyLock<Notices> = LazyLock::new(|| Notices::compile(&DATA.notices));

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Data {
    pub challenges: ChallengeData,
    notices: NoticeData,
    pub redirects: RedirectData,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ChallengeData {
    pub headers: Vec<ChallengeHeader>,
    widgets: Vec<String>,
    markers: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ChallengeHeader {
    pub vendor: String,
    pub name: String,
    pub values: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NoticeData {
    lead_ins: Vec<String>,
    not_found: Wording,
    placeholder: Wording,
    challenge: Wording,
    sign_in: Wording,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Wording {
    phrases: Vec<String>,
    titles: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RedirectData {
    pub sign_in: Words,
    pub anywhere: Words,
    pub last_segment: Words,
    pub hosts: Words,
    pub error_parameters: Words,
    pub front_pages: Words,
    pub post_parameters: Words,
}

/// Patterns for whole words of a URL. Most runs meet no redirect, and never compile them.
#[derive(Deserialize)]
#[serde(transparent)]
pub struct Words {
    patterns: Vec<String>,
    #[serde(skip)]
    compiled: OnceLock<Regex>,
}

impl Words {
    pub fn contains(&self, word: &str) -> bool {
        let compile = || Regex::new(&format!("^{}$", any_of(&self.patterns))).expect(TESTED);
        self.compiled.get_or_init(compile).is_match(word)
    }
}

/// Returns a vendor whose challenge has its marker in this source, and that marker.
pub fn find_marker(source: &[u8]) -> Option<(&'static str, &'static bytes::Regex)> {
    static ANY: LazyLock<bytes::Regex> = LazyLock::new(|| {
        let markers: Vec<&str> = DATA.challenges.markers.values().map(String::as_str).collect();
        in_source(&markers.join("|"))
    });
    static EACH: LazyLock<Vec<bytes::Regex>> =
        LazyLock::new(|| DATA.challenges.markers.values().map(|marker| in_source(marker)).collect());

    if !ANY.is_match(source) {
        return None;
    }
    let vendors = DATA.challenges.markers.keys().map(String::as_str);
    vendors.zip(EACH.iter()).find(|(_, marker)| marker.is_match(source))
}

/// The wording of notices. Each set has one pattern for each of `Notices::KINDS`.
pub struct Notices {
    /// Matches the source of any page in which one of the sets could match.
    hint: Regex,
    sets: LazyLock<NoticeSets>,
}

struct NoticeSets {
    phrases: RegexSet,
    openings: RegexSet,
    titles: RegexSet,
}

impl Notices {
    const KINDS: [BlockKind; 4] =
        [BlockKind::Challenge, BlockKind::SignIn, BlockKind::NotFound, BlockKind::Placeholder];

    fn compile(data: &NoticeData) -> Notices {
        let wordings = data.wordings();
        let phrases = any_of(wordings.iter().flat_map(|wording| &wording.phrases));
        let titles = any_of(wordings.iter().flat_map(|wording| &wording.titles));
        // A title is an everyday word, so it is a hint only near the start of a `<title>` or a heading.
        let hint = format!(r"{phrases}|<(?i-u:title|h1|h2)[^>]*>(?:\s|<[^>]*>)*(?:[^<]*[^<a-zA-Z0-9])?{titles}");
        Notices { hint: Regex::new(&hint).expect(TESTED), sets: LazyLock::new(|| NoticeSets::compile(&DATA.notices)) }
    }

    pub fn may_be_in(&self, source: &str) -> bool {
        self.hint.is_match(source)
    }

    /// Returns the kind of notice that the whole text is, going by the `phrases`.
    pub fn kind_of_phrase(&self, text: &str) -> Option<BlockKind> {
        first_kind(&self.sets.phrases, text)
    }

    /// Returns the kind of notice that the first sentence of the text is, going by the `phrases`.
    pub fn kind_of_opening(&self, text: &str) -> Option<BlockKind> {
        first_kind(&self.sets.openings, text)
    }

    /// Returns the kind of notice that the whole text is, going by the `phrases` and the `titles`.
    pub fn kind_of_headline(&self, text: &str) -> Option<BlockKind> {
        self.kind_of_phrase(text).or_else(|| first_kind(&self.sets.titles, text))
    }
}

impl NoticeSets {
    fn compile(data: &NoticeData) -> NoticeSets {
        let start = format!("^(?:{}{GAP}*)*", any_of(&data.lead_ins));
        let set_of = |patterns_of: fn(&Wording) -> &Vec<String>, end: &str| {
            let patterns = data.wordings().map(|wording| format!("{start}{}{end}", any_of(patterns_of(wording))));
            RegexSet::new(patterns).expect(TESTED)
        };

        let text_end = format!("{GAP}*$");
        NoticeSets {
            phrases: set_of(|wording| &wording.phrases, &text_end),
            openings: set_of(|wording| &wording.phrases, &format!(r"\s*(?:{SENTENCE_END}|$)")),
            titles: set_of(|wording| &wording.titles, &text_end),
        }
    }
}

impl NoticeData {
    /// Returns the wordings in the order of `Notices::KINDS`.
    fn wordings(&self) -> [&Wording; 4] {
        [&self.challenge, &self.sign_in, &self.not_found, &self.placeholder]
    }
}

fn first_kind(set: &RegexSet, text: &str) -> Option<BlockKind> {
    set.matches(text).iter().next().map(|index| Notices::KINDS[index])
}

/// Joins patterns into one, with the readings of spaces and apostrophes that `config/pages.toml` describes.
fn any_of<'a>(patterns: impl IntoIterator<Item = &'a String>) -> String {
    let patterns: Vec<&str> = patterns.into_iter().map(String::as_str).collect();
    let joined = patterns.join("|").replace(' ', r"(?:[\x20\t\r\n]+)").replace('\'', "(?:['’]|&[#a-z0-9]+;)?");
    format!("(?i:{joined})")
}

/// Compiles a pattern for a page's source, whatever its encoding. Code keeps its letter case, and so does the pattern.
fn in_source(pattern: &str) -> bytes::Regex {
    bytes::RegexBuilder::new(pattern).unicode(false).build().expect(TESTED)
}
