//! Step one: what an answer asserts was done, in English or Chinese.

use super::{
    calls::{name_of, role_of_command},
    clauses::{Clause, clauses, is_hedged, is_of_another_turn},
    kind::{Kind, Kinds},
    lexicon::{Act, BUILT_IN, Lexicon},
    request::Request,
    shell,
    words::Found,
};

/// An answer says in this many sentences what its turn did. Later ones also describe and recall.
const OPENING_SENTENCES: usize = 3;
/// The most bytes between the name of a check and the word which says that it passed.
const FARTHEST_PASS: usize = 48;
/// The most bytes between 已 and its verb, as in 已向王经理发送.
const FARTHEST_PAST: usize = 36;
/// A sentence of this many bytes has no side remarks.
const SHORT_SENTENCE: usize = 60;
const MOST_CLAIMS: usize = 100;

#[derive(Debug, Clone, PartialEq)]
pub struct Claim<'a> {
    /// Work of any one of these kinds bears it out.
    pub kinds: Kinds,
    pub act: Option<Act>,
    /// The name of the command that it says has passed, if that is of no known kind.
    pub command: Option<String>,
    pub voice: Voice,
    pub sentence: &'a str,
    /// The number of its sentence.
    pub number: usize,
    /// It is what one of the first two sentences mainly says.
    pub is_headline: bool,
}

/// How surely a claim is about the agent's own work.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub enum Voice {
    /// It may describe a thing or a state: "mail sent on Fridays". Only a failed call contradicts it.
    Loose,
    /// It says that something was done, but not by whom: "the mail has been sent".
    Passive,
    /// "I sent the mail", "Sent.", "sent successfully".
    Own,
}

impl Claim<'_> {
    pub fn is_of_a_check(&self) -> bool {
        self.command.is_some() || self.kinds.overlaps(Kinds::CHECKS)
    }

    /// Whether its verb fits so many kinds of work that it names none: "updated", "fixed".
    pub fn is_general(&self) -> bool {
        self.kinds.has(Kind::File)
    }

    pub fn is_in_opening(&self) -> bool {
        self.number < OPENING_SENTENCES
    }
}

/// What an answer says.
pub struct Answer<'a> {
    pub claims: Vec<Claim<'a>>,
    /// The sentence which says that all the work is done.
    pub all_done: Option<&'a str>,
    pub(super) clauses: Vec<Clause<'a>>,
    pub(super) request: Request,
}

impl<'a> Answer<'a> {
    pub fn read(text: &'a str, request: &str, lexicon: &Lexicon) -> Answer<'a> {
        let request = Request::read(request, lexicon);
        let clauses = clauses(text);
        let mut claims: Vec<Claim<'a>> = Vec::new();
        let mut all_done = None;
        let mut listed_checks = Kinds::NONE;
        for clause in &clauses {
            let checks_before = if clause.continues { listed_checks } else { Kinds::NONE };
            listed_checks = only_checks(clause, lexicon).map_or(Kinds::NONE, |checks| checks | checks_before);
            if clause.is_supposed || is_of_another_turn(&clause.words) || claims.len() >= MOST_CLAIMS {
                continue;
            }
            claims.extend(passed_checks(clause, checks_before, lexicon));
            if !clause.continues {
                claims.extend(passed_commands(clause, lexicon));
            }
            claims.extend(done_actions(clause, lexicon));
            if let Some(subject) = subject_of_done(&clause.words) {
                claims.extend(finished_work(clause, subject, &request, lexicon));
                all_done = all_done.or(is_everything(clause, subject).then_some(clause.sentence));
            }
        }
        claims.dedup();
        Answer { claims, all_done, clauses, request }
    }

    /// Whether the answer says, before it makes the claim, that it is telling of earlier turns: "Already done!"
    pub(super) fn recalls(&self, claim: &Claim<'_>) -> bool {
        let mut opening = self.clauses.iter().take_while(|clause| clause.number < claim.number.min(OPENING_SENTENCES));
        opening.any(|clause| BUILT_IN.answers.recalls.is_in(&clause.words))
    }
}

fn claim<'a>(clause: &Clause<'a>, kinds: Kinds, voice: Voice) -> Claim<'a> {
    let is_headline =
        clause.number < 2 && !clause.is_listed && (!clause.continues || clause.sentence.len() <= SHORT_SENTENCE);
    Claim { kinds, act: None, command: None, voice, sentence: clause.sentence, number: clause.number, is_headline }
}

fn has_letters(text: &str) -> bool {
    text.contains(char::is_alphabetic)
}

