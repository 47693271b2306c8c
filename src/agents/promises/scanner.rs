//! Finds the promises in the words on which a turn ended.

use std::{collections::BTreeMap, sync::LazyLock};

use regex::{Regex, RegexBuilder};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    agents::{
        prose::{Sentence, sentences},
        transcripts::{Topic, Vocabulary, is_han},
    },
    model::{setting::List, text::excerpt},
};

const MOST_PER_TURN: usize = 5;
/// This many bytes say nothing of their own: "Hold on," before a clause, or "Thanks!" after it.
const PLEASANTRY: usize = 12;

/// One language's section of `config/promises.toml`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RulePatterns {
    words: BTreeMap<String, String>,
    introduces: Vec<String>,
    voids: Vec<String>,
    conditions: Vec<String>,
    blanks: Vec<String>,
    commits: Vec<String>,
    closes: Vec<String>,
    fragments: Vec<String>,
    awaits: Vec<String>,
    defers: Vec<String>,
    urgent: Vec<String>,
    tells: Vec<String>,
    at_once: Vec<String>,
    standing: Vec<String>,
}

/// A rule is compiled on first use: the hook has no time to spare, and most messages need few of them.
type Lazy = LazyLock<Regex, Box<dyn FnOnce() -> Regex + Send>>;

struct Rules {
    introduces: Lazy,
    voids: Lazy,
    conditions: Lazy,
    blanks: Lazy,
    commits: Lazy,
    closes: Lazy,
    fragments: Lazy,
    awaits: Lazy,
    defers: Lazy,
    urgent: Lazy,
    tells: Lazy,
    at_once: Lazy,
    standing: Lazy,
}

impl From<RulePatterns> for Rules {
    fn from(written: RulePatterns) -> Rules {
        let any_of = |patterns: &[String]| -> Lazy {
            let mut pattern = patterns.iter().map(|pattern| format!("(?:{pattern})")).collect::<Vec<_>>().join("|");
            // Twice, because a word may be made of others.
            for (name, word) in written.words.iter().chain(&written.words) {
                pattern = pattern.replace(&format!("<{name}>"), &format!("(?:{word})"));
            }
            LazyLock::new(Box::new(move || {
                Regex::new(&pattern.replace(r"\b", r"(?-u:\b)")).expect("a test compiles it")
            }))
        };
        Rules {
            introduces: any_of(&written.introduces),
            voids: any_of(&written.voids),
            conditions: any_of(&written.conditions),
            blanks: any_of(&written.blanks),
            commits: any_of(&written.commits),
            closes: any_of(&written.closes),
            fragments: any_of(&written.fragments),
            defers: any_of(&written.defers),
            awaits: any_of(&written.awaits),
            urgent: any_of(&written.urgent),
            tells: any_of(&written.tells),
            at_once: any_of(&written.at_once),
            standing: any_of(&written.standing),
        }
    }
}

fn rules_for(words: &str) -> &'static Rules {
    static RULES: LazyLock<BTreeMap<String, Rules>> = LazyLock::new(|| {
        let written: BTreeMap<String, RulePatterns> =
            toml::from_str(include_str!("../../../config/promises.toml")).expect("a test reads it");
        written.into_iter().map(|(language, rules)| (language, rules.into())).collect()
    });
    &RULES[if words.contains(is_han) { "zh" } else { "en" }]
}

/// A regular expression, matched in any letter case.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Phrase(#[schemars(with = "String")] Regex);

impl TryFrom<String> for Phrase {
    type Error = String;

