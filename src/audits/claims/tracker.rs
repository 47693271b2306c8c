//! One run of a `claims` job: each new turn is checked, and may make good the false claims of earlier ones.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};

use super::{
    Claims, FlaggedTurn,
    false_claim::FalseClaim,
    flagged_turn::{Flag, Gap, UNREADABLE_TURN},
    flagged_turns::{FlaggedTurns, Placement},
    origin::{Origin, turn_id},
    settings::Basis,
};
use crate::{
    agents::{
        claims::{History, Lexicon},
        review::{self, Case, Problem},
        transcripts::{Delivery, Scanned, Turn},
    },
    audits::{
        Context, Memory, Outcome, Past,
        item::Item,
        memory::StreamPosition,
        stream::{self, FileCheck, StreamRule, StreamRun, TURN_SETTLES_AFTER},
    },
    expr::Record,
    model::Time,
};

/// The files of an older turn are not judged, because they may have been moved or deleted for good reasons since.
/// This leaves room for a turn to settle, and then for a run.
const JUDGE_FILES_WITHIN: TimeDelta = TimeDelta::minutes(10);
/// Each turn whose files are to be judged is held in memory until the scan is over.
const MAX_FILE_CHECKS: usize = 32;
/// Beyond this many conversations, the one that has been idle for longest is forgotten.
const MAX_THREADS: usize = 2000;

/// What is remembered about one conversation. It holds none of its text. It is stored, so fields are only ever added.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Thread {
    history: History,
    last_ended_at: Time,
    /// How many of its turns have held up.
    sound_turns: u64,
}

/// A job's flagged turns and conversations, while a run reads the new turns.
struct ClaimTracker<'a> {
    rule: &'a Claims,
    context: &'a Context,
    lexicon: &'a Lexicon,
    /// Where the previous run stopped reading.
    start: Arc<StreamPosition>,
    flagged: FlaggedTurns,
    /// By conversation.
    threads: BTreeMap<String, Thread>,
    /// The last turn of each conversation, if it has only just ended.
    file_checks: BTreeMap<String, FileCheck>,
    /// Why the job's `where` or `fields` could not be evaluated for a turn.
    expression_error: Option<String>,
}

impl StreamRule for Claims {
    fn delivery(&self) -> Delivery {
        Delivery::WholeTurns
    }

    fn open<'a>(&'a self, past: &dyn Past, context: &'a Context, lexicon: &'a Lexicon) -> Box<dyn StreamRun + 'a> {
        let start = StreamPosition::resume(past, self.lookback(), context.now);
        Box::new(ClaimTracker {
            rule: self,
            context,
            lexicon,
            flagged: FlaggedTurns::recall(past),
            threads: start.threads.clone(),
            start,
            file_checks: BTreeMap::new(),
            expression_error: None,
        })
    }
}

