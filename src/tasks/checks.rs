//! Makes a contract's checks. They come from the daemon's configuration; a run only supplies values.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::time::{Instant, sleep};

use super::{
    proof::Proof,
    run::{Checked, Run, Stage},
};
use crate::{
    audits::{Assessment, Observation, Observations, assess},
    config::{Check, Task},
    expr::{Reads, Scope, Value, parse_json},
    model::{Details, Finding, Language, Time, Verdict},
    sources::{Answer, Connections, FileFacts, ProbeResult, ReadContext},
    time::{self, TimeReader},
    transport::blocking,
};

const RETRY_AFTER: Duration = Duration::from_millis(300);
/// Long enough for a clock in an answer to show another second.
const STEADY_FOR: Duration = Duration::from_millis(1100);
/// File systems stamp times from a clock that lags by a few milliseconds, so a file written at once
/// could seem older than its run.
const FILE_CLOCK_LAG: chrono::TimeDelta = chrono::TimeDelta::milliseconds(20);

fn variable(run: &Run) -> Value {
    let started_at = (run.activity.started_at - FILE_CLOCK_LAG).to_rfc3339_opts(chrono::SecondsFormat::Millis, true);
    let run = json!({ "id": run.id, "key": run.key, "attempt": run.attempt, "params": run.params, "claim": run.claim, "started_at": started_at });
    parse_json(&run.to_string()).unwrap_or_default()
}

/// One look of one check.
struct Look {
    finding: Finding,
    observation: Observation,
    /// If the probe saw a file.
    file: Option<Arc<FileFacts>>,
}

/// The `after` checks, each with its name in `Observations`. Two checks may have one name.
fn after_checks(task: &Task) -> impl Iterator<Item = (String, &Check)> {
    task.contract.after.iter().enumerate().map(|(place, check)| (format!("{place} {}", check.name()), check))
}

fn checked(check: &Check, stage: Stage, task: &Task, mut finding: Finding) -> Checked {
    finding.sanitize(&task.secrets);
    let Finding { verdict, summary, details, .. } = finding;
    Checked { name: check.name(), stage, verdict, summary, details, proof: None }
}

/// The `before` checks go in order, and stop at the first that does not pass.
pub async fn before(task: &Task, run: &Run, language: Language) -> Vec<Checked> {
    let run = variable(run);
    let mut made: Vec<Checked> = Vec::new();
    for check in task.contract.before.iter() {
        if made.iter().all(|made| made.verdict == Verdict::Pass) {
            settle(check).await;
            made.push(checked(check, Stage::Before, task, poll(check, task, &run, None, language).await.finding));
        }
    }
    made
}

pub fn needs_baseline(task: &Task) -> bool {
    task.contract.after.iter().any(|check| !check.reads_run())
}

/// Before the work: looks once with each `after` check that could not tell this run's work from an earlier one's.
pub async fn baseline(task: &Task, language: Language) -> Observations {
    let observe =
        |(name, check)| async move { (name, look(check, task, &Value::UNDEFINED, language).await.observation) };
    join_all(after_checks(task).filter(|(_, check)| !check.reads_run()).map(observe)).await.into_iter().collect()
}

/// Makes the `after` checks together. Also returns what they saw.
pub async fn after(
    task: &Task,
    run: &Run,
    baseline: &Observations,
    language: Language,
) -> (Vec<Checked>, Observations) {
    let variable = &variable(run);
    let make = |(name, check)| async move {
        let before = baseline.get(&name);
        settle(check).await;
        let seen = poll(check, task, variable, before, language).await;
        let proof = match seen.finding.verdict {
            Verdict::Pass => Some(prove(check, task, run, before, &seen, language).await),
            Verdict::Fail | Verdict::Unknown => None,
        };
        (Checked { proof, ..checked(check, Stage::After, task, seen.finding) }, (name, seen.observation))
    };
    join_all(after_checks(task).map(make)).await.into_iter().unzip()
}

/// Makes the `after` checks again, for a run that has completed.
pub async fn watch(task: &Task, run: &Run, language: Language) -> Vec<Checked> {
    let run = &variable(run);
    let make =
        |check| async move { checked(check, Stage::Watch, task, poll(check, task, run, None, language).await.finding) };
    join_all(task.contract.after.iter().map(make)).await
}

/// What a check that has passed shows about the run.
async fn prove(
    check: &Check,
    task: &Task,
    run: &Run,
    before: Option<&Observation>,
    after: &Look,
    language: Language,
) -> Proof {
    let is_during_run = |time: Option<Time>| time.is_some_and(|time| time >= run.activity.started_at - FILE_CLOCK_LAG);
    if check.reads_run() {
        // With `run` only in its path, as in "{{ run.params.db }}.gz", a check can still find yesterday's file.
        let is_old_file = after.file.as_ref().is_some_and(|file| file.exists() && !is_during_run(file.changed_at()));
        return match check.probe {
            None => Proof::New,
            Some(_) if is_old_file && !check.expect.paths().any(|path| path.starts_with("run")) => Proof::Unchanged,
            Some(_) => Proof::OfThisRun,
        };
    }
    match (before, after.file.as_ref().filter(|file| file.exists())) {
        (Some(Observation::DidNotHold), _) => Proof::New,
        // A file says for itself when it was written.
        (None | Some(Observation::NoAnswer), Some(file)) if is_during_run(file.modified_at()) => Proof::New,
        (None | Some(Observation::NoAnswer), Some(_)) => Proof::Unchanged,
        (None | Some(Observation::NoAnswer), None) => Proof::NoBaseline,
        (Some(before), _) if *before == after.observation => Proof::Unchanged,
        (Some(before), Some(_)) => Proof::of_rewritten_file(before, &after.observation),
        (Some(before), None) => {
            sleep(STEADY_FOR).await;
            let again = look(check, task, &Value::UNDEFINED, language).await;
            Proof::of_difference(before, &after.observation, &again.observation)
        }
    }
}

