//! Makes a contract's checks. They come from the daemon's configuration; a run only supplies values.

use std::{sync::Arc, time::Duration};

use chrono::{SecondsFormat, TimeDelta};
use futures_util::future::join_all;
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::time::{Instant, sleep};

use super::{
    proof::Proof,
    run::{CheckResult, Run, Stage},
};
use crate::{
    audits::{Assessment, Observation, Observations, OnEmptyPage, assess},
    config::{Check, Config, Task},
    expr::{Reads, Scope, Value, parse_json},
    model::{Details, Finding, Language, Time, Verdict},
    sources::{Answer, Connections, FileFacts, ProbeResult, ReadContext, ReadError},
    time::{self, TimeReader},
    transport::isolation::compute,
};

/// A check that could not be made is tried once more, after this long.
const RETRY_AFTER: Duration = Duration::from_millis(300);
const FIRST_POLL_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_POLL_PAUSE: Duration = Duration::from_secs(5);
/// How long an answer must stay the same to count as steady: long enough for a clock in it to show another second.
const STEADY_FOR: Duration = Duration::from_millis(1100);
/// File systems stamp times from a clock that lags by a few milliseconds, so a file written at once
/// could seem older than its run.
const FILE_CLOCK_LAG: TimeDelta = TimeDelta::milliseconds(20);

/// Makes the checks of one task.
pub struct Checker {
    task: Arc<Task>,
    config: Arc<Config>,
}

/// What a run's `after` checks came to.
#[derive(Default)]
pub struct AfterChecks {
    pub results: Vec<CheckResult>,
    pub observations: Observations,
}

/// What one check saw at one moment.
struct Sample {
    finding: Finding,
    observation: Observation,
    /// The facts of the file, if the probe is for one.
    file: Option<Arc<FileFacts>>,
}

impl Sample {
    fn existing_file(&self) -> Option<&FileFacts> {
        self.file.as_deref().filter(|file| file.exists())
    }
}

/// Whether the task has an `after` check that, by itself, cannot tell this run's work from an earlier run's.
pub fn needs_baseline(task: &Task) -> bool {
    task.contract.after.iter().any(|check| !check.reads_run())
}

impl Checker {
    pub fn new(task: Arc<Task>, config: Arc<Config>) -> Checker {
        Checker { task, config }
    }

    /// Makes the `before` checks in order, and stops at the first that does not pass.
    pub async fn before(&self, run: &Run) -> Vec<CheckResult> {
        let run_value = run_value(&run.with_secrets(&self.config.secrets));
        let mut results = Vec::new();
        for check in self.task.contract.before.iter() {
            settle(check).await;
            let sample = self.poll(check, &run_value, None).await;
            let has_passed = sample.finding.verdict == Verdict::Pass;
            results.push(self.result(check, Stage::Before, sample.finding));
            if !has_passed {
                break;
            }
        }
        results
    }

    /// Samples, before the work, each `after` check that does not read `run`.
    pub async fn baseline(&self) -> Observations {
        let mut sampling = Vec::new();
        for (key, check) in self.after_checks() {
            if !check.reads_run() {
                sampling.push(async move {
                    let sample = self.sample(check, &Value::UNDEFINED).await;
                    (key, sample.observation)
                });
            }
        }
        join_all(sampling).await.into_iter().collect()
    }

    /// Makes the `after` checks, all at the same time.
    pub async fn after(&self, run: &Run, baseline: &Observations) -> AfterChecks {
        let run_value = &run_value(&run.with_secrets(&self.config.secrets));
        let mut checking = Vec::new();
        for (key, check) in self.after_checks() {
            checking.push(async move {
                let before = baseline.get(&key);
                settle(check).await;
                let sample = self.poll(check, run_value, before).await;
                let proof = match sample.finding.verdict {
                    Verdict::Pass => Some(self.prove(check, run, before, &sample).await),
                    Verdict::Fail | Verdict::Unknown => None,
                };
                let result = CheckResult { proof, ..self.result(check, Stage::After, sample.finding) };
                (key, result, sample.observation)
            });
        }

        let mut after = AfterChecks::default();
        for (key, result, observation) in join_all(checking).await {
            after.results.push(result);
            after.observations.insert(key, observation);
        }
        after
    }

    /// Makes the `after` checks again, for a run that has completed.
    pub async fn watch(&self, run: &Run) -> Vec<CheckResult> {
        let run_value = &run_value(&run.with_secrets(&self.config.secrets));
        let mut checking = Vec::new();
        for check in self.task.contract.after.iter() {
            checking.push(async move {
                let sample = self.poll(check, run_value, None).await;
                self.result(check, Stage::Watch, sample.finding)
            });
        }
        join_all(checking).await
    }