impl StreamRun for ClaimTracker<'_> {
    fn start(&self) -> Arc<StreamPosition> {
        self.start.clone()
    }

    fn settled_before(&self) -> Time {
        self.context.now - TURN_SETTLES_AFTER
    }

    fn take(&mut self, turn: &Turn, changed_at: Time) {
        let place = self.place(turn, changed_at);
        let thread = self.threads.get(&place.conversation);
        // A copy of a transcript brings old turns again, and the history has moved on since those.
        let is_out_of_order = thread.is_some_and(|thread| place.ended_at < thread.last_ended_at);
        // A chat remembers across a reset of its session. A cron job's run does not.
        let starts_afresh = turn.is_first && (thread.is_none() || Origin::of(&turn.request) != Origin::Chat);
        let history = match thread {
            _ if is_out_of_order => History::unknown(),
            _ if starts_afresh => History::at_start(),
            Some(thread) => thread.history.clone(),
            None => History::unknown(),
        };

        let is_sound = place.ended_at >= self.start.horizon && self.check(turn, &place, &history);
        if !is_out_of_order {
            self.plan_file_check(turn, &place, &history);
            self.continue_thread(turn, place, history, is_sound);
        }
    }

    fn file_checks(&mut self) -> Vec<FileCheck> {
        std::mem::take(&mut self.file_checks).into_values().collect()
    }

    fn take_file_check(&mut self, check: &FileCheck, found: Result<Vec<Problem>, String>) {
        let turn = &check.turn;
        let place = self.place(turn, check.ended_at);
        match found {
            Ok(mut problems) => {
                // The other rules were applied when the turn was read.
                problems.retain(|problem| Basis::of(problem.rule) == Some(Basis::Files));
                let claims = self.false_claims(problems, turn, &place);
                self.flag_claims(claims, turn, &place);
            }
            Err(cause) => self.flag_gap(Gap::Folder(self.context.redactor.redact(&cause).into_owned()), turn, &place),
        }
    }

    fn judge(self: Box<Self>, scanned: Scanned, past: &dyn Past) -> Outcome {
        let ClaimTracker { rule, context, start, flagged, mut threads, expression_error, .. } = *self;
        if let Some(cause) = expression_error {
            return stream::stay_put(scanned, cause, context);
        }

        let trouble = stream::scan_trouble(&scanned, context);
        let mut position = start.advance(scanned.cursors, trouble.is_none(), rule.lookback(), context.now);
        threads.retain(|_, thread| thread.last_ended_at >= position.horizon);

        let mut outcome = Outcome { trouble, is_complete: true, ..Outcome::default() };
        // A turn that holds up is no subject. It is counted, so that one unreadable turn does not make the job look
        // as if it verified nothing.
        outcome.carried_over.pass = threads.values().map(|thread| thread.sound_turns).sum();
        position.threads = threads;
        outcome.memory = Some(Memory::Reading(position.into()));

        for (subject, mut turn) in flagged.into_subjects() {
            if let Flag::FalseClaims(claims) = &mut turn.flag {
                claims.retain(|claim| rule.counts(claim.rule));
                if claims.is_empty() {
                    outcome.excluded.insert(subject);
                    continue;
                }
            }
            // No scan brings back a turn from before the horizon, so a closed one need not be remembered beyond it.
            let is_closed = !turn.has_open_claims() || past.is_dismissed(&subject);
            if is_closed && turn.changed_at() < start.horizon {
                continue;
            }
            match turn.finding(&subject, context) {
                Some(finding) => outcome.add(finding, Some(Memory::Turn(turn.into()))),
                None => {
                    outcome.unjudged.insert(subject);
                }
            }
        }
        outcome
    }
}

