//! Words a run's outcome: as a sentence, and as the details of an alert.

use super::{
    machine::missing_evidence,
    proof::Proof,
    run::{CheckResult, Run, State, WorkerOutcome},
};
use crate::{
    audits::RunFailure,
    config::Task,
    model::{Details, Language, RunReason, UpgradeStep, Verdict, say},
    time::show_span,
};

/// Names a run by its instance, and by its key if the client chose one.
pub fn name(run: &Run, language: Language) -> String {
    let Run { instance, key, .. } = run;
    if run.keyed { say!(language, "{instance} {key}", "{instance}（{key}）") } else { instance.clone() }
}

/// Says in one sentence how a run ended.
pub fn summary(run: &Run, task: &Task, language: Language) -> String {
    if run.state == State::Completed {
        return completed_summary(run, task, language);
    }
    incomplete_summary(run, task, language)
}

fn completed_summary(run: &Run, task: &Task, language: Language) -> String {
    let name = name(run, language);
    if run.reason == Some(RunReason::Decided) {
        let note = run.decision.as_deref().unwrap_or_default();
        say!(language, "{name} was declared complete by a person: {note}", "{name} 已由人工确认完成：{note}")
    } else if run.reason == Some(RunReason::WorkerFailed) {
        let ended = how_worker_ended(run, task, language);
        say!(language, "{name} passed its checks although it {ended}", "{name} {ended}，但通过了检查")
    } else if run.verified {
        say!(language, "{name} is completed and verified", "{name} 已完成并通过核实")
    } else if let Some(breach) = first_breach(run, task, language) {
        say!(language, "{name} is completed but not verified, because {breach}", "{name} 已完成但未经核实：{breach}")
    } else {
        say!(language, "{name} is completed", "{name} 已完成")
    }
}

fn incomplete_summary(run: &Run, task: &Task, language: Language) -> String {
    let name = name(run, language);
    let ended = how_worker_ended(run, task, language);
    let note = run.decision.as_deref().unwrap_or_default();
    let attempt = run.attempt;

    let breach = first_breach(run, task, language);
    let and_breach = match &breach {
        Some(breach) => say!(language, ", and {breach}", "，且{breach}"),
        None => String::new(),
    };
    let breach = breach.unwrap_or_default();

    match &run.reason {
        Some(RunReason::Decided) => say!(language, "{name} may be tried again: {note}", "{name} 已获准重试：{note}"),
        Some(RunReason::Abandoned) => say!(language, "{name} was abandoned: {note}", "{name} 已被放弃：{note}"),
        Some(RunReason::Interrupted) => say!(
            language,
            "{name} was not started, because no go-ahead reached its worker",
            "{name} 未启动：执行方未收到开始许可"
        ),
        Some(RunReason::Requeued) => {
            say!(language, "{name} got stuck, and is pending again", "{name} 已卡住，已重新排队")
        }
        Some(RunReason::Precheck) => {
            say!(language, "{name} was not started, because {breach}", "{name} 未启动：{breach}")
        }
        Some(RunReason::NoEvidence | RunReason::Unverified) => {
            say!(language, "{name} said it was done, but {breach}", "{name} 声称已完成，但{breach}")
        }
        Some(RunReason::OutcomeUnknown) => say!(
            language,
            "{name} may or may not have been done: it {ended}{and_breach}",
            "{name} 是否完成无法确定：{ended}{and_breach}"
        ),
        Some(RunReason::AttemptsExhausted) => say!(
            language,
            "{name} has used up its attempts; in attempt {attempt} it {ended}{and_breach}",
            "{name} 的尝试次数已用完；第 {attempt} 次{ended}{and_breach}"
        ),
        Some(
            RunReason::RunFailed
            | RunReason::TooQuick
            | RunReason::Retryable
            | RunReason::WorkerFailed
            | RunReason::Other(_),
        )
        | None => format!("{name} {ended}{and_breach}"),
    }
}

