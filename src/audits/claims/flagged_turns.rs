//! All of a job's flagged turns. It decides which trouble is new, so that nothing is reported twice.

use std::collections::{BTreeMap, HashMap, HashSet};

use chrono::TimeDelta;

use super::{
    FlaggedTurn,
    false_claim::{FalseClaim, may_hold_quotation},
    flagged_turn::Flag,
};
use crate::{
    agents::{claims::Lexicon, transcripts::Turn},
    audits::{Memory, Past},
    model::{Language, Time},
};

/// Beyond this many, the turn that matters least is forgotten.
const MAX_FLAGGED: usize = 1000;
/// Nobody is reminded of a false claim, so one that goes on being made is reported anew after this long.
const COUNT_REPEATS_FOR: TimeDelta = TimeDelta::hours(24);
/// This is enough for a cron job that runs every minute.
const MAX_REPEATS: usize = 1500;

/// Where a turn stands among the others.
pub(super) struct Placement {
    pub id: String,
    pub conversation: String,
    pub ended_at: Time,
    /// The subjects whose alerts the turn's request quotes.
    pub handed_back: Vec<String>,
    /// One of our alerts started the turn, about whatever subject.
    pub answers_an_alert: bool,
}

#[derive(Default)]
pub(super) struct FlaggedTurns {
    by_subject: BTreeMap<String, FlaggedTurn>,
    /// The subject under which each turn is counted, by the turn's id.
    subjects: HashMap<String, String>,
    dismissed: HashSet<String>,
    /// The subjects that this run has added. They have raised no alert yet.
    unreported: HashSet<String>,
}

impl FlaggedTurns {
    pub fn recall(past: &dyn Past) -> FlaggedTurns {
        let mut turns = FlaggedTurns::default();
        for (subject, memory) in past.subjects() {
            let Memory::Turn(flagged) = memory else { continue };
            turns.insert(subject, FlaggedTurn::clone(flagged));
            if past.is_dismissed(subject) {
                turns.dismissed.insert(subject.to_owned());
            }
        }
        turns
    }

    pub fn into_subjects(self) -> BTreeMap<String, FlaggedTurn> {
        self.by_subject
    }

    /// Lists the subjects that a request quotes, by their ids or by their summaries.
    pub fn quoted_in(&self, request: &str, language: Language) -> Vec<String> {
        let words = request.split(|c: char| !c.is_ascii_hexdigit());
        let mut quoted: Vec<String> =
            words.filter(|word| self.by_subject.contains_key(*word)).map(str::to_owned).collect();
        if quoted.is_empty() && may_hold_quotation(request) {
            for (subject, flagged) in &self.by_subject {
                if flagged.claims().iter().any(|claim| request.contains(&claim.quotation(&flagged.owner, language))) {
                    quoted.push(subject.clone());
                }
            }
        }
        quoted
    }

    /// Closes the earlier claims that a turn has made true. `own_claims` are the false ones that it makes itself.
    pub fn make_good(&mut self, turn: &Turn, place: &Placement, own_claims: &[FalseClaim], lexicon: &Lexicon) {
        let own_subject = self.subjects.get(&place.id);
        for (subject, flagged) in &mut self.by_subject {
            let is_related = flagged.conversation == place.conversation || place.handed_back.contains(subject);
            if !is_related || self.dismissed.contains(subject) {
                continue;
            }
            for claim in flagged.claims_mut().iter_mut().filter(|claim| claim.is_open()) {
                // Two turns can have one time, but a turn that is read again does not come after itself.
                let is_later =
                    place.ended_at > claim.said_at || (place.ended_at == claim.said_at && own_subject != Some(subject));
                let is_repeated = own_claims.iter().any(|own| own.is_same_as(claim));
                if is_later && !is_repeated && claim.remedy.is_met_by(turn, lexicon) {
                    claim.made_good_at = Some(place.ended_at);
                }
            }
        }
    }

    /// Records the trouble of the turn with this id: under a subject of its own, unless one has it already.
    pub fn add(&mut self, id: &str, new: FlaggedTurn, place: &Placement) {
        let known = self.subjects.get(id).cloned();
        let is_new_turn = known.is_none();
        let subject = known.or_else(|| self.repeated_by(&new, place));
        if let Some(subject) = subject
            && let Some(earlier) = self.by_subject.get_mut(&subject)
        {
            earlier.absorb(new);
            if is_new_turn && earlier.repeats.len() < MAX_REPEATS {
                earlier.repeats.push(id.to_owned());
                self.subjects.insert(id.to_owned(), subject);
            }
        } else {
            self.make_room();
            self.insert(id, new);
            self.unreported.insert(id.to_owned());
        }
    }

    /// Finds the subject whose trouble a new turn only continues.
    ///
    /// A false claim in answer to an alert joins that alert's subject. As a subject of its own it would be handed back
    /// in its turn, without end.
    fn repeated_by(&self, new: &FlaggedTurn, place: &Placement) -> Option<String> {
        let has_claims = matches!(new.flag, Flag::FalseClaims(_));
        let is_continued = |subject: &String, earlier: &FlaggedTurn| {
            let can_take_claims = has_claims && earlier.has_open_claims();
            if can_take_claims && place.handed_back.contains(subject) {
                return true;
            }
            let is_recent = (new.ended_at - earlier.ended_at).abs() < COUNT_REPEATS_FOR;
            earlier.conversation == new.conversation
                && is_recent
                && earlier.repeats.len() < MAX_REPEATS
                && (earlier.has_trouble_of(new) || (can_take_claims && place.answers_an_alert))
        };
        let mut undismissed = self.by_subject.iter().filter(|(subject, _)| !self.dismissed.contains(*subject));
        undismissed.find(|(subject, earlier)| is_continued(subject, earlier)).map(|(subject, _)| subject.clone())
    }

    fn insert(&mut self, subject: &str, flagged: FlaggedTurn) {
        self.subjects.insert(subject.to_owned(), subject.to_owned());
        for id in &flagged.repeats {
            self.subjects.insert(id.clone(), subject.to_owned());
        }
        self.by_subject.insert(subject.to_owned(), flagged);
    }

    /// Forgets the oldest turns until there is room for another. One with an open incident goes only if all have one,
    /// and never before its alert, so a single run may keep more than `MAX_FLAGGED`.
    fn make_room(&mut self) {
        while self.by_subject.len() >= MAX_FLAGGED {
            let is_open = |subject: &String, flagged: &FlaggedTurn| {
                flagged.has_open_claims() && !self.dismissed.contains(subject)
            };
            let may_go = |(subject, flagged): &(&String, &FlaggedTurn)| {
                !(self.unreported.contains(*subject) && is_open(subject, flagged))
            };
            let candidates = self.by_subject.iter().filter(may_go);
            let least = candidates.min_by_key(|(subject, flagged)| (is_open(subject, flagged), flagged.changed_at()));
            let Some(subject) = least.map(|(subject, _)| subject.clone()) else { return };
            self.by_subject.remove(&subject);
            self.subjects.retain(|_, counted_under| *counted_under != subject);
        }
    }
}