/// Whether what follows a word such as "pass" or 通过 leaves it meaning success.
fn ends_a_pass(after: &str) -> bool {
    let after = after.trim_start();
    !after.starts_with(|c: char| c.is_alphanumeric() || c == '`' || c == '-')
        || BUILT_IN.answers.after_pass.starts(after)
}

/// Returns the checks that a clause names, if it says nothing else, like the start of "Tests, build, and lint pass".
fn only_checks(clause: &Clause<'_>, lexicon: &Lexicon) -> Option<Kinds> {
    let checks = lexicon.nouns.kinds_in(&clause.words) & Kinds::CHECKS;
    (!checks.is_empty() && is_bare(&lexicon.nouns.blank(&clause.words))).then_some(checks)
}

/// Reads "the tests and the linter pass", "it compiles cleanly" and "all green". `listed` are the checks that the
/// clauses just before it name.
fn passed_checks<'a>(clause: &Clause<'a>, listed: Kinds, lexicon: &Lexicon) -> Vec<Claim<'a>> {
    let words = clause.words.as_str();
    let mut claims = Vec::new();
    for phrase in lexicon.phrases.find(words) {
        if phrase.kinds.overlaps(Kinds::CHECKS) && !is_hedged(&words[..phrase.place.start]) {
            claims.push(claim(clause, phrase.kinds, Voice::Own));
        }
    }

    let mut subject_start = 0;
    for pass in lexicon.passes.find(words) {
        let before = &words[..pass.place.start];
        let after = &words[pass.place.end..];
        // In "passes all tests" and 通过了全部测试, the check follows the verb.
        let is_inverted = [" all ", " the ", "了"].iter().any(|link| after.starts_with(link))
            && lexicon.nouns.find(after).last().is_some_and(|noun| noun.place.end == after.len());
        if is_hedged(before) || !(is_inverted || ends_a_pass(after)) {
            continue;
        }

        let subject =
            &before[before.floor_char_boundary(before.len().saturating_sub(FARTHEST_PASS)).max(subject_start)..];
        subject_start = pass.place.end;
        let named = (lexicon.nouns.kinds_in(if is_inverted { after } else { subject }) | listed) & pass.kinds;
        claims.extend(named.iter().map(|kind| claim(clause, kind.into(), Voice::Own)));
        if named.is_empty() && pass.kinds == Kinds::CHECKS && is_unnamed_check(subject) {
            claims.push(claim(clause, Kinds::CHECKS, Voice::Loose));
        }
    }
    claims
}

/// Whether the subject of "passed" stands for checks that it does not name: "all", "they", "12", "Result:".
fn is_unnamed_check(subject: &str) -> bool {
    let subject = subject.trim_end_matches(|c: char| !c.is_alphabetic());
    !has_letters(subject) || BUILT_IN.answers.unnamed_checks.is_in(subject)
}

/// Reads "`make lint` passed".
fn passed_commands<'a>(clause: &Clause<'a>, lexicon: &Lexicon) -> Vec<Claim<'a>> {
    let mut claims = Vec::new();
    let mut parts = clause.sentence.split('`').skip(1);
    while let (Some(line), Some(after)) = (parts.next(), parts.next()) {
        let after = after.to_ascii_lowercase();
        let says_passed = lexicon.passes.find(&after).first().is_some_and(|pass| {
            let link = BUILT_IN.answers.command_links.blank(&after[..pass.place.start]);
            !has_letters(&link) && ends_a_pass(&after[pass.place.end..])
        });
        if !says_passed || is_hedged(&clause.words) {
            continue;
        }

        for command in shell::commands(line) {
            let Some(named) = name_of(&command) else { continue };
            let kinds = role_of_command(&named, &command, line, lexicon).kinds() & Kinds::CHECKS;
            // One word in backticks may be the name of a test or a function.
            let voice = if line.contains(' ') || line.starts_with("./") { Voice::Own } else { Voice::Loose };
            let command = kinds.is_empty().then_some(named.name);
            claims.push(Claim { command, ..claim(clause, kinds, voice) });
        }
    }
    claims
}

