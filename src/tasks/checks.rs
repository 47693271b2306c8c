//! Makes a contract's checks. They come from the daemon's configuration; a run only supplies values.

use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, sleep};

use super::run::{Checked, Run, Stage};
use crate::{
    audits::{Assessment, assess},
    config::{Check, Task},
    expr::{Reads, Scope, Value, parse_json},
    model::{Details, Finding, Language, Verdict},
    sources::{Connections, Seen, Setting},
    time::{self, TimeReader},
    transport::blocking,
};

const RETRY_AFTER: Duration = Duration::from_millis(300);
/// File systems stamp times from a clock that lags by a few milliseconds, so a file written at once
/// could seem older than its run.
const FILE_CLOCK_LAG: chrono::TimeDelta = chrono::TimeDelta::milliseconds(20);

fn variable(run: &Run) -> Value {
    let started_at = (run.activity.started_at - FILE_CLOCK_LAG).to_rfc3339_opts(chrono::SecondsFormat::Millis, true);
    let run = json!({ "id": run.id, "key": run.key, "attempt": run.attempt, "params": run.params, "claim": run.claim, "started_at": started_at });
    parse_json(&run.to_string()).unwrap_or_default()
}

/// `before` checks go in order and stop at the first that does not pass; the others go together.
pub async fn make(stage: Stage, task: &Task, run: &Run, language: Language) -> Vec<Checked> {
    let run = variable(run);
    if stage != Stage::Before {
        return futures_util::future::join_all(
            task.contract.after.iter().map(|check| poll(check, stage, task, &run, language)),
        )
        .await;
    }
    let mut made: Vec<Checked> = Vec::new();
    for check in task.contract.before.iter() {
        if made.iter().all(|made| made.verdict == Verdict::Pass) {
            made.push(poll(check, stage, task, &run, language).await);
        }
    }
    made
}

async fn poll(check: &Check, stage: Stage, task: &Task, run: &Value, language: Language) -> Checked {
    if let Some(settle) = check.settle.filter(|_| stage != Stage::Watch) {
        sleep(settle.to_std()).await;
    }
    let patience = check.poll_for.map_or(Duration::ZERO, |span| span.to_std());
    let (deadline, mut pause, mut retried) = (Instant::now() + patience, Duration::from_millis(250), false);
    let mut finding = loop {
        let finding = look(check, task, run, language).await;
        let left = deadline.saturating_duration_since(Instant::now());
        match finding.verdict {
            Verdict::Pass => break finding,
            _ if !left.is_zero() => sleep(pause.min(left)).await,
            Verdict::Unknown if !std::mem::replace(&mut retried, true) => sleep(RETRY_AFTER).await,
            _ => break finding,
        }
        pause = (pause * 2).min(Duration::from_secs(5));
    };
    finding.tidy(&task.secrets);
    Checked { name: check.name(), stage, verdict: finding.verdict, summary: finding.summary, details: finding.details }
}

async fn look(check: &Check, task: &Task, run: &Value, language: Language) -> Finding {
    let zone = task.profile.zone;
    let setting = Setting {
        scope: Scope::new(time::now(), TimeReader::in_zone(zone)).with("run", run.clone()),
        dir: task.dir.clone(),
        zone,
        private_hosts: task.private_hosts.clone(),
    };
    let (seen, details) = match ask(check, &setting).await {
        Ok(answer) => answer,
        Err(cause) => return Finding::blind("unreachable", cause),
    };
    let expect = check.expect.clone();
    blocking(move || {
        let scope = seen.iter().fold(setting.scope, |scope, seen| scope.with("result", seen.result.clone()));
        let mut reads = Reads::default();
        let assessment = assess(&expect, seen.as_ref(), &scope, &mut reads, language);
        let details = reads.add_to(seen.iter().fold(details, |details, seen| seen.add_facts(details)));
        let with_run = |found: Option<String>| {
            found.into_iter().chain(reads.describe("run", language)).collect::<Vec<_>>().join(language.pick(", ", "，"))
        };
        let (verdict, summary) = match assessment {
            Assessment::Holds => (Verdict::Pass, with_run(reads.describe("result", language))),
            Assessment::Unmet(found) => (Verdict::Fail, with_run(found)),
            Assessment::NoAnswer(cause) | Assessment::Unreadable(cause) => (Verdict::Unknown, cause),
        };
        Finding::new("", verdict, "", summary).with_details(details)
    })
    .await
}

async fn ask(check: &Check, setting: &Setting) -> Result<(Option<Seen>, Details), String> {
    let Some(probe) = &check.probe else { return Ok((None, Details::new())) };
    let (request, connections) = (probe.request(setting, None)?, Connections::default());
    let seen = probe.ask(&request, setting, &connections).await;
    connections.close().await;
    Ok((Some(seen?), request.describe()))
}
