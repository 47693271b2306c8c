//! The run state machine, with no I/O: `pending` → `executing` → `verifying` → `completed`, `failed` or `needs_human`.

use serde::Deserialize;
use strum::IntoStaticStr;

use super::{
    proof::Proof,
    run::{CheckResult, Evidence, Params, Run, Stage, State, WorkerOutcome},
};
use crate::{
    config::{Contract, EvidenceKind, EvidenceStep},
    model::{RunReason, Time, Verdict},
};

/// How a `begin` is answered, given the latest run of its key.
#[derive(Debug, PartialEq)]
pub enum Admission {
    /// A new run begins, subject to its `before` checks.
    Admit,
    /// The key is completed, so the client gets that run's receipt again.
    Replay,
    Refuse(Refusal),
}

/// Why a `begin` starts no run.
#[derive(Debug, Clone, Copy, PartialEq, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Refusal {
    /// The key was begun with other params.
    ParamsDiffer,
    /// A live run holds the key.
    Locked,
    NeedsHuman,
    Abandoned,
    /// The run that this same request began has already ended.
    Over,
}

/// What a person decides about a run that did not complete.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize, IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Decision {
    Complete,
    Retry,
    Abandon,
}

/// Who starts the next attempt once a key is free again.
#[derive(Clone, Copy, PartialEq)]
enum NextAttempt {
    /// `exec` tries again at once.
    Automatic,
    /// The key waits for whoever begins it next.
    OnRequest,
}

pub fn admit(latest: Option<&Run>, params: &Params, is_tool_call: bool) -> Admission {
    let Some(latest) = latest else { return Admission::Admit };

    // Params that only ever failed a precheck may be corrected.
    let have_been_used = latest.attempts_used() > 0 || latest.checking;
    // So may a tool's arguments once a person has allowed a retry: they may be why it failed, and agents reword them.
    let may_be_reworded = is_tool_call && latest.state == State::Pending && latest.reason == Some(RunReason::Decided);
    let params_are_fixed = have_been_used && !may_be_reworded;
    if params_are_fixed && latest.begun_with != *params {
        Admission::Refuse(Refusal::ParamsDiffer)
    } else if latest.is_live() {
        Admission::Refuse(Refusal::Locked)
    } else if latest.state == State::Completed {
        Admission::Replay
    } else if latest.state == State::NeedsHuman {
        Admission::Refuse(Refusal::NeedsHuman)
    } else if latest.reason == Some(RunReason::Abandoned) {
        Admission::Refuse(Refusal::Abandoned)
    } else {
        Admission::Admit
    }
}

/// Lists the steps that the contract asks for and the run lacks.
pub fn missing_evidence(run: &Run, contract: &Contract) -> Vec<String> {
    let counted: Vec<&Evidence> = run.evidence.iter().filter(|evidence| has_content(evidence)).collect();

    let mut missing = Vec::new();
    for (step, wanted) in &contract.evidence {
        let record = counted.iter().find(|evidence| evidence.step == *step);
        match wanted {
            EvidenceStep::Any(kind) if record.is_none_or(|record| record.kind != *kind) => {
                missing.push(format!("{step} ({})", kind_name(*kind)));
            }
            // A record of another command can be there if a reload fixed the command in the middle of the run.
            EvidenceStep::Fixed(command) if record.is_none_or(|record| !record.fixed) => {
                missing.push(format!("{step} ({command})"));
            }
            EvidenceStep::Any(_) | EvidenceStep::Fixed(_) => {}
        }
    }
    if counted.len() < contract.min_evidence {
        missing.push(format!("{}/{}", counted.len(), contract.min_evidence));
    }
    missing
}

/// Whether a step's record says anything. An empty file or a blank text is no evidence of success.
fn has_content(evidence: &Evidence) -> bool {
    match evidence.kind {
        EvidenceKind::File => evidence.file.as_ref().is_some_and(|file| file.size > 0),
        EvidenceKind::Command => true,
        EvidenceKind::Text => !evidence.ok || evidence.text.as_ref().is_some_and(|text| !text.trim().is_empty()),
    }
}

