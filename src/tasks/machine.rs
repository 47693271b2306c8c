//! The run state machine. Pure: `pending` → `executing` → `verifying` → `completed`, `failed` or `needs_human`.

use serde::Deserialize;

use super::{
    proof::Proof,
    run::{Checked, Params, Run, Stage, State, WorkerOutcome},
};
use crate::{
    config::{Contract, EvidenceKind},
    model::{Time, Verdict},
};

/// What a `begin` gets, given its key's latest run.
#[derive(Debug, PartialEq)]
pub enum Admission {
    /// A new run, subject to its `before` checks.
    Admit,
    Replay,
    Refuse(&'static str),
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    Complete,
    Retry,
    Abandon,
}

pub fn admit(latest: Option<&Run>, params: &Params) -> Admission {
    let Some(latest) = latest else { return Admission::Admit };
    // A parameter that only ever failed a precheck may be corrected.
    if (latest.attempts_used() > 0 || latest.checking) && latest.begun_with != *params {
        return Admission::Refuse("params_differ");
    }
    match latest.state {
        _ if latest.is_live() => Admission::Refuse("locked"),
        State::Completed => Admission::Replay,
        State::NeedsHuman => Admission::Refuse("needs_human"),
        _ if latest.has_reason("abandoned") => Admission::Refuse("abandoned"),
        _ => Admission::Admit,
    }
}

/// The steps that the contract asks for and the run lacks.
pub fn missing_evidence(run: &Run, contract: &Contract) -> Vec<String> {
    let counted = || {
        run.evidence.iter().filter(|evidence| match evidence.kind {
            EvidenceKind::File => evidence.file.as_ref().is_some_and(|file| file.size > 0),
            EvidenceKind::Command => true,
            EvidenceKind::Text => !evidence.ok || evidence.text.as_ref().is_some_and(|text| !text.trim().is_empty()),
        })
    };
    let lacks = |(step, kind): &(&String, &EvidenceKind)| {
        !counted().any(|evidence| evidence.step == **step && evidence.kind == **kind)
    };
    let named = contract
        .evidence
        .iter()
        .filter(lacks)
        .map(|(step, kind)| format!("{step} ({})", format!("{kind:?}").to_lowercase()));
    let count = counted().count();
    named.chain((count < contract.min_evidence).then(|| format!("{count}/{}", contract.min_evidence))).collect()
}

impl Run {
    pub fn follow(&mut self, latest: &Run) {
        (self.seq, self.attempt, self.keyed) = (latest.seq + 1, latest.attempts_used() + 1, latest.keyed);
    }

    fn end(&mut self, state: State, reason: Option<&str>, now: Time) {
        (self.state, self.reason, self.checking, self.ended_at) = (state, reason.map(str::to_owned), false, Some(now));
    }

    /// Goes ahead only if every `before` check has passed.
    pub fn start(&mut self, checks: Vec<Checked>, now: Time) {
        self.checks = checks;
        if self.checks.iter().any(|check| check.verdict != Verdict::Pass) {
            return self.end(State::Failed, Some("precheck"), now);
        }
        (self.state, self.checking, self.went_ahead) = (State::Executing, false, true);
        self.activity.restart(now);
    }

    /// The daemon stopped during the `before` checks, so nobody was told to go ahead.
    pub fn interrupt(&mut self, now: Time) {
        self.request_key = None;
        self.end(State::Failed, Some("interrupted"), now);
    }

    pub fn hand_in(&mut self, doer: WorkerOutcome) {
        (self.state, self.doer) = (State::Verifying, Some(doer));
    }

    pub fn conclude(&mut self, checks: Vec<Checked>, contract: &Contract, now: Time) {
        if self.doer == Some(WorkerOutcome::NotStarted) {
            // Nothing was done, so the key is free again and no attempt is used.
            self.went_ahead = false;
            return self.end(State::Failed, Some("run_failed"), now);
        }
        let has = |verdict| checks.iter().any(|check| check.verdict == verdict);
        let refuted = has(Verdict::Fail);
        let unsure = has(Verdict::Unknown);
        let proves_work = |check: &Checked| check.proof.is_some_and(Proof::proves_work);
        let is_verified = checks.iter().any(proves_work);
        // Against a doer that failed, one new file beside an old one is not enough.
        let outweighs_failure = is_verified
            && (checks.iter().all(|check| check.proof == Some(Proof::New))
                || checks.iter().any(|check| check.proof == Some(Proof::OfThisRun)));
        self.checks.retain(|check| check.stage == Stage::Before);
        self.checks.extend(checks);
        let flaw = match () {
            () if !missing_evidence(self, contract).is_empty() => Some("no_evidence"),
            () if refuted || self.evidence.iter().any(|evidence| !evidence.ok) => Some("unverified"),
            () => None,
        };
        let doer = self.doer.unwrap_or(WorkerOutcome::Lost);
        if flaw.is_none() && !unsure && (doer == WorkerOutcome::Done || outweighs_failure) {
            self.verified = is_verified;
            return self.end(State::Completed, (doer != WorkerOutcome::Done).then_some("doer_failed"), now);
        }
        match (doer, flaw) {
            (WorkerOutcome::TooQuick, _) if self.plain => self.end(State::Failed, Some("too_quick"), now),
            _ if self.plain => self.end(State::Failed, Some("run_failed"), now),
            (WorkerOutcome::Done, Some(flaw)) if contract.idempotent && contract.retry_unverified => {
                self.release(State::Failed, flaw, true, contract, now)
            }
            (WorkerOutcome::Done, Some(flaw)) => self.end(State::NeedsHuman, Some(flaw), now),
            _ if contract.idempotent => self.release(
                State::Failed,
                "retryable",
                !matches!(doer, WorkerOutcome::Failed | WorkerOutcome::TooQuick),
                contract,
                now,
            ),
            // The work may have landed all the same, and doing it twice does harm.
            _ => self.end(State::NeedsHuman, Some("outcome_unknown"), now),
        }
    }

