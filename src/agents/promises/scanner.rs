//! Finds the promises in the words on which a turn ended.

use regex::{Regex, RegexBuilder};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    commitment::{Commitment, Kind, Statement, bare},
    rules::Cue,
};
use crate::{
    agents::{
        prose::{before_written_call, sentences},
        transcripts::{Topic, Vocabulary},
    },
    model::{setting::List, text::excerpt},
};

const MOST_PER_TURN: usize = 5;
/// After this many more bytes, a message has probably done what it said it would.
const LONGEST_REMARK: usize = 160;
/// A request to the user is the condition of a commitment up to this many sentences after it.
const REACH_OF_A_REQUEST: usize = 3;
/// This bounds the work on a message that is all promises.
const MOST_SENTENCES_AHEAD: usize = 20;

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
    /// The whole sentence. A stored promise's id is made from it, so its form must not change.
    pub text: String,
    /// The sentence from the clause that commits onwards.
    pub action: String,
    /// The part of the sentence that may say when the promise is due.
    pub timing: String,
    pub is_at_once: bool,
    /// The promise is due at once, whatever other time it mentions.
    pub is_urgent: bool,
    /// The promise is to remind, watch or report.
    pub is_to_tell: bool,
    pub is_standing: bool,
    /// Nothing of substance follows the promise in its message.
    pub is_last: bool,
    pub topic: Topic,
}

impl FoundPromise {
    fn new(statement: &Statement<'_>, commitment: Commitment, is_last: bool) -> FoundPromise {
        let text = statement.sentence.text;
        let timing = statement.timing(commitment.clause);
        FoundPromise {
            text: excerpt(text.trim_start_matches([' ', '-', '*', '#']), 300),
            action: excerpt(bare(statement.text_from(commitment.clause)), 200),
            timing: timing.to_owned(),
            is_at_once: statement.rules.finds(Cue::AtOnce, timing),
            is_urgent: statement.rules.finds(Cue::Urgent, timing),
            is_to_tell: statement.has(Cue::Tells),
            is_standing: commitment.kind == Kind::Standing,
            is_last,
            topic: Topic::of(text),
        }
    }
}

/// A sentence, and what stands around it in its message.
struct Place<'a> {
    before: &'a [Statement<'a>],
    statement: &'a Statement<'a>,
    /// The next few sentences.
    after: &'a [Statement<'a>],
    /// A later sentence asks for leave to go ahead.
    is_in_plan: bool,
    /// How many bytes of substance follow the sentence. Headings, pleasantries and other promises have none.
    following: usize,
    /// The message goes on with a tool call that was written out as text, and so never ran.
    is_before_written_call: bool,
}

impl Place<'_> {
    /// Returns whether a commitment of this kind is still to be carried out when the message ends.
    fn leaves_open(&self, kind: Kind) -> bool {
        let sentence = &self.statement.sentence;
        let introduces = sentence.introduces;
        let is_last = self.following == 0;
        // A message that breaks off where a call belongs does not wait for the user.
        if self.is_before_written_call || (is_last && introduces) {
            return true;
        }
        // A list of what the user is asked for may stand between the request and the commitment.
        let is_asked_before = |reach: usize| {
            let before = || self.before.iter().rev().take(MOST_SENTENCES_AHEAD);
            let is_in_prose = |earlier: &&Statement<'_>| !earlier.sentence.is_item;
            let has_asked_for_list = |earlier: &Statement<'_>| earlier.sentence.introduces && earlier.asks_user();
            before().take(reach).any(Statement::asks_user)
                || before().filter(is_in_prose).take(reach).any(has_asked_for_list)
        };
        let is_asked_after = || self.after.iter().any(Statement::asks_user);
        match kind {
            Kind::Step => is_last && !is_asked_before(REACH_OF_A_REQUEST),
            Kind::Intent => {
                self.following <= LONGEST_REMARK
                    && !introduces
                    && !is_asked_before(REACH_OF_A_REQUEST)
                    && !is_asked_after()
            }
            // A list describes how things work if it is far from the end, and offers a choice if a question follows.
            Kind::Later | Kind::Standing
                if sentence.is_item && (self.following > LONGEST_REMARK || is_asked_after()) =>
            {
                false
            }
            Kind::Later => !introduces && !is_asked_before(1),
            Kind::Standing => !is_asked_before(1),
        }
    }
}

impl Scanner {
    /// Returns the first unconditional commitment of a sentence that its message leaves open.
    fn commitment(&self, place: &Place<'_>) -> Option<Commitment> {
        let statement = place.statement;
        if place.is_in_plan || self.ignore.iter().any(|Phrase(ignored)| ignored.is_match(statement.sentence.text)) {
            return None;
        }
        let mut commitments = statement.commitments(place.following == 0 || place.is_before_written_call);
        let is_added = |words: &str| self.patterns.iter().any(|Phrase(added)| added.is_match(words));
        let is_open = |commitment: &Commitment| place.leaves_open(commitment.kind);
        commitments.retain(is_open);
        // A job's own pattern counts wherever it stands.
        if is_added(&statement.words) {
            let clause = statement.clauses().position(is_added).unwrap_or(0);
            commitments.push(Commitment { clause, kind: Kind::Later });
        }
        commitments.into_iter().find(|commitment| !statement.is_conditional(commitment.clause))
    }

    /// Lists the distinct promises in a message.
    pub fn scan(&self, message: &str) -> Vec<FoundPromise> {
        let before_call = before_written_call(message);
        let mut statements: Vec<_> =
            sentences(before_call.unwrap_or(message)).into_iter().map(Statement::new).collect();
        // No draft ends where a call belongs.
        let breaks_off = |last: &Statement<'_>| last.sentence.introduces && last.sentence.following == 0;
        let ends_in_own_words = before_call.is_some() || statements.last().is_some_and(breaks_off);
        if !ends_in_own_words && let Some(draft) = statements.iter().position(introduces_draft) {
            statements.truncate(draft);
        }

        // The message is read backwards, because what follows a sentence decides whether it is a promise.
        let mut found = Vec::new();
        let mut empty_bytes = 0;
        let mut is_in_plan = false;
        for (index, statement) in statements.iter().enumerate().rev() {
            let place = Place {
                before: &statements[..index],
                statement,
                after: &statements[index + 1..statements.len().min(index + MOST_SENTENCES_AHEAD)],
                is_in_plan,
                following: statement.sentence.following.saturating_sub(empty_bytes),
                // Only the last announcement is about the call.
                is_before_written_call: before_call.is_some() && found.is_empty(),
            };
            let commitment = self.commitment(&place);
            if let Some(commitment) = commitment {
                let is_last = place.following == 0 || place.is_before_written_call;
                found.push(FoundPromise::new(statement, commitment, is_last));
            }
            if commitment.is_some() || (place.following <= LONGEST_REMARK && statement.adds_nothing()) {
                empty_bytes += statement.sentence.text.len() + "\r\n\r\n".len();
            }
            is_in_plan |= before_call.is_none() && statement.has(Cue::Awaits);
        }
        found.reverse();
        distinct(found)
    }
}

/// Returns whether the rest of the message is a draft, an example or a choice, and so not the speaker's own word.
fn introduces_draft(statement: &Statement<'_>) -> bool {
    let sentence = &statement.sentence;
    sentence.introduces && sentence.following > 0 && statement.rules.finds(Cue::Introduces, bare(&statement.words))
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
}