fn kind_name(kind: EvidenceKind) -> &'static str {
    match kind {
        EvidenceKind::Text => "text",
        EvidenceKind::File => "file",
        EvidenceKind::Command => "command",
    }
}

/// What a run's `after` checks show, taken together.
struct CheckSummary {
    any_failed: bool,
    any_unknown: bool,
    proves_work: bool,
    /// Whether the proof is strong enough to complete a run whose worker did not report success.
    outweighs_failure: bool,
}

impl CheckSummary {
    fn of(checks: &[CheckResult]) -> CheckSummary {
        let proves_work = checks.iter().any(|check| check.proof.is_some_and(Proof::proves_work));
        // Against a worker that failed, one new file beside an old one is not enough.
        let mut observed = checks.iter().filter(|check| check.proof != Some(Proof::OfClaim)).peekable();
        let all_are_new = observed.peek().is_some() && observed.all(|check| check.proof == Some(Proof::New));
        let one_names_the_run = checks.iter().any(|check| check.proof == Some(Proof::OfThisRun));
        CheckSummary {
            any_failed: checks.iter().any(|check| check.verdict == Verdict::Fail),
            any_unknown: checks.iter().any(|check| check.verdict == Verdict::Unknown),
            proves_work,
            outweighs_failure: proves_work && (all_are_new || one_names_the_run),
        }
    }
}

impl Run {
    /// Numbers this run as the one after `latest`, which has the same key.
    pub fn continue_from(&mut self, latest: &Run) {
        self.seq = latest.seq + 1;
        self.attempt = latest.attempts_used() + 1;
        self.keyed = latest.keyed;
    }

    /// Gives the go-ahead if every `before` check has passed, and otherwise fails the run.
    pub fn start(&mut self, checks: Vec<CheckResult>, now: Time) {
        self.checks = checks;
        if self.checks.iter().any(|check| check.verdict != Verdict::Pass) {
            self.end(State::Failed, Some(RunReason::Precheck), now);
            return;
        }
        self.state = State::Executing;
        self.checking = false;
        self.went_ahead = true;
        self.activity.restart(now);
    }

    /// Fails a run whose worker was never told to go ahead: its `before` checks were cut short, or the answer was lost.
    pub fn interrupt(&mut self, now: Time) {
        self.went_ahead = false;
        self.request_key = None;
        self.end(State::Failed, Some(RunReason::Interrupted), now);
    }

    /// Ends the worker's part. The run then waits for its `after` checks.
    pub fn hand_in(&mut self, outcome: WorkerOutcome) {
        self.state = State::Verifying;
        self.worker_outcome = Some(outcome);
    }

    /// Reaches the verdict on a run that was handed in, given the results of its `after` checks.
    pub fn conclude(&mut self, checks: Vec<CheckResult>, contract: &Contract, now: Time) {
        let outcome = self.worker_outcome.unwrap_or(WorkerOutcome::Lost);
        if outcome == WorkerOutcome::NotStarted {
            // Nothing was done, so the key is free again and no attempt is used.
            self.went_ahead = false;
            self.end(State::Failed, Some(RunReason::RunFailed), now);
            return;
        }

        let after = CheckSummary::of(&checks);
        self.checks.retain(|check| check.stage == Stage::Before);
        self.checks.extend(checks);

        let breach = if !missing_evidence(self, contract).is_empty() {
            Some(RunReason::NoEvidence)
        } else if after.any_failed || self.evidence.iter().any(|evidence| !evidence.ok) {
            Some(RunReason::Unverified)
        } else {
            None
        };

        let worker_succeeded = outcome == WorkerOutcome::Done;
        // Checks that were made without the worker's params and claim may have looked at the wrong thing.
        let contract_holds = breach.is_none() && !after.any_unknown && !self.result_lost;
        if contract_holds && (worker_succeeded || after.outweighs_failure) {
            self.verified = after.proves_work;
            let reason = if worker_succeeded { None } else { Some(RunReason::WorkerFailed) };
            self.end(State::Completed, reason, now);
        } else {
            self.end_incomplete(outcome, breach, contract, now);
        }
    }