    fn try_from(text: String) -> Result<Phrase, String> {
        let built = RegexBuilder::new(&text).case_insensitive(true).build();
        let why = |error: regex::Error| error.to_string().lines().last().unwrap_or_default().replace("error: ", "");
        match built.map_err(|error| format!("`{text}` is not a regular expression: {}", why(error)))? {
            regex if regex.is_match("") => Err(format!("`{text}` matches every sentence")),
            regex => Ok(Phrase(regex)),
        }
    }
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Scanner {
    /// Regular expressions for more sentences that are promises.
    patterns: List<Phrase>,
    /// Regular expressions for sentences that are not.
    ignore: List<Phrase>,
}

/// A promise that was found in a message.
#[derive(Debug)]
pub struct FoundPromise {
    /// The whole sentence.
    pub text: String,
    /// The sentence from the clause that commits onwards.
    pub action: String,
    pub is_at_once: bool,
    /// The promise is due at once, whatever other time it mentions.
    pub is_urgent: bool,
    /// The promise is to remind, watch or report.
    pub is_to_tell: bool,
    pub is_standing: bool,
    pub topic: Topic,
}

fn is_break(c: char) -> bool {
    matches!(c, ',' | ';' | '，' | '；' | '—' | '–' | '(' | '（' | '…' | '～')
}

/// Returns the sentence from the clause with this index onwards.
fn from_clause<'a>(sentence: &Sentence<'a>, index: usize) -> &'a str {
    let later_starts = sentence.plain.match_indices(is_break).map(|(place, mark)| place + mark.len());
    let start = std::iter::once(0).chain(later_starts).nth(index).unwrap_or(0);
    &sentence.text[start..]
}

/// Trims the spaces and the punctuation around a clause.
fn bare(clause: &str) -> &str {
    clause.trim_matches(|c: char| !c.is_alphanumeric() && c != '`')
}

impl Scanner {
    /// Returns the index of the sentence's first clause that commits.
    fn commitment(&self, sentence: &Sentence<'_>, is_last: bool) -> Option<usize> {
        let words = sentence.words();
        let rules = rules_for(&words);
        if self.ignore.iter().any(|Phrase(ignored)| ignored.is_match(sentence.text)) {
            return None;
        }
        let is_added = |clause: &str| self.patterns.iter().any(|Phrase(added)| added.is_match(clause));
        let clauses: Vec<&str> = words.split(is_break).collect();
        let commits = |number: usize| {
            let clause = bare(clauses[number]);
            // What a colon or an ellipsis leads to has been delivered.
            let leads_on = || words.split_once([':', '：', '…']).is_some_and(|(_, rest)| !bare(rest).is_empty());
            let is_said = |clause: &str| {
                let opens = clauses[..number].iter().map(|clause| clause.len()).sum::<usize>() <= PLEASANTRY;
                let closes = || rules.closes.is_match(clause) || (opens && rules.fragments.is_match(clause));
                rules.commits.is_match(clause) || (is_last && closes() && !leads_on())
            };
            is_said(clause) && is_said(bare(&rules.blanks.replace_all(clause, " ")))
        };
        // Of a question, only what comes before the asking can commit.
        let stated = clauses.len() - usize::from(sentence.is_question);
        let number = match (0..stated).find(|&number| commits(number)) {
            Some(number) => number,
            None if is_added(&words) => clauses.iter().position(|clause| is_added(clause)).unwrap_or(0),
            None => return None,
        };
        if number >= stated {
            return None;
        }

        let end = clauses[number].as_ptr().addr() + clauses[number].len() - words.as_ptr().addr();
        let is_conditional = rules.conditions.find(&words).is_some_and(|condition| condition.start() < end);
        (!is_conditional && !rules.voids.is_match(&words)).then_some(number)
    }

    /// Lists the distinct promises in a message.
    pub fn scan(&self, message: &str) -> Vec<FoundPromise> {
        let mut found: Vec<FoundPromise> = Vec::new();
        for sentence in sentences(message) {
            let words = sentence.words();
            let rules = rules_for(&words);
            if sentence.introduces && sentence.following > 0 && rules.introduces.is_match(bare(&words)) {
                break;
            }

            // A sentence that leaves the next step to the user withdraws the promises before it.
            let withdraws = if sentence.is_question { &rules.awaits } else { &rules.defers };
            if !found.is_empty() && withdraws.is_match(bare(&words)) {
                found.clear();
            }

            let most_following = if sentence.introduces { 0 } else { PLEASANTRY };
            let is_last = sentence.following <= most_following;
            let Some(clause) = self.commitment(&sentence, is_last) else { continue };
            let action = from_clause(&sentence, clause);
            found.push(FoundPromise {
                text: excerpt(sentence.text.trim_start_matches([' ', '-', '*', '#']), 300),
                action: excerpt(bare(action), 200),
                is_at_once: rules.at_once.is_match(&words),
                is_urgent: rules.urgent.is_match(&words),
                is_to_tell: rules.tells.is_match(&words),
                is_standing: rules.standing.is_match(&words),
                topic: Topic::of(sentence.text),
            });
        }
        distinct(found)
    }
}

