//! The steps of one run. Whatever needs I/O is read first, and the job's state is locked only to judge.

use std::{panic::AssertUnwindSafe, sync::Arc};

use futures_util::FutureExt;
use tokio::sync::Mutex;

use super::{MAX_QUICK_ROWS, Observer, failure::SourceFailure, logs::add_logs, off_async_if, stream::follow_stream};
use crate::{
    audits::{Context, Inputs, Outcome},
    config::{Config, Job},
    engine::probes,
    expr::Scope,
    formats::Rows,
    incidents::JobState,
    model::{Details, Finding, Secrets, Time, say},
    time::TimeReader,
    transport::isolation::RunClock,
};

/// Which of a job's subjects a run judges.
#[derive(Clone, Copy, PartialEq)]
pub enum Coverage {
    All,
    /// The subjects that were unknown, and those that are new.
    OnlyUnknown,
}

/// Makes the context in which the job's rule judges at the time `now`.
pub fn context(job: &Job, config: &Config, now: Time) -> Context {
    let source_keys = job.listing.source.as_ref().map(|source| &source.keys);
    let source_zone = source_keys.and_then(|keys| keys.timezone);
    let times = TimeReader {
        zone: source_zone.map_or(job.profile.zone, |zone| zone),
        zone_is_stated: source_zone.is_some(),
        format: source_keys.and_then(|keys| keys.time_format.clone()),
    };
    Context {
        job: job.profile.name.clone(),
        now,
        zone: job.profile.zone,
        language: config.settings.language,
        calendar: config.calendar.clone(),
        listing: job.listing.clone(),
        scope: Scope::new(now, times.clone()),
        times,
        redactor: config.secrets.clone(),
        dir: job.dir.clone(),
        probe_dir: job.probe_dir.clone(),
        private_paths: config.private_paths.clone(),
        private_hosts: job.private_hosts.clone(),
    }
}

/// Runs a job once, and returns its findings with the secrets redacted. It does not change `job_state`.
pub async fn run(
    job: &Arc<Job>,
    config: &Config,
    now: Time,
    job_state: &Mutex<JobState>,
    coverage: Coverage,
    observer: Option<Arc<dyn Observer>>,
) -> Outcome {
    let context = Arc::new(context(job, config, now));
    // The scheduler gives each run a clock, to tell how long it has waited. `check` does not.
    let clock = RunClock::current().unwrap_or_default();
    clock.start(job.timeout.to_std());
    let auditing = clock.measure(gather_and_judge(job, config, &context, job_state, coverage, &clock, observer));
    // A panic on one job's data must show as a finding about that job, and not as silence.
    let result = AssertUnwindSafe(auditing).catch_unwind().await;
    let mut outcome = match result {
        Ok(Ok(outcome)) => outcome,
        Ok(Err(failure)) => source_error(&failure, &context),
        Err(_panic) => internal_error(&context),
    };

    let finding_count = outcome.judged.len() + outcome.announcements.len();
    off_async_if(finding_count > MAX_QUICK_ROWS, || {
        sanitize(&mut outcome, &config.secrets);
    });
    outcome
}