    /// Ends a run that did not complete: as failed where that is safe, and otherwise for a person to decide.
    fn end_incomplete(&mut self, outcome: WorkerOutcome, breach: Option<RunReason>, contract: &Contract, now: Time) {
        if self.plain {
            let reason = if outcome == WorkerOutcome::TooQuick { RunReason::TooQuick } else { RunReason::RunFailed };
            self.end(State::Failed, Some(reason), now);
        } else if outcome == WorkerOutcome::Done
            && let Some(breach) = breach
        {
            if contract.idempotent && contract.retry_unverified {
                self.release(State::Failed, breach, NextAttempt::Automatic, contract, now);
            } else {
                self.end(State::NeedsHuman, Some(breach), now);
            }
        } else if contract.idempotent {
            let failed_by_itself = matches!(outcome, WorkerOutcome::Failed | WorkerOutcome::TooQuick);
            let next = if failed_by_itself { NextAttempt::OnRequest } else { NextAttempt::Automatic };
            self.release(State::Failed, RunReason::Retryable, next, contract, now);
        } else {
            // The work may have landed all the same, and doing it twice does harm.
            self.end(State::NeedsHuman, Some(RunReason::OutcomeUnknown), now);
        }
    }

    /// Takes a stuck run from its worker, and makes its key pending again.
    pub fn requeue(&mut self, contract: &Contract, now: Time) {
        self.release(State::Pending, RunReason::Requeued, NextAttempt::OnRequest, contract, now);
    }

    /// Applies a person's decision. Returns false if the run is not one for a person to decide.
    pub fn decide(&mut self, decision: Decision, note: String, now: Time) -> bool {
        if self.is_live() || self.state == State::Completed {
            return false;
        }
        self.decision = Some(note);
        self.retry = false;
        match decision {
            Decision::Complete => self.end(State::Completed, Some(RunReason::Decided), now),
            Decision::Retry => self.end(State::Pending, Some(RunReason::Decided), now),
            Decision::Abandon => self.end(State::Failed, Some(RunReason::Abandoned), now),
        }
        true
    }

    /// Ends the run and frees its key for another attempt, if the key has one left.
    fn release(&mut self, state: State, reason: RunReason, next: NextAttempt, contract: &Contract, now: Time) {
        if self.attempt >= contract.max_attempts {
            self.end(State::NeedsHuman, Some(RunReason::AttemptsExhausted), now);
            return;
        }
        self.retry = next == NextAttempt::Automatic;
        self.end(state, Some(reason), now);
    }

