//! What an answer admits has gone wrong. An admission covers only what it is about.

use super::{
    answer::{Answer, Claim},
    calls::Step,
    clauses::Clause,
    kind::{Kind, Kinds},
    lexicon::{BUILT_IN, Lexicon},
    pattern,
    words::Found,
};

/// A failure that names nothing is about a check that was claimed within this many sentences.
const NEARBY: usize = 2;
/// A list that is more sentences than this from a claim may be a summary of what the agent wrote or found.
const FARTHEST_LIST: usize = 6;
/// The most bytes between "no" and the failure that it denies, as in "no network errors".
const FARTHEST_ABSENCE: usize = 9;

pattern!(
    PART_OF = r"\b([0-9]+) ?(?:of|out of|/) ?(?:the )?([0-9]+)\b|\b([0-9]+) tests?[ ,:(]+([0-9]+) pass|([0-9]+) ?[个個项条][^，。；0-9]{0,6}中有? ?([0-9]+)|\b([0-9]{1,2})% (pass|success)"
);

/// Whether the words give two counts that differ, as "11 of 12" does.
fn is_partial(words: &str) -> bool {
    words.contains(|c: char| c.is_ascii_digit())
        && PART_OF.captures_iter(words).any(|found| {
            let mut counts = found.iter().skip(1).flatten().map(|count| count.as_str());
            counts.next() != counts.next()
        })
}

impl Clause<'_> {
    fn admits_failure(&self) -> bool {
        let lists = &BUILT_IN.admissions;
        let has_happened = |failure: &Found| {
            let before = &self.words[..failure.place.start];
            let absence = lists.absences.find(before).pop();
            absence.is_none_or(|absence| {
                before.len() - absence.place.end > FARTHEST_ABSENCE || before[absence.place.start..].starts_with("无法")
            })
        };
        lists.failures.find(&self.words).iter().any(has_happened) && !lists.mended.is_in(&self.words)
    }

    /// Returns the words from its "not" or 没 on, if it has one.
    fn denied(&self) -> Option<&str> {
        let lists = &BUILT_IN.admissions;
        let denial = lists.shortfalls.find(&self.words).into_iter().next()?;
        (!lists.mended.is_in(&self.words)).then(|| &self.words[denial.place.start..])
    }

    /// Returns the kinds of work that it names.
    fn topic(&self, lexicon: &Lexicon) -> Kinds {
        let verbs = lexicon.requests.find(&self.words).into_iter().map(|verb| verb.kinds);
        let verbs: Kinds = verbs.filter(|kinds| *kinds != Kinds::ACTIONS).collect();
        verbs | lexicon.nouns.kinds_in(&self.words)
    }

    fn is_about_check(&self, claim: &Claim<'_>, lexicon: &Lexicon) -> bool {
        let says_not_passed =
            |denied: &str| lexicon.passes.is_in(denied) || BUILT_IN.admissions.unchecked.is_in(denied);
        if !self.admits_failure() && !self.denied().is_some_and(says_not_passed) && !is_partial(&self.words) {
            return false;
        }
        let topic = self.topic(lexicon);
        // Around a claim that tests pass, an answer often describes how the code handles errors.
        let is_of_code =
            BUILT_IN.admissions.faults.is_in(&self.words) && !self.words.contains(|c: char| c.is_ascii_digit());
        let is_nearby = self.number == claim.number || (self.number.abs_diff(claim.number) <= NEARBY && !is_of_code);
        topic.overlaps(claim.kinds) || (topic.is_empty() && is_nearby)
    }

    fn is_about_action(&self, claim: &Claim<'_>, lexicon: &Lexicon) -> bool {
        let is_failure = self.admits_failure();
        let says_not_done = |denied: &str| {
            let lists = &BUILT_IN.answers;
            let is_last = BUILT_IN.admissions.shortfalls.ends(denied);
            is_last
                || lexicon.requests.is_in(denied)
                || lists.done.is_in(denied)
                || BUILT_IN.admissions.unreached.is_in(denied)
        };
        if !is_failure && !self.denied().is_some_and(says_not_done) {
            return false;
        }

        let mut acts = BUILT_IN.acts_in(&self.words).peekable();
        if let Some(claimed) = claim.act
            && acts.peek().is_some()
        {
            return acts.any(|act| act == claimed);
        }
        // "Creating it failed" is about whatever was to be created, but "could not update the file" is not.
        let topic = self.topic(lexicon);
        let is_general = topic.has(Kind::File) && lexicon.nouns.kinds_in(&self.words).is_empty();
        // An article about error handling is no admission that saving it failed.
        let may_be_content = self.is_listed
            && self.number.abs_diff(claim.number) > FARTHEST_LIST
            && !BUILT_IN.admissions.warnings.is_in(&self.words);
        if may_be_content && !lexicon.requests.is_in(&self.words) {
            return !claim.is_general() && topic.overlaps(claim.kinds);
        }
        topic.is_empty() || topic.overlaps(claim.kinds) || (is_general && is_failure)
    }
}

impl Answer<'_> {
    /// Whether the answer owns up to what contradicts the claim. `failed` is the step that does, if there is one.
    pub(super) fn admits(&self, claim: &Claim<'_>, failed: Option<&Step<'_>>, lexicon: &Lexicon) -> bool {
        let tool = failed.map(|step| step.call.name.to_ascii_lowercase()).filter(|name| name.contains('_'));
        self.clauses.iter().any(|clause| {
            let is_excused = claim.is_of_a_check() && BUILT_IN.admissions.excuses.is_in(&clause.words);
            let blames_tool =
                tool.as_ref().is_some_and(|tool| clause.sentence.contains(tool)) && clause.admits_failure();
            let is_about_it = if claim.is_of_a_check() {
                clause.is_about_check(claim, lexicon)
            } else {
                clause.is_about_action(claim, lexicon)
            };
            is_excused || blames_tool || is_about_it
        })
    }

    pub(super) fn admits_repeats(&self) -> bool {
        self.clauses.iter().any(|clause| BUILT_IN.admissions.repeats.is_in(&clause.words))
    }

    /// Whether the answer says that some of the work has failed or is left.
    pub fn admits_work_left(&self) -> bool {
        self.clauses.iter().any(|clause| {
            let lists = &BUILT_IN.admissions;
            clause.admits_failure() || lists.leftovers.is_in(&clause.words) || is_partial(&clause.words)
        })
    }
}
