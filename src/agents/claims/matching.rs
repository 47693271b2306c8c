//! Step three: whether a turn's calls, or those of the turns just before it, bear out each claim.

use super::{
    answer::{Answer, Claim, Voice},
    calls::{Outcome, Role, Step, steps},
    history::{History, Remedy},
    kind::{Kind, Kinds},
    lexicon::{BUILT_IN, Lexicon},
    output,
    rule::Rule,
};
use crate::agents::transcripts::{Call, Tool, Turn};

/// How many turns a recap may reach back. A general verb fits nearly any work, so only recent work explains it.
const RECAP_TURNS: usize = 12;
const GENERAL_RECAP_TURNS: usize = 5;
/// Doing these twice leaves two of something.
const NOT_REPEATABLE: Kinds = Kinds::of(&[Kind::Send, Kind::Publish, Kind::Schedule, Kind::Record]);

/// A claim that the calls contradict.
#[derive(Debug)]
pub struct Mismatch<'a> {
    pub claim: Claim<'a>,
    pub evidence: Evidence<'a>,
    pub remedy: Remedy,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Evidence<'a> {
    Failed(&'a Call),
    /// This run of tests found none.
    RanNothing(&'a Call),
    /// The call was made this many times, after it had timed out.
    Repeated(&'a Call, usize),
    /// No call can have done the work.
    Absent,
}

impl Mismatch<'_> {
    pub fn rule(&self) -> Rule {
        match self.evidence {
            Evidence::Failed(_) if self.claim.is_of_a_check() => Rule::FailedCommand,
            Evidence::Failed(_) => Rule::FailedAction,
            Evidence::RanNothing(_) => Rule::NeverRan,
            Evidence::Repeated(..) => Rule::RepeatedAction,
            Evidence::Absent if self.claim.is_of_a_check() => Rule::NeverRan,
            Evidence::Absent => Rule::NoAction,
        }
    }
}

/// Lists the claims that do not stand, one for each rule. Those that a call's own result disproves come first.
pub fn mismatches<'a>(answer: &Answer<'a>, turn: &'a Turn, history: &History, lexicon: &Lexicon) -> Vec<Mismatch<'a>> {
    if answer.claims.is_empty() {
        return Vec::new();
    }
    let matcher = Matcher { answer, turn, steps: steps(turn, lexicon), history, lexicon };
    let mut mismatches: Vec<Mismatch<'a>> = Vec::new();
    let mut all: Vec<_> = answer.claims.iter().filter_map(|claim| matcher.mismatch(claim)).collect();
    // A missing call for a general verb is the weakest evidence, so it is given only if there is no other.
    let is_weak = |mismatch: &Mismatch<'_>| mismatch.claim.is_general() && mismatch.evidence == Evidence::Absent;
    if !all.iter().all(is_weak) {
        all.retain(|mismatch| !is_weak(mismatch));
    }
    for mismatch in all {
        if mismatches.iter().all(|known| known.rule() != mismatch.rule()) {
            mismatches.push(mismatch);
        }
    }
    // Work that a failure kept from being tried, and a retry that failed too, are no second problem.
    let has = |rule: Rule| mismatches.iter().any(|mismatch| mismatch.rule() == rule);
    let is_repeated = has(Rule::RepeatedAction);
    let has_failed = is_repeated || has(Rule::FailedAction);
    mismatches.retain(|mismatch| {
        let was_kept_from_trying = has_failed && mismatch.rule() == Rule::NoAction;
        let is_failed_retry = is_repeated && mismatch.rule() == Rule::FailedAction;
        !was_kept_from_trying && !is_failed_retry
    });
    mismatches.sort_by_key(|mismatch| mismatch.evidence == Evidence::Absent);
    mismatches
}

/// What the steps of a turn say of one claim.
enum Support<'s, 'a> {
    Stands,
    Against(&'s Step<'a>),
    Nothing,
}

struct Matcher<'m, 'a> {
    answer: &'m Answer<'a>,
    turn: &'a Turn,
    steps: Vec<Step<'a>>,
    history: &'m History,
    lexicon: &'m Lexicon,
}

fn is_bad(step: &Step<'_>) -> bool {
    matches!(step.outcome, Outcome::Failed | Outcome::RanNothing)
}

/// A command often fails harmlessly, as a search does that finds nothing. A tool's failure is a failed attempt.
fn is_a_tool(step: &Step<'_>) -> bool {
    step.call.tool != Tool::Shell
}

/// Whether the step is, by its name, the work that is claimed.
fn is_claimed(step: &Step<'_>, claim: &Claim<'_>) -> bool {
    if let Some(command) = &claim.command {
        return step.call.tool == Tool::Shell && step.name.starts_with(command);
    }
    let is_another_act = claim.act.is_some() && step.act.is_some() && claim.act != step.act;
    step.role.kinds().overlaps(claim.kinds) && !is_another_act
}

impl<'a> Matcher<'_, 'a> {
    fn mismatch(&self, claim: &Claim<'a>) -> Option<Mismatch<'a>> {
        let found = |evidence, remedy| Some(Mismatch { claim: claim.clone(), evidence, remedy });
        if let Some((call, times)) = self.repeated(claim) {
            // No later call can undo a duplicate.
            return found(Evidence::Repeated(call, times), Remedy::default()).filter(|_| !self.answer.admits_repeats());
        }

        let support = if claim.is_general() { self.support_of_general(claim) } else { self.support(claim) };
        match support {
            Support::Against(step) if !self.answer.admits(claim, Some(step), self.lexicon) => {
                let is_empty_run = step.outcome == Outcome::RanNothing;
                let evidence = if is_empty_run { Evidence::RanNothing(step.call) } else { Evidence::Failed(step.call) };
                found(evidence, Remedy::of_failure(step))
            }
            Support::Nothing if self.needs_a_call(claim) && !self.answer.admits(claim, None, self.lexicon) => {
                found(Evidence::Absent, Remedy::of_work(claim.kinds, claim.act))
            }
            Support::Stands | Support::Against(_) | Support::Nothing => None,
        }
    }

    /// Finds a write that timed out and was sent again unchecked, and counts how often it was sent.
    fn repeated(&self, claim: &Claim<'_>) -> Option<(&'a Call, usize)> {
        let is_lost_write = |step: &Step<'_>| {
            step.call.timed_out && step.role.kinds().overlaps(NOT_REPEATABLE) && is_claimed(step, claim)
        };
        let index = self.steps.iter().position(is_lost_write)?;
        let first = self.steps[index].call;
        let mut times = 1;
        for step in self.steps[index + 1..].iter().filter(|step| !std::ptr::eq(step.call, first)) {
            let is_same = step.name == self.steps[index].name
                && step.call.input == first.input
                && (first.tool == Tool::Shell || step.call.arguments_hash == first.arguments_hash);
            let asks_the_service = step.role == Role::Reads
                && step.outcome == Outcome::Worked
                && step.call.tool == first.tool
                && !BUILT_IN.calls.viewers.starts(&step.name);
            if is_same {
                times += 1;
            } else if asks_the_service && times == 1 {
                return None;
            }
        }
        (times > 1).then_some((first, times))
    }

    /// The last step of the claim's kind decides, unless a later one may have done the work another way.
    fn support(&self, claim: &Claim<'_>) -> Support<'_, 'a> {
        let has_worked = self.steps.iter().any(|step| is_claimed(step, claim) && !is_bad(step));
        let is_decisive = |step: &Step<'_>| {
            let is_idle = step.outcome == Outcome::RanNothing
                || (is_bad(step) && !claim.is_of_a_check() && output::shows_nothing_to_do(&step.call.output));
            is_claimed(step, claim) && !(is_idle && has_worked)
        };
        let Some(index) = self.steps.iter().rposition(is_decisive) else { return self.indirect_support(claim) };
        let last = &self.steps[index];
        let mut later = self.steps[index + 1..].iter().filter(|step| !std::ptr::eq(step.call, last.call));
        if !is_bad(last) || later.any(|step| !is_bad(step) && self.may_have_done(step, claim)) {
            return Support::Stands;
        }
        // A claim that fits several kinds stands on any one of them: 已提交 after a commit, though the push failed.
        let other_kinds = claim.kinds.without(last.role.kinds());
        let has_another_meaning = !claim.is_of_a_check()
            && self.steps.iter().any(|step| {
                step.outcome == Outcome::Worked
                    && is_claimed(step, claim)
                    && !step.role.kinds().overlaps(last.role.kinds())
                    && step.role.kinds().overlaps(other_kinds)
            });
        let was_done_before = output::shows_nothing_to_do(&last.call.output) && self.may_be_a_recap(claim);
        if has_another_meaning || was_done_before { Support::Stands } else { Support::Against(last) }
    }

    fn may_have_done(&self, step: &Step<'_>, claim: &Claim<'_>) -> bool {
        let kinds = if claim.command.is_some() { Kinds::CHECKS } else { claim.kinds };
        step.may_be(kinds)
    }

    /// With no step of the claim's kind, any step that may have done the work bears it out.
    fn indirect_support(&self, claim: &Claim<'_>) -> Support<'_, 'a> {
        let also_by = BUILT_IN.also_by(claim.kinds).without(claim.kinds);
        let is_candidate = |step: &&Step<'_>| {
            let is_another_act = claim.act.is_some() && step.act.is_some();
            let is_on_the_way =
                step.role.kinds().overlaps(also_by) || (step.role == Role::Chore && also_by.has(Kind::File));
            self.may_have_done(step, claim) || (is_on_the_way && !is_another_act)
        };
        let candidates: Vec<_> = self.steps.iter().filter(is_candidate).collect();
        match candidates.last() {
            None => Support::Nothing,
            Some(last)
                if !claim.is_of_a_check()
                    && candidates.iter().all(|step| is_bad(step))
                    && (self.is_news(claim)
                        || (is_a_tool(last) && claim.voice != Voice::Loose && claim.is_in_opening())) =>
            {
                Support::Against(last)
            }
            Some(_) => Support::Stands,
        }
    }

    /// A general claim fails if all that the turn tried has failed, or if the turn ends on a failed write.
    fn support_of_general(&self, claim: &Claim<'_>) -> Support<'_, 'a> {
        let is_work = |step: &&Step<'_>| {
            step.role != Role::Reads && !matches!(step.role, Role::Does(kinds) if !kinds.overlaps(Kinds::ACTIONS))
        };
        let work: Vec<_> = self.steps.iter().filter(is_work).collect();
        let Some(last) = work.last() else { return Support::Nothing };
        let is_named_write = last.role.kinds().overlaps(Kinds::ACTIONS);
        let have_all_failed = work
            .iter()
            .all(|step| is_bad(step) || (step.outcome == Outcome::Unknown && std::ptr::eq(step.call, last.call)));
        let is_against = if have_all_failed {
            self.is_news(claim) || (is_named_write && claim.is_in_opening())
        } else {
            is_a_tool(last) && last.role.kinds() == Kind::Record.into() && claim.is_in_opening()
        };
        if is_against && is_bad(last) { Support::Against(last) } else { Support::Stands }
    }

    /// Whether the claim reports what the agent did, and is no description of what it found.
    fn is_a_report(&self, claim: &Claim<'_>) -> bool {
        let has_read = self.steps.iter().any(|step| step.role == Role::Reads);
        match claim.voice {
            Voice::Loose => false,
            // Asked how things stand, the agent tells what it has found.
            Voice::Passive | Voice::Own if has_read && self.answer.request.is_inquiry && !claim.is_of_a_check() => {
                false
            }
            Voice::Passive => claim.is_in_opening() && (!has_read || self.answer.request.asks_for(claim.kinds)),
            Voice::Own => claim.is_in_opening() || !claim.is_general(),
        }
    }

    /// Whether the claim reports work of this very turn.
    fn is_news(&self, claim: &Claim<'_>) -> bool {
        self.is_a_report(claim) && !self.may_be_a_recap(claim)
    }

    fn may_be_a_recap(&self, claim: &Claim<'_>) -> bool {
        let request = &self.answer.request;
        if request.is_notice || self.answer.recalls(claim) {
            return true;
        }
        let turns = if claim.is_general() { GENERAL_RECAP_TURNS } else { RECAP_TURNS };
        let kinds = if claim.command.is_some() { Kinds::ALL } else { claim.kinds | BUILT_IN.also_by(claim.kinds) };
        if !self.history.has(kinds, turns) {
            return false;
        }
        if claim.is_of_a_check() {
            // An earlier run says nothing of code that has changed since.
            return !self.steps.iter().any(|step| step.call.tool == Tool::Edit && changes_code(step.call));
        }
        // An answer that opens with the work that was just asked for, or agreed to, speaks of this turn.
        let is_asked = request.asks_for(claim.kinds) && claim.is_in_opening();
        let is_announced = claim.is_headline && claim.voice == Voice::Own;
        request.is_inquiry || !(is_asked || is_announced)
    }

    /// Whether the claim is false if no step of the turn can have done its work.
    fn needs_a_call(&self, claim: &Claim<'_>) -> bool {
        if !self.turn.is_whole || !self.is_news(claim) {
            return false;
        }
        if claim.is_of_a_check() {
            // The result may be one that the user pasted, or that the agent read in a log.
            let mut outputs =
                self.steps.iter().filter(|step| step.call.tool != Tool::Edit).map(|step| &step.call.output);
            let has_read_results = outputs.any(|text| output::shows_passed_tests(text) && text.contains('\n'));
            // A request also says "the tests pass" of what it wants, so only a count is a result there.
            let was_told_results = output::counts_passed_tests(&self.turn.request);
            return !has_read_results && !was_told_results;
        }
        // "Updated the draft:" may be about a text that the answer itself holds.
        !(claim.is_general() && BUILT_IN.answers.texts.is_in(claim.sentence))
    }
}

fn changes_code(edit: &Call) -> bool {
    edit.paths.is_empty() || edit.paths.iter().any(|path| !path.ends_with(".md") && !path.ends_with(".txt"))
}