    fn end(&mut self, state: State, reason: Option<RunReason>, now: Time) {
        self.state = state;
        self.reason = reason;
        self.checking = false;
        self.ended_at = Some(now);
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
    const OUTCOMES: [WorkerOutcome; 5] = [
        WorkerOutcome::Done,
        WorkerOutcome::Failed,
        WorkerOutcome::TooQuick,
        WorkerOutcome::TimedOut,
        WorkerOutcome::Lost,
    ];

    fn checks(stage: Stage, verdict: Option<Verdict>) -> Vec<CheckResult> {
        let Some(verdict) = verdict else { return Vec::new() };
        vec![CheckResult {
            name: "c".into(),
            stage,
            verdict,
            summary: String::new(),
            details: Details::new(),
            proof: (verdict == Verdict::Pass).then_some(Proof::New),
        }]
    }

    fn evidence(ok: bool, text: &str) -> Evidence {
        Evidence {
            fixed: false,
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

    fn outcome(contract: &str, worker: WorkerOutcome, after: Option<Verdict>, recorded: Option<Evidence>) -> String {
        let mut run = Run::new("t", "t", Some("k".into()), NOW);
        run.start(Vec::new(), NOW);
        run.evidence.extend(recorded);
        run.hand_in(worker);
        run.conclude(checks(Stage::After, after), &settings(contract), NOW);

        let mut words = vec![run.state.as_str()];
        if let Some(reason) = &run.reason {
            words.push(reason.as_str());
        }
        if run.verified {
            words.push("verified");
        }
        if run.retry {
            words.push("retry");
        }
        words.join(" ")
    }

    #[test]
    fn each_end_has_its_outcome() {
        use {Verdict::*, WorkerOutcome::*};
        let proof = "evidence = { proof = 'text' }";
        let safe = "idempotent = true";
        for (contract, worker, after, recorded, expected) in [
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
            assert_eq!(outcome(contract, worker, after, recorded), expected, "{contract} {worker:?} {after:?}");
        }
    }

    #[test]
    fn only_checks_that_prove_the_work_verify_it_or_outweigh_a_failure() {
        use Proof::*;
        let outcome = |worker, proofs: &[Proof]| {
            let mut run = Run::new("t", "t", Some("k".into()), NOW);
            run.hand_in(worker);
            let passed =
                |&proof| CheckResult { proof: Some(proof), ..checks(Stage::After, Some(Verdict::Pass)).remove(0) };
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
        assert_eq!(outcome(WorkerOutcome::Done, &[OfClaim]), (State::Completed, true));
        assert_eq!(outcome(WorkerOutcome::Failed, &[OfClaim]), (State::NeedsHuman, false));
        assert_eq!(outcome(WorkerOutcome::Failed, &[OfClaim, New]), (State::Completed, true));
    }

    #[test]
    fn whatever_happens_work_runs_no_more_often_than_is_allowed_and_unknown_is_never_success() {
        let event = (0..7u8, 0..OUTCOMES.len(), prop::option::of(0..3usize));
        check(
            (any::<bool>(), any::<bool>(), 1..4u32, prop::collection::vec(event, 0..80)),
            |(idempotent, retry_unverified, max_attempts, events)| {
                let contract = Contract {
                    idempotent,
                    retry_unverified: idempotent && retry_unverified,
                    max_attempts,
                    ..Contract::default()
                };
                let mut latest: Option<Run> = None;
                let mut go_aheads = 0;
                let mut permissions = 0;
                let mut was_completed = false;
                for (event, worker, verdict) in events {
                    let verdict = verdict.map(|verdict| Verdict::ALL[verdict]);
                    match (event, &mut latest) {
                        (0 | 1, previous) if admit(previous.as_ref(), &Params::new(), false) == Admission::Admit => {
                            let mut run = Run::new("t", "t", Some("k".into()), NOW);
                            if let Some(previous) = previous.as_ref() {
                                run.continue_from(previous);
                            }
                            assert!(!previous.as_ref().is_some_and(Run::is_live) && !was_completed);
                            latest = Some(run);
                        }
                        (2, Some(run)) if run.checking => {
                            run.start(checks(Stage::Before, verdict), NOW);
                            assert_eq!(run.went_ahead, verdict.is_none_or(|verdict| verdict == Verdict::Pass));
                            go_aheads += u32::from(run.went_ahead);
                        }
                        (3, Some(run)) if run.state == State::Executing => run.hand_in(OUTCOMES[worker]),
                        (4, Some(run)) if run.state == State::Verifying => {
                            run.conclude(checks(Stage::After, verdict), &contract, NOW);
                            let is_proven = verdict == Some(Verdict::Pass);
                            assert_eq!(
                                (run.state == State::Completed, run.verified),
                                (
                                    is_proven || (verdict.is_none() && run.worker_outcome == Some(WorkerOutcome::Done)),
                                    is_proven
                                )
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
                            ][worker];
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
