//! What a turn's request asks for.

use super::{
    clauses::{is_hedged, is_of_another_turn},
    kind::Kinds,
    lexicon::{Act, BUILT_IN, Lexicon},
};
use crate::agents::prose::sentences;

/// A request of more characters is a brief or a document, in which a verb need not be an order.
const LONGEST_ORDER: usize = 400;

#[derive(Debug, Default)]
pub struct Request {
    /// The actions that it asks for.
    pub actions: Vec<(Kinds, Option<Act>)>,
    /// It asks a question, or how things stand.
    pub is_inquiry: bool,
    /// It is the runtime's notice of work that was done elsewhere.
    pub is_notice: bool,
}

/// Leaves out what a gateway puts around the user's words: blocks of metadata, notes in brackets, and instructions.
fn own_words(request: &str) -> &str {
    let is_wrapped = request.contains("(untrusted metadata)");
    let words = if is_wrapped { request.rsplit("```").next().unwrap_or(request) } else { request };
    let mut words = words.trim();
    while let Some((_, rest)) = words.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        words = rest.trim_start();
    }
    let trailers = BUILT_IN.requests.trailers.find(words);
    if let Some(trailer) = trailers.iter().find(|trailer| words[..trailer.place.start].ends_with('\n')) {
        words = words[..trailer.place.start].trim_end();
    }
    words.rsplit_once("\n[").filter(|_| words.ends_with(']')).map_or(words, |(before, _)| before)
}

impl Request {
    pub fn read(text: &str, lexicon: &Lexicon) -> Request {
        let lists = &BUILT_IN.requests;
        let words = own_words(text);
        let mut request = Request { is_notice: lists.notices.is_in(text), ..Request::default() };
        request.is_inquiry = !words.contains(char::is_alphanumeric) && words.contains(['?', '？']);
        let is_order = words.chars().count() <= LONGEST_ORDER;
        for sentence in sentences(words) {
            let said = BUILT_IN.answers.lookalikes.blank(&sentence.words());
            let is_question = sentence.is_question || said.trim_end().ends_with(['么', '没']);
            if lists.recaps.is_in(&said) || (is_question && !lists.polite.is_in(&said)) {
                request.is_inquiry = true;
            } else if is_order {
                request.add_actions(&lists.polite.blank(&said), lexicon);
            }
        }
        request
    }

    fn add_actions(&mut self, sentence: &str, lexicon: &Lexicon) {
        if is_of_another_turn(sentence) {
            return;
        }
        for clause in sentence.split([',', ';', '，', '；']) {
            for verb in lexicon.requests.find(clause) {
                let before = clause[..verb.place.start].trim_end();
                let is_ordered = !clause[verb.place.clone()].is_ascii()
                    || !before.contains(char::is_alphabetic)
                    || BUILT_IN.requests.leads.ends(before);
                if is_ordered && !is_hedged(before) {
                    self.actions.push((verb.kinds, BUILT_IN.act_in(&clause[verb.place])));
                }
            }
        }
    }

    /// Whether it asks for work of one of these kinds by name, rather than with a general verb such as 修复.
    pub fn asks_for(&self, kinds: Kinds) -> bool {
        self.actions.iter().any(|(asked, _)| *asked != Kinds::ACTIONS && asked.overlaps(kinds))
    }
}