async fn gather_and_judge(
    job: &Arc<Job>,
    config: &Config,
    context: &Arc<Context>,
    job_state: &Mutex<JobState>,
    coverage: Coverage,
    clock: &RunClock,
    observer: Option<Arc<dyn Observer>>,
) -> Result<Outcome, SourceFailure> {
    if let Some(rule) = job.audit.stream()
        && let Some(source) = &job.listing.source
    {
        let lexicon = config.review.lexicon();
        // Boxed, so that the runs of the other kinds do not keep room for it.
        return Box::pin(follow_stream(job, rule, source, context, lexicon, job_state, clock)).await;
    }

    let rows = read_rows(job, context, clock).await?;
    if let Some(observer) = &observer
        && let Some(rows) = &rows
    {
        observer.listed(rows, &|row| job.listing.explain(row, &context.scope));
    }
    let row_count = rows.as_ref().map_or(0, |rows| rows.items.len());
    let inputs = match rows {
        Some(rows) if job.audit.log_files(context).is_some() => Box::pin(add_logs(job, rows, context, clock)).await,
        rows => Inputs::from(rows),
    };

    let mut outcome = {
        let job_state = job_state.lock().await;
        let is_heavy = row_count + job_state.size() > MAX_QUICK_ROWS;
        off_async_if(is_heavy, || {
            let mut outcome = judge(job, inputs, &job_state, coverage, context);
            // `check` shows the evidence of every finding.
            for target in outcome.targets.iter_mut().filter(|_| observer.is_none()) {
                target.passes_quietly = job_state.passes_quietly(&target.subject);
            }
            outcome
        })
    };

    if !outcome.targets.is_empty() {
        let targets = std::mem::take(&mut outcome.targets);
        let mut probed = probes::probe_all(targets, job, context, clock, observer).await;
        outcome.judged.append(&mut probed);
    }
    Ok(outcome)
}

/// Reads the job's source. Returns `None` for a job that has none.
async fn read_rows(job: &Job, context: &Context, clock: &RunClock) -> Result<Option<Rows>, SourceFailure> {
    let Some(source) = &job.listing.source else { return Ok(None) };
    let read_context = context.read_context(&job.dir);
    let columns = || job.audit.columns(&job.listing);

    let reading = std::pin::pin!(source.read(job.audit.job_kind(), &read_context, &columns));
    let rows = clock.limit(reading).await.ok_or(SourceFailure::TimedOut(job.timeout))??;
    Ok(Some(rows))
}

/// Applies the job's rule, and puts the targets in the order in which they are to be probed.
pub(super) fn judge(job: &Job, inputs: Inputs, job_state: &JobState, coverage: Coverage, context: &Context) -> Outcome {
    let mut outcome = job.audit.judge(inputs, job_state, context);
    if coverage == Coverage::OnlyUnknown {
        job_state.keep_only_unknown(&mut outcome);
    }
    // The targets that the last runs did not reach go first, the longest waiting before the others.
    outcome.targets.sort_by_cached_key(|target| job_state.waiting_since(&target.subject).unwrap_or(Time::MAX_UTC));
    outcome
}

pub(super) fn sanitize(outcome: &mut Outcome, secrets: &Secrets) {
    for judged in &mut outcome.judged {
        judged.finding.sanitize(secrets);
    }
    if let Some(trouble) = &mut outcome.trouble {
        trouble.sanitize(secrets);
    }
    for finding in outcome.announcements.values_mut() {
        finding.sanitize(secrets);
    }
}

/// Returns the outcome of a job that is pinned to a node on which no instance runs it.
pub fn node_absent(job: &Job, node: &str, config: &Config) -> Outcome {
    let name = &job.profile.name;
    let summary = say!(
        config.settings.language,
        "{name} is not being run: it is pinned to the node {node}, and no running instance of that name has it",
        "{name} 未在运行：它被固定在节点 {node} 上，但该节点上没有实例在运行它"
    );
    Outcome::blind(Finding::blind("node_absent", summary).with_details(Details::new().with("node", node)))
}

pub(super) fn source_error(failure: &SourceFailure, context: &Context) -> Outcome {
    let name = &context.job;
    let cause = failure.to_string();
    let summary = say!(
        context.language,
        "{name} cannot read its source: {cause}",
        "{name} 无法读取数据源：{cause}",
        translate = [cause]
    );
    Outcome::blind(Finding::blind("source_error", summary).with_details(Details::new().with("problem", cause)))
}

fn internal_error(context: &Context) -> Outcome {
    let name = &context.job;
    let summary = say!(
        context.language,
        "{name} hit a fault in roundsman itself; see its log",
        "{name} 遇到 roundsman 内部错误，请查看日志"
    );
    Outcome::blind(Finding::blind("internal_error", summary))
}
