//! A job's findings: reads its source, applies its rule and makes its probes. It records nothing.

use std::{panic::AssertUnwindSafe, sync::Arc};

use futures_util::FutureExt;
use tokio::{sync::Mutex, time::Instant};

use super::{probes, promises};
use crate::{
    audits::{Context, Outcome},
    config::{Config, Job},
    expr::{Scope, Value},
    formats::Rows,
    incidents::JobState,
    model::{Details, Finding, Time, say},
    time::TimeReader,
};

/// More rows than this take long enough to hold up an async thread.
const QUICK_ROWS: usize = 200;

/// Follows a run, for `check`.
pub trait Observer: Send + Sync {
    /// `explain` shows how the job reads one of the rows.
    fn listed(&self, rows: &Rows, explain: &dyn Fn(&Value) -> Details);
    /// Whether `probed` wants each answer in full.
    fn is_verbose(&self) -> bool;
    fn probing(&self, subjects: usize);
    fn probed(&self, subject: &str, answer: Option<Details>);
}

/// Which of a job's subjects a run judges.
#[derive(Clone, Copy, PartialEq)]
pub enum Coverage {
    All,
    /// Those that were unknown, and those that are new.
    OnlyUnknown,
}

pub(super) fn off_async_if<T>(is_heavy: bool, work: impl FnOnce() -> T) -> T {
    if is_heavy { tokio::task::block_in_place(work) } else { work() }
}

pub(super) fn context(job: &Job, config: &Config, now: Time) -> Context {
    let keys = job.listing.source.as_ref().map(|source| &source.keys);
    let zone = keys.and_then(|keys| keys.timezone).map_or(job.profile.zone, |zone| zone.0);
    let times = TimeReader { zone, format: keys.and_then(|keys| keys.time_format.clone()) };
    Context {
        job: job.profile.name.clone(),
        now,
        zone: job.profile.zone,
        language: config.settings.language,
        calendar: config.calendar.clone(),
        listing: job.listing.clone(),
        scope: Scope::new(now, times.clone()),
        times,
        secrets: job.secrets.clone(),
        dir: job.dir.clone(),
        probe_dir: job.probe_dir.clone(),
        private: config.private.clone(),
        private_hosts: job.private_hosts.clone(),
    }
}

pub(super) fn node_absent(job: &Job, node: &str, config: &Config) -> Outcome {
    let name = &job.profile.name;
    let summary = say!(
        config.settings.language,
        "{name} is not being run: it is pinned to the node {node}, and no running instance of that name has it",
        "{name} 未在运行：它被固定在节点 {node} 上，但该节点上没有实例在运行它"
    );
    Outcome::blind(Finding::blind("node_absent", summary).with_details(Details::new().with("node", node)))
}

pub async fn run(
    job: &Arc<Job>,
    config: &Config,
    now: Time,
    job_state: &Mutex<JobState>,
    coverage: Coverage,
    observer: Option<Arc<dyn Observer>>,
) -> Outcome {
    let context = Arc::new(context(job, config, now));
    // A fault of ours on one job's data must show as that job being blind, not as silence.
    let mut outcome = AssertUnwindSafe(find(job, &context, job_state, coverage, observer))
        .catch_unwind()
        .await
        .unwrap_or_else(|_| {
            let name = &context.job;
            Outcome::blind(Finding::blind(
                "internal_error",
                say!(
                    context.language,
                    "{name} hit a fault in roundsman itself; see its log",
                    "{name} 遇到 roundsman 内部错误，请查看日志"
                ),
            ))
        });
    let findings = outcome
        .judged
        .iter_mut()
        .map(|judged| &mut judged.finding)
        .chain(&mut outcome.trouble)
        .chain(outcome.promised.values_mut());
    off_async_if(findings.size_hint().0 > QUICK_ROWS, || findings.for_each(|finding| finding.sanitize(&job.secrets)));
    outcome
}

async fn find(
    job: &Arc<Job>,
    context: &Arc<Context>,
    job_state: &Mutex<JobState>,
    coverage: Coverage,
    observer: Option<Arc<dyn Observer>>,
) -> Outcome {
    let deadline = Instant::now() + job.timeout.to_std();
    let unreadable = |cause: String| {
        let name = &context.job;
        let summary =
            say!(context.language, "{name} cannot read its source: {cause}", "{name} 无法读取数据源：{cause}");
        Outcome::blind(Finding::blind("source_error", summary).with_details(Details::new().with("problem", cause)))
    };
    if let Some((rule, source)) = job.audit.promises().zip(job.listing.source.as_ref()) {
        return Box::pin(promises::scan(rule, source, context, job_state, deadline)).await.unwrap_or_else(unreadable);
    }
    let rows = match read_source(job, context, deadline).await {
        Ok(rows) => rows,
        Err(cause) => return unreadable(cause),
    };
    rows.iter()
        .zip(&observer)
        .for_each(|(rows, observer)| observer.listed(rows, &|row| job.listing.explain(row, context)));
    let mut outcome = {
        let job_state = job_state.lock().await;
        let count = rows.as_ref().map_or(0, |rows| rows.items.len());
        off_async_if(count + job_state.size() > QUICK_ROWS || (count > 0 && job.audit.reads_logs()), || {
            let mut outcome = job.audit.judge(rows, &*job_state, context);
            if coverage == Coverage::OnlyUnknown {
                job_state.keep_only_unknown(&mut outcome);
            }
            // Those that the last runs did not reach go first, the longest waiting before the others.
            outcome
                .targets
                .sort_by_cached_key(|target| job_state.waiting_since(&target.subject).unwrap_or(Time::MAX_UTC));
            outcome
        })
    };
    if !outcome.targets.is_empty() {
        let targets = std::mem::take(&mut outcome.targets);
        outcome.judged.append(&mut probes::probe_all(targets, job, context, deadline, observer).await);
    }
    outcome
}

async fn read_source(job: &Job, context: &Context, deadline: Instant) -> Result<Option<Rows>, String> {
    let Some(source) = &job.listing.source else { return Ok(None) };
    let (setting, columns) = (context.setting(&job.dir), || job.listing.columns(&job.audit.kind()));
    let read = tokio::time::timeout_at(deadline, source.read(job.audit.kind().name, &setting, &columns)).await;
    read.unwrap_or_else(|_| Err(format!("no complete answer within the job's `timeout` ({})", job.timeout))).map(Some)
}
