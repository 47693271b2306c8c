//! A run's outcome, in a sentence and as an alert's evidence.

use super::{
    machine::missing_evidence,
    proof::Proof,
    run::{Run, State, WorkerOutcome},
};
use crate::{
    audits::RunFailure,
    config::Task,
    model::{Details, Language, UpgradeStep, Verdict, say},
    time::show_span,
};

pub fn name(run: &Run, language: Language) -> String {
    let (instance, key) = (&run.instance, &run.key);
    if run.keyed { say!(language, "{instance} {key}", "{instance}（{key}）") } else { instance.clone() }
}

fn doer(run: &Run, task: &Task, language: Language) -> String {
    match run.doer {
        Some(WorkerOutcome::Failed | WorkerOutcome::NotStarted) => {
            RunFailure::failed("", run.exit_code, &run.activity.tail, language).summary.trim_start().to_owned()
        }
        Some(WorkerOutcome::TooQuick) => {
            let least = show_span(task.rules.min_runtime.map(|least| least.0).unwrap_or_default(), language);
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

/// The first check that passed and proves nothing, and why.
fn weak_check(run: &Run, language: Language) -> Option<String> {
    run.checks.iter().find_map(|check| {
        let why = match check.proof? {
            Proof::OfThisRun | Proof::New => return None,
            Proof::Touched => language.pick(
                "it held before the work too, and a failure can leave what it sees",
                "执行前就已成立，失败的运行也可能留下同样的结果",
            ),
            Proof::Unchanged => language.pick(
                "it held before the work, and what it sees has not changed",
                "执行前就已成立，且所见内容没有变化",
            ),
            Proof::Unsteady => language.pick(
                "it held before the work, and what it sees changes by itself",
                "执行前就已成立，且所见内容会自行变化",
            ),
            Proof::NoBaseline => language.pick("it could not be made before the work", "执行前未能进行该检查"),
        };
        let name = &check.name;
        let step = UpgradeStep::AFTER_CHECKS;
        Some(say!(
            language,
            "the check \"{name}\" proves nothing: {why} {step}",
            "检查“{name}”不能说明问题：{why} {step}"
        ))
    })
}

/// The first part of the contract that does not hold.
fn breach(run: &Run, task: &Task, language: Language) -> Option<String> {
    let missing = Some(missing_evidence(run, &task.contract).join(", "))
        .filter(|missing| !missing.is_empty() && run.doer == Some(WorkerOutcome::Done));
    let failed_step = run.evidence.iter().find(|evidence| !evidence.ok).map(|evidence| &evidence.step);
    let check = run.checks.iter().filter(|check| check.verdict != Verdict::Pass).min_by_key(|check| check.verdict);
    let check = check.map(|check| {
        let (name, seen) = (&check.name, &check.summary);
        match check.verdict {
            Verdict::Fail => say!(language, "the check \"{name}\" failed: {seen}", "检查“{name}”未通过：{seen}"),
            _ => say!(language, "the check \"{name}\" could not be made: {seen}", "检查“{name}”无法进行：{seen}"),
        }
    });
    let missing =
        missing.map(|missing| say!(language, "evidence is missing or empty: {missing}", "证据缺失或为空：{missing}"));
    missing
        .or(failed_step.map(|step| say!(language, "its step {step} failed", "步骤 {step} 失败")))
        .or(check)
        .or_else(|| weak_check(run, language))
}

pub fn summary(run: &Run, task: &Task, language: Language) -> String {
    let (name, doer, id, attempt) = (name(run, language), doer(run, task, language), &run.id, run.attempt);
    let breach = breach(run, task, language);
    let but = breach.as_ref().map(|breach| say!(language, ", and {breach}", "，且{breach}")).unwrap_or_default();
    let (breach, note) = (breach.unwrap_or_default(), run.decision.as_deref().unwrap_or_default());
    let what = match (run.state, run.reason.as_deref().unwrap_or_default()) {
        (State::Completed, "decided") => {
            say!(language, "{name} was declared complete by a person: {note}", "{name} 已由人工确认完成：{note}")
        }
        (State::Completed, "doer_failed") => {
            say!(language, "{name} passed its checks although it {doer}", "{name} {doer}，但通过了检查")
        }
        (State::Completed, _) if run.verified => {
            say!(language, "{name} is completed and verified", "{name} 已完成并通过核实")
        }
        (State::Completed, _) if !breach.is_empty() => {
            say!(
                language,
                "{name} is completed but not verified, because {breach}",
                "{name} 已完成但未经核实：{breach}"
            )
        }
        (State::Completed, _) => say!(language, "{name} is completed", "{name} 已完成"),
        (_, "decided") => say!(language, "{name} may be tried again: {note}", "{name} 已获准重试：{note}"),
        (_, "abandoned") => say!(language, "{name} was abandoned: {note}", "{name} 已被放弃：{note}"),
        (_, "interrupted") => say!(
            language,
            "{name} was not started, because roundsman stopped during its checks",
            "{name} 未启动：检查期间 roundsman 已停止"
        ),
        (_, "requeued") => say!(language, "{name} got stuck, and is pending again", "{name} 已卡住，已重新排队"),
        (_, "precheck") => say!(language, "{name} was not started, because {breach}", "{name} 未启动：{breach}"),
        (_, "no_evidence" | "unverified") => {
            say!(language, "{name} said it was done, but {breach}", "{name} 声称已完成，但{breach}")
        }
        (_, "outcome_unknown") => say!(
            language,
            "{name} may or may not have been done: it {doer}{but}",
            "{name} 是否完成无法确定：{doer}{but}"
        ),
        (_, "attempts_exhausted") => say!(
            language,
            "{name} has used up its attempts; in attempt {attempt} it {doer}{but}",
            "{name} 的尝试次数已用完；第 {attempt} 次{doer}{but}"
        ),
        _ => format!("{name} {doer}{but}"),
    };
    match run.state {
        State::NeedsHuman => say!(
            language,
            "{what}; it waits for `roundsman decide {id}`",
            "{what}；等待人工处理：`roundsman decide {id}`"
        ),
        _ => what,
    }
}

pub fn details(run: &Run) -> Details {
    let details = Details::new()
        .with("run", &run.id)
        .with("key", &run.key)
        .with("attempt", run.attempt)
        .with("state", run.state)
        .with("verified", run.verified);
    let details = details
        .with("params", &run.params)
        .with_some("exit_code", run.exit_code)
        .with_some("output", Some(&run.activity.tail).filter(|tail| !tail.is_empty()));
    details.with("checks", &run.checks)
}

/// A run that did not complete, as its alert has it.
pub fn mishap(run: &Run) -> RunFailure {
    let reason = match run.reason.as_deref() {
        Some("retryable") if run.doer == Some(WorkerOutcome::Failed) => "run_failed",
        Some("retryable") if run.doer == Some(WorkerOutcome::TooQuick) => "too_quick",
        reason => reason.unwrap_or("run_failed"),
    };
    RunFailure {
        reason: reason.into(),
        summary: run.summary.clone().unwrap_or_default(),
        details: details(run),
        run: Some(run.id.clone()),
    }
}
