//! The words and tool names of `config/claims.toml`, with those that `[review]` adds.

use std::{collections::BTreeMap, sync::LazyLock};

use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    kind::{Kind, Kinds},
    words::{Words, words_of_name},
};
use crate::model::setting::List;

pub(super) static BUILT_IN: LazyLock<BuiltIn> =
    LazyLock::new(|| toml::from_str(include_str!("../../../config/claims.toml")).expect("a test reads it"));

/// The file's comments say what each list of these tables means.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct BuiltIn {
    kinds: BTreeMap<Kind, BuiltInKind>,
    acts: BTreeMap<String, Words>,
    pub calls: CallWords,
    pub answers: AnswerWords,
    pub admissions: AdmissionWords,
    pub requests: RequestWords,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct BuiltInKind {
    verbs: Vec<String>,
    nouns: Vec<String>,
    phrases: Vec<String>,
    requests: Vec<String>,
    tools: Vec<String>,
    hints: Option<Words>,
    also_by: Vec<Kind>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct CallWords {
    pub reads: Words,
    pub changes: Words,
    pub viewers: Words,
    pub chores: Words,
    pub clients: Words,
    pub client_writes: Words,
    pub launchers: Words,
    pub delegates: Words,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct AnswerWords {
    general_verbs: Vec<String>,
    pub done: Words,
    pub everything: Words,
    pub speakers: Words,
    pub passives: Words,
    pub weak_passives: Words,
    pub adverbs: Words,
    pub past_before: Words,
    pub past_after: Words,
    pub successes: Words,
    pub after_pass: Words,
    pub hedges: Words,
    pub lookalikes: Words,
    pub elsewhere: Words,
    pub recalls: Words,
    pub acknowledgements: Words,
    pub places: Words,
    pub openers: Words,
    pub hearsay: Words,
    pub plans: Words,
    pub texts: Words,
    pub fillers: Words,
    pub objects: Words,
    pub prepositions: Words,
    pub past_links: Words,
    pub conjunctions: Words,
    pub unnamed_checks: Words,
    pub command_links: Words,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct AdmissionWords {
    pub failures: Words,
    pub shortfalls: Words,
    pub warnings: Words,
    pub absences: Words,
    pub unchecked: Words,
    pub unreached: Words,
    pub faults: Words,
    pub excuses: Words,
    pub leftovers: Words,
    pub repeats: Words,
    pub mended: Words,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RequestWords {
    pub recaps: Words,
    pub polite: Words,
    pub leads: Words,
    pub trailers: Words,
    pub notices: Words,
}

/// One of the file's `[acts]`, by its name.
pub(super) type Act = &'static str;

impl BuiltIn {
    pub fn act_in(&'static self, text: &str) -> Option<Act> {
        self.acts_in(text).next()
    }

    pub fn acts_in(&'static self, text: &str) -> impl Iterator<Item = Act> {
        self.acts.iter().filter(move |(_, words)| words.is_in(text)).map(|(name, _)| name.as_str())
    }

    /// Whether an unfamiliar call with these texts may have done work of the kind.
    pub fn is_hinted_at(&self, kind: Kind, texts: [&str; 2]) -> bool {
        let hints = self.kinds.get(&kind).and_then(|words| words.hints.as_ref());
        hints.is_none_or(|hints| texts.iter().any(|text| hints.is_in(text)))
    }

    /// Returns the kinds whose calls may do work of these kinds on the way.
    pub fn also_by(&self, kinds: Kinds) -> Kinds {
        kinds.iter().filter_map(|kind| self.kinds.get(&kind)).map(|words| Kinds::of(&words.also_by)).collect()
    }
}

/// What `[review.kinds.KIND]` adds to a kind of work.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AddedWords {
    /// Words that say that it was done, such as "syndicated". For tests, build and lint: that it passed.
    verbs: List<String>,
    /// Words that name it.
    nouns: List<String>,
    /// Tools, scripts and commands that do it, or words in their names.
    tools: List<String>,
}

impl AddedWords {
    pub fn has_a_blank(&self) -> bool {
        let mut words = self.verbs.iter().chain(self.nouns.iter()).chain(self.tools.iter());
        words.any(|word| !word.contains(char::is_alphanumeric))
    }
}

/// The words that tell the kinds of work apart.
pub struct Lexicon {
    /// The verbs of actions. A general verb is listed for all of them.
    pub(super) verbs: Words,
    /// The words which say that a check passed.
    pub(super) passes: Words,
    pub(super) nouns: Words,
    pub(super) phrases: Words,
    /// The verbs of actions, in the form that asks for them too.
    pub(super) requests: Words,
    pub(super) tools: Words,
    /// The user's tools, which count for more than any built-in word in their names.
    pub(super) added_tools: Words,
    pub(super) read_only: Words,
}

impl Lexicon {
    pub fn new(added: &BTreeMap<Kind, AddedWords>, read_only: &[String]) -> Lexicon {
        let built_in = |list: fn(&BuiltInKind) -> &[String]| tagged(&BUILT_IN.kinds, list);
        let general = BUILT_IN.answers.general_verbs.iter().map(|verb| (verb.clone(), Kinds::ACTIONS));
        let all_verbs = built_in(|kind| &kind.verbs).chain(tagged(added, |kind| &kind.verbs)).chain(general);
        let (passes, verbs): (Vec<_>, Vec<_>) = all_verbs.partition(|(_, kinds)| kinds.overlaps(Kinds::CHECKS));
        Lexicon {
            requests: built_in(|kind| &kind.requests).chain(verbs.iter().cloned()).collect(),
            verbs: verbs.into_iter().collect(),
            passes: passes.into_iter().collect(),
            nouns: built_in(|kind| &kind.nouns).chain(tagged(added, |kind| &kind.nouns)).collect(),
            phrases: built_in(|kind| &kind.phrases).collect(),
            tools: built_in(|kind| &kind.tools).collect(),
            added_tools: tagged(added, |kind| &kind.tools).map(|(name, kinds)| (words_of_name(&name), kinds)).collect(),
            read_only: read_only.iter().map(|name| (words_of_name(name), Kinds::NONE)).collect(),
        }
    }
}

impl Default for Lexicon {
    fn default() -> Lexicon {
        Lexicon::new(&BTreeMap::new(), &[])
    }
}

/// Gives the entries of one list of every kind, each with its kind.
fn tagged<T>(kinds: &BTreeMap<Kind, T>, list: fn(&T) -> &[String]) -> impl Iterator<Item = (String, Kinds)> {
    kinds.iter().flat_map(move |(kind, words)| list(words).iter().map(|word| (word.clone(), Kinds::from(*kind))))
}
