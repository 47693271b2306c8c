//! A job's state over time. Every test lists all the alerts, so silence is asserted too.

use chrono::TimeDelta;

use super::{Change, IncidentContext, JobState, Note, Policy, ProvisionalIds, Recipient, SubjectState};
use crate::{
    audits::{Judged, Outcome},
    model::{Event, Finding, Language, Level, Time, Verdict},
    testing::{check, settings},
};

struct Replay {
    job_state: JobState,
    /// The job's state as the store would have it, built from the changes alone.
    stored: std::collections::BTreeMap<String, String>,
    policy: Policy,
    minute: i64,
    held: bool,
    announces_departures: bool,
    next_id: i64,
}

impl Replay {
    fn new(policy: &str) -> Replay {
        Replay {
            job_state: JobState::default(),
            stored: Default::default(),
            policy: settings(policy),
            minute: 0,
            held: false,
            announces_departures: false,
            next_id: 1,
        }
    }

    /// Changes the state, restarts from what was stored, and returns each alert as `subject event level`.
    fn step(&mut self, step: impl FnOnce(&mut JobState, &IncidentContext<'_>) -> Vec<Change>) -> Vec<String> {
        let ids = ProvisionalIds::default();
        let context = IncidentContext {
            job: "job",
            level: Level::P2,
            level_for: &|_| Level::P2,
            policy: &self.policy,
            language: Language::En,
            now: Time::UNIX_EPOCH + TimeDelta::minutes(self.minute),
            new_id: &|| ids.next(),
            is_held: &|_| self.held,
            route: &|level, _| [Recipient { name: level.to_string(), ..Recipient::default() }].into(),
            only_tells: &|_| true,
        };
        let mut changes = step(&mut self.job_state, &context);
        let first_id = self.next_id;
        self.next_id += ids.count() as i64;
        ids.replace(first_id, &mut self.job_state, &mut changes);

        for change in &changes {
            match self.job_state.state_after(change) {
                Some(entry) => self.stored.insert(change.key.clone(), serde_json::to_string(entry).unwrap()),
                None => self.stored.remove(&change.key),
            };
        }
        self.job_state = JobState::default();
        self.job_state.extend(
            self.stored.iter().map(|(key, json)| (key.clone(), serde_json::from_str::<SubjectState>(json).unwrap())),
        );
        let notices =
            changes.iter().filter_map(|change| Some((change.subject().unwrap_or("job"), change.notice.as_ref()?)));
        let sinks =
            |notice: &super::Notice| notice.sinks.iter().map(|(sink, _)| sink.as_str()).collect::<Vec<_>>().join("+");
        notices.map(|(subject, notice)| format!("{subject} {} {}", notice.event, sinks(notice))).collect()
    }

    /// One letter a subject: Pass, Fail, Gone (another reason), Unknown, Not due, `-` absent. `!` is a source error.
    fn run(&mut self, verdicts: &str) -> Vec<String> {
        let mut outcome =
            Outcome { is_complete: true, announces_departures: self.announces_departures, ..Outcome::default() };
        for (letter, subject) in verdicts.chars().zip(["a", "b", "c"]) {
            let (verdict, reason) = match letter {
                'P' => (Verdict::Pass, "fine"),
                'N' => (Verdict::Pass, Finding::NOT_DUE),
                'F' => (Verdict::Fail, "late"),
                'G' => (Verdict::Fail, "gone"),
                'U' => (Verdict::Unknown, "unreachable"),
                '!' => {
                    outcome = Outcome::blind(Finding::blind("source_error", String::new()));
                    break;
                }
                _ => continue,
            };
            outcome
                .judged
                .push(Judged { finding: Finding::new(subject, verdict, reason, String::new()), memory: None });
        }
        self.step(|job_state, context| job_state.settle(outcome, context))
    }

    /// Runs a minute apart; each alert is prefixed with its run's index.
    fn runs(&mut self, runs: &str) -> Vec<String> {
        let each = runs.split(' ').enumerate().flat_map(|(index, verdicts)| {
            self.minute += 1;
            self.run(verdicts).into_iter().map(move |alert| format!("{index}: {alert}"))
        });
        each.collect()
    }

    fn wait_until(&mut self, minute: i64) -> Vec<String> {
        let each = (self.minute + 1..=minute).flat_map(|minute| {
            self.minute = minute;
            self.step(|job_state, context| job_state.send_due(context))
                .into_iter()
                .map(move |alert| format!("{minute}m: {alert}"))
        });
        each.collect()
    }
}

const NOTHING: [&str; 0] = [];

#[test]
fn thresholds_count_runs_in_a_row() {
    assert_eq!(Replay::new("fail_runs = 2").runs("F P F F P"), ["3: a opened P2", "4: a resolved P2"]);
    assert_eq!(Replay::new("recover_runs = 2").runs("F P F P P"), ["0: a opened P2", "4: a resolved P2"]);
    assert_eq!(Replay::new("").runs("F F G G"), ["0: a opened P2", "2: a changed P2"]);
}

#[test]
fn unknown_and_not_due_change_nothing() {
    assert_eq!(
        Replay::new("fail_runs = 2\nunknown_runs = 9").runs("F U N F U ! N P"),
        ["3: a opened P2", "7: a resolved P2"]
    );
}

#[test]
fn flapping_is_one_alert_whatever_the_thresholds() {
    assert_eq!(
        Replay::new("fail_runs = 3").runs("F P F P F P F P F P P P P P"),
        ["5: a flapping P2", "13: a resolved P2"]
    );
    let alerts = Replay::new("").runs(&"F F F P ".repeat(20));
    assert_eq!(
        alerts[..5],
        ["0: a opened P2", "3: a resolved P2", "4: a opened P2", "7: a resolved P2", "8: a opened P2"]
    );
    assert_eq!(alerts[5..], ["11: a flapping P2", "80: a dropped P2"]);
}

#[test]
fn nobody_is_pressed_while_the_latest_run_passed() {
    let mut replay = Replay::new("recover_runs = 3\nremind = '10m'\nescalate = { after = '30m', to = 'P1' }");
    assert_eq!(replay.runs("F P"), ["0: a opened P2"]);
    assert_eq!(replay.wait_until(60), NOTHING);
    assert_eq!(replay.runs("F"), ["0: a escalated P1"]);
    assert_eq!(replay.wait_until(71), ["71m: a reminder P1"]);
}

#[test]
fn a_subject_leaves_only_from_a_source_read_whole() {
    assert_eq!(Replay::new("").runs("FP ! -P"), ["0: a opened P2", "2: a dropped P2"]);
    assert_eq!(Replay::new("").runs("PP -P"), NOTHING);
    let mut replay = Replay { announces_departures: true, ..Replay::new("") };
    assert_eq!(replay.runs("PPP -PP -PP"), ["1: a dropped P2"]);
    replay.held = true;
    assert_eq!(replay.runs("--- --P"), NOTHING);
    replay.held = false;
    assert_eq!(replay.runs("--P"), ["0: b dropped P2"]);
}

#[test]
fn a_departure_takes_a_second_read_that_is_neither_at_once_nor_a_day_later() {
    let mut replay = Replay::new("");
    assert_eq!(replay.runs("F"), ["0: a opened P2"]);

    let alerts = replay.step(|job_state, context| {
        let mut read_nothing_after = |seconds| {
            let now = context.now + TimeDelta::seconds(seconds);
            let outcome = Outcome { is_complete: true, may_be_cut_short: true, ..Outcome::default() };
            let changes = job_state.settle(outcome, &IncidentContext { now, ..*context });
            let retry_at = job_state.retry_at(Default::default(), context.policy, now, now + TimeDelta::days(1));
            (changes, retry_at)
        };
        for seconds in [0, 1] {
            let (changes, retry_at) = read_nothing_after(seconds);
            assert!(changes.iter().all(|change| change.notice.is_none()));
            assert_eq!(retry_at, Some(context.now + TimeDelta::seconds(30)));
        }
        let (changes, retry_at) = read_nothing_after(30);
        assert_eq!(retry_at, None);
        changes
    });
    assert_eq!(alerts, ["a dropped P2"]);
}

#[test]
fn blindness_is_one_incident() {
    assert_eq!(Replay::new("").runs("UP PP UP PP"), NOTHING);
    assert_eq!(
        Replay::new("").runs("! ! UPP UPP PPP"),
        ["1: job opened P2", "3: job changed P3", "4: job resolved P2+P3"]
    );
    assert_eq!(Replay::new("").runs("! ! ! UU PP"), ["1: job opened P2", "4: job resolved P2"]);
    assert_eq!(
        Replay::new("").runs("UPP UPP UUP UUP UPP UUP UUP UUU UUU PPP"),
        ["1: job opened P3", "3: job changed P3", "8: job changed P2", "9: job resolved P3+P2"]
    );
}

#[test]
fn reminders_keep_their_times_and_an_ack_stops_them_until_the_reason_changes() {
    let mut replay = Replay::new("remind = '1h'");
    assert_eq!(replay.run("F"), ["a opened P2"]);
    assert_eq!(replay.runs(&["F"; 55].join(" ")), NOTHING);
    assert_eq!(replay.wait_until(130), ["60m: a reminder P2", "120m: a reminder P2"]);
    assert_eq!(
        replay.step(|job_state, context| job_state.ack(|id| id == 1, &Note::default(), context).changes),
        ["a acked P2"]
    );
    assert_eq!(replay.wait_until(400), NOTHING);
    assert_eq!(replay.run("G"), ["a changed P2"]);
    assert_eq!(replay.wait_until(460), ["460m: a reminder P2"]);
}

#[test]
fn a_job_that_tells_failures_once_reminds_only_of_its_blindness_unless_remind_is_set() {
    let mut replay = Replay::new("");
    replay.policy.tells_failures_once = true;
    assert_eq!(replay.runs("F ! !"), ["0: a opened P2", "2: job opened P2"]);
    assert_eq!(replay.wait_until(300), ["243m: job reminder P2"]);

    let mut replay = Replay::new("remind = '1h'");
    replay.policy.tells_failures_once = true;
    assert_eq!(replay.run("F"), ["a opened P2"]);
    assert_eq!(replay.wait_until(70), ["60m: a reminder P2"]);
}

#[test]
fn an_escalation_is_routed_afresh_and_everyone_hears_the_end() {
    let mut replay = Replay::new("escalate = { after = '2h', to = 'P1' }");
    replay.run("F");
    assert_eq!(replay.wait_until(150), ["120m: a escalated P1", "150m: a reminder P1"]);
    assert_eq!(replay.runs("F P"), ["1: a resolved P2+P1"]);
}

#[test]
fn steps_are_taken_in_turn_and_an_ack_stops_them() {
    let steps = "remind = 'never'\nescalate = [{ after = '30m', notify = '@zhao' }, { after = '2h', to = 'P1' }]";
    let mut replay = Replay::new(steps);
    replay.run("FF");
    assert_eq!(replay.wait_until(60), ["30m: a escalated P2", "30m: b escalated P2"]);

    let mut ack = |by: &str| {
        let note = Note { by: Some(by.into()), note: None };
        replay.step(|job_state, context| job_state.ack(|id| id == 1, &note, context).changes)
    };
    assert_eq!(ack("li"), ["a acked P2"]);
    assert_eq!(ack("li"), NOTHING);
    assert_eq!(ack("wang"), ["a acked P2"]);
    assert_eq!(replay.wait_until(600), ["120m: b escalated P1"]);

    // Steps that come due during a hold give one alert.
    let mut replay = Replay::new(steps);
    replay.run("F");
    replay.held = true;
    assert_eq!(replay.wait_until(200), NOTHING);
    replay.held = false;
    assert_eq!(replay.wait_until(600), ["201m: a escalated P1"]);
}

#[test]
fn a_dismissal_in_advance_covers_the_first_failure_within_a_week() {
    let mut replay = Replay::new("");
    replay.run("PP");
    for subject in ["a", "b"] {
        replay.step(|job_state, context| job_state.dismiss_in_advance(subject, &Note::default(), context).unwrap());
    }
    assert_eq!(replay.runs("PP UP GP GP"), NOTHING);
    assert_eq!(replay.runs("FP"), ["0: a opened P2"]);
    replay.minute += 7 * 24 * 60;
    assert_eq!(replay.runs("PG"), ["0: a resolved P2", "0: b opened P2"]);
}

#[test]
fn a_hold_delays_what_is_still_true_and_starts_its_clocks_at_the_end() {
    let mut replay = Replay::new("remind = '1h'\nescalate = { after = '90m', to = 'P1' }");
    assert_eq!(replay.run("FPP"), ["a opened P2"]);
    replay.held = true;
    assert_eq!(replay.runs("FFF PGP"), ["1: a resolved P2"]);
    assert_eq!(replay.wait_until(600), NOTHING);
    replay.held = false;
    assert_eq!(replay.wait_until(700), ["601m: b opened P2", "661m: b reminder P2", "691m: b escalated P1"]);
}

#[test]
fn a_dismissed_subject_is_quiet_until_it_has_passed_or_fails_otherwise() {
    let mut replay = Replay::new("");
    replay.run("FP");
    assert_eq!(
        replay.step(|job_state, context| job_state.dismiss(1, &Note::default(), context).unwrap()),
        ["a dropped P2"]
    );
    assert_eq!(replay.runs("FP FP UP FP NP FP PP FP"), ["7: a opened P2"]);
    replay.step(|job_state, context| job_state.dismiss(2, &Note::default(), context).unwrap());
    assert_eq!(replay.runs("FP UP UP GP"), ["2: job opened P3", "3: a opened P2", "3: job resolved P3"]);
}

#[test]
fn whatever_happens_alerts_tell_a_story_and_a_lasting_failure_is_told() {
    check(("([PFGUN!-]{2}[hr]? ){1,40}", 1..4u32, 1..4u32), |(runs, fail_runs, recover_runs)| {
        let mut replay = Replay::new(&format!("fail_runs = {fail_runs}\nrecover_runs = {recover_runs}"));
        let mut known = std::collections::HashSet::new();
        // An incident whose level changes is routed to another sink, to which it opens too.
        let mut told = std::collections::HashSet::new();
        for run in runs.split_whitespace().chain(["FPr", "FP", "FP"]) {
            replay.held = run.ends_with('h') || (replay.held && !run.ends_with('r'));
            for alert in replay.run(&run[..2]) {
                let words: Vec<&str> = alert.split(' ').collect();
                let subject = words[0].to_owned();
                let event = Event::parse(words[1]).unwrap();
                assert!(!replay.held || event.is_end(), "{alert} during a hold");
                assert!(event != Event::Resolved || subject != "a" || run.starts_with('P'), "{alert} without a pass");
                if event.is_end() {
                    told.retain(|(told_of, _)| *told_of != subject);
                } else {
                    let is_first = told.insert((subject.clone(), words[2].to_owned()));
                    assert!(is_first || event != Event::Opened, "{alert} twice");
                }
                match event {
                    Event::Opened | Event::Flapping => drop(known.insert(subject)),
                    Event::Resolved | Event::Dropped => assert!(known.remove(&subject), "{alert} unannounced"),
                    _ => assert!(known.contains(&subject), "{alert} unannounced"),
                }
            }
        }
        assert!(known.contains("a"));
    });
}
