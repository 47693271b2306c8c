//! A run on evidence that is given in place of being read, as `roundsman test` makes them.

use std::collections::HashMap;

use super::{
    failure::SourceFailure,
    run::{Coverage, context, judge, sanitize, source_error},
};
use crate::{
    audits::{Context, Inputs, Judged, Outcome, Target},
    config::{Config, Job},
    expr::Value,
    formats::Rows,
    incidents::JobState,
    model::{Finding, Time},
    sources::{GivenAnswer, ReadError, log::LogExcerpt},
};

/// The key of the answer for every subject that has none of its own.
pub const ANY_SUBJECT: &str = "*";

/// What a job's source, probes and logs would give.
#[derive(Default)]
pub struct Evidence {
    /// The source's rows, or why it cannot be read. Without them, an inline source has its own, and any other has none.
    pub items: Option<Result<Vec<Value>, String>>,
    /// The probe's answers, by subject.
    pub answers: HashMap<String, GivenAnswer>,
    /// When each log last changed, by its path.
    pub logs: HashMap<String, Time>,
}

/// Why a probe could not be given an answer.
#[derive(Debug, thiserror::Error)]
pub enum MissingAnswer {
    #[error("the job probes `{subject}`, and `results` has no answer for it")]
    NotGiven { subject: String },
    #[error("the result for `{subject}`: {cause}")]
    Unfit { subject: String, cause: String },
}

/// Does what `run` does, without any I/O.
pub fn run_on(
    evidence: &Evidence,
    job: &Job,
    config: &Config,
    now: Time,
    job_state: &JobState,
    coverage: Coverage,
) -> Result<Outcome, MissingAnswer> {
    let context = context(job, config, now);
    let mut outcome = match inputs(evidence, job, &context) {
        Ok(inputs) => judge(job, inputs, job_state, coverage, &context),
        Err(cause) => source_error(&SourceFailure::Unreadable(cause), &context),
    };
    for target in std::mem::take(&mut outcome.targets) {
        let finding = probe(&target, evidence, job, &context)?;
        outcome.judged.push(Judged { finding, memory: target.memory });
    }
    sanitize(&mut outcome, &config.secrets);
    Ok(outcome)
}

fn inputs(evidence: &Evidence, job: &Job, context: &Context) -> Result<Inputs, ReadError> {
    let Some(source) = &job.listing.source else { return Ok(Inputs::from(None)) };
    let rows = match evidence.items.clone() {
        Some(items) => Rows::of(items.map_err(ReadError::Stated)?),
        None => source.inline_items(&context.scope).transpose()?.unwrap_or_default(),
    };
    source.check_rows(&rows)?;

    let excerpt = |changed_at: &Time| LogExcerpt { last_change: Ok(Some(*changed_at)), tail: Ok(Vec::new()) };
    let logs = evidence.logs.iter().map(|(path, changed_at)| (path.clone(), excerpt(changed_at)));
    Ok(Inputs::with_logs(rows, logs.collect()))
}

fn probe(target: &Target, evidence: &Evidence, job: &Job, context: &Context) -> Result<Finding, MissingAnswer> {
    let probing = job.audit.probing(target).expect("only a kind that probes has targets");
    // The request is worked out though it is never sent, because a template that cannot be filled in is a finding.
    let request = match target.request(&probing, context) {
        Ok(request) => request,
        Err(finding) => return Ok(*finding),
    };

    let subject = || target.subject.clone();
    let given = evidence.answers.get(&target.subject).or_else(|| evidence.answers.get(ANY_SUBJECT));
    let given = given.ok_or_else(|| MissingAnswer::NotGiven { subject: subject() })?;
    let answer =
        given.to_answer(probing.probe, &request).map_err(|cause| MissingAnswer::Unfit { subject: subject(), cause })?;
    Ok(job.audit.judge_answer(target, &answer, request.describe(), context))
}