    /// Returns the `after` checks, each with its key in `Observations`. The key includes the check's position,
    /// because two checks may have one name.
    fn after_checks(&self) -> impl Iterator<Item = (String, &Check)> {
        let checks = self.task.contract.after.iter().enumerate();
        checks.map(|(position, check)| (format!("{position} {}", check.name()), check))
    }

    fn result(&self, check: &Check, stage: Stage, mut finding: Finding) -> CheckResult {
        finding.sanitize(&self.config.secrets);
        let Finding { verdict, summary, details, .. } = finding;
        CheckResult { name: check.name(), stage, verdict, summary, details, proof: None }
    }

    /// Decides what a check that has passed shows about the run.
    async fn prove(&self, check: &Check, run: &Run, before: Option<&Observation>, after: &Sample) -> Proof {
        if check.reads_run() {
            return prove_by_run(check, run, after);
        }
        match (before, after.existing_file()) {
            (Some(Observation::DidNotHold), _) => Proof::New,
            // A file says for itself when it was written.
            (None | Some(Observation::NoAnswer), Some(file)) if is_during(run, file.modified_at()) => Proof::New,
            (None | Some(Observation::NoAnswer), Some(_)) => Proof::Unchanged,
            (None | Some(Observation::NoAnswer), None) => Proof::NoBaseline,
            (Some(before), _) if *before == after.observation => Proof::Unchanged,
            (Some(before), Some(_)) => Proof::of_rewritten_file(before, &after.observation),
            (Some(before), None) => {
                sleep(STEADY_FOR).await;
                let again = self.sample(check, &Value::UNDEFINED).await;
                Proof::of_difference(before, &after.observation, &again.observation)
            }
        }
    }

    /// Samples a check until it passes on something other than it saw `before`, or until `poll_for` is over.
    async fn poll(&self, check: &Check, run_value: &Value, before: Option<&Observation>) -> Sample {
        let deadline = Instant::now() + check.poll_for.map_or(Duration::ZERO, |span| span.to_std());
        let mut pause = FIRST_POLL_PAUSE;
        let mut has_retried = false;
        loop {
            let sample = self.sample(check, run_value).await;
            let verdict = sample.finding.verdict;
            if verdict == Verdict::Pass && before != Some(&sample.observation) {
                return sample;
            }

            let time_left = deadline.saturating_duration_since(Instant::now());
            if !time_left.is_zero() {
                sleep(pause.min(time_left)).await;
            } else if verdict == Verdict::Unknown && !has_retried {
                has_retried = true;
                sleep(RETRY_AFTER).await;
            } else {
                return sample;
            }
            pause = (pause * 2).min(LONGEST_POLL_PAUSE);
        }
    }

    /// Runs a check's probe once, and tests its condition on the answer.
    async fn sample(&self, check: &Check, run_value: &Value) -> Sample {
        let zone = self.task.profile.zone;
        let read_context = ReadContext {
            scope: Scope::new(time::now(), TimeReader::in_zone(zone)).with("run", run_value.clone()),
            dir: self.task.dir.clone(),
            zone,
            private_hosts: self.task.private_hosts.clone(),
        };
        match self.try_sample(check, read_context).await {
            Ok(sample) => sample,
            Err(cause) => {
                let finding = Finding::blind(
                    "unreachable",
                    self.config.settings.language.translate(&cause.to_string()).into_owned(),
                );
                Sample { finding, observation: Observation::NoAnswer, file: None }
            }
        }
    }

    async fn try_sample(&self, check: &Check, read_context: ReadContext) -> Result<Sample, ReadError> {
        let (probed, mut details) = run_probe(check, &read_context).await?;

        let expect = check.expect.clone();
        let language = self.config.settings.language;
        let judge = move |probed: Option<ProbeResult>| {
            let mut scope = read_context.scope;
            if let Some(probed) = &probed {
                scope = scope.with("result", probed.result.clone());
            }
            let mut reads = Reads::default();
            let assessment = assess(&expect, &OnEmptyPage::default(), probed.as_ref(), &scope, &mut reads, language);

            let mut file = None;
            if let Some(probed) = &probed {
                details = probed.add_facts(details);
                if let Answer::File(facts) = &probed.answer {
                    file = Some(facts.clone());
                }
            }
            let details = reads.add_to(details);
            let observation = observation_of(&assessment, probed.as_ref(), &reads);
            let finding = finding_of(assessment, &reads, language).with_details(details);
            Sample { finding, observation, file }
        };
        match probed {
            Some(probed) => probed.judge_off_async(|probed| judge(Some(probed))).await,
            None => Ok(compute(|| judge(None)).await),
        }
    }
}

