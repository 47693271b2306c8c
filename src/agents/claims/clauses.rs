//! Cuts an answer into the clauses that state something.

use super::lexicon::BUILT_IN;
use crate::agents::prose::{Sentence, sentences};

const MOST_TABLE_ROWS: usize = 100;

pub struct Clause<'a> {
    /// The sentence that it is part of, as the answer has it.
    pub sentence: &'a str,
    /// The number of that sentence, from 0.
    pub number: usize,
    /// Its words in lower case, without emphasis, quotations and words that only look like those of the lists.
    pub words: String,
    /// The same, with the words that only look like others.
    pub full_words: String,
    /// It follows another clause of its sentence.
    pub continues: bool,
    /// Its sentence is a condition, an instruction or a report of what someone else says.
    pub is_supposed: bool,
    pub is_listed: bool,
}

/// Gives the sentences that are neither questions nor plans.
pub fn statements(answer: &str) -> Vec<Sentence<'_>> {
    let mut is_wanted = false;
    let mut stated = Vec::new();
    for sentence in sentences(answer) {
        let is_heading = sentence.introduces || sentence.text.starts_with('#');
        let was_wanted = is_wanted && sentence.is_item;
        is_wanted = if is_heading { BUILT_IN.answers.plans.is_in(&sentence.plain) } else { was_wanted };
        // "Posted the plan:" introduces a plan, and is none itself.
        let is_plan = was_wanted || (is_wanted && sentence.text.starts_with('#'));
        if !sentence.is_question && !is_plan {
            stated.push(sentence);
        }
    }
    stated
}

/// Reads each row of a table as an item of a list.
fn table_rows(answer: &str) -> impl Iterator<Item = Sentence<'_>> {
    let outside_code = answer.split("```").step_by(2).flat_map(str::lines);
    let rows = outside_code.filter_map(|line| line.trim().strip_prefix('|')).take(MOST_TABLE_ROWS);
    rows.flat_map(sentences).map(|row| Sentence { is_item: true, plain: row.plain.replace('|', ":"), ..row })
}

/// Whether a sentence is a condition, an instruction or a report of what someone else says.
pub fn is_supposed(words: &str) -> bool {
    let start = words.trim_start_matches(|c: char| !c.is_alphabetic());
    BUILT_IN.answers.openers.starts(start) || BUILT_IN.answers.hearsay.is_in(words)
}

/// Whether the words keep a verb that follows them from stating a fact.
pub fn is_hedged(words: &str) -> bool {
    BUILT_IN.answers.hedges.is_in(&BUILT_IN.answers.lookalikes.blank(words))
}

/// Whether the words place what they say in another turn or another place, or under a condition.
pub fn is_of_another_turn(words: &str) -> bool {
    BUILT_IN.answers.elsewhere.is_in(words)
}

pub fn clauses(answer: &str) -> Vec<Clause<'_>> {
    let mut clauses = Vec::new();
    for (number, sentence) in statements(answer).into_iter().chain(table_rows(answer)).enumerate() {
        let words = sentence.words().replace(" but ", ";").replace(" - ", " : ").replace("<final>", "");
        let is_supposed = is_supposed(&words);
        for (index, part) in words.split([',', ';', '，', '；', '—', '但']).enumerate() {
            let full_words = part.trim().trim_end_matches(['.', '。', '!', '！']).to_owned();
            clauses.push(Clause {
                sentence: sentence.text,
                number,
                words: BUILT_IN.answers.lookalikes.blank(&full_words),
                full_words,
                continues: index > 0,
                is_supposed,
                is_listed: sentence.is_item,
            });
        }
    }
    clauses
}