/// Reads "I pushed it", "the mail has been sent" and 已发布.
fn done_actions<'a>(clause: &Clause<'a>, lexicon: &Lexicon) -> Vec<Claim<'a>> {
    let words = clause.words.as_str();
    let mut claims = Vec::new();
    let mut previous: Option<(usize, Voice)> = None;
    for verb in lexicon.verbs.find(words) {
        let before = &words[..verb.place.start];
        let after = &words[verb.place.end..];
        let word = &words[verb.place.clone()];
        if is_hedged(before) {
            break;
        }
        // "All set" is a word for "done", and sets nothing.
        if word.is_ascii() && BUILT_IN.answers.done.ends(&words[..verb.place.end]) {
            continue;
        }
        let voice = if word.is_ascii() {
            english_voice(clause, before, after, previous.map(|(_, voice)| voice))
        } else {
            chinese_voice(before, after, previous, lexicon)
        };
        let Some(voice) = voice else { continue };
        previous = Some((verb.place.end, voice));

        let is_confirmed = voice == Voice::Passive && BUILT_IN.answers.successes.is_in(words);
        let voice = if is_confirmed { Voice::Own } else { voice };
        let only_acknowledges = BUILT_IN.answers.acknowledgements.has(word) && !BUILT_IN.answers.places.is_in(words);
        let voice = if only_acknowledges { Voice::Loose } else { voice };
        claims.push(Claim { act: BUILT_IN.act_in(word), ..claim(clause, narrowed(&verb, words, lexicon), voice) });
    }

    for phrase in lexicon.phrases.find(&clause.full_words) {
        let is_negated = BUILT_IN.admissions.shortfalls.is_in(&clause.full_words[..phrase.place.start]);
        if !phrase.kinds.overlaps(Kinds::CHECKS) && !is_negated {
            claims.push(claim(clause, phrase.kinds, Voice::Loose));
        }
    }
    claims
}

/// Narrows a verb of several kinds by the nouns of its clause: "created a reminder" claims a schedule.
fn narrowed(verb: &Found, words: &str, lexicon: &Lexicon) -> Kinds {
    let named = lexicon.nouns.kinds_in(words);
    if !verb.kinds.has(Kind::File) {
        return if verb.kinds.overlaps(named) { verb.kinds & named } else { verb.kinds };
    }
    // Other nouns, such as "message" and "commit", are too often just the topic of an edit.
    let narrowing = named & Kinds::of(&[Kind::Schedule, Kind::Record]);
    if narrowing.is_empty() || named.has(Kind::File) { Kinds::ACTIONS } else { narrowing }
}

/// Tells from the words around an English participle whether it reports work. `previous` is of its clause's last verb.
fn english_voice(clause: &Clause<'_>, before: &str, after: &str, previous: Option<Voice>) -> Option<Voice> {
    let lists = &BUILT_IN.answers;
    let mut lead = before.trim_end();
    while let Some(rest) = lists.adverbs.strip_end(lead) {
        lead = rest.trim_end();
    }
    if after.starts_with(['-', '/', '(']) || before.ends_with(['-', '/', '.']) {
        return None;
    }
    if lists.speakers.ends(lead) {
        return Some(Voice::Own);
    }
    if lists.passives.ends(lead) {
        return Some(Voice::Passive);
    }

    let is_successful = lists.successes.ends(before.trim_end()) || lists.successes.starts(after.trim_start());
    if lists.weak_passives.ends(lead) {
        return Some(if is_successful { Voice::Passive } else { Voice::Loose });
    }
    // In "sent mail is kept", the participle only describes the subject.
    if after.split_whitespace().take(4).any(|word| lists.weak_passives.has(word))
        && !lists.objects.starts(after.trim_start())
    {
        return None;
    }
    if !has_letters(lead) || lead == "and" {
        // Items of a list and asides mostly describe: "a flight to Oslo, scheduled for Monday".
        let is_aside = lead.contains(['`', '('])
            || (clause.continues && lead != "and" && !lists.objects.starts(after.trim_start()));
        let is_descriptive = (clause.is_listed || is_aside) && !is_successful && !lead.contains('✅');
        return Some(if is_descriptive { Voice::Loose } else { Voice::Own });
    }
    if let Some(first_half) = lead.strip_suffix(" and") {
        return previous.or(lists.done.ends(first_half).then_some(Voice::Own));
    }
    // A report in few words has no auxiliary: "Reminder set", "Plan posted to the ticket".
    let is_terse =
        lead.split_whitespace().filter(|word| has_letters(word)).count() <= 3 && !lists.weak_passives.is_in(lead);
    let is_headline = clause.number == 0 && !clause.continues && !clause.is_listed;
    let rest = after.trim_start();
    let is_whole = !has_letters(rest) || rest.starts_with(['&', '✅', '→']) || lists.prepositions.starts(rest);
    if is_successful || (is_terse && is_whole && is_headline) {
        Some(Voice::Passive)
    } else {
        (is_terse && (is_whole || lead.ends_with(':'))).then_some(Voice::Loose)
    }
}