/// Returns the run as expressions and templates see it, under the name `run`.
fn run_value(run: &Run) -> Value {
    let started_at = (run.activity.started_at - FILE_CLOCK_LAG).to_rfc3339_opts(SecondsFormat::Millis, true);
    let fields = json!({
        "id": run.id,
        "key": run.key,
        "attempt": run.attempt,
        "params": run.params,
        "claim": run.claim,
        "started_at": started_at,
    });
    parse_json(&fields.to_string()).unwrap_or_default()
}

/// Whether a file's timestamp is from after the run started.
fn is_during(run: &Run, file_time: Option<Time>) -> bool {
    file_time.is_some_and(|time| time >= run.activity.started_at - FILE_CLOCK_LAG)
}

/// Decides what a passing check that reads `run` shows about the run.
fn prove_by_run(check: &Check, run: &Run, after: &Sample) -> Proof {
    if check.probe.is_none() {
        return Proof::OfClaim;
    }
    // With `run` only in its path, as in "{{ run.params.db }}.gz", a check can still find yesterday's file.
    let is_old_file = after.existing_file().is_some_and(|file| !is_during(run, file.changed_at()));
    let condition_reads_run = check.expect.paths().any(|path| path.starts_with("run"));
    if is_old_file && !condition_reads_run { Proof::Unchanged } else { Proof::OfThisRun }
}

/// Waits for the check's `settle`, if it has one.
async fn settle(check: &Check) {
    if let Some(pause) = check.settle {
        sleep(pause.to_std()).await;
    }
}

/// Runs the check's probe, if it has one. Returns its result and a description of the request.
async fn run_probe(check: &Check, read_context: &ReadContext) -> Result<(Option<ProbeResult>, Details), ReadError> {
    let Some(probe) = &check.probe else { return Ok((None, Details::new())) };
    let request = probe.request(read_context, None)?;

    let connections = Connections::default();
    let probed = probe.send(&request, read_context, &connections).await;
    connections.close().await;
    Ok((Some(probed?), request.describe()))
}

fn finding_of(assessment: Assessment, reads: &Reads, language: Language) -> Finding {
    let with_run_values = |found: Option<String>| {
        let parts: Vec<String> = [found, reads.describe("run", language)].into_iter().flatten().collect();
        parts.join(language.pick(", ", "，"))
    };
    let (verdict, summary) = match assessment {
        Assessment::Holds => (Verdict::Pass, with_run_values(reads.describe("result", language))),
        Assessment::Unmet(found) => (Verdict::Fail, with_run_values(found)),
        Assessment::NoAnswer(cause) | Assessment::Unreadable(cause) => {
            (Verdict::Unknown, language.translate(&cause).into_owned())
        }
    };
    Finding::new("", verdict, "", summary)
}

/// Reduces what a check saw to a form that can be compared with what it sees later.
fn observation_of(assessment: &Assessment, probed: Option<&ProbeResult>, reads: &Reads) -> Observation {
    let answer = probed.map(|probed| &probed.answer);
    match (assessment, answer) {
        (Assessment::Holds, _) => Observation::Held {
            answer: probed.map(ProbeResult::digest).unwrap_or_default(),
            values: hex::encode(Sha256::digest(format!("{:?}", reads.leaves("result")))),
            size: if let Some(Answer::File(file)) = answer { file.size() } else { None },
        },
        // An error may hide work that is already there. "Not found" does not.
        (_, Some(Answer::Page(page))) if matches!(page.status, 404 | 410) => Observation::DidNotHold,
        (_, Some(Answer::Page(page))) if !page.is_success() => Observation::NoAnswer,
        (_, Some(Answer::Exit(ran))) if ran.output.exit_code != 0 => {
            let stderr = String::from_utf8_lossy(&ran.output.stderr);
            // This is how `test -f`, `grep` and `ls` say "not found". A client that cannot reach its server differs.
            let is_not_found = (ran.output.exit_code == 1 && stderr.is_empty()) || stderr.contains("No such file");
            if is_not_found { Observation::DidNotHold } else { Observation::NoAnswer }
        }
        (_, Some(Answer::Tool(reply))) if reply.is_error => Observation::NoAnswer,
        (Assessment::NoAnswer(_), _) => Observation::NoAnswer,
        (Assessment::Unreadable(_), Some(Answer::Tool(reply))) if reply.json().is_none() => Observation::NoAnswer,
        (Assessment::Unreadable(_), Some(Answer::Page(page))) if page.json().is_err() => Observation::NoAnswer,
        // The condition is unmet, or it reads a row or a field that is not there yet.
        (Assessment::Unreadable(_) | Assessment::Unmet(_), _) => Observation::DidNotHold,
    }
}