    pub fn requeue(&mut self, contract: &Contract, now: Time) {
        self.release(State::Pending, "requeued", false, contract, now);
    }

    /// Frees the key for another attempt, if it has one left.
    fn release(&mut self, state: State, reason: &str, retry: bool, contract: &Contract, now: Time) {
        if self.attempt >= contract.max_attempts {
            return self.end(State::NeedsHuman, Some("attempts_exhausted"), now);
        }
        self.retry = retry;
        self.end(state, Some(reason), now);
    }

    /// Returns false if the run is not one for a person to decide.
    pub fn decide(&mut self, decision: Decision, note: String, now: Time) -> bool {
        if self.is_live() || self.state == State::Completed {
            return false;
        }
        (self.decision, self.retry) = (Some(note), false);
        match decision {
            Decision::Complete => self.end(State::Completed, Some("decided"), now),
            Decision::Retry => self.end(State::Pending, Some("decided"), now),
            Decision::Abandon => self.end(State::Failed, Some("abandoned"), now),
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{
        model::Details,
        tasks::run::Evidence,
        testing::{check, settings},
    };

    const NOW: Time = Time::UNIX_EPOCH;
    const DOERS: [WorkerOutcome; 5] = [
        WorkerOutcome::Done,
        WorkerOutcome::Failed,
        WorkerOutcome::TooQuick,
        WorkerOutcome::TimedOut,
        WorkerOutcome::Lost,
    ];

    fn checks(stage: Stage, verdict: Option<Verdict>) -> Vec<Checked> {
        verdict
            .map(|verdict| Checked {
                name: "c".into(),
                stage,
                verdict,
                summary: String::new(),
                details: Details::new(),
                proof: (verdict == Verdict::Pass).then_some(Proof::New),
            })
            .into_iter()
            .collect()
    }

    fn evidence(ok: bool, text: &str) -> Evidence {
        Evidence {
            earlier_failures: 0,
            step: "proof".into(),
            kind: EvidenceKind::Text,
            ok,
            text: Some(text.into()),
            file: None,
            command: None,
            at: NOW,
        }
    }

    fn outcome(contract: &str, doer: WorkerOutcome, after: Option<Verdict>, recorded: Option<Evidence>) -> String {
        let mut run = Run::new("t", "t", Some("k".into()), NOW);
        run.start(Vec::new(), NOW);
        run.evidence.extend(recorded);
        run.hand_in(doer);
        run.conclude(checks(Stage::After, after), &settings(contract), NOW);
        let marks =
            [(run.verified, "verified"), (run.retry, "retry")].into_iter().filter(|(is, _)| *is).map(|(_, mark)| mark);
        [run.state.as_str()].into_iter().chain(run.reason.as_deref()).chain(marks).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn each_end_has_its_outcome() {
        use {Verdict::*, WorkerOutcome::*};
        let (proof, safe) = ("evidence = { proof = 'text' }", "idempotent = true");
        for (contract, doer, after, recorded, expected) in [
            ("", Done, Some(Pass), None, "completed verified"),
            ("", Done, None, None, "completed"),
            ("", Done, Some(Fail), None, "needs_human unverified"),
            ("", Done, Some(Unknown), None, "needs_human outcome_unknown"),
            ("", Failed, Some(Pass), None, "completed doer_failed verified"),
            ("", TimedOut, Some(Fail), None, "needs_human outcome_unknown"),
            ("", Lost, None, None, "needs_human outcome_unknown"),
            ("", NotStarted, None, None, "failed run_failed"),
            (proof, Done, Some(Pass), None, "needs_human no_evidence"),
            (proof, Done, Some(Pass), Some(evidence(true, " ")), "needs_human no_evidence"),
            (proof, Done, Some(Pass), Some(evidence(false, "2 failed")), "needs_human unverified"),
            (proof, Lost, Some(Pass), None, "needs_human outcome_unknown"),
            (
                "evidence = { proof = 'command' }",
                Done,
                None,
                Some(evidence(true, "all passed")),
                "needs_human no_evidence",
            ),
            ("min_evidence = 1", Done, None, Some(evidence(true, "seen")), "completed"),
            (safe, Done, Some(Fail), None, "needs_human unverified"),
            (safe, Failed, None, None, "failed retryable"),
            (safe, TimedOut, Some(Fail), None, "failed retryable retry"),
            (safe, Done, Some(Unknown), None, "failed retryable retry"),
            ("idempotent = true\nretry_unverified = true", Done, Some(Fail), None, "failed unverified retry"),
            ("idempotent = true\nmax_attempts = 1", Lost, None, None, "needs_human attempts_exhausted"),
        ] {
            assert_eq!(outcome(contract, doer, after, recorded), expected, "{contract} {doer:?} {after:?}");
        }
    }

    #[test]
    fn only_checks_that_prove_the_work_verify_it_or_outweigh_a_failure() {
        use Proof::*;
        let outcome = |doer, proofs: &[Proof]| {
            let mut run = Run::new("t", "t", Some("k".into()), NOW);
            run.hand_in(doer);
            let passed = |&proof| Checked { proof: Some(proof), ..checks(Stage::After, Some(Verdict::Pass)).remove(0) };
            run.conclude(proofs.iter().map(passed).collect(), &Contract::default(), NOW);
            (run.state, run.verified)
        };
        for weak in [Unchanged, Unsteady, NoBaseline] {
            assert_eq!(outcome(WorkerOutcome::Done, &[weak]), (State::Completed, false));
            assert_eq!(outcome(WorkerOutcome::Done, &[weak, New]), (State::Completed, true));
            assert_eq!(outcome(WorkerOutcome::Failed, &[weak]), (State::NeedsHuman, false));
            assert_eq!(outcome(WorkerOutcome::Failed, &[weak, New]), (State::NeedsHuman, false));
            assert_eq!(outcome(WorkerOutcome::Failed, &[weak, OfThisRun]), (State::Completed, true));
        }
    }

    #[test]
    fn whatever_happens_work_runs_no_more_often_than_is_allowed_and_unknown_is_never_success() {
        let event = (0..7u8, 0..DOERS.len(), prop::option::of(0..3usize));
        check(
            (any::<bool>(), any::<bool>(), 1..4u32, prop::collection::vec(event, 0..80)),
            |(idempotent, retry_unverified, max_attempts, events)| {
                let contract = Contract {
                    idempotent,
                    retry_unverified: idempotent && retry_unverified,
                    max_attempts,
                    ..Contract::default()
                };
                let (mut latest, mut go_aheads, mut permissions, mut was_completed) = (None::<Run>, 0, 0, false);
                for (event, doer, verdict) in events {
                    let verdict = verdict.map(|verdict| Verdict::ALL[verdict]);
                    match (event, &mut latest) {
                        (0 | 1, previous) if admit(previous.as_ref(), &Params::new()) == Admission::Admit => {
                            let mut run = Run::new("t", "t", Some("k".into()), NOW);
                            previous.iter().for_each(|previous| run.follow(previous));
                            assert!(!previous.as_ref().is_some_and(Run::is_live) && !was_completed);
                            latest = Some(run);
                        }
                        (2, Some(run)) if run.checking => {
                            run.start(checks(Stage::Before, verdict), NOW);
                            assert_eq!(run.went_ahead, verdict.is_none_or(|verdict| verdict == Verdict::Pass));
                            go_aheads += u32::from(run.went_ahead);
                        }
                        (3, Some(run)) if run.state == State::Executing => run.hand_in(DOERS[doer]),
                        (4, Some(run)) if run.state == State::Verifying => {
                            run.conclude(checks(Stage::After, verdict), &contract, NOW);
                            let is_proven = verdict == Some(Verdict::Pass);
                            assert_eq!(
                                (run.state == State::Completed, run.verified),
                                (is_proven || (verdict.is_none() && run.doer == Some(WorkerOutcome::Done)), is_proven)
                            );
                        }
                        (5, Some(run)) if run.checking => run.interrupt(NOW),
                        (5, Some(run)) if run.state == State::Executing && idempotent => run.requeue(&contract, NOW),
                        (6, Some(run)) => {
                            let decision = [
                                Decision::Retry,
                                Decision::Retry,
                                Decision::Retry,
                                Decision::Complete,
                                Decision::Abandon,
                            ][doer];
                            let is_decided = run.decide(decision, String::new(), NOW);
                            permissions += u32::from(is_decided && decision == Decision::Retry);
                            assert!(!is_decided || !run.verified);
                        }
                        _ => {}
                    }
                    let is_completed = latest.as_ref().is_some_and(|run| run.state == State::Completed);
                    assert!(is_completed || !was_completed);
                    was_completed = is_completed;
                    assert!(go_aheads <= permissions + if idempotent { max_attempts } else { 1 });
                    assert_eq!(latest.as_ref().map_or(0, Run::attempts_used), go_aheads);
                }
            },
        );
    }
}