/// Says how the worker's part ended, as a phrase that follows the run's name.
fn how_worker_ended(run: &Run, task: &Task, language: Language) -> String {
    match run.worker_outcome {
        Some(WorkerOutcome::Failed | WorkerOutcome::NotStarted) => {
            RunFailure::describe_exit(run.exit_code, &run.activity.tail, language)
        }
        Some(WorkerOutcome::TooQuick) => {
            let min_runtime = task.rules.min_runtime.map(|span| span.0).unwrap_or_default();
            let least = show_span(min_runtime, language);
            say!(
                language,
                "reported success in less than {least}, its `min_runtime`",
                "运行不足 {least}（`min_runtime`）就报告成功"
            )
        }
        Some(WorkerOutcome::TimedOut) => say!(language, "timed out", "运行超时"),
        Some(WorkerOutcome::Lost) => say!(language, "stopped reporting before it finished", "未结束就停止了报告"),
        Some(WorkerOutcome::Done) => say!(language, "said it was done", "声称已完成"),
        None => say!(language, "got stuck", "已卡住"),
    }
}

/// Describes the first part of the contract that does not hold.
fn first_breach(run: &Run, task: &Task, language: Language) -> Option<String> {
    // Evidence is only expected of a worker that says it is done.
    if run.worker_outcome == Some(WorkerOutcome::Done) {
        let missing = missing_evidence(run, &task.contract).join(", ");
        if !missing.is_empty() {
            return Some(say!(language, "evidence is missing or empty: {missing}", "证据缺失或为空：{missing}"));
        }
    }

    if let Some(failed) = run.evidence.iter().find(|evidence| !evidence.ok) {
        let step = &failed.step;
        return Some(say!(language, "its step {step} failed", "步骤 {step} 失败"));
    }

    if let Some(CheckResult { verdict, name, summary: seen, .. }) = worst_check(&run.checks) {
        return Some(if *verdict == Verdict::Fail {
            say!(language, "the check \"{name}\" failed: {seen}", "检查“{name}”未通过：{seen}")
        } else {
            say!(language, "the check \"{name}\" could not be made: {seen}", "检查“{name}”无法进行：{seen}")
        });
    }

    run.checks.iter().find_map(|check| describe_weak_proof(check, language))
}

/// Returns the check to name in a summary: the first that failed, or else the first that could not be made.
pub fn worst_check(checks: &[CheckResult]) -> Option<&CheckResult> {
    checks.iter().filter(|check| check.verdict != Verdict::Pass).min_by_key(|check| check.verdict)
}

/// Says why a check that passed proves nothing, if that is so.
fn describe_weak_proof(check: &CheckResult, language: Language) -> Option<String> {
    let why = match check.proof? {
        Proof::OfThisRun | Proof::New => return None,
        Proof::OfClaim => language.pick("it reads only what the run itself reported", "它只依据执行方自己的报告"),
        Proof::Touched => language.pick(
            "it held before the work too, and a failure can leave what it sees",
            "执行前就已成立，失败的运行也可能留下同样的结果",
        ),
        Proof::Unchanged => language
            .pick("it held before the work, and what it sees has not changed", "执行前就已成立，且所见内容没有变化"),
        Proof::Unsteady => language.pick(
            "it held before the work, and what it sees changes by itself",
            "执行前就已成立，且所见内容会自行变化",
        ),
        Proof::NoBaseline => language.pick("it could not be made before the work", "执行前未能进行该检查"),
    };
    let name = &check.name;
    let upgrade_hint = UpgradeStep::AFTER_CHECKS;
    Some(say!(
        language,
        "the check \"{name}\" proves nothing: {why} {upgrade_hint}",
        "检查“{name}”不能说明问题：{why} {upgrade_hint}"
    ))
}

/// Returns the details of an alert about a run.
pub fn details(run: &Run) -> Details {
    let output = Some(&run.activity.tail).filter(|tail| !tail.is_empty());
    Details::new()
        .with("run", &run.id)
        .with("key", &run.key)
        .with("attempt", run.attempt)
        .with("state", run.state)
        .with("verified", run.verified)
        .with("params", &run.params)
        .with_some("exit_code", run.exit_code)
        .with_some("output", output)
        .with("checks", &run.checks)
}

/// Describes a run that did not complete, for its alert.
pub fn failure(run: &Run) -> RunFailure {
    // What went wrong tells on-call more than that the run may be tried again.
    let reason = match (&run.reason, run.worker_outcome) {
        (Some(RunReason::Retryable), Some(WorkerOutcome::Failed)) | (None, _) => RunReason::RunFailed,
        (Some(RunReason::Retryable), Some(WorkerOutcome::TooQuick)) => RunReason::TooQuick,
        (Some(reason), _) => reason.clone(),
    };
    RunFailure {
        reason,
        summary: run.summary.clone().unwrap_or_default(),
        details: details(run),
        run: Some(run.id.clone()),
    }
}