async fn settle(check: &Check) {
    if let Some(pause) = check.settle {
        sleep(pause.to_std()).await;
    }
}

/// Looks until the check passes on something other than it saw `before`, or `poll_for` is over.
async fn poll(check: &Check, task: &Task, run: &Value, before: Option<&Observation>, language: Language) -> Look {
    let deadline = Instant::now() + check.poll_for.map_or(Duration::ZERO, |span| span.to_std());
    let mut pause = Duration::from_millis(250);
    let mut has_retried = false;
    loop {
        let seen = look(check, task, run, language).await;
        let left = deadline.saturating_duration_since(Instant::now());
        match seen.finding.verdict {
            Verdict::Pass if before != Some(&seen.observation) => return seen,
            _ if !left.is_zero() => sleep(pause.min(left)).await,
            Verdict::Unknown if !has_retried => {
                has_retried = true;
                sleep(RETRY_AFTER).await;
            }
            _ => return seen,
        }
        pause = (pause * 2).min(Duration::from_secs(5));
    }
}

fn observe(assessment: &Assessment, seen: Option<&ProbeResult>, reads: &Reads) -> Observation {
    let answer = seen.map(|seen| &seen.answer);
    match (assessment, answer) {
        (Assessment::Holds, _) => Observation::Held {
            answer: seen.map(ProbeResult::digest).unwrap_or_default(),
            values: hex::encode(Sha256::digest(format!("{:?}", reads.leaves("result")))),
            size: if let Some(Answer::File(file)) = answer { file.size() } else { None },
        },
        // An error may hide work that is already there. "Not found" does not.
        (_, Some(Answer::Page(page))) if matches!(page.status, 404 | 410) => Observation::DidNotHold,
        (_, Some(Answer::Page(page))) if !page.is_success() => Observation::NoAnswer,
        (_, Some(Answer::Exit(ran))) if ran.output.exit_code != 0 => {
            let complaint = String::from_utf8_lossy(&ran.output.stderr);
            // As `test -f`, `grep` and `ls` end. A client that cannot reach its server says something else.
            let is_not_found =
                (ran.output.exit_code == 1 && complaint.is_empty()) || complaint.contains("No such file");
            if is_not_found { Observation::DidNotHold } else { Observation::NoAnswer }
        }
        (Assessment::NoAnswer(_), _) => Observation::NoAnswer,
        (Assessment::Unreadable(_), Some(Answer::Page(page))) if page.json().is_err() => Observation::NoAnswer,
        // A row or a field that is not there yet.
        (Assessment::Unreadable(_) | Assessment::Unmet(_), _) => Observation::DidNotHold,
    }
}

async fn look(check: &Check, task: &Task, run: &Value, language: Language) -> Look {
    let zone = task.profile.zone;
    let setting = ReadContext {
        scope: Scope::new(time::now(), TimeReader::in_zone(zone)).with("run", run.clone()),
        dir: task.dir.clone(),
        zone,
        private_hosts: task.private_hosts.clone(),
    };
    let (seen, details) = match ask(check, &setting).await {
        Ok(answer) => answer,
        Err(cause) => {
            return Look {
                finding: Finding::blind("unreachable", cause),
                observation: Observation::NoAnswer,
                file: None,
            };
        }
    };
    let expect = check.expect.clone();
    blocking(move || {
        let scope = seen.iter().fold(setting.scope, |scope, seen| scope.with("result", seen.result.clone()));
        let mut reads = Reads::default();
        let assessment = assess(&expect, seen.as_ref(), &scope, &mut reads, language);
        let details = reads.add_to(seen.iter().fold(details, |details, seen| seen.add_facts(details)));
        let observation = observe(&assessment, seen.as_ref(), &reads);
        let file = match seen.as_ref().map(|seen| &seen.answer) {
            Some(Answer::File(file)) => Some(file.clone()),
            _ => None,
        };
        let with_run = |found: Option<String>| {
            found.into_iter().chain(reads.describe("run", language)).collect::<Vec<_>>().join(language.pick(", ", "，"))
        };
        let (verdict, summary) = match assessment {
            Assessment::Holds => (Verdict::Pass, with_run(reads.describe("result", language))),
            Assessment::Unmet(found) => (Verdict::Fail, with_run(found)),
            Assessment::NoAnswer(cause) | Assessment::Unreadable(cause) => (Verdict::Unknown, cause),
        };
        Look { finding: Finding::new("", verdict, "", summary).with_details(details), observation, file }
    })
    .await
}

async fn ask(check: &Check, setting: &ReadContext) -> Result<(Option<ProbeResult>, Details), String> {
    let Some(probe) = &check.probe else { return Ok((None, Details::new())) };
    let (request, connections) = (probe.request(setting, None)?, Connections::default());
    let seen = probe.ask(&request, setting, &connections).await;
    connections.close().await;
    Ok((Some(seen?), request.describe()))
}