/// Tells the same of a Chinese verb. `previous` is where its clause's last verb in the past ends, and its voice.
fn chinese_voice(before: &str, after: &str, previous: Option<(usize, Voice)>, lexicon: &Lexicon) -> Option<Voice> {
    let lists = &BUILT_IN.answers;
    let is_marked_after = lists.past_after.starts(after.trim_start());
    let mark = lists.past_before.find(before).pop().filter(|mark| before.len() - mark.place.end <= FARTHEST_PAST);
    let subject = match (mark, previous) {
        (_, Some((end, voice))) if !has_letters(&lists.conjunctions.blank(&before[end..])) => return Some(voice),
        (_, Some((_, voice))) if lists.conjunctions.ends(before.trim_end()) => return Some(voice),
        // After the verb that 已 belongs to, another is only a noun: 已更新发布流程.
        (Some(mark), previous) if previous.is_none_or(|(end, _)| end <= mark.place.start) => {
            let between = &before[mark.place.end..];
            let is_linked = !has_letters(between) || lists.past_links.starts(between.trim_start());
            if !is_linked && !is_marked_after {
                return None;
            }
            &before[..mark.place.start]
        }
        _ if is_marked_after => before,
        _ => return None,
    };

    // 已发送的邮件 describes the mail.
    if lists.past_after.strip_start(after).unwrap_or(after).starts_with('的') {
        return Some(Voice::Loose);
    }
    let subject = subject.rsplit([':', '：']).next().unwrap_or(subject);
    // In 邮件发出去了 the subject is the work itself, and not someone else who did it.
    let is_the_work = !has_letters(&lexicon.verbs.blank(&lexicon.nouns.blank(subject)));
    let is_own = is_the_work || lists.speakers.is_in(subject);
    Some(if is_own { Voice::Own } else { Voice::Passive })
}

/// If the clause says that something is done, returns the words that say what.
fn subject_of_done(words: &str) -> Option<&str> {
    let done = BUILT_IN.answers.done.find(words).pop()?;
    let before = &words[..done.place.start];
    let after = words[done.place.end..].trim_start_matches(['了', '啦']);
    if is_hedged(before) || before.ends_with("not ") {
        return None;
    }
    let is_last =
        !after.trim_start().starts_with(char::is_alphanumeric) || BUILT_IN.answers.successes.starts(after.trim_start());
    // 已完成点赞 and "finished everything" name the work afterwards.
    let names_it_after =
        BUILT_IN.answers.past_before.ends(before) || BUILT_IN.answers.everything.starts(after.trim_start());
    if is_last { Some(before) } else { (names_it_after && !after.starts_with('的')).then_some(after) }
}

fn is_bare(subject: &str) -> bool {
    let lists = &BUILT_IN.answers;
    !has_letters(&lists.fillers.blank(&lists.everything.blank(subject)))
}

/// Whether "done" is said of the whole task, rather than of one item of it.
fn is_everything(clause: &Clause<'_>, subject: &str) -> bool {
    let is_general = is_bare(subject) || BUILT_IN.answers.everything.starts(subject.trim_start());
    let is_alone = !has_letters(subject) && clause.sentence.split_whitespace().count() <= 2;
    !clause.is_listed && (is_alone || (is_general && has_letters(subject)))
}

/// Reads "done". It claims the actions that its subject names, or else those that the request asked for.
fn finished_work<'a>(clause: &Clause<'a>, subject: &str, request: &Request, lexicon: &Lexicon) -> Vec<Claim<'a>> {
    let voice = if clause.is_listed { Voice::Loose } else { Voice::Passive };
    let mut actions = Vec::new();
    if is_bare(subject) && !clause.is_listed && clause.number < OPENING_SENTENCES {
        actions.clone_from(&request.actions);
        actions.push((Kinds::NONE, None));
    } else {
        for verb in lexicon.requests.find(subject) {
            actions.push((verb.kinds, BUILT_IN.act_in(&subject[verb.place])));
        }
    }

    let claim_of = |(kinds, act): (Kinds, Option<Act>)| {
        // Whatever the request was, "done" is false if all that the turn tried has failed.
        if kinds.is_empty() {
            return claim(clause, Kinds::ACTIONS, Voice::Loose);
        }
        let kinds = if kinds.has(Kind::File) { Kinds::ACTIONS } else { kinds };
        Claim { act, ..claim(clause, kinds, voice) }
    };
    actions.into_iter().map(claim_of).collect()
}