impl ClaimTracker<'_> {
    fn place(&self, turn: &Turn, changed_at: Time) -> Placement {
        let origin = Origin::of(&turn.request);
        Placement {
            id: turn_id(turn),
            conversation: self.context.redactor.redact(&origin.conversation(turn)).into_owned(),
            // A clock that runs ahead must not make all later turns look earlier.
            ended_at: turn.active_at.unwrap_or(changed_at).min(self.context.now),
            handed_back: self.flagged.quoted_in(&turn.request, self.context.language),
            answers_an_alert: origin == Origin::Alert,
        }
    }

    /// Applies the rules that need only the transcript. Returns whether the turn has an answer that holds up.
    fn check(&mut self, turn: &Turn, place: &Placement, history: &History) -> bool {
        if turn.is_damaged {
            // The lost line may be the retry that worked, or the answer itself. So the turn proves nothing either way.
            self.flag_gap(Gap::DamagedLine, turn, place);
            return false;
        }

        let has_answer = !turn.answer.trim().is_empty();
        let case = Case {
            turn,
            history,
            lexicon: self.lexicon,
            folder: None,
            before: None,
            transcript: None,
            language: self.context.language,
        };
        let problems = if has_answer { review::check(&case) } else { Vec::new() };
        let claims = self.false_claims(problems, turn, place);
        if !turn.calls.is_empty() {
            self.flagged.make_good(turn, place, &claims, self.lexicon);
        }

        let has_no_problem = has_answer && claims.is_empty();
        if has_no_problem && !turn.is_whole && !turn.calls.is_empty() {
            self.flag_gap(Gap::Beginning, turn, place);
        }
        self.flag_claims(claims, turn, place);
        has_no_problem && turn.is_whole
    }

    fn false_claims(&self, problems: Vec<Problem>, turn: &Turn, place: &Placement) -> Vec<FalseClaim> {
        let counted = problems.into_iter().filter(|problem| self.rule.counts(problem.rule));
        counted.map(|problem| FalseClaim::new(problem, &turn.answer, place.ended_at, &self.context.redactor)).collect()
    }

    fn flag_claims(&mut self, claims: Vec<FalseClaim>, turn: &Turn, place: &Placement) {
        let mut owner = None;
        let mut selected = Vec::new();
        for claim in claims {
            if let Some(its_owner) = self.select(Some(&claim), turn, place) {
                owner.get_or_insert(its_owner);
                selected.push(claim);
            }
        }
        if let Some(owner) = owner {
            self.flag(&place.id, owner, Flag::FalseClaims(selected), place);
        }
    }

    fn flag_gap(&mut self, gap: Gap, turn: &Turn, place: &Placement) {
        let Some(owner) = self.select(None, turn, place) else { return };
        // The part of the turn that was read earlier may have a false claim, which must stand beside this.
        let id = stream::short_id(&format!("{UNREADABLE_TURN} {}", place.id));
        self.flag(&id, owner, Flag::Unreadable { gap, noticed_at: self.context.now }, place);
    }

    fn flag(&mut self, id: &str, owner: String, flag: Flag, place: &Placement) {
        let flagged = FlaggedTurn {
            owner,
            conversation: place.conversation.clone(),
            ended_at: place.ended_at,
            flag,
            repeats: Vec::new(),
            last_ended_at: place.ended_at,
        };
        self.flagged.add(id, flagged, place);
    }

    /// Applies the job's `where` and `fields` to a claim, or with `None` to a turn that cannot be read.
    /// Returns the owner, or `None` if it is left out.
    fn select(&mut self, claim: Option<&FalseClaim>, turn: &Turn, place: &Placement) -> Option<String> {
        let owner = turn.conversation.owner.as_deref().unwrap_or(&self.context.job);
        let rule: &str = claim.map_or(UNREADABLE_TURN, |claim| claim.rule.into());
        let row = Record::of([
            ("owner", owner.into()),
            ("conversation", place.conversation.as_str().into()),
            ("rule", rule.into()),
            ("claim", claim.map_or("", |claim| &claim.words).into()),
            ("tool", claim.and_then(|claim| claim.tool.as_deref()).unwrap_or_default().into()),
            ("error", claim.and_then(|claim| claim.error.as_deref()).unwrap_or_default().into()),
        ]);
        let item = Item { row, context: self.context, tabular: false };
        stream::selected_owner(&item, owner).unwrap_or_else(|cause| {
            self.expression_error = Some(cause);
            None
        })
    }

    /// Has the turn's files judged after the scan, unless a later turn of its conversation may have changed them.
    fn plan_file_check(&mut self, turn: &Turn, place: &Placement, history: &History) {
        self.file_checks.remove(&place.conversation);

        let Some(folder) = turn.cwd.as_deref().map(Path::new).filter(|folder| folder.is_absolute()) else { return };
        // The time at which a file changed does not show when a turn in it ended.
        let Some(ended_at) = turn.active_at else { return };
        let has_just_ended = ended_at >= self.start.horizon.max(self.context.now - JUDGE_FILES_WITHIN);
        let can_be_judged = turn.is_whole && !turn.answer.is_empty() && self.rule.looks_at_files();
        if has_just_ended && can_be_judged && self.file_checks.len() < MAX_FILE_CHECKS {
            let check = FileCheck { turn: turn.clone(), history: history.clone(), folder: folder.into(), ended_at };
            self.file_checks.insert(place.conversation.clone(), check);
        }
    }

    fn continue_thread(&mut self, turn: &Turn, place: Placement, mut history: History, is_sound: bool) {
        history.record(turn, self.lexicon);
        let sound_before = self.threads.get(&place.conversation).map_or(0, |thread| thread.sound_turns);
        let sound_turns = sound_before + u64::from(is_sound);
        self.threads.insert(place.conversation, Thread { history, last_ended_at: place.ended_at, sound_turns });

        if self.threads.len() > MAX_THREADS
            && let Some((idlest, _)) = self.threads.iter().min_by_key(|(_, thread)| thread.last_ended_at)
        {
            self.threads.remove(&idlest.clone());
        }
    }
}