/// "On it. I'll send the report tonight." is one promise, and the sentence that says most stands for it.
fn distinct(mut found: Vec<FoundPromise>) -> Vec<FoundPromise> {
    let is_at_once = found.iter().any(|spoken| spoken.is_at_once && spoken.topic.is_empty());
    if found.iter().any(|spoken| !spoken.topic.is_empty()) {
        found.retain(|spoken| !spoken.topic.is_empty());
    } else {
        found.drain(..found.len().saturating_sub(1));
    }
    if let Some(first) = found.first_mut() {
        first.is_at_once |= is_at_once;
    }

    let mut kept: Vec<FoundPromise> = Vec::new();
    for spoken in found {
        let repeats = |earlier: &FoundPromise| spoken.topic.is_within(&Vocabulary::of(&earlier.topic, []));
        if kept.len() < MOST_PER_TURN && !kept.iter().any(repeats) {
            kept.push(spoken);
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::settings;

    fn actions(scanner: &Scanner, message: &str) -> Vec<String> {
        scanner.scan(message).into_iter().map(|spoken| spoken.action).collect()
    }

    #[test]
    fn each_commitment_is_found_once() {
        let of = |message| actions(&Scanner::default(), message);
        assert_eq!(of("On it. Sorry, I'll send the report tonight."), ["I'll send the report tonight"]);
        assert_eq!(
            of("I'll rotate the key. I'll update the wiki. I'll rotate it."),
            ["I'll rotate the key", "I'll update the wiki"]
        );
        assert_eq!(of("1. I'll add the column.\n2. I'll fill it.\n\nShall I proceed?"), [""; 0]);
        assert_eq!(of("I'll add a cache. Say go and I'll start."), [""; 0]);
        assert_eq!(of("我会先加字段。可以吗？"), [""; 0]);
        assert!(Scanner::default().scan("好的，马上处理。稍后告诉你结果。")[0].is_at_once);
        assert_eq!(of("好的，马上处理。"), ["马上处理"]);
        assert_eq!(of("Let me check the sum. It is 204, as you said, so nothing needs to change."), [""; 0]);
    }

    #[test]
    fn a_job_adds_patterns_and_exceptions() {
        let scanner: Scanner = settings("patterns = ['je vais']\nignore = 'keep you posted'");
        assert_eq!(actions(&scanner, "Bien, Je vais vérifier. I'll keep you posted."), ["Je vais vérifier"]);
        assert_eq!(actions(&scanner, "Il a dit \"je vais vérifier\". Je vais vérifier ?"), [""; 0]);
    }

    #[test]
    fn the_labelled_messages_are_told_apart() {
        for (set, lines) in [
            ("development", include_str!("../../../tests/promises/development.jsonl")),
            ("held-out", include_str!("../../../tests/promises/held-out.jsonl")),
        ] {
            let cases: Vec<serde_json::Value> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
            for language in ["en", "zh"] {
                let count = |label: bool, flagged: bool| {
                    let is_flagged =
                        |case: &serde_json::Value| !Scanner::default().scan(case["text"].as_str().unwrap()).is_empty();
                    let counted = cases.iter().filter(|case| {
                        case["lang"] == language && case["promise"] == label && is_flagged(case) == flagged
                    });
                    counted.count() as f64
                };
                let found = count(true, true);
                let precision = found / (found + count(false, true));
                let recall = found / (found + count(true, false));
                println!("{set}, {language}: precision {precision:.3}, recall {recall:.3}");
                assert!(precision >= 0.9 && recall >= 0.8, "{set}, {language}: {precision}, {recall}");
            }
        }
    }
}
