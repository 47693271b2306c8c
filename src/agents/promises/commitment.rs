//! Reads one sentence: whether it commits the speaker to anything, and on what that depends.

use super::rules::{Cue, Rules};
use crate::agents::prose::Sentence;

/// The marks that OpenClaw has a model put around its answer.
const ANSWER_MARKS: [&str; 3] = ["<final>", "</final>", "[[replytocurrent]]"];
/// A clause may open a sentence after this many bytes that say nothing of their own, such as "Hold on,".
const LONGEST_INTERJECTION: usize = 12;

/// How a clause commits, which decides where in a message it counts as a promise.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    /// "Let me check." It is narration unless the message stops there.
    Step,
    /// "I'll check." It is narration if much follows it.
    Intent,
    /// "I'll check tomorrow." The message itself cannot carry it out.
    Later,
    /// "From now on I'll check."
    Standing,
}

#[derive(Clone, Copy)]
pub struct Commitment {
    /// The index of the clause that commits.
    pub clause: usize,
    pub kind: Kind,
}

/// A sentence, ready to be matched against the rules of its language.
pub struct Statement<'a> {
    pub sentence: Sentence<'a>,
    pub words: String,
    pub rules: &'static Rules,
}

fn is_break(c: char) -> bool {
    matches!(c, ',' | ';' | '，' | '；' | '—' | '–' | '(' | '（' | '～')
}

/// Trims the spaces and the punctuation around a clause.
pub fn bare(clause: &str) -> &str {
    clause.trim_matches(|c: char| !c.is_alphanumeric() && c != '`')
}

/// Trims a clause like `bare`, but keeps a closing colon or ellipsis, which shows that something is to follow.
fn with_lead(clause: &str) -> &str {
    let clause = clause.trim_start_matches(|c: char| !c.is_alphanumeric() && c != '`');
    let end = bare(clause).len();
    let lead = [":", "：", "...", "…"].into_iter().find(|lead| clause[end..].starts_with(lead));
    &clause[..end + lead.map_or(0, str::len)]
}

/// Returns the place at which the clause with this index starts.
fn clause_start(text: &str, clause: usize) -> usize {
    let later_starts = text.match_indices(is_break).map(|(place, mark)| place + mark.len());
    std::iter::once(0).chain(later_starts).nth(clause).unwrap_or(text.len())
}

impl<'a> Statement<'a> {
    pub fn new(sentence: Sentence<'a>) -> Statement<'a> {
        let mut words = sentence.words();
        for mark in ANSWER_MARKS {
            words = words.replace(mark, "");
        }
        let rules = Rules::of(&words);
        Statement { sentence, words, rules }
    }

    pub fn has(&self, cue: Cue) -> bool {
        self.rules.finds(cue, &self.words)
    }

    pub fn clauses(&self) -> impl Iterator<Item = &str> {
        self.words.split(is_break)
    }

    /// Returns the sentence as it was written, from the clause onwards.
    pub fn text_from(&self, clause: usize) -> &'a str {
        &self.sentence.text[clause_start(&self.sentence.plain, clause)..]
    }

    /// Returns the words that may say when the clause is due. An earlier clause is left out unless it is about that:
    /// "It failed at 3, and I'll look into it" names no due time.
    pub fn timing(&self, clause: usize) -> &str {
        let is_fronted = |words: &str| self.rules.finds(Cue::Fronted, bare(words));
        let first = self.clauses().take(clause).position(is_fronted).unwrap_or(clause);
        &self.words[clause_start(&self.words, first)..]
    }

    /// Returns whether the sentence leaves the next move to the user.
    pub fn asks_user(&self) -> bool {
        (self.sentence.is_question || self.has(Cue::Asks)) && !self.rules.finds(Cue::Courtesies, bare(&self.words))
    }

    pub fn adds_nothing(&self) -> bool {
        let words = bare(&self.words);
        self.sentence.is_heading || words.is_empty() || self.rules.finds(Cue::Fillers, words)
    }

    /// Lists the clauses that commit, whatever they may depend on. Steps are looked for only if `may_be_step`.
    pub fn commitments(&self, may_be_step: bool) -> Vec<Commitment> {
        let mut found = Vec::new();
        if self.sentence.is_heading {
            return found;
        }
        for (clause, words) in self.clauses().enumerate() {
            let Some(kind) = self.kind_of(clause, words, may_be_step) else { continue };
            // A list item with no speaker is a plan, a feature or an instruction.
            let is_impersonal_item = self.sentence.is_item && !has_speaker(words);
            if !is_impersonal_item {
                found.push(Commitment { clause, kind });
            }
        }
        found
    }

    fn kind_of(&self, clause: usize, words: &str, may_be_step: bool) -> Option<Kind> {
        let rules = self.rules;
        let says = |cue: Cue| {
            let holds = |words: &str| {
                rules.finds(cue, words) && rules.finds(cue, rules.regex(Cue::Blanks).replace_all(words, " ").trim())
            };
            holds(bare(words)) || holds(with_lead(words))
        };
        if says(Cue::Intends) {
            let timing = self.timing(clause);
            if self.has(Cue::Standing) {
                return Some(Kind::Standing);
            }
            let is_later = rules.finds(Cue::Later, timing) && !rules.finds(Cue::Urgent, timing);
            return Some(if is_later && has_speaker(words) { Kind::Later } else { Kind::Intent });
        }
        if says(Cue::Reports) {
            return Some(Kind::Intent);
        }
        (may_be_step && says(Cue::Steps) && self.is_next_step(clause, words)).then_some(Kind::Step)
    }

    fn is_next_step(&self, clause: usize, words: &str) -> bool {
        let start = clause_start(&self.words, clause);
        // In "It rounds down, making the sum too small", the last clause only describes the first.
        let is_participle = words.is_ascii() && !has_speaker(words) && start > LONGEST_INTERJECTION;
        // What a colon or an ellipsis leads to has been delivered.
        let rest = self.words[start..].split(['(', '（']).next().unwrap_or_default();
        let mut continuations = [": ", "：", "…"].into_iter().filter_map(|lead| rest.split_once(lead));
        let is_delivered = continuations.any(|(_, after)| !bare(after).is_empty());
        // "Working on the guide — added two chapters" is the heading of a report.
        let opens_a_report = !has_speaker(words)
            && bare(words).is_ascii()
            && self.words[start..].split_once(['—', '–']).is_some_and(|(_, after)| !bare(after).is_empty());
        !is_participle && !is_delivered && !opens_a_report
    }

    /// Returns whether the clause is asked, offered on a condition, or reported as someone's words.
    pub fn is_conditional(&self, clause: usize) -> bool {
        // Of a question, only what comes before the asking can commit.
        if self.sentence.is_question && clause + 1 == self.clauses().count() {
            return true;
        }
        let rules = self.rules;
        let harmless = rules.regex(Cue::Harmless);
        let so_far = &self.words[..clause_start(&self.words, clause + 1)];
        rules.finds(Cue::Asks, so_far)
            || rules.finds(Cue::Conditions, &harmless.replace_all(so_far, " "))
            || rules.finds(Cue::Voids, &harmless.replace_all(&self.words, " "))
    }
}

pub fn has_speaker(clause: &str) -> bool {
    clause.contains('我') || clause.split(|c: char| !c.is_ascii_alphabetic()).any(|word| matches!(word, "i" | "me"))
}
